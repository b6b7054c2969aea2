//! Kernels that walk along one axis: running sums, sorting, softmax and argmax.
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

    /// `y[i] = self[i] * y[i - 1] + terms[i]` along `axis`, from `y[0] = terms[0]`. Both are `i64`, `f32` or `f64`.
    pub(crate) fn recurrence(&self, op: &'static str, terms: &Self, axis: usize) -> Result<Self> {
        assert!(matches!(self.kind(), Kind::I64 | Kind::F32 | Kind::F64) && self.dims() == terms.dims());
        let (a, b, around) =
            (self.dense_as(op, self.kind())?, terms.dense_as(op, self.kind())?, around(self.dims(), axis));
        // SAFETY: both and the new `out` are dense, of one size and one of those types.
        launch(op, [&a, &b], a.dims(), a.kind(), |kernels, out| unsafe { kernels.recurrence(&a, &b, around, out) })
    }

    /// Dense rows in a type that sorts alike and that the kernels take, and their length.
    fn sortable(&self, op: &'static str) -> Result<(Self, usize)> {
        let len = self.dims()[self.dims().len() - 1];
        let kind = match (self.kind().compute(), u32::try_from(len).is_ok()) {
            (Kind::F32, true) => Kind::F32,
            (Kind::U8 | Kind::I32, true) => Kind::I32,
            (Kind::F32 | Kind::F64, _) => Kind::F64,
            _ => Kind::I64,
        };
        Ok((self.dense_as(op, kind)?, len))
    }

    /// The first `count` positions along the last axis once it is stably sorted.
    pub(crate) fn argsort(&self, op: &'static str, count: usize, descending: bool) -> Result<Self> {
        let (x, len) = self.sortable(op)?;
        assert!(count <= len);
        let dims = x.dims().with(x.dims().len() - 1, count);
        // SAFETY: `x` is sortable, and the new `out` has a row of at most `len` for each of its own.
        launch(op, [&x], &dims, Kind::I64, |kernels, out| unsafe { kernels.argsort(&x, len, descending, out) })
    }

    /// Sorted along the last axis, if the device has a kernel for the values alone.
    pub(crate) fn sorted(&self, op: &'static str, descending: bool) -> Result<Option<Self>> {
        let ((x, len), mut has_kernel) = (self.sortable(op)?, true);
        // SAFETY: `x` is sortable, and the new `out` is like it. It is dropped unless it was written.
        let out = launch(op, [&x], x.dims(), x.kind(), |kernels, out| unsafe {
            kernels.sort(&x, len, descending, out).map(|is_written| has_kernel = is_written)
        })?;
        has_kernel.then(|| out.dense_as(op, self.kind())).transpose()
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
