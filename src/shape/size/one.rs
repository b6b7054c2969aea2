//! The axis of size 1 that stretches, and what it remembers of the axis that it stands for.
use crate::shape::{BroadcastDim, Const, Dim};
use std::fmt::{self, Debug};
use std::marker::PhantomData;

/// An axis of size 1 that broadcasts, in generic code too.
///
/// A plain `One`, which [`unsqueeze`](crate::Tensor::unsqueeze) gives, stretches to any size. A reduction that keeps an
/// axis of size `X` leaves `One<X>`, which stretches to no name but `X`. So a kept column does not silently make a
/// square with a vector:
/// ```compile_fail
/// # use shapewise::prelude::*;
/// dims!(Batch, Time);
/// let x: Tensor<(Batch, Time)> = Cpu::default().ones_of((Batch(2), Time(3)));
/// let _ = x.sum_over(Keep(Time)) * x.sum_over(Time); // `One<Time>` does not stretch to `Batch`
/// ```
/// ```
/// # use shapewise::prelude::*;
/// # dims!(Batch, Time);
/// # let x: Tensor<(Batch, Time)> = Cpu::default().ones_of((Batch(2), Time(3)));
/// let shares: Tensor<(Batch, Time)> = &x / x.sum_over(Keep(Time));
/// let pairs: Tensor<(Batch, Batch)> = x.sum_over(Time).unsqueeze::<1>() * x.sum_over(Time);
/// ```
/// [`with_shape`](crate::Tensor::with_shape) turns one kind into the other, and `One::<Time>::default()` is a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct One<X = usize> {
    origin: PhantomData<X>,
}

/// The only value of the type [`One`](struct@One).
#[allow(non_upper_case_globals, reason = "it stands where a unit struct would")]
pub const One: One = One::NEW;

impl<X> One<X> {
    pub(super) const NEW: Self = Self { origin: PhantomData };
}

impl<X> Default for One<X> {
    fn default() -> Self {
        Self::NEW
    }
}

impl<X> Debug for One<X> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("One")
    }
}

#[diagnostic::do_not_recommend]
impl<X: Dim, R: MeetsOne<X>> BroadcastDim<R> for One<X> {
    type Output = R::Output;
}

/// A size that a `One<X>` on its left broadcasts with. Unlike a bound on `One<X>`, this can be a supertrait of [`Dim`].
pub trait MeetsOne<X> {
    /// The size of the result.
    type Output: Dim;
}

impl<const N: usize, X> MeetsOne<X> for Const<N> {
    type Output = Self;
}

impl<X> MeetsOne<X> for usize {
    type Output = Self;
}

impl<X: Dim, Y: Dim> MeetsOne<X> for One<Y> {
    type Output = One<Y::Or<X>>;
}

/// The `X` of a `One<X>`: the size that the axis had before it was reduced.
pub trait Origin {
    /// The origin that results from broadcasting two `One`s: this one, unless it is `usize`.
    type Or<Other: Dim>: Dim;
}

impl Origin for usize {
    type Or<Other: Dim> = Other;
}

impl<const N: usize> Origin for Const<N> {
    type Or<Other: Dim> = Self;
}

impl<X: Dim> Origin for One<X> {
    type Or<Other: Dim> = Self;
}
