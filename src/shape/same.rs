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

macro_rules! same_shapes {
    ($($($a:ident $b:ident)*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($a: SameDim<$b>, $b),*> SameShape<($($b,)*)> for ($($a,)*) {}

        #[diagnostic::do_not_recommend]
        impl<$($a),*> SameShape<DynShape> for ($($a,)*) {}
    )*};
}
same_shapes! {
    ;
    A0 B0;
    A0 B0 A1 B1;
    A0 B0 A1 B1 A2 B2;
    A0 B0 A1 B1 A2 B2 A3 B3;
    A0 B0 A1 B1 A2 B2 A3 B3 A4 B4;
    A0 B0 A1 B1 A2 B2 A3 B3 A4 B4 A5 B5;
}
