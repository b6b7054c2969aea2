//! The promotion table, in types.
use super::{Dtype, Float, Num, Scalar, Weak, bf16, f16};
use crate::sealed::Sealed;

/// Two element types with arithmetic between them.
#[diagnostic::on_unimplemented(
    message = "cannot multiply, divide, add or subtract elements `{Self}` and `{R}`",
    label = "convert one side with `to_dtype`",
    note = "`bool` has no arithmetic; a scalar beside an integer tensor must have that tensor's type or be `f64`"
)]
pub trait Promote<R>: Sealed {
    /// The element type of the result.
    type Output: Num;
}

/// The element type that `L` and `R` promote to.
pub type Promoted<L, R> = <L as Promote<R>>::Output;

// One impl for every scalar type, so that the result is known while a literal's own type is still open.
#[diagnostic::do_not_recommend]
impl<X> Sealed for Weak<X> {}

impl<E: Float, X: Scalar> Promote<Weak<X>> for E {
    type Output = E;
}

#[diagnostic::do_not_recommend]
impl<E: Num + Promote<Weak<X>>, X> Promote<E> for Weak<X> {
    type Output = Promoted<E, Weak<X>>;
}

#[diagnostic::do_not_recommend]
impl<E: Num> Promote<E> for E {
    type Output = E;
}

// The result depends on the scalar's kind, so each kind of literal must match exactly one impl.
macro_rules! integers {
    ($($e:ty)*) => {$(
        impl Promote<Weak<$e>> for $e { type Output = $e; }
        // Where an element type is not inferred, the compiler adds an error for each op that lists the impls that
        // might apply. It leaves out generic ones, so the lifetime keeps that to one error.
        #[allow(clippy::extra_unused_lifetimes)]
        impl<'unlisted> Promote<Weak<f64>> for $e { type Output = f32; }
    )*};
}
integers!(u8 u16 u32 i8 i16 i32 i64);

macro_rules! promote {
    ($($a:ty, [$($b:ty)*] => $out:ty;)*) => {$($(
        impl Promote<$b> for $a { type Output = $out; }
        impl Promote<$a> for $b { type Output = $out; }
    )*)*};
}
promote! {
    u16, [u8] => u16;
    u32, [u8 u16] => u32;
    i8, [u8] => i16;
    i8, [u16] => i32;
    i16, [u8 i8] => i16;
    i16, [u16] => i32;
    i32, [u8 u16 i8 i16] => i32;
    u32, [i8 i16 i32] => i64;
    i64, [u8 u16 u32 i8 i16 i32] => i64;
    f16, [u8 u16 u32 i8 i16 i32 i64] => f16;
    bf16, [u8 u16 u32 i8 i16 i32 i64] => bf16;
    f16, [bf16] => f32;
    f32, [u8 u16 u32 i8 i16 i32 i64 f16 bf16] => f32;
    f64, [u8 u16 u32 i8 i16 i32 i64 f16 bf16 f32] => f64;
}

/// Two element types that one tensor can hold: those that promote, and `bool` with `bool`.
#[diagnostic::on_unimplemented(
    message = "no element type holds both `{Self}` and `{R}`",
    label = "convert one side with `to_dtype`; of two scalars, make one a tensor"
)]
pub trait Common<R>: Sealed {
    /// The element type that holds both.
    type Output: Dtype;
}

#[diagnostic::do_not_recommend]
impl<L: Promote<R>, R> Common<R> for L {
    type Output = L::Output;
}

#[diagnostic::do_not_recommend]
impl Common<bool> for bool {
    type Output = bool;
}

/// A scalar that leaves elements `E` in their type: any beside floats, and an `E` beside integers.
// As a bound on `E`, this would make generic code infer that the scalar is an `E`, and refuse a literal.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number that elements `{E}` can be limited to",
    label = "floats take any number, and integers one of their own type"
)]
pub trait Fits<E>: Scalar {}

#[diagnostic::do_not_recommend]
impl<X: Scalar, E: Promote<Weak<X>, Output = E>> Fits<E> for X {}
