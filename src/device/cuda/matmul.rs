//! Matrix products: floats through cuBLAS, and integers and sparse matrices through kernels of our own.
use super::blas::{self, Operand};
use super::gpu::{Args, Gpu, is_wide, words};
use super::source::{Kernel, THREADS, WARP};
use crate::device::{Array, CompressedRows};
use crate::error::Result;
use crate::shape::dims::Dims;

/// # Safety
/// That of [`Primitives::matmul`](crate::device::primitives::Primitives::matmul).
pub(super) unsafe fn run(gpu: &Gpu, a: &Array, b: &Array, out: &Array) -> Result<()> {
    let (rank, kind) = (out.dims().len(), out.kind());
    let (m, k, n) = (out.dims()[rank - 2], a.dims()[rank - 1], out.dims()[rank - 1]);
    let batches = out.len() / (m * n);
    if kind.is_float() && [m, k, n].iter().all(|&size| size <= i32::MAX as usize) {
        let (a, b) = (stacked(a, batches, blas::takes)?, stacked(b, batches, blas::takes)?);
        // SAFETY: the three are stacks of `m` by `k`, `k` by `n` and `m` by `n`, and `out` is dense and ours to write.
        return unsafe {
            gpu.blas()?.multiply(gpu, Operand::new(gpu, &a)?, Operand::new(gpu, &b)?, out, [batches, m, k, n])
        };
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
/// That of [`Primitives::sparse_matmul`](crate::device::primitives::Primitives::sparse_matmul).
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
