//! Ops that rearrange elements and compute nothing. Most give views.
pub(super) mod diagonal;
pub(super) mod join;
pub(super) mod pad;
pub(super) mod reshape;
pub(super) mod roll;
pub(super) mod slice;
pub(super) mod split;
pub(super) mod tile;
pub(super) mod triangle;
pub(super) mod view;
