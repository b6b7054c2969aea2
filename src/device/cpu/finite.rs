//! Checks for NaN and infinities. An optimizer checks every gradient at each step, so this has its own kernel.
use super::simd::level::dispatch;
use super::{Kernels, team};
use crate::device::Array;
use crate::dtype::Kind;
use fearless_simd::Level;
use std::ops::BitAnd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// # Safety
/// `x` is dense, on the host, initialized and not empty.
pub(super) unsafe fn is_all_finite(cpu: &Kernels, x: &Array) -> Option<bool> {
    let (kind, is_finite) = (x.kind(), AtomicBool::new(true));
    team::split(cpu.threads(), x.len(), 1, &|range| {
        // SAFETY: the range lies within `x`, and nothing writes to an array that is borrowed.
        if !unsafe { all_finite(cpu.level, kind, x.address().add(range.start * kind.size()), range.len()) } {
            is_finite.store(false, Relaxed);
        }
    });
    Some(is_finite.into_inner())
}

/// Whether none of the `len` elements at `address` is infinite or NaN.
/// # Safety
/// They are readable, and of type `kind`.
pub(super) unsafe fn all_finite(level: Level, kind: Kind, address: *const u8, len: usize) -> bool {
    // SAFETY: the caller upholds the contract, and each integer type is as wide as its float.
    unsafe {
        match kind {
            Kind::F16 => has_no_full_exponent(level, address, len, half::f16::INFINITY.to_bits()),
            Kind::BF16 => has_no_full_exponent(level, address, len, half::bf16::INFINITY.to_bits()),
            Kind::F32 => has_no_full_exponent(level, address, len, f32::INFINITY.to_bits()),
            Kind::F64 => has_no_full_exponent(level, address, len, f64::INFINITY.to_bits()),
            _ => true,
        }
    }
}

/// NaN and the infinities are the floats in which all the bits of the `exponent` are set.
/// # Safety
/// As for [`all_finite`], and the elements are as wide as `B`.
unsafe fn has_no_full_exponent<B>(level: Level, address: *const u8, len: usize, exponent: B) -> bool
where
    B: Copy + Default + Ord + BitAnd<Output = B>,
{
    // SAFETY: the caller upholds the contract.
    let all = unsafe { std::slice::from_raw_parts(address.cast::<B>(), len) };
    dispatch!(level, _simd => {
        let mut largest = B::default();
        for &bits in all {
            largest = largest.max(bits & exponent);
        }
        largest != exponent
    })
}
