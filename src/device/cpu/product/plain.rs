//! Products by plain loops: of integers, and of matrices so small that any preparation would cost more than they do.
use super::Matrices;
use crate::device::cpu::map::tile::{Extent, Shared, Tile};
use crate::device::cpu::simd::arith::{Arith, with_compute};
use crate::device::cpu::simd::level::dispatch;
use crate::device::cpu::simd::vector::with_real;
use crate::device::cpu::{Kernels, team};

/// The largest side of a tiny matrix.
pub(super) const TINY: usize = 6;

/// # Safety
/// As for [`run`](super::run), with floats of one compute type, and no side longer than [`TINY`].
pub(super) unsafe fn tiny(cpu: &Kernels, job: &Matrices) {
    let (extent, terms) = (job.sizes.out, job.sizes.terms);
    let is_square = extent.rows == terms && extent.cols == terms && job.bias.is_none();
    let is_dense = [job.a, job.b].iter().all(|factor| factor.at(0).is_dense(extent));
    let run: unsafe fn(&Matrices, std::ops::Range<usize>) = with_real!(job.out.array.kind(), C => match extent.cols {
        2 if is_square && is_dense => squares::<C, 2>,
        3 if is_square && is_dense => squares::<C, 3>,
        4 if is_square && is_dense => squares::<C, 4>,
        cols => [any::<C, 1>, any::<C, 2>, any::<C, 3>, any::<C, 4>, any::<C, 5>, any::<C, TINY>][cols - 1],
    });
    // SAFETY: tasks write different matrices.
    let shared = unsafe { Shared::new(job) };
    // SAFETY: the batches exist, and the kernel was chosen for these sizes.
    team::split(cpu.threads(), job.sizes.batches, 8 + extent.len() * terms, &|batches| unsafe {
        run(shared.get(), batches)
    });
}

/// # Safety
/// As for [`tiny`], for these batches of dense `N` by `N` matrices of type `C`.
unsafe fn squares<C: Arith, const N: usize>(job: &Matrices, batches: std::ops::Range<usize>) {
    for [a, b, out] in job.each(batches) {
        // SAFETY: the caller upholds the contract.
        unsafe {
            let [a, b] = [a, b].map(|matrix| matrix.address.cast::<[[C; N]; N]>().read());
            let entry =
                |row: [C; N], col: usize| (0..N).fold(C::ZERO, |sum, term| sum.add(row[term].mul(b[term][col])));
            out.address.cast::<[[C; N]; N]>().write(a.map(|row| std::array::from_fn(|col| entry(row, col))));
        }
    }
}

/// # Safety
/// As for [`tiny`], for these batches, with `N` columns of type `C`.
unsafe fn any<C: Arith, const N: usize>(job: &Matrices, batches: std::ops::Range<usize>) {
    for [a, b, out] in job.each(batches) {
        for row in 0..job.sizes.out.rows {
            let mut sums = [C::ZERO; N];
            // SAFETY: the caller upholds the contract.
            unsafe {
                for term in 0..job.sizes.terms {
                    let factor = *a.at::<C>(row, term);
                    sums = std::array::from_fn(|col| sums[col].add(factor.mul(*b.at(term, col))));
                }
                if let Some(bias) = job.bias {
                    sums = std::array::from_fn(|col| sums[col].add(*bias.at(row, col)));
                }
                out.at::<C>(row, 0).cast::<[C; N]>().write(sums);
            }
        }
    }
}

/// # Safety
/// As for [`run`](super::run), with integers of one type and no bias.
pub(super) unsafe fn integers(cpu: &Kernels, job: &Matrices) {
    let (Extent { rows, cols }, terms) = (job.sizes.out, job.sizes.terms);
    // SAFETY: tasks write different rows.
    let shared = unsafe { Shared::new(job) };
    team::split(cpu.threads(), job.sizes.batches * rows, cols.saturating_mul(terms) / 4 + 16, &|all| {
        let job = *shared.get();
        with_compute!(@ job.out.array.kind(), C, dispatch!(cpu.level, up to Avx2, _simd => for index in all {
            let (batch, row) = (index / rows, index % rows);
            // SAFETY: this row exists in `a` and `out`, and a row of `out` is contiguous.
            unsafe { integer_row::<C>(job.a.at(batch).from(row, 0), job.b.at(batch), job.out.at(batch).from(row, 0), cols, terms) };
        }); U8 u8, I32 i32, I64 i64)
    });
}

/// # Safety
/// `a` is a row of `terms`, `b` is `terms` by `cols`, and `out` is a contiguous row of `cols` that is ours to write.
#[inline(always)]
unsafe fn integer_row<C: Arith>(a: Tile, b: Tile, out: Tile, cols: usize, terms: usize) {
    // SAFETY: the caller upholds the contract, and the row is zeroed before it is borrowed.
    unsafe {
        out.zero(Extent::row(cols));
        let sums = std::slice::from_raw_parts_mut(out.at::<C>(0, 0), cols);
        for term in 0..terms {
            let factor = *a.at::<C>(0, term);
            for (col, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add(factor.mul(*b.at(term, col)));
            }
        }
    }
}
