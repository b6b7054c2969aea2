//! The row structure of a sparse matrix, checked once and then used for any number of products.
use super::launch;
use crate::device::{Array, Backend};
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::dims::Dims;

/// Compressed sparse rows, without the values: row `i` has the entries `starts[i]..starts[i + 1]`.
pub struct CompressedRows {
    /// Dense `i64`, one more than there are rows. It goes from 0 to the number of entries, and never falls.
    pub(in crate::device) starts: Array,
    /// Dense `i64`: the column of each entry, in `0..width`. Within a row they may repeat, in any order.
    pub(in crate::device) columns: Array,
    pub(in crate::device) width: usize,
}

impl CompressedRows {
    pub(crate) fn new(op: &'static str, on: &Backend, starts: &[i64], columns: &[i64], width: usize) -> Result<Self> {
        assert!(starts.first() == Some(&0) && starts.is_sorted() && starts.last() == Some(&(columns.len() as i64)));
        assert!(columns.iter().all(|&column| usize::try_from(column).is_ok_and(|column| column < width)));
        let vector = |data: &[i64]| Array::from_slice(op, on, &Dims::filled(1, data.len()), data);
        Ok(Self { starts: vector(starts)?, columns: vector(columns)?, width })
    }

    /// The matrix with these `values`, one per entry, times the matrix `x`. Both have one compute type.
    pub(crate) fn times(&self, op: &'static str, values: &Array, x: &Array) -> Result<Array> {
        let kind = x.kind();
        assert!(values.dims() == self.columns.dims() && x.dims().len() == 2 && x.dims()[0] == self.width);
        assert!(values.kind() == kind && kind == kind.compute());
        let dims = x.dims().with(0, self.starts.len() - 1);
        if values.is_empty() || dims.contains(&0) {
            return Array::full(op, values.backend(), &dims, kind, Number::Int(0));
        }
        let (values, x) = (values.dense_as(op, kind)?, x.dense_as(op, kind)?);
        // SAFETY: `new` checked the structure, and the sizes and types are checked above. There is an entry, so `x`
        // has a row. `out` is new.
        launch(op, [&values, &x, &self.starts, &self.columns], &dims, kind, |kernels, out| unsafe {
            kernels.sparse_matmul(self, &values, &x, out)
        })
    }
}
