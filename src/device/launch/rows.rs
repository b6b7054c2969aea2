//! Kernels that walk along one axis: running sums, softmax and argmax.
use super::{around, launch};
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;

impl Array {
    /// Running sums, in the compute type of `kind`.
    pub(crate) fn cumsum(&self, op: &'static str, axis: usize, kind: Kind) -> Result<Self> {
        let (x, around) = (self.dense_as(op, kind.compute())?, around(self.dims(), axis));
        // SAFETY: `x` and the new `out` are dense, of one size and one compute type.
        launch(op, [&x], x.dims(), x.kind(), |kernels, out| unsafe { kernels.cumsum(&x, around, out) })
    }

    /// The softmax along the last axis, in the compute type.
    pub(crate) fn softmax(&self, op: &'static str, log: bool) -> Result<Self> {
        assert!(self.kind().is_float());
        let x = self.dense_as(op, self.kind().compute())?;
        let len = x.dims()[x.dims().len() - 1];
        // SAFETY: `x` and the new `out` are dense rows of `len`, of one float compute type.
        launch(op, [&x], x.dims(), x.kind(), |kernels, out| unsafe { kernels.softmax(&x, len, log, out) })
    }

    /// The argmax or argmin along the last axis, which is not empty and is removed.
    pub(crate) fn arg_extreme(&self, op: &'static str, extreme: ReduceOp) -> Result<Self> {
        let x = self.dense_as(op, self.kind().compute())?;
        let (&len, rows) = x.dims().split_last().expect("there is a last axis");
        assert!(len > 0 && extreme != ReduceOp::Sum);
        // SAFETY: `x` is dense rows of `len` in a compute type, and the new `out` has an `i64` per row.
        launch(op, [&x], &rows.into(), Kind::I64, |kernels, out| unsafe { kernels.arg_extreme(&x, len, extreme, out) })
    }
}
