//! Dense matrix products.
use super::launch;
use crate::device::Array;
use crate::dtype::Number;
use crate::error::Result;

impl Array {
    /// `[batch.., m, k]` times `[batch.., k, n]`, both of one compute type.
    pub(crate) fn matmul(&self, op: &'static str, rhs: &Self) -> Result<Self> {
        let (a, b, kind, rank) = (self.dims(), rhs.dims(), self.kind(), self.dims().len());
        assert!(b.len() == rank && a[..rank - 2] == b[..rank - 2] && a[rank - 1] == b[rank - 2]);
        assert!(kind == rhs.kind() && kind == kind.compute());
        let dims = a.with(rank - 1, b[rank - 1]);
        if a[rank - 1] == 0 {
            return Self::full(op, self.backend(), &dims, kind, Number::Int(0));
        }
        // SAFETY: sizes and types are checked above, none of `m`, `k` and `n` is 0, and `out` is new.
        launch(op, [self, rhs], &dims, kind, |kernels, out| unsafe { kernels.matmul(self, rhs, out) })
    }
}
