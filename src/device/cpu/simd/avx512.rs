//! The functions of `f32` for which AVX-512F has a shorter way than the [portable one](super::math).
use super::math::{NORMAL_PIECES, Tables};
use crate::device::cpu::map::kernels::{Kernel, each_block, float_kernel};
use crate::device::cpu::map::tile::LANES;
use crate::kernel::Prim;
use fearless_simd::Simd;
use std::arch::x86_64::*;

/// As vectors, so that no load crosses a cache line.
// SAFETY: a row is two vectors.
static PIECES: [[__m512; 2]; NORMAL_PIECES.len()] = unsafe { std::mem::transmute(NORMAL_PIECES) };

/// Where the last piece ends. Above it the normal distribution function is 1.
const LAST: f32 = 7.87;

/// These kernels need AVX-512F as well as level `S`.
pub(crate) fn kernels<S: Simd>() -> [(Prim, Kernel); 4] {
    macro_rules! kernel {
        ($function:expr) => {{
            /// # Safety
            /// As for a [`Kernel`] of type `f32`, on a processor with AVX-512F.
            #[target_feature(enable = "avx512f")]
            unsafe fn kernel(a: *const u8, b: *const u8, c: *const u8, out: *mut u8, blocks: usize, uniform: u32) {
                // SAFETY: the caller upholds the contract, and a block is one vector.
                each_block::<f32>([a, b, c], out, blocks, uniform, |[x, ..], out| unsafe {
                    _mm512_storeu_ps(out, $function(_mm512_loadu_ps(x)))
                });
            }
            kernel
        }};
    }
    [
        (Prim::Exp, kernel!(exp)),
        (Prim::Tanh, kernel!(tanh)),
        (Prim::NormalCdf, normal_kernel::<S, false>),
        (Prim::Gelu, normal_kernel::<S, true>),
    ]
}

/// `(n, m)` with `e^x = 2^n (1 + m)`.
#[inline]
#[target_feature(enable = "avx512f")]
fn split(x: __m512) -> (__m512, __m512) {
    let rounder = _mm512_set1_ps((3 << 22) as f32);
    let n = _mm512_sub_ps(_mm512_fmadd_ps(x, _mm512_set1_ps(std::f32::consts::LOG2_E), rounder), rounder);
    let r = f32::LN_2_PARTS.iter().fold(x, |r, &part| _mm512_fnmadd_ps(n, _mm512_set1_ps(part), r));
    let step = |sum, &coefficient| _mm512_fmadd_ps(sum, r, _mm512_set1_ps(coefficient));
    (n, _mm512_fmadd_ps(_mm512_mul_ps(r, r), f32::EXP[1..].iter().fold(_mm512_set1_ps(f32::EXP[0]), step), r))
}

/// Scaling by `2^n` reaches the subnormals and infinity by itself.
#[inline]
#[target_feature(enable = "avx512f")]
fn exp(x: __m512) -> __m512 {
    // Lanes that are sure to be 0 are left out, because underflow is slow. `min` keeps a NaN in its second place.
    let remains = _mm512_cmp_ps_mask::<_CMP_NLT_UQ>(x, _mm512_set1_ps(-104.0));
    let (n, m) = split(_mm512_maskz_min_ps(remains, _mm512_set1_ps(89.0), x));
    _mm512_maskz_scalef_ps(remains, _mm512_add_ps(m, _mm512_set1_ps(1.0)), n)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn tanh(x: __m512) -> __m512 {
    let (one, size) = (_mm512_set1_ps(1.0), _mm512_abs_ps(x));
    let (n, m) = split(_mm512_min_ps(_mm512_set1_ps(40.0), _mm512_add_ps(size, size)));
    let scale = _mm512_scalef_ps(one, n);
    let grown = _mm512_fmadd_ps(m, scale, _mm512_sub_ps(scale, one));
    let result = _mm512_div_ps(grown, _mm512_add_ps(grown, _mm512_set1_ps(2.0)));
    let sign = _mm512_xor_si512(_mm512_castps_si512(x), _mm512_castps_si512(size));
    _mm512_castsi512_ps(_mm512_or_si512(_mm512_castps_si512(result), sign))
}

/// The normal distribution function, or GELU. Lanes below the pieces take the portable way.
/// # Safety
/// As for a [`Kernel`] of level `S` and type `f32`, on a processor with AVX-512F.
#[target_feature(enable = "avx512f")]
unsafe fn normal_kernel<S: Simd, const TIMES_X: bool>(
    x: *const u8,
    _: *const u8,
    _: *const u8,
    out: *mut u8,
    blocks: usize,
    uniform: u32,
) {
    let portable =
        float_kernel::<S, f32>(if TIMES_X { Prim::Gelu } else { Prim::NormalCdf }).expect("it is defined on floats");
    let (step, mut done) = (if uniform & 1 == 1 { 0 } else { LANES }, 0);
    let at = |block: usize| (x.cast::<f32>().wrapping_add(block * step), out.cast::<f32>().wrapping_add(block * LANES));
    // SAFETY: the caller upholds the contract. A block is one vector, and is loaded before it is written.
    unsafe {
        loop {
            done += normal_until_far::<TIMES_X>(at(done), step, blocks - done);
            if done == blocks {
                return;
            }
            let (from, to) = at(done);
            let x = _mm512_loadu_ps(from);
            portable(from.cast(), from.cast(), from.cast(), to.cast(), 1, 0);
            _mm512_mask_storeu_ps(to, !far_or_nan(x), normal::<TIMES_X>(x));
            done += 1;
        }
    }
}

/// Runs until a block has a lane [outside the table](far_or_nan), and returns the number of blocks done. A call in this
/// loop would keep the pieces out of the registers, and their loads would then set the speed.
/// # Safety
/// `from` has `blocks` vectors, `step` elements apart, and `to` has space for them.
#[inline(never)]
#[target_feature(enable = "avx512f")]
unsafe fn normal_until_far<const TIMES_X: bool>(
    (from, to): (*const f32, *mut f32),
    step: usize,
    blocks: usize,
) -> usize {
    for block in 0..blocks {
        // SAFETY: the caller upholds the contract.
        unsafe {
            let x = _mm512_loadu_ps(from.add(block * step));
            if far_or_nan(x) != 0 {
                return block;
            }
            _mm512_storeu_ps(to.add(block * LANES), normal::<TIMES_X>(x));
        }
    }
    blocks
}

#[inline]
#[target_feature(enable = "avx512f")]
fn far_or_nan(x: __m512) -> __mmask16 {
    _mm512_cmp_ps_mask::<_CMP_NGE_UQ>(x, _mm512_set1_ps(-LAST))
}

/// A coefficient can be looked up among 32 in one step, so there is a short polynomial for each quarter of `|x|`.
#[inline]
#[target_feature(enable = "avx512f")]
fn normal<const TIMES_X: bool>(x: __m512) -> __m512 {
    // Adding this rounds to quarters, and leaves their number in the low bits.
    let rounder = _mm512_set1_ps((3 << 20) as f32);
    let size = _mm512_min_ps(_mm512_abs_ps(x), _mm512_set1_ps(LAST));
    let piece = _mm512_add_ps(size, rounder);
    let distance = _mm512_sub_ps(size, _mm512_sub_ps(piece, rounder));
    let coefficient = |&[low, high]: &[__m512; 2]| _mm512_permutex2var_ps(low, _mm512_castps_si512(piece), high);
    let mut tail = coefficient(&PIECES[0]);
    for row in &PIECES[1..] {
        tail = _mm512_fmadd_ps(tail, distance, coefficient(row));
    }
    let is_positive = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(x, _mm512_setzero_ps());
    let below = _mm512_mask_sub_ps(tail, is_positive, _mm512_set1_ps(1.0), tail);
    if TIMES_X { _mm512_mul_ps(x, below) } else { below }
}
