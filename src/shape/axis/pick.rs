//! The ways in which a caller says which axes an op works on.
use super::has_axes::{Numbered, axes_from};
use crate::shape::{At, HasAxes, Named, Shape};
use smallvec::SmallVec;
use std::ops::{RangeFrom, RangeFull};

/// Axes that a reduction leaves in place, each as a [`One`](struct@crate::shape::One) that remembers its size: PyTorch's
/// `keepdim=True`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep<A>(pub A);

/// Gives a trait the message for an argument that picks no axis.
macro_rules! when_no_axis {
    ($message:literal, $item:item) => {
        #[diagnostic::on_unimplemented(
                    message = $message,
                    label = "an axis is a name from `dims!`, a position such as `At::<1>` or `At::<-1>`, or an `isize`",
                    note = "a `usize` needs `as isize`, and several numbers go in a slice, as in `&[0, 2]`"
                )]
        $item
    };
}

when_no_axis! {
    "`{Self}` does not pick one axis",
    /// One axis that the compiler can find: a name from [`dims!`](crate::dims), as `Time` or as a value such as `Time(8)`, or a position,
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

    /// A blanket impl of the crate's `Sealed` for every [`PickAxis`] would overlap with the impls that names have.
    pub trait Sealed {}

    impl<A: PickAxis> Sealed for A {}
    impl<A> Sealed for RangeFrom<A> {}
    impl Sealed for RangeFull {}
    impl<A> Sealed for Keep<A> {}
    impl Sealed for isize {}
    impl<const N: usize> Sealed for &[isize; N] {}
    impl Sealed for &[isize] {}
    impl Sealed for &Vec<isize> {}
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
    /// | `1`, `&[0, -1]`, `1..` | Axes chosen at run time. A result with other sizes then has a `DynShape` |
    pub trait PickAxes: sealed::Sealed {
        /// The same, with the [`Key`](PickAxis::Key) of each axis.
        type Key;
        /// A position along each axis: `usize` for one, an array for a tuple, and a `Vec` for a range or a slice.
        type Index;
        #[doc(hidden)]
        fn positions(index: &Self::Index) -> &[usize];
        /// The positions of the axes, if they are run-time numbers. `None` if the type determines them.
        #[doc(hidden)]
        fn numbers(&self, _rank: usize) -> Option<Numbers> {
            None
        }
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

/// Positions of axes, as the caller gave them. They may be out of range, or too many.
type Numbers = SmallVec<[isize; 8]>;

macro_rules! numbered {
    ($([$($generics:tt)*] $axes:ty, $index:ty, $positions:expr, |$this:ident, $rank:pat_param| $numbers:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> PickAxes for $axes {
            type Key = Numbered;
            type Index = $index;
            fn positions(index: &$index) -> &[usize] {
                $positions(index)
            }
            fn numbers(&self, $rank: usize) -> Option<Numbers> {
                let $this = self;
                Some(Numbers::from_slice($numbers))
            }
        }
    )*};
}
numbered! {
    [] isize, usize, std::slice::from_ref, |axis, _| &[*axis];
    [const N: usize] &[isize; N], [usize; N], <[usize; N]>::as_slice, |axes, _| *axes;
    [] &[isize], Vec<usize>, Vec::as_slice, |axes, _| axes;
    [] &Vec<isize>, Vec<usize>, Vec::as_slice, |axes, _| axes;
    [] RangeFrom<isize>, Vec<usize>, Vec::as_slice, |axes, rank| &axes_from(axes.start, rank);
}

/// The positions of the axes that `axes` picks in a tensor of shape `S` and this rank, in the order given.
pub(crate) fn picked<S: HasAxes<A::Key, Places>, A: ReduceAxes, Places>(axes: &A, rank: usize) -> Numbers {
    axes.numbers(rank).unwrap_or_else(|| Numbers::from_slice(&S::picked(rank)))
}

when_no_axis! {
    "`{Self}` does not pick an axis, or a tuple or range of axes",
    /// The axes of a reduction: any [`PickAxes`], which are removed, or the same in [`Keep`].
    pub trait ReduceAxes: sealed::Sealed {
        /// The [`Key`](PickAxes::Key) of the axes.
        type Key;
        #[doc(hidden)]
        type Output<Removed: Shape, Kept: Shape>: Shape;
        #[doc(hidden)]
        const KEEP: bool;
        #[doc(hidden)]
        fn numbers(&self, rank: usize) -> Option<Numbers>;
    }
}

/// What a reduction over the axes `A` leaves of the shape `S`.
pub type Reduced<S, A, Places> = <A as ReduceAxes>::Output<
    <S as HasAxes<<A as ReduceAxes>::Key, Places>>::Removed,
    <S as HasAxes<<A as ReduceAxes>::Key, Places>>::Kept,
>;

#[diagnostic::do_not_recommend]
impl<A: PickAxes> ReduceAxes for A {
    type Key = A::Key;
    type Output<Removed: Shape, Kept: Shape> = Removed;
    const KEEP: bool = false;
    fn numbers(&self, rank: usize) -> Option<Numbers> {
        PickAxes::numbers(self, rank)
    }
}

#[diagnostic::do_not_recommend]
impl<A: PickAxes> ReduceAxes for Keep<A> {
    type Key = A::Key;
    type Output<Removed: Shape, Kept: Shape> = Kept;
    const KEEP: bool = true;
    fn numbers(&self, rank: usize) -> Option<Numbers> {
        PickAxes::numbers(&self.0, rank)
    }
}
