//! Element types, their promotion, and the scalars that take a tensor's type.
pub(crate) mod cast;
mod kind;
mod promote;
mod scalar;

pub(crate) use cast::Number;
pub use half::{bf16, f16};
pub use kind::Kind;
pub(crate) use kind::with_kind;
pub use promote::{Common, Fits, Promote, Promoted};
pub use scalar::{Scalar, Weak};

use crate::sealed::Sealed;
use crate::tape::{Carries, NoTape, Tape};
use cast::Cast;
use num_traits::{NumAssignOps, NumOps};
use std::fmt::{Debug, Display};
use std::ops::Neg;

/// What a tensor can hold.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an element type",
    label = "expected bool, u8 to u32, i8 to i64, f16, bf16, f32 or f64"
)]
pub trait Dtype:
    Sealed + Carries<NoTape, Carried = NoTape> + Cast + Copy + Debug + Display + PartialOrd + Send + Sync + 'static
{
    /// This type as a run-time value.
    const KIND: Kind;
    /// What `sum` gives: `i64` for `bool` and the integers.
    type Sum: Num;
}

/// The element types with arithmetic: all but `bool`.
#[diagnostic::on_unimplemented(message = "`{Self}` tensors have no arithmetic", label = "convert with `to_dtype`")]
pub trait Num:
    Dtype + Scalar + Promote<Self, Output = Self> + Promote<Weak<Self>, Output = Self> + NumOps + NumAssignOps
{
    /// What `/` and `mean` give: `f32` for the integers.
    type Real: Float;
}

/// The element types with gradients: `f16`, `bf16`, `f32` and `f64`.
#[diagnostic::on_unimplemented(
    message = "this needs a float tensor, but the elements are `{Self}`",
    label = "convert with `to_dtype::<f32>()`"
)]
pub trait Float: Num<Real = Self> + Dtype<Sum = Self> + Neg<Output = Self> {}

/// A [`Float`] with the methods of [`num_traits::Float`] too, for generic code that computes with single numbers.
/// `Float` itself has only the operators, since those methods would clash with names that a program's other bounds bring.
/// ```
/// use shapewise::{dtype::FloatScalar, prelude::*};
///
/// fn diffused<E: FloatScalar>(x: &Tensor<Rank1<2>, E>, dt: E) -> Tensor<Rank1<2>, E> {
///     x * (E::from_f64(2.0) * dt).sqrt()
/// }
/// assert_eq!(diffused(&Cpu::default().tensor([1.0f32, 2.0]), 2.0).array(), [2.0, 4.0]);
/// ```
pub trait FloatScalar: Float + num_traits::Float + num_traits::FloatConst + std::iter::Sum {}

impl<E: Float + num_traits::Float + num_traits::FloatConst + std::iter::Sum> FloatScalar for E {}

/// The element types with operations on their bits: `u8` to `u32`, and `i8` to `i64`.
#[diagnostic::on_unimplemented(message = "this needs integers, but the elements are `{Self}`")]
pub trait Integer: Num {}

impl Sealed for bool {}

#[diagnostic::do_not_recommend]
impl Dtype for bool {
    const KIND: Kind = Kind::Bool;
    type Sum = i64;
}

// The messages of the traits list these types. The compiler's own list would quote this macro, at length.
macro_rules! numbers {
    ($($e:ty: $kind:ident, sum $sum:ty, real $real:ty, $Class:ident;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl Dtype for $e {
            const KIND: Kind = Kind::$kind;
            type Sum = $sum;
        }
        impl Num for $e {
            type Real = $real;
        }
        #[diagnostic::do_not_recommend]
        impl $Class for $e {}
    )*};
}
numbers! {
    u8: U8, sum i64, real f32, Integer;
    u16: U16, sum i64, real f32, Integer;
    u32: U32, sum i64, real f32, Integer;
    i8: I8, sum i64, real f32, Integer;
    i16: I16, sum i64, real f32, Integer;
    i32: I32, sum i64, real f32, Integer;
    i64: I64, sum i64, real f32, Integer;
    f16: F16, sum f16, real f16, Float;
    bf16: BF16, sum bf16, real bf16, Float;
    f32: F32, sum f32, real f32, Float;
    f64: F64, sum f64, real f64, Float;
}

impl<E: Float, T: Tape> Carries<T> for E {
    type Carried = T;
}

macro_rules! drops_the_tape {
    ($($e:ty)*) => { $(impl<T> Carries<T> for $e { type Carried = NoTape; })* };
}
drops_the_tape!(bool u8 u16 u32 i8 i16 i32 i64);

#[cfg(any(feature = "fft", feature = "linalg"))]
pub(crate) fn are_finite<T: num_traits::Float>(elements: &[T]) -> bool {
    // With no early exit, the loop runs in vectors.
    elements.iter().fold(true, |all, x| all & x.is_finite())
}
