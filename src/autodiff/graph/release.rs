//! Freeing a graph of any depth on a stack of bounded size.
//!
//! Dropping a node drops its operands, and any tensors that a user's closure in its rule holds. Recursion is the
//! fastest way, so it is used up to `MAX_DEPTH`. Deeper nodes go to a queue, which the call at that depth empties.
use super::node::Node;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;

const MAX_DEPTH: usize = 16;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// It has no destructor, so that it can still be used by a tensor that is dropped as its thread ends.
    static WAITING: RefCell<ManuallyDrop<Vec<Arc<Node>>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// Drops a reference to `node`.
#[inline(never)]
pub(super) fn release(node: Arc<Node>) {
    if Arc::strong_count(&node) > 1 {
        return;
    }
    let depth = DEPTH.get();
    if depth > MAX_DEPTH {
        return WAITING.with_borrow_mut(|waiting| waiting.push(node));
    }
    DEPTH.set(depth + 1);
    let _restore = RestoreDepth(depth);
    drop(node);
    if depth == MAX_DEPTH {
        while let Some(node) = WAITING.with_borrow_mut(|waiting| waiting.pop()) {
            drop(node);
        }
        WAITING.with_borrow_mut(|waiting| waiting.shrink_to_fit());
    }
}

/// Restores `DEPTH` even if the destructor of something in a user's closure panics.
struct RestoreDepth(usize);

impl Drop for RestoreDepth {
    #[inline]
    fn drop(&mut self) {
        DEPTH.set(self.0);
    }
}
