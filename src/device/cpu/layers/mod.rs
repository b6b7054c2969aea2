//! The kernels for whole layers.
pub(super) mod attention;
pub(super) mod convolution;
pub(super) mod images;
pub(super) mod normalize;
pub(super) mod planes;
pub(super) mod pool;
pub(super) mod recurrent;
