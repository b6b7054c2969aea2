//! The ops that the backward pass itself needs. All others are in `ops`.
pub(super) mod broadcast;
pub(super) mod cast;
pub(super) mod elementwise;
pub(super) mod elementwise_vjp;
