//! The slopes that the layer `PRelu` takes, in types.
use super::{BroadcastDim, Dim, SameDim, Shape};

/// A shape that `C` slopes fit: one, or one for each channel along axis 1. [`One`](struct@super::One) and `usize` fit
/// every shape.
#[diagnostic::on_unimplemented(
    message = "`{C}` slopes do not fit shape `{Self}`",
    label = "give `One` slope, or one for each channel along axis 1"
)]
pub trait Slopes<C: Dim>: Shape {}

#[diagnostic::do_not_recommend]
impl<S: Shape, C: Dim> Slopes<C> for S where S::SecondAxis: BroadcastDim<C, Output: SameDim<S::SecondAxis>> {}
