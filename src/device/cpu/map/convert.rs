//! Converts a tile between element types.
use super::copy::copy;
use super::tile::{Extent, Tile};
use crate::device::cpu::simd::level::dispatch;
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, with_kind};
use fearless_simd::Level;

/// Copies a tile to any layout and element type.
/// # Safety
/// `from` is readable and `to` writable over `extent`, and they do not overlap. If their types differ, each of
/// `staging` has space for the extent in either type.
pub(super) unsafe fn transfer(level: Level, from: Tile, to: Tile, extent: Extent, staging: [*mut u8; 2]) {
    let convertible = |tile: &Tile| tile.is_dense(extent) || (tile.col == 1 && extent.cols >= 16);
    let staged =
        |tile: Tile, scratch| if convertible(&tile) { tile } else { Tile::dense(scratch, tile.kind, extent.cols) };
    // SAFETY: each step covers the extent, of the caller's tiles or of the staging that it vouches for.
    unsafe {
        if from.kind == to.kind {
            return copy(level, from, to, extent);
        }
        let (source, target) = (staged(from, staging[0]), staged(to, staging[1]));
        if !convertible(&from) {
            copy(level, from, source, extent);
        }
        let runs = if source.is_dense(extent) && target.is_dense(extent) { Extent::row(extent.len()) } else { extent };
        let convert = converter(level, from.kind, to.kind);
        (0..runs.rows).for_each(|r| convert(level, source.from(r, 0).address, target.from(r, 0).address, runs.cols));
        if !convertible(&to) {
            copy(level, target, to, extent);
        }
    }
}

/// [`transfer`] for a caller that has no staging.
/// # Safety
/// `from` is readable and `to` writable over `extent`, and they do not overlap.
pub(crate) unsafe fn fetch(level: Level, from: Tile, to: Tile, extent: Extent) {
    const SIDE: usize = 32;
    let mut scratch = std::mem::MaybeUninit::<[[u64; SIDE * SIDE]; 2]>::uninit();
    let staging = [0, 1].map(|i| scratch.as_mut_ptr().cast::<[u64; SIDE * SIDE]>().wrapping_add(i).cast());
    // SAFETY: the first case uses no staging, and in the second each square fits it.
    unsafe {
        if from.kind == to.kind || (from.col == 1 && to.col == 1 && extent.cols >= 16) {
            return transfer(level, from, to, extent, staging);
        }
        for col in (0..extent.cols).step_by(SIDE) {
            for row in (0..extent.rows).step_by(SIDE) {
                let square = Extent { rows: SIDE.min(extent.rows - row), cols: SIDE.min(extent.cols - col) };
                if from.row == 1 && from.col != 1 {
                    // Widened first, since floats are transposed in vectors.
                    let wide = Tile::dense(staging[1], to.kind, square.rows);
                    transfer(level, from.from(row, col).transposed(), wide, square.transposed(), staging);
                    copy(level, wide.transposed(), to.from(row, col), square);
                } else {
                    transfer(level, from.from(row, col), to.from(row, col), square, staging);
                }
            }
        }
    }
}

/// Converts a run of contiguous elements.
type Converter = unsafe fn(Level, *const u8, *mut u8, usize);

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn converter(level: Level, from: Kind, to: Kind) -> Converter {
    match (from, to) {
        #[cfg(target_arch = "x86_64")]
        (Kind::F16, Kind::F32) if level.as_avx2().is_some() => x86::widen_f16,
        #[cfg(target_arch = "x86_64")]
        (Kind::F32, Kind::F16) if level.as_avx2().is_some() => x86::narrow_f16,
        // Every op on other types passes through `f32`, `i64` or a mask, so these get code per SIMD level.
        (Kind::F32, _) => with_kind!(to, To => vector_run::<f32, To>),
        (_, Kind::F32) => with_kind!(from, From => vector_run::<From, f32>),
        _ => with_kind!(from, From => with_kind!(to, To => run::<From, To>)),
    }
}

/// # Safety
/// `from` holds `len` elements of type `From`, `to` has space for as many of type `To`, and they do not overlap.
#[inline(always)]
unsafe fn run<From: Cast, To: Cast>(_: Level, from: *const u8, to: *mut u8, len: usize) {
    for i in 0..len {
        // SAFETY: both runs have `len` elements of their types.
        unsafe { to.cast::<To>().add(i).write(from.cast::<From>().add(i).read().cast()) };
    }
}

/// # Safety
/// As for [`run`].
unsafe fn vector_run<From: Cast, To: Cast>(level: Level, from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller upholds the contract.
    dispatch!(level, _simd => unsafe { run::<From, To>(level, from, to, len) });
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Level, run};
    use half::f16;
    use std::arch::x86_64::*;

    /// # Safety
    /// As for [`run`] from `f16` to `f32`, on a processor with AVX2 and F16C.
    #[target_feature(enable = "avx2,f16c")]
    pub(super) unsafe fn widen_f16(level: Level, from: *const u8, to: *mut u8, len: usize) {
        let whole = len / 8 * 8;
        // SAFETY: whole vectors and then the rest cover `len` elements, and no access here needs alignment.
        unsafe {
            for i in (0..whole).step_by(8) {
                _mm256_storeu_ps(to.add(4 * i).cast(), _mm256_cvtph_ps(_mm_loadu_si128(from.add(2 * i).cast())));
            }
            run::<f16, f32>(level, from.add(2 * whole), to.add(4 * whole), len - whole);
        }
    }

    /// # Safety
    /// As for [`run`] from `f32` to `f16`, on a processor with AVX2 and F16C.
    #[target_feature(enable = "avx2,f16c")]
    pub(super) unsafe fn narrow_f16(level: Level, from: *const u8, to: *mut u8, len: usize) {
        let whole = len / 8 * 8;
        // SAFETY: whole vectors and then the rest cover `len` elements, and no access here needs alignment.
        unsafe {
            for i in (0..whole).step_by(8) {
                let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from.add(4 * i).cast()));
                _mm_storeu_si128(to.add(2 * i).cast(), halves);
            }
            run::<f32, f16>(level, from.add(4 * whole), to.add(2 * whole), len - whole);
        }
    }
}
