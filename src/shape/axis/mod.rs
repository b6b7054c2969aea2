//! Choosing axes, and the shapes that result, in types.
pub(super) mod argument;
pub(super) mod constant;
pub(super) mod has_axes;
pub(super) mod pick;
pub(super) mod position;
pub(super) mod regroup;
pub(super) mod slice;
