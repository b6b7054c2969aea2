//! Dimensions, shapes and their laws, in types and at run time.
mod arithmetic;
mod axis;
mod broadcast;
mod classes;
mod dim;
pub(crate) mod dims;
mod formula;
mod images;
pub(crate) mod layout;
mod matrices;
mod names;
pub(crate) mod proofs;
mod rank;
mod same;
mod slice;
pub(crate) mod sliding;
mod table;
mod window_size;

pub use arithmetic::{Difference, DividedBy, Minus, Plus, Product, Quotient, Sum, Times};
pub use axis::{Axis, NewAxis};
pub use broadcast::{Broadcast, BroadcastDim, Broadcasted, NotOne};
pub use classes::Logits;
pub use dim::{Const, ConstDim, Dim, One, SameDim};
pub use dims::MAX_RANK;
pub use images::Images;
pub use matrices::{MatMul, Matrices, MaybeVector, Stacked};
pub use names::Named;
pub use rank::{ConstShape, DynShape, MaybeScalar, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, Rank6, Shape};
pub use same::SameShape;
pub(crate) use slice::Bounds;
pub use slice::{Slice, SliceRange};
pub use window_size::{Ceil, Floor, Rounding, Slides, SlidesTransposed};

/// What the expansion of [`dims!`](crate::dims) needs. It is no part of the API.
#[doc(hidden)]
pub mod __names {
    pub use super::formula::Base1024;
    pub use crate::sealed::Sealed;
}
