//! Formulas over `typenum` numbers, as types. The public arithmetic is written in these.
//!
//! An operation on sizes first reads its [`Operands`](super::operands::Operands), which is the only step that can fail
//! for lack of a table entry. Every formula has a value, so `typenum` never fails and never shows in a message. A
//! condition on the sizes is a formula that must be zero, and a `condition!` gives the message if it is not.
use super::encoding::{CompileTime, RunTime, Stage};
use super::table::ToSize;
use crate::shape::Dim;
use std::marker::PhantomData;
use std::ops;
use typenum::{Max, Maximum, Minimum, U1, UInt, UTerm};

/// A number, or an operation on formulas.
pub trait Evaluate {
    type Number;
}

macro_rules! operations {
    ($($(#[$doc:meta])* $Op:ident = $number:ty, where [$($bounds:tt)*];)*) => {$(
        $(#[$doc])*
        pub struct $Op<A, B>(PhantomData<(A, B)>);

        impl<A: Evaluate, B: Evaluate> Evaluate for $Op<A, B> where $($bounds)* {
            type Number = $number;
        }
    )*};
}
operations! {
    Add = typenum::Sum<A::Number, B::Number>, where [A::Number: ops::Add<B::Number>];
    /// It stops at 0, so it is 0 exactly when `A <= B`.
    Sub = typenum::Diff<Maximum<A::Number, B::Number>, B::Number>,
        where [A::Number: Max<B::Number, Output: ops::Sub<B::Number>>];
    Mul = typenum::Prod<A::Number, B::Number>, where [A::Number: ops::Mul<B::Number>];
    /// It rounds down, and takes a divisor of 0 as 1.
    Div = typenum::Quot<A::Number, Maximum<B::Number, U1>>,
        where [A::Number: ops::Div<Maximum<B::Number, U1>>, B::Number: Max<U1>];
    Min = Minimum<A::Number, B::Number>, where [A::Number: typenum::Min<B::Number>];
}

/// Zero exactly when `A` is not.
pub type Not<A> = Sub<U1, A>;

/// Zero exactly when `B` divides `A`, which a `B` of zero never does.
pub type Remainder<A, B> = Add<Sub<A, Mul<Div<A, B>, B>>, Not<B>>;

/// A [`Stage`] at which the formula `F` gives a size.
pub trait Compute<F> {
    /// A `Const` if the operands are constants and the table has the result, and else `usize`.
    type Size: Dim;
}

impl<F> Compute<F> for RunTime {
    type Size = usize;
}

impl<F: Evaluate<Number: ToSize>> Compute<F> for CompileTime {
    type Size = <F::Number as ToSize>::Size;
}

/// A stage at which the formula `F` must be zero. Bound the verdict by a `condition!`.
pub trait Decide<F> {
    type Verdict;
}

/// The verdict on a formula that is zero, or is left to run time.
pub struct Holds;
/// The verdict on a formula that is not zero.
pub struct Fails;

impl<F> Decide<F> for RunTime {
    type Verdict = Holds;
}

impl<F: Evaluate<Number: Number>> Decide<F> for CompileTime {
    type Verdict = <F::Number as Number>::Verdict;
}

/// A `typenum` number that the compiler has worked out.
pub trait Number {
    /// [`Holds`] if it is zero.
    type Verdict;
    /// `When`, once the compiler knows this number.
    type Then<When: Stage>: Stage;
}

macro_rules! numbers {
    ($([$($generics:tt)*] $number:ty => $verdict:ty;)*) => {$(
        impl<$($generics)*> Number for $number {
            type Verdict = $verdict;
            type Then<When: Stage> = When;
        }

        impl<$($generics)*> Evaluate for $number {
            type Number = Self;
        }
    )*};
}
numbers! {
    [] UTerm => Holds;
    [Rest, Bit] UInt<Rest, Bit> => Fails;
}

/// Defines a trait that only [`Holds`] has, for the sake of the message that [`Fails`] then gets.
macro_rules! condition {
    ($Name:ident<$($X:ident),+>, $($message:tt)*) => {
        #[diagnostic::on_unimplemented($($message)*)]
        pub trait $Name<$($X),+> {}

        #[diagnostic::do_not_recommend]
        impl<$($X),+> $Name<$($X),+> for $crate::shape::size::formula::Holds {}
    };
}
pub(crate) use condition;
