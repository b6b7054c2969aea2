//! Kernels that need a whole axis at once: softmax, and the position of an extreme.
use super::map::reduce::{Max, Min, Shift, reduce_slice};
use super::map::tile::LANES;
use super::simd::arith::{Arith, with_compute};
use super::simd::level::{dispatch, widest_for};
use super::simd::math::{self, Real};
use super::simd::vector::{store_within, with_real};
use super::{Kernels, team};
use crate::device::{Array, ReduceOp};
use crate::error::Result;
use fearless_simd::{Select, Simd, SimdBase, SimdMask};
use std::mem::MaybeUninit;
use std::slice;

/// # Safety
/// As for [`Primitives::softmax`](crate::device::primitives::Primitives::softmax).
pub(super) unsafe fn softmax(cpu: &Kernels, x: &Array, len: usize, log: bool, out: &Array) -> Result<()> {
    team::split(cpu.threads(), x.len() / len, 6 * (len + LANES), &|rows| {
        with_real!(x.kind(), C => dispatch!(cpu.level, simd => for row in rows {
            // SAFETY: both arrays have this row, and no other task writes it.
            unsafe {
                let (x, out) = (&x.elements::<C>()[row * len..][..len], out.address().cast::<C>().add(row * len));
                softmax_row(simd, x, log, out);
            }
        }))
    });
    Ok(())
}

/// # Safety
/// `out` has space for a copy of `x`, apart from it.
#[inline(always)]
unsafe fn softmax_row<S: Simd, C: Real>(simd: S, x: &[C], log: bool, out: *mut C) {
    let max = reduce_slice::<C, Shift>(x);
    // SAFETY: the caller vouches for the space, and any bytes are a valid `MaybeUninit`.
    let out = unsafe { slice::from_raw_parts_mut(out.cast::<MaybeUninit<C>>(), x.len()) };
    if max == C::HIGHEST {
        softmax_limit(x, log, out);
    } else if log {
        // The maximum contributes `e^0 = 1`, beside which small terms would round away. So `ln_1p` adds that 1.
        let (zero, mut maxima) = (C::Native::<S>::splat(simd, C::ZERO), 0);
        let below = sum_of_powers(
            simd,
            x,
            max,
            #[inline(always)]
            |gaps, powers, _| {
                let is_max = gaps.simd_eq(zero);
                maxima += is_max.to_bitmask().count_ones() as usize;
                is_max.select(zero, powers)
            },
        );
        let log_total = C::from_f64((below + (maxima as f64 - 1.0)).ln_1p());
        for (out, &x) in out.iter_mut().zip(x) {
            out.write((x - max) - log_total);
        }
    } else {
        let to = out.as_mut_ptr().cast::<C>();
        let total = sum_of_powers(
            simd,
            x,
            max,
            #[inline(always)]
            |_, powers, at| {
                // SAFETY: `out` is as long as `x`.
                unsafe { store_within(powers, to.add(at), x.len() - at) };
                powers
            },
        );
        let scale = C::from_f64(total.recip());
        // SAFETY: the powers were written to all of it.
        for out in unsafe { out.assume_init_mut() } {
            *out *= scale;
        }
    }
}

/// The sum of `term(x - max, e^(x - max), first position)` over the vectors of `x`. The last is padded with `-inf`.
#[inline(always)]
fn sum_of_powers<S: Simd, C: Real>(
    simd: S,
    x: &[C],
    max: C,
    mut term: impl FnMut(C::Native<S>, C::Native<S>, usize) -> C::Native<S>,
) -> f64 {
    let (width, mut total, mut at) = (C::Native::<S>::LEN, 0.0, 0);
    // A short run is summed in lanes and the runs in `f64`, so that a long row loses nothing.
    for run in x.chunks(64 * LANES) {
        let (mut sums, mut vectors) = (C::Native::<S>::splat(simd, C::ZERO), run.chunks_exact(width));
        for vector in &mut vectors {
            let gaps = C::Native::<S>::from_slice(simd, vector) - max;
            // SAFETY: the vector lies within `x`. Knowing so, `term` needs no test for a short one.
            unsafe { std::hint::assert_unchecked(x.len() - at >= width) };
            sums += term(gaps, math::exp(gaps), at);
            at += width;
        }
        if let rest @ [_, ..] = vectors.remainder() {
            let mut padded = [C::LOWEST; LANES];
            padded[..rest.len()].copy_from_slice(rest);
            let gaps = C::Native::<S>::from_slice(simd, &padded[..width]) - max;
            sums += term(gaps, math::exp(gaps), at);
        }
        total += sums.reduce_sum().cast::<f64>();
    }
    total
}

/// For a row that holds `inf`. A single one takes all the probability; with several there is no limit.
#[cold]
fn softmax_limit<C: Real>(x: &[C], log: bool, out: &mut [MaybeUninit<C>]) {
    let single = x.iter().filter(|&&x| x == C::HIGHEST).count() == 1;
    for (out, &x) in out.iter_mut().zip(x) {
        let probability = if single { f64::from(x == C::HIGHEST) } else { f64::NAN };
        out.write(C::from_f64(if log { probability.ln() } else { probability }));
    }
}

/// # Safety
/// As for [`Primitives::arg_extreme`](crate::device::primitives::Primitives::arg_extreme).
pub(super) unsafe fn arg_extreme(cpu: &Kernels, x: &Array, len: usize, extreme: ReduceOp, out: &Array) -> Result<()> {
    team::split(cpu.threads(), out.len(), 2 * (len + LANES), &|rows| {
        with_compute!(x.kind(), C => dispatch!(cpu.level, up to widest_for::<C>(), _simd => for row in rows {
            // SAFETY: `x` has this row and `out` an `i64` for it, which no other task writes.
            unsafe {
                let position = first_extreme(&x.elements::<C>()[row * len..][..len], extreme);
                out.address().cast::<i64>().add(row).write(position as i64);
            }
        }))
    });
    Ok(())
}

#[inline(always)]
fn first_extreme<C: Arith>(values: &[C], extreme: ReduceOp) -> usize {
    let best = if extreme == ReduceOp::Max { reduce_slice::<C, Max>(values) } else { reduce_slice::<C, Min>(values) };
    let is_best = |value: &C| (*value == best) | value.is_nan();
    // Whole blocks are passed over without a branch per element.
    let blocks = values.as_chunks::<LANES>().0.iter();
    let start = LANES * blocks.take_while(|block| !block.iter().fold(false, |any, value| any | is_best(value))).count();
    start + values[start..].iter().position(is_best).expect("the extreme is one of the values")
}
