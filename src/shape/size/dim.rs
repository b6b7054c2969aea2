//! The size of one axis.
use super::encoding::Encoding;
use super::one::{MeetsOne, One, Origin};
use crate::sealed::Sealed;
use crate::shape::BroadcastDim;
use std::fmt::{self, Debug};

/// A size known at compile time.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Const<const N: usize>;

impl<const N: usize> Debug for Const<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Const<{N}>")
    }
}

/// The size of one axis: [`Const`], [`One`](struct@One), `usize` for a size known at run time, or a name from [`dims!`](crate::dims).
///
/// The supertraits hold for every dimension, so generic code need not ask for them.
pub trait Dim:
    Sealed
    + Copy
    + Debug
    + Eq
    + Send
    + Sync
    + 'static
    + BroadcastDim<Self, Output = Self>
    + BroadcastDim<One, Output = Self>
    + BroadcastDim<One<<Self as Dim>::Origin>, Output = Self>
    + BroadcastDim<usize, Output = usize>
    + MeetsOne<usize, Output = Self>
    + MeetsOne<<Self as Dim>::Origin, Output = Self>
    + Origin<Or<usize> = Self, Or<Self> = Self>
    + SameDim<Self>
    + SameDim<usize>
{
    /// The size, if the type fixes it.
    const STATIC: Option<usize>;
    /// A reduction that keeps this axis leaves `One<Self::Origin>`. It is this size, or for a `One<X>`, `X`.
    type Origin: Dim;
    /// Its name, if [`dims!`](crate::dims) declared it.
    #[doc(hidden)]
    const NAME: Option<&'static str> = None;
    /// This size without its name: a `Const` or `usize`.
    #[doc(hidden)]
    type PlainSize: Dim;
    #[doc(hidden)]
    type Encoding: Encoding;
    /// The size.
    fn size(self) -> usize;
    /// The dimension of this size, unless the type fixes another.
    fn from_size(size: usize) -> Option<Self>;
}

/// A dimension whose type fixes its size.
pub trait ConstDim: Dim {
    /// An array of this size.
    type Array<X>;
    /// The only value of this type.
    const VALUE: Self;
    #[doc(hidden)]
    fn array<X>(next: impl FnMut() -> X) -> Self::Array<X>;
}

macro_rules! const_dim {
    ([$($generics:tt)*] $dim:ty, size: $size:tt, value: $value:expr, origin: $origin:ty) => {
        impl<$($generics)*> Sealed for $dim {}

        impl<$($generics)*> Dim for $dim {
            const STATIC: Option<usize> = Some($size);
            type Origin = $origin;
            type PlainSize = Const<$size>;
            type Encoding = Const<$size>;
            fn size(self) -> usize {
                $size
            }
            fn from_size(size: usize) -> Option<Self> {
                (size == $size).then_some($value)
            }
        }

        impl<$($generics)*> ConstDim for $dim {
            type Array<X> = [X; $size];
            const VALUE: Self = $value;
            fn array<X>(mut next: impl FnMut() -> X) -> [X; $size] {
                std::array::from_fn(|_| next())
            }
        }
    };
}
const_dim!([const N: usize] Const<N>, size: N, value: Const, origin: Self);
const_dim!([Had: Dim] One<Had>, size: 1, value: One::NEW, origin: Had);

impl Dim for usize {
    const STATIC: Option<usize> = None;
    type Origin = usize;
    type PlainSize = usize;
    type Encoding = usize;
    fn size(self) -> usize {
        self
    }
    fn from_size(size: usize) -> Option<Self> {
        Some(size)
    }
}

/// Two dimensions that may be equal.
#[diagnostic::on_unimplemented(message = "the size `{Self}` does not fit the size `{R}`", label = "they must be equal")]
pub trait SameDim<R>: Sealed {}
impl<const N: usize> SameDim<Const<N>> for Const<N> {}
impl<const N: usize> SameDim<usize> for Const<N> {}
impl<R: Dim> SameDim<R> for usize {}
impl<X: Dim> SameDim<One<X>> for Const<1> {}
impl<X: Dim> SameDim<Const<1>> for One<X> {}
impl<X: Dim, Y: Dim> SameDim<One<Y>> for One<X> {}
impl<X: Dim> SameDim<usize> for One<X> {}
