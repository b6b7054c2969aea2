//! Buffers. Fresh pages cost several times the arithmetic on them, so large buffers are kept for reuse.
use crate::error::{Error, Result};
use std::alloc::{self, Layout};
use std::collections::{BTreeSet, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Below this the allocator's own caches are faster than the pool's lock.
const POOLED_FROM: usize = 2 << 10;
const HUGE_PAGE: usize = 2 << 20;
const MAX_STAGGER: usize = 4 << 10;
/// Bounds the search for a free buffer.
const MAX_POOLED_BUFFERS: usize = 1024;
const FIRST_ALLOWANCE: usize = 8 << 20;

struct Pool {
    /// Oldest first.
    free: VecDeque<Allocation>,
    bytes: usize,
    limit: usize,
    /// The bytes that the pool keeps even while the program asks for other sizes.
    allowance: usize,
    /// The sizes of the buffers that the pool has evicted.
    displaced: BTreeSet<usize>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    free: VecDeque::new(),
    bytes: 0,
    limit: 1 << 30,
    allowance: FIRST_ALLOWANCE,
    displaced: BTreeSet::new(),
});

struct Allocation(NonNull<u8>, Layout);

// SAFETY: an `Allocation` is memory that nobody uses, from the global allocator.
unsafe impl Send for Allocation {}

fn pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// Frees the oldest buffer, and returns its size in bytes.
    fn free_oldest(&mut self) -> usize {
        let Allocation(address, layout) = self.free.pop_front().expect("the pool holds a buffer");
        self.bytes -= layout.size();
        // SAFETY: it was allocated with this layout, and the pool was its only holder.
        unsafe {
            #[cfg(all(target_os = "linux", not(miri)))]
            discard_pages(address, layout.size());
            alloc::dealloc(address.as_ptr(), layout);
        }
        layout.size()
    }

    fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes || self.free.len() > MAX_POOLED_BUFFERS {
            self.free_oldest();
        }
    }

    /// A new buffer displaces old ones, or a growing tensor would leave one of every size behind. A program that asks
    /// for a displaced size again is probably in a loop, so the allowance grows by that size.
    #[cold]
    fn evict_for(&mut self, size: usize) {
        if self.displaced.contains(&size) {
            self.allowance = self.allowance.saturating_add(size);
        }
        let kept = self.bytes.saturating_sub(size).max(self.allowance);
        while self.bytes > kept {
            let size = self.free_oldest();
            self.displaced.insert(size);
        }
    }
}

/// Returns a buffer's pages to the system. The allocator would keep them, and never again use a gap that is too small
/// for the next buffer.
/// # Safety
/// The memory is the caller's, and nothing reads its contents again.
#[cfg(all(target_os = "linux", not(miri)))]
unsafe fn discard_pages(address: NonNull<u8>, bytes: usize) {
    const LARGEST_PAGE: usize = 64 << 10;
    let skipped = address.addr().get().wrapping_neg() % LARGEST_PAGE;
    let len = bytes.saturating_sub(skipped) / LARGEST_PAGE * LARGEST_PAGE;
    if len > 0 {
        // SAFETY: the range is whole pages within that memory.
        unsafe { libc::madvise(address.add(skipped).as_ptr().cast(), len, libc::MADV_DONTNEED) };
    }
}

/// Pooled sizes are rounded up by at most a sixteenth, so that near sizes share buffers.
#[inline]
fn layout_for(bytes: usize) -> Option<Layout> {
    if bytes < POOLED_FROM {
        return Layout::from_size_align(bytes.max(8), 8).ok();
    }
    let size = bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 4))?;
    if bytes < HUGE_PAGE {
        Layout::from_size_align(size, 64).ok()
    } else {
        Layout::from_size_align(size.checked_add(MAX_STAGGER)?, HUGE_PAGE).ok()
    }
}

#[inline]
pub(super) fn allocate(bytes: usize) -> Option<NonNull<u8>> {
    if bytes < HUGE_PAGE {
        return allocate_aligned(bytes);
    }
    // Huge pages would put the same element of every operand in the same cache set.
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let stagger = NEXT.fetch_add(5 * 64, Relaxed) % MAX_STAGGER;
    // SAFETY: the buffer is longer by more than the stagger.
    allocate_aligned(bytes).map(|start| unsafe { start.add(stagger) })
}

#[inline]
fn allocate_aligned(bytes: usize) -> Option<NonNull<u8>> {
    let layout = layout_for(bytes)?;
    // SAFETY: the size is not 0.
    let fresh = || NonNull::new(unsafe { alloc::alloc(layout) });
    if bytes < POOLED_FROM {
        return fresh();
    }
    {
        let mut pool = pool();
        // The newest is the likeliest to be in a cache.
        if let Some(newest) = pool.free.iter().rposition(|free| free.1 == layout) {
            pool.bytes -= layout.size();
            return pool.free.remove(newest).map(|free| free.0);
        }
        pool.evict_for(layout.size());
    }
    let address = fresh().or_else(|| {
        empty_pool();
        fresh()
    })?;
    #[cfg(all(target_os = "linux", not(miri)))]
    if layout.align() == HUGE_PAGE {
        // SAFETY: the range is ours and starts on a page. This is advice only: the contents stay, and failure is
        // harmless.
        unsafe { libc::madvise(address.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE) };
    }
    Some(address)
}

/// # Safety
/// `address` came from `allocate(bytes)`, and nothing uses it again.
#[inline]
pub(super) unsafe fn release(address: NonNull<u8>, bytes: usize) {
    // SAFETY: `allocate` moved a huge buffer on from the start of its page.
    let address = if bytes < HUGE_PAGE { address } else { unsafe { address.sub(address.addr().get() % MAX_STAGGER) } };
    let layout = layout_for(bytes).expect("it was allocated with this layout");
    if bytes >= POOLED_FROM {
        let mut pool = pool();
        let limit = pool.limit;
        if layout.size() <= limit {
            pool.bytes += layout.size();
            pool.free.push_back(Allocation(address, layout));
            return pool.shrink_to(limit);
        }
    }
    // SAFETY: `allocate` used this same layout.
    unsafe { alloc::dealloc(address.as_ptr(), layout) }
}

pub(super) fn set_limit(bytes: usize) {
    let mut pool = pool();
    pool.limit = bytes;
    pool.shrink_to(bytes);
}

pub(super) fn pooled_bytes() -> usize {
    pool().bytes
}

pub(super) fn empty_pool() {
    pool().shrink_to(0);
}

/// Uninitialized working memory of one kernel call.
pub(super) struct Scratch {
    address: NonNull<u8>,
    bytes: usize,
}

impl Scratch {
    pub(super) fn new(bytes: usize) -> Result<Self> {
        let address = allocate(bytes).ok_or_else(|| Error::OutOfMemory { op: "scratch", shape: vec![bytes], bytes })?;
        Ok(Self { address, bytes })
    }

    pub(super) fn address(&self) -> *mut u8 {
        self.address.as_ptr()
    }

    /// The first cache line that begins within it. Ask for a line more than is needed.
    pub(super) fn aligned(&self) -> *mut u8 {
        self.address().wrapping_add(self.address().addr().wrapping_neg() % 64)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and the pointers that `address` gave do not outlive it.
        unsafe { release(self.address, self.bytes) }
    }
}
