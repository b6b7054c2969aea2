//! Reductions. A tile is reduced in plain arithmetic, and tiles are summed with their rounding errors kept, so the
//! error of a sum does not grow with its length.
use super::convert::transfer;
use super::tile::{Extent, Tile};
use crate::device::cpu::memory::Scratch;
use crate::device::cpu::simd::arith::{Arith, with_compute};
use crate::device::cpu::simd::level::dispatch;
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use fearless_simd::Level;
use std::slice;

/// The most that a reduced tile may span. They keep the runs of plain additions to 64.
pub(super) const MAX_TILE: Extent = Extent { rows: 64, cols: 64 * WIDTH };
/// Independent running results: enough vectors to hide the latency of an addition.
const WIDTH: usize = 32;

pub(crate) trait Combine {
    const ROUNDS: bool;
    fn identity<C: Arith>() -> C;
    fn combine<C: Arith>(a: C, b: C) -> C;
}

macro_rules! combiners {
    ($($Name:ident: $identity:ident, $combine:ident, rounds: $rounds:literal;)*) => {$(
        pub(crate) struct $Name;
        impl Combine for $Name {
            const ROUNDS: bool = $rounds;
            #[inline(always)]
            fn identity<C: Arith>() -> C { C::$identity }
            #[inline(always)]
            fn combine<C: Arith>(a: C, b: C) -> C { a.$combine(b) }
        }
    )*};
}
combiners! {
    Sum: ZERO, add, rounds: true;
    Max: LOWEST, larger, rounds: false;
    // For a softmax, whose shift may be a zero of either sign. It takes fewer instructions.
    Shift: LOWEST, maximum, rounds: false;
    Min: HIGHEST, smaller, rounds: false;
}

#[inline(always)]
pub(crate) fn reduce_slice<C: Arith, F: Combine>(values: &[C]) -> C {
    let (chunks, rest) = values.as_chunks::<WIDTH>();
    let mut total = F::identity();
    if let Some((&(mut lanes), chunks)) = chunks.split_first() {
        for chunk in chunks {
            for lane in 0..WIDTH {
                lanes[lane] = F::combine(lanes[lane], chunk[lane]);
            }
            keep_lanes::<C>();
        }
        // Every sum starts from +0, so that one of only -0 has the same sign however it is cut up.
        total = F::combine(total, reduce_lanes::<C, F>(lanes));
    }
    for &value in rest {
        total = F::combine(total, value);
    }
    total
}

/// An optimization barrier. Integer sums may be reordered, so without it LLVM vectorizes across the iterations of the
/// calling loop, which needs a slow transpose.
#[inline(always)]
fn keep_lanes<C: Arith>() {
    if !C::KIND.is_float() {
        std::hint::black_box(());
    }
}

#[inline(always)]
fn reduce_lanes<C: Arith, F: Combine>(lanes: [C; WIDTH]) -> C {
    // Hidden from the optimizer, which otherwise shapes the main loop's vectors after the narrow end of this tree.
    let mut quarter = [C::ZERO; WIDTH / 4];
    for lane in 0..WIDTH / 4 {
        let of = |part: usize| lanes[part * WIDTH / 4 + lane];
        quarter[lane] = F::combine(F::combine(of(0), of(2)), F::combine(of(1), of(3)));
    }
    let [a, b, c, d, e, f, g, h] = std::hint::black_box(quarter);
    F::combine(F::combine(F::combine(a, e), F::combine(c, g)), F::combine(F::combine(b, f), F::combine(d, h)))
}

/// The accumulators of one reduced output, in the compute type. Each parallel part of the reduction has its own copy.
pub(super) struct Totals {
    out: Tile,
    compute: Kind,
    len: usize,
    parts: usize,
    /// `None` if the output itself holds the totals.
    scratch: Option<Scratch>,
    /// From a total to its rounding error, in elements, if errors are kept.
    lost_at: Option<usize>,
    absorb: unsafe fn(Level, Tile, Extent, Tile, Option<usize>, *mut u8),
}

impl Totals {
    /// # Safety
    /// `out` is dense and ours to write. `terms` values fall on each of its elements.
    pub(super) unsafe fn new(
        out: &Array,
        compute: Kind,
        reduce_op: ReduceOp,
        parts: usize,
        terms: usize,
    ) -> Result<Self> {
        let len = out.len();
        let lost_at = (reduce_op == ReduceOp::Sum && compute.is_float() && terms > 16).then_some(parts * len);
        let elements = parts * len + lost_at.unwrap_or(0);
        let in_place = elements == len && out.kind() == compute;
        let scratch = if in_place { None } else { Some(Scratch::new(elements.saturating_mul(compute.size()))?) };
        let address = scratch.as_ref().map_or(out.address(), Scratch::address);
        let absorb = with_compute!(compute, C => {
            let (identity, absorb): (C, unsafe fn(_, _, _, _, _, _)) = match reduce_op {
                ReduceOp::Sum => (Sum::identity(), absorb::<C, Sum>),
                ReduceOp::Max => (Max::identity(), absorb::<C, Max>),
                ReduceOp::Min => (Min::identity(), absorb::<C, Min>),
            };
            // SAFETY: the scratch, or else the output, has this many elements of the compute type.
            (0..elements).for_each(|i| unsafe { address.cast::<C>().add(i).write(identity) });
            absorb
        });
        Ok(Self { out: Tile::dense(out.address(), out.kind(), len), compute, len, parts, scratch, lost_at, absorb })
    }

    /// The totals of part 0, laid out as the output is.
    pub(super) fn address(&self) -> *mut u8 {
        self.scratch.as_ref().map_or(self.out.address, Scratch::address)
    }

    /// Reduces `values` into the totals of `part`. `totals` is their tile in part 0; a stride of 0 reduces that side.
    /// # Safety
    /// `values` has a column stride of 1 and `scratch` has space for the extent. No other thread uses these totals.
    pub(super) unsafe fn absorb(
        &self,
        level: Level,
        values: Tile,
        extent: Extent,
        totals: Tile,
        part: usize,
        scratch: *mut u8,
    ) {
        let totals = Tile { address: totals.address.wrapping_add(part * self.len * self.compute.size()), ..totals };
        // SAFETY: the caller upholds the contract.
        unsafe { (self.absorb)(level, values, extent, totals, self.lost_at, scratch) }
    }

    /// Merges the parts, in order, into the output.
    /// # Safety
    /// Every task has finished.
    pub(super) unsafe fn finish(&self, level: Level) {
        let Some(scratch) = &self.scratch else { return };
        let (totals, row) = (Tile::dense(scratch.address(), self.compute, self.len), Extent::row(self.len));
        let unused = std::ptr::null_mut();
        // SAFETY: the scratch has `parts` rows of totals, and as many of errors if they are kept. Dense rows need no
        // scratch, neither to be absorbed nor to be converted.
        unsafe {
            (1..self.parts)
                .for_each(|part| (self.absorb)(level, totals.from(part, 0), row, totals, self.lost_at, unused));
            if let Some(lost_at) = self.lost_at {
                with_compute!(self.compute, C => restore::<C>(totals, lost_at, self.len));
            }
            transfer(level, totals, self.out, row, [unused; 2]);
        }
    }
}

/// Adds every part's rounding errors to the totals of part 0.
/// # Safety
/// `totals` starts `2 * lost_at` written elements of type `C`, which no other thread uses. `len` divides `lost_at`.
unsafe fn restore<C: Arith>(totals: Tile, lost_at: usize, len: usize) {
    // SAFETY: `lost_at` totals, of which part 0 is the first `len`, are followed by as many errors.
    let (totals, lost) = unsafe { slice::from_raw_parts_mut(totals.at::<C>(0, 0), 2 * lost_at) }.split_at_mut(lost_at);
    let (lost, others) = lost.split_at_mut(len);
    others.chunks_exact(len).for_each(|part| lost.iter_mut().zip(part).for_each(|(sum, &more)| *sum = sum.add(more)));
    totals.iter_mut().zip(lost).for_each(|(total, lost)| *total = total.restore(*lost));
}

/// # Safety
/// As for [`Totals::absorb`], for tiles of type `C`. If errors are kept, each lies `lost_at` elements after its total.
unsafe fn absorb<C: Arith, F: Combine>(
    level: Level,
    values: Tile,
    extent: Extent,
    totals: Tile,
    lost_at: Option<usize>,
    scratch: *mut u8,
) {
    let Extent { rows, cols } = extent;
    let reduced = Tile::dense(scratch, values.kind, 0);
    // SAFETY: by the contract of `Totals::absorb`; a reduced tile is no larger than the extent.
    dispatch!(level, up to if C::KIND.is_float() { Avx512 } else { Avx2 }, _simd => unsafe {
        let (values, totals, extent) = if totals.col == 0 && cols > 1 {
            for r in 0..rows {
                reduced.at::<C>(0, r).write(reduce_slice::<C, F>(slice::from_raw_parts(values.at(r, 0), cols)));
            }
            (reduced, Tile { col: totals.row, ..totals }, Extent::row(rows))
        } else if totals.row == 0 && rows > 1 {
            reduce_columns::<C, F>(values, extent, reduced.at(0, 0));
            (reduced, totals, Extent::row(cols))
        } else {
            (values, totals, extent)
        };
        for r in 0..extent.rows {
            let values = slice::from_raw_parts(values.at::<C>(r, 0), extent.cols);
            match totals.col {
                1 => accumulate::<C, F>(values, totals.at(r, 0), 1, lost_at),
                stride => accumulate_strided::<C, F>(values, totals.at(r, 0), stride, lost_at),
            }
        }
    })
}

/// Reduces each column of `values` to one element of `out`.
/// # Safety
/// `values` is readable over the extent, which has a row or more, with type `C` and a column stride of 1. `out` has
/// space for a row, and is the first row or lies apart from all of them.
#[inline(always)]
pub(crate) unsafe fn reduce_columns<C: Arith, F: Combine>(values: Tile, Extent { rows, cols }: Extent, out: *mut C) {
    let whole = cols / WIDTH * WIDTH;
    // SAFETY: the whole chunks and the rest lie within the extent, and `out` has space for a row.
    unsafe {
        for c in (0..whole).step_by(WIDTH) {
            let mut lanes = values.at::<C>(0, c).cast::<[C; WIDTH]>().read();
            for r in 1..rows {
                let next = values.at::<C>(r, c).cast::<[C; WIDTH]>().read();
                for lane in 0..WIDTH {
                    lanes[lane] = F::combine(lanes[lane], next[lane]);
                }
                keep_lanes::<C>();
            }
            out.add(c).cast::<[C; WIDTH]>().write(lanes);
        }
        for c in whole..cols {
            out.add(c).write((1..rows).fold(*values.at(0, c), |total, r| F::combine(total, *values.at(r, c))));
        }
    }
}

/// # Safety
/// There is a total for each value, `stride` apart, and if errors are kept, one `lost_at` after each total. No other
/// thread uses them.
#[inline(always)]
unsafe fn accumulate<C: Arith, F: Combine>(values: &[C], totals: *mut C, stride: isize, lost_at: Option<usize>) {
    // SAFETY: the caller upholds the contract.
    unsafe {
        if const { F::ROUNDS && C::KIND.is_float() }
            && let Some(lost_at) = lost_at
        {
            for (i, &value) in values.iter().enumerate() {
                let total = totals.offset(i as isize * stride);
                (*total).add_exactly(&mut *total.add(lost_at), value);
            }
        } else {
            for (i, &value) in values.iter().enumerate() {
                let total = totals.offset(i as isize * stride);
                *total = F::combine(*total, value);
            }
        }
    }
}

/// No level has vectors for this case, so it is compiled once.
/// # Safety
/// As for [`accumulate`].
#[inline(never)]
unsafe fn accumulate_strided<C: Arith, F: Combine>(values: &[C], to: *mut C, stride: isize, lost_at: Option<usize>) {
    // SAFETY: the caller upholds the contract.
    unsafe { accumulate::<C, F>(values, to, stride, lost_at) }
}
