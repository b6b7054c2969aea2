//! Vectors of floats at raw addresses. All is `inline(always)`, to be compiled with its caller's instructions.
use super::math::Real;
use fearless_simd::{Simd, SimdBase, SimdFloatElement};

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
    // SAFETY: the caller upholds the contract.
    Vector::<S, C>::load_array(simd, unsafe { from.cast::<<Vector<S, C> as SimdBase<S>>::Array>().read() })
}

/// # Safety
/// A whole vector is writable at `to`.
#[inline(always)]
pub(crate) unsafe fn store<S: Simd, C: Real>(vector: Vector<S, C>, to: *mut C) {
    // SAFETY: the caller upholds the contract.
    unsafe { to.cast::<<Vector<S, C> as SimdBase<S>>::Array>().write(vector.to_array()) }
}

/// Stores the first `capacity` lanes of `vector`, or all of them if it has fewer.
/// # Safety
/// `V` is a vector of `C`, and `capacity` elements are writable at `to`.
#[inline(always)]
pub(crate) unsafe fn store_within<V: Copy, C>(vector: V, to: *mut C, capacity: usize) {
    // SAFETY: the caller upholds the contract, and a vector is its lanes in order.
    unsafe {
        if capacity >= size_of::<V>() / size_of::<C>() {
            to.cast::<V>().write_unaligned(vector);
        } else {
            let spilled = vector;
            to.copy_from_nonoverlapping((&raw const spilled).cast(), capacity);
        }
    }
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
