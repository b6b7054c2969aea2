//! Decides when a small slice is a copy instead of a view.
//!
//! A view holds its whole buffer. While it lives, a write to that buffer must copy all of it first, and a graph that
//! saved it keeps all of it. In a loop, the first is quadratic in time and the second in memory. A copy of the part
//! cures both, but is wasted on a buffer that stays as it is. So between two writes, only a fraction of a buffer is
//! copied.
use super::{Array, Memory};
use crate::dtype::Kind;
use crate::error::Result;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// The counters behind that decision, kept by the owner of a buffer.
#[derive(Default)]
pub(super) struct Parts {
    /// The elements that have been copied in place of being viewed, since the last write.
    copied: AtomicUsize,
    /// Whether a copy-on-write made this buffer, which suggests that more writes will follow.
    is_rewritten: AtomicBool,
}

impl Array {
    /// How many elements count as a small part of a buffer of `len`.
    #[inline]
    pub(crate) fn small_part(len: usize, kind: Kind) -> usize {
        /// A smaller buffer costs little more to copy or to keep than a view does.
        const MIN_BYTES: usize = 1024;
        if len * kind.size() < MIN_BYTES { 0 } else { len / 8 }
    }

    /// Lets `write` change a part of this array, which copies the whole first if it is shared.
    #[inline]
    pub(crate) fn write_with(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.address();
        write(self)?;
        let parts = &self.owner().0.parts;
        parts.copied.store(0, Relaxed);
        if self.address() != before {
            parts.is_rewritten.store(true, Relaxed);
        }
        Ok(())
    }

    /// Returns this new slice, or a copy of it if keeping the view would make the next write copy the whole buffer.
    pub(crate) fn copied_if_buffer_is_rewritten(self) -> Self {
        if self.owner().0.parts.is_rewritten.load(Relaxed) { self.small_copy().unwrap_or(self) } else { self }
    }

    /// The array that autodiff should save for the backward pass. Only a dense view is copied: other strides could
    /// change the order of a sum, and a gradient must not depend on how often its buffer was viewed before.
    #[inline]
    pub(crate) fn saved(&self) -> Self {
        let is_dense_view = matches!(self.0.memory, Memory::Of(..)) && self.is_dense();
        is_dense_view.then(|| self.small_copy()).flatten().unwrap_or_else(|| self.clone())
    }

    /// `None` also if there is no memory for it, since the view will do.
    fn small_copy(&self) -> Option<Self> {
        let owner = self.owner();
        if owner.is_placeholder() || self.is_empty() {
            return None;
        }
        let limit = Self::small_part(owner.len(), owner.kind());
        let count = |copied: usize| copied.checked_add(self.len()).filter(|&total| total <= limit);
        owner.0.parts.copied.fetch_update(Relaxed, Relaxed, count).ok()?;
        self.copied_as("slice", self.kind()).ok()
    }
}
