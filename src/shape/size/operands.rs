//! Reading sizes as `typenum` numbers, and the messages for a size that cannot be read.
//!
//! Each result here is bound to a parameter of the impl that asks for it, as in `X: Readable<When, Number = N>`. If
//! that fails, the compiler leaves `N` unknown, and so reports this one error and none about the formulas that use `N`.
use super::encoding::{Base1024, CompileTime, RunTime, Stage, StageOf};
use super::formula::{Add, Evaluate, Mul, Number};
use super::table::InTable;
use crate::shape::{Const, Dim};
use typenum::{U1, U1024};

/// Gives a trait the message for a size that is generic or outside the table.
macro_rules! when_not_computable {
    ($message:literal, $generic:literal, $item:item) => {
        #[diagnostic::on_unimplemented(
            message = $message,
            label = "a size here is outside the table of sizes, or generic",
            note = "the table has every size to 2048, and multiples of 8 to 8192, of 32 to 65536, and of 1024 to 261120",
            note = "give any other constant a name, as in `dims!(Vocab = 50257)`, or make it `usize` with `with_shape`",
            note = "in place of `view`, `flatten_over` or `unflatten`, `reshape_to` takes any sizes",
            note = $generic
        )]
        $item
    };
    ($item:item) => {
        when_not_computable! {
            "cannot compute with the size `{Self}`",
            "generic code states each size that it computes, as in `where W: DividedBy<H>`",
            $item
        }
    };
}
pub(crate) use when_not_computable;

/// A tuple of the sizes in one operation. With `Earlier` as [`RunTime`], all of them count as run-time sizes.
pub trait Operands<Earlier = CompileTime> {
    /// [`RunTime`] if any of them is a run-time size. It stays unknown until every number is known, so that no formula
    /// starts with unknown ones: the compiler cannot cache that work, which grows exponentially with a formula's depth.
    type When: Stage;
    /// A tuple of their numbers.
    type Numbers;
    /// The formula for their product.
    type Product;
}

#[diagnostic::on_unimplemented(
    message = "cannot compute with a generic size",
    label = "the compiler cannot tell whether the result is a constant",
    note = "generic code states each size that it computes, as in `where W: DividedBy<H>`"
)]
pub trait Staged<Earlier> {
    type When: Stage;
}

/// A stage that does not depend on a generic size.
pub trait Known {
    type Stage: Stage;
}

impl Known for CompileTime {
    type Stage = Self;
}

impl Known for RunTime {
    type Stage = Self;
}

macro_rules! operands {
    (@after) => { When };
    (@after $N:ident $($rest:ident)*) => { <$N as Number>::Then<operands!(@after $($rest)*)> };
    // From the left, so that a leading run-time size settles the stage even if a generic size follows.
    (@stage $stage:ty;) => { $stage };
    (@stage $stage:ty; $X:ident $($rest:ident)*) => { operands!(@stage <$stage as Stage>::And<StageOf<$X>>; $($rest)*) };
    (@product) => { U1 };
    (@product $N:ident $($rest:ident)*) => { Mul<$N, operands!(@product $($rest)*)> };
    ($([$($X:ident $N:ident)*])*) => {$(
        #[diagnostic::do_not_recommend]
        impl<Earlier: Stage, When: Stage, $($X: Dim),*> Staged<Earlier> for ($($X,)*)
        where
            operands!(@stage Earlier; $($X)*): Known<Stage = When>,
        {
            type When = When;
        }

        impl<Earlier, When: Stage, $($X: Readable<When, Number = $N>, $N: Number),*> Operands<Earlier> for ($($X,)*)
        where
            Self: Staged<Earlier, When = When>,
        {
            type When = operands!(@after $($N)*);
            type Numbers = ($($N,)*);
            type Product = operands!(@product $($N)*);
        }
    )*};
}
operands! {
    [] [X0 N0] [X0 N0 X1 N1] [X0 N0 X1 N1 X2 N2] [X0 N0 X1 N1 X2 N2 X3 N3]
    [X0 N0 X1 N1 X2 N2 X3 N3 X4 N4] [X0 N0 X1 N1 X2 N2 X3 N3 X4 N4 X5 N5]
}

when_not_computable! {
    /// A size that an operation at the stage `When` can take. At run time that is any size, and its number is unused.
    pub trait Readable<When> {
        type Number;
    }
}

#[diagnostic::do_not_recommend]
impl<X: Dim, When: Stage<Constant<X>: Read<Number = N>>, N> Readable<When> for X {
    type Number = N;
}

/// The [`Encoding`](super::encoding::Encoding) of a constant.
pub trait Read {
    type Number;
}

type Shifted<Leading, Digit> = Add<Mul<Leading, U1024>, Digit>;

impl<const SIZE: usize, H, L, N> Read for Const<SIZE>
where
    Self: InTable<Digits = (H, L)>,
    Shifted<H, L>: Evaluate<Number = N>,
{
    type Number = N;
}

impl<const HIGH: usize, const MIDDLE: usize, const LOW: usize, H, M, L, N> Read for Base1024<HIGH, MIDDLE, LOW>
where
    Const<HIGH>: Read<Number = H>,
    Const<MIDDLE>: Read<Number = M>,
    Const<LOW>: Read<Number = L>,
    Shifted<Shifted<H, M>, L>: Evaluate<Number = N>,
{
    type Number = N;
}
