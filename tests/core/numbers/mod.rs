//! Inputs at which a textbook formula goes wrong, by kind of fault. Expected values are closed forms. The CUDA tests
//! run this module too.
mod activations;
mod bounds;
mod integers;
mod kinks;
mod limits;
mod masked;
mod overflow;
mod ranges;
mod totals;
mod zeros;

use crate::{Dev, every_device};
use shapewise::prelude::*;

type Dyn<E, T = Traced> = Tensor<DynShape, E, Dev, T>;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// Calls a generic function with each float type, on each device.
macro_rules! each_float {
    ($check:ident) => {
        each_float!($check: f16, bf16, f32, f64)
    };
    ($check:ident: $($E:ty),*) => {
        for dev in $crate::every_device() {
            $($check::<$E>(&dev);)*
        }
    };
}
use each_float;

/// The device with the widest instructions, for what no instruction set changes.
fn device() -> Dev {
    every_device().last().unwrap()
}

/// The range and precision of a float type.
struct Format {
    epsilon: f64,
    smallest_normal: f64,
    largest: f64,
}

fn format<E: Float>() -> Format {
    let (epsilon, smallest_normal, largest) = match E::KIND.name() {
        "f16" => (f16::EPSILON.into(), f16::MIN_POSITIVE.into(), f16::MAX.into()),
        "bf16" => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into(), bf16::MAX.into()),
        "f32" => (f32::EPSILON.into(), f32::MIN_POSITIVE.into(), f32::MAX.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
    };
    Format { epsilon, smallest_normal, largest }
}

fn constant<E: Float>(dev: &Dev, values: &[f64], dims: &[usize]) -> Dyn<E, NoTape> {
    dev.tensor_from_slice(values, DynShape::new(dims)).to_dtype()
}

fn vector<E: Float>(dev: &Dev, values: &[f64]) -> Dyn<E> {
    constant(dev, values, &[values.len()]).traced()
}

fn numbers<E: Float, T: Tape>(x: &Dyn<E, T>) -> Vec<f64> {
    x.detach().to_dtype::<f64>().to_vec()
}

/// The gradient of the sum of `y`, which can be differentiated again.
fn slope<E: Float>(y: &Dyn<E>, x: &Dyn<E>) -> Dyn<E> {
    y.sum().backward_traced().get_or_zeros(x)
}

/// Requires a relative error of at most `ulps`, however small the number is, down to the subnormals.
#[track_caller]
fn assert_within<E: Float, T: Tape>(case: &str, got: &Dyn<E, T>, want: &[f64], ulps: f64) {
    let (got, Format { epsilon, smallest_normal, .. }) = (numbers(got), format::<E>());
    let close = |(&got, &want): (&f64, &f64)| match want.is_finite() {
        true => (got - want).abs() <= ulps * epsilon * want.abs().max(smallest_normal),
        false => got == want || (got.is_nan() && want.is_nan()),
    };
    assert_eq!(got.len(), want.len(), "{case}");
    if let Some(at) = got.iter().zip(want).position(|pair| !close(pair)) {
        panic!("{case} in {}: element {at} is {:e}, not {:e}", E::KIND, got[at], want[at]);
    }
}
