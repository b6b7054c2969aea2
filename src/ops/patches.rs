//! The patches that a kernel covers as it slides over images. Taking them and summing them back are each other's
//! gradient, so convolution and pooling have derivatives of any order.
use crate::autodiff::Value;
use crate::device::Array;
use crate::dtype::Number;
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use crate::shape::layout::Layout;

/// How a kernel slides. Each pair is `[height, width]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sliding {
    pub(crate) kernel: [usize; 2],
    pub(crate) stride: [usize; 2],
    pub(crate) padding: [usize; 2],
    pub(crate) dilation: [usize; 2],
}

impl Sliding {
    fn span(&self, side: usize) -> usize {
        (self.kernel[side] - 1).saturating_mul(self.dilation[side]).saturating_add(1)
    }

    /// The sizes of the patches of `images`: `[n, c, kernel height, kernel width, rows, columns]`.
    pub(crate) fn checked(&self, op: &'static str, images: &[usize]) -> Result<Dims> {
        let &[n, c, h, w] = images else {
            return Err(Error::invalid_shape(op, images, "it needs images [n, c, h, w]"));
        };
        if [self.kernel, self.stride, self.dilation].as_flattened().contains(&0) {
            return Err(Error::argument(op, format!("{self:?} has a kernel, stride or dilation of 0")));
        }
        let places = |side: usize| {
            let room = [h, w][side].saturating_add(self.padding[side].saturating_mul(2)).checked_sub(self.span(side));
            let rule = || {
                format!(
                    "with padding {:?} it must hold a kernel that spans {:?}",
                    self.padding,
                    [self.span(0), self.span(1)]
                )
            };
            room.map(|room| room / self.stride[side] + 1).ok_or_else(|| Error::invalid_shape(op, images, rule()))
        };
        let dims = Dims::from(&[n, c, self.kernel[0], self.kernel[1], places(0)?, places(1)?][..]);
        dims::count(op, &dims).map(|_| dims)
    }

    /// The patches of padded images with this layout.
    fn over(&self, images: &Layout, dims: &Dims) -> Layout {
        let [n, c, h, w] = [0, 1, 2, 3].map(|axis| images.strides[axis]);
        let steps =
            [(n, 1), (c, 1), (h, self.dilation[0]), (w, self.dilation[1]), (h, self.stride[0]), (w, self.stride[1])];
        // Along an axis of size 1 the step is never taken, and may be too large to compute.
        let strides = steps
            .iter()
            .zip(dims.iter())
            .map(|(&(stride, step), &size)| if size > 1 { stride * step as isize } else { 0 });
        Layout { dims: *dims, strides: strides.collect(), offset: images.offset }
    }
}

impl Value {
    /// A view of the patches of these images, padded with `fill`.
    pub(crate) fn patches(&self, op: &'static str, sliding: Sliding, fill: f64) -> Result<Self> {
        let (dims, [h, w]) = (sliding.checked(op, self.dims())?, sliding.padding);
        let padded = if h == 0 && w == 0 {
            self.clone()
        } else {
            self.pad(op, &[[0; 2], [0; 2], [h; 2], [w; 2]], Number::Float(fill))?
        };
        Ok(padded.unfolded(op, sliding, &dims))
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
        let array = if apart {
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
