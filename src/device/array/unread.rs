//! The warning for `+=` on a view whose result is never used, as in `for mut row in x.iter_over(..) { row += 1.0 }`.
//!
//! A write never shows through a view, so that changes a copy and drops it. The copy itself notices that nothing used
//! it.
use super::{Array, Memory};
use std::io::Write;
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
    /// Makes this array print the warning if it is dropped unused. It is the copy that `op` made when it wrote to a
    /// view.
    #[cold]
    pub(crate) fn warn_unless_read(&mut self, op: &'static str) {
        if matches!(self.0.memory, Memory::Own { .. } | Memory::Of(_, None))
            && !self.is_empty()
            && !self.is_placeholder()
        {
            let unread = Unread { owner: self.owner().clone(), op, is_read: AtomicBool::new(false) };
            *self = self.owner().sharing(*self.layout(), Memory::Unread(Box::new(unread)));
        }
    }
}
