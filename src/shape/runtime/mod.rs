//! Sizes, layouts and windows as run-time values.
pub(crate) mod dims;
pub(crate) mod layout;
pub(crate) mod region;
pub(crate) mod sliding;
pub(super) mod stretch;
pub(crate) mod window_spec;
