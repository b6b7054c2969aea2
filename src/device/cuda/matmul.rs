//! Matrix products: floats through cuBLAS, and a few rows, integers and sparse matrices through kernels of our own.
use super::blas;
use super::context::{Args, Gpu, Grid, is_wide, words};
use super::source::{Kernel, THREADS, WARP};
use crate::device::layers::Affine;
use crate::device::{Array, CompressedRows};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;

/// The most rows that `skinny.cu` takes.
pub(super) const SKINNY_ROWS: usize = 8;

/// Batches, rows, terms and columns.
fn sizes(a: &Array, out: &Array) -> [usize; 4] {
    let rank = out.dims().len();
    let (m, k, n) = (out.dims()[rank - 2], a.dims()[rank - 1], out.dims()[rank - 1]);
    [out.len() / (m * n), m, k, n]
}

/// # Safety
/// As for [`LayerKernels::affine`](crate::device::layers::LayerKernels::affine).
pub(super) unsafe fn affine(gpu: &Gpu, product: Affine) -> Result<bool> {
    let Affine { a, b, scales, bias, out } = product;
    let [batches, m, k, n] = sizes(a, out);
    // cuBLAS takes factors of one type only, and widening the weights would cost more than using them.
    let few_rows = if a.kind() == b.kind() { 2 } else { SKINNY_ROWS };
    let has_contiguous_weights = b.layout().strides[b.dims().len() - 2] == 1 && k <= 1 << 16 && n < i32::MAX as usize;
    if out.kind() != Kind::F64 && batches == 1 && m <= few_rows && has_contiguous_weights {
        // SAFETY: the caller upholds the contract.
        return unsafe { skinny(gpu, product) }.map(|()| true);
    }
    if scales.is_some() || a.kind() != b.kind() || [m, k, n].iter().any(|&size| size > i32::MAX as usize) {
        return Ok(false);
    }
    let [a, b, out] = [a, b, out].map(|x| stacked(x, batches, blas::takes));
    // SAFETY: the three are stacks that cuBLAS takes, and `out` is still the caller's, since it is dense.
    unsafe { gpu.blas()?.multiply(gpu, [&a?, &b?, &out?], bias) }
}

/// # Safety
/// As for [`affine`], for one batch of at most [`SKINNY_ROWS`], computed in `f32`, with contiguous columns of `b`.
unsafe fn skinny(gpu: &Gpu, Affine { a, b, scales, bias, out }: Affine) -> Result<()> {
    let [_, m, k, n] = sizes(a, out);
    let a = stacked(a, 1, |x| x.layout().strides[2] == 1)?;
    // Two loads for each thread, unless warps alone fill the GPU.
    let most = if n * WARP >= gpu.resident_blocks() * THREADS { WARP } else { THREADS };
    let team = (k * b.kind().size()).div_ceil(32).min(most).next_power_of_two();
    let arrays = [Some(&a), Some(b), scales, bias, Some(out)];
    let mut args = arrays.into_iter().map(|x| gpu.address_or_null(x)).collect::<Result<Args>>()?;
    args.extend(words![m, k, n, a.layout().strides[1], b.layout().strides[b.dims().len() - 1], team]);
    let kernel = Kernel::Skinny { x: a.kind(), weights: b.kind(), out: out.kind() };
    let function = gpu.load(kernel, is_wide(b.len(), &[&a, b, out]))?[0];
    // SAFETY: `args` is a `SkinnyArgs`, and there is a team for each column.
    unsafe { gpu.launch(function, Grid::exactly(n.div_ceil(THREADS / team), THREADS), &args) }
}

/// # Safety
/// As for [`Primitives::matmul`](crate::device::primitives::Primitives::matmul).
pub(super) unsafe fn run(gpu: &Gpu, a: &Array, b: &Array, out: &Array) -> Result<()> {
    let ([batches, m, k, n], kind) = (sizes(a, out), out.kind());
    // SAFETY: the caller upholds the contract.
    if kind.is_float() && unsafe { affine(gpu, Affine { a, b, scales: None, bias: None, out })? } {
        return Ok(());
    }
    let (a, b) = (stacked(a, batches, |_| true)?, stacked(b, batches, |_| true)?);
    let matrices = |x: &Array| -> Result<_> {
        let strides = x.layout().strides;
        Ok(words![gpu.address(x)?, strides[0], strides[1], strides[2]])
    };
    let args = [&matrices(&a)?[..], &matrices(&b)?, &words![gpu.address(out)?, batches, m, k, n]].concat();
    let (function, tile) = (gpu.load(Kernel::Matmul(kind), is_wide(k, &[&a, &b, out]))?[0], THREADS.isqrt());
    // SAFETY: `args` is a `MatmulArgs` of these three arrays.
    unsafe { gpu.launch(function, gpu.blocks(batches * m.div_ceil(tile) * n.div_ceil(tile), THREADS), &args) }
}

/// `x` with one batch axis: a view if there is a `usable` one, or else a dense copy.
fn stacked(x: &Array, batches: usize, usable: fn(&Array) -> bool) -> Result<Array> {
    let dims: Dims = std::iter::once(batches).chain(x.dims()[x.dims().len() - 2..].iter().copied()).collect();
    let view = |x: &Array| x.layout().reshaped(&dims).map(|layout| x.view(layout));
    match view(x).filter(usable) {
        Some(view) => Ok(view),
        None => Ok(view(&x.copied_as("matmul", x.kind())?).expect("a dense array takes any shape")),
    }
}

/// # Safety
/// As for [`Primitives::sparse_matmul`](crate::device::primitives::Primitives::sparse_matmul).
pub(super) unsafe fn sparse(gpu: &Gpu, rows: &CompressedRows, values: &Array, x: &Array, out: &Array) -> Result<()> {
    let (m, n) = (out.dims()[0], out.dims()[1]);
    let width = n.min(WARP).next_power_of_two();
    // About four entries of an average row for each thread.
    let depth = values.len().div_ceil(4 * m).min(THREADS / width).next_power_of_two();
    let tasks = m * n.div_ceil(width);
    let mut args = Args::new();
    for array in [&rows.starts, &rows.columns, values, x, out] {
        args.push(gpu.address(array)?);
    }
    args.extend(words![tasks, n, width, depth]);
    let function = gpu.load(Kernel::Sparse(out.kind()), is_wide(values.len(), &[x, out]))?[0];
    // SAFETY: `args` is a `SparseArgs`, and the structure of `rows` was checked when it was made.
    unsafe { gpu.launch(function, gpu.grid(tasks * width * depth), &args) }
}
