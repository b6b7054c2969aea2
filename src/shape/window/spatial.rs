//! New spatial sizes for `[batch, channels, ..]`, in types.
use crate::shape::{Dim, DynShape, Shape};

/// A shape `[batch, channels, spatial..]` whose one to three spatial sizes can be replaced by `Size`.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` cannot take the spatial sizes `{Size}`",
    label = "it needs `[n, c, ..]`, and a tuple with a size for each axis after those two"
)]
pub trait WithSpatial<Size: Shape>: Shape {
    /// The shape with the new sizes.
    type Output: Shape;
}

impl<Size: Shape> WithSpatial<Size> for DynShape {
    type Output = Self;
}

macro_rules! ranks {
    ($($($Old:ident $New:ident)+;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<N: Dim, C: Dim, $($Old: Dim, $New: Dim),+> WithSpatial<($($New,)+)> for (N, C, $($Old),+) {
            type Output = (N, C, $($New),+);
        }
    )*};
}
ranks! {
    A0 B0;
    A0 B0 A1 B1;
    A0 B0 A1 B1 A2 B2;
}
