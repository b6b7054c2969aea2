//! The types of an elementwise op between a tensor and another operand.
use crate::autodiff::Arg;
use crate::dtype::{Dtype, Num, Promote};
use crate::error::Result;
use crate::sealed::{Dense, Sealed};
use crate::shape::{Broadcast, Shape, check_names};
use crate::tape::{Merge, Tape};
use crate::tensor::{Operand, Tensor};

/// A tensor that has arithmetic with `R`: shapes broadcast, elements promote, tapes merge.
pub trait Zip<R>: Sealed {
    /// The shape of the result.
    type Shape: Shape;
    /// The promoted element type.
    type Elem: Num;
    /// The tape of the result.
    type Tape: Tape;
    /// Returns `rhs` as an argument of `op`, or an error if a named axis would broadcast.
    #[doc(hidden)]
    fn operand<'r>(op: &'static str, lhs: &Self, rhs: &'r mut R) -> Result<Arg<'r>>;
}

impl<S: Broadcast<R::Shape>, E: Promote<R::Elem>, D, T: Merge<R::Tape>, R: Operand<D> + Dense> Zip<R>
    for Tensor<S, E, D, T>
{
    type Shape = S::Output;
    type Elem = E::Output;
    type Tape = T::Output;
    #[inline(always)]
    fn operand<'r>(op: &'static str, lhs: &Self, rhs: &'r mut R) -> Result<Arg<'r>> {
        check_names(op, &[lhs.named_dims(), R::named_dims(rhs)])?;
        Ok(rhs.arg())
    }
}

/// The result of `L + R` and its like.
pub type Zipped<L, R, D> = Tensor<<L as Zip<R>>::Shape, <L as Zip<R>>::Elem, D, <L as Zip<R>>::Tape>;
/// The result of `L / R`, which is always a float.
pub type ZippedReal<L, R, D> = Tensor<<L as Zip<R>>::Shape, Real<<L as Zip<R>>::Elem>, D, <L as Zip<R>>::Tape>;
/// The result of comparing `L` with `R`.
pub type Mask<L, R, D> = Tensor<<L as Compare<R>>::Shape, bool, D>;

pub(super) type Same<E> = E;
pub(super) type Real<E> = <E as Num>::Real;

/// A tensor that compares with `R`: one that has arithmetic with it, or a mask with a mask.
pub trait Compare<R>: Sealed {
    /// The shape of the result.
    type Shape: Shape;
    /// The type that both sides are compared in.
    type Elem: Dtype;
    /// Returns `rhs` as an argument of `op`, or an error if a named axis would broadcast.
    #[doc(hidden)]
    fn compared<'r>(op: &'static str, lhs: &Self, rhs: &'r mut R) -> Result<Arg<'r>>;
}

impl<S, E: Num, D, T, R> Compare<R> for Tensor<S, E, D, T>
where
    Self: Zip<R>,
{
    type Shape = <Self as Zip<R>>::Shape;
    type Elem = <Self as Zip<R>>::Elem;
    #[inline]
    fn compared<'r>(op: &'static str, lhs: &Self, rhs: &'r mut R) -> Result<Arg<'r>> {
        Self::operand(op, lhs, rhs)
    }
}

#[diagnostic::do_not_recommend]
impl<S: Broadcast<R::Shape>, D, R: Operand<D, Elem = bool>> Compare<R> for Tensor<S, bool, D> {
    type Shape = S::Output;
    type Elem = bool;
    #[inline]
    fn compared<'r>(op: &'static str, lhs: &Self, rhs: &'r mut R) -> Result<Arg<'r>> {
        check_names(op, &[lhs.named_dims(), R::named_dims(rhs)])?;
        Ok(rhs.arg())
    }
}

/// `a *= b` compiles exactly when `a = a * b` does.
#[diagnostic::on_unimplemented(
    message = "an in-place op cannot turn `{Target}` into `{Self}`",
    label = "the result must have the shape, element type and tape of the left side"
)]
pub trait Keeps<Target> {}

#[diagnostic::do_not_recommend]
impl<X> Keeps<X> for X {}
