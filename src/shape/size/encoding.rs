//! The kinds of size that type-level code tells apart. Each [`Dim`] has one.
use crate::shape::{Const, Dim};

/// Whether a size is worked out by the compiler or at run time.
pub trait Stage {
    const IS_COMPILE_TIME: bool;
    /// The later of the two.
    type And<Other: Stage>: Stage;
    /// What is read of the size `X`: its encoding at compile time, and at run time a stand-in that is always readable.
    type Constant<X: Dim>;
}

pub struct CompileTime;
pub struct RunTime;

impl Stage for CompileTime {
    const IS_COMPILE_TIME: bool = true;
    type And<Other: Stage> = Other;
    type Constant<X: Dim> = X::Encoding;
}

impl Stage for RunTime {
    const IS_COMPILE_TIME: bool = false;
    type And<Other: Stage> = Self;
    type Constant<X: Dim> = Const<1>;
}

pub type StageOf<X> = <<X as Dim>::Encoding as Encoding>::Stage;

/// How type-level code reads the size `X`: as a constant, as a run-time name, or as `usize`.
pub trait Encoding {
    /// When its value is known.
    type Stage: Stage;
    /// `X` if it is a constant, and else 1.
    type Factor<X: Dim>: Dim;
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
