//! Kernels that need a whole axis at once: softmax, the position of an extreme, running sums, recurrences.
use super::context::{Gpu, Grid, is_wide, words};
use super::source::{Kernel, THREADS, WARP};
use crate::device::primitives::Around;
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;

/// The threads that share a row of `len` loads.
fn team(len: usize) -> usize {
    len.min(WARP).max(len.div_ceil(4)).min(THREADS).next_power_of_two()
}

/// # Safety
/// As for [`Primitives::softmax`](crate::device::primitives::Primitives::softmax).
pub(super) unsafe fn softmax(gpu: &Gpu, x: &Array, len: usize, log: bool, out: &Array) -> Result<()> {
    let (rows, team) = (x.len() / len, team((len * x.kind().size()).div_ceil(16)));
    let args = words![gpu.address(x)?, gpu.address(out)?, rows, len, team, log];
    // SAFETY: `args` is a `SoftmaxArgs`, and both arrays have these rows.
    unsafe { gpu.launch(gpu.load(Kernel::Softmax(x.kind()), is_wide(x.len(), &[]))?[0], gpu.grid(rows * team), &args) }
}

/// # Safety
/// As for [`Primitives::arg_extreme`](crate::device::primitives::Primitives::arg_extreme).
pub(super) unsafe fn arg_extreme(gpu: &Gpu, x: &Array, len: usize, extreme: ReduceOp, out: &Array) -> Result<()> {
    let (rows, function) = (out.len(), gpu.load(Kernel::Position(x.kind()), is_wide(x.len(), &[]))?[0]);
    let pass = |among: u64, count: usize, out: &Array| {
        let args =
            words![gpu.address(x)?, among, gpu.address(out)?, rows, len, count, team(count), extreme == ReduceOp::Max];
        // SAFETY: `args` is a `PositionArgs`. `out` has a column for each row of the grid, of which there are so few
        // that each finds a position within its row of `x`.
        unsafe { gpu.launch(function, Grid { rows: out.len() / rows, ..gpu.grid(rows * team(count)) }, &args) }
    };
    match gpu.parts(rows, len / THREADS / 8) {
        1 => pass(0, len, out),
        parts => {
            let found = Array::uninit("argmax", x.backend(), &Dims::filled(1, rows * parts), Kind::I64)?;
            pass(0, len, &found)?;
            pass(gpu.address(&found)?, parts, out)
        }
    }
}

/// # Safety
/// As for [`Primitives::cumsum`](crate::device::primitives::Primitives::cumsum).
pub(super) unsafe fn cumsum(gpu: &Gpu, x: &Array, around: Around, out: &Array) -> Result<()> {
    let Around { outer, len, inner } = around;
    let team = if inner == 1 && len > 8 { WARP } else { 1 };
    // Cutting the axis costs a second reading, so it is cut only to fill the GPU.
    let wanted = (gpu.resident_blocks() * THREADS / (outer * inner * team)).clamp(1, len.div_ceil(32 * team));
    let span = len.div_ceil(wanted).next_multiple_of(team);
    let parts = len.div_ceil(span);
    let (tasks, function) = (outer * parts * inner, gpu.load(Kernel::Cumsum(x.kind()), is_wide(x.len(), &[]))?[0]);
    let pass = |out: &Array, before: u64, totals_only: bool| {
        let args =
            words![gpu.address(x)?, gpu.address(out)?, before, totals_only, tasks, len, inner, parts, span, team];
        // SAFETY: `args` is a `CumsumArgs`; `before`, and `out` if it takes totals, have an element for each task.
        unsafe { gpu.launch(function, gpu.grid(tasks * team), &args) }
    };
    if parts == 1 {
        return pass(out, 0, false);
    }
    let per_task = || Array::uninit("cumsum", x.backend(), &Dims::filled(1, tasks), x.kind());
    let (totals, before) = (per_task()?, per_task()?);
    pass(&totals, 0, true)?;
    // SAFETY: both are dense `[outer, parts, inner]`, and `before` is new.
    unsafe { cumsum(gpu, &totals, Around { len: parts, ..around }, &before)? };
    pass(out, gpu.address(&before)?, false)
}

/// # Safety
/// As for [`Primitives::recurrence`](crate::device::primitives::Primitives::recurrence).
pub(super) unsafe fn recurrence(gpu: &Gpu, factors: &Array, terms: &Array, around: Around, out: &Array) -> Result<()> {
    let columns = out.len() / around.len;
    let function = gpu.load(Kernel::Recurrence(out.kind()), is_wide(out.len(), &[]))?[0];
    let args = words![gpu.address(factors)?, gpu.address(terms)?, gpu.address(out)?, columns, around.len, around.inner];
    // SAFETY: `args` is a `RecurrenceArgs`, and all three arrays have these columns.
    unsafe { gpu.launch(function, gpu.grid(columns), &args) }
}
