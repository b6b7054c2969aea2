//! The slopes that `prelu` takes, in types.
use super::{BroadcastDim, Dim, NamedDims, SameDim, Shape, check_names};
use crate::error::Result;

/// A shape that `C` slopes fit: one, or one for each channel along axis 1. [`One`](struct@super::One) and `usize` fit
/// every shape.
#[diagnostic::on_unimplemented(
    message = "`{C}` slopes do not fit shape `{Self}`",
    label = "give `One` slope, or one for each channel along axis 1"
)]
pub trait Slopes<C: Dim>: Shape {
    /// An error if `C` is a name, and one slope would stretch over several channels.
    #[doc(hidden)]
    #[inline]
    fn check_slopes(sizes: &[usize], slopes: &[usize]) -> Result<()> {
        let Some(after_channels) = sizes.len().checked_sub(2) else { return Ok(()) };
        check_names("prelu", &[NamedDims::of::<(C,)>(slopes), NamedDims::unnamed(sizes).batch(after_channels)])
    }
}

#[diagnostic::do_not_recommend]
impl<S: Shape, C: Dim> Slopes<C> for S where S::SecondAxis: BroadcastDim<C, Output: SameDim<S::SecondAxis>> {}
