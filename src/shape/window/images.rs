//! Batches of images, in types.
use crate::shape::{Dim, DynShape, Shape};

/// A shape that is, or may turn out to be, `[batch, channels, height, width]`.
#[diagnostic::on_unimplemented(message = "this needs images `[n, c, h, w]`, but the tensor has shape `{Self}`")]
pub trait Images: Shape {
    /// The first axis.
    type Batch: Dim;
    /// The second axis.
    type Channels: Dim;
    /// As many images, with `C` channels and another height and width.
    type Mapped<C: Dim>: Shape;
}

impl<N: Dim, C: Dim, H: Dim, W: Dim> Images for (N, C, H, W) {
    type Batch = N;
    type Channels = C;
    type Mapped<O: Dim> = (N, O, usize, usize);
}

impl Images for DynShape {
    type Batch = usize;
    type Channels = usize;
    type Mapped<C: Dim> = Self;
}
