//! Shapes that may be equal, in types.
use super::{DynShape, SameDim};
use crate::sealed::Sealed;

/// Two shapes that may be equal: tuples that are [`SameDim`] on every axis, or a [`DynShape`] and any.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` does not fit the shape `{R}`",
    label = "they must be equal"
)]
pub trait SameShape<R>: Sealed {}

#[diagnostic::do_not_recommend]
impl<R> SameShape<R> for DynShape {}

/// A shape whose last axes may be those of `R`, as a tensor's are those of the weight that normalizes it.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` does not end with the shape `{R}`",
    label = "the last sizes must be equal; a size of 1 does not stretch"
)]
pub trait EndsWith<R>: Sealed {}

#[diagnostic::do_not_recommend]
impl<R> EndsWith<R> for DynShape {}

/// Pairs a rank with itself and with each lower one: `[leading axes] axes that meet`.
macro_rules! ends_with {
    ([$($p:ident)*] $($a:ident $b:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($p,)* $($a: SameDim<$b>, $b),*> EndsWith<($($b,)*)> for ($($p,)* $($a,)*) {}
        ends_with!(@next [$($p)*] $($a $b)*);
    };
    (@next [$($p:ident)*]) => {
        #[diagnostic::do_not_recommend]
        impl<$($p),*> EndsWith<DynShape> for ($($p,)*) {}
    };
    (@next [$($p:ident)*] $a:ident $b:ident $($rest:ident)*) => { ends_with!([$($p)* $a] $($rest)*); };
}

/// Implements both traits for a rank and for each lower one.
macro_rules! ranks {
    ($($a:ident $b:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($a: SameDim<$b>, $b),*> SameShape<($($b,)*)> for ($($a,)*) {}
        #[diagnostic::do_not_recommend]
        impl<$($a),*> SameShape<DynShape> for ($($a,)*) {}
        ends_with!([] $($a $b)*);
        ranks!(@lower $($a $b)*);
    };
    (@lower $($a:ident $b:ident $($rest:ident)*)?) => { $(ranks!($($rest)*);)? };
}
ranks!(A0 B0 A1 B1 A2 B2 A3 B3 A4 B4 A5 B5);
