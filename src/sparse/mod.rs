#![doc = include_str!("../../docs/sparse.md")]

/// As the crate's `example!`, with [`Coo`] in scope.
macro_rules! example {
    ($($line:expr)*) => { $crate::tensor::example!("# use shapewise::sparse::Coo;" $($line)*) };
}

mod close;
mod coo;
mod dense;
mod elementwise;
mod entries;
mod host;
mod kron;
mod matmul;
mod operators;
mod pattern;
mod scipy;

pub use coo::Coo;
pub use operators::{CooRef, Divisor, Factor};
