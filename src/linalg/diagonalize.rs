//! The singular value decomposition and the symmetric eigendecomposition of one `f64` matrix of moderate scale.
//!
//! From size 128 faer divides and conquers. That is several times as fast as QR iteration, but where values repeat it
//! can return factors that are far from right, with no error. So its result is checked, and QR iteration is the
//! fallback.
use super::batch::{Fault, spare};
use super::householder::{qr, qr_scratch};
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{ComputeEigenvectors, SelfAdjointEvdParams, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::svd::{ComputeSvdVectors::Thin, SvdParams, svd as faer_svd, svd_scratch as faer_svd_scratch};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Auto, ColMut, ColRef, Mat, MatMut, MatRef, Par, Spec};

/// The size from which faer divides and conquers, and a size that it never reaches.
const DIVIDE: usize = 128;
const NEVER: usize = usize::MAX;

fn svd_params(recursion_threshold: usize) -> Spec<SvdParams, f64> {
    // Tall matrices are reduced by our own QR decomposition.
    SvdParams { recursion_threshold, qr_ratio_threshold: f64::INFINITY, ..Auto::<f64>::auto() }.into()
}

fn eigh_params(recursion_threshold: usize) -> Spec<SelfAdjointEvdParams, f64> {
    SelfAdjointEvdParams { recursion_threshold, ..Auto::<f64>::auto() }.into()
}

/// Whether it pays to start with a QR decomposition.
fn is_tall(rows: usize, cols: usize) -> bool {
    rows > (2 * cols).max(64)
}

pub(super) fn svd_scratch(rows: usize, cols: usize) -> StackReq {
    if is_tall(rows, cols) {
        return qr_scratch(rows, cols).or(svd_scratch(cols, cols));
    }
    faer_svd_scratch::<f64>(rows, cols, Thin, Thin, Par::Seq, svd_params(DIVIDE))
}

pub(super) fn eigh_scratch(size: usize, vectors: bool) -> StackReq {
    let wanted = if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    self_adjoint_evd_scratch::<f64>(size, wanted, Par::Seq, eigh_params(DIVIDE))
}

/// `a = u diag(values) v^T`, with descending values, for an `a` that is not wide. It may overwrite `a`.
pub(super) fn svd(
    mut a: MatMut<f64>,
    mut u: MatMut<f64>,
    values: &mut [f64],
    mut v: MatMut<f64>,
    stack: &mut MemStack,
) -> Result<(), Fault> {
    let (m, n) = a.shape();
    if is_tall(m, n) {
        let (mut r, mut within) = (spare(n, n)?, spare(n, n)?);
        qr(a.rb_mut(), u.rb_mut(), r.as_mut(), stack)?;
        svd(r.as_mut(), within.as_mut(), values, v, stack)?;
        a.copy_from(u.rb());
        matmul(u, Accum::Replace, a.rb(), &within, 1.0, Par::Seq);
        return Ok(());
    }
    let mut run = |threshold, u: MatMut<f64>, values: &mut [f64], v: MatMut<f64>| {
        let diagonal = ColMut::from_slice_mut(values).as_diagonal_mut();
        faer_svd(a.rb(), diagonal, Some(u), Some(v), Par::Seq, stack, svd_params(threshold))
    };
    if n >= DIVIDE
        && run(DIVIDE, u.rb_mut(), values, v.rb_mut()).is_ok()
        && values.iter().chain([&0.0]).is_sorted_by(|a, b| a >= b)
        && multiplies_back(a.rb(), u.rb(), values, v.rb())
    {
        return Ok(());
    }
    run(NEVER, u, values, v).map_err(|_| Fault::NotConverged)
}

/// `a = vectors diag(values) vectors^T`, with ascending values.
pub(super) fn eigh(
    a: MatRef<f64>,
    values: &mut [f64],
    mut vectors: Option<MatMut<f64>>,
    stack: &mut MemStack,
) -> Result<(), Fault> {
    if a.nrows() == 2 {
        eigh_of_two(a, values, vectors);
        return Ok(());
    }
    let mut run = |threshold, values: &mut [f64], vectors: Option<MatMut<f64>>| {
        let diagonal = ColMut::from_slice_mut(values).as_diagonal_mut();
        self_adjoint_evd(a, diagonal, vectors, Par::Seq, stack, eigh_params(threshold))
    };
    if let Some(vectors) = vectors.as_mut().filter(|_| a.nrows() >= DIVIDE)
        && run(DIVIDE, values, Some(vectors.rb_mut())).is_ok()
        && values.is_sorted()
        && multiplies_back(a, (*vectors).rb(), values, (*vectors).rb())
    {
        return Ok(());
    }
    run(NEVER, values, vectors).map_err(|_| Fault::NotConverged)
}

/// By one Jacobi rotation. faer's closed form loses the smaller eigenvalue in the rounding of the larger.
fn eigh_of_two(a: MatRef<f64>, values: &mut [f64], vectors: Option<MatMut<f64>>) {
    let (first, coupling, second) = (a[(0, 0)], a[(1, 0)], a[(1, 1)]);
    let ratio = (second - first) / (2.0 * coupling);
    let tan = if coupling == 0.0 { 0.0 } else { ratio.signum() / (ratio.abs() + ratio.hypot(1.0)) };
    let cos = tan.hypot(1.0).recip();
    let mut pairs = [(first - tan * coupling, [cos, -tan * cos]), (second + tan * coupling, [tan * cos, cos])];
    if pairs[0].0 > pairs[1].0 {
        pairs.reverse();
    }
    values.copy_from_slice(&pairs.map(|(value, _)| value));
    if let Some(mut vectors) = vectors {
        vectors.copy_from(MatRef::from_column_major_array(&pairs.map(|(_, vector)| vector)));
    }
}

/// The sign of the first of the largest components.
pub(super) fn leading_sign(vector: &[f64]) -> f64 {
    vector.iter().fold(0f64, |lead, &x| if x.abs() > lead.abs() { x } else { lead }).signum()
}

/// Whether `u` and `v` have orthonormal columns and `a = u diag(values) v^T`, up to rounding. Both sides of each
/// identity are applied to a few fixed pseudo-random vectors (Freivalds, 1977), which costs only `n^2`.
fn multiplies_back(a: MatRef<f64>, u: MatRef<f64>, values: &[f64], v: MatRef<f64>) -> bool {
    const PROBES: usize = 4;
    let n = values.len();
    let probes = Mat::from_fn(n, PROBES, |i, j| ((1 + i + j * n) as f64).powi(2).sin());
    let allowed = 8.0 * f64::EPSILON * probes.norm_l2();
    let is_orthonormal =
        |x: MatRef<f64>| (x.transpose() * (x * &probes) - &probes).norm_l2() <= allowed * (n as f64).sqrt();
    let image = u * (ColRef::from_slice(values).as_diagonal() * (v.transpose() * &probes));
    is_orthonormal(u) && is_orthonormal(v) && (image - a * &probes).norm_l2() <= allowed * a.norm_l2()
}
