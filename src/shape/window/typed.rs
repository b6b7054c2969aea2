//! The window of a convolution or a pooling, with its sizes in types.
use crate::sealed::Sealed;
use crate::shape::dims::Dims;
use crate::shape::window_spec::WindowSpec;
use crate::shape::{Ceil, Dim, DynShape, Floor, One, Rank1, Rank2, Rank3, Rounding, Shape};
use std::fmt::Debug;

/// A size for each spatial axis: a tuple of one to three, or a [`DynShape`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a size for each of one, two or three axes",
    label = "give a tuple, such as `(Const::<3>, Const::<3>)` or `(5,)`"
)]
pub trait Spatial: Shape {
    /// The size `N` for as many axes.
    type Each<const N: usize>: Spatial<Loose = Self::Loose>;
    #[doc(hidden)]
    fn each<const N: usize>(&self) -> Self::Each<N>;
}

macro_rules! spatial {
    ($($($X:ident)+ => $each:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($X: Dim),+> Spatial for ($($X,)+) {
            type Each<const N: usize> = $each;
            fn each<const N: usize>(&self) -> $each {
                Default::default()
            }
        }
    )*};
}
spatial! {
    A => Rank1<N>;
    A B => Rank2<N, N>;
    A B C => Rank3<N, N, N>;
}

impl Spatial for DynShape {
    type Each<const N: usize> = Self;
    fn each<const N: usize>(&self) -> Self {
        Self(Dims::filled(self.len(), N))
    }
}

/// How a kernel slides over one, two or three axes. Each of the four has a size per axis, constant or not.
///
/// `End` says what happens at the end of an axis: [`Floor`], [`Ceil`] for a pooling, or [`OutputPadding`] for a
/// transposed convolution. Where every axis is alike and constant, [`Window1`] to [`Window3`] are shorter.
/// ```
/// use shapewise::prelude::*;
///
/// let (three, one) = ((Const::<3>, Const::<3>), (Const::<1>, Const::<1>));
/// assert_eq!(Window::new(three, one).padding(one), Window2::<3, 1, 1>::default());
///
/// let images: Tensor<Rank4<1, 1, 8, 8>> = Cpu::default().zeros();
/// let _: Tensor<(Const<1>, Const<1>, Const<4>, usize)> = images.max_pool(Window::new((Const::<2>, 3), (Const::<2>, 3)));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Window<Kernel, Stride, Padding, Dilation, End = Floor> {
    kernel_size: Kernel,
    stride: Stride,
    padding: Padding,
    dilation: Dilation,
    end: End,
}

/// A constant [`Window`] on one axis: its kernel, stride, padding and dilation.
pub type Window1<const K: usize, const S: usize, const P: usize = 0, const D: usize = 1, End = Floor> =
    Window<Rank1<K>, Rank1<S>, Rank1<P>, Rank1<D>, End>;

/// A constant, square [`Window`]: its kernel, stride, padding and dilation.
pub type Window2<const K: usize, const S: usize, const P: usize = 0, const D: usize = 1, End = Floor> =
    Window<Rank2<K, K>, Rank2<S, S>, Rank2<P, P>, Rank2<D, D>, End>;

/// A constant, cubic [`Window`]: its kernel, stride, padding and dilation.
pub type Window3<const K: usize, const S: usize, const P: usize = 0, const D: usize = 1, End = Floor> =
    Window<Rank3<K, K, K>, Rank3<S, S, S>, Rank3<P, P, P>, Rank3<D, D, D>, End>;

/// A [`Window`] whose sizes and number of axes are all known at run time. [`Window::to_dyn`] makes one.
pub type DynWindow<End = Floor> = Window<DynShape, DynShape, DynShape, DynShape, End>;

/// Positions that a transposed convolution adds at the end of each axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputPadding<Sizes>(Sizes);

/// A [`Window`] for a convolution whose channels are split into `G` groups that do not mix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Grouped<W, G> {
    window: W,
    groups: G,
}

impl<K: Spatial, S: Spatial<Loose = K::Loose>> Window<K, S, (), ()> {
    /// A window with no padding, and no gaps in its kernel.
    pub fn new(kernel_size: K, stride: S) -> Window<K, S, K::Each<0>, K::Each<1>> {
        Window { kernel_size, stride, padding: kernel_size.each(), dilation: kernel_size.each(), end: Floor }
    }
}

impl<K: Spatial, S: Spatial, P: Spatial, D: Spatial, End: Rounding> Window<K, S, P, D, End> {
    /// The same window with no sizes in its type, as for a field whose layer is set up from a configuration file.
    pub fn to_dyn(self) -> DynWindow<End> {
        let Self { kernel_size, stride, padding, dilation, end } = self;
        let [kernel_size, stride, padding, dilation] =
            [kernel_size.to_dyn(), stride.to_dyn(), padding.to_dyn(), dilation.to_dyn()];
        Window { kernel_size, stride, padding, dilation, end }
    }
}

impl<K: Spatial, S, P, D, End> Window<K, S, P, D, End> {
    /// With this much padding on both sides of each axis.
    pub fn padding<X: Spatial<Loose = K::Loose>>(self, padding: X) -> Window<K, S, X, D, End> {
        let Self { kernel_size, stride, dilation, end, .. } = self;
        Window { kernel_size, stride, padding, dilation, end }
    }

    /// With this step between the taps of the kernel.
    pub fn dilation<X: Spatial<Loose = K::Loose>>(self, dilation: X) -> Window<K, S, P, X, End> {
        let Self { kernel_size, stride, padding, end, .. } = self;
        Window { kernel_size, stride, padding, dilation, end }
    }

    /// For a pooling that rounds its sizes up: PyTorch's `ceil_mode`.
    pub fn ceil(self) -> Window<K, S, P, D, Ceil> {
        self.ending(Ceil)
    }

    /// For a transposed convolution that lengthens each axis by these sizes, each less than the stride or the dilation.
    pub fn output_padding<X: Spatial<Loose = K::Loose>>(self, sizes: X) -> Window<K, S, P, D, OutputPadding<X>> {
        self.ending(OutputPadding(sizes))
    }

    /// For a convolution in this many groups. With a group per channel it is depthwise.
    pub fn groups<G: Dim>(self, groups: G) -> Grouped<Self, G> {
        Grouped { window: self, groups }
    }

    fn ending<X>(self, end: X) -> Window<K, S, P, D, X> {
        let Self { kernel_size, stride, padding, dilation, .. } = self;
        Window { kernel_size, stride, padding, dilation, end }
    }
}

/// A [`Window`], or one that is [`Grouped`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a window",
    label = "give one such as `Window2::<3, 1, 1>::default()` or `Window::new((3, 3), (1, 1))`"
)]
pub trait AnyWindow: Sealed + Copy + Debug + Send + Sync + 'static {
    /// The sizes of its kernel.
    type Kernel: Spatial;
    /// [`Floor`], [`Ceil`] or [`OutputPadding`].
    type End;
    /// The number of groups: [`One`](struct@One), unless it is `Grouped`.
    type Groups: Dim;
    #[doc(hidden)]
    fn spec(&self) -> WindowSpec;
}

/// What a window does at the end of an axis.
pub trait Ending: Copy + Debug + Send + Sync + 'static {
    fn of(self, spec: WindowSpec) -> WindowSpec;
}

impl<R: Rounding> Ending for R {
    fn of(self, spec: WindowSpec) -> WindowSpec {
        WindowSpec { ceil: R::CEIL, ..spec }
    }
}

impl<X: Spatial> Ending for OutputPadding<X> {
    fn of(self, spec: WindowSpec) -> WindowSpec {
        WindowSpec { output_padding: self.0.to_dyn().0, ..spec }
    }
}

impl<K, S, P, D, End> Sealed for Window<K, S, P, D, End> {}
impl<W, G> Sealed for Grouped<W, G> {}

impl<K: Spatial, S: Spatial, P: Spatial, D: Spatial, End: Ending> AnyWindow for Window<K, S, P, D, End> {
    type Kernel = K;
    type End = End;
    type Groups = One;
    fn spec(&self) -> WindowSpec {
        self.end.of(WindowSpec {
            kernel_size: self.kernel_size.to_dyn().0,
            stride: self.stride.to_dyn().0,
            padding: self.padding.to_dyn().0,
            dilation: self.dilation.to_dyn().0,
            output_padding: self.kernel_size.each::<0>().to_dyn().0,
            ceil: false,
            groups: 1,
        })
    }
}

impl<W: AnyWindow<Groups = One>, G: Dim> AnyWindow for Grouped<W, G> {
    type Kernel = W::Kernel;
    type End = W::End;
    type Groups = G;
    fn spec(&self) -> WindowSpec {
        WindowSpec { groups: self.groups.size(), ..self.window.spec() }
    }
}
