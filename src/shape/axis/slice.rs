//! The shapes of slices, in types.
use crate::sealed::Sealed;
use crate::shape::{Dim, DynShape, Shape};
use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// Every `step`th position of a range, as NumPy's `start:stop:step`.
/// ```
/// # use shapewise::{prelude::*, shape::Stepped};
/// assert_eq!(Cpu::default().tensor([0, 1, 2, 3]).slice((Stepped::new(1.., 2),)).to_vec(), [1, 3]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stepped {
    pub(crate) start: usize,
    /// `None` if it runs to the end of its axis.
    pub(crate) stop: Option<usize>,
    pub(crate) step: usize,
}

impl Stepped {
    /// A step of 0 is an error where the range is used.
    pub fn new(range: impl SliceRange, step: usize) -> Self {
        let bounds = range.bounds();
        Self { step: bounds.step.saturating_mul(step), ..bounds }
    }
}

impl RangeBounds<usize> for Stepped {
    fn start_bound(&self) -> Bound<&usize> {
        Bound::Included(&self.start)
    }

    fn end_bound(&self) -> Bound<&usize> {
        self.stop.as_ref().map_or(Bound::Unbounded, Bound::Excluded)
    }
}

impl Sealed for Stepped {}

impl SliceRange for Stepped {
    type Of<X: Dim> = usize;

    fn bounds(&self) -> Stepped {
        *self
    }
}

/// A range along one axis. `..` keeps a dimension's type; any other range makes it `usize`.
pub trait SliceRange: Sealed + RangeBounds<usize> {
    /// What this range leaves of dimension `X`.
    type Of<X: Dim>: Dim;

    #[doc(hidden)]
    fn bounds(&self) -> Stepped {
        // No axis is as long as `usize::MAX`, so a saturated bound is still refused.
        let start = match self.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let stop = match self.end_bound() {
            Bound::Included(&last) => Some(last.saturating_add(1)),
            Bound::Excluded(&stop) => Some(stop),
            Bound::Unbounded => None,
        };
        Stepped { start, stop, step: 1 }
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
    fn bounds(ranges: R) -> impl AsRef<[Stepped]>;
}

impl<S: Shape> Slice<&[Range<usize>]> for S {
    type Output = DynShape;
    fn bounds(ranges: &[Range<usize>]) -> impl AsRef<[Stepped]> {
        ranges.iter().map(SliceRange::bounds).collect::<Vec<_>>()
    }
}

impl<S: Shape> Slice<&[Stepped]> for S {
    type Output = DynShape;
    fn bounds(ranges: &[Stepped]) -> impl AsRef<[Stepped]> {
        ranges
    }
}

macro_rules! slices {
    ($($a:ident $b:ident $at:tt),+) => {
        impl<$($a: Dim, $b: SliceRange),+> Slice<($($b,)+)> for ($($a,)+) {
            type Output = ($($b::Of<$a>,)+);
            fn bounds(ranges: ($($b,)+)) -> impl AsRef<[Stepped]> {
                [$(ranges.$at.bounds()),+]
            }
        }

        impl<$($b: SliceRange),+> Slice<($($b,)+)> for DynShape {
            type Output = Self;
            fn bounds(ranges: ($($b,)+)) -> impl AsRef<[Stepped]> {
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
