//! A sparse matrix times a dense one.
use super::map::tile::Shared;
use super::simd::arith::{Arith, with_compute};
use super::simd::level::dispatch_floats;
use super::simd::vector::{LINE, prefetch};
use super::{Kernels, team};
use crate::device::{Array, CompressedRows};
use crate::error::Result;
use std::ops::Range;

/// Entries summed plainly. The sums of a longer row's runs are added exactly, so its error does not grow with it.
const RUN: usize = 128;
/// How many entries ahead a row of the dense side is fetched: enough to hide a miss of the second-level cache.
const AHEAD: usize = 16;
/// The widest strip of columns whose sums stay in registers.
const STRIP: usize = 32;

#[derive(Clone, Copy)]
struct Product<'a, C> {
    starts: &'a [i64],
    columns: &'a [i64],
    values: &'a [C],
    x: *const C,
    out: *mut C,
    /// The columns of `x` and of `out`.
    n: usize,
}

/// # Safety
/// As for [`Primitives::sparse_matmul`](crate::device::primitives::Primitives::sparse_matmul).
pub(super) unsafe fn matmul(
    cpu: &Kernels,
    rows: &CompressedRows,
    values: &Array,
    x: &Array,
    out: &Array,
) -> Result<()> {
    with_compute!(out.kind(), C => {
        // SAFETY: the arrays are dense and of these types, and each task writes rows of `out` that no other has.
        let shared = unsafe {
            let (starts, columns, values) = (rows.starts.elements(), rows.columns.elements(), values.elements::<C>());
            Shared::new(Product { starts, columns, values, x: x.address().cast(), out: out.address().cast(), n: x.dims()[1] })
        };
        // Tasks get equal numbers of rows plus entries, since a few rows often hold most of the entries.
        team::split(cpu.threads(), out.dims()[0] + values.len(), x.dims()[1] + 8, &|work| {
            let product = *shared.get();
            let rows = product.row_at(work.start)..product.row_at(work.end);
            // SAFETY: the ranges of work cover every row once.
            dispatch_floats!(C, cpu.level, _simd => unsafe { product.rows(rows) })
        });
    });
    Ok(())
}

impl<C: Arith> Product<'_, C> {
    /// The first row that has at least `work` rows and entries before it.
    fn row_at(&self, work: usize) -> usize {
        let (mut low, mut high) = (0, self.starts.len() - 1);
        while low < high {
            let middle = low.midpoint(high);
            if self.starts[middle] as usize + middle < work { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// # Safety
    /// No other task has these rows.
    #[inline(always)]
    unsafe fn rows(self, rows: Range<usize>) {
        for row in rows {
            let mut col = 0;
            macro_rules! strips {
                ($($width:expr),*) => {$(
                    while const { C::KIND.is_float() || matches!($width, 1 | 8) } && self.n - col >= $width {
                        // SAFETY: these columns exist.
                        unsafe { self.strip::<$width>(row, col) };
                        col += $width;
                    }
                )*};
            }
            strips!(STRIP, 16, 8, 4, 2, 1);
        }
    }

    /// # Safety
    /// `col + W` is at most `n`, and no other task has this row.
    #[inline(always)]
    unsafe fn strip<const W: usize>(self, row: usize, col: usize) {
        let (start, end) = (self.starts[row] as usize, self.starts[row + 1] as usize);
        // SAFETY: the runs lie within the row's entries, and the strip within the row of `out`.
        unsafe {
            let out = self.out.add(row * self.n + col).cast::<[C; W]>();
            if !const { C::KIND.is_float() } || end - start <= RUN {
                return out.write(self.run(start..end, col));
            }
            let (mut sums, mut lost) = ([C::ZERO; W], [C::ZERO; W]);
            for first in (start..end).step_by(RUN) {
                add_run(&mut sums, &mut lost, &self.run::<W>(first..end.min(first + RUN), col));
            }
            restore(&mut sums, &lost);
            out.write(sums);
        }
    }

    /// # Safety
    /// These entries exist, and `col + W` is at most `n`.
    #[inline(always)]
    unsafe fn run<const W: usize>(self, entries: Range<usize>, col: usize) -> [C; W] {
        let mut sums = [C::ZERO; W];
        for entry in entries {
            // SAFETY: there is a column and a value per entry, and each column is a row of `x`.
            unsafe {
                let strip_of = |entry: usize| self.x.add(*self.columns.get_unchecked(entry) as usize * self.n + col);
                let ahead = strip_of((entry + AHEAD).min(self.columns.len() - 1));
                for line in 0..size_of::<[C; W]>().div_ceil(LINE) {
                    prefetch(ahead.wrapping_byte_add(line * LINE));
                }
                let (value, x) = (*self.values.get_unchecked(entry), &*strip_of(entry).cast::<[C; W]>());
                for j in 0..W {
                    sums[j] = sums[j].add(value.mul(x[j]));
                }
            }
        }
        sums
    }
}

// These two run once in `RUN` entries, so they are not worth a copy for each width and level.
#[inline(never)]
fn add_run<C: Arith>(sums: &mut [C], lost: &mut [C], run: &[C]) {
    sums.iter_mut().zip(lost).zip(run).for_each(|((sum, lost), &term)| sum.add_exactly(lost, term));
}

#[inline(never)]
fn restore<C: Arith>(sums: &mut [C], lost: &[C]) {
    sums.iter_mut().zip(lost).for_each(|(sum, &lost)| *sum = sum.restore(lost));
}
