//! A bitonic sorting network on vectors of 32-bit keys, which has no branch on the data.
//!
//! The keys are in order down the vectors and then across the lanes. So nearly every step compares whole vectors, and
//! only the last three merges move anything between lanes.
use crate::device::cpu::copy::copy;
use crate::device::cpu::level::dispatch;
use crate::device::cpu::tile::{Extent, Tile};
use crate::dtype::Kind;
use fearless_simd::{Level, Select, Simd, SimdBase, i32x8};
use std::mem::MaybeUninit;

const LANES: usize = 8;
/// Eight vectors, which the first steps sort in registers.
const SHORTEST: usize = 8 * LANES;
/// What stays in the second-level cache.
const LONGEST: usize = 1 << 16;

type Keys = [i32; LANES];

/// The room that [`sort`] needs for `len` keys.
pub(super) fn room_for(len: usize) -> usize {
    2 * len.clamp(SHORTEST, LONGEST).next_power_of_two()
}

pub(super) fn sort(level: Level, keys: &mut [i32], room: &mut [MaybeUninit<i32>]) {
    let padded = keys.len().max(SHORTEST).next_power_of_two();
    if keys.len() < SHORTEST / 3 {
        return keys.sort_unstable();
    }
    // Partitioning costs less than sorting so much padding, or than leaving the cache.
    if padded > LONGEST || (padded > 8 * SHORTEST && keys.len() < padded / 8 * 5) {
        let (low, _, high) = keys.select_nth_unstable(padded / 2);
        return [low, high].into_iter().for_each(|part| sort(level, part, room));
    }
    let (work, turned) = room[..2 * padded].split_at_mut(padded);
    work[..keys.len()].write_copy_of_slice(keys);
    work[keys.len()..].fill(MaybeUninit::new(i32::MAX));
    // SAFETY: all of `work` was just written.
    let vectors = unsafe { work.assume_init_mut() }.as_chunks_mut::<LANES>().0;
    dispatch!(level, simd => sort_vectors(simd, vectors));

    let extent = Extent { rows: LANES, cols: vectors.len() };
    let from = Tile::dense(vectors.as_mut_ptr().cast(), Kind::I32, LANES).transposed();
    // SAFETY: both halves of the room have this extent, and the copy writes all of the second.
    keys.copy_from_slice(unsafe {
        copy(level, from, Tile::dense(turned.as_mut_ptr().cast(), Kind::I32, extent.cols), extent);
        turned[..keys.len()].assume_init_ref()
    });
}

/// There are eight vectors, or a higher power of two.
#[inline(always)]
fn sort_vectors<S: Simd>(simd: S, vectors: &mut [Keys]) {
    #[rustfmt::skip]
    const SORT_EIGHT: [[usize; 2]; 19] = [
        [0, 1], [2, 3], [4, 5], [6, 7], [0, 2], [1, 3], [4, 6], [5, 7], [1, 2], [5, 6],
        [0, 4], [1, 5], [2, 6], [3, 7], [2, 4], [3, 5], [1, 2], [3, 4], [5, 6],
    ];
    for eight in vectors.as_chunks_mut::<8>().0 {
        exchange(simd, eight.each_mut(), SORT_EIGHT);
    }
    for run in (4..=vectors.len().ilog2()).map(|bits| 1 << bits) {
        for pair_of_runs in vectors.chunks_exact_mut(run) {
            let (low, high) = pair_of_runs.split_at_mut(run / 2);
            for (a, b) in low.iter_mut().zip(high.iter_mut().rev()) {
                exchange(simd, [a, b], [[0, 1]]);
            }
        }
        finish_merges(simd, vectors, run / 2);
    }
    merge_lanes::<S, 2>(simd, vectors);
    merge_lanes::<S, 4>(simd, vectors);
    merge_lanes::<S, 8>(simd, vectors);
}

/// Puts the lower keys of each pair of vectors first, a pair at a time.
#[inline(always)]
fn exchange<S: Simd, const N: usize, const STEPS: usize>(simd: S, vectors: [&mut Keys; N], pairs: [[usize; 2]; STEPS]) {
    let mut held = [i32x8::splat(simd, 0); N];
    for i in 0..N {
        held[i] = i32x8::load_array(simd, *vectors[i]);
    }
    for &[a, b] in &pairs {
        (held[a], held[b]) = (held[a].min(held[b]), held[a].max(held[b]));
    }
    for i in 0..N {
        *vectors[i] = held[i].to_array();
    }
}

/// Sorts each `run` of vectors, whose keys rise and then fall. A pass takes two or three steps where it can.
#[inline(always)]
fn finish_merges<S: Simd>(simd: S, vectors: &mut [Keys], mut run: usize) {
    #[rustfmt::skip]
    const MERGE_EIGHT: [[usize; 2]; 12] =
        [[0, 4], [1, 5], [2, 6], [3, 7], [0, 2], [1, 3], [4, 6], [5, 7], [0, 1], [2, 3], [4, 5], [6, 7]];
    while run > 8 {
        for whole in vectors.chunks_exact_mut(run) {
            let (low, high) = whole.split_at_mut(run / 2);
            if run == 16 {
                for (a, b) in low.iter_mut().zip(high) {
                    exchange(simd, [a, b], [[0, 1]]);
                }
                continue;
            }
            let ((a, b), (c, d)) = (low.split_at_mut(run / 4), high.split_at_mut(run / 4));
            for ((a, b), (c, d)) in a.iter_mut().zip(b).zip(c.iter_mut().zip(d)) {
                exchange(simd, [a, b, c, d], [[0, 2], [1, 3], [0, 1], [2, 3]]);
            }
        }
        run /= 4;
    }
    for eight in vectors.as_chunks_mut::<8>().0 {
        exchange(simd, eight.each_mut(), MERGE_EIGHT);
    }
}

/// Lane `i` of the result is lane `i ^ mask`.
#[inline(always)]
fn swapped<S: Simd>(simd: S, keys: i32x8<S>, mask: usize) -> i32x8<S> {
    i32x8::from_fn(
        simd,
        #[inline(always)]
        |lane| keys[lane ^ mask],
    )
}

/// `a` and `b` in order, but the other way round in the lanes that have `bit` set.
#[inline(always)]
fn ordered<S: Simd>(simd: S, a: i32x8<S>, b: i32x8<S>, bit: usize) -> [i32x8<S>; 2] {
    let is_early = i32x8::from_fn(
        simd,
        #[inline(always)]
        |lane| (lane & bit) as i32,
    )
    .simd_eq(i32x8::splat(simd, 0));
    [is_early.select(a.min(b), a.max(b)), is_early.select(a.max(b), a.min(b))]
}

/// Merges the two sorted halves of each group of `WIDTH` lanes.
#[inline(always)]
fn merge_lanes<S: Simd, const WIDTH: usize>(simd: S, vectors: &mut [Keys]) {
    let (low, high) = vectors.split_at_mut(vectors.len() / 2);
    for (first, last) in low.iter_mut().zip(high.iter_mut().rev()) {
        let mirrored = swapped(simd, i32x8::load_array(simd, *last), WIDTH - 1);
        let [a, b] = ordered(simd, i32x8::load_array(simd, *first), mirrored, WIDTH / 2);
        for (slot, mut keys) in [(first, a), (last, swapped(simd, b, WIDTH - 1))] {
            if WIDTH == 8 {
                keys = ordered(simd, keys, swapped(simd, keys, 2), 2)[0];
            }
            if WIDTH >= 4 {
                keys = ordered(simd, keys, swapped(simd, keys, 1), 1)[0];
            }
            *slot = keys.to_array();
        }
    }
    finish_merges(simd, vectors, vectors.len());
}
