//! Copies a tile between layouts.
use super::tile::{Extent, Tile};
use super::transpose::transpose;
use crate::device::cpu::simd::arith::with_width;
use crate::device::cpu::simd::level::dispatch;
use crate::device::cpu::simd::vector::{LINE, prefetch};
use fearless_simd::Level;

/// An output this large would only push other data out of the last-level cache.
pub(super) const STREAM_FROM_BYTES: usize = 16 << 20;

/// Copies between two tiles of one element type.
/// # Safety
/// `from` is readable and `to` writable over `extent`, and they do not overlap.
pub(crate) unsafe fn copy(level: Level, from: Tile, to: Tile, extent: Extent) {
    // SAFETY: the caller's, with a word as wide as the element.
    with_width!(to.kind, W => unsafe { copy_words::<W>(level, from, to, extent) })
}

/// # Safety
/// As for [`copy`], and `W` is as wide as an element.
unsafe fn copy_words<W: Copy>(level: Level, from: Tile, to: Tile, extent: Extent) {
    let Extent { rows, cols } =
        if from.is_dense(extent) && to.is_dense(extent) { Extent::row(extent.len()) } else { extent };
    // SAFETY: every loop stays within the extent, where the caller vouches for both tiles.
    unsafe {
        match (from.col, to.col) {
            (1, 1) if (16..=128).contains(&(cols * size_of::<W>())) => {
                (0..rows).for_each(|r| {
                    copy_short(from.at::<W>(r, 0).cast(), to.at::<W>(r, 0).cast(), cols * size_of::<W>())
                });
            }
            (1, 1) if rows >= 8 && (LINE..=4 * LINE).contains(&(cols * size_of::<W>())) => {
                let bytes = |tile: Tile| Tile { row: tile.row * size_of::<W>() as isize, ..tile };
                copy_panel(level, bytes(from), bytes(to), Extent { rows, cols: cols * size_of::<W>() });
            }
            (1, 1) if cols >= 8 => {
                (0..rows).for_each(|r| to.at::<W>(r, 0).copy_from_nonoverlapping(from.at(r, 0), cols))
            }
            (0, 1) if cols >= 8 => (0..rows).for_each(|r| {
                let (value, row) = (from.at::<W>(r, 0).read(), to.at::<W>(r, 0));
                (0..cols).for_each(|c| row.add(c).write(value));
            }),
            (_, 1) if from.row == 1 && rows >= 8 && cols >= 8 => transpose::<W>(level, from, to, extent),
            _ => copy_each::<W>(from, to, Extent { rows, cols }),
        }
    }
}

/// Rows of a few cache lines, which lie too far apart for the processor to fetch them ahead by itself.
/// # Safety
/// As for [`copy`], with strides and columns in bytes, and contiguous rows of one to four lines.
unsafe fn copy_panel(level: Level, from: Tile, to: Tile, Extent { rows, cols }: Extent) {
    const AHEAD: usize = 8;
    let lines = [0, LINE, 2 * LINE, 3 * LINE].map(|at| at.min(cols - LINE));
    dispatch!(level, _simd => for row in 0..rows {
        let (source, target) = (from.at::<u8>(row, 0), to.at::<u8>(row, 0));
        for at in lines {
            prefetch(from.at::<u8>(row + AHEAD, 0).wrapping_add(at));
            // SAFETY: the line ends within the row.
            unsafe { target.add(at).cast::<[u8; LINE]>().write(source.add(at).cast::<[u8; LINE]>().read()) };
        }
    })
}

/// 16 bytes or more, in moves of which the last may overlap. Calling `memcpy` would cost more than the copy.
/// # Safety
/// As for `ptr::copy_nonoverlapping`, with 16 to 128 bytes.
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: each move ends within `bytes`.
    let move_at = |at: usize| unsafe { to.add(at).cast::<[u8; 16]>().write(from.add(at).cast::<[u8; 16]>().read()) };
    for at in [0, 16, 32, 48, 64, 80, 96] {
        if at + 16 >= bytes {
            break;
        }
        move_at(at);
    }
    move_at(bytes - 16);
}

/// # Safety
/// As for [`copy_words`].
unsafe fn copy_each<W: Copy>(from: Tile, to: Tile, Extent { rows, cols }: Extent) {
    // SAFETY: both loops below stay within the extent.
    let copy = |r, c| unsafe { to.at::<W>(r, c).write(from.at::<W>(r, c).read()) };
    // The longer side goes innermost, so that narrow tiles do not pay for a loop per row.
    if cols >= rows {
        (0..rows).for_each(|r| (0..cols).for_each(|c| copy(r, c)));
    } else {
        (0..cols).for_each(|c| (0..rows).for_each(|r| copy(r, c)));
    }
}

/// Copies bytes that will not be read soon: past the caches, so that the target is not first fetched.
/// [`finish_streaming`] must follow before anything else touches `to`.
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
pub(super) unsafe fn stream(from: *const u8, to: *mut u8, bytes: usize) {
    let head = if cfg!(target_arch = "x86_64") { to.align_offset(64).min(bytes) } else { bytes };
    let tail = head + (bytes - head) / 64 * 64;
    // SAFETY: head, whole lines and tail lie within `bytes`. Each line of `to` is aligned, and SSE2 is always there.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        #[cfg(target_arch = "x86_64")]
        for at in (head..tail).step_by(16) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
        }
        to.add(tail).copy_from_nonoverlapping(from.add(tail), bytes - tail);
    }
}

pub(super) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
