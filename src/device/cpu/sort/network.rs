//! A bitonic sorting network on vectors of 32-bit keys, which has no branch on the data.
//!
//! The keys are in order down the vectors and then across the lanes. So nearly every step compares whole vectors, and
//! only the last few merges move anything between lanes.
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::tile::{Extent, Tile};
use crate::device::cpu::simd::level::dispatch;
use crate::dtype::Kind;
use fearless_simd::{Level, Select, Simd, SimdInt, i32x8};
use std::mem::MaybeUninit;

/// Eight vectors of the narrower kind, which the first steps sort in registers.
const SHORTEST: usize = 64;
/// What stays in the second-level cache.
const LONGEST: usize = 1 << 16;

/// A vector of `LANES` keys.
trait Keys<S: Simd, const LANES: usize>: SimdInt<S, Element = i32, Array = [i32; LANES]> {}

impl<S: Simd, V: SimdInt<S, Element = i32, Array = [i32; LANES]>, const LANES: usize> Keys<S, LANES> for V {}

/// The scratch that [`sort`] needs for `len` keys.
pub(super) fn scratch_len(len: usize) -> usize {
    2 * len.clamp(SHORTEST, LONGEST).next_power_of_two()
}

pub(super) fn sort(level: Level, keys: &mut [i32], scratch: &mut [MaybeUninit<i32>]) {
    let padded = keys.len().max(SHORTEST).next_power_of_two();
    if keys.len() < SHORTEST / 3 {
        return keys.sort_unstable();
    }
    // Partitioning costs less than sorting so much padding, or than leaving the cache.
    if padded > LONGEST || (padded > 8 * SHORTEST && keys.len() < padded / 8 * 5) {
        let (low, _, high) = keys.select_nth_unstable(padded / 2);
        return [low, high].into_iter().for_each(|part| sort(level, part, scratch));
    }
    let (work, turned) = scratch[..2 * padded].split_at_mut(padded);
    work[..keys.len()].write_copy_of_slice(keys);
    work[keys.len()..].fill(MaybeUninit::new(i32::MAX));
    // SAFETY: all of `work` was just written.
    let work = unsafe { work.assume_init_mut() };
    let lanes = sort_down_the_lanes(level, work);

    let extent = Extent { rows: lanes, cols: padded / lanes };
    let from = Tile::dense(work.as_mut_ptr().cast(), Kind::I32, lanes).transposed();
    // SAFETY: both halves of the scratch have this extent, and the copy writes all of the second.
    keys.copy_from_slice(unsafe {
        copy(level, from, Tile::dense(turned.as_mut_ptr().cast(), Kind::I32, extent.cols), extent);
        turned[..keys.len()].assume_init_ref()
    });
}

/// Returns the lanes of the vectors that it used. The number of keys is a power of two, and at least [`SHORTEST`].
fn sort_down_the_lanes(level: Level, keys: &mut [i32]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = level.as_avx512().filter(|_| keys.len() > SHORTEST) {
        simd.vectorize(
            #[inline(always)]
            || sort_vectors::<_, fearless_simd::i32x16<_>, 16>(simd, keys.as_chunks_mut().0),
        );
        return 16;
    }
    dispatch!(level, up to Avx2, simd => sort_vectors::<_, i32x8<_>, 8>(simd, keys.as_chunks_mut().0));
    8
}

/// Puts the lower keys of each pair of `$vectors` first, a pair at a time. A loop over the pairs would not be unrolled,
/// and the vectors, of the type `V` in scope, would then leave the registers.
macro_rules! exchange {
    ($simd:expr, $vectors:expr; $($a:literal $b:literal),+) => {{
        let vectors = $vectors;
        let mut held = load_all::<S, V, LANES, _>($simd, &vectors);
        $((held[$a], held[$b]) = (held[$a].min(held[$b]), held[$a].max(held[$b]));)+
        for (keys, held) in vectors.into_iter().zip(held) {
            *keys = held.to_array();
        }
    }};
}

#[inline(always)]
fn load_all<S: Simd, V: Keys<S, LANES>, const LANES: usize, const N: usize>(
    simd: S,
    vectors: &[&mut [i32; LANES]; N],
) -> [V; N] {
    let mut held = [V::splat(simd, 0); N];
    for i in 0..N {
        held[i] = V::load_array(simd, *vectors[i]);
    }
    held
}

/// There are eight vectors, or a higher power of two.
#[inline(always)]
fn sort_vectors<S: Simd, V: Keys<S, LANES>, const LANES: usize>(simd: S, vectors: &mut [[i32; LANES]]) {
    for eight in vectors.as_chunks_mut::<8>().0 {
        exchange!(simd, eight.each_mut();
            0 1, 2 3, 4 5, 6 7, 0 2, 1 3, 4 6, 5 7, 1 2, 5 6, 0 4, 1 5, 2 6, 3 7, 2 4, 3 5, 1 2, 3 4, 5 6);
    }
    for run in (4..=vectors.len().ilog2()).map(|bits| 1 << bits) {
        for pair_of_runs in vectors.chunks_exact_mut(run) {
            let (low, high) = pair_of_runs.split_at_mut(run / 2);
            for (a, b) in low.iter_mut().zip(high.iter_mut().rev()) {
                exchange!(simd, [a, b]; 0 1);
            }
        }
        finish_merges::<S, V, _>(simd, vectors, run / 2);
    }
    merge_lanes::<S, V, _, 2>(simd, vectors);
    merge_lanes::<S, V, _, 4>(simd, vectors);
    merge_lanes::<S, V, _, 8>(simd, vectors);
    if const { LANES == 16 } {
        merge_lanes::<S, V, _, 16>(simd, vectors);
    }
}

/// Sorts each `run` of vectors, whose keys rise and then fall. A pass takes two or three steps where it can.
#[inline(always)]
fn finish_merges<S: Simd, V: Keys<S, LANES>, const LANES: usize>(
    simd: S,
    vectors: &mut [[i32; LANES]],
    mut run: usize,
) {
    while run > 8 {
        for whole in vectors.chunks_exact_mut(run) {
            let (low, high) = whole.split_at_mut(run / 2);
            if run == 16 {
                for (a, b) in low.iter_mut().zip(high) {
                    exchange!(simd, [a, b]; 0 1);
                }
                continue;
            }
            let ((a, b), (c, d)) = (low.split_at_mut(run / 4), high.split_at_mut(run / 4));
            for ((a, b), (c, d)) in a.iter_mut().zip(b).zip(c.iter_mut().zip(d)) {
                exchange!(simd, [a, b, c, d]; 0 2, 1 3, 0 1, 2 3);
            }
        }
        run /= 4;
    }
    for eight in vectors.as_chunks_mut::<8>().0 {
        exchange!(simd, eight.each_mut(); 0 4, 1 5, 2 6, 3 7, 0 2, 1 3, 4 6, 5 7, 0 1, 2 3, 4 5, 6 7);
    }
}

/// Lane `i` of the result is lane `i ^ mask`.
#[inline(always)]
fn swapped<S: Simd, V: SimdInt<S, Element = i32>>(simd: S, keys: V, mask: usize) -> V {
    V::from_fn(
        simd,
        #[inline(always)]
        |lane| keys[lane ^ mask],
    )
}

/// `a` and `b` in order, but the other way round in the lanes that have `bit` set.
#[inline(always)]
fn ordered<S: Simd, V: SimdInt<S, Element = i32>>(simd: S, a: V, b: V, bit: usize) -> [V; 2] {
    let is_early = V::from_fn(
        simd,
        #[inline(always)]
        |lane| (lane & bit) as i32,
    )
    .simd_eq(V::splat(simd, 0));
    [is_early.select(a.min(b), a.max(b)), is_early.select(a.max(b), a.min(b))]
}

/// Merges the two sorted halves of each group of `WIDTH` lanes.
#[inline(always)]
fn merge_lanes<S: Simd, V: Keys<S, LANES>, const LANES: usize, const WIDTH: usize>(
    simd: S,
    vectors: &mut [[i32; LANES]],
) {
    let (low, high) = vectors.split_at_mut(vectors.len() / 2);
    for (first, last) in low.iter_mut().zip(high.iter_mut().rev()) {
        let mirrored = swapped(simd, V::load_array(simd, *last), WIDTH - 1);
        let [a, b] = ordered(simd, V::load_array(simd, *first), mirrored, WIDTH / 2);
        for (target, mut keys) in [(first, a), (last, swapped(simd, b, WIDTH - 1))] {
            if WIDTH >= 16 {
                keys = ordered(simd, keys, swapped(simd, keys, 4), 4)[0];
            }
            if WIDTH >= 8 {
                keys = ordered(simd, keys, swapped(simd, keys, 2), 2)[0];
            }
            if WIDTH >= 4 {
                keys = ordered(simd, keys, swapped(simd, keys, 1), 1)[0];
            }
            *target = keys.to_array();
        }
    }
    finish_merges::<S, V, _>(simd, vectors, vectors.len());
}
