//! Comparing sparse tensors, entry by entry as they are stored.
use super::Coo;
use super::entries::Entries;
use crate::autodiff::Because;
use crate::device::Device;
use crate::dtype::Dtype;
use crate::shape::Shape;
use crate::tape::Tape;
use crate::testing::{Close, Difference, NotClose, Tolerance};

const OP: &str = "assert_close";

/// Compares the shapes, then the numbers of stored entries, then the indices exactly, then the values.
#[doc = example!(
    "use shapewise::testing::{assert_close, check_close};"
    ""
    "let a = Coo::from_entries(&dev, &[([1], 2.0), ([1], 3.0)], (2,));"
    "let b = Coo::from_entries(&dev, &[([1], 5.0)], (2,));"
    "assert!(check_close(&a, &b).unwrap_err().close_once_coalesced());"
    "assert_close!(a.coalesce(), b);"
)]
impl<S: Shape, R: Shape, E: Dtype, D: Device, C: Device, T: Tape, U: Tape> Close<Coo<R, E, C, U>> for Coo<S, E, D, T> {
    fn compare(&self, expected: &Coo<R, E, C, U>, tolerance: Tolerance) -> Result<(), NotClose> {
        self.entries.compare(&expected.entries, tolerance)
    }
}

impl Entries {
    fn compare(&self, expected: &Self, tolerance: Tolerance) -> Result<(), NotClose> {
        let Some(difference) = self.difference(expected, tolerance)? else { return Ok(()) };
        if matches!(difference, Difference::Shape { .. }) {
            return Err(difference.into());
        }
        let [actual, expected] = [self, expected].map(|side| side.coalesced_as(OP, side.values.kind()));
        Err(NotClose::from(difference).once_coalesced(actual?.difference(&expected?, tolerance)?.is_none()))
    }

    fn difference(&self, other: &Self, tolerance: Tolerance) -> crate::Result<Option<Difference>> {
        if self.dims() != other.dims() {
            return Ok(Some(Difference::Shape { actual: self.dims().to_vec(), expected: other.dims().to_vec() }));
        }
        if self.pattern.nnz() != other.pattern.nnz() {
            return Ok(Some(Difference::Nnz { actual: self.pattern.nnz(), expected: other.pattern.nnz() }));
        }
        let (a, b) = (self.pattern.host(OP)?, other.pattern.host(OP)?);
        let mut moved = (0..a.len).filter(|&entry| a.compare(entry, &b, entry, 0..a.rank).is_ne());
        if let Some(entry) = moved.next() {
            let (actual, expected) = (a.position(entry), b.position(entry));
            let (differing, total) = (1 + moved.count(), a.len);
            return Ok(Some(Difference::Indices { differing, total, entry, actual, expected }));
        }
        let [actual, expected] = [self, other].map(|side| side.values.array(Because::ReadOut));
        Ok(tolerance.elements(actual, expected, &|entry| a.position(entry))?.map(Difference::Values))
    }
}
