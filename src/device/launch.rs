//! The safe face of the primitives: each method allocates the output, deals with empty operands, and checks what
//! the primitive relies on. A broken assertion here is a bug in an op, never bad input.
use super::primitives::{Around, Map, Picks};
use super::{Array, Backend, Fold, Generator, Source, Spare};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{Program, expr};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::layout::Layout;
use smallvec::SmallVec;

/// A program with its inputs, to be run at every position of `dims`.
pub struct MapKernel<'a> {
    pub(crate) op: &'static str,
    pub(crate) backend: &'a Backend,
    pub(crate) program: &'a Program,
    pub(crate) compute: Kind,
    pub(crate) dims: &'a Dims,
    pub(crate) inputs: &'a [Source<'a>],
}

impl MapKernel<'_> {
    /// The one output, at full size.
    #[inline(always)]
    pub(crate) fn run(&self, kind: Kind, spare: Option<Spare>) -> Result<Array> {
        let out = match spare {
            Some(Spare(out)) if out.kind() == kind && out.dims() == self.dims => out,
            _ => self.new_output(self.dims, kind)?,
        };
        // SAFETY: `out` is dense, and new or held by nobody else; an input that shares it is the same view.
        unsafe { self.write(out.len(), std::slice::from_ref(&out), Fold::Sum)? };
        Ok(out)
    }

    /// Where `dims` is that of a dense input, its layout needs no checking or computing.
    #[inline(always)]
    fn new_output(&self, dims: &Dims, kind: Kind) -> Result<Array> {
        for input in self.inputs {
            if let Source::Array(like) = input
                && std::ptr::eq(like.dims(), dims)
                && like.is_dense()
                && like.kind() == kind
            {
                return like.uninit_like(self.op, self.backend);
            }
        }
        Array::uninit(self.op, self.backend, dims, kind)
    }

    /// New values for the first inputs, one per output, each in its own memory if nobody else holds that. The caller
    /// must have those arrays to itself, and then replace them.
    pub(crate) fn update(&self) -> Result<SmallVec<[Array; 4]>> {
        let output = |(i, input): (usize, &Source)| {
            let Source::Array(old) = input else { unreachable!("only an array can be updated") };
            let spare = old.spare(self.dims, old.kind()).filter(|_| self.program.may_overwrite(i));
            spare.map_or_else(|| self.new_output(self.dims, old.kind()), |Spare(own)| Ok(own))
        };
        let outputs: SmallVec<[Array; 4]> =
            self.inputs.iter().take(self.program.outputs.len()).enumerate().map(output).collect::<Result<_>>()?;
        // SAFETY: each output is dense, and new or held by nobody else; the input that shares it is then read first.
        unsafe { self.write(outputs[0].len(), &outputs, Fold::Sum)? };
        Ok(outputs)
    }

    /// The one output, reduced by `fold` to `dims`.
    pub(crate) fn reduce(&self, dims: &Dims, kind: Kind, fold: Fold) -> Result<Array> {
        let len = dims::count(self.op, self.dims)?;
        let out = self.folded_output(len, dims, kind, fold)?;
        // SAFETY: `out` is new and dense, and broadcasts to `dims`.
        unsafe { self.write(len, std::slice::from_ref(&out), fold)? };
        Ok(out)
    }

    /// Gives `take` every output in turn, each summed to its own sizes.
    #[inline(always)]
    pub(crate) fn sum_each<'d>(
        &self,
        outputs: impl Iterator<Item = (&'d Dims, Kind)>,
        take: impl FnMut(Array) -> Result<()>,
    ) -> Result<()> {
        let (len, mut arrays) = (dims::count(self.op, self.dims)?, SmallVec::<[Array; 4]>::new());
        for (dims, kind) in outputs {
            arrays.push(self.folded_output(len, dims, kind, Fold::Sum)?);
        }
        // SAFETY: the outputs are new and dense, and broadcast to `dims`.
        unsafe { self.write(len, &arrays, Fold::Sum)? };
        arrays.drain(..).try_for_each(take)
    }

    /// An output for `len` positions. With none, it is already complete.
    #[inline(always)]
    fn folded_output(&self, len: usize, dims: &Dims, kind: Kind, fold: Fold) -> Result<Array> {
        let out = if len > 0 {
            self.new_output(dims, kind)?
        } else {
            let identity = Number::Float(match fold {
                Fold::Sum => 0.0,
                Fold::Max => f64::NEG_INFINITY,
                Fold::Min => f64::INFINITY,
            });
            Array::full(self.op, self.backend, dims, kind.compute(), identity)?.dense_as(self.op, kind)?
        };
        assert!(out.layout().stretches_to(self.dims));
        Ok(out)
    }

    /// # Safety
    /// `outputs` must be as [`Primitives`](super::Primitives) and [`Map`] describe, though they may be empty.
    /// `len` is the number of positions.
    #[inline(always)]
    unsafe fn write(&self, len: usize, outputs: &[Array], fold: Fold) -> Result<()> {
        let Self { program, compute, dims, inputs, .. } = *self;
        if let Some(op) = program.missing {
            let reason = "its stated derivatives apply further ops, nested deeper than this pass can follow";
            return Err(Error::NoDerivative { op, reason });
        }
        assert!(inputs.len() == program.inputs && outputs.len() == program.outputs.len());
        assert!(inputs.iter().enumerate().all(|(i, input)| match input {
            Source::Array(array) =>
                std::ptr::eq(array.dims(), dims) || array.layout().stretches_to(dims) || !program.reads_input(i),
            Source::Number(_) => true,
        }));
        if cfg!(feature = "cuda") {
            let arrays = inputs.iter().filter_map(|input| if let Source::Array(x) = input { Some(*x) } else { None });
            arrays.chain(outputs).try_for_each(|array| self.backend.admit(self.op, array))?;
        }
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the inputs are checked above, and the caller vouches for the outputs.
        unsafe { self.backend.primitives().map(&Map { program, compute, dims, len, inputs, outputs, fold }) }
    }
}

impl Array {
    /// # Safety
    /// Nothing else may use this array's elements, and they must have distinct addresses.
    unsafe fn assign(&self, op: &'static str, source: Source) -> Result<()> {
        // Converting once, on the way out, leaves no intermediate type to round to.
        let compute = if let Source::Array(array) = source { array.kind() } else { self.kind() };
        let (backend, program) = (self.backend(), &expr!(|x| x).program);
        let copy = MapKernel { op, backend, program, compute, dims: self.dims(), inputs: &[source] };
        // SAFETY: the output has the full size, and the caller vouches for the rest.
        unsafe { copy.write(self.len(), std::slice::from_ref(self), Fold::Sum) }
    }

    fn filled_from(op: &'static str, backend: &Backend, dims: &Dims, kind: Kind, source: Source) -> Result<Self> {
        let out = Self::uninit(op, backend, dims, kind)?;
        // SAFETY: `out` is new and dense.
        unsafe { out.assign(op, source)? };
        Ok(out)
    }

    pub(crate) fn full(op: &'static str, backend: &Backend, dims: &Dims, kind: Kind, value: Number) -> Result<Self> {
        Self::filled_from(op, backend, dims, kind, Source::Number(value))
    }

    /// Floats from 0 up to 1, of `digits` random bits each.
    pub(crate) fn uniform(
        op: &'static str,
        backend: &Backend,
        generator: &mut Generator,
        dims: &Dims,
        kind: Kind,
        digits: u32,
    ) -> Result<Self> {
        let out = Self::uninit(op, backend, dims, kind)?;
        if !out.is_empty() {
            // SAFETY: `out` is new, dense and not empty.
            unsafe { out.primitives().uniform(generator, digits, &out)? };
        }
        Ok(out)
    }

    /// A dense copy in a buffer of its own.
    pub(crate) fn copied_as(&self, op: &'static str, kind: Kind) -> Result<Self> {
        Self::filled_from(op, self.backend(), self.dims(), kind, Source::Array(self))
    }

    /// This array, or a copy if it is not dense or not of that type.
    pub(crate) fn dense_as(&self, op: &'static str, kind: Kind) -> Result<Self> {
        if self.kind() == kind && self.is_dense() { Ok(self.clone()) } else { self.copied_as(op, kind) }
    }

    /// An array of `fill`, with this one at `window`, which is a slice of the dense layout of `dims`.
    pub(crate) fn embedded(&self, op: &'static str, dims: &Dims, window: Layout, fill: Number) -> Result<Self> {
        let out = Self::full(op, self.backend(), dims, self.kind(), fill)?;
        // SAFETY: `out` is new, and the elements of a slice of a dense layout are distinct.
        unsafe { out.view(window).assign(op, Source::Array(self))? };
        Ok(out)
    }

    /// Writes `part` from `start` along `axis`, if it fits there and nobody else holds this array. Whether it did.
    pub(crate) fn overwrite(&mut self, op: &'static str, axis: usize, start: usize, part: &Self) -> Result<bool> {
        let (own, Some(&len)) = (self.dims(), part.dims().get(axis)) else { return Ok(false) };
        let fits = own.with(axis, len) == *part.dims() && start.saturating_add(len) <= own[axis];
        let Some(Spare(out)) = self.spare(own, part.kind()).filter(|_| fits) else { return Ok(false) };
        // SAFETY: `out` is dense and held by nobody else, so not by `part`; the slice lies within it.
        unsafe { out.view(out.layout().sliced(axis, start, len, 1)).assign(op, Source::Array(part))? };
        Ok(true)
    }

    /// Zeros, with each array added at its window, which is a slice of the dense layout of `dims`.
    pub(crate) fn sum_of_windows(
        op: &'static str,
        backend: &Backend,
        dims: &Dims,
        compute: Kind,
        parts: impl Iterator<Item = (Layout, Self)>,
    ) -> Result<Self> {
        let (out, program) = (Self::full(op, backend, dims, compute, Number::Int(0))?, &expr!(|a, b| a + b).program);
        for (window, part) in parts {
            let window = out.view(window);
            let inputs = &[Source::Array(&window), Source::Array(&part)];
            let add = MapKernel { op, backend, program, compute, dims: window.dims(), inputs };
            // SAFETY: `out` is new, the elements of a slice of it are distinct, and it is exactly the first input.
            unsafe { add.write(window.len(), std::slice::from_ref(&window), Fold::Sum)? };
        }
        Ok(out)
    }

    /// `parts` end to end along `axis`, making up `dims`.
    pub(crate) fn concat(op: &'static str, parts: &[&Self], axis: usize, dims: &Dims, kind: Kind) -> Result<Self> {
        assert_eq!(parts.iter().map(|part| part.dims()[axis]).sum::<usize>(), dims[axis]);
        let out = Self::uninit(op, parts[0].backend(), dims, kind)?;
        let mut start = 0;
        for part in parts {
            let len = part.dims()[axis];
            // SAFETY: `out` is new and dense. The slices are distinct, and cover it by the assertion above.
            unsafe { out.view(out.layout().sliced(axis, start, len, 1)).assign(op, Source::Array(part))? };
            start += len;
        }
        Ok(out)
    }

    /// A new array that `kernel` writes, unless it is empty.
    fn written_by(
        &self,
        op: &'static str,
        dims: &Dims,
        kind: Kind,
        kernel: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let out = Self::uninit(op, self.backend(), dims, kind)?;
        if !out.is_empty() {
            kernel(&out)?;
        }
        Ok(out)
    }

    /// `[batch.., m, k]` times `[batch.., k, n]`, both of one compute type.
    pub(crate) fn matmul(&self, op: &'static str, rhs: &Self) -> Result<Self> {
        let (a, b, kind, rank) = (self.dims(), rhs.dims(), self.kind(), self.dims().len());
        assert!(b.len() == rank && a[..rank - 2] == b[..rank - 2] && a[rank - 1] == b[rank - 2]);
        assert!(kind == rhs.kind() && kind == kind.compute());
        self.backend().admit(op, rhs)?;
        let dims = a.with(rank - 1, b[rank - 1]);
        if a[rank - 1] == 0 {
            return Self::full(op, self.backend(), &dims, kind, Number::Int(0));
        }
        // SAFETY: sizes and types are checked above, none of `m`, `k` and `n` is 0, and `out` is new.
        self.written_by(op, &dims, kind, |out| unsafe { self.primitives().matmul(self, rhs, out) })
    }

    /// Running sums, in the compute type of `kind`.
    pub(crate) fn cumsum(&self, op: &'static str, axis: usize, kind: Kind) -> Result<Self> {
        let x = self.dense_as(op, kind.compute())?;
        // SAFETY: `x` and the new `out` are dense, of one size and one compute type.
        x.written_by(op, x.dims(), x.kind(), |out| unsafe { x.primitives().cumsum(&x, around(x.dims(), axis), out) })
    }

    /// The softmax along the last axis, in the compute type.
    pub(crate) fn softmax(&self, op: &'static str, log: bool) -> Result<Self> {
        assert!(self.kind().is_float());
        let x = self.dense_as(op, self.kind().compute())?;
        let len = x.dims()[x.dims().len() - 1];
        // SAFETY: `x` and the new `out` are dense rows of `len`, of one float compute type.
        x.written_by(op, x.dims(), x.kind(), |out| unsafe { x.primitives().softmax(&x, len, log, out) })
    }

    /// The position of the first extreme along the last axis, which is not empty and is removed.
    pub(crate) fn position(&self, op: &'static str, extreme: Fold) -> Result<Self> {
        let x = self.dense_as(op, self.kind().compute())?;
        let (&len, rows) = x.dims().split_last().expect("there is a last axis");
        assert!(len > 0 && extreme != Fold::Sum);
        // SAFETY: `x` is dense rows of `len` in a compute type, and the new `out` has an `i64` per row.
        x.written_by(op, &rows.into(), Kind::I64, |out| unsafe { x.primitives().position(&x, len, extreme, out) })
    }

    /// Picks along `axis` by `index`, which is a vector, or shaped like this array except along `axis`.
    pub(crate) fn gather(&self, op: &'static str, axis: usize, index: &Self) -> Result<Self> {
        self.backend().admit(op, index)?;
        let (table, index) = (self.dense_as(op, self.kind())?, index.dense_as(op, Kind::I64)?);
        let picks = picks(op, self.dims(), axis, &index)?;
        let dims = self.dims().with(axis, picks.count);
        // SAFETY: `picks` checked every index, so the table is not empty unless `out` is. Both are dense.
        self.written_by(op, &dims, self.kind(), |out| unsafe { self.primitives().gather(&table, &picks, out) })
    }

    /// This array, with `x` added where [`gather`](Self::gather) would have taken it from.
    pub(crate) fn scatter_add(&self, op: &'static str, axis: usize, index: &Self, x: &Self) -> Result<Self> {
        [index, x].into_iter().try_for_each(|operand| self.backend().admit(op, operand))?;
        let compute = self.kind().compute();
        let (x, index) = (x.dense_as(op, compute)?, index.dense_as(op, Kind::I64)?);
        let picks = picks(op, self.dims(), axis, &index)?;
        assert_eq!(*x.dims(), self.dims().with(axis, picks.count));
        let out = self.copied_as(op, compute)?;
        if !x.is_empty() {
            // SAFETY: `picks` checked every index, `x` has the size that they imply, and `out` is a new copy.
            unsafe { self.primitives().scatter_add(&x, &picks, &out)? };
        }
        out.dense_as(op, self.kind())
    }

    /// Reduces `axes` to size 1.
    pub(crate) fn reduced(&self, op: &'static str, axes: AxisSet, fold: Fold, kind: Kind) -> Result<Self> {
        let (backend, program, dims) = (self.backend(), &expr!(|x| x).program, self.dims());
        let all = MapKernel { op, backend, program, compute: kind.compute(), dims, inputs: &[Source::Array(self)] };
        all.reduce(&dims.reduced(axes), kind, fold)
    }

    /// An element that is not in `0..len`, if this integer array has one.
    pub(crate) fn find_outside(&self, op: &'static str, len: usize) -> Result<Option<i64>> {
        let extreme = |fold| self.reduced(op, (0..self.dims().len()).collect(), fold, Kind::I64)?.to_vec::<i64>(op);
        if self.is_empty() {
            return Ok(None);
        }
        let ends = [extreme(Fold::Min)?[0], extreme(Fold::Max)?[0]];
        Ok(ends.into_iter().find(|&end| !usize::try_from(end).is_ok_and(|end| end < len)))
    }
}

fn around(dims: &[usize], axis: usize) -> Around {
    Around { outer: dims[..axis].iter().product(), len: dims[axis], inner: dims[axis + 1..].iter().product() }
}

fn picks<'a>(op: &'static str, dims: &Dims, axis: usize, index: &'a Array) -> Result<Picks<'a>> {
    let shared = index.dims().len() == 1;
    let count = index.dims()[if shared { 0 } else { axis }];
    assert!(shared || *index.dims() == dims.with(axis, count));
    match index.find_outside(op, dims[axis])? {
        Some(index) => Err(Error::IndexOutOfRange { op, index: index.into(), axis, shape: dims.to_vec() }),
        None => Ok(Picks { table: around(dims, axis), index, count, shared }),
    }
}
