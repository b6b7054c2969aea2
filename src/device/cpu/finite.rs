//! Whether an array holds NaN or an infinity. Each optimizer step asks it of every gradient, so it needs no plan.
use super::simd::level::dispatch;
use super::{Kernels, team};
use crate::device::Array;
use crate::dtype::Kind;
use std::ops::BitAnd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// # Safety
/// `x` is dense, on the host, initialized and not empty.
pub(super) unsafe fn is_all_finite(cpu: &Kernels, x: &Array) -> bool {
    // SAFETY: the contract is this function's own, and each integer type is as wide as its float.
    unsafe {
        match x.kind() {
            Kind::F16 => has_no_full_exponent(cpu, x, half::f16::INFINITY.to_bits()),
            Kind::BF16 => has_no_full_exponent(cpu, x, half::bf16::INFINITY.to_bits()),
            Kind::F32 => has_no_full_exponent(cpu, x, f32::INFINITY.to_bits()),
            Kind::F64 => has_no_full_exponent(cpu, x, f64::INFINITY.to_bits()),
            _ => true,
        }
    }
}

/// NaN and the infinities are the floats in which all the bits of the `exponent` are set.
/// # Safety
/// That of [`is_all_finite`], and the elements are as wide as `B`.
unsafe fn has_no_full_exponent<B>(cpu: &Kernels, x: &Array, exponent: B) -> bool
where
    B: Copy + Default + Ord + Sync + BitAnd<Output = B>,
{
    // SAFETY: the caller vouches for the elements, and nothing writes to an array that is borrowed.
    let all = unsafe { std::slice::from_raw_parts(x.address().cast::<B>(), x.len()) };
    let (level, is_finite) = (cpu.level, AtomicBool::new(true));
    team::split(cpu.threads(), all.len(), 1, |range| {
        let part = &all[range];
        let largest = dispatch!(level, _simd => {
            let mut largest = B::default();
            for &bits in part {
                largest = largest.max(bits & exponent);
            }
            largest
        });
        if largest == exponent {
            is_finite.store(false, Relaxed);
        }
    });
    is_finite.into_inner()
}
