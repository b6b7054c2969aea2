//! Dimensions, shapes and their laws, in types and at run time.
mod axis;
mod broadcast;
mod classes;
mod dim;
pub(crate) mod dims;
mod images;
pub(crate) mod layout;
mod matrices;
mod not_one;
pub(crate) mod proofs;
mod rank;
mod slice;
pub(crate) mod sliding;

pub use axis::{Axis, NewAxis};
pub use broadcast::{Broadcast, BroadcastDim, Broadcasted, NotOne};
pub use classes::Logits;
pub use dim::{Const, ConstDim, Dim, One, SameDim};
pub use dims::MAX_RANK;
pub use images::Images;
pub use matrices::{MatMul, Matrices, MaybeVector, Stacked};
pub use rank::{ConstShape, DynShape, MaybeScalar, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, Rank6, Shape};
pub(crate) use slice::Bounds;
pub use slice::{Slice, SliceRange};
