//! A per-thread free list of small host arrays. A new array reuses the header, the buffer and the device handle of a
//! dropped one, and so costs no allocation, lock or atomic write.
use super::View;
use std::cell::RefCell;
use std::sync::Arc;

/// With [`MAX_ARRAYS`], it bounds what a thread keeps to 1 MiB.
pub(super) const MAX_BYTES: usize = 32 << 10;
const MAX_ARRAYS: usize = 32;

thread_local! {
    /// Roughly oldest first. Nothing else holds any of them.
    static KEPT: RefCell<Vec<Arc<View>>> = const { RefCell::new(Vec::new()) };
}

/// `view` has no other holder. A thread that is ending frees it instead.
#[inline]
pub(super) fn keep(view: Arc<View>) {
    _ = KEPT.try_with(|kept| {
        let mut kept = kept.borrow_mut();
        if kept.len() == MAX_ARRAYS {
            kept.drain(..MAX_ARRAYS / 4);
        }
        kept.push(view);
    });
}

/// The newest that fits, since it is the likeliest to be in a cache.
#[inline(always)]
pub(super) fn take(fits: impl Fn(&View) -> bool) -> Option<Arc<View>> {
    let newest = |kept: &RefCell<Vec<Arc<View>>>| {
        let mut kept = kept.borrow_mut();
        kept.iter().rposition(|view| fits(view)).map(|at| kept.swap_remove(at))
    };
    KEPT.try_with(newest).ok().flatten()
}

pub(crate) fn free() {
    _ = KEPT.try_with(RefCell::take);
}
