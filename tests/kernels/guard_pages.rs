//! Every allocation ends at a page that faults, so no kernel can read or write past a buffer unseen. Valgrind checks
//! that too, but cannot run AVX-512.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]
use std::alloc::{GlobalAlloc, Layout, System};

struct Guarded;

/// A multiple of every page size that Linux uses.
const PAGE: usize = 64 << 10;

/// The bytes that may be touched, and where the allocation starts in them. The smallest hold no tensor's elements.
fn mapping(layout: Layout) -> Option<(usize, usize)> {
    let size = layout.pad_to_align().size();
    (size > 64 && layout.align() <= 64).then(|| (size.next_multiple_of(PAGE), size.next_multiple_of(PAGE) - size))
}

// SAFETY: each allocation is the system's, or the aligned end of a mapping of its own.
unsafe impl GlobalAlloc for Guarded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is this method's own, and the pages that are opened lie within the new mapping.
        unsafe {
            let Some((open, start)) = mapping(layout) else { return System.alloc(layout) };
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let pages = libc::mmap(std::ptr::null_mut(), open + PAGE, libc::PROT_NONE, flags, -1, 0);
            if pages == libc::MAP_FAILED || libc::mprotect(pages, open, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return std::ptr::null_mut();
            }
            pages.cast::<u8>().add(start)
        }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made the same choice for this layout.
        unsafe {
            match mapping(layout) {
                Some((open, start)) => drop(libc::munmap(address.sub(start).cast(), open + PAGE)),
                None => System.dealloc(address, layout),
            }
        }
    }
}

#[global_allocator]
static ALLOCATOR: Guarded = Guarded;
