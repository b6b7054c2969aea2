//! Sorting rows with the network of `network.cu`.
use super::gpu::{Args, Gpu, is_wide, words};
use super::source::{Kernel, THREADS};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;

/// Calls `launch` with the threads and the `Network` of each launch that it takes to sort `rows` of `len`.
pub(super) fn each_launch(rows: usize, len: usize, mut launch: impl FnMut(usize, Args) -> Result<()>) -> Result<()> {
    let per_row = len.next_power_of_two() / 2;
    let pairs = (rows * per_row).next_multiple_of(THREADS);
    let mut steps = (1..=len.next_power_of_two().ilog2())
        .flat_map(|merge| (0..merge).rev().map(move |bit| (1usize << merge, 1usize << bit)))
        .peekable();
    while let Some((run, distance)) = steps.next() {
        let more = std::iter::from_fn(|| steps.next_if(|&(_, next)| distance.max(next) <= THREADS)).count();
        launch(pairs, Args::from_slice(&words![rows, len, per_row, pairs, run, distance, 1 + more]))?;
    }
    Ok(())
}

/// # Safety
/// That of [`Primitives::argsort`](crate::device::primitives::Primitives::argsort).
pub(super) unsafe fn argsort(gpu: &Gpu, x: &Array, len: usize, descending: bool, out: &Array) -> Result<()> {
    let (rows, wide) = (x.len() / len, is_wide(x.len().saturating_mul(2), &[]));
    let &[sort, copy] = gpu.load(Kernel::Argsort(x.kind()), wide)? else { unreachable!() };
    let is_whole = out.len() == x.len();
    let all = if is_whole { out.clone() } else { Array::uninit("topk", x.backend(), x.dims(), Kind::I64)? };
    let (elements, positions) = (gpu.address(x)?, gpu.address(&all)?);
    // SAFETY: these are `CopyArgs` and `ArgsortArgs`. `all` is as large as `x`, and holds positions in a row of it.
    unsafe {
        gpu.launch(copy, gpu.grid(x.len()), &words![0, positions, rows, len, len])?;
        each_launch(rows, len, |threads, mut args| {
            args.extend(words![positions, elements, descending]);
            gpu.launch(sort, gpu.grid(threads), &args)
        })?;
        if !is_whole {
            gpu.launch(copy, gpu.grid(out.len()), &words![positions, gpu.address(out)?, rows, len, out.len() / rows])?;
        }
    }
    Ok(())
}
