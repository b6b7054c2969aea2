//! The classes that go with logits, in types.
use super::{Axis, Dim, DynShape, Shape};
use crate::sealed::Sealed;

/// The shape of logits whose classes, one per row of the last axis, have shape `R`.
///
/// Every `S: Axis<-1>` goes with its own `Removed` shape, and a [`DynShape`] with any, checked at run time.
#[diagnostic::on_unimplemented(
    message = "logits of shape `{Self}` do not go with classes of shape `{R}`",
    label = "the classes must have the shape of the logits without its last axis",
    note = "`with_shape()` converts between constant and run-time sizes"
)]
pub trait Logits<R>: Sealed {
    /// The size of the last axis.
    type Classes: Dim;
}

#[diagnostic::do_not_recommend]
impl<S: Axis<-1, Removed = R>, R> Logits<R> for S {
    type Classes = S::Dim;
}

macro_rules! typed_classes {
    ($($($x:ident)*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($x),*> Logits<($($x,)*)> for DynShape where ($($x,)*): Shape {
            type Classes = usize;
        }
    )*};
}
typed_classes!(; A; A B; A B C; A B C D; A B C D E; A B C D E F;);
