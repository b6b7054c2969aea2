//! Running a program: one launch for all outputs of full size, and one or two for each that is reduced.
use super::context::{Args, Gpu, Grid, is_wide, words};
use super::formula::{Bound, Formula};
use super::plan::Plan;
use super::source::{Kernel, THREADS, WARP};
use crate::device::primitives::Map;
use crate::device::{Array, ReduceOp};
use crate::error::Result;
use crate::shape::dims::Dims;
use smallvec::{SmallVec, smallvec};

/// The limit on the arguments of a kernel, from CUDA 12.1 and sm_70.
const MAX_ARGUMENT_BYTES: usize = 32764;

/// NVRTC would refuse too, but only after it had compiled thousands of steps.
fn check_size(gpu: &Gpu, args: &[u64]) -> Result<()> {
    match size_of_val(args) {
        ..=MAX_ARGUMENT_BYTES => Ok(()),
        size => Err(gpu.error(format!(
            "a formula needs {size} bytes of arguments, and a kernel takes {MAX_ARGUMENT_BYTES}; \
             use fewer distinct numbers in it"
        ))),
    }
}

/// # Safety
/// As for [`Primitives::map`](crate::device::primitives::Primitives::map).
pub(super) unsafe fn run(gpu: &Gpu, map: &Map) -> Result<()> {
    let len = map.len;
    let (full, reduced): (SmallVec<[usize; 4]>, _) = (0..map.outputs.len()).partition(|&i| map.outputs[i].len() == len);
    if !full.is_empty() {
        let Bound { formula, mut arrays, numbers } = Bound::new(map, &full);
        arrays.extend(full.iter().map(|&i| &map.outputs[i]));
        let (plan, mut args) = (Plan::new(map.dims, &arrays, formula.lanes(false)), Args::new());
        plan.operands(gpu, &numbers, &mut args)?;
        let grid = gpu.grid(plan.walk(false, &mut args));
        check_size(gpu, &args)?;
        // SAFETY: `args` is a `MapArgs`, whose walk stays within each array.
        unsafe { gpu.launch(gpu.load(Kernel::Map(formula), is_wide(len, &arrays))?[0], grid, &args)? };
    }
    // SAFETY: a smaller output is dense, and ours to write.
    reduced.iter().try_for_each(|&i| unsafe {
        reduce(gpu, Bound::new(map, &[i]), map.dims, map.reduce_op, &map.outputs[i], true)
    })
}

/// # Safety
/// The arrays of `bound` and the dense `out` broadcast to `dims`, and `out` is ours to write.
unsafe fn reduce(
    gpu: &Gpu,
    bound: Bound,
    dims: &Dims,
    reduce_op: ReduceOp,
    out: &Array,
    may_split: bool,
) -> Result<()> {
    let Bound { formula, arrays, numbers } = bound;
    let arrays: SmallVec<[&Array; 8]> = arrays.iter().copied().chain([out]).collect();
    let (compute, plan, mut args) = (formula.compute, Plan::new(dims, &arrays, formula.lanes(true)), Args::new());
    plan.operands(gpu, &numbers, &mut args)?;
    let (kept, reduced, lanes_reduce) = (plan.walk(false, &mut args), plan.walk(true, &mut args), plan.reduces(0));

    let (width, depth) = block_shape(kept, reduced, lanes_reduce);
    let blocks = kept.div_ceil(width);
    let parts = if may_split { gpu.parts(blocks, reduced / depth / 8) } else { 1 };
    let partial = (parts > 1).then(|| Array::uninit("sum", out.backend(), &[parts, out.len()][..].into(), compute));
    let partial = partial.transpose()?;
    let address = gpu.address_or_null(partial.as_ref())?;
    args.extend(words![lanes_reduce, if lanes_reduce { depth } else { width }, address, out.len()]);
    check_size(gpu, &args)?;

    let function = gpu.load(Kernel::Reduce(formula, reduce_op), is_wide(dims.elements(), &arrays))?[0];
    // SAFETY: `args` is a `ReduceArgs`, whose walks stay within each array, and `partial` has a row per grid row.
    unsafe { gpu.launch(function, Grid { rows: parts, ..gpu.blocks(blocks, width * depth) }, &args)? };

    match &partial {
        // SAFETY: each row of the grid has written a row of `partial`.
        Some(partial) => unsafe { combine_rows(gpu, partial, reduce_op, out) },
        // Loaded all the same, so that a larger size later compiles nothing.
        None => gpu.load(Kernel::Reduce(Formula::identity(compute, out.kind()), reduce_op), false).map(drop),
    }
}

/// # Safety
/// `partial` is dense and of a compute type, with rows as long as the dense `out`, which is ours to write.
pub(super) unsafe fn combine_rows(gpu: &Gpu, partial: &Array, reduce_op: ReduceOp, out: &Array) -> Result<()> {
    let formula = Formula::identity(partial.kind(), out.kind());
    let flat = out.view(out.layout().reshaped(&Dims::filled(1, out.len())).expect("it is dense"));
    let bound = Bound { formula, arrays: smallvec![partial], numbers: smallvec![] };
    // SAFETY: `flat` is `out` as one row of `partial`.
    unsafe { reduce(gpu, bound, partial.dims(), reduce_op, &flat, false) }
}

/// The threads of a block along the kept positions, and along the reduced ones. Where the lanes lie, a warp's worth
/// lie side by side, so that their loads coalesce.
fn block_shape(kept: usize, reduced: usize, lanes_reduce: bool) -> (usize, usize) {
    let cover = |count: usize, most: usize| count.min(most).next_power_of_two();
    // Each thread should have a few terms of its own, which cost less than an exchange.
    let depth = match lanes_reduce {
        true => cover(reduced.div_ceil(4), THREADS).max(cover(reduced, WARP)),
        false => cover(reduced.div_ceil(4), THREADS / cover(kept, WARP)),
    };
    (cover(kept, THREADS / depth).max(WARP / depth), depth)
}
