//! The position of one element, in types.
use crate::sealed::Sealed;
use crate::shape::{Dim, DynShape, Shape};

/// A shape that has, or may turn out to have, `N` axes.
#[diagnostic::on_unimplemented(message = "shape `{Self}` does not have {N} axes", label = "give one index per axis")]
pub trait HasRank<const N: usize>: Shape {}

impl<const N: usize> HasRank<N> for DynShape {}

macro_rules! ranks {
    ($($rank:literal: $($X:ident)*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($X: Dim),*> HasRank<$rank> for ($($X,)*) {}
    )*};
}
ranks!(0: ; 1: A; 2: A B; 3: A B C; 4: A B C D; 5: A B C D E; 6: A B C D E F;);

/// An element of a tensor of shape `S`: an array with an index per axis, a slice of them, or one `usize` for a vector.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the position of an element in shape `{S}`",
    label = "expected one `usize` per axis, as in `[0, 1]`; for a part of a tensor, use `slice` or `select`"
)]
pub trait Position<S>: Sealed {
    #[doc(hidden)]
    fn indices(&self) -> &[usize];
}

impl<S: HasRank<N>, const N: usize> Position<S> for [usize; N] {
    fn indices(&self) -> &[usize] {
        self
    }
}

impl<S: HasRank<1>> Position<S> for usize {
    fn indices(&self) -> &[usize] {
        std::slice::from_ref(self)
    }
}

impl Sealed for &[usize] {}

impl<S: Shape> Position<S> for &[usize] {
    fn indices(&self) -> &[usize] {
        self
    }
}
