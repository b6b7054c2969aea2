//! Slicing and padding. Each is the other's gradient.
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::{Dtype, Number};
use crate::error::{Error, Result};
use crate::shape::dims::{self, AxisSet, Dims, PerAxis};
use crate::shape::layout::Layout;
use crate::shape::{Axis, Bounds, DynShape, Shape, Slice, SliceRange};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// `len` positions along an axis, `step` apart.
#[derive(Clone, Copy, Default)]
struct Run {
    start: usize,
    len: usize,
    step: usize,
}

impl Run {
    fn checked(op: &'static str, dims: &[usize], axis: usize, (start, stop): Bounds, step: usize) -> Result<Self> {
        let stop = stop.unwrap_or(dims[axis]);
        if start > stop || stop > dims[axis] || step == 0 {
            return Err(Error::InvalidRange { op, start, stop, step, axis, shape: dims.into() });
        }
        Ok(Self { start, len: (stop - start).div_ceil(step), step })
    }
}

type Window = PerAxis<Run>;

fn whole(dims: &[usize]) -> Window {
    dims.iter().map(|&len| Run { start: 0, len, step: 1 }).collect()
}

fn through(window: &Window, layout: Layout) -> Layout {
    window.iter().enumerate().fold(layout, |layout, (axis, run)| layout.sliced(axis, run.start, run.len, run.step))
}

impl Value {
    fn windowed(&self, op: &'static str, window: Window) -> Self {
        let dims = *self.dims();
        let view = self.array.view(through(&window, *self.array.layout()));
        self.moved(view, move |gradient| gradient.embedded(op, &dims, window, Number::Int(0)))
    }

    fn embedded(&self, op: &'static str, dims: &Dims, window: Window, fill: Number) -> Result<Self> {
        dims::count(op, dims)?;
        let array = self.array.embedded(op, dims, through(&window, Layout::dense(dims)), fill)?;
        Ok(self.moved(array, move |gradient| Ok(gradient.windowed(op, window))))
    }

    /// `len` positions along `axis` from `start`, all of which exist.
    pub(crate) fn narrowed(&self, op: &'static str, axis: usize, start: usize, len: usize) -> Self {
        if len == self.dims()[axis] {
            return self.clone();
        }
        self.windowed(op, whole(self.dims()).with(axis, Run { start, len, step: 1 }))
    }

    fn slice(&self, ranges: &[Bounds]) -> Result<Self> {
        if ranges.len() != self.rank() {
            let rule = format!("give one range per axis, not {}", ranges.len());
            return Err(Error::invalid_shape("slice", self.dims(), rule));
        }
        let runs = ranges.iter().enumerate().map(|(axis, &range)| Run::checked("slice", self.dims(), axis, range, 1));
        Ok(self.windowed("slice", runs.collect::<Result<_>>()?))
    }

    fn slice_along(&self, axis: isize, range: Bounds, step: usize) -> Result<Self> {
        let axis = dims::axis("slice", self.dims(), axis)?;
        Ok(self
            .windowed("slice", whole(self.dims()).with(axis, Run::checked("slice", self.dims(), axis, range, step)?)))
    }

    fn select(&self, axis: isize, index: usize) -> Result<Self> {
        let (op, shape) = ("select", self.dims());
        let axis = dims::axis(op, shape, axis)?;
        if index >= shape[axis] {
            return Err(Error::IndexOutOfRange { op, index: index as i128, axis, shape: shape.to_vec() });
        }
        self.narrowed(op, axis, index, 1).without(op, AxisSet::one(axis))
    }

    pub(crate) fn pad(&self, op: &'static str, pads: &[[usize; 2]], fill: Number) -> Result<Self> {
        if pads.len() != self.rank() {
            let rule = format!("give one [before, after] pair per axis, not {}", pads.len());
            return Err(Error::invalid_shape(op, self.dims(), rule));
        }
        let axes = || self.dims().iter().zip(pads);
        let dims = axes().map(|(&len, &[before, after])| len.saturating_add(before).saturating_add(after)).collect();
        self.embedded(op, &dims, axes().map(|(&len, &[start, _])| Run { start, len, step: 1 }).collect(), fill)
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// A view of one range per axis. `..` keeps an axis's type; any other range makes it `usize`.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2, 3], [4, 5, 6]]).slice((.., 1..)).to_vec(), [2, 3, 5, 6]);")]
        fn slice | try_slice[R](&self, ranges: R) -> Tensor<<S as Slice<R>>::Output, E, D, T> where [S: Slice<R>] {
            self.value.slice(S::bounds(ranges).as_ref())
        }

        /// A view of every `step`th position in `range` along axis `A`.
        #[doc = example!("assert_eq!(dev.tensor([0, 1, 2, 3, 4]).slice_axis::<0>(1.., 2).to_vec(), [1, 3]);")]
        fn slice_axis | try_slice_axis[const A: isize](&self, range: impl SliceRange, step: usize)
            -> Tensor<S::Resized<usize>, E, D, T> where [S: Axis<A>] {
            self.value.slice_along(A, range.bounds(), step)
        }

        /// [`slice_axis`](Self::slice_axis) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[0, 1, 2]]).slice_along(-1, ..2, 1).to_vec(), [0, 1]);")]
        fn slice_along | try_slice_along(&self, axis: isize, range: impl SliceRange, step: usize) -> Tensor<S::Loose, E, D, T> {
            self.value.slice_along(axis, range.bounds(), step)
        }

        /// A view of position `index` along axis `A`, without that axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select::<0>(1).array(), [3, 4]);")]
        fn select | try_select[const A: isize](&self, index: usize) -> Tensor<S::Removed, E, D, T> where [S: Axis<A>] {
            self.value.select(A, index)
        }

        /// [`select`](Self::select) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select_along(1, 0).to_vec(), [1, 3]);")]
        fn select_along | try_select_along(&self, axis: isize, index: usize) -> Tensor<DynShape, E, D, T> {
            self.value.select(axis, index)
        }

        /// Surrounds the tensor with `value`, by one `[before, after]` pair per axis, first axis first.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).pad(&[[1, 2]], 0).to_vec(), [0, 1, 2, 0, 0]);")]
        fn pad | try_pad(&self, pads: &[[usize; 2]], value: E) -> Tensor<S::Loose, E, D, T> {
            self.value.pad("pad", pads, value.to_number())
        }
    }
}
