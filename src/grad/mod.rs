//! Derivatives of closures, gradient rules that users write, and checkpointing.
pub(crate) mod checkpoint;
pub(crate) mod custom;
pub(crate) mod functional;
pub(crate) mod primals;
pub(crate) mod variables;
