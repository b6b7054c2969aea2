//! Sorts rows. Elements are compared as integer keys, so that floats need no test for NaN.
mod network;

use super::simd::arith::{Arith, with_compute};
use super::{Kernels, team};
use crate::device::Array;
use crate::device::cpu::simd::level::{dispatch, widest_for};
use crate::error::Result;
use fearless_simd::Level;
use std::mem::MaybeUninit;
use std::slice;

trait Sortable: Arith {
    type Key: Copy + Ord + std::ops::Not<Output = Self::Key>;
    /// A key, and below it a position, so that sorting these is stable.
    type Ranked: Copy + Ord;

    /// Both zeros have one key, and so have all NaNs, which is the highest.
    fn key(self) -> Self::Key;
    fn of_key(key: Self::Key) -> Self;
    fn ranked(key: Self::Key, position: usize) -> Self::Ranked;
    fn parts(ranked: Self::Ranked) -> (Self::Key, usize);
    fn sort(level: Level, keys: &mut [Self::Key], scratch: &mut [MaybeUninit<i32>]);
}

macro_rules! sortable {
    ($Float:ty, $Key:ty, position: $Position:ty, ranked: $Ranked:ty, sort: $sort:expr) => {
        // Negative floats are ordered opposite to their bits, so their magnitude bits are inverted.
        sortable!(@ $Float, $Key, $Position, $Ranked, $sort,
            |x| if x.is_nan() { <$Key>::MAX } else { sortable!(@mirror $Key, (x + 0.0).to_bits().cast_signed()) },
            |key| Self::from_bits(sortable!(@mirror $Key, key).cast_unsigned()));
        sortable!(@ $Key, $Key, $Position, $Ranked, $sort, |x| x, |key| key);
    };
    (@mirror $Key:ty, $bits:expr) => { $bits ^ (($bits >> (<$Key>::BITS - 1)) & <$Key>::MAX) };
    (@ $C:ty, $Key:ty, $Position:ty, $Ranked:ty, $sort:expr, |$x:ident| $to:expr, |$key:ident| $from:expr) => {
        impl Sortable for $C {
            type Key = $Key;
            type Ranked = $Ranked;
            #[inline(always)]
            fn key(self) -> $Key {
                let $x = self;
                $to
            }
            #[inline(always)]
            fn of_key($key: $Key) -> Self {
                $from
            }
            #[inline(always)]
            fn ranked(key: $Key, position: usize) -> $Ranked {
                <$Ranked>::from(key) << <$Key>::BITS | position as $Ranked
            }
            #[inline(always)]
            fn parts(ranked: $Ranked) -> ($Key, usize) {
                ((ranked >> <$Key>::BITS) as $Key, ranked as $Position as usize)
            }
            fn sort(level: Level, keys: &mut [$Key], scratch: &mut [MaybeUninit<i32>]) {
                $sort(level, keys, scratch)
            }
        }
    };
}
sortable!(f32, i32, position: u32, ranked: i64, sort: network::sort);
sortable!(f64, i64, position: u64, ranked: i128, sort: |_, keys: &mut [i64], _| keys.sort_unstable());

macro_rules! with_sortable {
    ($kind:expr, $C:ident => $body:expr) => { with_compute!(@ $kind, $C, $body; I32 i32, I64 i64, F32 f32, F64 f64) };
}

#[inline(always)]
fn directed_key<C: Sortable>(x: C, descending: bool) -> C::Key {
    if descending { !x.key() } else { x.key() }
}

/// # Safety
/// `address` has space for `len` of `X`, which nothing else uses meanwhile.
unsafe fn uninit_slice<'a, X>(address: *mut X, len: usize) -> &'a mut [MaybeUninit<X>] {
    // SAFETY: the caller upholds the contract.
    unsafe { slice::from_raw_parts_mut(address.cast(), len) }
}

/// # Safety
/// As for [`Primitives::sort`](crate::device::primitives::Primitives::sort).
pub(super) unsafe fn sort(cpu: &Kernels, x: &Array, len: usize, descending: bool, out: &Array) -> Result<bool> {
    let spare = network::scratch_len(len);
    let (rows, cost) = (x.len() / len, len.saturating_mul(24));
    team::split_with_scratch(cpu.threads(), rows, cost, spare * size_of::<i32>(), &|rows, own| {
        // SAFETY: both arrays have these rows, which no other task writes. A key is as large as an element.
        with_sortable!(x.kind(), C => unsafe {
            for row in rows {
                let [x, out] = [x, out].map(|array| array.address().cast::<C>().add(row * len));
                sort_row(cpu.level, slice::from_raw_parts(x, len), descending, out, uninit_slice(own.cast(), spare));
            }
        })
    })?;
    Ok(true)
}

/// # Safety
/// `out` has space for a copy of `x`, apart from it. It holds the keys meanwhile.
unsafe fn sort_row<C: Sortable>(level: Level, x: &[C], descending: bool, out: *mut C, spare: &mut [MaybeUninit<i32>]) {
    let (keys, is_negative_zero) = (out.cast::<C::Key>(), |x: C| (x == C::ZERO) & x.cast::<f32>().is_sign_negative());
    // SAFETY: the caller upholds the contract. All keys are written before they are read, and likewise the results.
    dispatch!(level, up to Avx2, _simd => unsafe {
        x.iter().enumerate().for_each(|(i, &x)| keys.add(i).write(directed_key(x, descending)));
        C::sort(level, slice::from_raw_parts_mut(keys, x.len()), spare);
        let first_zero = slice::from_raw_parts(keys, x.len()).partition_point(|&key| key < directed_key(C::ZERO, descending));
        (0..x.len()).for_each(|i| out.add(i).write(C::of_key(if descending { !*keys.add(i) } else { *keys.add(i) })));
        // Keys have lost the signs of the zeros, which keep their order.
        if C::KIND.is_float() && x.iter().fold(false, |any, &x| any | is_negative_zero(x)) {
            x.iter().filter(|&&x| x == C::ZERO).enumerate().for_each(|(i, &zero)| out.add(first_zero + i).write(zero));
        }
    })
}

/// Top-k compares this many elements with its running threshold at once.
const BLOCK: usize = 32;

/// # Safety
/// As for [`Primitives::argsort`](crate::device::primitives::Primitives::argsort).
pub(super) unsafe fn argsort(cpu: &Kernels, x: &Array, len: usize, descending: bool, out: &Array) -> Result<()> {
    let (rows, wanted) = (x.len() / len, out.len() / (x.len() / len));
    let capacity = len.min(wanted.saturating_mul(2).saturating_add(4 * BLOCK));
    let (cost, bytes) = (len.saturating_add(capacity.saturating_mul(64)), capacity.saturating_mul(2 * x.kind().size()));
    team::split_with_scratch(cpu.threads(), rows, cost, bytes, &|rows, own| {
        // SAFETY: both arrays have these rows, which no other task writes. The scratch is aligned for any type.
        with_sortable!(x.kind(), C => unsafe {
            let candidates = uninit_slice(own.cast(), capacity);
            candidates.fill(MaybeUninit::new(C::ranked(0, 0)));
            let candidates = candidates.assume_init_mut();
            for row in rows {
                let (x, out) = (x.address().cast::<C>().add(row * len), out.address().cast::<i64>().add(row * wanted));
                let (x, scratch) = (slice::from_raw_parts(x, len), &mut *candidates);
                dispatch!(cpu.level, up to widest_for::<C>(), _simd => select(x, descending, wanted, scratch));
                candidates[..wanted].sort_unstable();
                (0..wanted).for_each(|i| out.add(i).write(C::parts(candidates[i]).1 as i64));
            }
        })
    })
}

/// Top-k: puts the `wanted` elements that sort first at the start of `candidates`, in any order. `candidates` must hold
/// all of `x`, or at least `wanted + BLOCK` elements.
#[inline(always)]
fn select<C: Sortable>(x: &[C], descending: bool, wanted: usize, candidates: &mut [C::Ranked]) {
    let (head, rest) = x.split_at(candidates.len());
    for (position, (candidate, &x)) in candidates.iter_mut().zip(head).enumerate() {
        *candidate = C::ranked(directed_key(x, descending), position);
    }
    let keep_best = |candidates: &mut [C::Ranked]| C::parts(*candidates.select_nth_unstable(wanted - 1).1).0;
    let (mut threshold, mut count) = (keep_best(candidates), wanted);
    for (index, block) in rest.chunks(BLOCK).enumerate() {
        // A tie with the threshold loses, since the sort is stable and this element comes later.
        let beats_threshold = |x: C| directed_key(x, descending) < threshold;
        if block.first_chunk::<BLOCK>().is_some_and(|all| !all.iter().fold(false, |any, &x| any | beats_threshold(x))) {
            continue;
        }
        for (position, &x) in (head.len() + index * BLOCK..).zip(block) {
            candidates[count] = C::ranked(directed_key(x, descending), position);
            count += usize::from(beats_threshold(x));
        }
        if count + BLOCK > candidates.len() {
            (threshold, count) = (keep_best(&mut candidates[..count]), wanted);
        }
    }
    keep_best(&mut candidates[..count]);
}
