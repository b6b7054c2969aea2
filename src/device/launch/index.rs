//! Reading and combining at indexed positions. Every index is checked first.
use super::{around, launch};
use crate::device::primitives::Picks;
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::shape::dims::Dims;

impl Array {
    /// Picks along `axis` by `index`, which is a vector, or shaped like this array except along `axis`.
    pub(crate) fn gather(&self, op: &'static str, axis: usize, index: &Self) -> Result<Self> {
        let (table, index) = (self.dense_as(op, self.kind())?, index.dense_as(op, Kind::I64)?);
        let picks = picks(op, self.dims(), axis, &index)?;
        let dims = self.dims().with(axis, picks.count);
        // SAFETY: `picks` checked every index, so the table is not empty unless `out` is. Both are dense.
        launch(op, [&table, &index], &dims, self.kind(), |kernels, out| unsafe { kernels.gather(&table, &picks, out) })
    }

    /// Combines `x` with the elements that [`gather`](Self::gather) would have taken, by their sum or maximum. It costs
    /// `x` alone if nobody else holds this array and it has a compute type.
    pub(crate) fn scatter(
        &mut self,
        op: &'static str,
        axis: usize,
        index: &Self,
        x: &Self,
        by: ReduceOp,
    ) -> Result<()> {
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
        unsafe {
            match by {
                ReduceOp::Sum => kernels.scatter_add(&x, &picks, self),
                ReduceOp::Max => kernels.scatter_max(&x, &picks, self),
                ReduceOp::Min => unreachable!("no op scatters by the minimum"),
            }
        }
    }

    /// An element that is not in `0..len`, if this integer array has one.
    pub(crate) fn find_outside(&self, op: &'static str, len: usize) -> Result<Option<i64>> {
        let (kernels, is_inside) =
            (self.backend().primitives(), |end: &i64| usize::try_from(*end).is_ok_and(|end| end < len));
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
