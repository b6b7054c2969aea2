//! Results that have a range, which rounding must not take them out of.
use super::{assert_within, constant, device, each_float, format, numbers, slope, vector};
use crate::Dev;
use shapewise::ops::ResizeOptions;
use shapewise::optim::Schedule;
use shapewise::prelude::*;

/// Numbers that no float type holds exactly.
fn awkward() -> impl Iterator<Item = f64> {
    (1..12).map(|i| f64::from(i) * 0.1).chain([1e4 / 3.0, -1.0 / 7.0])
}

#[test]
fn a_cosine_is_at_most_one() {
    fn check<E: Float>(dev: &Dev) {
        let rows: Vec<f64> = (0..512).flat_map(|i| [i % 8, i / 8 % 8, i / 64 + 1].map(f64::from)).collect();
        let x = constant::<E>(dev, &rows, &[512, 3]);
        for sign in [1.0, -1.0] {
            let cosines = x.cosine_similarity(&(&x * sign), 1e-8);
            assert_within("parallel", &cosines, &[sign; 512], 3.0);
            assert!(numbers(&cosines).iter().all(|cosine| cosine.abs() <= 1.0), "{}", E::KIND);
        }
        let huge = vector::<E>(dev, &[format::<E>().largest; 4]);
        assert_within("a norm that overflows", &huge.cosine_similarity(&huge, 1e-8), &[1.0], 2.0);
    }
    each_float!(check);

    let x = device().tensor([2.0f32, 2.0, 1.0]);
    assert_eq!(x.cosine_similarity(&x, 1e-8).item(), 1.0);
    // The limit hides no curvature: the Hessian is `-(1 - u u^T) / |x|^2`.
    let curvature = hessian(&x, |y| y.cosine_similarity(&x, 1e-8)).to_dyn();
    assert_within("curvature", &curvature, &[-5.0, 4.0, 2.0, 4.0, -5.0, 2.0, 2.0, 2.0, -8.0].map(|x| x / 81.0), 16.0);
}

#[test]
fn a_quantile_lies_between_its_neighbours_and_never_falls() {
    fn check<E: Float>(dev: &Dev) {
        let largest = format::<E>().largest;
        let pairs: Vec<f64> = awkward().flat_map(|x| [x, x, x, x + x.abs() * format::<E>().epsilon]).collect();
        let x = constant::<E>(
            dev,
            &[&pairs[..], &[-largest, largest, largest, largest]].concat(),
            &[pairs.len() / 2 + 2, 2],
        );
        let (mut previous, highest) = (numbers(&x.min_over(1)), numbers(&x.max_over(1)));
        for q in (0..=20).map(|step| f64::from(step) / 20.0) {
            let got = numbers(&x.quantile_over(1, q));
            assert!((0..got.len()).all(|row| (previous[row]..=highest[row]).contains(&got[row])), "{q} in {}", E::KIND);
            previous = got;
        }
        let tied = vector::<E>(dev, &[0.1, 0.1]);
        assert_within("gradient", &slope(&tied.quantile(0.25).to_dyn(), &tied), &[0.75, 0.25], 0.0);
    }
    each_float!(check);
    assert_eq!(device().tensor([0.1, 0.1]).quantile(0.2).item(), 0.1);
}

#[test]
fn a_constant_image_stays_constant_at_any_size() {
    fn check<E: Float>(dev: &Dev) {
        let levels: Vec<f64> = awkward().chain([format::<E>().largest]).collect();
        let x = constant::<E>(dev, &levels, &[1, levels.len(), 1, 1]);
        let x = x.broadcast_to(DynShape::new(&[1, levels.len(), 3, 5]));
        let (linear, cubic) = (ResizeOptions::linear(), ResizeOptions::cubic());
        let modes = [linear, linear.align_corners(), cubic, cubic.align_corners()];
        let resized = modes.map(|options| x.resize((7, 11), options).to_dyn());
        for (case, y) in resized.iter().chain([&x.adaptive_avg_pool((2, 3)).to_dyn()]).enumerate() {
            assert!(y.equal(x.max_over(Keep(&[2, 3]))).all().item(), "case {case} in {}", E::KIND);
        }
    }
    each_float!(check);
}

#[test]
fn exact_nearest_resizing_takes_the_input_under_each_center() {
    let x = device().tensor([[[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0]]]).traced();
    let cases: [&[f32]; 4] = [&[3.0], &[1.0, 4.0], &[0.0, 2.0, 3.0, 5.0], &[0.0, 1.0, 1.0, 2.0, 3.0, 4.0, 4.0, 5.0]];
    for want in cases {
        assert_eq!(x.resize((want.len(),), ResizeOptions::nearest_exact()).to_vec(), want);
    }
    let gradients = x.resize((2,), ResizeOptions::nearest_exact()).sum().backward();
    assert_eq!(gradients.get(&x).to_vec(), [0.0, 1.0, 0.0, 0.0, 1.0, 0.0]);
    assert!(x.try_resize((2,), ResizeOptions::nearest_exact().align_corners()).is_err());
}

#[test]
fn a_schedule_stays_between_its_rates_and_reaches_both() {
    for (rate, last) in awkward().flat_map(|rate| [(rate.abs(), 0.03), (rate.abs(), 1e-5)]) {
        for warmup in [0, 3, 49] {
            let schedule = Schedule::cosine(rate, last, 10).with_warmup(warmup);
            assert!((0..warmup).all(|step| schedule.rate_at(step) <= rate));
            assert!((warmup..warmup + 12).all(|step| (last..=rate).contains(&schedule.rate_at(step))));
            assert_eq!(
                [warmup.saturating_sub(1), warmup, warmup + 10].map(|step| schedule.rate_at(step)),
                [rate, rate, last]
            );
        }
    }
}

#[test]
fn bounded_functions_keep_their_bounds() {
    fn check<E: Float>(dev: &Dev) {
        let wide: Vec<f64> = (-2000..2000).map(|i| f64::from(i) / 97.0).collect();
        let peaks: Vec<f64> =
            (0..4000).map(|i| f64::from(i / 40) * std::f64::consts::FRAC_PI_2 + f64::from(i % 40) * 1e-5).collect();
        let (x, peaks) = (constant::<E>(dev, &wide, &[4000]), constant::<E>(dev, &peaks, &[4000]));
        let logits = constant::<E>(dev, &wide, &[4000, 1]) * constant::<E>(dev, &[0.0, 1.0, 3.0], &[3]);
        let cases = [
            ("sigmoid", x.sigmoid(), 0.0..=1.0),
            ("tanh", x.tanh(), -1.0..=1.0),
            ("erf", x.erf(), -1.0..=1.0),
            ("erfc", x.erfc(), 0.0..=2.0),
            ("expm1", x.expm1(), -1.0..=f64::INFINITY),
            ("sin", peaks.sin(), -1.0..=1.0),
            ("cos", peaks.cos(), -1.0..=1.0),
            ("softmax", logits.softmax::<-1>(), 0.0..=1.0),
            ("log_softmax", logits.log_softmax::<-1>(), f64::NEG_INFINITY..=0.0),
        ];
        for (case, y, range) in cases {
            assert_eq!(numbers(&y).into_iter().find(|y| !range.contains(y)), None, "{case} in {}", E::KIND);
        }
    }
    each_float!(check: f32, f64);
}
