//! Vectors whose length follows a user's data. Where `Vec` would abort for want of memory, these give an error.
use crate::error::{Error, Result};

/// An empty vector that takes `len` items without growing.
pub(crate) fn room<X>(op: &'static str, len: usize) -> Result<Vec<X>> {
    let mut all = Vec::new();
    let refused = |_| Error::OutOfMemory { op, shape: vec![len], bytes: len.saturating_mul(size_of::<X>()) };
    all.try_reserve_exact(len).map_err(refused)?;
    Ok(all)
}

/// The vector of `items`, of which there are at most `len`.
pub(crate) fn collect<X>(op: &'static str, len: usize, items: impl IntoIterator<Item = X>) -> Result<Vec<X>> {
    let mut all = room(op, len)?;
    all.extend(items);
    Ok(all)
}

/// The vector of `items`.
pub(crate) fn listed<X>(op: &'static str, items: impl ExactSizeIterator<Item = X>) -> Result<Vec<X>> {
    collect(op, items.len(), items)
}

/// The vector of `items`, or the first error among them.
pub(crate) fn try_listed<X>(op: &'static str, items: impl ExactSizeIterator<Item = Result<X>>) -> Result<Vec<X>> {
    let mut all = room(op, items.len())?;
    for item in items {
        all.push(item?);
    }
    Ok(all)
}

/// `len` copies of `item`.
pub(crate) fn filled<X: Clone>(op: &'static str, len: usize, item: X) -> Result<Vec<X>> {
    listed(op, std::iter::repeat_n(item, len))
}
