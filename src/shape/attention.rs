//! The sizes of attention, in types. Its scores have the shape `(batch.., heads, queries, keys)`.
use super::size::encoding::{Base1024, Encoding, RunTimeName};
use super::{Broadcast, Const, Dim, DynShape, Matrices, Rank0, SameShape, Shape, Stacked};

/// A shape that broadcasts to `Target`, which it does not enlarge.
#[diagnostic::on_unimplemented(
    message = "the axes `{Self}` do not broadcast to the axes `{Target}`",
    label = "counted from the last axis, each size must be the same, or `One`"
)]
pub trait StretchesTo<Target>: Shape {}

#[diagnostic::do_not_recommend]
impl<S: Shape, Target: Broadcast<S, Output: SameShape<Target>>> StretchesTo<Target> for S {}

/// The shape of keys or values whose batch axes broadcast to those of `Queries`. The head axis, which is the last of
/// them, may have any size and any name, since several heads of queries can share one of keys.
#[diagnostic::on_unimplemented(
    message = "keys or values of shape `{Self}` do not fit queries of shape `{Queries}`",
    label = "each is `(batch.., heads, length, width)`, and the batch axes must be those of the queries, or `One`"
)]
pub trait KeysFor<Queries>: Matrices {}

#[diagnostic::do_not_recommend]
impl<K: Matrices<AnyHeads: StretchesTo<Queries::AnyHeads>>, Queries: Matrices> KeysFor<Queries> for K {}

/// The shape of the scores of `Queries` against `Keys`.
pub type Scores<Queries, Keys> =
    Stacked<<Queries as Matrices>::Batch, <Queries as Matrices>::Rows, <Keys as Matrices>::Rows>;

/// The shape of a mask or a bias that broadcasts to these [`Scores`].
#[diagnostic::on_unimplemented(
    message = "a mask or bias of shape `{Self}` does not fit the scores `{Scores}`",
    label = "it must be `(batch.., heads, queries, keys)`, with `One` for each axis along which it is the same"
)]
pub trait FitsScores<Scores>: Shape {}

#[diagnostic::do_not_recommend]
impl<M: StretchesTo<Scores>, Scores> FitsScores<Scores> for M {}

/// The shape of a mask for a layer that makes its own heads, and so has the scores `(Batch.., heads, Queries, Keys)`.
///
/// The head axis may have a name only if the mask also has a batch axis, or the input has none. Otherwise a mask
/// `(Batch, Time, Source)` would pass, and give each head the mask of one sequence.
#[diagnostic::on_unimplemented(
    message = "a mask of shape `{Self}` does not fit a batch `{Batch}` of `{Queries}` queries and `{Keys}` keys",
    label = "it must be `(batch.., heads, queries, keys)`, with `One` for each axis along which it is the same"
)]
pub trait FitsHeads<Batch, Queries, Keys>: Shape {}

/// The encoding of a size that can only mean the heads, in a mask of three axes for inputs with these batch axes.
pub trait MeansHeads<Batch> {}
impl<Batch, const N: usize> MeansHeads<Batch> for Const<N> {}
impl<Batch> MeansHeads<Batch> for usize {}
impl<Batch> MeansHeads<Batch> for RunTimeName where Rank0: SameShape<Batch> {}
impl<Batch, const A: usize, const B: usize, const C: usize> MeansHeads<Batch> for Base1024<A, B, C> where
    Rank0: SameShape<Batch>
{
}

macro_rules! masks {
    ($([$($axis:ident)*] $mask:ty { $($bounds:tt)* })*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($axis: Dim,)* Batch, Queries, Keys> FitsHeads<Batch, Queries, Keys> for $mask where $($bounds)* {}
    )*};
}
masks! {
    [] DynShape {}
    [] Rank0 {}
    [S] (S,) { (S,): StretchesTo<(Keys,)> }
    [L S] (L, S) { (L, S): StretchesTo<(Queries, Keys)> }
    [H L S] (H, L, S) { (L, S): StretchesTo<(Queries, Keys)>, H::Encoding: MeansHeads<Batch> }
    [A H L S] (A, H, L, S) { (L, S): StretchesTo<(Queries, Keys)>, (A,): StretchesTo<Batch> }
    [A B H L S] (A, B, H, L, S) { (L, S): StretchesTo<(Queries, Keys)>, (A, B): StretchesTo<Batch> }
    [A B C H L S] (A, B, C, H, L, S) { (L, S): StretchesTo<(Queries, Keys)>, (A, B, C): StretchesTo<Batch> }
}

/// The size `X` once more positions have been added. A run-time name stays, and any other size becomes `usize`.
pub type Grown<X> = <<X as Dim>::Encoding as Encoding>::NameOr<X, usize>;

/// The shape of keys or values that a [`KvCache`](crate::nn::KvCache) of the shape `Held` takes: `Held` itself, but
/// for any number of positions.
#[diagnostic::on_unimplemented(
    message = "a cache of shape `{Held}` cannot take keys or values of shape `{Self}`",
    label = "they may differ only in the last axis but one, which is `usize` in the type of a cache"
)]
pub trait AppendsTo<Held>: Matrices {}

#[diagnostic::do_not_recommend]
impl<S: Matrices<Batch: Shape<Push<usize>: Shape<Push<<S as Matrices>::Cols> = Held>>>, Held> AppendsTo<Held> for S {}
