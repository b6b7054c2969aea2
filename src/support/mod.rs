//! Small helpers that know nothing of tensors.
pub(crate) mod fallible;
pub(crate) mod order;
pub(crate) mod sealed;
pub(crate) mod sync;
pub(crate) mod temporary;
