//! A generated function, and the conventions between it and Rust.
//!
//! The caller provides the *frame*, which is all the working memory of a call. So generated code takes less than a page
//! of stack, and needs no stack probes. On x86-64 it follows the System V convention on every system, Windows included.
use super::ir::Builder;
use super::pages::Pages;
use crate::device::cpu::map::kernels::Kernel;
use crate::device::cpu::map::tile::LANES;
use std::mem::MaybeUninit;

/// The frame starts with the two arguments of a call to a built kernel, each a block of any float type. The result
/// replaces the first.
pub(super) const CALL_BLOCKS: [usize; 2] = [0, BLOCK_BYTES];
const BLOCK_BYTES: usize = LANES * 8;
/// Then comes a line for masks,
pub(super) const SAVED_MASKS: usize = 2 * BLOCK_BYTES;
/// and then the vector registers during a call.
pub(super) const SAVED_VECTORS: usize = SAVED_MASKS + size_of::<Line>();
pub(super) const RESERVED_BYTES: usize = SAVED_VECTORS + 32 * size_of::<Line>();

/// The pool starts with these. A vector that is loaded `n` bytes before the second has its first `n` bytes set.
pub(super) const MASKS: [[u8; 64]; 2] = [[0xff; 64], [0; 64]];

/// The largest frame that is put on the stack.
const STACK_FRAME_BYTES: usize = 12 << 10;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Line([u8; 64]);

impl Line {
    pub(super) fn padded(bytes: &[u8]) -> Self {
        let mut line = [0; 64];
        line[..bytes.len()].copy_from_slice(bytes);
        Self(line)
    }
}

/// An array that a function reads or writes, a row at a time.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Operand {
    /// The first row. The function may advance it.
    pub(super) address: *mut u8,
    pub(super) row_bytes: isize,
}

/// Declares the items that cross the boundary, with its calling convention.
macro_rules! with_convention {
    ($abi:literal) => {
        /// `(operands, frame, pool, rows, bytes of a row)`. It returns 0 if a requirement failed, and otherwise 1.
        type Entry = unsafe extern $abi fn(*mut Operand, *mut Line, *const Line, usize, usize) -> usize;

        /// Runs a built kernel on the vectors at the start of the [`CALL_BLOCKS`].
        /// # Safety
        /// `frame` is that of the calling function, and `callee` comes from its builder.
        pub(super) unsafe extern $abi fn call_kernel(frame: *mut u8, callee: &Callee) {
            let [a, b] = CALL_BLOCKS.map(|offset| frame.wrapping_add(offset));
            // SAFETY: both blocks lie in the frame, and are filled with copies of their first vector. The kernel is one of
            // this processor's, and may write over an argument.
            unsafe {
                for at in (callee.vector_bytes..BLOCK_BYTES).step_by(callee.vector_bytes) {
                    [a, b].iter().for_each(|&block| block.add(at).copy_from_nonoverlapping(block, callee.vector_bytes));
                }
                (callee.kernel)(a, b, b, a, 1, callee.uniform as u32);
            }
        }
    };
}
#[cfg(target_arch = "x86_64")]
with_convention!("sysv64");
#[cfg(not(target_arch = "x86_64"))]
with_convention!("C");

/// A built kernel, as [`Builder::callee`] puts it in the pool.
#[repr(C)]
pub(super) struct Callee {
    kernel: Kernel,
    uniform: usize,
    vector_bytes: usize,
}

pub(super) struct Code {
    pages: Pages,
    pool: Box<[Line]>,
    frame_bytes: usize,
}

impl Code {
    /// `None` if the system refuses executable pages.
    pub(super) fn new(builder: &Builder, machine_code: &[u8]) -> Option<Self> {
        Some(Self { pages: Pages::new(machine_code)?, pool: builder.pool(), frame_bytes: builder.frame_bytes() })
    }

    /// Runs it for `rows` rows, at least one, of `bytes` each. Returns whether all of its requirements held.
    /// # Safety
    /// `operands` are as the lowering that made this code asks.
    #[inline]
    pub(super) unsafe fn run(&self, operands: &mut [Operand], rows: usize, bytes: usize) -> bool {
        let mut on_stack = MaybeUninit::<[Line; STACK_FRAME_BYTES / size_of::<Line>()]>::uninit();
        let mut on_heap = Vec::<Line>::new();
        let mut frame = on_stack.as_mut_ptr().cast();
        if self.frame_bytes > STACK_FRAME_BYTES {
            on_heap.reserve_exact(self.frame_bytes.div_ceil(size_of::<Line>()));
            frame = on_heap.as_mut_ptr();
        }
        // SAFETY: the pages start with a function of this type, for a processor like this one. The frame is as large as
        // it needs, and the caller vouches for the operands.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.pages.start());
            entry(operands.as_mut_ptr(), frame, self.pool.as_ptr(), rows, bytes) != 0
        }
    }
}
