//! Gather and scatter. Every index is checked first.
use super::{Input, MapKernel, around, launch};
use crate::device::primitives::Picks;
use crate::device::{Array, ReduceOp};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;

impl Array {
    /// Picks along `axis` by `index`, which is a vector, or shaped like this array except along `axis`.
    pub(crate) fn gather(&self, op: &'static str, axis: usize, index: &Self) -> Result<Self> {
        let index = index.dense_as(op, Kind::I64)?;
        let picks = picks(op, self.dims(), axis, &index)?;
        let dims = self.dims().with(axis, picks.count);
        // A dense copy of the table for each of many small lookups would make a loop of them quadratic.
        if !self.is_dense() && (1..=self.dims()[axis] / 16).contains(&picks.count) && !self.is_empty() {
            let flat = |array: &Self| array.view(Layout::dense(&Dims::filled(1, array.owner().len())));
            let picked = flat(self).gather(op, 0, &flat(&self.offsets(op, axis, &index, &dims)?))?;
            return Ok(picked.view(Layout::dense(&dims)));
        }
        let table = self.dense_as(op, self.kind())?;
        // SAFETY: `picks` checked every index, so the table is not empty unless `out` is. Both are dense.
        launch(op, [&table, &index], &dims, self.kind(), |kernels, out| unsafe { kernels.gather(&table, &picks, out) })
    }

    /// Where in the buffer the elements lie that a dense `index` picks along `axis`. `dims` are their sizes.
    fn offsets(&self, op: &'static str, axis: usize, index: &Self, dims: &Dims) -> Result<Self> {
        let (Layout { strides, offset, .. }, backend) = (self.layout(), self.backend());
        let program = &expr!(|sum, position, stride| sum + position * stride).program;
        let step = MapKernel { op, program, compute: Kind::I64, dims };
        let start = Self::full(op, backend, &Dims::default(), Kind::I64, Number::Int(*offset as i64))?;
        strides.iter().enumerate().try_fold(start, |mut sum, (at, &stride)| {
            let mut positions = if at == axis { index.clone() } else { Self::positions(op, backend, dims[at])? };
            if positions.dims().len() == 1 {
                positions = positions.relative_view(&Layout::dense(&Dims::filled(dims.len(), 1).with(at, dims[at])));
            }
            let inputs = [Input::Spare(&mut sum), Input::Shared(&positions), Input::Number(Number::Int(stride as i64))];
            step.run(inputs.into_iter(), Kind::I64, None)
        })
    }

    /// Combines `x` with the elements that [`gather`](Self::gather) would have taken, by their sum or maximum. It works
    /// in place if this array is not shared and has a compute type.
    pub(crate) fn scatter(
        &mut self,
        op: &'static str,
        axis: usize,
        index: &Self,
        x: &Self,
        by: ReduceOp,
    ) -> Result<()> {
        assert!(by != ReduceOp::Min, "no op scatters by the minimum");
        let kind = self.kind();
        if kind != kind.compute() {
            let mut wide = self.copied_as(op, kind.compute())?;
            wide.scatter(op, axis, index, x, by)?;
            *self = wide.copied_as(op, kind)?;
            return Ok(());
        }
        let (x, index) = (x.dense_as(op, kind)?, index.dense_as(op, Kind::I64)?);
        let picks = picks(op, self.dims(), axis, &index)?;
        assert_eq!(*x.dims(), self.dims().with(axis, picks.count));
        self.make_overwritable(op)?;
        let kernels = self.backend().kernels(op, [&x, &index])?;
        if x.is_empty() {
            return Ok(());
        }
        // SAFETY: `picks` checked every index, and `x` has the size that they imply. This array is dense, and nobody
        // else holds its memory.
        unsafe { kernels.scatter(&x, &picks, by, self) }
    }

    /// An element that is not in `0..len`, if this integer array has one.
    pub(crate) fn find_outside(&self, op: &'static str, len: usize) -> Result<Option<i64>> {
        self.require_values(op)?;
        let kernels = self.backend().primitives();
        let is_inside = |end: &i64| usize::try_from(*end).is_ok_and(|end| end < len);
        if self.is_empty()
            || kernels.known_bounds(self).is_some_and(|known| is_inside(known.start()) && is_inside(known.end()))
        {
            return Ok(None);
        }
        let extreme = |reduce_op| self.reduced(op, (0..self.dims().len()).collect(), reduce_op, Kind::I64);
        // Both are queued before either is read, so that a GPU is idle only once.
        let (least, most) = (extreme(ReduceOp::Min)?, extreme(ReduceOp::Max)?);
        let ends = [least.to_vec::<i64>(op)?[0], most.to_vec::<i64>(op)?[0]];
        if self.is_dense() {
            kernels.note_bounds(self, ends[0]..=ends[1]);
        }
        Ok(ends.into_iter().find(|end| !is_inside(end)))
    }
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
