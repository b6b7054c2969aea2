//! What any GPU needs, whatever language its kernels are written in.
pub(super) mod bounds;
pub(super) mod cache;
