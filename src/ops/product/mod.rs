//! Matrix products, and what is made of them.
pub(super) mod cross;
pub(super) mod einsum;
pub(super) mod matmul;
pub(super) mod quantized;
pub(super) mod similarity;
