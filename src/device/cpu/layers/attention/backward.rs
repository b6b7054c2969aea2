//! The backward pass, which computes each block of weights again. One thread has all of a head, so that its keys and
//! values gather their gradients in a fixed order.
use super::{Arena, Head, KEYS, QUERIES, Sizes};

use crate::device::cpu::finite::all_finite;
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::reduce::{Sum, reduce_slice};
use crate::device::cpu::map::tile::{Extent, LANES, Tile};
use crate::device::cpu::product::blocked::PRODUCTS_PER_ELEMENT;
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::simd::math::{Real, exp_of_gap};
use crate::device::cpu::simd::vector::{Vector, load, store, with_real};
use crate::device::cpu::{Kernels, team};
use crate::device::layers::{Attention, AttentionGradients};
use crate::error::Result;
use fearless_simd::{Simd, SimdBase};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The matrices of one head that only this pass has.
struct Gradients {
    mixed: Tile,
    softmax: Tile,
    of_mixed: Tile,
    of_queries: Tile,
    of_keys: Tile,
    of_values: Tile,
    of_scores: Option<Tile>,
}

/// # Safety
/// As for [`LayerKernels::attention_gradients`](crate::device::layers::LayerKernels::attention_gradients).
pub(crate) unsafe fn backward(cpu: &Kernels, attention: &Attention, arrays: AttentionGradients) -> Result<bool> {
    let AttentionGradients { results, gradient, shares, scores } = arrays;
    let (Sizes { batches, queries, keys, width, value_width }, kind) = (Sizes::of(attention), gradient.kind());
    let scratch_bytes = (3 * (width + LANES) + 3 * (value_width + LANES) + 3 * KEYS) * QUERIES * kind.size();
    let cost = keys.saturating_mul(queries).saturating_mul(3 * (width + value_width)) / PRODUCTS_PER_ELEMENT;
    let usable = AtomicBool::new(true);
    team::split_with_scratch(cpu.threads(), batches, cost, scratch_bytes, &|batches, scratch| {
        for batch in batches {
            let (head, matrix) = (&Head::new(cpu, attention, batch), |array| Tile::matrix(array, batch));
            let ([of_queries, of_keys, of_values], of_scores) = (shares.map(matrix), scores.map(matrix));
            let (mixed, softmax, of_mixed) = (matrix(results.mixed), matrix(results.softmax), matrix(gradient));
            let all = &Gradients { mixed, softmax, of_mixed, of_queries, of_keys, of_values, of_scores };
            let written = [(of_queries, queries * width), (of_keys, keys * width), (of_values, keys * value_width)];
            // SAFETY: no other task has this head, whose shares are dense, and the scratch was made for a block.
            unsafe {
                written[1..].iter().for_each(|&(tile, len)| tile.zero(Extent::row(len)));
                for first in (0..queries).step_by(QUERIES) {
                    let own = first..queries.min(first + QUERIES);
                    with_real!(kind, C => dispatch_floats!(C, cpu.level, simd => block::<_, C>(simd, head, &own, Arena(scratch), all)));
                }
                if !written.iter().all(|&(tile, len)| all_finite(cpu.level, kind, tile.address, len)) {
                    usable.store(false, Relaxed);
                }
            }
        }
    })?;
    Ok(usable.into_inner())
}

/// Writes the gradient of `queries`, and adds their part to the others.
/// # Safety
/// `queries` exist, all has type `C`, `scratch` is that of [`backward`], and the gradients are ours to write.
#[inline(always)]
unsafe fn block<S: Simd, C: Real>(simd: S, head: &Head, queries: &Range<usize>, mut scratch: Arena, all: &Gradients) {
    let (Sizes { width, value_width, .. }, micro, lanes) = (head.sizes, head.micro, Vector::<S, C>::LEN);
    let (count, scale, cols) =
        (queries.len(), C::from_f64(head.attention.scale), queries.len().next_multiple_of(micro.lanes));
    // The queries and the incoming gradient are each needed both ways round.
    let [query_columns, gradient_columns, sums] = scratch.take_columns::<C, _>([width, value_width, width]);
    let query_rows = scratch.take::<C>(QUERIES, width.next_multiple_of(LANES));
    let gradient_rows = scratch.take::<C>(QUERIES, value_width.next_multiple_of(LANES));
    let [weights, slopes, factors] = scratch.take_columns::<C, _>([KEYS; 3]);
    let [mut maxima, mut inverses, mut means] = [[C::ZERO; QUERIES]; 3];
    // SAFETY: each tile is written, up to whole vectors, before it is read, and these keys and queries exist.
    unsafe {
        head.pack_columns(head.queries, queries, width, scale, query_columns);
        head.pack_columns(all.of_mixed, queries, value_width, C::ONE, gradient_columns);
        for (columns, rows, len) in [(query_columns, query_rows, width), (gradient_columns, gradient_rows, value_width)]
        {
            copy(micro.level, columns.transposed(), rows, Extent { rows: count, cols: len });
            rows.from(0, len).zero(Extent { rows: count, cols: rows.row as usize - len });
        }
        for (i, query) in queries.clone().enumerate() {
            [maxima[i], inverses[i]] = all.softmax.at::<C>(query, 0).cast::<[C; 2]>().read();
            // Softmax's gradient needs `sum(weight * d weight)` for each query, which equals `output . d output`.
            let (products, mixed, gradient) =
                (scratch.0.cast::<C>(), all.mixed.at::<C>(query, 0), gradient_rows.at::<C>(i, 0));
            (0..value_width).for_each(|col| products.add(col).write(*mixed.add(col) * *gradient.add(col)));
            means[i] = reduce_slice::<C, Sum>(slice::from_raw_parts(products, value_width));
        }
        sums.zero(Extent::row(width * QUERIES));
        for keys in head.key_blocks(queries) {
            let (extent, rows) = (Extent { rows: keys.len(), cols }, keys.len());
            head.score::<C>(queries, &keys, query_columns, weights);
            let own_values = head.values.from(keys.start, 0);
            micro.multiply(own_values, micro.unpacked(gradient_columns, cols), slopes, None, extent, value_width);
            let factors = head.dropout::<C>(queries, &keys, factors);
            for col in (0..cols).step_by(lanes) {
                let of_queries = |numbers: &[C; QUERIES]| numbers.as_ptr().add(col);
                let max = load(simd, of_queries(&maxima));
                let inverse = load(simd, of_queries(&inverses));
                let mean = load(simd, of_queries(&means));
                for row in 0..rows {
                    let at = |tile: Tile| tile.address.cast::<C>().add(row * QUERIES + col);
                    let weight = exp_of_gap(load(simd, at(weights)) - max) * inverse;
                    let (mut kept, mut slope) = (weight, load(simd, at(slopes)));
                    if let Some(factors) = factors {
                        (kept, slope) = (kept * load(simd, at(factors)), slope * load(simd, at(factors)));
                    }
                    store::<S, C>(kept, at(weights));
                    store::<S, C>(weight * (slope - mean), at(slopes));
                }
            }
            for (left, right, total, len) in
                [(weights, gradient_rows, all.of_values, value_width), (slopes, query_rows, all.of_keys, width)]
            {
                let total = total.from(keys.start, 0);
                micro.multiply(left, micro.unpacked(right, len), total, Some(total), Extent { rows, cols: len }, count);
            }
            let (own_keys, right) = (head.keys.from(keys.start, 0).transposed(), micro.unpacked(slopes, cols));
            micro.multiply(own_keys, right, sums, Some(sums), Extent { rows: width, cols }, rows);
            if let Some(of_scores) = all.of_scores {
                let block = of_scores.from(queries.start, keys.start);
                copy(micro.level, slopes.transposed(), block, Extent { rows: count, cols: rows });
            }
        }
        slice::from_raw_parts_mut(sums.at::<C>(0, 0), width * QUERIES).iter_mut().for_each(|sum| *sum *= scale);
        let of_queries = all.of_queries.from(queries.start, 0);
        copy(micro.level, sums.transposed(), of_queries, Extent { rows: count, cols: width });
    }
}
