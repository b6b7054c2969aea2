//! Sorting rows with the network of `network.cu`.
use super::context::{Args, Gpu, Grid, is_wide, words};
use super::source::{Kernel, THREADS};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;

/// The keys that a block sorts in shared memory.
pub(super) const CHUNK: usize = 4096;

/// Calls `launch` with the grid and the `Network` of each launch that it takes to sort `rows` of `len`.
pub(super) fn each_launch(
    gpu: &Gpu,
    rows: usize,
    len: usize,
    mut launch: impl FnMut(Grid, Args) -> Result<()>,
) -> Result<()> {
    let bits = len.next_power_of_two().ilog2();
    let positions = rows << bits;
    let mut steps =
        (1..=bits).flat_map(|merge| (0..merge).rev().map(move |bit| (1usize << merge, 1usize << bit))).peekable();
    while let Some((run, distance)) = steps.next() {
        let more = std::iter::from_fn(|| steps.next_if(|&(_, next)| distance.max(next) < CHUNK)).count();
        let grid = match gpu.grid(positions / 2) {
            Grid { threads: THREADS, .. } if distance < CHUNK => gpu.blocks(positions.div_ceil(CHUNK), THREADS),
            grid => grid,
        };
        launch(grid, Args::from_slice(&words![rows, len, bits, run, distance, 1 + more]))?;
    }
    Ok(())
}

/// # Safety
/// As for [`Primitives::argsort`](crate::device::primitives::Primitives::argsort).
pub(super) unsafe fn argsort(gpu: &Gpu, x: &Array, len: usize, descending: bool, out: &Array) -> Result<()> {
    let (rows, holds_elements) = (x.len() / len, x.kind().size() == 4);
    let wide = is_wide(x.len().saturating_mul(4), &[]);
    let &[make_keys, sort, first_keys] = gpu.load(Kernel::Argsort(x.kind()), wide)? else { unreachable!() };
    let new_keys = |len: usize| Array::uninit("topk", x.backend(), &[rows, len][..].into(), Kind::I64);
    // Each row of `to` gets `count` keys from a row of `len`.
    let copy = |function, from: &Array, len: usize, to: &Array, count: usize, as_positions: bool| {
        let args = words![gpu.address(from)?, gpu.address(to)?, to.len() / count, len, count, descending, as_positions];
        // SAFETY: `args` is a `KeysArgs`, and both arrays are dense, with as many rows.
        unsafe { gpu.launch(function, gpu.grid(to.len()), &args) }
    };
    let sort_rows = |keys: &Array, len: usize| {
        each_launch(gpu, keys.len() / len, len, |grid, mut args| {
            args.extend(words![gpu.address(keys)?, gpu.address(x)?, descending]);
            // SAFETY: these are `ArgsortArgs`. Keys that do not hold their elements are positions in whole rows of `x`.
            unsafe { gpu.launch(sort, grid, &args) }
        })
    };
    // The first few of a row are among the first few of its pieces, which take far fewer steps to sort.
    let count = out.len() / rows;
    let piece = (8 * count).max(THREADS).next_power_of_two();
    let mut width = if holds_elements && len > 2 * piece { len.next_multiple_of(piece) } else { len };
    let mut keys = if count == len { out.clone() } else { new_keys(width)? };
    copy(make_keys, x, len, &keys, width, false)?;
    if holds_elements && len > 2 * piece {
        sort_rows(&keys, piece)?;
        width = width / piece * count;
        let candidates = new_keys(width)?;
        copy(first_keys, &keys, piece, &candidates, count, false)?;
        keys = candidates;
    }
    sort_rows(&keys, width)?;
    copy(first_keys, &keys, width, out, count, true)
}
