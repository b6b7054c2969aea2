//! Reading and adding at indexed positions.
use super::arith::{Arith, with_compute, with_width};
use super::{Kernels, team};
use crate::device::Array;
use crate::device::primitives::{Around, Picks};
use std::ops::Range;

/// # Safety
/// That of [`Primitives::gather`](crate::device::primitives::Primitives::gather).
pub(super) unsafe fn gather(cpu: &Kernels, table: &Array, picks: &Picks, out: &Array) {
    let Around { outer, inner, .. } = picks.table;
    team::split(cpu.threads(), outer * picks.count, inner + 8, |rows| {
        with_width!(out.kind(), W => {
            let (table, out) = (table.address().cast::<W>(), out.address().cast::<W>());
            // SAFETY: the runs lie within the table and within this task's rows of `out`.
            unsafe { each_run(picks, rows, 0..inner, |at, row, len| {
                if len == 1 { *out.add(row) = *table.add(at) } else { out.add(row).copy_from_nonoverlapping(table.add(at), len) }
            }) }
        })
    });
}

/// # Safety
/// That of [`Primitives::scatter_add`](crate::device::primitives::Primitives::scatter_add).
pub(super) unsafe fn scatter_add(cpu: &Kernels, x: &Array, picks: &Picks, out: &Array) {
    // Indices may repeat, so tasks divide the other two axes and never the indexed one.
    const COLUMNS: usize = 256;
    let Around { outer, inner, .. } = picks.table;
    let strips = inner.div_ceil(COLUMNS);
    team::split(cpu.threads(), outer * strips, picks.count * (inner.min(COLUMNS) + 8), |tasks| {
        // Where a strip is whole rows, neighbouring tasks make one run of them.
        let step = if strips == 1 { tasks.len() } else { 1 };
        for task in tasks.step_by(step) {
            let (first_row, first_col) = (task / strips * picks.count, task % strips * COLUMNS);
            let (rows, cols) = (first_row..first_row + step * picks.count, first_col..inner.min(first_col + COLUMNS));
            with_compute!(out.kind(), C => {
                let (x, out) = (x.address().cast::<C>(), out.address().cast::<C>());
                // SAFETY: the runs lie within `x` and within this task's strip of `out`.
                unsafe { each_run(picks, rows, cols, |at, row, len| {
                    (0..len).for_each(|j| *out.add(at + j) = Arith::add(*out.add(at + j), *x.add(row + j)));
                }) }
            });
        }
    });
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
