//! Vectors of floats at raw addresses. All is `inline(always)`, to be compiled with its caller's instructions.
use super::level::dispatch;
use super::math::Real;
use super::registers::{Portable, Register};
use crate::dtype::Kind;
use fearless_simd::{Level, Simd, SimdBase, SimdFloatElement};
use std::slice;

/// The widest vector of `C` at the level `S`.
pub(crate) type Vector<S, C> = <C as SimdFloatElement>::Native<S>;

/// The bytes of the widest vector at any level, which is also a cache line.
pub(crate) const LINE: usize = 64;

/// Evaluates `$body` with `$C` naming `f32` or `f64`, which `$kind` must be.
macro_rules! with_real {
    ($kind:expr, $C:ident => $body:expr) => {
        $crate::device::cpu::simd::arith::with_compute!(@ $kind, $C, $body; F32 f32, F64 f64)
    };
}
pub(crate) use with_real;

#[inline(always)]
pub(crate) fn splat<S: Simd, C: Real>(simd: S, value: C) -> Vector<S, C> {
    Vector::<S, C>::splat(simd, value)
}

/// # Safety
/// A whole vector is readable at `from`.
#[inline(always)]
pub(crate) unsafe fn load<S: Simd, C: Real>(simd: S, from: *const C) -> Vector<S, C> {
    // SAFETY: the contract is this function's own.
    Vector::<S, C>::load_array(simd, unsafe { from.cast::<<Vector<S, C> as SimdBase<S>>::Array>().read() })
}

/// # Safety
/// A whole vector is writable at `to`.
#[inline(always)]
pub(crate) unsafe fn store<S: Simd, C: Real>(vector: Vector<S, C>, to: *mut C) {
    // SAFETY: the contract is this function's own.
    unsafe { to.cast::<<Vector<S, C> as SimdBase<S>>::Array>().write(vector.to_array()) }
}

/// Stores as much of `vector` as `room` elements can take.
/// # Safety
/// `room` elements are writable at `to`.
#[inline(always)]
pub(crate) unsafe fn store_within<S: Simd, C: Real>(vector: Vector<S, C>, to: *mut C, room: usize) {
    // SAFETY: the contract is this function's own.
    unsafe { Portable::<S, C>(vector).store_within(to, room) }
}

/// Asks for the cache line at `address`, which need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch<X>(address: *const X) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

/// [`prefetch`], into the second-level cache alone.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch_far<X>(address: *const X) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
}

/// Whether none of `len` floats of the compute type `kind` is infinite or NaN.
/// # Safety
/// They are readable at `address`.
pub(crate) unsafe fn all_finite(level: Level, kind: Kind, address: *const u8, len: usize) -> bool {
    with_real!(kind, C => {
        // SAFETY: the contract is this function's own.
        let values = unsafe { slice::from_raw_parts(address.cast::<C>(), len) };
        dispatch!(level, _simd => values.iter().fold(true, |all, value| all & value.is_finite()))
    })
}
