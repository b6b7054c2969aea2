//! Dimensions, shapes and their laws, in types and at run time.
mod arithmetic;
mod attention;
mod axis;
mod broadcast;
mod classes;
mod dim;
pub(crate) mod dims;
mod encoding;
mod formula;
mod has_axes;
mod images;
pub(crate) mod layout;
mod matrices;
mod names;
mod one;
mod pick;
mod position;
pub(crate) mod proofs;
mod rank;
mod regroup;
mod same;
mod slice;
pub(crate) mod sliding;
mod slopes;
mod spatial;
mod stretch;
mod table;
mod window;
mod window_shapes;
mod window_size;
pub(crate) mod window_spec;

pub use arithmetic::{
    Difference, DividedBy, Minus, Plus, Product, Quotient, SignalLength, Smaller, SmallerOf, Spans, Sum, Times,
};
pub use attention::{AppendsTo, FitsHeads, FitsScores, Grown, KeysFor, Scores, StretchesTo};
pub use axis::{Axis, NewAxis};
pub use broadcast::{Broadcast, BroadcastDim, Broadcasted, NotOne};
pub use classes::Logits;
pub use dim::{Const, ConstDim, Dim, SameDim};
pub use dims::MAX_RANK;
pub(crate) use has_axes::Several;
pub use has_axes::{HasAxes, HasAxis, Permutation};
pub use images::Images;
pub use matrices::{MatMul, Matrices, MaybeVector, Square, Stacked};
pub use names::Named;
pub use one::One;
pub use pick::{At, Keep, PickAxes, PickAxis, ReduceAxes, Reduced};
pub use position::{HasRank, Position};
pub use rank::{ConstShape, DynShape, Joined, MaybeScalar, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, Rank6, Shape};
pub use regroup::{Flat, Flattened, Sizes, SplitsInto, Unflattened, Viewed, ViewsAs};
pub use same::{EndsWith, SameShape};
pub use slice::{Slice, SliceRange, Stepped};
pub use slopes::Slopes;
pub use spatial::WithSpatial;
pub(crate) use stretch::{AxisNames, NamedDims, check_names};
pub use window::{AnyWindow, Grouped, OutputPadding, Spatial, Window, Window1, Window2, Window3};
pub use window_shapes::{Filters, FitsWeight, Slide, SlideTransposed, Ungroup};
pub use window_size::{Ceil, Floor, Rounding, Slides, SlidesTransposed};

/// What the expansion of [`dims!`](crate::dims) needs. It is no part of the API.
#[doc(hidden)]
pub mod __names {
    pub use super::encoding::{Base1024, RunTimeName};
    pub use super::names::SameCount;
    pub use super::one::{MeetsOne, Origin};
    pub use crate::sealed::Sealed;
}
