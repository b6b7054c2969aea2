//! Products in which one factor has only a few rows, as in decoding. The other factor is read once, with no packing, so
//! memory bandwidth sets the speed.
use super::micro::Micro;
use crate::device::QUANTIZED_GROUP;
use crate::device::cpu::map::tile::{Extent, Tile};
use crate::device::cpu::simd::arith::Arith;
use crate::device::cpu::simd::level::dispatch;
use crate::device::cpu::simd::registers::{Register, Registers, Stored, with_registers};
use crate::device::cpu::simd::vector::prefetch;
use crate::dtype::Kind;
use fearless_simd::Level;
use half::{bf16, f16};
use std::ops::Range;

/// The most rows that one pass takes.
pub(crate) const FEW: usize = 4;

/// `out = few many + bias`.
#[derive(Clone, Copy)]
pub(crate) struct Skinny {
    /// In the compute type, with contiguous rows.
    pub(crate) few: Tile,
    /// Of a type that widens to the compute type.
    pub(crate) many: Tile,
    /// For 8-bit weights: an `f32` for each group of terms and each column.
    pub(crate) scales: Option<Tile>,
    pub(crate) bias: Option<Tile>,
    pub(crate) out: Tile,
    pub(crate) extent: Extent,
    pub(crate) terms: usize,
}

macro_rules! with_stored {
    ($kind:expr, $W:ident => $body:expr $(; $more:ident $type:ty)?) => {
        crate::device::cpu::simd::arith::with_compute!(@ $kind, $W, $body; F32 f32, F64 f64, BF16 bf16, F16 f16 $(, $more $type)?)
    };
}

impl Skinny {
    /// Computes each result as a dot product.
    /// # Safety
    /// The tiles have these sizes, and the columns of `many` are contiguous. `out` is ours to write, and apart
    /// from all but the bias, which it may be.
    pub(crate) unsafe fn by_columns(&self, micro: &Micro) {
        // A second pass finds these columns in the cache.
        let piece = if self.extent.rows > FEW { 12 } else { self.extent.cols };
        for col in (0..self.extent.cols).step_by(piece) {
            for row in (0..self.extent.rows).step_by(FEW) {
                let extent = Extent { rows: FEW.min(self.extent.rows - row), cols: piece.min(self.extent.cols - col) };
                let run = with_stored!(self.many.kind, W => [dots::<W, 1, 4>, dots::<W, 2, 4>, dots::<W, 3, 3>, dots::<W, 4, 3>]; I8 i8);
                // SAFETY: the part lies within the whole, and has as many rows as its kernel.
                unsafe { run[extent.rows - 1](micro, &self.part([row, col], extent)) };
            }
        }
    }

    /// Computes each row of the result as a weighted sum of the rows of `many`.
    /// # Safety
    /// The tiles have these sizes, the rows of `many` and `out` are contiguous, and there are no scales. `out` is ours
    /// to write, and apart.
    pub(crate) unsafe fn by_rows(&self, micro: &Micro) {
        // SAFETY: the caller upholds the contract.
        with_stored!(self.many.kind, W => with_registers!(micro, simd => unsafe { sum_rows::<_, W>(simd, self) }))
    }

    pub(super) fn part(&self, [row, col]: [usize; 2], extent: Extent) -> Self {
        Self {
            few: self.few.from(row, 0),
            many: self.many.from(0, col),
            scales: self.scales.map(|scales| scales.from(0, col)),
            bias: self.bias.map(|bias| bias.from(row, col)),
            out: self.out.from(row, col),
            extent,
            terms: self.terms,
        }
    }
}

/// # Safety
/// As for [`Skinny::by_columns`], for `M` rows and weights of type `W`.
unsafe fn dots<W: Stored, const M: usize, const N: usize>(micro: &Micro, job: &Skinny) {
    // Columns far apart make `N` long streams through memory, which the processor fetches ahead in.
    let apart = job.extent.cols.div_ceil(N);
    with_registers!(micro, simd => for first in 0..apart {
        // SAFETY: these columns exist.
        unsafe { dot_tile::<_, W, M, N>(simd, job, columns(first, apart, job.extent.cols)) };
    })
}

/// `N` evenly spaced column indices. Any that would reach `end` is replaced by `first`.
#[inline(always)]
fn columns<const N: usize>(first: usize, apart: usize, end: usize) -> [usize; N] {
    std::array::from_fn(|n| Some(first + n * apart).filter(|&col| col < end).unwrap_or(first))
}

#[inline(always)]
fn column_starts<W, const N: usize>(matrix: Tile, cols: [usize; N]) -> [*mut W; N] {
    cols.map(|col| matrix.at(0, col))
}

/// # Safety
/// As for [`dots`], and `cols` exist. Those that repeat the first only fill the tile.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "these loops are unrolled into registers")]
unsafe fn dot_tile<S: Registers, W: Stored, const M: usize, const N: usize>(simd: S, job: &Skinny, cols: [usize; N]) {
    const AHEAD_BYTES: usize = 2048;
    let (lanes, zero) = (S::Of::<W::Wide>::LEN, simd.splat(W::Wide::ZERO));
    let (weights, is_scaled) = (column_starts::<W, N>(job.many, cols), size_of::<W>() == 1);
    // A cache line of weights, or a group of them.
    let run = if is_scaled { QUANTIZED_GROUP } else { 64 / size_of::<W>() };
    let (mut sums, whole) = ([[zero; M]; N], job.terms / run * run);
    // SAFETY: every access is to a term below `job.terms`, or to its scale, in a row or column that exists.
    unsafe {
        let scales = job.scales.unwrap_or(job.many);
        let scale = |term: usize, n: usize| *scales.at::<W::Wide>(term / QUANTIZED_GROUP, cols[n]);
        for start in (0..whole).step_by(run) {
            for n in 0..N {
                prefetch(weights[n].wrapping_add(start + AHEAD_BYTES / size_of::<W>()));
            }
            if is_scaled && M == 1 {
                for n in 0..N {
                    let mut group = zero;
                    for at in 0..run / lanes {
                        let at = start + at * lanes;
                        group = W::load(simd, weights[n].add(at))
                            .mul_add(simd.load(job.few.at::<W::Wide>(0, 0).add(at)), group);
                    }
                    sums[n][0] = group.mul_add(simd.splat(scale(start, n)), sums[n][0]);
                }
                continue;
            }
            for at in 0..run / lanes {
                let (at, mut loaded) = (start + at * lanes, [zero; N]);
                for n in 0..N {
                    let weight = W::load(simd, weights[n].add(at));
                    loaded[n] = if is_scaled { weight.mul(simd.splat(scale(start, n))) } else { weight };
                }
                for m in 0..M {
                    let input = simd.load(job.few.at::<W::Wide>(m, 0).add(at));
                    for n in 0..N {
                        sums[n][m] = loaded[n].mul_add(input, sums[n][m]);
                    }
                }
            }
        }
        let mut totals = [[W::Wide::ZERO; M]; N];
        for n in 0..N {
            for m in 0..M {
                totals[n][m] = sums[n][m].sum();
            }
        }
        let mut done = whole;
        // A group that is summed before it is scaled can overflow although its scaled terms do not.
        if is_scaled && M == 1 && !totals.as_flattened().iter().all(|&total| Arith::is_finite(total)) {
            (totals, done) = ([[W::Wide::ZERO; M]; N], 0);
        }
        if done < job.terms {
            add_last_terms::<W>(job, &cols, totals.as_flattened_mut(), done);
        }
        for n in 0..N {
            // A repeated column would add its bias twice, where that is the output.
            for m in 0..if n == 0 || cols[n] != cols[0] { M } else { 0 } {
                *job.out.at(m, cols[n]) = match job.bias {
                    Some(bias) => totals[n][m] + *bias.at::<W::Wide>(m, cols[n]),
                    None => totals[n][m],
                };
            }
        }
    }
}

/// Adds the terms from `first` on, one at a time, to the `totals` of each column.
/// # Safety
/// As for [`dots`]. `cols` exist, and each has a total for each row.
#[inline(never)]
unsafe fn add_last_terms<W: Stored>(job: &Skinny, cols: &[usize], totals: &mut [W::Wide], first: usize) {
    for (&col, totals) in cols.iter().zip(totals.chunks_exact_mut(job.extent.rows)) {
        for term in first..job.terms {
            // SAFETY: every access is to a term below `job.terms`, or to its scale, in a row or column that exists.
            unsafe {
                let stored = job.many.at::<W>(term, col).read().widen();
                let scaled = |scales: Tile| stored * *scales.at::<W::Wide>(term / QUANTIZED_GROUP, col);
                let weight = job.scales.map_or(stored, scaled);
                for (row, total) in totals.iter_mut().enumerate() {
                    *total += *job.few.at::<W::Wide>(row, term) * weight;
                }
            }
        }
    }
}

/// # Safety
/// As for [`Skinny::by_rows`], for weights of type `W`.
#[inline(always)]
unsafe fn sum_rows<S: Registers, W: Stored>(simd: S, job: &Skinny) {
    const AT_ONCE: usize = 8;
    let whole = job.terms / AT_ONCE * AT_ONCE;
    // SAFETY: the terms exist, and `out` is written before anything is added to it.
    unsafe {
        job.out.zero(job.extent);
        for first in (0..whole).step_by(AT_ONCE) {
            add_rows::<S, W, AT_ONCE>(simd, job, first);
        }
        for first in whole..job.terms {
            add_rows::<S, W, 1>(simd, job, first);
        }
        for row in 0..job.extent.rows {
            let Some(bias) = job.bias else { break };
            (0..job.extent.cols).for_each(|col| *job.out.at::<W::Wide>(row, col) += *bias.at::<W::Wide>(row, col));
        }
    }
}

/// # Safety
/// As for [`sum_rows`]. `T` terms from `first` exist, and `out` is initialized.
#[inline(always)]
unsafe fn add_rows<S: Registers, W: Stored, const T: usize>(simd: S, job: &Skinny, first: usize) {
    let lanes = S::Of::<W::Wide>::LEN;
    let (whole, rows): (_, [_; T]) =
        (job.extent.cols / lanes * lanes, std::array::from_fn(|t| job.many.at::<W>(first + t, 0)));
    for m in 0..job.extent.rows {
        // SAFETY: the caller upholds the contract, and each vector ends within `whole`.
        unsafe {
            let factors = job.few.at::<W::Wide>(m, first).cast::<[W::Wide; T]>().read();
            let out = job.out.at::<W::Wide>(m, 0);
            for col in (0..whole).step_by(lanes) {
                let mut sum = simd.load(out.add(col));
                for t in 0..T {
                    prefetch(rows[t].wrapping_add(col).wrapping_offset(T as isize * job.many.row));
                    sum = W::load(simd, rows[t].add(col)).mul_add(simd.splat(factors[t]), sum);
                }
                sum.store(out.add(col));
            }
            if whole < job.extent.cols {
                add_last_columns(&rows, &factors, out, whole..job.extent.cols);
            }
        }
    }
}

/// The columns of [`add_rows`] that fill no vector.
/// # Safety
/// `out` and each of `rows` have `cols`.
#[inline(never)]
unsafe fn add_last_columns<W: Stored>(rows: &[*mut W], factors: &[W::Wide], out: *mut W::Wide, cols: Range<usize>) {
    for (row, &factor) in rows.iter().zip(factors) {
        // SAFETY: the caller upholds the contract.
        cols.clone().for_each(|col| unsafe { *out.add(col) += row.add(col).read().widen() * factor });
    }
}

/// Writes 8-bit weights times their scales to `to`, as `f32`. The first term is the `skipped`th of its column.
/// # Safety
/// `weights` and `to` have `extent`, with a contiguous row per column of the product. `scales` has a row for each too.
pub(super) unsafe fn dequantize(level: Level, weights: Tile, scales: Tile, skipped: usize, to: Tile, extent: Extent) {
    debug_assert_eq!(to.kind, Kind::F32);
    // SAFETY: the caller upholds the contract.
    dispatch!(level, _simd => unsafe {
        for row in 0..extent.rows {
            let mut start = 0;
            while start < extent.cols {
                let group = (skipped + start) / QUANTIZED_GROUP;
                let len = ((group + 1) * QUANTIZED_GROUP - skipped).min(extent.cols) - start;
                let (scale, from, to) = (*scales.at::<f32>(row, group), weights.at::<i8>(row, start), to.at::<f32>(row, start));
                if len == QUANTIZED_GROUP {
                    let whole = from.cast::<[i8; QUANTIZED_GROUP]>().read();
                    (0..QUANTIZED_GROUP).for_each(|i| *to.add(i) = f32::from(whole[i]) * scale);
                } else {
                    (0..len).for_each(|i| *to.add(i) = f32::from(*from.add(i)) * scale);
                }
                start += len;
            }
        }
    })
}
