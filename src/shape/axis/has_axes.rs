//! Finding the picked axes in a shape, in types.
//!
//! Stable Rust cannot ask whether two types differ. So there is an impl for each place that a name can have, and the
//! compiler infers the place. That works beside generic sizes too, and a name that appears twice is ambiguous.
use super::constant::{count, for_each_axis};
use crate::sealed::Sealed;
use crate::shape::dims::PerAxis;
use crate::shape::size::encoding::Encoding;
use crate::shape::{At, Axis, Dim, DynShape, Named, One, Rank0, Shape};
use std::ops::{RangeFrom, RangeFull};

/// A shape whose axis `A` is the only one that `Key`, a name or an [`At`], picks. The compiler infers `A`.
/// ```
/// use shapewise::prelude::*;
/// use shapewise::shape::HasAxis;
///
/// dims!(Time);
///
/// fn center<S: HasAxis<Time, A>, const A: isize>(x: &Tensor<S>) -> Tensor<S> {
///     x - x.mean_over(Keep(Time))
/// }
/// assert_eq!(center(&Cpu::default().ones_of((2, Time(1)))).to_vec(), [0.0, 0.0]);
/// ```
#[diagnostic::on_unimplemented(
    message = "shape `{Self}` has no axis `{Key}`",
    label = "give one of its names, or a position from `At::<0>`, or from `At::<-1>` at the end"
)]
pub trait HasAxis<Key, const A: isize>: Axis<A> {
    /// The shape once that axis has the size `Computed`. An axis that was picked by a run-time name keeps the name.
    type Changed<Computed: Dim>: Shape;
    /// The shape once an index of length `Len` has picked along that axis. If `Len` is `usize`, a run-time name stays.
    type Indexed<Len: Dim>: Shape;
}

#[diagnostic::do_not_recommend]
impl<S: Axis<A>, const A: isize> HasAxis<At<A>, A> for S {
    type Changed<Computed: Dim> = S::Resized<Computed>;
    type Indexed<Len: Dim> = S::Resized<Len>;
}

macro_rules! named {
    ([$($a:ident)*] $x:ident $($z:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($a: Dim,)* N: Named, $($z: Dim),*> HasAxis<N, { count!($($a)*) }> for ($($a,)* N, $($z,)*) {
            type Changed<Computed: Dim> = ($($a,)* <N::Encoding as Encoding>::NameOr<N, Computed>, $($z,)*);
            type Indexed<Len: Dim> = ($($a,)* Len::Or<<N::Encoding as Encoding>::NameOr<N, usize>>, $($z,)*);
        }
    };
}
for_each_axis!(named);

/// A shape that has each axis that `Key` picks, once. The compiler infers `Places`.
#[diagnostic::on_unimplemented(
    message = "cannot pick `{Key}` among the axes of shape `{Self}`",
    label = "each must be one of the shape's names or positions, and be picked once"
)]
pub trait HasAxes<Key, Places>: Shape {
    /// The shape of those axes alone.
    type Picked: Shape;
    /// The shape without them.
    type Removed: Shape;
    /// The shape with each of them reduced to a [`One`](struct@One) that records what size it replaced.
    type Kept: Shape;
    /// The shape with `X` in place of the last of them, and without the others.
    type Merged<X: Dim>: Shape;
    /// The positions of the axes, in the order given. For a `DynShape` they may be out of range.
    #[doc(hidden)]
    fn picked(rank: usize) -> PerAxis<isize>;
}

// One axis needs no mask, so a generic shape with a bound on that axis is enough.
#[diagnostic::do_not_recommend]
impl<S: HasAxis<Key, A>, Key, const A: isize> HasAxes<Key, At<A>> for S {
    type Picked = (S::Dim,);
    type Removed = <S as Axis<A>>::Removed;
    type Kept = <S as Axis<A>>::Kept;
    type Merged<X: Dim> = S::Resized<X>;
    fn picked(_: usize) -> PerAxis<isize> {
        PerAxis::filled(1, A)
    }
}

#[diagnostic::do_not_recommend]
impl<S, Key, Places, Mask> HasAxes<Key, Several<Places>> for S
where
    S: Marks<Key, Places, Mask = Mask> + Masked<Mask>,
{
    type Picked = <S as Masked<Mask>>::Picked;
    type Removed = <S as Masked<Mask>>::Removed;
    type Kept = <S as Masked<Mask>>::Kept;
    type Merged<X: Dim> = <S as Masked<Mask>>::Merged<X>;
    fn picked(rank: usize) -> PerAxis<isize> {
        S::marked(rank)
    }
}

/// The `Key` and the `Places` of axes that are given as numbers at run time.
pub struct Numbered;

#[diagnostic::do_not_recommend]
impl<S: Shape> HasAxes<Numbered, Numbered> for S {
    type Picked = DynShape;
    type Removed = DynShape;
    type Kept = DynShape;
    type Merged<X: Dim> = DynShape;
    fn picked(_: usize) -> PerAxis<isize> {
        unreachable!("the argument holds these axes, not its type")
    }
}

/// A tuple of [`At`]s that names each axis of a shape of that rank once.
#[diagnostic::on_unimplemented(message = "`permute` must name every axis once, but it names `{Self}`")]
pub trait Permutation: Sealed {}

macro_rules! each_as {
    ($_axis:ident, $flag:ty) => {
        $flag
    };
}

macro_rules! permutations {
    ($($($A:ident)+;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$(const $A: isize),+> Permutation for ($(At<$A>,)+) where ($(each_as!($A, usize),)+): Marks<Self, Self> {}
    )*};
}
permutations!(A B; A B C; A B C D; A B C D E; A B C D E F;);

/// The `Places` of a tuple or a range of axes: their positions, which the compiler infers.
pub struct Several<Places>(Places);

/// Computes the mask of the axes that a tuple or a range picks in this shape.
pub trait Marks<Key, Places>: Shape {
    /// A shape of this rank, with `One` for each picked axis and `usize` for the others.
    type Mask;
    fn marked(rank: usize) -> PerAxis<isize>;
}

/// Adds axis `A` to a mask. It has no impl for an axis that is picked already.
pub trait Mark<const A: isize> {
    type With;
}

impl<Mask: Axis<A, Dim = usize>, const A: isize> Mark<A> for Mask {
    type With = Mask::Resized<One>;
}

/// Each step is `key place: the mask before => the mask after`.
macro_rules! tuples {
    ($($($Key:ident $A:ident: $Before:ident => $After:ident),+; $Last:ident;)*) => {$(
        impl<S: Shape<Loose = M0>, M0, $($Key, const $A: isize, $After),+> Marks<($($Key,)+), ($(At<$A>,)+)> for S
        where
            $(S: HasAxis<$Key, $A>, $Before: Mark<$A, With = $After>),+
        {
            type Mask = $Last;
            fn marked(_: usize) -> PerAxis<isize> {
                [$($A),+].into_iter().collect()
            }
        }
    )*};
}
tuples! {
    K0 A0: M0 => M1, K1 A1: M1 => M2; M2;
    K0 A0: M0 => M1, K1 A1: M1 => M2, K2 A2: M2 => M3; M3;
    K0 A0: M0 => M1, K1 A1: M1 => M2, K2 A2: M2 => M3, K3 A3: M3 => M4; M4;
    K0 A0: M0 => M1, K1 A1: M1 => M2, K2 A2: M2 => M3, K3 A3: M3 => M4, K4 A4: M4 => M5; M5;
    K0 A0: M0 => M1, K1 A1: M1 => M2, K2 A2: M2 => M3, K3 A3: M3 => M4, K4 A4: M4 => M5, K5 A5: M5 => M6; M6;
}

impl<S: HasAxis<Key, A, Loose: Mark<A, With: Onward>>, Key, const A: isize> Marks<RangeFrom<Key>, At<A>> for S {
    type Mask = <<S::Loose as Mark<A>>::With as Onward>::Mask;
    fn marked(rank: usize) -> PerAxis<isize> {
        axes_from(A, rank)
    }
}

/// Axis `start` and all that follow. A `start` that is out of range stays in the list, for the op to report.
pub(super) fn axes_from(start: isize, rank: usize) -> PerAxis<isize> {
    let rank = rank as isize;
    let end = if start < 0 { 0 } else { rank };
    if (-rank..rank).contains(&start) { (start..end).collect() } else { PerAxis::filled(1, start) }
}

impl<S: Shape<Loose: Everything>> Marks<RangeFull, ()> for S {
    type Mask = <S::Loose as Everything>::Mask;
    fn marked(rank: usize) -> PerAxis<isize> {
        (0..rank as isize).collect()
    }
}

/// Extends a mask of one axis to all the axes that follow.
pub trait Onward {
    type Mask;
}

/// Turns a mask of no axis into the mask of all.
pub trait Everything {
    type Mask;
}

macro_rules! onward {
    ([$($a:ident)*] $x:ident $($z:ident)*) => {
        impl Onward for ($(each_as!($a, usize),)* One, $(each_as!($z, usize),)*) {
            type Mask = ($(each_as!($a, usize),)* One, $(each_as!($z, One),)*);
        }
    };
}
for_each_axis!(onward);

impl Onward for DynShape {
    type Mask = Self;
}

impl<Mask: Mark<0, With: Onward>> Everything for Mask {
    type Mask = <Mask::With as Onward>::Mask;
}

impl Everything for Rank0 {
    type Mask = Self;
}

/// One axis of a mask.
pub trait Flag {
    type Either<IfPicked: Shape, Else: Shape>: Shape;
}

impl Flag for One {
    type Either<IfPicked: Shape, Else: Shape> = IfPicked;
}

impl Flag for usize {
    type Either<IfPicked: Shape, Else: Shape> = Else;
}

/// The shapes of [`HasAxes`], for the axes that `Mask` picks.
pub trait Masked<Mask> {
    type Picked: Shape;
    type Removed: Shape;
    type Kept: Shape;
    type Merged<X: Dim>: Shape;
}

impl Masked<DynShape> for DynShape {
    type Picked = Self;
    type Removed = Self;
    type Kept = Self;
    type Merged<X: Dim> = Self;
}

impl Masked<Rank0> for Rank0 {
    type Picked = Self;
    type Removed = Self;
    type Kept = Self;
    type Merged<X: Dim> = (X,);
}

type Push<S, X> = <S as Shape>::Push<X>;

/// Each rank adds its last axis, `Z`, to the results for the axes before it.
macro_rules! masked {
    ($($($a:ident $m:ident)*;)*) => {$(
        masked!(@impl [$($a $m)*] <($($a,)*) as Masked<($($m,)*)>>);
    )*};
    (@impl [$($a:ident $m:ident)*] $($before:tt)*) => {
        impl<$($a: Dim, $m: Flag,)* Z: Dim, F: Flag> Masked<($($m,)* F,)> for ($($a,)* Z,) {
            type Picked = F::Either<Push<$($before)*::Picked, Z>, $($before)*::Picked>;
            type Removed = F::Either<$($before)*::Removed, Push<$($before)*::Removed, Z>>;
            type Kept = F::Either<Push<$($before)*::Kept, One<Z::Origin>>, Push<$($before)*::Kept, Z>>;
            type Merged<X: Dim> = F::Either<Push<$($before)*::Removed, X>, Push<$($before)*::Merged<X>, Z>>;
        }
    };
}
masked! {
    ;
    A0 M0;
    A0 M0 A1 M1;
    A0 M0 A1 M1 A2 M2;
    A0 M0 A1 M1 A2 M2 A3 M3;
    A0 M0 A1 M1 A2 M2 A3 M3 A4 M4;
}
