//! The patches that a kernel covers as it slides over images. Taking them and summing them back are each other's
//! gradient, so convolution and pooling have derivatives of any order.
use crate::autodiff::Value;
use crate::device::Array;
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use crate::shape::sliding::Sliding;

impl Value {
    /// A view of the patches of these images, padded with `fill`.
    pub(crate) fn patches(&self, op: &'static str, sliding: Sliding, fill: f64) -> Result<Self> {
        let dims = sliding.checked(op, self.dims())?;
        let (padded, sliding) = self.padded_for(op, sliding, fill)?;
        Ok(padded.unfolded(op, sliding, &dims))
    }

    /// These images with their padding, and how the kernel then slides.
    pub(super) fn padded_for(&self, op: &'static str, sliding: Sliding, fill: f64) -> Result<(Self, Sliding)> {
        let padded = match sliding.padding {
            [0, 0] => self.clone(),
            [h, w] => self.pad(op, &[[0; 2], [0; 2], [h; 2], [w; 2]], Number::Float(fill))?,
        };
        Ok((padded, Sliding { padding: [0; 2], ..sliding }))
    }

    fn unfolded(&self, op: &'static str, sliding: Sliding, dims: &Dims) -> Self {
        let images = *self.dims();
        self.linear(self.array.view(sliding.over(self.array.layout(), dims)), move |gradient| {
            gradient.folded(op, sliding, &images)
        })
    }

    /// Images of these sizes, each element the sum of its places in these patches.
    fn folded(&self, op: &'static str, sliding: Sliding, images: &Dims) -> Result<Self> {
        let (dims, places) = (*self.dims(), sliding.over(&Layout::dense(images), self.dims()));
        // No element is in two patches, or twice at one position of the kernel.
        let apart = (0..2).all(|side| sliding.stride[side] >= sliding.span(side));
        let array = if let Some(summed) = self.array.sum_patches(op, sliding, images)? {
            summed
        } else if apart {
            self.array.embedded(op, images, places, Number::Int(0))?
        } else {
            let at = |layout: Layout, position: usize| {
                layout.sliced(2, position / dims[3], 1, 1).sliced(3, position % dims[3], 1, 1)
            };
            let parts = (0..dims[2] * dims[3])
                .map(|position| (at(places, position), self.array.view(at(*self.array.layout(), position))));
            Array::sum_of_windows(op, self.backend(), images, self.kind().compute(), parts)?
                .dense_as(op, self.kind())?
        };
        Ok(self.linear(array, move |gradient| Ok(gradient.unfolded(op, sliding, &dims))))
    }
}
