//! Ops on the spatial axes of images: convolution, pooling and resizing.
pub(super) mod conv_methods;
pub(super) mod conv_op;
pub(super) mod im2col;
pub(super) mod pool_methods;
pub(super) mod pool_op;
pub(super) mod resize;
