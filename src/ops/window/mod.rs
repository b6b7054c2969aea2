//! Ops on the spatial axes of images: convolution, pooling and resizing.
pub(super) mod conv;
pub(super) mod conv_nd;
pub(super) mod im2col;
pub(super) mod pool;
pub(super) mod pool_nd;
pub(super) mod resize;
