//! Supertraits that keep users from implementing a public trait, so that it can still grow.
/// Only this crate, and the expansion of `dims!`, implement it.
pub trait Sealed {}

macro_rules! tuples {
    ($($($X:ident)+),*) => { $(impl<$($X),+> Sealed for ($($X,)+) {})* };
}
tuples!(A, A B, A B C, A B C D, A B C D E, A B C D E F, A B C D E F G, A B C D E F G H);

/// A number or a dense tensor. Unlike `Operand<D>` it has no parameter, so the compiler can tell that `Coo` is not one.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither a number nor a dense tensor")]
pub trait Dense: Sealed {}
