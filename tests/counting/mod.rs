//! An allocator that counts. The static counts are those of the whole process.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]
#![allow(dead_code, reason = "each test program uses some of the counts")]
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub static LIVE: AtomicUsize = AtomicUsize::new(0);
pub static PEAK: AtomicUsize = AtomicUsize::new(0);
/// Allocations of 1 MiB or more.
pub static LARGE: AtomicUsize = AtomicUsize::new(0);

pub static ALL: AtomicUsize = AtomicUsize::new(0);

thread_local!(static ON_THIS_THREAD: Cell<usize> = const { Cell::new(0) });
thread_local!(static BYTES_ON_THIS_THREAD: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        ALL.fetch_add(1, Relaxed);
        ON_THIS_THREAD.set(ON_THIS_THREAD.get() + 1);
        BYTES_ON_THIS_THREAD.set(BYTES_ON_THIS_THREAD.get().wrapping_add(layout.size()));
        LARGE.fetch_add(usize::from(layout.size() >= 1 << 20), Relaxed);
        // SAFETY: the contract is this method's own.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the contract is this method's own.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn large_allocations<R>(run: impl FnOnce() -> R) -> (usize, R) {
    let before = LARGE.load(Relaxed);
    let result = run();
    (LARGE.load(Relaxed) - before, result)
}

pub fn allocations_on_this_thread(run: impl FnOnce()) -> usize {
    let before = ON_THIS_THREAD.get();
    run();
    ON_THIS_THREAD.get() - before
}

pub fn bytes_on_this_thread(run: impl FnOnce()) -> usize {
    let before = BYTES_ON_THIS_THREAD.get();
    run();
    BYTES_ON_THIS_THREAD.get().wrapping_sub(before)
}

pub fn peak_growth(run: impl FnOnce()) -> usize {
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    run();
    PEAK.load(Relaxed) - before
}
