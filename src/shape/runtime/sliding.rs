//! A kernel that slides over images.
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use crate::shape::layout::Layout;

/// How a kernel slides. Each pair is `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sliding {
    pub(crate) kernel_size: [usize; 2],
    pub(crate) stride: [usize; 2],
    pub(crate) padding: [usize; 2],
    pub(crate) dilation: [usize; 2],
}

impl Sliding {
    pub(crate) fn span(&self, side: usize) -> usize {
        (self.kernel_size[side] - 1).saturating_mul(self.dilation[side]).saturating_add(1)
    }

    /// The sizes of the patches of `images`: `[n, c, kernel height, kernel width, rows, columns]`.
    pub(crate) fn checked(&self, op: &'static str, images: &[usize]) -> Result<Dims> {
        let &[n, c, h, w] = images else {
            return Err(Error::invalid_shape(op, images, "it needs images [n, c, h, w]"));
        };
        if [self.kernel_size, self.stride, self.dilation].as_flattened().contains(&0) {
            return Err(Error::argument(op, format!("{self:?} has a kernel, stride or dilation of 0")));
        }
        let windows = |side: usize| {
            let slack = [h, w][side].saturating_add(self.padding[side].saturating_mul(2)).checked_sub(self.span(side));
            let rule = || {
                format!(
                    "with padding {:?} it must hold a kernel that spans {:?}",
                    self.padding,
                    [self.span(0), self.span(1)]
                )
            };
            slack.map(|slack| slack / self.stride[side] + 1).ok_or_else(|| Error::invalid_shape(op, images, rule()))
        };
        let dims = Dims::from(&[n, c, self.kernel_size[0], self.kernel_size[1], windows(0)?, windows(1)?][..]);
        dims::count(op, &dims).map(|_| dims)
    }

    /// The patches of padded images with this layout.
    pub(crate) fn over(&self, images: &Layout, dims: &Dims) -> Layout {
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

/// One of the three tensors of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `[n, c, h, w]`.
    Images,
    /// `[o, c / groups, kernel height, kernel width]`.
    Filters,
    /// `[n, o, rows, columns]`.
    Outputs,
}

impl Role {
    pub(crate) fn others(self) -> [Self; 2] {
        match self {
            Self::Images => [Self::Filters, Self::Outputs],
            Self::Filters => [Self::Images, Self::Outputs],
            Self::Outputs => [Self::Images, Self::Filters],
        }
    }
}
