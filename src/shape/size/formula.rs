//! Formulas over sizes, as types. The public arithmetic is written in these.
//!
//! A formula over constants gives a `Const`, and one with any run-time size gives `usize`. Every operation is total,
//! so that `typenum` never fails and never shows in a message. What must hold of the sizes is a second formula, which
//! must be zero: the verdict on it is asked for a trait that carries the message.
use super::encoding::{Base1024, Encoding};
use super::table::{Entry, InTable, Join, Split};
use crate::shape::{Const, Dim};
use std::marker::PhantomData;
use std::ops;
use typenum::{Max, Maximum, Minimum, U1, UInt, UTerm};

/// Whether a formula is worked out by the compiler or at run time.
pub trait Stage {
    /// The later of the two.
    type And<Other: Stage>: Stage;
}

pub struct CompileTime;
pub struct RunTime;

impl Stage for CompileTime {
    type And<Other: Stage> = Other;
}

impl Stage for RunTime {
    type And<Other: Stage> = Self;
}

/// A size, or an operation on formulas.
pub trait Formula {
    /// The table is read only for a formula that has no run-time size.
    type Stage: Stage;
}

impl<X: Dim> Formula for X {
    type Stage = <X::Encoding as Encoding>::Stage;
}

/// Gives a trait the message for a size that is generic or outside the table.
macro_rules! when_not_computable {
    ($message:literal, $generic:literal, $item:item) => {
        #[diagnostic::on_unimplemented(
            message = $message,
            label = "a size here is generic, or outside the table of sizes",
            note = $generic,
            note = "the table has every size to 2048, and multiples of 8 to 8192, of 32 to 65536, and of 1024 to 261120",
            note = "any other size needs a name, as in `dims!(Vocab = 50257)`; `reshape_to` and `with_shape` take any size"
        )]
        $item
    };
}
pub(crate) use when_not_computable;

when_not_computable! {
    "cannot compute with these sizes",
    "generic code states each size that it computes, as in `where W: DividedBy<H>`",
    /// A formula over constants.
    pub trait Evaluate {
        /// Its value, as a `typenum` number.
        type Number;
    }
}

type Number<F> = <F as Evaluate>::Number;

#[diagnostic::do_not_recommend]
impl<X: Dim<Encoding: Read>> Evaluate for X {
    type Number = <X::Encoding as Read>::Number;
}

/// A constant [`Encoding`] size.
pub trait Read {
    type Number;
}

impl<const N: usize> Read for Const<N>
where
    Self: InTable<Digits: Join>,
{
    type Number = <<Self as InTable>::Digits as Join>::Number;
}

type Shifted<Leading, const DIGIT: usize> = Add<Mul<Leading, Const<1024>>, Const<DIGIT>>;

impl<const HIGH: usize, const MIDDLE: usize, const LOW: usize> Read for Base1024<HIGH, MIDDLE, LOW>
where
    Shifted<Shifted<Const<HIGH>, MIDDLE>, LOW>: Evaluate,
{
    type Number = Number<Shifted<Shifted<Const<HIGH>, MIDDLE>, LOW>>;
}

macro_rules! operations {
    ($($(#[$doc:meta])* $Op:ident = $number:ty, where [$($bounds:tt)*];)*) => {$(
        $(#[$doc])*
        pub struct $Op<A, B>(PhantomData<(A, B)>);

        impl<A: Formula, B: Formula> Formula for $Op<A, B> {
            type Stage = <A::Stage as Stage>::And<B::Stage>;
        }

        #[diagnostic::do_not_recommend]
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
pub type Not<A> = Sub<Const<1>, A>;

/// Defines a formula as another one, under a name that a message can show.
macro_rules! named_formula {
    ($(#[$doc:meta])* $Name:ident<$($X:ident),+> = $formula:ty) => {
        $(#[$doc])*
        pub struct $Name<$($X),+>(std::marker::PhantomData<($($X,)+)>);

        impl<$($X: $crate::shape::size::formula::Formula),+> $crate::shape::size::formula::Formula for $Name<$($X),+> {
            type Stage = <$formula as $crate::shape::size::formula::Formula>::Stage;
        }

        #[diagnostic::do_not_recommend]
        impl<$($X),+> $crate::shape::size::formula::Evaluate for $Name<$($X),+>
        where
            $formula: $crate::shape::size::formula::Evaluate,
        {
            type Number = <$formula as $crate::shape::size::formula::Evaluate>::Number;
        }
    };
}
pub(crate) use named_formula;

/// Defines a trait of formulas that hands the work to their [`Stage`]. Whatever fails below it gets its message.
macro_rules! staged {
    ($(#[$doc:meta])* $Trait:ident::$Result:ident $(: $Bound:ident)?, by $Staged:ident, at run time $late:ty) => {
        when_not_computable! {
            "cannot compute the size `{Self}`",
            "generic code states each size that it computes, as in `where W: DividedBy<H>`",
            $(#[$doc])*
            pub trait $Trait {
                type $Result $(: $Bound)?;
            }
        }

        #[diagnostic::do_not_recommend]
        impl<F: Formula<Stage: $Staged<F>>> $Trait for F {
            type $Result = <F::Stage as $Staged<F>>::$Result;
        }

        pub trait $Staged<F> {
            type $Result $(: $Bound)?;
        }

        impl<F> $Staged<F> for RunTime {
            type $Result = $late;
        }
    };
}

staged! {
    /// A formula that has a size.
    Compute::Size: Dim, by ComputeAt, at run time usize
}

/// The value of a formula.
pub type Computed<F> = <F as Compute>::Size;

impl<F: Evaluate<Number: Split>> ComputeAt<F> for CompileTime
where
    Middle<F>: Entry<High<F>, Low<F>>,
{
    type Size = <Middle<F> as Entry<High<F>, Low<F>>>::Size;
}

type High<F> = <Number<F> as Split>::High;
type Middle<F> = <Number<F> as Split>::Middle;
type Low<F> = <Number<F> as Split>::Low;

staged! {
    /// A formula that must be zero. Bind its verdict to a parameter of the impl, and bound that by a `condition!`.
    Decide::Verdict, by DecideAt, at run time Holds
}

/// The verdict on a formula that is zero, or is left to run time.
pub struct Holds;
/// The verdict on a formula that is not zero.
pub struct Fails;

impl<F: Evaluate<Number: IsZero>> DecideAt<F> for CompileTime {
    type Verdict = <Number<F> as IsZero>::Verdict;
}

pub trait IsZero {
    type Verdict;
}

impl IsZero for UTerm {
    type Verdict = Holds;
}

impl<Rest, Bit> IsZero for UInt<Rest, Bit> {
    type Verdict = Fails;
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
