//! The backward pass, and the gradients that it adds up.
pub(super) mod gradient_sum;
pub(super) mod masked;
pub(super) mod pass;
pub(super) mod pending;
