//! Arithmetic on half types that converts in registers. For a single primitive, converting through the cache would
//! cost twice the rest.
use super::kernels::{Kernel, lanewise};
use super::tile::LANES;
use crate::kernel::Prim;
use fearless_simd::Simd;

macro_rules! arithmetic {
    ($prim:expr, $kernel:ident) => {
        match $prim {
            Prim::Add => Some($kernel!(+, _mm256_add_ps)),
            Prim::Sub => Some($kernel!(-, _mm256_sub_ps)),
            Prim::Mul => Some($kernel!(*, _mm256_mul_ps)),
            Prim::Div => Some($kernel!(/, _mm256_div_ps)),
            _ => None,
        }
    };
}

pub(super) fn bf16_kernel<S: Simd>(prim: Prim) -> Option<Kernel> {
    #[inline(always)]
    fn widen(x: u16) -> f32 {
        f32::from_bits(u32::from(x) << 16)
    }
    /// To nearest, ties to even. A NaN that arithmetic makes of two `bf16`s has no low bits, so it stays one.
    #[inline(always)]
    fn narrow(x: f32) -> u16 {
        (x.to_bits().wrapping_add(0x7fff + (x.to_bits() >> 16 & 1)) >> 16) as u16
    }
    macro_rules! on_bits {
        ($sign:tt, $_intrinsic:ident) => { lanewise!(u16, |a, b| narrow(widen(a) $sign widen(b))) };
    }
    arithmetic!(prim, on_bits)
}

/// The AVX2 level includes F16C.
#[cfg(target_arch = "x86_64")]
pub(super) fn f16_kernel<S: Simd>(simd: S, prim: Prim) -> Option<Kernel> {
    use fearless_simd::Avx2;
    fn with_f16c<S: Simd>(prim: Prim) -> Option<Kernel> {
        use std::arch::x86_64::*;
        macro_rules! in_registers {
            ($_sign:tt, $intrinsic:ident) => {
                super::kernels::kernel!(u16, |_, [a, b, _], out| for half in [0, 8] {
                    let a = _mm256_cvtph_ps(_mm_loadu_si128(a.add(half).cast()));
                    let b = _mm256_cvtph_ps(_mm_loadu_si128(b.add(half).cast()));
                    _mm_storeu_si128(
                        out.add(half).cast(),
                        _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>($intrinsic(a, b)),
                    );
                })
            };
        }
        arithmetic!(prim, in_registers)
    }
    simd.level().as_avx2().and_then(|_| with_f16c::<Avx2>(prim))
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn f16_kernel<S: Simd>(_: S, _: Prim) -> Option<Kernel> {
    None
}
