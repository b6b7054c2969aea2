//! Sums, differences, products and exact quotients of sizes, in types.
use super::formula::{Add, Compute, Decide, Div, Min, Mul, Remainder, Sub, condition};
use super::operands::{Operands, when_not_computable};
use crate::error::{Error, Result, or_panic};
use crate::shape::Dim;
use typenum::{U1, U2};

/// The items of the trait for one operation. `checked` is the operation at run time, and `failure` says why it fails.
macro_rules! operation {
    ($Trait:ident, $name:ident | $try:ident, sign: $sign:literal, checked: $checked:path, failure: $failure:literal) => {
        /// A `Const` if both sizes are constants, named or not, and the table of sizes has the result. Else `usize`.
        type Output: Dim;

        #[doc = concat!("`self ", $sign, " rhs`.")]
        /// # Panics
        #[doc = concat!("If, for sizes known only at run time, it ", $failure, ".")]
        #[track_caller]
        fn $name(self, rhs: R) -> <Self as $Trait<R>>::Output {
            or_panic(self.$try(rhs))
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), with an error in place of the panic.")]
        fn $try(self, rhs: R) -> Result<<Self as $Trait<R>>::Output> {
            let (lhs, rhs) = (self.size(), rhs.size());
            let failure = || Error::argument(stringify!($name), format!("the size {lhs} {} {rhs} {}", $sign, $failure));
            $checked(lhs, rhs).and_then(Dim::from_size).ok_or_else(failure)
        }
    };
}

when_not_computable! {
    "cannot compute the size `{Self}` + `{R}`",
    "generic code states each size that it computes: `where {Self}: Plus<{R}>`",
    /// A size that `R` can be added to.
    /// ```
    /// use shapewise::shape::{Const, Plus};
    ///
    /// assert_eq!((Const::<28>.plus(Const::<4>), Const::<28>.plus(4)), (Const::<32>, 32));
    /// ```
    pub trait Plus<R: Dim>: Dim {
        operation!(Plus, plus | try_plus, sign: "+", checked: usize::checked_add, failure: "overflows");
    }
}

/// The size `L + R`. Generic code asks for it with `L: `[`Plus`]`<R>`.
pub type Sum<L, R> = <L as Plus<R>>::Output;

#[diagnostic::do_not_recommend]
impl<L: Dim, R: Dim, A, B, When: Compute<Add<A, B>>> Plus<R> for L
where
    (L, R): Operands<When = When, Numbers = (A, B)>,
{
    type Output = When::Size;
}

when_not_computable! {
    /// A size that `R` can be taken from.
    pub trait Minus<R: Dim>: Dim {
        operation!(Minus, minus | try_minus, sign: "-", checked: usize::checked_sub, failure: "is negative");
    }
}

/// The size `L - R`. Generic code asks for it with `L: `[`Minus`]`<R>`.
pub type Difference<L, R> = <L as Minus<R>>::Output;

impl<L: Dim, R: Dim, A, B, When, Verdict: IsAtLeast<L, R>> Minus<R> for L
where
    (L, R): Operands<When = When, Numbers = (A, B)>,
    When: Decide<Sub<B, A>, Verdict = Verdict> + Compute<Sub<A, B>>,
{
    type Output = When::Size;
}

condition!(IsAtLeast<L, R>, message = "cannot take `{R}` from the size `{L}`", label = "a size cannot be negative");

when_not_computable! {
    "cannot compute the size `{Self}` * `{R}`",
    "generic code states each size that it computes: `where {Self}: Times<{R}>`",
    /// A size that can be multiplied by `R`.
    /// ```
    /// use shapewise::shape::{Const, Times};
    ///
    /// assert_eq!(Const::<64>.times(Const::<49>), Const::<3136>);
    /// ```
    pub trait Times<R: Dim>: Dim {
        operation!(Times, times | try_times, sign: "*", checked: usize::checked_mul, failure: "overflows");
    }
}

/// The size `L * R`. Generic code asks for it with `L: `[`Times`]`<R>`.
pub type Product<L, R> = <L as Times<R>>::Output;

#[diagnostic::do_not_recommend]
impl<L: Dim, R: Dim, A, B, When: Compute<Mul<A, B>>> Times<R> for L
where
    (L, R): Operands<When = When, Numbers = (A, B)>,
{
    type Output = When::Size;
}

when_not_computable! {
    /// A size that `R` divides with no remainder.
    pub trait DividedBy<R: Dim>: Dim {
        operation!(DividedBy, divided_by | try_divided_by, sign: "/", checked: exact_quotient, failure: "is not a whole number");
    }
}

/// The size `L / R`. Generic code asks for it with `L: `[`DividedBy`]`<R>`.
pub type Quotient<L, R> = <L as DividedBy<R>>::Output;

impl<L: Dim, R: Dim, A, B, When, Verdict: IsMultiple<L, R>> DividedBy<R> for L
where
    (L, R): Operands<When = When, Numbers = (A, B)>,
    When: Decide<Remainder<A, B>, Verdict = Verdict> + Compute<Div<A, B>>,
{
    type Output = When::Size;
}

fn exact_quotient(size: usize, divisor: usize) -> Option<usize> {
    size.checked_div(divisor).filter(|quotient| quotient * divisor == size)
}

condition!(
    IsMultiple<L, R>,
    message = "`{R}` does not divide the size `{L}`",
    label = "the parts must be equal, with nothing left over"
);

when_not_computable! {
    "cannot compare the sizes `{Self}` and `{R}`",
    "generic code states each size that it computes: `where {Self}: SmallerOf<{R}>`",
    /// A size that can be compared with `R`.
    pub trait SmallerOf<R: Dim>: Dim {
        /// A `Const` if both sizes are constants, named or not, and the table of sizes has the result. Else `usize`.
        type Output: Dim;
    }
}

/// The smaller of the sizes `L` and `R`. Generic code asks for it with `L: `[`SmallerOf`]`<R>`.
pub type Smaller<L, R> = <L as SmallerOf<R>>::Output;

#[diagnostic::do_not_recommend]
impl<L: Dim, R: Dim, A, B, When: Compute<Min<A, B>>> SmallerOf<R> for L
where
    (L, R): Operands<When = When, Numbers = (A, B)>,
{
    type Output = When::Size;
}

when_not_computable! {
    "cannot compute the number of bins of a real signal of `{Self}`",
    "`rfft_along` takes any length, and generic code states `where {Self}: SignalLength`",
    /// The length of a real signal.
    pub trait SignalLength: Dim {
        /// The size of its Fourier transform: half of it, rounded down, and 1.
        type Bins: Dim;
    }
}

#[diagnostic::do_not_recommend]
impl<X: Dim, N, When: Compute<Add<Div<N, U2>, U1>>> SignalLength for X
where
    (X,): Operands<When = When, Numbers = (N,)>,
{
    type Bins = When::Size;
}

when_not_computable! {
    /// A size that has `Len` positions from position `Start` on.
    pub trait Spans<Start: Dim, Len: Dim>: Dim {}
}

// The length has a check of its own, because the start is often known only at run time.
impl<X: Dim, Start: Dim, Len: Dim, LenFits, EndFits, L0, N0, L1, S1, N1> Spans<Start, Len> for X
where
    (Len, X): Operands<Numbers = (L0, N0), When: Decide<Sub<L0, N0>, Verdict = LenFits>>,
    LenFits: EndsWithin<X, Start, Len>,
    (Len, Start, X): Operands<Numbers = (L1, S1, N1), When: Decide<Sub<Add<L1, S1>, N1>, Verdict = EndFits>>,
    EndFits: EndsWithin<X, Start, Len>,
{
}

condition!(
    EndsWithin<X, Start, Len>,
    message = "the size `{X}` has no `{Len}` positions from `{Start}` on",
    label = "the start and the length must add up to at most the size"
);
