//! Convolutions as layers, with their sizes in types.
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::nn::param::typed::optional;
use crate::nn::{Forward, Init, Module, Param, ToDevice, ToDtype};
use crate::shape::window_spec::WindowSpec;
use crate::shape::{AnyWindow, Axis, Dim, Filters, Floor, SameDim, Shape, Slide, SlideTransposed};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};
use std::marker::PhantomData;

/// [`Tensor::conv`] from `I` channels to `O`, with a bias. The window `W` has one, two or three axes.
#[doc = example!(
    "let conv = shapewise::nn::Conv::new(&dev, Const::<3>, Const::<8>, Window2::<3, 2, 1>::default());"
    "let _: Tensor<Rank4<2, 8, 14, 14>> = conv.forward(dev.ones::<Rank4<2, 3, 28, 28>, f32>());"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct Conv<I, O, W: Filters<I, O>, E = f32, D = Cpu> {
    /// `[outputs, inputs / groups, kernel_size..]`.
    pub weight: Param<<W as Filters<I, O>>::Weight, E, D>,
    /// An element per output channel.
    pub bias: Option<Param<(O,), E, D>>,
    /// The kernel size, stride, padding, dilation and groups.
    #[module(skip)]
    pub window: W,
    inputs: PhantomData<I>,
}

/// [`Tensor::conv_transpose`] from `I` channels to `O`, with a bias. The window `W` has one, two or three axes.
#[doc = example!(
    "let up = shapewise::nn::ConvTranspose::new(&dev, Const::<8>, Const::<3>, Window2::<4, 2, 1>::default());"
    "let _: Tensor<Rank4<2, 3, 28, 28>> = up.forward(dev.ones::<Rank4<2, 8, 14, 14>, f32>());"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct ConvTranspose<I, O, W: Filters<O, I>, E = f32, D = Cpu> {
    /// `[inputs, outputs / groups, kernel_size..]`.
    pub weight: Param<<W as Filters<O, I>>::Weight, E, D>,
    /// An element per output channel.
    pub bias: Option<Param<(O,), E, D>>,
    /// The kernel size, stride, padding, dilation and groups.
    #[module(skip)]
    pub window: W,
    inputs: PhantomData<I>,
}

/// Returns the weight's shape, `[first, second / groups, kernel_size..]`, and PyTorch's initialization for it.
fn weight_shape<S: Shape>(op: &'static str, [first, second]: [usize; 2], window: WindowSpec) -> Result<(S, Init)> {
    window.check(op)?;
    let groups = window.groups;
    if [first, second].iter().any(|count| count.checked_rem(groups) != Some(0)) {
        return Err(Error::argument(op, format!("{groups} groups must divide both {first} and {second} channels")));
    }
    let sizes = [&[first, second / groups], &window.kernel_size[..]].concat();
    let fan_in = sizes[1..].iter().fold(1, |product: usize, &size| product.saturating_mul(size));
    Ok((S::from_sizes(&sizes).expect("the type was computed from these sizes"), Init::for_fan_in(fan_in)))
}

macro_rules! convolutions {
    ($($Layer:ident: $op:ident, $Slide:ident, $Filters:path, |$inputs:ident, $outputs:ident| $channels:expr, where [$($bound:tt)*];)*) => {$(
        impl<I: Dim, O: Dim, W: $Filters, D: Device> $Layer<I, O, W, f32, D> {
            /// A layer with a bias.
            /// # Panics
            /// If, for sizes known only at run time, the groups do not divide both channel counts.
            #[track_caller]
            pub fn new(dev: &D, inputs: I, outputs: O, window: W) -> Self {
                or_panic(Self::try_typed(dev, inputs, outputs, window))
            }
        }

        impl<I: Dim, O: Dim, W: $Filters, E: Float, D: Device> $Layer<I, O, W, E, D> {
            /// [`new`](Self::new), with parameters of any float type, and an error in place of the panic.
            pub fn try_typed(dev: &D, $inputs: I, $outputs: O, window: W) -> Result<Self> {
                let (shape, init) = weight_shape(stringify!($Layer), $channels, window.spec())?;
                let (weight, bias) = (Param::new(dev, shape, init), Some(Param::new(dev, ($outputs,), init)));
                Ok(Self { weight, bias, window, inputs: PhantomData })
            }

            /// The same layer with no bias.
            #[must_use]
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }
        }

        impl<I: Dim, O: Dim, W: $Filters, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>>
            for $Layer<I, O, W, E, D>
        where
            S: $Slide<W>,
            <S as Axis<1>>::Dim: SameDim<I>,
            $($bound)*
        {
            type Output = Tensor<<S as $Slide<W>>::Output<O>, F, D, T>;
            fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
                let (weight, bias) = (self.weight.state.read()?, optional(&self.bias)?);
                crate::ops::$op(&x.value, &weight, bias.as_ref(), self.window.spec()).map(Tensor::new)
            }
        }
    )*};
}
convolutions! {
    Conv: conv, Slide, Filters<I, O>, |inputs, outputs| [outputs.size(), inputs.size()], where [W: AnyWindow<End = Floor>];
    ConvTranspose: conv_transpose, SlideTransposed, Filters<O, I>, |inputs, outputs| [inputs.size(), outputs.size()], where [];
}
