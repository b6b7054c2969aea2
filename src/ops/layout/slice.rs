//! Views of ranges and positions.
use crate::autodiff::{Backward, Batch, Call, Form, Op, Spec, Value, apply, apply_in};
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::dims::{self, AxisSet, Dims, PerAxis};
use crate::shape::layout::Layout;
use crate::shape::{
    Axis, AxisOf, Const, Dim, DividedBy, HasAxes, PickAxes, Quotient, Shape, Slice, SliceRange, Spans, Stepped, picked,
};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::fmt;

/// `len` positions along an axis, `step` apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct AxisRange {
    start: usize,
    len: usize,
    step: usize,
}

/// As in NumPy: `start:stop:step`.
impl fmt::Debug for AxisRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stop = self.start + self.len.checked_sub(1).map_or(0, |last| last * self.step + 1);
        write!(f, "{}:{stop}:{}", self.start, self.step)
    }
}

impl AxisRange {
    pub(crate) fn contiguous(start: usize, len: usize) -> Self {
        Self { start, len, step: 1 }
    }

    fn checked(op: &'static str, dims: &[usize], axis: usize, Stepped { start, stop, step }: Stepped) -> Result<Self> {
        let stop = stop.unwrap_or(dims[axis]);
        if start > stop || stop > dims[axis] || step == 0 {
            return Err(Error::InvalidRange { op, start, stop, step, axis, shape: dims.into() });
        }
        Ok(Self { start, len: (stop - start).div_ceil(step), step })
    }
}

pub(crate) type AxisRanges = PerAxis<AxisRange>;

/// Checks `ranges` against `dims`. There must be one for each axis.
pub(crate) fn checked_ranges(op: &'static str, dims: &[usize], ranges: &[Stepped]) -> Result<AxisRanges> {
    if ranges.len() != dims.len() {
        return Err(Error::invalid_shape(op, dims, format!("give one range per axis, not {}", ranges.len())));
    }
    ranges.iter().enumerate().map(|(axis, &range)| AxisRange::checked(op, dims, axis, range)).collect()
}

/// One range along `axis`, and all of the other axes.
pub(super) fn ranges_along(op: &'static str, dims: &[usize], axis: usize, range: Stepped) -> Result<AxisRanges> {
    Ok(whole(dims).with(axis, AxisRange::checked(op, dims, axis, range)?))
}

pub(crate) fn sizes_of(ranges: &AxisRanges) -> Dims {
    ranges.iter().map(|range| range.len).collect()
}

/// For `vmap`: the same ranges in every sample of `batch`.
pub(crate) fn in_each_sample(batch: &Batch, ranges: &AxisRanges) -> AxisRanges {
    ranges.inserted(0, AxisRange { start: 0, len: batch.size, step: 1 })
}

fn whole(dims: &[usize]) -> AxisRanges {
    dims.iter().map(|&len| AxisRange { start: 0, len, step: 1 }).collect()
}

pub(crate) fn sliced_layout(region: &AxisRanges, layout: Layout) -> Layout {
    let slice = |all: Layout, (axis, range): (_, &AxisRange)| all.sliced(axis, range.start, range.len, range.step);
    region.iter().enumerate().fold(layout, slice)
}

#[derive(Debug)]
pub(crate) struct TakeSlice {
    pub(crate) region: AxisRanges,
}

impl TakeSlice {
    /// `len` positions along `axis` of a value of sizes `dims`.
    pub(crate) fn narrow(dims: &Dims, axis: usize, start: usize, len: usize) -> Self {
        Self { region: whole(dims).with(axis, AxisRange { start, len, step: 1 }) }
    }
}

impl Op for TakeSlice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec().with_dims(sizes_of(&self.region))])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = call.array(0);
        Ok(Some([x.view(sliced_layout(&self.region, *x.layout())).copied_if_buffer_is_rewritten()]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give_slice(0, &gradient, |operand| sliced_layout(&self.region, operand))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { region: in_each_sample(batch, &self.region) })
    }

    fn form(&self, _: &Call) -> Form {
        Form::View
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(sliced_layout(&self.region, *operand))
    }
}

fn slice(x: &Value, ranges: &[Stepped]) -> Result<Value> {
    apply(TakeSlice { region: checked_ranges("slice", x.dims(), ranges)? }, [x])
}

fn slice_along(x: &Value, axis: isize, range: Stepped) -> Result<Value> {
    apply(TakeSlice { region: ranges_along("slice", x.dims(), dims::axis("slice", x.dims(), axis)?, range)? }, [x])
}

/// A position along each of `axes`, without those axes.
pub(crate) fn select(x: &Value, axes: &[isize], indices: &[usize]) -> Result<Value> {
    let (op, shape) = ("select", x.dims());
    if indices.len() != axes.len() {
        let rule = format!("give one index for each of the axes {axes:?}, not {indices:?}");
        return Err(Error::invalid_shape(op, shape, rule));
    }
    let (removed, mut region) = (AxisSet::of(op, shape, Some(axes))?, whole(shape));
    for (&axis, &index) in axes.iter().zip(indices) {
        let axis = dims::axis(op, shape, axis)?;
        if index >= shape[axis] {
            return Err(Error::IndexOutOfRange { op, index: index as i128, axis, shape: shape.to_vec() });
        }
        region[axis] = AxisRange { start: index, len: 1, step: 1 };
    }
    apply_in(op, TakeSlice { region }, [x])?.without(op, removed)
}

fn narrow(x: &Value, axis: isize, start: usize, len: usize) -> Result<Value> {
    let (op, axis) = ("narrow", dims::axis("narrow", x.dims(), axis)?);
    AxisRange::checked(op, x.dims(), axis, Stepped::new(start..start.saturating_add(len), 1))?;
    Ok(x.narrowed(op, axis, start, len))
}

fn chunk<const N: usize>(x: &Value, axis: isize) -> Result<[Value; N]> {
    let (op, axis) = ("chunk", dims::axis("chunk", x.dims(), axis)?);
    let misfit = |_| Error::invalid_shape(op, x.dims(), format!("axis {axis} does not split into {N} equal parts"));
    let len = x.dims()[axis].try_divided_by(N).map_err(misfit)?;
    Ok(std::array::from_fn(|i| x.narrowed(op, axis, i * len, len)))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        views:
        /// A view of one range per axis. `..` keeps an axis's type; any other range makes it `usize`.
        /// [`slice_over`](Self::slice_over) keeps the name of the axis that it shortens.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2, 3], [4, 5, 6]]).slice((.., 1..)).to_vec(), [2, 3, 5, 6]);")]
        fn slice | try_slice[R](&self, ranges: R) -> Tensor<<S as Slice<R>>::Output, E, D, T> where [S: Slice<R>] {
            slice(&self.value, S::bounds(ranges).as_ref())
        }

        /// A view of a range along one [axis](AxisOf). [`Stepped`] gives the range a step.
        #[doc = example!("assert_eq!(dev.tensor([[0, 1, 2, 3]]).slice_over(At::<1>, 1..3).to_vec(), [1, 2]);")]
        fn slice_over | try_slice_over[P: AxisOf<S, A>, R: SliceRange, const A: isize](&self, axis: P, range: R)
            -> Tensor<P::Changed<R::Of<P::Dim>>, E, D, T> {
            slice_along(&self.value, axis.position(), range.bounds())
        }

        /// A view of `len` positions from `start` along an [axis](AxisOf), whose size then has the type of `len`.
        #[doc = example!("assert_eq!(dev.tensor([0, 1, 2, 3]).narrow(At::<0>, Const::<1>, Const::<2>).array(), [1, 2]);")]
        fn narrow | try_narrow[P: AxisOf<S, A>, Start: Dim, Len: Dim, const A: isize](&self, axis: P, start: Start, len: Len)
            -> Tensor<P::Resized<Len>, E, D, T> where [P::Dim: Spans<Start, Len>] {
            narrow(&self.value, axis.position(), start.size(), len.size())
        }

        /// A view of position `index` along axis `A`, without that axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select::<0>(1).array(), [3, 4]);")]
        fn select | try_select[const A: isize](&self, index: usize) -> Tensor<S::Removed, E, D, T> where [S: Axis<A>] {
            select(&self.value, &[A], &[index])
        }

        /// [`select`](Self::select) along [axes](PickAxes) picked by name or position, with an index for each.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select_over((At::<1>, At::<0>), [0, 1]).item(), 3);")]
        fn select_over | try_select_over[A: PickAxes, Places](&self, axes: A, index: A::Index) -> Tensor<S::Removed, E, D, T>
        where [S: HasAxes<A::Key, Places>] {
            select(&self.value, &picked::<S, A, Places>(&axes, self.value.rank()), A::positions(&index))
        }
    }

    twins! {
        typed:

        /// Views of `N` equal parts of an [axis](AxisOf). Unlike PyTorch's, it refuses a size that `N` does not divide.
        #[doc = example!(
            "let [first, second] = dev.tensor([1, 2, 3, 4]).chunk(At::<0>, Const::<2>);"
            "assert_eq!((first.array(), second.array()), ([1, 2], [3, 4]));"
        )]
        fn chunk | try_chunk[P: AxisOf<S, A>, const N: usize, const A: isize](&self, axis: P, _parts: Const<N>)
            -> [Tensor<P::Changed<Quotient<P::Dim, Const<N>>>, E, D, T>; N]
        where [P::Dim: DividedBy<Const<N>>] {
            Ok(chunk(&self.value, axis.position())?.map(|part| self.viewed(part)))
        }
    }
}
