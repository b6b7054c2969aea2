//! Vectors, matrices and their products, in types.
use super::{
    Broadcast, Broadcasted, Dim, DynShape, NamedDims, Product, Rank0, SameDim, SameShape, Shape, Times, check_names,
};
use crate::error::Result;
use crate::sealed::Sealed;

/// A shape that has, or may turn out to have, one axis.
#[diagnostic::on_unimplemented(message = "this needs a vector, but the tensor has shape `{Self}`")]
pub trait MaybeVector: Shape {
    /// The dimension of that axis.
    type Len: Dim;
}

impl<N: Dim> MaybeVector for (N,) {
    type Len = N;
}

impl MaybeVector for DynShape {
    type Len = usize;
}

/// A shape of two or more axes, seen as a batch of matrices.
#[diagnostic::on_unimplemented(message = "shape `{Self}` has fewer than two axes")]
pub trait Matrices: Shape {
    /// All axes but the last two.
    type Batch: Shape;
    /// The last axis but one.
    type Rows: Dim;
    /// The last axis.
    type Cols: Dim;
    /// [`Batch`](Self::Batch), with `usize` for its last axis, which in attention is the heads.
    #[doc(hidden)]
    type AnyHeads: Shape;
}

/// Matrices that are, or may turn out to be, square.
#[diagnostic::on_unimplemented(message = "this needs square matrices, but the tensor has shape `{Self}`")]
pub trait Square: Matrices {}

#[diagnostic::do_not_recommend]
impl<S: Matrices<Rows: SameDim<<S as Matrices>::Cols>>> Square for S {}

/// The shape of a batch of matrices.
pub type Stacked<Batch, Rows, Cols> = <<Batch as Shape>::Push<Rows> as Shape>::Push<Cols>;

impl Matrices for DynShape {
    type Batch = Self;
    type Rows = usize;
    type Cols = usize;
    type AnyHeads = Self;
}

macro_rules! matrices {
    ($([$($b:ident)*] $any_heads:ty;)*) => {$(
        impl<$($b: Dim,)* M: Dim, N: Dim> Matrices for ($($b,)* M, N) {
            type Batch = ($($b,)*);
            type Rows = M;
            type Cols = N;
            type AnyHeads = $any_heads;
        }
    )*};
}
matrices! {
    [] ();
    [A0] (usize,);
    [A0 A1] (A0, usize);
    [A0 A1 A2] (A0, A1, usize);
    [A0 A1 A2 A3] (A0, A1, A2, usize);
}

/// Two shapes that multiply as matrices, by NumPy's rules.
#[diagnostic::on_unimplemented(
    message = "cannot matmul shape `{Self}` by shape `{R}`",
    label = "the columns on the left must equal the rows on the right, and batch axes must broadcast"
)]
pub trait MatMul<R>: Sealed {
    /// The shape of the product.
    type Output: Shape;
    /// An error if a batch axis that has a name would stretch. A vector has no batch axes.
    #[doc(hidden)]
    #[inline]
    fn check_batch_names(_op: &'static str, _lhs: &[usize], _rhs: &[usize]) -> Result<()> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<L: Matrices, R: Matrices> MatMul<R> for L
where
    L::Cols: SameDim<R::Rows>,
    L::Batch: Broadcast<R::Batch>,
{
    type Output = Stacked<Broadcasted<L::Batch, R::Batch>, L::Rows, R::Cols>;
    #[inline]
    fn check_batch_names(op: &'static str, lhs: &[usize], rhs: &[usize]) -> Result<()> {
        check_names(op, &[NamedDims::of::<L::Batch>(lhs).batch(2), NamedDims::of::<R::Batch>(rhs).batch(2)])
    }
}

#[diagnostic::do_not_recommend]
impl<L: Matrices<Cols: SameDim<K>>, K: Dim> MatMul<(K,)> for L {
    type Output = <L::Batch as Shape>::Push<L::Rows>;
}

#[diagnostic::do_not_recommend]
impl<K: Dim + SameDim<R::Rows>, R: Matrices> MatMul<R> for (K,) {
    type Output = <R::Batch as Shape>::Push<R::Cols>;
}

#[diagnostic::do_not_recommend]
impl<K: Dim + SameDim<J>, J: Dim> MatMul<(J,)> for (K,) {
    type Output = Rank0;
}

/// A shape of matrices that has a Kronecker product with those of shape `R`.
pub trait Kron<R> {
    /// The shape of the product.
    type Output: Shape;
}

impl<S, R: Matrices> Kron<R> for S
where
    S: Matrices<Batch: SameShape<R::Batch>, Rows: Times<R::Rows>, Cols: Times<R::Cols>>,
{
    type Output = Stacked<S::Batch, Product<S::Rows, R::Rows>, Product<S::Cols, R::Cols>>;
}
