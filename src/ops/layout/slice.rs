//! Slicing and padding.
use crate::autodiff::{Backward, Batch, Call, Form, Op, Spec, Value, apply, apply_in};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Number};
use crate::error::{Error, Result};
use crate::shape::dims::{self, AxisSet, Dims, PerAxis};
use crate::shape::layout::Layout;
use crate::shape::{
    Axis, Const, Dim, DividedBy, DynShape, HasAxes, HasAxis, PickAxes, PickAxis, Plus, Quotient, Shape, Slice,
    SliceRange, Spans, Stepped, Sum,
};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::fmt;

/// `len` positions along an axis, `step` apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct Run {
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
    fn checked(op: &'static str, dims: &[usize], axis: usize, Stepped { start, stop, step }: Stepped) -> Result<Self> {
        let stop = stop.unwrap_or(dims[axis]);
        if start > stop || stop > dims[axis] || step == 0 {
            return Err(Error::InvalidRange { op, start, stop, step, axis, shape: dims.into() });
        }
        Ok(Self { start, len: (stop - start).div_ceil(step), step })
    }
}

pub(crate) type Runs = PerAxis<Run>;

/// One of `ranges` for each axis of `dims`.
pub(crate) fn runs(op: &'static str, dims: &[usize], ranges: &[Stepped]) -> Result<Runs> {
    if ranges.len() != dims.len() {
        return Err(Error::invalid_shape(op, dims, format!("give one range per axis, not {}", ranges.len())));
    }
    ranges.iter().enumerate().map(|(axis, &range)| Run::checked(op, dims, axis, range)).collect()
}

/// One range along `axis`, and all of the other axes.
pub(super) fn runs_along(op: &'static str, dims: &[usize], axis: usize, range: Stepped) -> Result<Runs> {
    Ok(whole(dims).with(axis, Run::checked(op, dims, axis, range)?))
}

pub(crate) fn sizes_of(runs: &Runs) -> Dims {
    runs.iter().map(|run| run.len).collect()
}

/// These runs in each sample of `batch`.
pub(crate) fn in_each_sample(batch: &Batch, runs: &Runs) -> Runs {
    runs.inserted(0, Run { start: 0, len: batch.size, step: 1 })
}

fn whole(dims: &[usize]) -> Runs {
    dims.iter().map(|&len| Run { start: 0, len, step: 1 }).collect()
}

pub(crate) fn through(region: &Runs, layout: Layout) -> Layout {
    region.iter().enumerate().fold(layout, |layout, (axis, run)| layout.sliced(axis, run.start, run.len, run.step))
}

#[derive(Debug)]
pub(crate) struct TakeSlice {
    pub(crate) region: Runs,
}

impl TakeSlice {
    /// `len` positions along `axis` of a value of sizes `dims`.
    pub(crate) fn narrow(dims: &Dims, axis: usize, start: usize, len: usize) -> Self {
        Self { region: whole(dims).with(axis, Run { start, len, step: 1 }) }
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
        Ok(Some([x.view(through(&self.region, *x.layout())).out_of_writes_way()]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give_slice(0, &gradient, |operand| through(&self.region, operand))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { region: in_each_sample(batch, &self.region) })
    }

    fn form(&self, _: &Call) -> Form {
        Form::View
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(through(&self.region, *operand))
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Pad {
    /// `[before, after]` for each axis.
    pub(crate) pads: Vec<[usize; 2]>,
    pub(crate) fill: Number,
}

impl Pad {
    /// Where an operand of these sizes lies in the result.
    fn region(&self, dims: &Dims) -> Runs {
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
        let x = call.array(0);
        let region = through(&self.region(x.dims()), Layout::dense(&padded.dims));
        Ok(Some([x.embedded(call.name, &padded.dims, region, self.fill)?]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let region = self.region(&pass.gradient_spec(0).dims);
        pass.give(0, apply_in(pass.name, TakeSlice { region }, [&gradient])?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { pads: [&[[0, 0]], &self.pads[..]].concat(), fill: self.fill })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn slice(x: &Value, ranges: &[Stepped]) -> Result<Value> {
    apply(TakeSlice { region: runs("slice", x.dims(), ranges)? }, [x])
}

fn slice_along(x: &Value, axis: isize, range: Stepped) -> Result<Value> {
    apply(TakeSlice { region: runs_along("slice", x.dims(), dims::axis("slice", x.dims(), axis)?, range)? }, [x])
}

/// A position along each of `axes`, without those axes.
pub(crate) fn select(x: &Value, axes: &[isize], indices: &[usize]) -> Result<Value> {
    let (op, shape) = ("select", x.dims());
    if indices.len() != axes.len() {
        return Err(Error::invalid_shape(
            op,
            shape,
            format!("give one index for each of the axes {axes:?}, not {indices:?}"),
        ));
    }
    let (removed, mut region) = (AxisSet::of(op, shape, Some(axes))?, whole(shape));
    for (&axis, &index) in axes.iter().zip(indices) {
        let axis = dims::axis(op, shape, axis)?;
        if index >= shape[axis] {
            return Err(Error::IndexOutOfRange { op, index: index as i128, axis, shape: shape.to_vec() });
        }
        region[axis] = Run { start: index, len: 1, step: 1 };
    }
    apply_in(op, TakeSlice { region }, [x])?.without(op, removed)
}

fn narrow(x: &Value, axis: isize, start: usize, len: usize) -> Result<Value> {
    let (op, axis) = ("narrow", dims::axis("narrow", x.dims(), axis)?);
    Run::checked(op, x.dims(), axis, Stepped::new(start..start.saturating_add(len), 1))?;
    Ok(x.narrowed(op, axis, start, len))
}

fn chunk<const N: usize>(x: &Value, axis: isize) -> Result<[Value; N]> {
    let (op, axis) = ("chunk", dims::axis("chunk", x.dims(), axis)?);
    let misfit = |_| Error::invalid_shape(op, x.dims(), format!("axis {axis} does not split into {N} equal parts"));
    let len = x.dims()[axis].try_divided_by(N).map_err(misfit)?;
    Ok(std::array::from_fn(|i| x.narrowed(op, axis, i * len, len)))
}

fn pad_along(x: &Value, axis: isize, pad: [usize; 2], fill: Number) -> Result<Value> {
    x.pad("pad", &PerAxis::filled(x.rank(), [0; 2]).with(dims::axis("pad", x.dims(), axis)?, pad), fill)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        views:
        /// A view of one range per axis. `..` keeps an axis's type; any other range makes it `usize`.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2, 3], [4, 5, 6]]).slice((.., 1..)).to_vec(), [2, 3, 5, 6]);")]
        fn slice | try_slice[R](&self, ranges: R) -> Tensor<<S as Slice<R>>::Output, E, D, T> where [S: Slice<R>] {
            slice(&self.value, S::bounds(ranges).as_ref())
        }

        /// A view of every `step`th position in `range` along axis `A`.
        #[doc = example!("assert_eq!(dev.tensor([0, 1, 2, 3, 4]).slice_axis::<0>(1.., 2).to_vec(), [1, 3]);")]
        fn slice_axis | try_slice_axis[const A: isize](&self, range: impl SliceRange, step: usize)
            -> Tensor<S::Resized<usize>, E, D, T> where [S: Axis<A>] {
            slice_along(&self.value, A, Stepped::new(range, step))
        }

        /// [`slice_axis`](Self::slice_axis) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[0, 1, 2]]).slice_along(-1, ..2, 1).to_vec(), [0, 1]);")]
        fn slice_along | try_slice_along(&self, axis: isize, range: impl SliceRange, step: usize) -> Tensor<S::Loose, E, D, T> {
            slice_along(&self.value, axis, Stepped::new(range, step))
        }

        /// A view of `len` positions from `start` along an [axis](PickAxis), whose size then has the type of `len`.
        #[doc = example!("assert_eq!(dev.tensor([0, 1, 2, 3]).narrow(At::<0>, Const::<1>, Const::<2>).array(), [1, 2]);")]
        fn narrow | try_narrow[P: PickAxis, Start: Dim, Len: Dim, const A: isize](&self, _axis: P, start: Start, len: Len)
            -> Tensor<S::Resized<Len>, E, D, T> where [S: HasAxis<P::Key, A>, S::Dim: Spans<Start, Len>] {
            narrow(&self.value, A, start.size(), len.size())
        }

        /// A view of position `index` along axis `A`, without that axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select::<0>(1).array(), [3, 4]);")]
        fn select | try_select[const A: isize](&self, index: usize) -> Tensor<S::Removed, E, D, T> where [S: Axis<A>] {
            select(&self.value, &[A], &[index])
        }

        /// [`select`](Self::select) along [axes](PickAxes) picked by name or position, with an index for each.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select_over((At::<1>, At::<0>), [0, 1]).item(), 3);")]
        fn select_over | try_select_over[A: PickAxes, Places](&self, _axes: A, index: A::Index) -> Tensor<S::Removed, E, D, T>
        where [S: HasAxes<A::Key, Places>] {
            select(&self.value, &S::picked(self.value.rank()), A::positions(&index))
        }

        /// [`select`](Self::select) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).select_along(1, 0).to_vec(), [1, 3]);")]
        fn select_along | try_select_along(&self, axis: isize, index: usize) -> Tensor<DynShape, E, D, T> {
            select(&self.value, &[axis], &[index])
        }
    }

    twins! {
        /// Surrounds the tensor with `value`, by one `[before, after]` pair per axis, first axis first.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).pad(&[[1, 2]], 0).to_vec(), [0, 1, 2, 0, 0]);")]
        fn pad | try_pad(&self, pads: &[[usize; 2]], value: E) -> Tensor<S::Loose, E, D, T> {
            self.value.pad("pad", pads, value.to_number())
        }

        /// Lengthens an [axis](PickAxis) with `value`, by `before` positions at its start and `after` at its end.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).pad_over(At::<0>, Const::<1>, Const::<0>, 9).array(), [9, 1, 2]);")]
        fn pad_over | try_pad_over[P: PickAxis, Before: Plus<After>, After: Dim, const A: isize](
            &self, _axis: P, before: Before, after: After, value: E,
        ) -> Tensor<S::Changed<Sum<S::Dim, Sum<Before, After>>>, E, D, T>
        where [S: HasAxis<P::Key, A>, S::Dim: Plus<Sum<Before, After>>] {
            pad_along(&self.value, A, [before.size(), after.size()], value.to_number())
        }
    }

    twins! {
        typed:

        /// Views of `N` equal parts of an [axis](PickAxis). Unlike PyTorch's, it refuses a size that `N` does not divide.
        #[doc = example!(
            "let [first, second] = dev.tensor([1, 2, 3, 4]).chunk(At::<0>, Const::<2>);"
            "assert_eq!((first.array(), second.array()), ([1, 2], [3, 4]));"
        )]
        fn chunk | try_chunk[P: PickAxis, const N: usize, const A: isize](&self, _axis: P, _parts: Const<N>)
            -> [Tensor<S::Changed<Quotient<S::Dim, Const<N>>>, E, D, T>; N]
        where [S: HasAxis<P::Key, A>, S::Dim: DividedBy<Const<N>>] {
            Ok(chunk(&self.value, A)?.map(|part| self.viewed(part)))
        }
    }
}
