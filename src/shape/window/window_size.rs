//! The size that a sliding window leaves of an axis, in types.
use crate::sealed::Sealed;
use crate::shape::size::formula::{Add, Compute, Decide, Div, Min, Mul, Not, Sub, condition};
use crate::shape::size::operands::Operands;
use crate::shape::{Const, Dim};
use typenum::U1;

/// A last window that would run past the padding is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Floor;

/// A last window may run past the padding, if it starts before that: PyTorch's `ceil_mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ceil;

/// [`Floor`] or [`Ceil`].
pub trait Rounding: Sealed + Copy + std::fmt::Debug + Default + Send + Sync + 'static {
    /// Whether it is [`Ceil`].
    const CEIL: bool;
    #[doc(hidden)]
    type Windows<N, K, S, P, D>;
}

impl Sealed for Floor {}
impl Sealed for Ceil {}

impl Rounding for Floor {
    const CEIL: bool = false;
    type Windows<N, K, S, P, D> = Windows<N, K, S, P, D>;
}

impl Rounding for Ceil {
    const CEIL: bool = true;
    type Windows<N, K, S, P, D> = CeilWindows<N, K, S, P, D>;
}

/// A size that a window fits: one of `Kernel` taps, `Dilation` apart, that moves by `Stride` over the axis with
/// `Padding` on both sides. The result is a `Const` if all are constants and the table of sizes has it, and else `usize`.
/// ```
/// use shapewise::shape::{Ceil, Const, Slides};
///
/// let _: <Const<28> as Slides<Const<3>, Const<2>, Const<1>>>::Output = Const::<14>;
/// let _: <Const<7> as Slides<Const<2>, Const<2>, Const<0>, Const<1>, Ceil>>::Output = Const::<4>;
/// ```
pub trait Slides<Kernel, Stride, Padding, Dilation = Const<1>, Round = Floor>: Dim {
    /// The number of windows.
    type Output: Dim;
}

// A size has a whole word here, and its number a letter.
impl<X: Dim, Kernel, Stride, Padding, Dilation, Round: Rounding, N, K, S, P, D, When>
    Slides<Kernel, Stride, Padding, Dilation, Round> for X
where
    (Kernel, Stride, Dilation): Positive,
    (X, Kernel, Padding, Dilation): Fits,
    (X, Kernel, Stride, Padding, Dilation): Operands<When = When, Numbers = (N, K, S, P, D)>,
    When: Compute<Round::Windows<N, K, S, P, D>>,
{
    type Output = When::Size;
}

/// A size that a transposed convolution can spread, to
/// `(Self - 1) * Stride + Dilation * (Kernel - 1) + 1 - 2 * Padding + OutputPadding`.
/// ```
/// use shapewise::shape::{Const, SlidesTransposed};
///
/// let _: <Const<14> as SlidesTransposed<Const<4>, Const<2>, Const<1>>>::Output = Const::<28>;
/// ```
pub trait SlidesTransposed<Kernel, Stride, Padding, Dilation = Const<1>, OutputPadding = Const<0>>: Dim {
    /// The size that results.
    type Output: Dim;
}

impl<X: Dim, Kernel, Stride, Padding, Dilation, Extra, N, K, S, P, D, O, When, Verdict>
    SlidesTransposed<Kernel, Stride, Padding, Dilation, Extra> for X
where
    (Kernel, Stride, Dilation): Positive,
    (Extra, Stride, Dilation): ValidOutputPadding,
    (X, Kernel, Stride, Padding, Dilation, Extra): Operands<When = When, Numbers = (N, K, S, P, D, O)>,
    When: Decide<Not<Transposed<N, K, S, P, D, O>>, Verdict = Verdict> + Compute<Transposed<N, K, S, P, D, O>>,
    Verdict: LeavesOutput<X, Kernel, Padding>,
{
    type Output = When::Size;
}

type Span<K, D> = Add<Mul<D, Sub<K, U1>>, U1>;
type Padded<N, P> = Add<N, Add<P, P>>;
type DivCeil<A, B> = Div<Sub<Add<A, B>, U1>, B>;

type Windows<N, K, S, P, D> = Add<Div<Sub<Padded<N, P>, Span<K, D>>, S>, U1>;
/// The second term counts the windows that start before the far padding.
type CeilWindows<N, K, S, P, D> = Min<Add<DivCeil<Sub<Padded<N, P>, Span<K, D>>, S>, U1>, DivCeil<Add<N, P>, S>>;
type Transposed<N, K, S, P, D, O> = Sub<Add<Add<Mul<N, S>, Span<K, D>>, O>, Padded<S, P>>;

/// Defines a check on a few of a window's sizes, which the compiler makes even if the others are run-time sizes.
macro_rules! checks {
    ($($Check:ident: ($($X:ident $N:ident),+), zero $formula:ty, else $Condition:ident;)*) => {$(
        pub trait $Check {}

        impl<$($X, $N,)+ Verdict: $Condition<$($X),+>> $Check for ($($X,)+) where
            Self: Operands<Numbers = ($($N,)+), When: Decide<$formula, Verdict = Verdict>>
        {
        }
    )*};
}
checks! {
    Positive: (Kernel K, Stride S, Dilation D), zero Not<Min<K, Min<S, D>>>, else ArePositive;
    Fits: (X N, Kernel K, Padding P, Dilation D), zero Sub<Span<K, D>, Padded<N, P>>, else WindowFits;
    ValidOutputPadding: (Extra O, Stride S, Dilation D), zero Min<Sub<Add<O, U1>, S>, Sub<Add<O, U1>, D>>, else OutputPaddingFits;
}

condition!(
    ArePositive<K, S, D>,
    message = "a window cannot have kernel `{K}`, stride `{S}` and dilation `{D}`",
    label = "each must be 1 or more"
);
condition!(
    WindowFits<N, K, P, D>,
    message = "a window of `{K}` with padding `{P}` and dilation `{D}` does not fit the size `{N}`",
    label = "pad more, or take a smaller window"
);
condition!(
    OutputPaddingFits<O, S, D>,
    message = "the output padding `{O}` is too large for stride `{S}` and dilation `{D}`",
    label = "it must be less than one of them"
);
condition!(
    LeavesOutput<N, K, P>,
    message = "the padding `{P}` leaves nothing of the size `{N}` under a transposed window of `{K}`",
    label = "a transposed convolution takes its padding off the result"
);
