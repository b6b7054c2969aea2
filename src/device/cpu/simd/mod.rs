//! Vector instructions: choosing them, and the arithmetic that kernels are written in.
pub(super) mod arith;
#[cfg(target_arch = "x86_64")]
pub(super) mod avx512;
pub(super) mod level;
pub(super) mod math;
pub(super) mod registers;
pub(super) mod vector;
