//! Max pooling and its gradient, and summing patches back into images.
use super::Kernels;
use super::context::{Args, is_wide, words};
use super::source::Kernel;
use crate::device::Array;
use crate::device::primitives::ImagePrimitives;
use crate::error::Result;
use crate::shape::sliding::Sliding;

/// The planes that share a thread in pooling.
pub(super) const PLANES: usize = 4;

/// A kernel of `images.cu`, as its position in `Kernel::entries`.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    MaxPool,
    MaxPoolGradient,
    Col2Im,
}

impl Kernels {
    /// Computes every element of `out`.
    /// # Safety
    /// As for the method of [`ImagePrimitives`] that has these arrays.
    unsafe fn slide(
        &self,
        work: Work,
        x: &Array,
        sliding: Sliding,
        out: &Array,
        winners: Option<&Array>,
    ) -> Result<()> {
        let (gpu, (images, windows)) = (self.0, if work == Work::MaxPool { (x, out) } else { (out, x) });
        let address = gpu.address_or_null(winners)?;
        let planes = images.dims()[0] * images.dims()[1];
        let threads = if work == Work::Col2Im { out.len() } else { out.len() / planes * planes.div_ceil(PLANES) };
        let mut args = Args::from_slice(&words![gpu.address(x)?, gpu.address(out)?, address, threads, planes]);
        let Sliding { kernel_size, stride, padding, dilation } = sliding;
        for side in 0..2 {
            let (size, places) = (images.dims()[2 + side], windows.dims()[windows.dims().len() - 2 + side]);
            // A step that is never taken may be of any size, and must still fit an index.
            let stride = if places == 1 { 1 } else { stride[side] };
            args.extend(words![size, places, kernel_size[side], stride, padding[side], dilation[side]]);
        }
        let longest = x.len().max(kernel_size[0].max(kernel_size[1]).saturating_mul(2));
        let functions = gpu.load(Kernel::Images(x.kind()), is_wide(longest, &[out]))?;
        // SAFETY: `args` is an `ImagesArgs` of these dense arrays.
        unsafe { gpu.launch(functions[work as usize], gpu.grid(threads), &args) }
    }
}

impl ImagePrimitives for Kernels {
    unsafe fn max_pool(&self, x: &Array, sliding: Sliding, maxima: &Array, places: &Array) -> Result<()> {
        // SAFETY: the caller upholds the contract.
        unsafe { self.slide(Work::MaxPool, x, sliding, maxima, Some(places)) }
    }

    unsafe fn max_pool_gradient(
        &self,
        gradient: &Array,
        sliding: Sliding,
        places: &Array,
        images: &Array,
    ) -> Result<bool> {
        // SAFETY: the caller upholds the contract.
        unsafe { self.slide(Work::MaxPoolGradient, gradient, sliding, images, Some(places)) }.map(|()| true)
    }

    unsafe fn col2im(&self, patches: &Array, sliding: Sliding, images: &Array) -> Result<()> {
        // SAFETY: the caller upholds the contract.
        unsafe { self.slide(Work::Col2Im, patches, sliding, images, None) }
    }
}
