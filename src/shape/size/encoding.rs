//! The kinds of size that type-level code tells apart. Each [`Dim`] has one.
use super::formula::{CompileTime, Formula, RunTime, Stage};
use crate::shape::{Const, Dim};

/// How type-level code reads the size `X`: as a constant, as a run-time name, or as `usize`.
pub trait Encoding {
    /// When its value is known.
    type Stage: Stage;
    /// `X` if it is a constant, and else 1.
    type Factor<X: Dim>: Formula;
    /// A list of run-time names, `(Earlier, X)` if it is one. After a `usize` the list is [`Unnamed`].
    type Names<Earlier, X: Dim>;
    /// `X` if it is a run-time name, which can stand for another size too, and else `Computed`.
    type NameOr<X: Dim, Computed: Dim>: Dim;
}

/// The size of a constant name. `dims!` sees the number and cuts it into digits, so it need not be in the table.
pub struct Base1024<const HIGH: usize, const MIDDLE: usize, const LOW: usize>;

/// The size of a name that holds a `usize`.
pub struct RunTimeName;

/// Stands in a list of names for a run-time size that has none.
pub struct Unnamed;

macro_rules! constants {
    ($([$($generics:tt)*] $encoding:ty;)*) => {$(
        impl<$($generics)*> Encoding for $encoding {
            type Stage = CompileTime;
            type Factor<X: Dim> = X;
            type Names<Earlier, X: Dim> = Earlier;
            type NameOr<X: Dim, Computed: Dim> = Computed;
        }
    )*};
}
constants! {
    [const N: usize] Const<N>;
    [const HIGH: usize, const MIDDLE: usize, const LOW: usize] Base1024<HIGH, MIDDLE, LOW>;
}

impl Encoding for RunTimeName {
    type Stage = RunTime;
    type Factor<X: Dim> = Const<1>;
    type Names<Earlier, X: Dim> = (Earlier, X);
    type NameOr<X: Dim, Computed: Dim> = X;
}

impl Encoding for usize {
    type Stage = RunTime;
    type Factor<X: Dim> = Const<1>;
    type Names<Earlier, X: Dim> = Unnamed;
    type NameOr<X: Dim, Computed: Dim> = Computed;
}
