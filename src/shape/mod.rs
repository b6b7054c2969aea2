//! Dimensions, shapes and their rules, in types and at run time.
mod attention;
mod axis;
mod broadcast;
mod classes;
mod matrices;
mod rank;
mod runtime;
mod same;
mod size;
mod slopes;
mod window;

pub use attention::{AppendsTo, FitsHeads, FitsScores, Grown, KeysFor, Scores, StretchesTo};
pub use axis::argument::{AxisOf, NewAxisOf, SharedAxis};
pub use axis::constant::{At, Axis, NewAxis};
pub(crate) use axis::has_axes::Several;
pub use axis::has_axes::{HasAxes, HasAxis, Permutation};
pub(crate) use axis::pick::picked;
pub use axis::pick::{Keep, PickAxes, PickAxis, ReduceAxes, Reduced};
pub use axis::position::{HasRank, Position};
pub use axis::regroup::{Flat, Flattened, Sizes, SplitsInto, Unflattened, Viewed, ViewsAs};
pub use axis::slice::{Slice, SliceRange, Stepped};
pub use broadcast::{Broadcast, BroadcastDim, Broadcasted, NotOne};
pub use classes::Logits;
pub use dims::MAX_RANK;
pub use matrices::{Kron, MatMul, Matrices, MaybeVector, Square, Stacked};
pub use rank::{ConstShape, DynShape, Joined, MaybeScalar, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, Rank6, Shape};
pub(crate) use runtime::stretch::{AxisNames, NamedDims, check_names};
pub(crate) use runtime::{dims, layout, region, sliding, window_spec};
pub use same::{EndsWith, SameShape};
pub use size::arithmetic::{
    Difference, DividedBy, Minus, Plus, Product, Quotient, SignalLength, Smaller, SmallerOf, Spans, Sum, Times,
};
pub use size::dim::{Const, ConstDim, Dim, SameDim};
pub use size::names::Named;
pub use size::one::One;
pub use slopes::Slopes;
pub use window::spatial::WithSpatial;
pub use window::typed::{AnyWindow, DynWindow, Grouped, OutputPadding, Spatial, Window, Window1, Window2, Window3};
pub use window::window_shapes::{Filters, FitsWeight, Slide, SlideTransposed, Ungroup};
pub use window::window_size::{Ceil, Floor, Rounding, Slides, SlidesTransposed};

/// What the expansion of [`dims!`](crate::dims) needs. It is no part of the API.
#[doc(hidden)]
pub mod __names {
    pub use super::size::encoding::{Base1024, RunTimeName};
    pub use super::size::names::SameCount;
    pub use super::size::one::{MeetsOne, Origin};
    pub use crate::sealed::Sealed;
}
