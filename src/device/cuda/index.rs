//! Gather and scatter.
use super::context::{Args, Gpu, is_wide, words};
use super::source::{Kernel, THREADS};
use crate::device::primitives::{Around, Picks};
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;

/// A column of up to this many terms takes one thread less time than a sort would take.
const SHORT_COLUMN: usize = 64;

/// The `Picks` of `picks.cu`, for rows of `inner` elements.
fn picks_args(gpu: &Gpu, picks: &Picks, inner: usize) -> Result<Args> {
    let Around { outer, len, .. } = picks.table;
    Ok(Args::from_slice(&words![gpu.address(picks.index)?, picks.shared, outer, len, picks.count, inner]))
}

/// # Safety
/// As for [`Primitives::gather`](crate::device::primitives::Primitives::gather).
pub(super) unsafe fn gather(gpu: &Gpu, table: &Array, picks: &Picks, out: &Array) -> Result<()> {
    let (from, to, size) = (gpu.address(table)?, gpu.address(out)?, out.kind().size());
    let row = picks.table.inner * size;
    // Whole rows move in the widest words that divide them and both addresses.
    let width = if picks.shared { 1 << (from | to | row as u64 | 16).trailing_zeros() } else { size };
    let mut args = picks_args(gpu, picks, row / width)?;
    args.extend(words![from, to, width]);
    let function = gpu.load(Kernel::Gather, is_wide(out.len(), &[table]))?[0];
    // SAFETY: `args` is a `GatherArgs`, and every index lies within the table.
    unsafe { gpu.launch(function, gpu.grid(out.len() * size / width), &args) }
}

/// # Safety
/// As for [`Primitives::scatter`](crate::device::primitives::Primitives::scatter).
pub(super) unsafe fn scatter(gpu: &Gpu, x: &Array, picks: &Picks, by: ReduceOp, out: &Array) -> Result<()> {
    gpu.bounds.forget(out.owner().address());
    let (wide, columns) = (is_wide(x.len(), &[out]), picks.table.outer * picks.table.inner);
    let &[by_columns, make_keys, by_runs] = gpu.load(Kernel::Scatter(x.kind(), by), wide)? else { unreachable!() };
    // Loaded even if it is not needed, so that a larger size later compiles nothing.
    let sort = gpu.load(Kernel::Sort, wide)?[0];
    let launch = |function, threads, keys: u64| {
        let mut args = picks_args(gpu, picks, picks.table.inner)?;
        args.extend(words![gpu.address(x)?, gpu.address(out)?, keys]);
        // SAFETY: `args` is a `ScatterArgs`, every index lies within `out`, and there is a key for each if any is used.
        unsafe { gpu.launch(function, gpu.grid(threads), &args) }
    };
    let keys_fit = (out.len() as u64).checked_mul(picks.count as u64).is_some();
    // A column of floats costs the square of its length.
    let integers_fill_gpu = !x.kind().is_float() && columns >= gpu.resident_blocks() * THREADS / 4;
    if picks.count <= SHORT_COLUMN || integers_fill_gpu || !keys_fit {
        return launch(by_columns, columns, 0);
    }

    let len = picks.index.len();
    let keys = Array::uninit("scatter_add", x.backend(), &Dims::filled(1, len), Kind::I64)?;
    let address = gpu.address(&keys)?;
    launch(make_keys, len, address)?;
    super::sort::each_launch(gpu, 1, len, |grid, mut args| {
        args.push(address);
        // SAFETY: these are the `SortArgs` of the `len` keys.
        unsafe { gpu.launch(sort, grid, &args) }
    })?;
    launch(by_runs, x.len(), address)
}
