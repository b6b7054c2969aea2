//! The ways in which a caller says which axes an op works on.
use crate::shape::{HasAxes, Named, Shape};
use std::ops::{RangeFrom, RangeFull};

/// The axis at position `A`, which counts from the end if negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct At<const A: isize>;

/// Axes that a reduction leaves in place, each as a [`One`](struct@crate::shape::One) that remembers its size: PyTorch's
/// `keepdim=True`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep<A>(pub A);

/// Gives a trait the message for an argument that picks no axis.
macro_rules! when_no_axis {
    ($message:literal, $item:item) => {
        #[diagnostic::on_unimplemented(
            message = $message,
            label = "an axis is a name from `dims!`, or a position such as `At::<1>` or `At::<-1>`",
            note = "for an axis chosen at run time, there are forms such as `sum_axes(&[1])` and `softmax_along(1)`"
        )]
        $item
    };
}

when_no_axis! {
    "`{Self}` does not pick one axis",
    /// One axis: a name from [`dims!`](crate::dims), as `Time` or as a value such as `Time(8)`, or a position,
    /// as [`At::<1>`](At). Only `dims!` should implement it.
    pub trait PickAxis {
        /// The name, or the `At`.
        type Key;
    }
}

#[diagnostic::do_not_recommend]
impl<const A: isize> PickAxis for At<A> {
    type Key = Self;
}

/// `Time`, as an expression, is the function that makes a `Time`.
#[diagnostic::do_not_recommend]
impl<F: Fn(usize) -> N, N: Named> PickAxis for F {
    type Key = N;
}

mod sealed {
    use super::*;

    /// The crate's own `Sealed` cannot be given to every [`PickAxis`], since names have it already.
    pub trait Sealed {}

    impl<A: PickAxis> Sealed for A {}
    impl<A> Sealed for RangeFrom<A> {}
    impl Sealed for RangeFull {}
    impl<A> Sealed for Keep<A> {}
}

when_no_axis! {
    "`{Self}` does not pick an axis, or a tuple or range of axes",
    /// One or more axes.
    ///
    /// | Argument | Picks |
    /// |---|---|
    /// | `Time`, `At::<-1>` | One axis, as a [`PickAxis`] |
    /// | `(Batch, At::<-1>)` | Each of these, in this order |
    /// | `Time..`, `At::<1>..` | This axis and all that follow |
    /// | `..` | All axes |
    pub trait PickAxes: sealed::Sealed {
        /// The same, with the [`Key`](PickAxis::Key) of each axis.
        type Key;
        /// A position along each axis: `usize` for one, an array for a tuple, and a `Vec` for a range.
        type Index;
        #[doc(hidden)]
        fn positions(index: &Self::Index) -> &[usize];
    }
}

#[diagnostic::do_not_recommend]
impl<A: PickAxis> PickAxes for A {
    type Key = A::Key;
    type Index = usize;
    fn positions(index: &usize) -> &[usize] {
        std::slice::from_ref(index)
    }
}

macro_rules! several {
    ([$($A:ident)*] $axes:ty, key: $key:ty, index: $index:ty) => {
        #[diagnostic::do_not_recommend]
        impl<$($A: PickAxis),*> PickAxes for $axes {
            type Key = $key;
            type Index = $index;
            fn positions(index: &$index) -> &[usize] {
                index
            }
        }
    };
    ($($len:literal: $($A:ident)+;)*) => {$(
        impl<$($A),+> sealed::Sealed for ($($A,)+) {}
        several!([$($A)+] ($($A,)+), key: ($($A::Key,)+), index: [usize; $len]);
    )*};
}
several!([A] RangeFrom<A>, key: RangeFrom<A::Key>, index: Vec<usize>);
several!([] RangeFull, key: RangeFull, index: Vec<usize>);
several!(2: A B; 3: A B C; 4: A B C D; 5: A B C D E; 6: A B C D E F;);

when_no_axis! {
    "`{Self}` does not pick an axis, or a tuple or range of axes",
    /// The axes of a reduction: any [`PickAxes`], which are removed, or the same in [`Keep`].
    pub trait ReduceAxes: sealed::Sealed {
        /// The [`Key`](PickAxes::Key) of the axes.
        type Key;
        #[doc(hidden)]
        type Leaves<Removed: Shape, Kept: Shape>: Shape;
        #[doc(hidden)]
        const KEEP: bool;
    }
}

/// What a reduction over the axes `A` leaves of the shape `S`.
pub type Reduced<S, A, Places> = <A as ReduceAxes>::Leaves<
    <S as HasAxes<<A as ReduceAxes>::Key, Places>>::Removed,
    <S as HasAxes<<A as ReduceAxes>::Key, Places>>::Kept,
>;

#[diagnostic::do_not_recommend]
impl<A: PickAxes> ReduceAxes for A {
    type Key = A::Key;
    type Leaves<Removed: Shape, Kept: Shape> = Removed;
    const KEEP: bool = false;
}

#[diagnostic::do_not_recommend]
impl<A: PickAxes> ReduceAxes for Keep<A> {
    type Key = A::Key;
    type Leaves<Removed: Shape, Kept: Shape> = Kept;
    const KEEP: bool = true;
}
