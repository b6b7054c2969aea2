//! Comparing whole tensors: `==`, and the traits of `approx`. Tensors of different sizes are never equal.
use super::Tensor;
use crate::autodiff::{Because, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Float, Kind};
use crate::error::or_panic;
use crate::shape::Shape;
use crate::tape::Tape;
use approx::{AbsDiffEq, RelativeEq, UlpsEq};

#[track_caller]
fn all_pairs<E: Dtype>(a: &Value, b: &Value, holds: impl Fn(E, E) -> bool) -> bool {
    let elements = |side: &Value| or_panic(side.array(Because::ReadOut).to_vec::<E>("compare"));
    a.dims() == b.dims() && elements(a).into_iter().zip(elements(b)).all(|(a, b)| holds(a, b))
}

impl Kind {
    /// The gap between 1 and the next float of this type.
    pub(crate) fn epsilon(self) -> f64 {
        match self {
            Self::F16 => half::f16::EPSILON.into(),
            Self::BF16 => half::bf16::EPSILON.into(),
            Self::F32 => f32::EPSILON.into(),
            _ => f64::EPSILON,
        }
    }
}

/// Floats of one sign are ordered as their bits are.
fn ulps_apart<E: Float>(a: E, b: E) -> Option<u64> {
    let bits = |x: &E| match *bytemuck::bytes_of(x) {
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
        ref bytes => bytemuck::pod_read_unaligned::<u64>(bytes),
    };
    (a.cast::<f64>().signum() == b.cast::<f64>().signum()).then(|| u64::abs_diff(bits(&a), bits(&b)))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape, U: Tape> PartialEq<Tensor<S, E, D, U>> for Tensor<S, E, D, T> {
    fn eq(&self, other: &Tensor<S, E, D, U>) -> bool {
        all_pairs(&self.value, &other.value, |a: E, b| a == b)
    }
}

/// Tolerances are `f64` for every element type, and default to that type's epsilon.
/// ```
/// # use shapewise::prelude::*;
/// let x = Cpu::default().tensor([0.5f32, 2.0]);
/// shapewise::approx::assert_relative_eq!(x.ln().exp(), x, max_relative = 1e-6);
/// ```
impl<S: Shape, E: Float, D: Device, T: Tape, U: Tape> AbsDiffEq<Tensor<S, E, D, U>> for Tensor<S, E, D, T> {
    type Epsilon = f64;

    fn default_epsilon() -> f64 {
        E::KIND.epsilon()
    }

    fn abs_diff_eq(&self, other: &Tensor<S, E, D, U>, epsilon: f64) -> bool {
        all_pairs(&self.value, &other.value, |a: f64, b| a.abs_diff_eq(&b, epsilon))
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape, U: Tape> RelativeEq<Tensor<S, E, D, U>> for Tensor<S, E, D, T> {
    fn default_relative_epsilon() -> f64 {
        f64::default_relative_epsilon()
    }

    fn default_max_relative() -> f64 {
        E::KIND.epsilon()
    }

    fn relative_eq(&self, other: &Tensor<S, E, D, U>, epsilon: f64, max_relative: f64) -> bool {
        all_pairs(&self.value, &other.value, |a: f64, b| a.relative_eq(&b, epsilon, max_relative))
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape, U: Tape> UlpsEq<Tensor<S, E, D, U>> for Tensor<S, E, D, T> {
    fn default_max_ulps() -> u32 {
        f32::default_max_ulps()
    }

    fn ulps_eq(&self, other: &Tensor<S, E, D, U>, epsilon: f64, max_ulps: u32) -> bool {
        all_pairs(&self.value, &other.value, |a: E, b| {
            a.cast::<f64>().abs_diff_eq(&b.cast(), epsilon)
                || ulps_apart(a, b).is_some_and(|ulps| ulps <= u64::from(max_ulps))
        })
    }
}
