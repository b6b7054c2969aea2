//! The forward pass, for a block of queries or for a single one.
use super::{Arena, Head, KEYS, QUERIES, Sizes};
use crate::device::cpu::finite::all_finite;
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::reduce::{Shift, Sum, reduce_slice};
use crate::device::cpu::map::tile::{Extent, LANES, Tile};
use crate::device::cpu::product::blocked::PRODUCTS_PER_ELEMENT;
use crate::device::cpu::product::skinny::Skinny;
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::simd::math::{Real, exp_of_gap};
use crate::device::cpu::simd::vector::{Vector, load, splat, store, with_real};
use crate::device::cpu::{Kernels, team};
use crate::device::layers::{Attended, Attention};
use crate::error::Result;
use fearless_simd::{Select, Simd, SimdBase};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// # Safety
/// As for [`LayerKernels::attend`](crate::device::layers::LayerKernels::attend).
pub(crate) unsafe fn forward(cpu: &Kernels, attention: &Attention, results: Attended) -> Result<bool> {
    let (Sizes { batches, queries, keys, width, value_width }, kind) = (Sizes::of(attention), results.mixed.kind());
    let has_rows = [attention.keys, attention.values].iter().all(|array| Tile::matrix(array, 0).col == 1);
    // So few queries, as in decoding, would leave most of each vector empty.
    let one_by_one = queries <= 3 && has_rows && attention.dropping.is_none() && keys <= 1 << 16;
    let per_unit = if one_by_one { 1 } else { QUERIES };
    let scratch_len = if one_by_one { width + keys + 2 * LANES } else { (width + value_width + 2 * KEYS) * QUERIES };
    let (blocks, usable) = (queries.div_ceil(per_unit), AtomicBool::new(true));
    let cost = keys.saturating_mul(width + value_width + 32).saturating_mul(per_unit.min(queries).max(8))
        / PRODUCTS_PER_ELEMENT;
    team::split_with_scratch(cpu.threads(), batches * blocks, cost, scratch_len * kind.size(), &|units, scratch| {
        for unit in units {
            // Under a causal mask later blocks cost more, so early and late ones take turns.
            let (head, turn) = (&Head::new(cpu, attention, unit / blocks), unit % blocks);
            let first = per_unit * if turn % 2 == 0 { turn / 2 } else { blocks - 1 - turn / 2 };
            let own = &(first..queries.min(first + per_unit));
            let [mixed, softmax] =
                [results.mixed, results.softmax].map(|all| Tile::matrix(all, head.batch).from(first, 0));
            // SAFETY: these queries exist, no other task has their results, and the scratch was made for their kernel.
            let is_usable = with_real!(kind, C => unsafe {
                dispatch_floats!(C, cpu.level, simd => match one_by_one {
                    true => single::<_, C>(simd, head, first, Arena(scratch), mixed, softmax),
                    false => block::<_, C>(simd, head, own, Arena(scratch), mixed, softmax),
                });
                let is_honest = |query: usize| *softmax.at::<C>(query - first, 1) != 0.0 || !head.sees_a_key::<C>(query);
                all_finite(cpu.level, kind, mixed.address, own.len() * value_width) && own.clone().all(is_honest)
            });
            if !is_usable {
                usable.store(false, Relaxed);
            }
        }
    })?;
    Ok(usable.into_inner())
}

/// # Safety
/// `queries` exist, all has type `C`, `scratch` is that of [`forward`], and the results are ours to write.
#[inline(always)]
unsafe fn block<S: Simd, C: Real>(
    simd: S,
    head: &Head,
    queries: &Range<usize>,
    mut scratch: Arena,
    mixed: Tile,
    softmax: Tile,
) {
    let (Sizes { width, value_width, .. }, lanes) = (head.sizes, Vector::<S, C>::LEN);
    let [packed, sums, scores, factors] = scratch.take_columns::<C, _>([width, value_width, KEYS, KEYS]);
    let (zero, lowest) = (splat(simd, C::ZERO), splat(simd, C::LOWEST));
    let extent = Extent { rows: value_width, cols: queries.len().next_multiple_of(head.micro.lanes) };
    let (mut maxima, mut totals) = ([C::LOWEST; QUERIES], [C::ZERO; QUERIES]);
    // SAFETY: each tile has `QUERIES` columns, of which those of `extent` are written before they are read.
    unsafe {
        head.pack_columns(head.queries, queries, width, C::from_f64(head.attention.scale), packed);
        sums.zero(Extent::row(value_width * QUERIES));
        for keys in head.key_blocks(queries) {
            head.score::<C>(queries, &keys, packed, scores);
            let factors = head.dropout::<C>(queries, &keys, factors);
            for col in (0..extent.cols).step_by(lanes) {
                let at = |tile: Tile, row: usize| tile.address.cast::<C>().add(row * QUERIES + col);
                let (old, mut two) = (load(simd, maxima.as_ptr().add(col)), [lowest; 2]);
                for row in 0..keys.len() {
                    two = [two[1], two[0].max(load(simd, at(scores, row)))];
                }
                let new = old.max(two[0].max(two[1]));
                let shift = new.simd_eq(lowest).select(zero, new);
                let (fade, mut total) = (exp_of_gap(old - shift), zero);
                for row in 0..keys.len() {
                    let mut power = exp_of_gap(load(simd, at(scores, row)) - shift);
                    total += power;
                    if let Some(factors) = factors {
                        power *= load(simd, at(factors, row));
                    }
                    store::<S, C>(power, at(scores, row));
                }
                store::<S, C>(new, maxima.as_mut_ptr().add(col));
                store::<S, C>(load(simd, totals.as_ptr().add(col)) * fade + total, totals.as_mut_ptr().add(col));
                for row in 0..if keys.start == 0 { 0 } else { value_width } {
                    store::<S, C>(load(simd, at(sums, row)) * fade, at(sums, row));
                }
            }
            let values = head.values.from(keys.start, 0).transposed();
            let weights = head.micro.unpacked(scores, extent.cols);
            head.micro.multiply(values, weights, sums, Some(sums), extent, keys.len());
        }
        copy(head.micro.level, sums.transposed(), mixed, Extent { rows: queries.len(), cols: value_width });
        for query in 0..queries.len() {
            finish(mixed.at(query, 0), value_width, maxima[query], totals[query], softmax.at(query, 0));
        }
    }
}

/// Divides an output row by the softmax's denominator `total`, and saves the statistics for the backward pass.
/// # Safety
/// `row` has `len` elements and `softmax` two, all ours to write.
#[inline(always)]
unsafe fn finish<C: Real>(row: *mut C, len: usize, max: C, total: C, softmax: *mut C) {
    let (max, factor) = if total == C::ZERO { (C::ZERO, C::ZERO) } else { (max, C::ONE / total) };
    // SAFETY: the caller upholds the contract.
    unsafe {
        slice::from_raw_parts_mut(row, len).iter_mut().for_each(|value| *value *= factor);
        softmax.cast::<[C; 2]>().write([max, factor]);
    }
}

/// # Safety
/// As for [`block`], for one query, with contiguous keys and values, and no dropout.
#[inline(always)]
unsafe fn single<S: Simd, C: Real>(simd: S, head: &Head, query: usize, mut scratch: Arena, mixed: Tile, softmax: Tile) {
    let (Sizes { width, value_width, .. }, seen) = (head.sizes, head.seen_by(query));
    let scaled = scratch.take::<C>(1, width.next_multiple_of(LANES));
    let scores = scratch.take::<C>(1, seen.next_multiple_of(LANES));
    let product = |few, many, out, extent, terms| Skinny { few, many, scales: None, bias: None, out, extent, terms };
    // SAFETY: the scratch has the query and its scores up to whole vectors, and each is written before it is read.
    unsafe {
        let scale = C::from_f64(head.attention.scale);
        (0..width).for_each(|col| scaled.at::<C>(0, col).write(*head.queries.at::<C>(query, col) * scale));
        if seen > 0 {
            product(scaled, head.keys.transposed(), scores, Extent::row(seen), width).by_columns(&head.micro);
        }
        (seen..scores.row as usize).for_each(|key| scores.at::<C>(0, key).write(C::LOWEST));
        let row = slice::from_raw_parts_mut(scores.at::<C>(0, 0), scores.row as usize);
        if head.mask.or(head.bias).is_some() {
            (0..seen).for_each(|key| row[key] += head.addend::<C>(query, key));
        }
        let max = reduce_slice::<C, Shift>(row);
        let shift = splat(simd, if max == C::LOWEST { C::ZERO } else { max });
        for vector in row.chunks_exact_mut(Vector::<S, C>::LEN) {
            exp_of_gap(Vector::<S, C>::from_slice(simd, vector) - shift).store_slice(vector);
        }
        let total = reduce_slice::<C, Sum>(row);
        product(scores, head.values, mixed, Extent::row(value_width), seen).by_rows(&head.micro);
        finish(mixed.at(0, 0), value_width, max, total, softmax.at(0, 0));
    }
}
