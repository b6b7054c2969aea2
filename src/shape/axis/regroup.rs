//! Merging and splitting axes, in types.
use super::constant::for_each_axis;
use crate::sealed::Sealed;
use crate::shape::size::encoding::{CompileTime, Encoding, RunTime, Stage, StageOf, Unnamed};
use crate::shape::size::formula::{Add, Compute, Decide, Div, Remainder, Sub, condition};
use crate::shape::size::operands::{Operands, when_not_computable};
use crate::shape::{Const, Dim, DividedBy, DynShape, HasAxes, Product, Quotient, Rank0, Shape, Times};
use std::ops::RangeFull;
use typenum::U0;

when_not_computable! {
    "cannot compute the product of the sizes `{Self}`",
    "generic code states each size that it computes: `where {Self}: Flat`",
    /// Sizes that multiply to one. For two of them, the bound [`Times`] is enough.
    pub trait Flat: Shape {
        /// Their product.
        type Size: Dim;
    }
}

/// The shape `S` with one axis in place of those that `Key` picks.
pub type Flattened<S, Key, Places> =
    <S as HasAxes<Key, Places>>::Merged<<<S as HasAxes<Key, Places>>::Picked as Flat>::Size>;

impl Flat for DynShape {
    type Size = usize;
}

impl Flat for Rank0 {
    type Size = Const<1>;
}

impl<A: Dim> Flat for (A,) {
    type Size = A;
}

impl<A: Times<B>, B: Dim> Flat for (A, B) {
    type Size = Product<A, B>;
}

// One formula, since a partial product outside the table would make the whole `usize`.
macro_rules! flat {
    ($($($a:ident)+;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($a: Dim,)+ Count, When: Compute<Count>> Flat for ($($a,)+) where Self: Operands<When = When, Product = Count> {
            type Size = When::Size;
        }
    )*};
}
flat!(A B C; A B C D; A B C D E; A B C D E F;);

/// The sizes of a shape, sorted into those that are known at compile time and those that are not.
pub trait Factors {
    /// A tuple of its sizes, with `Const<1>` for each run-time one.
    type Constants;
    /// Its run-time sizes, as [`Encoding::Names`] lists them.
    type Names;
}

impl Factors for Rank0 {
    type Constants = ();
    type Names = ();
}

impl Factors for DynShape {
    type Constants = ();
    type Names = Unnamed;
}

macro_rules! factors {
    ($($($a:ident)*;)*) => {$(
        impl<$($a: Dim,)* Z: Dim> Factors for ($($a,)* Z,) {
            type Constants = ($(<$a::Encoding as Encoding>::Factor<$a>,)* <Z::Encoding as Encoding>::Factor<Z>,);
            type Names = <Z::Encoding as Encoding>::Names<<($($a,)*) as Factors>::Names, Z>;
        }
    )*};
}
factors!(; A; A B; A B C; A B C D; A B C D E;);

/// A tuple of sizes, of which one may be `..`, to be inferred: PyTorch's `-1`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of sizes",
    label = "give up to six values such as `Const::<3>`, `Batch(8)` or `8`; one of them may be `..`"
)]
pub trait Sizes: Sealed {
    /// The shape with `X` in place of the `..`, if there is one.
    type Filled<X: Dim>: Shape;
    #[doc(hidden)]
    type Given: Shape + Factors;
    #[doc(hidden)]
    type Gap: Gap;
    /// The sizes that are given, and the place of the `..`.
    #[doc(hidden)]
    fn given(self) -> (Self::Given, Option<usize>);
}

macro_rules! all_given {
    ($($($a:ident)*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($a: Dim),*> Sizes for ($($a,)*) {
            type Filled<X: Dim> = Self;
            type Given = Self;
            type Gap = AllGiven;
            fn given(self) -> (Self, Option<usize>) {
                (self, None)
            }
        }
    )*};
}
all_given!(; A; A B; A B C; A B C D; A B C D E; A B C D E F;);

macro_rules! one_inferred {
    ([$($a:ident)*] $x:ident $($z:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($a: Dim,)* $($z: Dim),*> Sizes for ($($a,)* RangeFull, $($z,)*) {
            type Filled<X: Dim> = ($($a,)* X, $($z,)*);
            type Given = ($($a,)* $($z,)*);
            type Gap = OneInferred;
            #[allow(non_snake_case, reason = "each size is named after its type")]
            fn given(self) -> (Self::Given, Option<usize>) {
                let ($($a,)* _, $($z,)*) = self;
                (($($a,)* $($z,)*), Some(super::constant::count!($($a)*)))
            }
        }
    };
}
for_each_axis!(one_inferred);

/// Whether [`Sizes`] have a `..`, and so what their product `Given` must be to a count `Total`.
pub trait Gap {
    /// Zero if it fits.
    type Misfit<Total, Given>;
    /// The size of the `..`, or any size if there is none.
    type Size<Total, Given>;
}

pub struct AllGiven;
pub struct OneInferred;

type Distance<A, B> = Add<Sub<A, B>, Sub<B, A>>;

impl Gap for AllGiven {
    type Misfit<Total, Given> = Distance<Total, Given>;
    type Size<Total, Given> = U0;
}

impl Gap for OneInferred {
    type Misfit<Total, Given> = Remainder<Total, Given>;
    type Size<Total, Given> = Div<Total, Given>;
}

when_not_computable! {
    /// A size that is the product of the [`Sizes`] `R`. For `(H, ..)` and `(.., H)`, the bound [`DividedBy<H>`] is enough.
    pub trait SplitsInto<R: Sizes>: Dim {
        /// The size of the `..`, if there is one.
        type Inferred: Dim;
    }
}

/// The axes that an axis of size `X` is split into, given the sizes `R`.
pub type Unflattened<X, R> = <R as Sizes>::Filled<<X as SplitsInto<R>>::Inferred>;

impl<X: Dim, R: Sizes<Gap: Split<X, R::Given>>> SplitsInto<R> for X {
    type Inferred = <R::Gap as Split<X, R::Given>>::Inferred;
}

pub trait Split<X, Given> {
    type Inferred: Dim;
}

impl<X: DividedBy<Given::Size>, Given: Flat> Split<X, Given> for OneInferred {
    type Inferred = Quotient<X, Given::Size>;
}

impl<X: Dim, Given, Total, Count, When, Verdict: MultiplyTo<X, Given>> Split<X, Given> for AllGiven
where
    Given: Operands<StageOf<X>, When = When, Product = Count>,
    (X,): Operands<When, Product = Total, When: Decide<Distance<Total, Count>, Verdict = Verdict>>,
{
    type Inferred = usize;
}

condition!(
    MultiplyTo<X, Given>,
    message = "cannot split the size `{X}` into `{Given}`",
    label = "their product must be that size; write `..` for one of them to infer it"
);

/// A shape that has as many elements as the [`Sizes`] `R`, as far as their types tell.
///
/// If both have no `usize`, and equally many run-time names, these must be the same names in the same order. They
/// cancel, and the constants are compared; that each name keeps its size is checked at run time. So is any other case.
pub trait ViewsAs<R: Sizes>: Shape {
    /// The size of the `..`, if there is one.
    type Inferred: Dim;
    #[doc(hidden)]
    const NAMES_CANCEL: bool;
}

/// The shape that `S` has when viewed with the sizes `R`.
pub type Viewed<S, R> = <R as Sizes>::Filled<<S as ViewsAs<R>>::Inferred>;

impl<S: Shape + Factors, R: Sizes<Given = Given>, Given: Factors, ByNames, When, Total, Count, Verdict> ViewsAs<R> for S
where
    (S::Names, Given::Names): Cancel<When = ByNames>,
    (ByNames, S::Names, Given::Names): KeepsNames<S, R>,
    S::Constants: Operands<ByNames, Product = Total>,
    Given::Constants: Operands<<S::Constants as Operands<ByNames>>::When, When = When, Product = Count>,
    When: Stage + Decide<<R::Gap as Gap>::Misfit<Total, Count>, Verdict = Verdict>,
    Verdict: KeepsCount<S, R>,
    When: Compute<<R::Gap as Gap>::Size<Total, Count>>,
{
    type Inferred = When::Size;
    const NAMES_CANCEL: bool = When::IS_COMPILE_TIME;
}

/// Two lists of run-time sizes.
pub trait Cancel {
    /// When the numbers of elements are compared: at compile time if the lists are equally long and all named.
    type When;
}

impl<Left, L, Right, R> Cancel for ((Left, L), (Right, R))
where
    (Left, Right): Cancel,
{
    type When = <(Left, Right) as Cancel>::When;
}

macro_rules! stages {
    ($([$($generics:tt)*] $lists:ty => $stage:ty;)*) => {$(
        impl<$($generics)*> Cancel for $lists {
            type When = $stage;
        }
    )*};
}
stages! {
    [] ((), ()) => CompileTime;
    [Right, R] ((), (Right, R)) => RunTime;
    [Left, L] ((Left, L), ()) => RunTime;
    [Right] (Unnamed, Right) => RunTime;
    [] ((), Unnamed) => RunTime;
    [Left, L] ((Left, L), Unnamed) => RunTime;
}

#[diagnostic::on_unimplemented(
    message = "cannot view shape `{S}` as `{R}`",
    label = "the names must be the same, in the same order",
    note = "`permute` and `rearrange!` reorder axes, and `with_shape` renames them"
)]
pub trait KeepsNames<S, R> {}

#[diagnostic::do_not_recommend]
impl<Names, S, R> KeepsNames<S, R> for (CompileTime, Names, Names) {}

#[diagnostic::do_not_recommend]
impl<Left, Right, S, R> KeepsNames<S, R> for (RunTime, Left, Right) {}

condition!(
    KeepsCount<S, R>,
    message = "cannot view shape `{S}` as `{R}`",
    label = "the number of elements must stay the same"
);
