//! Sliding windows, and the shapes that they make, in types.
pub(super) mod spatial;
pub(super) mod typed;
pub(super) mod window_shapes;
pub(super) mod window_size;
