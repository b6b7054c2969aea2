//! Vectors of floats at raw addresses. All is `inline(always)`, to be compiled with its caller's instructions.
use super::math::Real;
use crate::dtype::Kind;
use fearless_simd::{Level, Simd, SimdBase, SimdFloatElement, dispatch};
use half::{bf16, f16};
use std::slice;

/// The widest vector of `C` at the level `S`.
pub(super) type Vector<S, C> = <C as SimdFloatElement>::Native<S>;

/// The bytes of the widest vector at any level, which is also a cache line.
pub(super) const LINE: usize = 64;

/// Evaluates `$body` with `$C` naming `f32` or `f64`, which `$kind` must be.
macro_rules! with_real {
    ($kind:expr, $C:ident => $body:expr) => {
        $crate::device::cpu::arith::with_compute!(@ $kind, $C, $body; F32 f32, F64 f64)
    };
}
pub(super) use with_real;

/// The elements of type `kind` in a vector.
pub(super) fn lanes(level: Level, kind: Kind) -> usize {
    fn bytes<S: Simd>(_: S) -> usize {
        S::u8s::LEN
    }
    dispatch!(level, simd => bytes(simd)) / kind.size()
}

#[inline(always)]
pub(super) fn splat<S: Simd, C: Real>(simd: S, value: C) -> Vector<S, C> {
    Vector::<S, C>::splat(simd, value)
}

/// # Safety
/// A whole vector is readable at `from`.
#[inline(always)]
pub(super) unsafe fn load<S: Simd, C: Real>(simd: S, from: *const C) -> Vector<S, C> {
    // SAFETY: the contract is this function's own.
    Vector::<S, C>::load_array(simd, unsafe { from.cast::<<Vector<S, C> as SimdBase<S>>::Array>().read() })
}

/// # Safety
/// A whole vector is writable at `to`.
#[inline(always)]
pub(super) unsafe fn store<S: Simd, C: Real>(vector: Vector<S, C>, to: *mut C) {
    // SAFETY: the contract is this function's own.
    unsafe { to.cast::<<Vector<S, C> as SimdBase<S>>::Array>().write(vector.to_array()) }
}

/// Stores as much of `vector` as `room` elements can take.
/// # Safety
/// `room` elements are writable at `to`.
#[inline(always)]
pub(super) unsafe fn store_within<S: Simd, C: Real>(vector: Vector<S, C>, to: *mut C, room: usize) {
    // SAFETY: the contract is this function's own.
    unsafe {
        if room >= Vector::<S, C>::LEN {
            store::<S, C>(vector, to);
        } else {
            let spilled = vector;
            to.copy_from_nonoverlapping(spilled.as_slice().as_ptr(), room);
        }
    }
}

/// Asks for the cache line at `address`, which need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn prefetch<X>(address: *const X) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

/// Whether none of `len` floats of the compute type `kind` is infinite or NaN.
/// # Safety
/// They are readable at `address`.
pub(super) unsafe fn all_finite(level: Level, kind: Kind, address: *const u8, len: usize) -> bool {
    with_real!(kind, C => {
        // SAFETY: the contract is this function's own.
        let values = unsafe { slice::from_raw_parts(address.cast::<C>(), len) };
        dispatch!(level, _simd => values.iter().fold(true, |all, value| all & value.is_finite()))
    })
}

/// How a weight is stored. It is widened in registers, so that only its own bytes cross the memory.
pub(super) trait Stored: Copy {
    type Wide: Real;
    fn widen(self) -> Self::Wide;

    /// # Safety
    /// As many elements as the vector has are readable at `from`.
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> Vector<S, Self::Wide> {
        // SAFETY: the contract is this method's own.
        Vector::<S, Self::Wide>::from_fn(
            simd,
            #[inline(always)]
            |lane| unsafe { from.add(lane).read() }.widen(),
        )
    }
}

macro_rules! as_they_are {
    ($($C:ty)*) => {$(
        impl Stored for $C {
            type Wide = Self;
            #[inline(always)]
            fn widen(self) -> Self {
                self
            }
            #[inline(always)]
            unsafe fn load<S: Simd>(simd: S, from: *const Self) -> Vector<S, Self> {
                // SAFETY: the contract is this method's own.
                unsafe { load(simd, from) }
            }
        }
    )*};
}
as_they_are!(f32 f64);

/// Each row is a type, how one element widens, and how a vector does with AVX2 and with AVX-512.
macro_rules! narrow {
    ($($Stored:ty: |$x:ident| $one:expr, |$from:ident| $avx2:expr, $avx512:expr;)*) => {$(
        impl Stored for $Stored {
            type Wide = f32;
            #[inline(always)]
            fn widen(self) -> f32 {
                let $x = self;
                $one
            }

            #[cfg(target_arch = "x86_64")]
            #[inline(always)]
            unsafe fn load<S: Simd>(simd: S, $from: *const Self) -> S::f32s {
                use std::arch::x86_64::*;
                // SAFETY: a vector this wide proves its level, and AVX2 comes with F16C. Each arm reads its lanes.
                unsafe {
                    match S::f32s::LEN {
                        8 => load(simd, std::ptr::from_ref(&$avx2).cast::<f32>()),
                        16 => load(simd, std::ptr::from_ref(&$avx512).cast::<f32>()),
                        _ => S::f32s::from_fn(simd, #[inline(always)] |lane| $from.add(lane).read().widen()),
                    }
                }
            }
        }
    )*};
}
narrow! {
    bf16: |x| f32::from_bits(u32::from(x.to_bits()) << 16), |from|
        _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))),
        _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())));
    f16: |x| x.to_f32(), |from|
        _mm256_cvtph_ps(_mm_loadu_si128(from.cast())),
        _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
    i8: |x| x.into(), |from|
        _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))),
        _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())));
}
