//! What a transformed function is called with, and what its closure returns.
use crate::error::Result;
use crate::tensor::{Flat, Lent, Mark, Tensors};

/// What a transformed function is called with: a borrow or a slice of [`Tensors`], or a tuple or `Option` of such.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a borrowed tensor, or a tuple, slice or `Option` of them",
    note = "pass `&x`, or `(&x, &y)`; a number that changes between calls goes in as a tensor"
)]
pub trait Arguments {
    /// What the function gets: the same tensors, owned. A slice becomes a `Vec`.
    type Owned: Tensors;

    #[doc(hidden)]
    fn flatten(&self, flat: &mut Flat);

    #[doc(hidden)]
    fn lend<'a>(&'a self, _values: &mut Lent<'a>) -> bool {
        false
    }

    #[doc(hidden)]
    #[inline]
    fn flat(&self) -> Flat {
        let mut flat = Flat::default();
        self.flatten(&mut flat);
        flat
    }
}

/// What the closure of a transformed function returns: [`Tensors`], or a [`Result`] of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor, a tuple, `Vec` or `Option` of tensors, or a `Result` of one of those",
    note = "a number that is computed from tensors must stay a tensor; read it outside the function"
)]
pub trait Outcome: Sized {
    /// The tensors.
    type Output: Tensors;

    #[doc(hidden)]
    fn into_result(self) -> Result<Self::Output>;

    #[doc(hidden)]
    fn into_flat(self) -> Result<Flat> {
        Ok(Flat::of(&self.into_result()?))
    }
}

#[diagnostic::do_not_recommend]
impl<X: Tensors> Outcome for X {
    type Output = X;

    fn into_result(self) -> Result<X> {
        Ok(self)
    }
}

impl<X: Tensors> Outcome for Result<X> {
    type Output = X;

    fn into_result(self) -> Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<X: Tensors> Arguments for &X {
    type Owned = X;

    #[inline]
    fn flatten(&self, flat: &mut Flat) {
        X::flatten(self, flat);
    }

    #[inline]
    fn lend<'a>(&'a self, values: &mut Lent<'a>) -> bool {
        X::lend(self, values)
    }
}

impl<X: Tensors> Arguments for &[X] {
    type Owned = Vec<X>;

    fn flatten(&self, flat: &mut Flat) {
        flat.push_list(self);
    }
}

impl<A: Arguments> Arguments for Option<A> {
    type Owned = Option<A::Owned>;

    fn flatten(&self, flat: &mut Flat) {
        flat.marks.push(Mark::Len(self.iter().len()));
        self.iter().for_each(|item| item.flatten(flat));
    }
}

macro_rules! tuples {
    ($($($X:ident $at:tt)*;)*) => {$(
        impl<$($X: Arguments),*> Arguments for ($($X,)*) {
            type Owned = ($($X::Owned,)*);

            #[inline]
            fn flatten(&self, _flat: &mut Flat) {
                $(self.$at.flatten(_flat);)*
            }

            #[inline]
            fn lend<'a>(&'a self, _values: &mut Lent<'a>) -> bool {
                true $(&& self.$at.lend(_values))*
            }
        }
    )*};
}

tuples! {
    ;
    X0 0;
    X0 0 X1 1;
    X0 0 X1 1 X2 2;
    X0 0 X1 1 X2 2 X3 3;
    X0 0 X1 1 X2 2 X3 3 X4 4;
    X0 0 X1 1 X2 2 X3 3 X4 4 X5 5;
    X0 0 X1 1 X2 2 X3 3 X4 4 X5 5 X6 6;
    X0 0 X1 1 X2 2 X3 3 X4 4 X5 5 X6 6 X7 7;
}
