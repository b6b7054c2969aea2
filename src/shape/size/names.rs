//! Sizes with names of their own.
use crate::shape::{Dim, PickAxis, SameDim};

/// A size declared by [`dims!`](crate::dims). Generic code needs this bound only to pick an axis by such a size.
pub trait Named: Dim + PickAxis<Key = Self> {}

/// Two sizes that may count the same samples: those that fit, or a run-time name and a constant with no name.
#[diagnostic::on_unimplemented(
    message = "cannot batch tensors whose first axes are `{Self}` and `{R}`",
    label = "the first axis of each tensor must count the same samples"
)]
pub trait SameCount<R> {}

#[diagnostic::do_not_recommend]
impl<L: SameDim<R>, R> SameCount<R> for L {}

/// Declares sizes with names of their own, so that the compiler can tell them apart.
///
/// `Batch` declares `struct Batch(pub usize)`, a size known at run time. `Width = 384` declares `struct Width`, a
/// constant one. Each may have attributes and a visibility.
///
/// A name fits itself, `usize`, and in a broadcast [`One`](struct@crate::shape::One). A constant name also fits the
/// `Const` of its size. No name fits another, and `Const<1>` does not stretch to one. Two values of one run-time name
/// are compared at run time. A name never stretches, so `Time(1)` against `Time(448)` is an error.
/// [`with_shape`](crate::Tensor::with_shape) gives and changes names.
/// ```
/// use shapewise::prelude::*;
///
/// dims!(Batch, Time, pub Width = 4);
///
/// let x: Tensor<(Batch, Time, Width)> = Cpu::default().ones_of((Batch(2), Time(3), Width));
/// let centered = &x - x.mean_keep::<1>();
/// assert_eq!(centered.shape(), (Batch(2), Time(3), Width));
/// ```
/// ```compile_fail
/// # use shapewise::prelude::*;
/// # dims!(Batch, Time);
/// let x: Tensor<(Batch, Time)> = Cpu::default().ones_of((Batch(3), Time(3)));
/// let _ = &x + x.t();
/// ```
#[macro_export]
macro_rules! dims {
    ($($(#[$attribute:meta])* $visibility:vis $Name:ident $(= $size:expr)?),* $(,)?) => {$(
        $crate::__dim!($(#[$attribute])* $visibility $Name $(= $size)?);

        impl $crate::shape::__names::Sealed for $Name {}
        impl $crate::shape::Named for $Name {}
        impl $crate::shape::SameDim<$Name> for $Name {}
        impl $crate::shape::SameDim<usize> for $Name {}

        impl $crate::shape::BroadcastDim<$Name> for $Name {
            type Output = Self;
        }

        $crate::__dim!(@stretches_from $Name: $Name, usize $(, $crate::Const<{ $size }>)?);

        impl $crate::shape::__names::Origin for $Name {
            type Or<__Other: $crate::shape::Dim> = Self;
        }

        impl $crate::shape::BroadcastDim<usize> for $Name {
            type Output = usize;
        }

        #[diagnostic::do_not_recommend]
        impl $crate::shape::PickAxis for $Name {
            type Key = Self;
        }

        impl $crate::nn::Module for $Name {
            fn visit<'module>(&'module self, _: &mut $crate::nn::Parts<'module>) {}
        }
    )*};
}

/// The parts of [`dims!`] in which a run-time name and a constant one differ.
#[doc(hidden)]
#[macro_export]
macro_rules! __dim {
    // A kept axis stretches to a name only if the size that it had fits the name. They are listed, since with a bound
    // in their place the compiler reports that bound, and not the two shapes.
    (@stretches_from $Name:ident: $($Had:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl $crate::shape::BroadcastDim<$crate::shape::One<$Had>> for $Name {
            type Output = Self;
        }

        impl $crate::shape::__names::MeetsOne<$Had> for $Name {
            type Output = Self;
        }
    )*};
    ($(#[$attribute:meta])* $visibility:vis $Name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $visibility struct $Name(pub usize);

        impl $crate::shape::Dim for $Name {
            const STATIC: ::core::option::Option<usize> = ::core::option::Option::None;
            const NAME: ::core::option::Option<&'static str> = ::core::option::Option::Some(::core::stringify!($Name));
            type Origin = Self;
            type PlainSize = usize;
            type Encoding = $crate::shape::__names::RunTimeName;
            fn size(self) -> usize {
                self.0
            }
            fn from_size(size: usize) -> ::core::option::Option<Self> {
                ::core::option::Option::Some(Self(size))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<const __N: usize> $crate::shape::__names::SameCount<$crate::Const<__N>> for $Name {}
        #[diagnostic::do_not_recommend]
        impl<const __N: usize> $crate::shape::__names::SameCount<$Name> for $crate::Const<__N> {}
    };
    ($(#[$attribute:meta])* $visibility:vis $Name:ident = $size:expr) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        $visibility struct $Name;

        impl $crate::shape::Dim for $Name {
            const STATIC: ::core::option::Option<usize> = ::core::option::Option::Some($size);
            const NAME: ::core::option::Option<&'static str> = ::core::option::Option::Some(::core::stringify!($Name));
            type Origin = Self;
            type PlainSize = $crate::Const<{ $size }>;
            type Encoding = $crate::shape::__names::Base1024<{ ($size) >> 20 }, { ($size) >> 10 & 1023 }, { ($size) & 1023 }>;
            fn size(self) -> usize {
                $size
            }
            fn from_size(size: usize) -> ::core::option::Option<Self> {
                (size == $size).then_some(Self)
            }
        }

        // Arithmetic gives a `Const`, which must fit the name that it stands for.
        impl $crate::shape::SameDim<$crate::Const<{ $size }>> for $Name {}
        impl $crate::shape::SameDim<$Name> for $crate::Const<{ $size }> {}

        impl $crate::shape::BroadcastDim<$crate::Const<{ $size }>> for $Name {
            type Output = Self;
        }

        impl $crate::shape::BroadcastDim<$Name> for $crate::Const<{ $size }> {
            type Output = $Name;
        }

        impl $crate::shape::ConstDim for $Name {
            type Array<Element> = [Element; $size];
            const VALUE: Self = Self;
            fn array<Element>(mut next: impl FnMut() -> Element) -> [Element; $size] {
                ::core::array::from_fn(|_| next())
            }
        }
    };
}
