//! Max pooling, and summing patches back into images.
use super::Kernels;
use super::gpu::{Args, is_wide, words};
use super::source::Kernel;
use crate::device::Array;
use crate::device::primitives::ImagePrimitives;
use crate::error::Result;
use crate::shape::sliding::Sliding;

impl Kernels {
    /// Launches a thread for each element of `out`. `winners` makes it a pooling.
    /// # Safety
    /// That of the method of [`ImagePrimitives`] that has these arrays.
    unsafe fn slide(&self, x: &Array, sliding: Sliding, out: &Array, winners: Option<&Array>) -> Result<()> {
        let (gpu, (images, windows)) = (self.0, if winners.is_some() { (x, out) } else { (out, x) });
        let address = winners.map_or(Ok(0), |winners| gpu.address(winners))?;
        let mut args = Args::from_slice(&words![gpu.address(x)?, gpu.address(out)?, address, out.len()]);
        let Sliding { kernel, stride, padding, dilation } = sliding;
        for side in 0..2 {
            let (size, places) = (images.dims()[2 + side], windows.dims()[windows.dims().len() - 2 + side]);
            // A step that is never taken may be of any size, and must still fit an index.
            let stride = if places == 1 { 1 } else { stride[side] };
            args.extend(words![size, places, kernel[side], stride, padding[side], dilation[side]]);
        }
        let functions = gpu.load(Kernel::Images(x.kind()), is_wide(x.len(), &[out]))?;
        // SAFETY: `args` is an `ImagesArgs` of these dense arrays.
        unsafe { gpu.launch(functions[usize::from(winners.is_none())], gpu.grid(out.len()), &args) }
    }
}

impl ImagePrimitives for Kernels {
    unsafe fn max_pool(&self, x: &Array, sliding: Sliding, maxima: &Array, places: &Array) -> Result<()> {
        // SAFETY: the contract is this method's own.
        unsafe { self.slide(x, sliding, maxima, Some(places)) }
    }

    unsafe fn col2im(&self, patches: &Array, sliding: Sliding, images: &Array) -> Result<()> {
        // SAFETY: the contract is this method's own.
        unsafe { self.slide(patches, sliding, images, None) }
    }
}
