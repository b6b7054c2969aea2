//! The QR decomposition of one `f64` matrix that is not wide, by Householder reflections.
//!
//! faer's own treats a column as dependent once its new part is below `16 * rows * epsilon` of it, and drops that
//! part. This one drops nothing, and its rounding error does not grow with the number of rows.
use super::batch::{Fault, spare};
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_with_conj as multiply_by_q,
    apply_block_householder_transpose_on_the_left_in_place_with_conj as reflect_by_block, make_householder_in_place,
};
use faer::linalg::matmul::triangular::{BlockStructure, matmul as triangular_matmul};
use faer::linalg::matmul::{dot::inner_prod, matmul};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::linalg::{temp_mat_scratch, temp_mat_zeroed};
use faer::mat::AsMatMut;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, MatRef, Par, unzip, zip};

/// A matrix with twice as many rows as this, or more, is factored in bands.
fn band_height(cols: usize) -> usize {
    (8 * cols).max(128)
}

/// How many reflections are applied at once.
fn block_size(rows: usize, cols: usize) -> usize {
    recommended_block_size::<f64>(rows.min(band_height(cols)), cols)
}

pub(super) fn qr_scratch(rows: usize, cols: usize) -> StackReq {
    temp_mat_scratch::<f64>(block_size(rows, cols), cols).array(2)
}

/// Fills `q` and `r`, which may have negative numbers on its diagonal, and overwrites `a`.
pub(super) fn qr(
    mut a: MatMut<f64>,
    mut q: MatMut<f64>,
    mut r: MatMut<f64>,
    stack: &mut MemStack,
) -> Result<(), Fault> {
    let (m, n) = a.shape();
    let (height, block) = (band_height(n), block_size(m, n));
    q.fill(0.0);
    if m < 2 * height {
        let (mut factors, stack) = temp_mat_zeroed::<f64, _, _>(block, n, stack);
        triangularize(a.rb_mut(), factors.as_mat_mut(), stack);
        r.fill(0.0);
        r.copy_from_triangular_upper(a.rb().get(..n, ..));
        q.rb_mut().diagonal_mut().fill(1.0);
        multiply_by_q(a.rb(), factors.as_mat_mut().rb(), Conj::No, q, Par::Seq, stack);
        return Ok(());
    }

    // Each band is factored alone, and then their triangles together (Demmel et al., 2012), so no sum is long.
    let count = m / height;
    let rows = |band: usize| band * height..if band + 1 == count { m } else { (band + 1) * height };
    let (mut factors, mut triangles, mut mixed) =
        (spare(block, count * n)?, spare(count * n, n)?, spare(count * n, n)?);
    for band in 0..count {
        let (mut part, own) = (a.rb_mut().get_mut(rows(band), ..), band * n..(band + 1) * n);
        triangularize(part.rb_mut(), factors.get_mut(.., own.clone()), stack);
        triangles.get_mut(own, ..).copy_from_triangular_upper(part.rb().get(..n, ..));
    }
    qr(triangles.as_mut(), mixed.as_mut(), r, stack)?;
    for band in 0..count {
        let (mut part, own) = (q.rb_mut().get_mut(rows(band), ..), band * n..(band + 1) * n);
        part.rb_mut().get_mut(..n, ..).copy_from(mixed.get(own.clone(), ..));
        multiply_by_q(a.rb().get(rows(band), ..), factors.get(.., own), Conj::No, part, Par::Seq, stack);
    }
    Ok(())
}

/// Leaves `r` in the upper triangle of `a` and the reflections below it, and in `factors` the triangular factor of each
/// block of reflections, all in faer's format.
fn triangularize(mut a: MatMut<f64>, mut factors: MatMut<f64>, stack: &mut MemStack) {
    let (block, n) = factors.shape();
    for first in (0..n).step_by(block) {
        let width = block.min(n - first);
        let (mut panel, rest) = a.rb_mut().get_mut(first.., first..).split_at_col_mut(width);
        let mut factor = factors.rb_mut().get_mut(..width, first..first + width);
        triangularize_block(panel.rb_mut(), factor.rb_mut(), stack);
        reflect(panel.rb(), factor.rb(), rest, stack);
    }
}

/// One block, by halves (Elmroth and Gustavson, 2000).
fn triangularize_block(a: MatMut<f64>, mut factor: MatMut<f64>, stack: &mut MemStack) {
    let (width, half) = (a.ncols(), a.ncols() / 2);
    if width == 1 {
        let (head, tail) = a.col_mut(0).split_at_row_mut(1);
        factor[(0, 0)] = make_householder_in_place(head.get_mut(0), tail).tau;
        return;
    }
    let (mut left, mut right) = a.split_at_col_mut(half);
    let (mut of_left, mut coupling, _, of_right) = factor.split_at_mut(half, half);
    triangularize_block(left.rb_mut(), of_left.rb_mut(), stack);
    reflect(left.rb(), of_left.rb(), right.rb_mut(), stack);
    triangularize_block(right.rb_mut().get_mut(half.., ..), of_right, stack);

    // The inner products of the two halves' reflections, each of which starts with a 1 that is not stored.
    let [(left_top, left_rest), (right_top, right_rest)] =
        [left.rb(), right.rb()].map(|side| side.get(half.., ..).split_at_row(width - half));
    matmul(coupling.rb_mut(), Accum::Replace, left_rest.transpose(), right_rest, 1.0, Par::Seq);
    let (whole, unit_lower) = (BlockStructure::Rectangular, BlockStructure::UnitTriangularLower);
    triangular_matmul(coupling, whole, Accum::Add, left_top.transpose(), whole, right_top, unit_lower, 1.0, Par::Seq);
}

/// Applies a block of reflections to `columns`.
fn reflect(reflections: MatRef<f64>, factor: MatRef<f64>, columns: MatMut<f64>, stack: &mut MemStack) {
    if reflections.ncols() > 1 && columns.ncols() > 0 {
        return reflect_by_block(reflections, factor, Conj::No, columns, Par::Seq, stack);
    }
    let vector = reflections.get(1.., 0);
    for mut column in columns.col_iter_mut() {
        let along = column[0] + inner_prod(vector.transpose(), Conj::No, column.rb().get(1..), Conj::No);
        let along = along / factor[(0, 0)];
        column[0] -= along;
        zip!(column.get_mut(1..), vector).for_each(|unzip!(x, v)| *x -= along * *v);
    }
}
