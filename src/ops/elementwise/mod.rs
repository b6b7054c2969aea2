//! Ops that compute each element from the same position of their operands.
pub(super) mod activation;
pub(super) mod arithmetic;
pub(super) mod bits;
pub(super) mod compare;
pub(super) mod convert;
pub(super) mod functions;
pub(super) mod fuse;
pub(super) mod integers;
pub(super) mod kink;
pub(super) mod relation;
pub(super) mod zip;
