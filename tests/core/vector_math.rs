//! The vector functions against the platform's `f64` ones, at every SIMD level.
use crate::every_simd_level;
use shapewise::prelude::*;

type Column<E> = Tensor<(usize,), E>;
type Function<E> = (&'static str, fn(&Column<E>) -> Column<E>, fn(f64) -> f64);

fn functions<E: Float>() -> [Function<E>; 13] {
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
        ("exp2", Tensor::exp2, f64::exp2),
        ("log2", Tensor::log2, f64::log2),
        ("log10", Tensor::log10, f64::log10),
        ("atan", Tensor::atan, f64::atan),
    ]
}

/// Those that are made of several steps.
fn composed<E: Float>() -> [Function<E>; 9] {
    [
        ("tan", Tensor::tan, f64::tan),
        ("asin", Tensor::asin, f64::asin),
        ("acos", Tensor::acos, f64::acos),
        ("sinh", Tensor::sinh, f64::sinh),
        ("cosh", Tensor::cosh, f64::cosh),
        ("asinh", Tensor::asinh, libm::asinh),
        ("acosh", Tensor::acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        ("atanh", Tensor::atanh, libm::atanh),
        ("erfc", Tensor::erfc, libm::erfc),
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
        let all = functions::<E>().map(|each| (each, 3.5)).into_iter().chain(composed::<E>().map(|each| (each, 10.0)));
        for ((name, ours, reference), limit) in all {
            for (&x, got) in exact.iter().zip(ours(&x).to_dtype::<f64>().to_vec()) {
                let error = ulps(got, reference(x));
                assert!(error <= limit, "{name}({x:e}) is {got:e} at {}: {error} ULP", dev.simd());
            }
        }
    }
}

fn single_ulps(got: f64, want: f64) -> f64 {
    ulps(got, want, 24, 2f64.powi(-149), f32::MAX.into())
}

#[test]
fn f32_functions_are_within_their_ulps() {
    check::<f32>(&inputs(-149.0, 127.9), single_ulps);
}

#[test]
fn f64_functions_are_within_their_ulps() {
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

#[test]
fn whole_powers_and_their_logarithms_are_exact() {
    for dev in every_simd_level() {
        let exponents = dev.arange(-149f32, 128.0, 1.0);
        assert_eq!(exponents.exp2().to_vec(), (-149..128).map(|n| 2f64.powi(n) as f32).collect::<Vec<_>>());
        assert_eq!(exponents.exp2().log2(), exponents);
        let tens = dev.tensor_from_fn((23,), |[n]| 10f64.powi(n as i32));
        assert_eq!(tens.log10(), dev.arange(0.0, 23.0, 1.0));
        assert_eq!(tens.to_dtype::<f32>().log10(), dev.arange(0f32, 23.0, 1.0));
    }
}

#[test]
fn functions_of_two_have_the_special_values_of_c_and_python() {
    let sizes = [0.0, 1e-42, 1e-30, 0.1, 0.3, 1.0, 3.0, 7.5, 4e6, 1e20, 3e38, f32::INFINITY, f32::NAN];
    let values: Vec<f32> = sizes.iter().flat_map(|&x| [x, -x]).collect();
    let python_rem =
        |a: f64, b: f64| (if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) { a % b + b } else { a % b }).copysign(b);
    for dev in every_simd_level() {
        let all = dev.tensor_from_slice(&values, (values.len(),));
        let (a, b) = shapewise::ops::meshgrid((&all, &all));
        let cases: [(_, _, &dyn Fn(f64, f64) -> f64, _); 3] = [
            ("atan2", a.atan2(&b), &f64::atan2, 3.5),
            ("hypot", a.hypot(&b), &f64::hypot, 1.5),
            ("rem", &a % &b, &python_rem, 0.5),
        ];
        for (name, got, reference, limit) in cases {
            for ((a, b), got) in a.iter().zip(&b).zip(&got) {
                let want = reference(a.into(), b.into());
                let has_sign = want.is_nan() || got.is_sign_negative() == want.is_sign_negative();
                assert!(
                    single_ulps(got.into(), want) <= limit && has_sign,
                    "{name}({a:e}, {b:e}) is {got:e} at {}",
                    dev.simd()
                );
            }
        }
    }
}

#[test]
fn lgamma_is_right_to_its_last_places_or_those_of_one() {
    fn check<E: Float>(inputs: &[f64], largest: f64, tolerance: f64) {
        let x: Column<E> = Cpu::default().tensor_from_slice(inputs, (inputs.len(),)).to_dtype();
        for (x, got) in x.to_dtype::<f64>().iter().zip(&x.lgamma().to_dtype::<f64>()) {
            let want = Some(libm::lgamma(x)).filter(|&y| y <= largest || y.is_nan()).unwrap_or(f64::INFINITY);
            let is_near = (got - want).abs() <= tolerance * want.abs().max(1.0);
            assert!(
                is_near || got == want || (got.is_nan() && want.is_nan()),
                "lgamma({x:e}) is {got:e}, not {want:e}"
            );
        }
    }
    check::<f32>(&inputs(-149.0, 127.9), f32::MAX.into(), 5e-6);
    check::<f64>(&inputs(-1074.0, 1023.9), f64::MAX, 1e-14);
}
