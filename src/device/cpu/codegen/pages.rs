//! Executable memory. Pages are written first and then made executable, and are never both.
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether the system has refused to make pages executable, as SELinux and hardened runtimes may. It is not asked again.
static IS_REFUSED: AtomicBool = AtomicBool::new(false);

pub(super) fn are_refused() -> bool {
    IS_REFUSED.load(Relaxed)
}

pub(super) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the pages never change after `new`, and any thread may unmap them.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// `None` if the system has no such memory to give.
    pub(super) fn new(code: &[u8]) -> Option<Self> {
        let pages = system::map(code.len()).map(|start| Self { start, len: code.len() });
        // SAFETY: the pages are new, writable and as long as the code.
        let pages = pages.filter(|Self { start, len }| unsafe {
            start.as_ptr().copy_from_nonoverlapping(code.as_ptr(), *len);
            system::make_executable(*start, *len)
        });
        // Memory that is short now may be there later.
        if pages.is_none() && std::io::Error::last_os_error().kind() != std::io::ErrorKind::OutOfMemory {
            IS_REFUSED.store(true, Relaxed);
        }
        pages
    }

    /// The first instruction, which the calling thread may then run.
    #[inline]
    pub(super) fn start(&self) -> *const u8 {
        // Another core may have written the code, so this one must drop any instructions that it has fetched ahead.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a barrier touches no memory and no register.
        unsafe {
            std::arch::asm!("isb", options(nostack, preserves_flags));
        }
        self.start.as_ptr()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `map` gave these pages, and whoever runs their code borrows `self`.
        unsafe { system::unmap(self.start, self.len) }
    }
}

#[cfg(unix)]
mod system {
    use std::ptr::{NonNull, null_mut};

    pub(super) fn map(len: usize) -> Option<NonNull<u8>> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // With this flag a hardened runtime refuses the mapping. Without it, it may end the process at the first jump.
        #[cfg(target_vendor = "apple")]
        let flags = flags | libc::MAP_JIT;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
    }

    /// # Safety
    /// `map` gave these pages.
    pub(super) unsafe fn make_executable(start: NonNull<u8>, len: usize) -> bool {
        // SAFETY: the caller upholds the contract.
        unsafe {
            let is_executable = libc::mprotect(start.as_ptr().cast(), len, libc::PROT_READ | libc::PROT_EXEC) == 0;
            #[cfg(target_arch = "aarch64")]
            flush_instruction_cache(start.as_ptr(), len);
            is_executable
        }
    }

    /// # Safety
    /// The bytes are readable.
    #[cfg(target_arch = "aarch64")]
    unsafe fn flush_instruction_cache(start: *mut u8, len: usize) {
        unsafe extern "C" {
            #[cfg(target_vendor = "apple")]
            fn sys_icache_invalidate(start: *mut u8, len: usize);
            #[cfg(not(target_vendor = "apple"))]
            fn __clear_cache(start: *mut u8, end: *mut u8);
        }
        // SAFETY: the caller upholds the contract.
        unsafe {
            #[cfg(target_vendor = "apple")]
            sys_icache_invalidate(start, len);
            #[cfg(not(target_vendor = "apple"))]
            __clear_cache(start, start.add(len));
        }
    }

    /// # Safety
    /// `map` gave these pages, and nothing uses them any more.
    pub(super) unsafe fn unmap(start: NonNull<u8>, len: usize) {
        // SAFETY: the caller upholds the contract.
        unsafe { libc::munmap(start.as_ptr().cast(), len) };
    }
}

#[cfg(windows)]
mod system {
    use std::ptr::{NonNull, null_mut};

    const MEM_COMMIT_AND_RESERVE: u32 = 0x3000;
    const MEM_RELEASE: u32 = 0x8000;
    const PAGE_READWRITE: u32 = 0x04;
    const PAGE_EXECUTE_READ: u32 = 0x20;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn VirtualAlloc(address: *mut u8, len: usize, kind: u32, protection: u32) -> *mut u8;
        fn VirtualProtect(address: *mut u8, len: usize, protection: u32, old: *mut u32) -> i32;
        fn VirtualFree(address: *mut u8, len: usize, kind: u32) -> i32;
        fn GetCurrentProcess() -> *mut u8;
        fn FlushInstructionCache(process: *mut u8, address: *const u8, len: usize) -> i32;
    }

    pub(super) fn map(len: usize) -> Option<NonNull<u8>> {
        // SAFETY: a new allocation overlaps nothing.
        NonNull::new(unsafe { VirtualAlloc(null_mut(), len, MEM_COMMIT_AND_RESERVE, PAGE_READWRITE) })
    }

    /// # Safety
    /// `map` gave these pages.
    pub(super) unsafe fn make_executable(start: NonNull<u8>, len: usize) -> bool {
        // SAFETY: the caller upholds the contract.
        unsafe {
            VirtualProtect(start.as_ptr(), len, PAGE_EXECUTE_READ, &mut 0) != 0
                && FlushInstructionCache(GetCurrentProcess(), start.as_ptr(), len) != 0
        }
    }

    /// # Safety
    /// `map` gave these pages, and nothing uses them any more.
    pub(super) unsafe fn unmap(start: NonNull<u8>, _: usize) {
        // SAFETY: the caller upholds the contract.
        unsafe { VirtualFree(start.as_ptr(), 0, MEM_RELEASE) };
    }
}

/// WebAssembly and the like have no executable memory.
#[cfg(not(any(unix, windows)))]
mod system {
    use std::ptr::NonNull;

    pub(super) fn map(_: usize) -> Option<NonNull<u8>> {
        None
    }

    pub(super) unsafe fn make_executable(_: NonNull<u8>, _: usize) -> bool {
        false
    }

    pub(super) unsafe fn unmap(_: NonNull<u8>, _: usize) {}
}
