//! Uniform random numbers: the very ones that the host would have drawn.
use super::context::{Gpu, is_wide, words};
use super::source::Kernel;
use crate::device::{Array, Generator};
use crate::error::Result;

/// # Safety
/// As for [`Primitives::uniform`](crate::device::primitives::Primitives::uniform).
pub(super) unsafe fn uniform(gpu: &Gpu, generator: &mut Generator, digits: u32, out: &Array) -> Result<()> {
    let factor = |draws: usize| {
        let mut unit = Generator::new(1);
        unit.advance(draws as u128);
        unit.state()
    };
    let grid = gpu.grid(out.len());
    let grid = gpu.blocks(grid.blocks.min(gpu.resident_blocks()), grid.threads);
    let halves = [generator.state(), factor(1), factor(grid.blocks * grid.threads)].map(|x| words![x, x >> 64]);
    let args = [&words![gpu.address(out)?, out.len(), digits], halves.as_flattened()].concat();
    // SAFETY: `args` is a `UniformArgs` of the dense `out`.
    unsafe { gpu.launch(gpu.load(Kernel::Uniform(out.kind()), is_wide(out.len(), &[]))?[0], grid, &args)? };
    generator.advance(out.len() as u128);
    Ok(())
}
