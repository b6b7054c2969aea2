//! The vector functions against the platform's `f64` ones, at every SIMD level.
use crate::every_simd_level;
use shapewise::prelude::*;

type Column<E> = Tensor<(usize,), E>;
type Function<E> = (&'static str, fn(&Column<E>) -> Column<E>, fn(f64) -> f64);

fn functions<E: Float>() -> [Function<E>; 9] {
    [
        ("exp", Tensor::exp, f64::exp),
        ("expm1", Tensor::expm1, f64::exp_m1),
        ("ln", Tensor::ln, f64::ln),
        ("ln_1p", Tensor::ln_1p, f64::ln_1p),
        ("sin", Tensor::sin, f64::sin),
        ("cos", Tensor::cos, f64::cos),
        ("tanh", Tensor::tanh, f64::tanh),
        ("sigmoid", Tensor::sigmoid, |x| if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }),
        ("erf", Tensor::erf, libm::erf),
    ]
}

/// Both signs of every magnitude, closely where the functions bend, and beside the zeros of sine and cosine.
fn inputs(lowest_exponent: f64, highest_exponent: f64) -> Vec<f64> {
    let evenly = |low: f64, high: f64, count: u32| {
        (0..=count).map(move |i| low + (high - low) * f64::from(i) / f64::from(count))
    };
    let magnitudes = evenly(lowest_exponent, highest_exponent, 3001).chain(evenly(-4.0, 10.0, 5003)).map(f64::exp2);
    let zeros = (1..2000).map(|k| f64::from(k * k / 3 + k) * std::f64::consts::FRAC_PI_2);
    let edges = [0.0, 1.0, 88.7, 103.9, 709.7, 745.0, f64::INFINITY, f64::NAN];
    magnitudes.chain(zeros).chain(evenly(0.5, 2.0, 1001)).chain(edges).flat_map(|x| [x, -x]).collect()
}

/// The error in units of the last place of a type with `digits` digits, whose smallest step is `tiny`.
fn ulps(got: f64, want: f64, digits: i32, tiny: f64, largest: f64) -> f64 {
    let want = if want.abs() > largest { want * f64::INFINITY } else { want };
    if !want.is_finite() || !got.is_finite() {
        return if got == want || (got.is_nan() && want.is_nan()) { 0.0 } else { f64::INFINITY };
    }
    (got - want).abs() / (want.abs().log2().floor() - f64::from(digits - 1)).exp2().max(tiny)
}

fn check<E: Float>(inputs: &[f64], ulps: impl Fn(f64, f64) -> f64) {
    for dev in every_simd_level() {
        let x: Column<E> = dev.tensor_from_slice(inputs, (inputs.len(),)).to_dtype();
        let exact = x.to_dtype::<f64>().to_vec();
        for (name, ours, reference) in functions::<E>() {
            for (&x, got) in exact.iter().zip(ours(&x).to_dtype::<f64>().to_vec()) {
                let error = ulps(got, reference(x));
                assert!(error <= 3.5, "{name}({x:e}) is {got:e} at {}: {error} ULP", dev.simd());
            }
        }
    }
}

fn single_ulps(got: f64, want: f64) -> f64 {
    ulps(got, want, 24, 2f64.powi(-149), f32::MAX.into())
}

#[test]
fn f32_functions_are_within_3_5_ulp() {
    check::<f32>(&inputs(-149.0, 127.9), single_ulps);
}

#[test]
fn f64_functions_are_within_3_5_ulp() {
    check::<f64>(&inputs(-1074.0, 1023.9), |got, want| ulps(got, want, 53, 5e-324, f64::MAX));
}

#[test]
fn f32_powers_are_within_3_5_ulp_and_have_the_special_values_of_c() {
    let sizes = [
        0.0,
        1e-42,
        1e-9,
        0.3,
        0.5,
        0.99999,
        1.0,
        1.00001,
        2.0,
        3.0,
        7.25,
        41.0,
        1e6,
        16777215.0,
        1e30,
        f32::INFINITY,
        f32::NAN,
    ];
    let values: Vec<f32> = sizes.iter().flat_map(|&x| [x, -x]).collect();
    for dev in every_simd_level() {
        let column = dev.tensor_from_slice(&values, (values.len(), One));
        for (i, got) in column.pow(column.t()).to_vec().into_iter().enumerate() {
            let (base, exponent) = (values[i / values.len()], values[i % values.len()]);
            let want = f64::from(base).powf(exponent.into());
            let same_sign = want.is_nan() || got.is_sign_negative() == want.is_sign_negative();
            assert!(single_ulps(got.into(), want) <= 3.5 && same_sign, "{base}^{exponent} is {got}, not {want}");
        }
    }
}
