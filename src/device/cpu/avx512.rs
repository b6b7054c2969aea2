//! The functions of `f32` for which AVX-512F has a shorter way than the [portable one](super::math).
use super::kernels::{Kernel, each_block, float_kernel};
use super::math::{NORMAL_PIECES, Tables};
use super::tile::LANES;
use crate::kernel::Prim;
use fearless_simd::Simd;
use std::arch::x86_64::*;

/// As vectors, so that no load crosses a cache line.
// SAFETY: a row is two vectors.
static PIECES: [[__m512; 2]; NORMAL_PIECES.len()] = unsafe { std::mem::transmute(NORMAL_PIECES) };

/// They need AVX-512F, besides level `S`.
pub(super) fn kernels<S: Simd>() -> [(Prim, Kernel); 4] {
    macro_rules! kernel {
        ($function:expr) => {{
            /// # Safety
            /// That of a [`Kernel`] of level `S` and type `f32`, on a processor with AVX-512F.
            #[target_feature(enable = "avx512f")]
            #[allow(clippy::extra_unused_type_parameters, reason = "only some functions fall back on level `S`")]
            unsafe fn kernel<S: Simd>(
                a: *const u8,
                b: *const u8,
                c: *const u8,
                out: *mut u8,
                blocks: usize,
                uniform: u32,
            ) {
                // SAFETY: the contract is this function's own, and a block is one vector.
                each_block::<f32>([a, b, c], out, blocks, uniform, |[x, ..], out| unsafe {
                    _mm512_storeu_ps(out, $function(_mm512_loadu_ps(x)))
                });
            }
            kernel::<S>
        }};
    }
    [
        (Prim::Exp, kernel!(exp)),
        (Prim::Tanh, kernel!(tanh)),
        (Prim::NormalCdf, kernel!(normal::<S, false>)),
        (Prim::Gelu, kernel!(normal::<S, true>)),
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

/// The normal distribution function, or GELU. A coefficient can be looked up among 32 in one step, so there is a short
/// polynomial for each quarter of `|x|`.
/// # Safety
/// The processor has level `S`.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn normal<S: Simd, const TIMES_X: bool>(x: __m512) -> __m512 {
    /// Where the last piece ends. Above it the distribution function is 1.
    const LAST: f32 = 7.87;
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
    let result = if TIMES_X { _mm512_mul_ps(x, below) } else { below };

    let is_far_or_nan = _mm512_cmp_ps_mask::<_CMP_NGE_UQ>(x, _mm512_set1_ps(-LAST));
    if is_far_or_nan == 0 {
        return result;
    }
    let portable =
        float_kernel::<S, f32>(if TIMES_X { Prim::Gelu } else { Prim::NormalCdf }).expect("it is defined on floats");
    let mut block = [0.0; LANES];
    let at = block.as_mut_ptr();
    // SAFETY: the kernel is of level `S`, and works on the one block in place.
    unsafe {
        _mm512_storeu_ps(at, x);
        portable(at.cast(), at.cast(), at.cast(), at.cast(), 1, 0);
        _mm512_mask_loadu_ps(result, is_far_or_nan, at)
    }
}
