//! Kernels on images. A device need not have them: each gives `None` then, and the op runs its definition.
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::sliding::{Role, Sliding};

impl Array {
    /// The maximum of each window, and its first position within its plane.
    pub(crate) fn max_pool(&self, op: &'static str, sliding: Sliding) -> Result<Option<(Self, Self)>> {
        let dims = sliding.checked(op, self.dims())?.without([2, 3].into_iter().collect());
        assert!((0..2).all(|side| sliding.padding[side] < sliding.kernel_size[side]));
        let has_kernel = !self.is_empty() && self.kind().is_float() && sliding.dilation == [1; 2];
        let Some(kernels) = self.backend().kernels(op, [self])?.images().filter(|_| has_kernel) else {
            return Ok(None);
        };
        let x = self.dense_as(op, self.storage_with([]))?;
        let maxima = Self::uninit(op, x.backend(), &dims, x.kind())?;
        let places = Self::uninit(op, x.backend(), &dims, Kind::I64)?;
        // SAFETY: `x` is dense and of a storage type, no window is all padding, and the outputs are new.
        unsafe { kernels.max_pool(&x, sliding, &maxima, &places)? };
        Ok(Some((maxima.dense_as(op, self.kind())?, places)))
    }

    /// The gradient of the input of [`max_pool`](Self::max_pool), from this gradient of its output and the indices
    /// `places`.
    pub(crate) fn max_pool_gradient(
        &self,
        op: &'static str,
        sliding: Sliding,
        places: &Self,
        images: &Dims,
    ) -> Result<Option<Self>> {
        assert!(*self.dims() == sliding.checked(op, images)?.without([2, 3].into_iter().collect()));
        assert!(places.dims() == self.dims());
        let has_kernel = !self.is_empty() && sliding.dilation == [1; 2];
        let Some(kernels) = self.backend().kernels(op, [places])?.images().filter(|_| has_kernel) else {
            return Ok(None);
        };
        let (gradient, places) = (self.dense_as(op, self.storage_with([]))?, places.dense_as(op, Kind::I64)?);
        let out = Self::uninit(op, self.backend(), images, gradient.kind())?;
        // SAFETY: both are dense, with an element for each window of the new `out`. No kernel trusts the places.
        let is_written = unsafe { kernels.max_pool_gradient(&gradient, sliding, &places, &out)? };
        is_written.then(|| out.dense_as(op, self.kind())).transpose()
    }

    /// Images with no padding, each element the sum of its places in these patches.
    pub(crate) fn col2im(&self, op: &'static str, sliding: Sliding, images: &Dims) -> Result<Option<Self>> {
        assert!(sliding.padding == [0; 2] && sliding.checked(op, images)? == *self.dims());
        let Some(kernels) = self.backend().kernels(op, [self])?.images().filter(|_| !self.is_empty()) else {
            return Ok(None);
        };
        let patches = self.dense_as(op, self.kind().compute())?;
        let out = Self::uninit(op, self.backend(), images, patches.kind())?;
        // SAFETY: the patches are dense, of a compute type, and those of the new `out`.
        unsafe { kernels.col2im(&patches, sliding, &out)? };
        out.dense_as(op, self.kind()).map(Some)
    }

    /// The array in the role `wanted`, from the other two, in `kind` or its compute type. `dims` holds the sizes of all
    /// three, by role. Only the outputs take a `bias`.
    pub(crate) fn convolved(
        op: &'static str,
        sliding: Sliding,
        dims: &[Dims; 3],
        wanted: Role,
        given: [&Self; 2],
        bias: Option<&Self>,
        kind: Kind,
    ) -> Result<Option<Self>> {
        let kernels = given[0].backend().kernels(op, given.into_iter().chain(bias))?.layers();
        let Some(kernels) = kernels.filter(|_| sliding.suits_a_kernel(dims)) else {
            return Ok(None);
        };
        sliding.assert_fit(op, dims)?;
        assert!(kind.is_float());
        let kind = if kind == given[0].kind() {
            given[0].storage_with(bias.into_iter().chain([given[1]]))
        } else {
            kind.compute()
        };
        assert!(wanted.others().map(|role| &dims[role as usize]) == given.map(Self::dims));
        assert!(bias.is_none_or(|bias| wanted == Role::Outputs && bias.dims()[..] == [dims[1][0]]));
        let (a, b) = (given[0].dense_as(op, kind)?, given[1].dense_as(op, kind)?);
        let bias = bias.map(|bias| bias.dense_as(op, kind)).transpose()?;
        let out = Self::uninit(op, a.backend(), &dims[wanted as usize], kind)?;
        let mut arrays = [&a, &b, &out];
        arrays[wanted as usize..].rotate_right(1);
        // SAFETY: types and sizes are checked above, all are dense, and `out` is new.
        Ok(unsafe { kernels.convolve(sliding, arrays, bias.as_ref(), wanted)? }.then_some(out))
    }
}

impl Sliding {
    /// Whether the kernels of convolution take these steps, and images, filters and outputs of these sizes.
    pub(super) fn suits_a_kernel(self, dims: &[Dims; 3]) -> bool {
        [self.stride, self.padding, self.dilation].as_flattened().iter().all(|&step| step <= 1 << 24)
            && dims.iter().all(|dims| !dims.contains(&0))
    }

    pub(super) fn assert_fit(self, op: &'static str, [images, filters, outputs]: &[Dims; 3]) -> Result<()> {
        let patches = self.checked(op, images)?;
        assert!(filters[2..] == self.kernel_size && images[1] % filters[1] == 0);
        assert!(filters[0] % (images[1] / filters[1]) == 0);
        assert!(outputs[..] == [images[0], filters[0], patches[4], patches[5]]);
        Ok(())
    }
}
