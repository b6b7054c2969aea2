//! The safe face of the primitives on images. A device need not have them, since maps can do the same work.
use super::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::sliding::Sliding;

impl Array {
    /// The maximum of each window, and where in its plane it first is, unless the device has no kernel for that.
    pub(crate) fn max_pool(&self, op: &'static str, sliding: Sliding) -> Result<Option<(Self, Self)>> {
        let dims = sliding.checked(op, self.dims())?.without([2, 3].into_iter().collect());
        assert!(sliding.dilation == [1; 2] && (0..2).all(|side| sliding.padding[side] < sliding.kernel[side]));
        let Some(kernels) = self.primitives().images().filter(|_| !self.is_empty()) else { return Ok(None) };
        let x = self.dense_as(op, self.kind().compute())?;
        let (maxima, places) =
            (Self::uninit(op, x.backend(), &dims, x.kind())?, Self::uninit(op, x.backend(), &dims, Kind::I64)?);
        // SAFETY: `x` is dense and of a compute type, no window is all padding, and the outputs are new.
        unsafe { kernels.max_pool(&x, sliding, &maxima, &places)? };
        Ok(Some((maxima.dense_as(op, self.kind())?, places)))
    }

    /// Images, with no padding, whose elements are the sums of their places in these patches; unless the device has
    /// no kernel for that.
    pub(crate) fn sum_patches(&self, op: &'static str, sliding: Sliding, images: &Dims) -> Result<Option<Self>> {
        assert!(sliding.padding == [0; 2] && sliding.checked(op, images)? == *self.dims());
        let Some(kernels) = self.primitives().images().filter(|_| !self.is_empty()) else { return Ok(None) };
        let patches = self.dense_as(op, self.kind().compute())?;
        let out = Self::uninit(op, self.backend(), images, patches.kind())?;
        // SAFETY: the patches are dense, of a compute type, and those of the new `out`.
        unsafe { kernels.sum_patches(&patches, sliding, &out)? };
        out.dense_as(op, self.kind()).map(Some)
    }
}
