//! Loss functions.
pub(super) mod cross_entropy;
pub(super) mod functions;
pub(super) mod log_probability;
