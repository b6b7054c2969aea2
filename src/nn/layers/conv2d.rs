//! Layers on images whose height and width are known at run time.
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::nn::param::typed::optional;
use crate::nn::{Conv2dOptions, Forward, Init, Module, Param, Pool2dOptions, ToDevice, ToDtype};
use crate::shape::{Dim, Images, SameDim};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

/// [`Tensor::conv2d`] from `I` channels to `O`, with a bias.
#[doc = example!(
    "use shapewise::nn::{Conv2d, Conv2dOptions};"
    ""
    "let conv = Conv2d::new(&dev, Const::<3>, Const::<8>, [3, 3], Conv2dOptions::padded(1));"
    "assert_eq!(conv.forward(dev.ones::<Rank4<2, 3, 5, 5>, f32>()).dims(), [2, 8, 5, 5]);"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct Conv2d<I, O, E = f32, D = Cpu> {
    /// `[outputs, inputs / groups, kernel height, kernel width]`.
    pub weight: Param<(O, usize, usize, usize), E, D>,
    /// An element per output channel.
    pub bias: Option<Param<(O,), E, D>>,
    /// How the kernel slides.
    #[module(skip)]
    pub options: Conv2dOptions,
    inputs: std::marker::PhantomData<I>,
}

impl<I: Dim, O: Dim, D: Device> Conv2d<I, O, f32, D> {
    /// A layer with a bias.
    /// # Panics
    /// Unless the groups divide both channel counts.
    #[track_caller]
    pub fn new(dev: &D, inputs: I, outputs: O, kernel: [usize; 2], options: Conv2dOptions) -> Self {
        or_panic(Self::try_typed(dev, inputs, outputs, kernel, options))
    }
}

impl<I: Dim, O: Dim, E: Float, D: Device> Conv2d<I, O, E, D> {
    /// [`new`](Conv2d::new), with parameters of any float type, and an error in place of the panic.
    pub fn try_typed(dev: &D, inputs: I, outputs: O, kernel: [usize; 2], options: Conv2dOptions) -> Result<Self> {
        let (groups, channels) = (options.groups, [inputs.size(), outputs.size()]);
        if groups == 0 || channels.iter().any(|count| count % groups != 0) {
            return Err(Error::argument("Conv2d", format!("{groups} groups do not divide the channels {channels:?}")));
        }
        let shape = (outputs, inputs.size() / groups, kernel[0], kernel[1]);
        let init = Init::for_fan_in(shape.1.saturating_mul(kernel[0]).saturating_mul(kernel[1]));
        let (weight, bias) = (Param::new(dev, shape, init), Some(Param::new(dev, (outputs,), init)));
        Ok(Self { weight, bias, options, inputs: std::marker::PhantomData })
    }

    /// The same layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

#[diagnostic::do_not_recommend]
impl<I: Dim, O: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for Conv2d<I, O, E, D>
where
    S: Images<Channels: SameDim<I>>,
{
    type Output = Tensor<S::Mapped<O>, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        let (weight, bias) = (self.weight.state.read()?, optional(&self.bias)?);
        crate::ops::conv2d(&x.value, &weight, bias.as_ref(), self.options).map(Tensor::new)
    }
}

macro_rules! pools {
    ($($Layer:ident $name:ident),*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($name), "`] as a layer.")]
        #[derive(Clone, Copy, Debug, Module, ToDevice, ToDtype)]
        pub struct $Layer(#[module(skip)] pub Pool2dOptions);

        impl $Layer {
            /// Squares of this size, side by side.
            pub fn square(size: usize) -> Self {
                Self(Pool2dOptions::square(size))
            }
        }

        impl<S: Images, E: Float, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for $Layer {
            type Output = Tensor<S::Mapped<S::Channels>, E, D, T>;
            fn try_forward(&self, x: Tensor<S, E, D, T>) -> Result<Self::Output> {
                crate::ops::$name(&x.value, self.0).map(Tensor::new)
            }
        }
    )*};
}
pools!(MaxPool2d max_pool2d, AvgPool2d avg_pool2d);
