//! The shapes of slices, in types.
use super::{Dim, DynShape, Shape};
use crate::sealed::Sealed;
use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// A start, and a stop unless the range runs to the end of its axis.
pub(crate) type Bounds = (usize, Option<usize>);

/// A range along one axis. `..` keeps a dimension's type; any other range makes it `usize`.
pub trait SliceRange: Sealed + RangeBounds<usize> {
    /// What this range leaves of dimension `X`.
    type Of<X: Dim>: Dim;

    #[doc(hidden)]
    fn bounds(&self) -> Bounds {
        // No axis is as long as `usize::MAX`, so a saturated bound is still refused.
        let start = match self.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        match self.end_bound() {
            Bound::Included(&last) => (start, Some(last.saturating_add(1))),
            Bound::Excluded(&stop) => (start, Some(stop)),
            Bound::Unbounded => (start, None),
        }
    }
}

impl Sealed for RangeFull {}

impl SliceRange for RangeFull {
    type Of<X: Dim> = X;
}

macro_rules! partial_ranges {
    ($($range:ident)*) => { $(
        impl Sealed for $range<usize> {}
        impl SliceRange for $range<usize> { type Of<X: Dim> = usize; }
    )* };
}
partial_ranges!(Range RangeFrom RangeTo RangeInclusive RangeToInclusive);

/// A shape that the ranges `R`, one per axis, can slice.
#[diagnostic::on_unimplemented(message = "cannot slice shape `{Self}` by `{R}`", label = "give one range per axis")]
pub trait Slice<R>: Sealed {
    /// The shape of the slice.
    type Output: Shape;
    #[doc(hidden)]
    fn bounds(ranges: R) -> impl AsRef<[Bounds]>;
}

impl<S: Shape> Slice<&[Range<usize>]> for S {
    type Output = DynShape;
    fn bounds(ranges: &[Range<usize>]) -> impl AsRef<[Bounds]> {
        ranges.iter().map(SliceRange::bounds).collect::<Vec<_>>()
    }
}

macro_rules! slices {
    ($($a:ident $b:ident $at:tt),+) => {
        impl<$($a: Dim, $b: SliceRange),+> Slice<($($b,)+)> for ($($a,)+) {
            type Output = ($($b::Of<$a>,)+);
            fn bounds(ranges: ($($b,)+)) -> impl AsRef<[Bounds]> {
                [$(ranges.$at.bounds()),+]
            }
        }

        impl<$($b: SliceRange),+> Slice<($($b,)+)> for DynShape {
            type Output = Self;
            fn bounds(ranges: ($($b,)+)) -> impl AsRef<[Bounds]> {
                [$(ranges.$at.bounds()),+]
            }
        }
    };
}
slices!(A0 B0 0);
slices!(A0 B0 0, A1 B1 1);
slices!(A0 B0 0, A1 B1 1, A2 B2 2);
slices!(A0 B0 0, A1 B1 1, A2 B2 2, A3 B3 3);
slices!(A0 B0 0, A1 B1 1, A2 B2 2, A3 B3 3, A4 B4 4);
slices!(A0 B0 0, A1 B1 1, A2 B2 2, A3 B3 3, A4 B4 4, A5 B5 5);
