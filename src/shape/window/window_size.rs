//! The size that a sliding window leaves of an axis, in types.
use crate::sealed::Sealed;
use crate::shape::size::formula::{
    Add, Compute, Computed, Decide, Div, Formula, Min, Mul, Not, Sub, condition, named_formula,
};
use crate::shape::{Const, Dim};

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
    type Windows<N: Formula, K: Formula, S: Formula, P: Formula, D: Formula>: Formula;
}

impl Sealed for Floor {}
impl Sealed for Ceil {}

impl Rounding for Floor {
    const CEIL: bool = false;
    type Windows<N: Formula, K: Formula, S: Formula, P: Formula, D: Formula> = Windows<N, K, S, P, D>;
}

impl Rounding for Ceil {
    const CEIL: bool = true;
    type Windows<N: Formula, K: Formula, S: Formula, P: Formula, D: Formula> = CeilWindows<N, K, S, P, D>;
}

/// A size that a window fits: one of `Kernel` taps, `Dilation` apart, that moves by `Stride` over the axis with
/// `Padding` on both sides. If all are constants, so is the result, and otherwise it is `usize`.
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

impl<N: Dim, K: Dim, S: Dim, P: Dim, D: Dim, R: Rounding, Positive, Fits> Slides<K, S, P, D, R> for N
where
    AnyZero<K, S, D>: Decide<Verdict = Positive>,
    Positive: ArePositive<K, S, D>,
    Overhang<N, K, P, D>: Decide<Verdict = Fits>,
    Fits: WindowFits<N, K, P, D>,
    Rounded<N, K, S, P, D, R>: Compute,
{
    type Output = Computed<Rounded<N, K, S, P, D, R>>;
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

impl<N: Dim, K: Dim, S: Dim, P: Dim, D: Dim, O: Dim, Positive, Fits, Leaves> SlidesTransposed<K, S, P, D, O> for N
where
    AnyZero<K, S, D>: Decide<Verdict = Positive>,
    Positive: ArePositive<K, S, D>,
    Excess<O, S, D>: Decide<Verdict = Fits>,
    Fits: OutputPaddingFits<O, S, D>,
    Not<Transposed<N, K, S, P, D, O>>: Decide<Verdict = Leaves>,
    Leaves: LeavesOutput<N, K, P>,
    Transposed<N, K, S, P, D, O>: Compute,
{
    type Output = Computed<Transposed<N, K, S, P, D, O>>;
}

type Span<K, D> = Add<Mul<D, Sub<K, Const<1>>>, Const<1>>;
type Padded<N, P> = Add<N, Add<P, P>>;
type DivCeil<A, B> = Div<Sub<Add<A, B>, Const<1>>, B>;

named_formula!(Windows<N, K, S, P, D> = Add<Div<Sub<Padded<N, P>, Span<K, D>>, S>, Const<1>>);
named_formula! {
    /// The second term counts the windows that start before the far padding.
    CeilWindows<N, K, S, P, D> = Min<Add<DivCeil<Sub<Padded<N, P>, Span<K, D>>, S>, Const<1>>, DivCeil<Add<N, P>, S>>
}
named_formula!(Transposed<N, K, S, P, D, O> = Sub<Add<Add<Mul<N, S>, Span<K, D>>, O>, Padded<S, P>>);

type Rounded<N, K, S, P, D, R> = <R as Rounding>::Windows<N, K, S, P, D>;

type AnyZero<K, S, D> = Not<Min<K, Min<S, D>>>;
named_formula!(Overhang<N, K, P, D> = Sub<Span<K, D>, Padded<N, P>>);
type Excess<O, S, D> = Min<Sub<Add<O, Const<1>>, S>, Sub<Add<O, Const<1>>, D>>;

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
