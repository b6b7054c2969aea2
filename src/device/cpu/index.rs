//! Gather and scatter.
use super::simd::arith::{Arith, with_compute, with_width};
use super::{Kernels, team};
use crate::device::primitives::{Around, Picks};
use crate::device::{Array, ReduceOp};
use crate::error::{Error, Result};
use foldhash::fast::FixedState;
use std::collections::HashMap;
use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

/// # Safety
/// As for [`Primitives::gather`](crate::device::primitives::Primitives::gather).
pub(super) unsafe fn gather(cpu: &Kernels, table: &Array, picks: &Picks, out: &Array) -> Result<()> {
    let Around { outer, inner, .. } = picks.table;
    team::split(cpu.threads(), outer * picks.count, inner + 8, &|rows| {
        with_width!(out.kind(), W => {
            let (table, out) = (table.address().cast::<W>(), out.address().cast::<W>());
            // SAFETY: the runs lie within the table and within this task's rows of `out`.
            unsafe { each_run(picks, rows, 0..inner, |at, row, len| {
                if len == 1 { *out.add(row) = *table.add(at) } else { out.add(row).copy_from_nonoverlapping(table.add(at), len) }
            }) }
        })
    });
    Ok(())
}

/// # Safety
/// As for [`Primitives::scatter`](crate::device::primitives::Primitives::scatter).
pub(super) unsafe fn scatter(cpu: &Kernels, x: &Array, picks: &Picks, by: ReduceOp, out: &Array) -> Result<()> {
    if by == ReduceOp::Max {
        // SAFETY: the caller upholds the contract.
        unsafe { scatter_max(cpu, x, picks, out) };
        return Ok(());
    }
    // Indices may repeat, so tasks divide the other two axes and never the indexed one.
    const COLUMNS: usize = 256;
    let Around { outer, inner, .. } = picks.table;
    let (strips, failure) = (inner.div_ceil(COLUMNS), OnceLock::new());
    team::split(cpu.threads(), outer * strips, picks.count * (inner.min(COLUMNS) + 8), &|tasks| {
        let mut strips = tasks.map(|task| (task / strips, task % strips * COLUMNS));
        let done = with_compute!(out.kind(), C => {
            let mut errors = RoundingErrors::<C>::default();
            // SAFETY: each strip lies within both arrays, whose type is `C`, and belongs to this task alone.
            strips.try_for_each(|(block, col)| unsafe { scatter_strip(x, picks, out, block, col..inner.min(col + COLUMNS), &mut errors) })
        });
        _ = done.map_err(|error| failure.set(error));
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// # Safety
/// As for [`scatter`].
unsafe fn scatter_max(cpu: &Kernels, x: &Array, picks: &Picks, out: &Array) {
    let Around { outer, inner, .. } = picks.table;
    team::split(cpu.threads(), outer, picks.count * (inner + 8), &|blocks| {
        with_compute!(out.kind(), C => {
            let (x, out) = (x.address().cast::<C>(), out.address().cast::<C>());
            // SAFETY: the runs lie within `x`, and within this task's blocks of `out`.
            unsafe { each_run(picks, blocks.start * picks.count..blocks.end * picks.count, 0..inner, |at, row, len| {
                (0..len).for_each(|j| *out.add(at + j) = Arith::maximum(*out.add(at + j), *x.add(row + j)));
            }) }
        })
    });
}

/// Adds the columns `cols` of `x[block]` to `out[block]`, with compensated sums.
/// # Safety
/// As for [`scatter`], for arrays of type `C` that have this block and these columns. No other thread uses those.
unsafe fn scatter_strip<C: Arith>(
    x: &Array,
    picks: &Picks,
    out: &Array,
    block: usize,
    cols: Range<usize>,
    errors: &mut RoundingErrors<C>,
) -> Result<()> {
    let (x, out, mut status) = (x.address().cast::<C>(), out.address().cast::<C>(), Ok(()));
    let Around { len, inner, .. } = picks.table;
    let (start, width) = (block * len * inner + cols.start, cols.len());
    errors.restart(len * width, picks.count * width);
    // SAFETY: each run lies within `x` and within this strip of `out`, and the two arrays do not overlap.
    unsafe {
        each_run(
            picks,
            block * picks.count..(block + 1) * picks.count,
            cols,
            #[inline(always)]
            |at, row, len| {
                let totals = slice::from_raw_parts_mut(out.add(at), len);
                let terms = slice::from_raw_parts(x.add(row), len);
                // Adding to zero loses nothing, and in the gradient of a lookup most additions are the first to their
                // place.
                if !C::KIND.is_float() || totals.iter().fold(true, |all, &total| all & (total == C::ZERO)) {
                    return totals.iter_mut().zip(terms).for_each(|(total, &term)| *total = total.add(term));
                }
                let place =
                    if width == inner { at - start } else { (at - start) / inner * width + (at - start) % inner };
                match errors.of(place, len) {
                    Ok(lost) => (0..len).for_each(|j| totals[j].add_compensated(&mut lost[j], terms[j])),
                    Err(error) => status = Err(error),
                }
            },
        );
    }
    status
}

/// The compensation terms of the sums in one strip of a table. Their memory grows with the number of scattered values,
/// and not with the table.
#[derive(Default)]
struct RoundingErrors<C> {
    lost: Vec<C>,
    /// The elements of the strip, if it is small enough for `lost` to have one for each.
    mirrored: Option<usize>,
    /// Otherwise, where in `lost` each run of totals has its errors, by the run's place in the strip.
    starts: HashMap<usize, usize, FixedState>,
}

impl<C: Arith> RoundingErrors<C> {
    fn restart(&mut self, totals: usize, terms: usize) {
        self.lost.clear();
        self.starts.clear();
        self.mirrored = (totals <= terms.saturating_mul(8)).then_some(totals);
    }

    /// The errors of the `len` totals from `place` on. Runs are equal or disjoint.
    #[inline(always)]
    fn of(&mut self, place: usize, len: usize) -> Result<&mut [C]> {
        let start = match self.mirrored {
            Some(_) => place,
            None => {
                self.starts.try_reserve(1).map_err(|_| out_of_memory(self.starts.len() * 4 * size_of::<usize>()))?;
                *self.starts.entry(place).or_insert(self.lost.len())
            }
        };
        if start >= self.lost.len() {
            let needed = self.mirrored.unwrap_or(start + len);
            self.lost.try_reserve(needed - self.lost.len()).map_err(|_| out_of_memory(needed * size_of::<C>()))?;
            self.lost.resize(needed, C::ZERO);
        }
        Ok(&mut self.lost[start..start + len])
    }
}

#[cold]
fn out_of_memory(bytes: usize) -> Error {
    Error::OutOfMemory { op: "scatter_add", shape: vec![bytes], bytes }
}

/// Calls `visit` with the position in the table, the position in the picked array, and the length of each run of
/// elements that one index covers.
/// # Safety
/// `rows` lies within `outer * count`, and `cols` within `inner`.
#[inline(always)]
unsafe fn each_run(picks: &Picks, rows: Range<usize>, cols: Range<usize>, mut visit: impl FnMut(usize, usize, usize)) {
    let (Around { len, inner, .. }, index) = (picks.table, picks.index.address().cast::<i64>());
    let (mut outer, mut pick) = (rows.start / picks.count, rows.start % picks.count);
    for row in rows {
        // SAFETY: a shared index has `count` entries, and any other has one per element of the picked array.
        let row_in_table = |entry: usize| (outer * len + unsafe { *index.add(entry) } as usize) * inner;
        if picks.shared {
            visit(row_in_table(pick) + cols.start, row * inner + cols.start, cols.len());
        } else if inner == 1 {
            visit(row_in_table(row), row, 1);
        } else {
            cols.clone().for_each(|col| visit(row_in_table(row * inner + col) + col, row * inner + col, 1));
        }
        (outer, pick) = if pick + 1 == picks.count { (outer + 1, 0) } else { (outer, pick + 1) };
    }
}
