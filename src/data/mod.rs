//! Data sets, and the batches that are drawn from them.
pub(crate) mod batches;
pub(crate) mod dataset;
