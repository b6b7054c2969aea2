//! Running an elementwise program, with or without a reduction of its outputs.
use crate::device::primitives::Map;
use crate::device::{Array, Backend, ReduceOp, Source};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{Program, expr};
use crate::shape::dims::{self, AxisSet, Dims, sort_axes};
use crate::shape::region::Region;
use smallvec::SmallVec;

/// An input of [`MapKernel::run`].
pub enum Input<'a> {
    Shared(&'a Array),
    /// An array that the output may overwrite, if nobody else holds its memory.
    Spare(&'a mut Array),
    Number(Number),
}

/// A program to run at every position of `dims`. It runs on the device of the first input that is an array.
#[derive(Clone, Copy)]
pub struct MapKernel<'a> {
    pub(crate) op: &'static str,
    pub(crate) program: &'a Program,
    /// The type that the program computes in.
    pub(crate) compute: Kind,
    pub(crate) dims: &'a Dims,
}

impl MapKernel<'_> {
    /// The program's one output, at full size. It takes the memory of `out` or of a spare input where it can.
    #[inline(always)]
    pub(crate) fn run<'i>(
        &self,
        inputs: impl ExactSizeIterator<Item = Input<'i>>,
        kind: Kind,
        out: Option<&'i mut Array>,
    ) -> Result<Array> {
        let mut spare = out.and_then(|out| out.is_overwritable(self.dims, kind).then_some(&*out));
        let mut sources = Sources::default();
        let inputs = sources.hold(inputs.map(|input| match input {
            Input::Shared(array) => Source::Array(array),
            Input::Number(number) => Source::Number(number),
            Input::Spare(array) => {
                if spare.is_none() && array.is_overwritable(self.dims, kind) {
                    spare = Some(&*array);
                }
                Source::Array(array)
            }
        }));
        let backend = backend_of(inputs);
        let out = match spare {
            Some(spare) => spare.clone(),
            None => self.new_output(backend, inputs, self.dims, kind)?,
        };
        // SAFETY: `out` is dense. It is new, or else this call borrows its only holder exclusively, so that the one
        // input which may share its memory is the same view.
        unsafe { self.write(backend, inputs, out.len(), std::slice::from_ref(&out), ReduceOp::Sum)? };
        Ok(out)
    }

    /// The program's one output, reduced by `reduce_op` to `dims`.
    pub(crate) fn reduce(&self, inputs: &[Source], dims: &Dims, kind: Kind, reduce_op: ReduceOp) -> Result<Array> {
        let (backend, len) = (backend_of(inputs), dims::count(self.op, self.dims)?);
        let out = self.reduced_output(backend, inputs, len, dims, kind, reduce_op)?;
        // SAFETY: `out` is new and dense, and broadcasts to `self.dims`.
        unsafe { self.write(backend, inputs, len, std::slice::from_ref(&out), reduce_op)? };
        Ok(out)
    }

    /// Gives `take` each of the program's outputs in turn, summed to the sizes that `outputs` lists for it.
    #[inline(always)]
    pub(crate) fn sum_each<'d>(
        &self,
        inputs: &[Source],
        outputs: impl Iterator<Item = (&'d Dims, Kind)>,
        take: impl FnMut(Array) -> Result<()>,
    ) -> Result<()> {
        let (backend, len) = (backend_of(inputs), dims::count(self.op, self.dims)?);
        let mut arrays = SmallVec::<[Array; 4]>::new();
        for (dims, kind) in outputs {
            arrays.push(self.reduced_output(backend, inputs, len, dims, kind, ReduceOp::Sum)?);
        }
        // SAFETY: the outputs are new and dense, and broadcast to `self.dims`.
        unsafe { self.write(backend, inputs, len, &arrays, ReduceOp::Sum)? };
        arrays.drain(..).try_for_each(take)
    }

    /// An uninitialized array. Where a dense input is like it, its layout needs no checking or computing.
    #[inline(always)]
    pub(super) fn new_output(&self, backend: &Backend, inputs: &[Source], dims: &Dims, kind: Kind) -> Result<Array> {
        match arrays(inputs).find(|like| like.kind() == kind && like.is_dense() && like.dims() == dims) {
            Some(like) => like.uninit_like(self.op, backend),
            None => Array::uninit(self.op, backend, dims, kind),
        }
    }

    /// The output of a reduction over `len` positions. With none, it already holds the identity of `reduce_op`.
    #[inline(always)]
    fn reduced_output(
        &self,
        backend: &Backend,
        inputs: &[Source],
        len: usize,
        dims: &Dims,
        kind: Kind,
        reduce_op: ReduceOp,
    ) -> Result<Array> {
        let out = if len > 0 {
            self.new_output(backend, inputs, dims, kind)?
        } else {
            let identity = Number::Float(match reduce_op {
                ReduceOp::Sum => 0.0,
                ReduceOp::Max => f64::NEG_INFINITY,
                ReduceOp::Min => f64::INFINITY,
            });
            Array::full(self.op, backend, dims, kind.compute(), identity)?.dense_as(self.op, kind)?
        };
        assert!(out.layout().stretches_to(self.dims));
        Ok(out)
    }

    /// # Safety
    /// `outputs` must be as [`Primitives`](crate::device::primitives::Primitives) and [`Map`] describe, though they may
    /// be empty. `len` must be the number of positions.
    #[inline(always)]
    pub(super) unsafe fn write(
        &self,
        backend: &Backend,
        inputs: &[Source],
        len: usize,
        outputs: &[Array],
        reduce_op: ReduceOp,
    ) -> Result<()> {
        let Self { op, program, compute, dims } = *self;
        if let Some(op) = program.missing {
            let reason = "its stated derivatives apply further ops, nested deeper than this pass can follow";
            return Err(Error::NoDerivative { op, reason });
        }
        assert!(inputs.len() == program.inputs && outputs.len() == program.outputs.len());
        assert!(inputs.iter().enumerate().all(|(i, input)| match input {
            Source::Array(array) => array.layout().stretches_to(dims) || !program.reads_input(i),
            Source::Number(_) => true,
        }));
        backend.require_reachable(op, arrays(inputs))?;
        let kernels = backend.kernels(op, outputs)?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the inputs are checked above, and the caller vouches for the outputs.
        unsafe { kernels.map(&Map { program, compute, dims, len, inputs, outputs, reduce_op }) }
    }
}

impl Array {
    /// An array of which each of `boxes` is the one output of its kernel. `inputs` are those of each kernel in turn.
    pub(crate) fn from_boxes(
        op: &'static str,
        backend: &Backend,
        dims: &Dims,
        kind: Kind,
        boxes: &[(&Region, MapKernel)],
        mut inputs: &[Source],
    ) -> Result<Self> {
        assert!(Region::tile(boxes.iter().map(|(region, _)| *region), dims), "the boxes must cover the array");
        let out = Self::uninit(op, backend, dims, kind)?;
        for (region, kernel) in boxes {
            assert!(*kernel.dims == region.dims);
            let own = inputs.split_off(..kernel.program.inputs).expect("each kernel has its inputs");
            let part = out.view(region.layout_in(out.layout()));
            // SAFETY: `out` is new and dense, so a box of it has distinct addresses and overlaps no input. By the first
            // assertion, the loop writes all of `out`.
            unsafe { kernel.write(backend, own, part.len(), std::slice::from_ref(&part), ReduceOp::Sum)? };
        }
        Ok(out)
    }
}

#[inline(always)]
fn arrays<'a>(inputs: &'a [Source]) -> impl Iterator<Item = &'a Array> {
    inputs.iter().filter_map(|input| if let Source::Array(array) = input { Some(*array) } else { None })
}

#[inline(always)]
pub(super) fn backend_of<'a>(inputs: &'a [Source]) -> &'a Backend {
    arrays(inputs).next().expect("one input is an array").backend()
}

/// Holds the inputs of a program. On a few elements, filling a `SmallVec` would be a tenth of the op.
struct Sources<'a> {
    few: [Source<'a>; 6],
    many: Vec<Source<'a>>,
}

impl Default for Sources<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self { few: [Source::Number(Number::Int(0)); 6], many: Vec::new() }
    }
}

impl<'a> Sources<'a> {
    #[inline(always)]
    fn hold(&mut self, sources: impl ExactSizeIterator<Item = Source<'a>>) -> &[Source<'a>] {
        match self.few.get_mut(..sources.len()) {
            Some(few) => {
                for (at, source) in sources.enumerate() {
                    few[at] = source;
                }
                few
            }
            None => {
                self.many.extend(sources);
                &self.many
            }
        }
    }
}

impl Array {
    /// Whether an element is NaN or infinite, as far as that can be told without waiting for a device.
    pub(crate) fn is_known_not_finite(&self, op: &'static str) -> Result<bool> {
        if self.is_empty() || self.is_placeholder() || !self.backend().is_host() {
            return Ok(false);
        }
        if !self.is_dense() {
            // The order of the elements does not matter, so a transposed array needs no copy.
            let mut order: Dims = (0..self.dims().len()).collect();
            sort_axes(&mut order, |&axis| std::cmp::Reverse(self.layout().strides[axis]));
            return self.view(self.layout().permuted(&order)).dense_as(op, self.kind())?.is_known_not_finite(op);
        }
        // SAFETY: it is dense and not empty.
        Ok(unsafe { self.backend().kernels(op, [self])?.is_all_finite(self) } == Some(false))
    }

    /// Reduces `axes` to size 1.
    pub(crate) fn reduced(&self, op: &'static str, axes: AxisSet, reduce_op: ReduceOp, kind: Kind) -> Result<Self> {
        self.reduced_to(op, &self.dims().reduced(axes), reduce_op, kind)
    }

    /// Reduces to `dims`, which broadcasts to this array's sizes.
    pub(crate) fn reduced_to(&self, op: &'static str, dims: &Dims, reduce_op: ReduceOp, kind: Kind) -> Result<Self> {
        let copy = MapKernel { op, program: &expr!(|x| x).program, compute: kind.compute(), dims: self.dims() };
        copy.reduce(&[Source::Array(self)], dims, kind, reduce_op)
    }
}
