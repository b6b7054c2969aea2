//! Derivatives of closures, gradient rules that users write, and checkpointing.
pub(crate) mod checkpoint;
pub(crate) mod conjugate_gradient;
pub(crate) mod custom;
pub(crate) mod functional;
mod jacobian;
pub(crate) mod loss;
pub(crate) mod primals;
