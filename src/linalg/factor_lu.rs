//! Gaussian elimination with partial pivoting, on one column-major matrix.
use super::batch::{Fault, Real, allocate};
use crate::device::{Backend, in_parallel};
use faer::dyn_stack::MemStack;
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};
use num_traits::Float;
use std::sync::OnceLock;

/// Up to this size, plain loops beat the calls into faer.
const SMALL: usize = 24;
/// The columns of one task. They do not depend on the number of threads, so results do not.
const BLOCK: usize = 96;

/// Replaces the `n` by `n` matrix with its factors, and gives whether the rows were swapped an odd number of times.
/// `order` gets the original number of each row. A singular matrix leaves a 0 on the diagonal, and anything after it.
pub(super) fn factor<T: Real>(backend: &Backend, matrix: &mut [T], order: &mut [usize]) -> Result<bool, Fault> {
    order.iter_mut().enumerate().for_each(|(row, original)| *original = row);
    if order.len() <= SMALL { Ok(by_columns(matrix, order)) } else { by_blocks(backend, matrix, order) }
}

fn by_columns<T: Real>(matrix: &mut [T], order: &mut [usize]) -> bool {
    let (n, mut is_odd) = (order.len(), false);
    for k in 0..n {
        let size = |row: usize| Float::abs(matrix[k * n + row]);
        let best = (k..n).fold(k, |best, row| if size(row) > size(best) { row } else { best });
        if best != k {
            matrix.chunks_exact_mut(n).for_each(|column| column.swap(k, best));
            order.swap(k, best);
            is_odd = !is_odd;
        }
        let (done, rest) = matrix.split_at_mut((k + 1) * n);
        let (&mut pivot, multipliers) = done[k * n + k..].split_first_mut().expect("the pivot exists");
        // A division, and no reciprocal, so that equal rows cancel exactly.
        multipliers.iter_mut().for_each(|x| *x /= pivot);
        for column in rest.chunks_exact_mut(n) {
            let top = column[k];
            column[k + 1..].iter_mut().zip(&*multipliers).for_each(|(x, &multiplier)| *x -= multiplier * top);
        }
    }
    is_odd
}

/// The exchanges of rows that one block of columns has chosen.
struct Pivots {
    /// To where, and from where.
    moves: Vec<(usize, usize)>,
    is_odd: bool,
}

impl Pivots {
    /// Factors the block whose first column is number `first`.
    fn of_block<T: Real>(block: &mut [T], n: usize, first: usize) -> Result<Self, Fault> {
        let panel = MatMut::from_column_major_slice_mut(block, n, (n - first).min(BLOCK)).get_mut(first.., ..);
        let (mut from, mut to) = (vec![0usize; n - first], vec![0; n - first]);
        let mut scratch = allocate(lu_in_place_scratch::<usize, T>(n - first, BLOCK, Par::Seq, Default::default()))?;
        let (info, _) =
            lu_in_place(panel, &mut from, &mut to, Par::Seq, MemStack::new(&mut scratch), Default::default());
        let moves =
            from.iter().enumerate().filter(|&(to, &from)| to != from).map(|(to, from)| (first + to, first + from));
        Ok(Self { moves: moves.collect(), is_odd: info.transposition_count % 2 == 1 })
    }

    fn apply<X: Copy>(&self, columns: &mut [X], n: usize) {
        let mut moved = Vec::with_capacity(self.moves.len());
        for column in columns.chunks_exact_mut(n) {
            moved.extend(self.moves.iter().map(|&(_, from)| column[from]));
            self.moves.iter().zip(moved.drain(..)).for_each(|(&(to, _), x)| column[to] = x);
        }
    }
}

fn by_blocks<T: Real>(backend: &Backend, matrix: &mut [T], order: &mut [usize]) -> Result<bool, Fault> {
    let n = order.len();
    let mut all = vec![Pivots::of_block(&mut matrix[..n * n.min(BLOCK)], n, 0)?];
    for end in (BLOCK..n).step_by(BLOCK) {
        let ((done, rest), first) = (matrix.split_at_mut(end * n), end - BLOCK);
        let (diagonal, below) =
            MatRef::from_column_major_slice(&done[first * n..], n, BLOCK).get(first.., ..).split_at_row(BLOCK);
        let (pivots, next) = (&all[all.len() - 1], OnceLock::new());
        in_parallel(backend, rest.chunks_mut(BLOCK * n).enumerate(), &|(number, block)| {
            pivots.apply(block, n);
            let cols = block.len() / n;
            let (mut top, bottom) =
                MatMut::from_column_major_slice_mut(block, n, cols).get_mut(first.., ..).split_at_row_mut(BLOCK);
            solve_unit_lower_triangular_in_place(diagonal, top.rb_mut(), Par::Seq);
            matmul(bottom, Accum::Add, below, top.rb(), -<T as num_traits::One>::one(), Par::Seq);
            // One thread factors the next block while the others are still updating theirs.
            if number == 0 {
                next.get_or_init(|| Pivots::of_block(block, n, end));
            }
        });
        all.push(next.into_inner().expect("there is a next block")?);
    }
    in_parallel(backend, matrix.chunks_mut(BLOCK * n).enumerate(), &|(number, block)| {
        all[number + 1..].iter().for_each(|later| later.apply(block, n));
    });
    all.iter().for_each(|pivots| pivots.apply(order, n));
    Ok(all.iter().fold(false, |is_odd, pivots| is_odd ^ pivots.is_odd))
}
