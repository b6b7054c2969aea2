//! Vectors whose length follows a user's data. Where `Vec` would abort for want of memory, these give an error.
use crate::error::{Error, Result};

/// `Vec::with_capacity`, with an error in place of the abort.
pub(crate) fn with_capacity<X>(op: &'static str, len: usize) -> Result<Vec<X>> {
    let mut all = Vec::new();
    let refused = |_| Error::OutOfMemory { op, shape: vec![len], bytes: len.saturating_mul(size_of::<X>()) };
    all.try_reserve_exact(len).map_err(refused)?;
    Ok(all)
}

/// Collects `items`, of which there are at most `len`.
pub(crate) fn collect<X>(op: &'static str, len: usize, items: impl IntoIterator<Item = X>) -> Result<Vec<X>> {
    let mut all = with_capacity(op, len)?;
    all.extend(items);
    Ok(all)
}

/// Collects `items`, whose number is known.
pub(crate) fn listed<X>(op: &'static str, items: impl ExactSizeIterator<Item = X>) -> Result<Vec<X>> {
    collect(op, items.len(), items)
}

/// Collects `items`, or returns the first error among them.
pub(crate) fn try_listed<X>(op: &'static str, items: impl ExactSizeIterator<Item = Result<X>>) -> Result<Vec<X>> {
    let mut all = with_capacity(op, items.len())?;
    for item in items {
        all.push(item?);
    }
    Ok(all)
}

/// `len` copies of `item`.
pub(crate) fn filled<X: Clone>(op: &'static str, len: usize, item: X) -> Result<Vec<X>> {
    listed(op, std::iter::repeat_n(item, len))
}
