//! Naming an axis of a shape, in types.
use crate::shape::{Broadcast, Dim, DynShape, Joined, One, Shape};

/// The axis at position `A`, which counts from the end if negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct At<const A: isize>;

/// A shape that has axis `A`; a negative `A` counts from the end. The `Broadcast` supertrait lets generic code write
/// `x - x.mean_keep::<A>()`.
#[diagnostic::on_unimplemented(
    message = "shape `{Self}` has no axis {A}",
    label = "axes count from 0, or from -1 at the end"
)]
pub trait Axis<const A: isize>: Shape + Broadcast<<Self as Axis<A>>::Kept, Output = Self> {
    /// The dimension of that axis.
    type Dim: Dim;
    /// The shape without that axis.
    type Removed: Shape;
    /// The shape with that axis reduced to a [`One`](struct@One) that records what size it replaced.
    type Kept: Axis<A, Removed = Self::Removed> + Broadcast<Self, Output = Self>;
    /// The shape with `X` in place of that axis.
    type Resized<X: Dim>: Axis<A, Removed = Self::Removed>;
    /// The shape with the axes of `Parts` in place of that axis.
    type Spliced<Parts: Shape>: Shape;
}

/// A shape that can take a new axis, which becomes axis `A` of the result.
#[diagnostic::on_unimplemented(
    message = "shape `{Self}` cannot take a new axis {A}",
    label = "give the axis's place in the result; past six axes, use `to_dyn()` first"
)]
pub trait NewAxis<const A: isize>: Shape {
    /// The shape with `X` inserted.
    type With<X: Dim>: Shape;
}

impl<const A: isize> Axis<A> for DynShape {
    type Dim = usize;
    type Removed = Self;
    type Kept = Self;
    type Resized<X: Dim> = Self;
    type Spliced<Parts: Shape> = Self;
}

impl<const A: isize> NewAxis<A> for DynShape {
    type With<X: Dim> = Self;
}

macro_rules! count { ($($x:ident)*) => { 0 $(+ { stringify!($x); 1 })* }; }
pub(super) use count;

/// Calls `each!([before] here after)` for every axis of every rank.
macro_rules! for_each_axis {
    ($each:ident) => {
        for_each_axis!($each [] A0);
        for_each_axis!($each [] A0 A1);
        for_each_axis!($each [] A0 A1 A2);
        for_each_axis!($each [] A0 A1 A2 A3);
        for_each_axis!($each [] A0 A1 A2 A3 A4);
        for_each_axis!($each [] A0 A1 A2 A3 A4 A5);
    };
    ($each:ident [$($a:ident)*]) => {};
    ($each:ident [$($a:ident)*] $x:ident $($z:ident)*) => {
        $each!([$($a)*] $x $($z)*);
        for_each_axis!($each [$($a)* $x] $($z)*);
    };
}
pub(super) use for_each_axis;

macro_rules! axes {
    ([$($a:ident)*] $x:ident $($z:ident)*) => {
        axes!(@at count!($($a)*); [$($a)*] $x $($z)*);
        axes!(@at -1 - (count!($($z)*)); [$($a)*] $x $($z)*);
    };
    (@at $at:expr; [$($a:ident)*] $x:ident $($z:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($a: Dim,)* $x: Dim, $($z: Dim),*> Axis<{ $at }> for ($($a,)* $x, $($z,)*) {
            type Dim = $x;
            type Removed = ($($a,)* $($z,)*);
            type Kept = ($($a,)* One<$x::Origin>, $($z,)*);
            type Resized<X: Dim> = ($($a,)* X, $($z,)*);
            type Spliced<Parts: Shape> = Joined<Joined<($($a,)*), Parts>, ($($z,)*)>;
        }

        #[diagnostic::do_not_recommend]
        impl<$($a: Dim,)* $($z: Dim),*> NewAxis<{ $at }> for ($($a,)* $($z,)*) {
            type With<X: Dim> = ($($a,)* X, $($z,)*);
        }
    };
}
for_each_axis!(axes);
