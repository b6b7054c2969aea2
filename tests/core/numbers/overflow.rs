//! A step on the way leaves the range of the type, although the result is in it.
use super::{assert_within, constant, each_float, format, numbers, slope, vector};
use crate::Dev;
use shapewise::nn::{BatchNorm, Linear, Param, QuantizedLinear};
use shapewise::ops::CrossEntropyOptions;
use shapewise::prelude::*;

/// Powers of two from one end of the type's range to the other.
fn sizes<E: Float>() -> Vec<f64> {
    let top = format::<E>().largest.log2().round() as i32 - 4;
    [-top, -top * 2 / 3, -top / 3, 0, top / 5, top / 3, top * 2 / 3, top].map(|exponent| 2f64.powi(exponent)).into()
}

#[test]
fn normalization_and_its_gradient_do_not_depend_on_the_size_of_the_input() {
    fn check<E: Float>(dev: &Dev) {
        let first = constant::<E>(dev, &[1.0, 0.0, 0.0, 0.0], &[4]).with_tape::<Traced>();
        for size in sizes::<E>() {
            let x = vector::<E>(dev, &[-size, size, -size, size]);
            let mut norm = BatchNorm::<_, E, _>::typed(dev, 1);
            norm.eps = 0.0;
            let cases = [
                ("layer_norm", x.layer_norm(1, 0.0), [0.5, 0.0, -0.5, 0.0]),
                ("rms_norm", x.rms_norm(1, 0.0), [0.75, 0.25, -0.25, 0.25]),
                ("BatchNorm", norm.forward(x.reshape_to((4, 1))).reshape_to((4,)).to_dyn(), [0.5, 0.0, -0.5, 0.0]),
            ];
            for (op, y, gradient) in cases {
                let case = format!("{op} at {size:e}");
                assert_within(&case, &y, &[-1.0, 1.0, -1.0, 1.0], 2.0);
                let got = numbers(&slope(&y.try_mul(&first).unwrap().to_dtype::<E>(), &x));
                let close = |(got, want): (&f64, f64)| (got * size - want).abs() < 4.0 * format::<E>().epsilon;
                assert!(got.iter().zip(gradient).all(close), "{case} in {}: {got:?}", E::KIND);
            }
        }
    }
    each_float!(check);
}

#[test]
fn a_huge_constant_row_normalizes_to_zeros_beside_an_ordinary_one() {
    fn check<E: Float>(dev: &Dev) {
        let huge = format::<E>().largest;
        let y = constant::<E>(dev, &[huge, huge, -3.0, 3.0, -huge, huge], &[3, 2]).layer_norm(1, 16.0);
        assert_within("layer_norm", &y, &[0.0, 0.0, -0.6, 0.6, -1.0, 1.0], 2.0);
    }
    each_float!(check);
}

#[test]
fn norms_and_spreads_scale_with_their_input() {
    fn check<E: Float>(dev: &Dev) {
        for size in sizes::<E>() {
            let x = vector::<E>(dev, &[3.0 * size, -4.0 * size]);
            let (norm, std) = (x.norm().to_dyn(), x.std(0).to_dyn());
            assert_within("norm", &norm, &[5.0 * size], 2.0);
            assert_within("slope of norm", &slope(&norm, &x), &[0.6, -0.8], 2.0);
            assert_within("std", &std, &[3.5 * size], 2.0);
            assert_within("slope of std", &slope(&std, &x), &[0.5, -0.5], 2.0);
        }
        let huge = format::<E>().largest;
        assert_within("var", &vector::<E>(dev, &[huge, huge]).var(0).to_dyn(), &[0.0], 0.0);
    }
    each_float!(check);
}

#[test]
fn a_mean_fits_where_the_sum_does_not() {
    let dev = super::device();
    macro_rules! check {
        ($($E:ty),*) => {$(
            let huge = format::<$E>().largest;
            let x = vector::<$E>(&dev, &[huge; 4]);
            assert_within("mean", &x.mean().to_dyn(), &[huge], 1.0);
            assert_within("slope of mean", &slope(&x.mean().to_dyn(), &x), &[0.25; 4], 0.0);
            assert_within("bce", &x.bce_with_logits(&x.zeros_like()).to_dyn(), &[huge], 1.0);
            let logits = constant::<$E>(&dev, &[huge, 0.0, huge, 0.0], &[2, 2]);
            assert_within("cross_entropy", &logits.cross_entropy(&dev.tensor([1i64, 1]).to_dyn()).to_dyn(), &[huge], 1.0);
            let pooled = x.reshape_to((1, 1, 2, 2)).avg_pool(Window2::<2, 2>::default(), true);
            assert_within("avg_pool", &pooled.to_dyn(), &[huge], 1.0);
            let root = 2f64.powi((huge.log2() / 2.0).round() as i32);
            let errors = vector::<$E>(&dev, &[root, 0.0, 0.0, 0.0]);
            assert_within("mse", &errors.mse(&errors.zeros_like()).to_dyn(), &[root / 4.0 * root], 1.0);
        )*};
    }
    check!(f16, bf16, f32, f64);
}

#[test]
fn a_product_and_a_gradient_norm_fit_where_their_parts_do_not() {
    let dev = super::device();
    assert_within("prod", &vector::<f32>(&dev, &[1e30, 1e-30, 1e30, 1e-30]).prod().to_dyn(), &[1.0], 4.0);
    let w = Param::from(dev.tensor([0.0f64, 0.0]));
    let gradients = w.grad(|w| w.tensor().dot(&dev.tensor([3e200, 4e200])));
    assert!((gradients.norm(&w) / 5e200 - 1.0).abs() < 1e-15);
}

#[test]
fn a_quantized_layer_scales_before_it_overflows() {
    for dev in crate::every_device() {
        for (rows, inputs) in [(1, 64), (1, 200), (2, 64), (5, 64), (40, 64)] {
            let mut linear = Linear::new(&dev, inputs, 3).without_bias();
            linear.weight = Param::from(dev.full_of((3, inputs), 0.01f32));
            let y = QuantizedLinear::of(&linear).forward(&dev.full_of((rows, inputs), 1e36f32));
            assert_within(
                &format!("{rows} rows of {inputs}"),
                &y.to_dyn(),
                &vec![inputs as f64 * 1e34; rows * 3],
                64.0,
            );
        }
    }
}

#[test]
fn a_loss_fits_where_a_step_of_it_does_not() {
    fn check<E: Float>(dev: &Dev) {
        let largest = format::<E>().largest;
        let (x, target) = (vector::<E>(dev, &[largest, 0.0, 0.0, 0.0]), vector::<E>(dev, &[-largest, 0.0, 0.0, 0.0]));
        assert_within("l1", &x.l1(&target).to_dyn(), &[largest / 2.0], 1.0);
        assert_within("huber", &x.huber(&target, 1.0).to_dyn(), &[largest / 2.0], 1.0);

        let logits = constant::<E>(dev, &[0.0, -largest, -largest, -largest].repeat(4), &[4, 4]);
        let loss = |class: i64, options| logits.cross_entropy_with(&dev.tensor([class; 4]).to_dyn(), &options).to_dyn();
        assert_within("a mean of rows", &loss(1, CrossEntropyOptions::default()), &[largest], 1.0);
        assert_within(
            "smoothing",
            &loss(0, CrossEntropyOptions::default().label_smoothing(0.5)),
            &[largest * 0.375],
            2.0,
        );
    }
    each_float!(check: bf16, f32, f64);
}

#[test]
fn a_cross_product_fits_where_its_terms_do_not() {
    fn check<E: Float>(dev: &Dev) {
        let size = 2f64.powf((format::<E>().largest.log2() * 0.75).round());
        let (a, b) = (vector::<E>(dev, &[size, size, 1.0]), vector::<E>(dev, &[size, size, 2.0]));
        assert_within("cross", &a.cross(&b), &[size, -size, 0.0], 0.0);
    }
    each_float!(check);
}
