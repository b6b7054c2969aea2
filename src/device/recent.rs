//! The small host arrays that a thread dropped last. A new one takes over such an array whole, with its header, its
//! buffer and its hold on the device, and so costs no allocation, lock or atomic write.
use super::array::View;
use std::cell::RefCell;
use std::sync::Arc;

/// With [`MAX_ARRAYS`], it bounds what a thread keeps to 1 MiB.
pub(super) const MAX_BYTES: usize = 32 << 10;
const MAX_ARRAYS: usize = 32;

/// What two arrays must have in common for one to stand in for the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Fit {
    pub(super) backend: usize,
    /// Those of the buffer; 0 if the elements are inline.
    pub(super) bytes: usize,
}

thread_local! {
    /// Roughly oldest first. Nothing else holds any of them.
    static KEPT: RefCell<Vec<(Fit, Arc<View>)>> = const { RefCell::new(Vec::new()) };
}

/// `view` has no other holder. A thread that is ending frees it instead.
#[inline]
pub(super) fn keep(fit: Fit, view: Arc<View>) {
    _ = KEPT.try_with(|kept| {
        let mut kept = kept.borrow_mut();
        if kept.len() == MAX_ARRAYS {
            kept.drain(..MAX_ARRAYS / 4);
        }
        kept.push((fit, view));
    });
}

/// The newest that fits, since it is the likeliest to be in a cache.
#[inline]
pub(super) fn take(fit: Fit) -> Option<Arc<View>> {
    let newest =
        |kept: &mut Vec<(Fit, _)>| kept.iter().rposition(|each| each.0 == fit).map(|at| kept.swap_remove(at).1);
    KEPT.try_with(|kept| newest(&mut kept.borrow_mut())).ok().flatten()
}

pub(super) fn free() {
    _ = KEPT.try_with(RefCell::take);
}
