//! The warning for a write to a temporary view, as in `z.slice(..).assign(..)`.
//!
//! A write never shows through a view, so that changes a copy and drops it. No lint can see this, since Rust lets any
//! temporary be borrowed mutably. So the copy itself notices that nothing has used it.
use super::{Array, Memory};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) struct Unread {
    owner: Array,
    op: &'static str,
    is_read: AtomicBool,
}

impl Unread {
    /// Every use of an array asks for its owner, or for that one's device.
    #[cold]
    pub(super) fn owner(&self) -> &Array {
        self.is_read.store(true, Relaxed);
        &self.owner
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if !*self.is_read.get_mut() && !std::thread::panicking() {
            _ = writeln!(
                std::io::stderr(),
                "warning: {} wrote to a view of shape {:?}, which was then dropped unread. A write never shows through a \
                 view; to change a part of a tensor, call `assign` on the tensor itself",
                self.op,
                self.owner.dims(),
            );
        }
    }
}

impl Array {
    /// Whether it shows the memory of a tensor that is still there, which a writer might mean to change.
    #[inline]
    pub(crate) fn is_view_of_another(&self) -> bool {
        matches!(&self.0.memory, Memory::Of(owner, _) if Arc::strong_count(&owner.0) > 1)
    }

    /// For the copy that took the place of [such a view](Self::is_view_of_another) when `op` wrote to it.
    #[cold]
    pub(crate) fn warn_unless_read(&mut self, op: &'static str) {
        if matches!(self.0.memory, Memory::Own { .. }) && !self.is_empty() {
            let unread = Unread { owner: self.clone(), op, is_read: AtomicBool::new(false) };
            *self = self.sharing(*self.layout(), Memory::Unread(Box::new(unread)));
        }
    }
}
