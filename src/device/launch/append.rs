//! A buffer that grows at its end while views of its start are in use.
use crate::device::{Array, Source};
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::dims::Dims;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Rows `[.., len, width]`, with capacity for more. Each row is written once, before any view shows it, so all views
/// share the memory and none ever changes. Clones share it too, and only the first to append a row may do so.
#[derive(Clone)]
pub(crate) struct AppendBuffer {
    /// `[.., capacity, width]`. The row axis is outermost in memory, so all that is unwritten lies past every view.
    whole: Array,
    /// The rows that any holder has written, or is writing.
    claimed: Arc<AtomicUsize>,
}

impl AppendBuffer {
    /// A buffer of `capacity` rows that starts with a copy of `first`, and a view of that copy.
    pub(crate) fn new(op: &'static str, first: &Array, capacity: usize) -> Result<(Self, Array)> {
        let axis = first.dims().len() - 2;
        let order: Dims = [axis].into_iter().chain(0..axis).chain([axis + 1]).collect();
        let dims = first.dims().with(axis, capacity);
        let stored = order.iter().map(|&axis| dims[axis]).collect();
        let stored = Array::full(op, first.backend(), &stored, first.kind(), Number::Int(0))?;
        let buffer = Self { whole: stored.view(stored.layout().permuted(&order.inverse())), claimed: Arc::default() };
        let copy = buffer.write(op, 0, first)?.expect("nobody else has claimed a row");
        Ok((buffer, copy))
    }

    /// Whether `old` is a view of all the rows that are written, and `count` more fit.
    pub(crate) fn can_extend(&self, old: &Array, count: usize) -> bool {
        let (len, own, its) = (self.claimed.load(Relaxed), self.whole.layout(), old.layout());
        let has_layout =
            || (0..own.dims.len()).all(|axis| its.dims[axis] < 2 || its.strides[axis] == own.strides[axis]);
        old.shares_buffer_with(&self.whole)
            && (its.dims, its.offset) == (own.dims.with(self.axis(), len), own.offset)
            && has_layout()
            && count <= own.dims[self.axis()] - len
    }

    /// A view of `old` and then `new`, which has the same sizes on the other axes. `None` unless it
    /// [can extend](Self::can_extend) `old`.
    pub(crate) fn extended(&self, op: &'static str, old: &Array, new: &Array) -> Result<Option<Array>> {
        let axis = new.dims().len() - 2;
        if self.can_extend(old, new.dims()[axis]) { self.write(op, old.dims()[axis], new) } else { Ok(None) }
    }

    /// Writes `new` after the first `len` rows and gives a view of them all, unless a later row has been claimed.
    fn write(&self, op: &'static str, len: usize, new: &Array) -> Result<Option<Array>> {
        let (dims, axis) = (self.whole.dims(), self.axis());
        let count = new.dims()[axis];
        assert!(dims.with(axis, count) == *new.dims() && len + count <= dims[axis]);
        if self.claimed.compare_exchange(len, len + count, Relaxed, Relaxed).is_err() {
            return Ok(None);
        }
        let rows = |start, count| self.whole.view(self.whole.layout().sliced(axis, start, count, 1));
        // SAFETY: only this call has claimed these rows. No view shows them yet, so `new` does not. They are a slice
        // of a permuted dense array, and so have distinct addresses.
        unsafe { rows(len, count).assign(op, Source::Array(new))? };
        Ok(Some(rows(0, len + count)))
    }

    fn axis(&self) -> usize {
        self.whole.dims().len() - 2
    }
}
