//! The shapes that a window makes of its input, and asks of a weight, in types.
use super::typed::Ending;
use crate::shape::size::encoding::Encoding;
use crate::shape::{
    AnyWindow, Axis, Const, Dim, DividedBy, DynShape, DynWindow, Floor, Grouped, Joined, One, OutputPadding, Product,
    Quotient, Rounding, SameShape, Shape, Slides, SlidesTransposed, Spatial, Times, Window,
};

/// The shape `[batch, channels, ..]` of an input that the window `W` fits, in a convolution or a pooling.
///
/// A constant size under a constant window gives a constant, if the table of sizes has it. A run-time name is kept, and
/// all else gives `usize`.
#[diagnostic::on_unimplemented(
    message = "this window cannot slide over shape `{Self}`",
    label = "it needs a batch axis, a channel axis, and as many more as the window has",
    note = "only a transposed convolution has an output padding"
)]
pub trait Slide<W>: Axis<1> {
    /// The shape of the result, with `C` channels.
    type Output<C: Dim>: Shape;
}

/// [`Slide`] for a transposed convolution.
#[diagnostic::on_unimplemented(
    message = "this window cannot spread shape `{Self}`",
    label = "it needs a batch axis, a channel axis, and as many more as the window has",
    note = "only a pooling rounds up"
)]
pub trait SlideTransposed<W>: Axis<1> {
    /// The shape of the result, with `C` channels.
    type Output<C: Dim>: Shape;
}

type NameOr<X, Computed> = <<X as Dim>::Encoding as Encoding>::NameOr<X, Computed>;

/// Each spatial axis has a size, and a kernel, stride, padding, dilation and output padding.
macro_rules! ranks {
    ($($($X:ident $K:ident $S:ident $P:ident $D:ident $O:ident),+;)*) => {$(
        impl<N: Dim, Channels: Dim, $($X, $K, $S, $P, $D,)+ R: Rounding>
            Slide<Window<($($K,)+), ($($S,)+), ($($P,)+), ($($D,)+), R>> for (N, Channels, $($X),+)
        where
            $($X: Slides<$K, $S, $P, $D, R>),+
        {
            type Output<C: Dim> = (N, C, $(NameOr<$X, <$X as Slides<$K, $S, $P, $D, R>>::Output>),+);
        }

        impl<N: Dim, Channels: Dim, $($X, $K, $S, $P, $D),+>
            SlideTransposed<Window<($($K,)+), ($($S,)+), ($($P,)+), ($($D,)+)>> for (N, Channels, $($X),+)
        where
            $($X: SlidesTransposed<$K, $S, $P, $D, Const<0>>),+
        {
            type Output<C: Dim> = (N, C, $(NameOr<$X, <$X as SlidesTransposed<$K, $S, $P, $D>>::Output>),+);
        }

        impl<N: Dim, Channels: Dim, $($X, $K, $S, $P, $D, $O),+>
            SlideTransposed<Window<($($K,)+), ($($S,)+), ($($P,)+), ($($D,)+), OutputPadding<($($O,)+)>>>
            for (N, Channels, $($X),+)
        where
            $($X: SlidesTransposed<$K, $S, $P, $D, $O>),+
        {
            type Output<C: Dim> = (N, C, $(NameOr<$X, <$X as SlidesTransposed<$K, $S, $P, $D, $O>>::Output>),+);
        }

        ranks!(@dynamic [R: Rounding] Slide R, $($X)+);
        ranks!(@dynamic [] SlideTransposed Floor, $($X)+);
        ranks!(@dynamic [] SlideTransposed OutputPadding<DynShape>, $($X)+);
    )*};
    (@dynamic [$($generics:tt)*] $Trait:ident $end:ty, $($X:ident)+) => {
        #[diagnostic::do_not_recommend]
        impl<N: Dim, Channels: Dim, $($X: Dim,)+ $($generics)*> $Trait<DynWindow<$end>> for (N, Channels, $($X),+) {
            type Output<C: Dim> = (N, C, $(NameOr<$X, usize>),+);
        }
    };
}
ranks! {
    X0 K0 S0 P0 D0 O0;
    X0 K0 S0 P0 D0 O0, X1 K1 S1 P1 D1 O1;
    X0 K0 S0 P0 D0 O0, X1 K1 S1 P1 D1 O1, X2 K2 S2 P2 D2 O2;
}

#[diagnostic::do_not_recommend]
impl<K, S, P, D, R: Rounding> Slide<Window<K, S, P, D, R>> for DynShape {
    type Output<C: Dim> = Self;
}

#[diagnostic::do_not_recommend]
impl<K, S, P, D> SlideTransposed<Window<K, S, P, D>> for DynShape {
    type Output<C: Dim> = Self;
}

#[diagnostic::do_not_recommend]
impl<K, S, P, D, O> SlideTransposed<Window<K, S, P, D, OutputPadding<O>>> for DynShape {
    type Output<C: Dim> = Self;
}

impl<S: Slide<W>, W, G> Slide<Grouped<W, G>> for S {
    type Output<C: Dim> = <S as Slide<W>>::Output<C>;
}

impl<S: SlideTransposed<W>, W, G> SlideTransposed<Grouped<W, G>> for S {
    type Output<C: Dim> = <S as SlideTransposed<W>>::Output<C>;
}

/// A window for a convolution from `I` channels to `O`, or for a transposed one from `O` to `I`. Its groups divide both.
pub trait Filters<I, O>: AnyWindow {
    /// The shape of the weight: `[O, I / groups, kernel..]`.
    type Weight: Shape;
}

impl<I: Dim, O: Dim, K: Spatial, S: Spatial, P: Spatial, D: Spatial, End: Ending> Filters<I, O>
    for Window<K, S, P, D, End>
{
    type Weight = Joined<(O, I), K>;
}

impl<I: DividedBy<G>, O: DividedBy<G>, W: AnyWindow<Groups = One>, G: Dim> Filters<I, O> for Grouped<W, G> {
    type Weight = Joined<(O, Quotient<I, G>), W::Kernel>;
}

/// A window that has `PerGroup` channels in each of its groups.
pub trait Ungroup<PerGroup>: AnyWindow {
    /// The channels of all groups together.
    type Channels: Dim;
}

impl<C: Dim, K: Spatial, S: Spatial, P: Spatial, D: Spatial, End: Ending> Ungroup<C> for Window<K, S, P, D, End> {
    type Channels = C;
}

impl<C: Times<G>, W: AnyWindow<Groups = One>, G: Dim> Ungroup<C> for Grouped<W, G> {
    type Channels = Product<C, G>;
}

/// The shape of the weight that a convolution of the shape `Input` needs, if a weight of shape `Given` may have it.
#[diagnostic::on_unimplemented(
    message = "an input of shape `{Input}` needs a weight of shape `{Self}`, not `{Given}`",
    label = "the weight must have the input's channels and the window's kernel"
)]
pub trait FitsWeight<Given, Input>: Shape {}

#[diagnostic::do_not_recommend]
impl<Needed: Shape + SameShape<Given>, Given, Input> FitsWeight<Given, Input> for Needed {}
