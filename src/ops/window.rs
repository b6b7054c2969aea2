//! Slicing and padding.
use super::{Arg, Backward, Call, Op, Spec, Value, apply, apply_in};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Number};
use crate::error::{Error, Result};
use crate::shape::dims::{self, AxisSet, Dims, PerAxis};
use crate::shape::layout::Layout;
use crate::shape::{Axis, Bounds, DynShape, Shape, Slice, SliceRange};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::fmt;

/// `len` positions along an axis, `step` apart.
#[derive(Clone, Copy, Default)]
struct Run {
    start: usize,
    len: usize,
    step: usize,
}

/// As in NumPy: `start:stop:step`.
impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stop = self.start + self.len.checked_sub(1).map_or(0, |last| last * self.step + 1);
        write!(f, "{}:{stop}:{}", self.start, self.step)
    }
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

#[derive(Debug)]
pub(super) struct TakeSlice {
    window: Window,
}

impl TakeSlice {
    /// `len` positions along `axis` of a value of sizes `dims`.
    pub(super) fn narrow(dims: &Dims, axis: usize, start: usize, len: usize) -> Self {
        Self { window: whole(dims).with(axis, Run { start, len, step: 1 }) }
    }
}

impl Op for TakeSlice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec().with_dims(self.window.iter().map(|run| run.len).collect())])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = &call.operand(0).array;
        Ok(Some([x.view(through(&self.window, *x.layout()))]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let name = pass.name;
        pass.give_part(0, &gradient, |total, part| {
            let [sum] = Call::new(name, &mut [Arg::Spare(total), part.into()]).run(AddSlice { window: self.window })?;
            Ok(sum)
        })
    }
}

/// The first operand, with the second added at a slice of it.
#[derive(Debug)]
struct AddSlice {
    window: Window,
}

impl Op for AddSlice {
    fn name(&self) -> &'static str {
        "add_slice"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, [sum]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (name, part) = (call.name, call.operand(1).array.clone());
        let window = through(&self.window, Layout::dense(&sum.dims));
        Ok(Some([call.changed(0, |total| total.add_at(name, window, &part))?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        if pass.wants(1) {
            let part = apply_in(pass.name, TakeSlice { window: self.window }, [&gradient])?;
            pass.give(1, part.cast(pass.name, pass.gradient_spec(1).kind)?)?;
        }
        pass.give(0, gradient)
    }
}

#[derive(Debug)]
pub(super) struct Pad {
    /// `[before, after]` for each axis.
    pub(super) pads: Vec<[usize; 2]>,
    pub(super) fill: Number,
}

impl Pad {
    /// Where an operand of these sizes lies in the result.
    fn window(&self, dims: &Dims) -> Window {
        dims.iter().zip(&self.pads).map(|(&len, &[start, _])| Run { start, len, step: 1 }).collect()
    }
}

impl Op for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        if self.pads.len() != x.rank() {
            let rule = format!("give one [before, after] pair per axis, not {}", self.pads.len());
            return Err(Error::invalid_shape(call.name, x.dims(), rule));
        }
        let padded = |(&len, &[before, after]): (&usize, &[usize; 2])| len.saturating_add(before).saturating_add(after);
        let dims: Dims = x.dims().iter().zip(&self.pads).map(padded).collect();
        dims::count(call.name, &dims)?;
        Ok([x.spec().with_dims(dims)])
    }

    fn kernel(&self, call: &mut Call, [padded]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = &call.operand(0).array;
        let window = through(&self.window(x.dims()), Layout::dense(&padded.dims));
        Ok(Some([x.embedded(call.name, &padded.dims, window, self.fill)?]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let window = self.window(&pass.gradient_spec(0).dims);
        pass.give(0, apply_in(pass.name, TakeSlice { window }, [&gradient])?)
    }
}

fn slice(x: &Value, ranges: &[Bounds]) -> Result<Value> {
    if ranges.len() != x.rank() {
        let rule = format!("give one range per axis, not {}", ranges.len());
        return Err(Error::invalid_shape("slice", x.dims(), rule));
    }
    let runs = ranges.iter().enumerate().map(|(axis, &range)| Run::checked("slice", x.dims(), axis, range, 1));
    apply(TakeSlice { window: runs.collect::<Result<_>>()? }, [x])
}

fn slice_along(x: &Value, axis: isize, range: Bounds, step: usize) -> Result<Value> {
    let axis = dims::axis("slice", x.dims(), axis)?;
    let run = Run::checked("slice", x.dims(), axis, range, step)?;
    apply(TakeSlice { window: whole(x.dims()).with(axis, run) }, [x])
}

fn select(x: &Value, axis: isize, index: usize) -> Result<Value> {
    let (op, shape) = ("select", x.dims());
    let axis = dims::axis(op, shape, axis)?;
    if index >= shape[axis] {
        return Err(Error::IndexOutOfRange { op, index: index as i128, axis, shape: shape.to_vec() });
    }
    x.narrowed(op, axis, index, 1).without(op, AxisSet::one(axis))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// A view of one range per axis. `..` keeps an axis's type; any other range makes it `usize`.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2, 3], [4, 5, 6]]).slice((.., 1..)).to_vec(), [2, 3, 5, 6]);")]
        fn slice | try_slice[R](&self, ranges: R) -> Tensor<<S as Slice<R>>::Output, E, D, T> where [S: Slice<R>] {
            slice(&self.value, S::bounds(ranges).as_ref())
        }

        /// A view of every `step`th position in `range` along axis `A`.
        #[doc = example!("assert_eq!(dev.tensor([0, 1, 2, 3, 4]).slice_axis::<0>(1.., 2).to_vec(), [1, 3]);")]
        fn slice_axis | try_slice_axis[const A: isize](&self, range: impl SliceRange, step: usize)
            -> Tensor<S::Resized<usize>, E, D, T> where [S: Axis<A>] {
            slice_along(&self.value, A, range.bounds(), step)
        }

        /// [`slice_axis`](Self::slice_axis) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[0, 1, 2]]).slice_along(-1, ..2, 1).to_vec(), [0, 1]);")]
        fn slice_along | try_slice_along(&self, axis: isize, range: impl SliceRange, step: usize) -> Tensor<S::Loose, E, D, T> {
            slice_along(&self.value, axis, range.bounds(), step)
        }

        /// A view of position `index` along axis `A`, without that axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select::<0>(1).array(), [3, 4]);")]
        fn select | try_select[const A: isize](&self, index: usize) -> Tensor<S::Removed, E, D, T> where [S: Axis<A>] {
            select(&self.value, A, index)
        }

        /// [`select`](Self::select) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select_along(1, 0).to_vec(), [1, 3]);")]
        fn select_along | try_select_along(&self, axis: isize, index: usize) -> Tensor<DynShape, E, D, T> {
            select(&self.value, axis, index)
        }

        /// Surrounds the tensor with `value`, by one `[before, after]` pair per axis, first axis first.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).pad(&[[1, 2]], 0).to_vec(), [0, 1, 2, 0, 0]);")]
        fn pad | try_pad(&self, pads: &[[usize; 2]], value: E) -> Tensor<S::Loose, E, D, T> {
            self.value.pad("pad", pads, value.to_number())
        }
    }
}
