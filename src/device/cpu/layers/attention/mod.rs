//! Attention by blocks with an online softmax, as in FlashAttention, so that the scores never leave the cache.
//!
//! A block of scores has a row per key and a column per query. Keys and values are then read where they are, and the
//! softmax runs down the columns, in whole vectors. Masking adds `-inf`, which fails to hide a NaN or an infinity. So
//! if a result is not finite, the op's definition runs instead.
mod backward;
mod forward;

pub(crate) use backward::backward;
pub(crate) use forward::forward;

use crate::device::cpu::Kernels;
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::tile::{Extent, Tile};
use crate::device::cpu::product::micro::Micro;
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::simd::math::Real;
use crate::device::layers::Attention;
use std::ops::Range;

/// The columns of a block.
const QUERIES: usize = 64;
/// The rows of a block.
const KEYS: usize = 96;

/// The operands of one attention head of one sample.
#[derive(Clone, Copy)]
struct Head<'a> {
    attention: &'a Attention<'a>,
    micro: Micro,
    batch: usize,
    queries: Tile,
    keys: Tile,
    values: Tile,
    /// With a row per query.
    mask: Option<Tile>,
    bias: Option<Tile>,
    sizes: Sizes,
}

#[derive(Clone, Copy)]
struct Sizes {
    batches: usize,
    queries: usize,
    keys: usize,
    width: usize,
    value_width: usize,
}

impl Sizes {
    fn of(attention: &Attention) -> Self {
        let (&[.., queries, width], &[.., keys, value_width]) =
            (&attention.queries.dims()[..], &attention.values.dims()[..])
        else {
            unreachable!("both are matrices")
        };
        Self { batches: attention.queries.len() / (queries * width), queries, keys, width, value_width }
    }
}

/// Cuts tiles from the front of a thread's scratch memory.
struct Arena(*mut u8);

impl Arena {
    /// `cols` must be whole cache lines.
    fn take<C: Real>(&mut self, rows: usize, cols: usize) -> Tile {
        let tile = Tile::dense(self.0, C::KIND, cols);
        self.0 = tile.from(rows, 0).address;
        tile
    }

    /// A tile for each of `rows`, with a column per query.
    fn take_columns<C: Real, const N: usize>(&mut self, rows: [usize; N]) -> [Tile; N] {
        rows.map(|rows| self.take::<C>(rows, QUERIES))
    }
}

impl<'a> Head<'a> {
    fn new(cpu: &Kernels, attention: &'a Attention<'a>, batch: usize) -> Self {
        let matrix = |array| Tile::matrix(array, batch);
        Self {
            attention,
            micro: Micro::new(cpu, attention.queries.kind()),
            batch,
            queries: matrix(attention.queries),
            keys: matrix(attention.keys),
            values: matrix(attention.values),
            mask: attention.mask.map(matrix),
            bias: attention.bias.map(matrix),
            sizes: Sizes::of(attention),
        }
    }

    /// How many keys the causal mask lets `query` see.
    fn seen_by(&self, query: usize) -> usize {
        let all = self.sizes.keys;
        self.attention.diagonal.map_or(all, |diagonal| (query + 1).saturating_add_signed(diagonal).min(all))
    }

    /// The blocks of keys that any of `queries` may see.
    fn key_blocks(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let end = self.seen_by(queries.end - 1);
        (0..end).step_by(KEYS).map(move |start| start..end.min(start + KEYS))
    }

    /// What the mask and the bias add to a score.
    /// # Safety
    /// The query and the key exist, and the bias has type `C`.
    #[inline(always)]
    unsafe fn addend<C: Real>(&self, query: usize, key: usize) -> C {
        // SAFETY: the caller upholds the contract.
        unsafe {
            let bias = self.bias.map_or(C::ZERO, |bias| *bias.at(query, key));
            if self.mask.is_none_or(|mask| *mask.at::<bool>(query, key)) { bias } else { C::LOWEST }
        }
    }

    /// # Safety
    /// As for [`addend`](Self::addend).
    unsafe fn sees_a_key<C: Real>(&self, query: usize) -> bool {
        // SAFETY: these keys exist.
        (0..self.seen_by(query)).any(|key| unsafe { self.addend::<C>(query, key) } != C::LOWEST)
    }

    /// Writes `factor` times some `rows` of `from` to the columns of `to`, and zeros up to a whole vector.
    /// # Safety
    /// `from` has those rows, of `width` elements of type `C`, and `to` has space.
    unsafe fn pack_columns<C: Real>(&self, from: Tile, rows: &Range<usize>, width: usize, factor: C, to: Tile) {
        let whole = rows.len().next_multiple_of(self.micro.lanes);
        // SAFETY: the caller upholds the contract.
        dispatch_floats!(C, self.micro.level, _simd => unsafe {
            copy(self.micro.level, from.from(rows.start, 0).transposed(), to, Extent { rows: width, cols: rows.len() });
            to.from(0, rows.len()).zero(Extent { rows: width, cols: whole - rows.len() });
            if factor != C::ONE {
                (0..width).for_each(|row| (0..whole).for_each(|col| *to.at::<C>(row, 0).add(col) *= factor));
            }
        })
    }

    /// Writes a block of `scores`, up to whole vectors, from the scaled queries in the columns of `packed`.
    /// # Safety
    /// These queries and keys exist, all has type `C`, and `scores` has space.
    unsafe fn score<C: Real>(&self, queries: &Range<usize>, keys: &Range<usize>, packed: Tile, scores: Tile) {
        let extent = Extent { rows: keys.len(), cols: queries.len().next_multiple_of(self.micro.lanes) };
        // SAFETY: the caller upholds the contract. Where there is an addend, all of it is written first.
        dispatch_floats!(C, self.micro.level, _simd => unsafe {
            let same_for_all = [self.mask, self.bias].iter().flatten().all(|tile| tile.row == 0);
            let adds = !same_for_all
                || (self.mask.or(self.bias).is_some() && keys.clone().any(|key| self.addend::<C>(0, key) != C::ZERO));
            for (row, key) in keys.clone().enumerate().filter(|_| adds) {
                let (row, first) = (scores.at::<C>(row, 0), self.addend::<C>(queries.start, key));
                (0..extent.cols).for_each(|col| row.add(col).write(first));
                if !same_for_all {
                    queries.clone().enumerate().for_each(|(col, query)| *row.add(col) = self.addend::<C>(query, key));
                }
            }
            let (own_keys, packed) = (self.keys.from(keys.start, 0), self.micro.unpacked(packed, extent.cols));
            self.micro.multiply(own_keys, packed, scores, adds.then_some(scores), extent, self.sizes.width);
            let Some(diagonal) = self.attention.diagonal else { return };
            for key in keys.start.max(self.seen_by(queries.start))..keys.end {
                let row = scores.at::<C>(key - keys.start, 0);
                let hidden = (key as isize - diagonal) as usize - queries.start;
                (0..QUERIES).filter(|&col| col < hidden).for_each(|col| *row.add(col) = C::LOWEST);
            }
        })
    }

    /// Writes what dropout multiplies a block of weights by.
    /// # Safety
    /// `factors` has space for a block of type `C`.
    unsafe fn dropout<C: Real>(&self, queries: &Range<usize>, keys: &Range<usize>, factors: Tile) -> Option<Tile> {
        let dropping = self.attention.dropping?;
        let (first, kept) = (self.batch * self.sizes.queries + queries.start, C::from_f64(dropping.factor()));
        let row_keys: [u32; QUERIES] = std::array::from_fn(|query| dropping.row_key(first + query));
        dispatch_floats!(C, self.micro.level, _simd => for (row, key) in keys.clone().enumerate() {
            for (col, &row_key) in row_keys.iter().enumerate() {
                let factor = if dropping.keeps(row_key, key) { kept } else { C::ZERO };
                // SAFETY: the caller upholds the contract.
                unsafe { factors.at::<C>(row, 0).add(col).write(factor) };
            }
        });
        Some(factors)
    }
}
