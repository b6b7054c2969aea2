//! Solves and decompositions of batches of matrices, with derivatives of any order. It needs the feature `linalg`.
//!
//! They are methods of [`Tensor`](crate::Tensor), such as [`solve`](crate::Tensor::solve) and
//! [`svd`](crate::Tensor::svd). `docs/linear-algebra.md` is the guide.
mod batch;
mod cholesky;
mod cofactors;
mod determinant;
mod diagonalize;
mod eigh;
mod exponential;
mod factor_lu;
mod householder;
mod lu;
mod pinv;
mod qr;
mod solve_once;
mod spectral_gradient;
mod steps;
mod svd;
mod ties;
mod triangular;
mod unbounded;
mod wide;

pub use lu::Lu;
pub use triangular::Triangle;

use crate::shape::{Matrices, Shape, Smaller};

/// The size of the shorter side of the matrices of shape `S`.
pub type ShortSide<S> = Smaller<<S as Matrices>::Rows, <S as Matrices>::Cols>;

/// The batch axes of `S`, and then a vector of `N`.
pub type Vectors<S, N> = <<S as Matrices>::Batch as Shape>::Push<N>;

/// The shape `S` with its last two axes swapped.
pub type Transposed<S> = <Vectors<S, <S as Matrices>::Cols> as Shape>::Push<<S as Matrices>::Rows>;
