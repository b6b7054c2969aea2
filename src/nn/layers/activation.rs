//! Activations and flattening, as layers.
use crate::device::{Cpu, Device};
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result};
use crate::nn::{Forward, Init, Module, Param, ToDevice, ToDtype};
use crate::shape::{At, Axis, Const, Dim, DividedBy, Flat, Flattened, HasAxes, Quotient, Shape, Slopes};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};
use std::ops::RangeFrom;

macro_rules! activations {
    ($($Layer:ident $name:ident $(($($field:tt)*))?: $Bound:path, |$this:pat_param, $x:ident| $body:expr;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($name), "`] as a layer.")]
        #[derive(Clone, Copy, Debug, Module, ToDevice, ToDtype)]
        pub struct $Layer $(($($field)*))?;

        impl<S: $Bound, E: Float, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for $Layer {
            type Output = Tensor<S, E, D, T>;
            fn try_forward(&self, $x: Tensor<S, E, D, T>) -> Result<Self::Output> {
                let $this = self;
                $body
            }
        }
    )*};
}
activations! {
    Relu relu: Shape, |_, x| x.try_relu();
    LeakyRelu leaky_relu(pub f64): Shape, |LeakyRelu(slope), x| Error::require_finite("LeakyRelu", "slope", *slope).and_then(|()| x.try_leaky_relu(*slope));
    Elu elu(pub f64): Shape, |Elu(alpha), x| Error::require_finite("Elu", "alpha", *alpha).and_then(|()| x.try_elu(*alpha));
    Hardswish hardswish: Shape, |_, x| x.try_hardswish();
    Mish mish: Shape, |_, x| x.try_mish();
    Gelu gelu: Shape, |_, x| x.try_gelu();
    GeluTanh gelu_tanh: Shape, |_, x| x.try_gelu_tanh();
    Silu silu: Shape, |_, x| x.try_silu();
    Sigmoid sigmoid: Shape, |_, x| x.try_sigmoid();
    Tanh tanh: Shape, |_, x| x.try_tanh();
    Softplus softplus: Shape, |_, x| x.try_softplus();
    Softmax softmax: Axis<-1>, |_, x| x.try_softmax::<-1>();
    LogSoftmax log_softmax: Axis<-1>, |_, x| x.try_log_softmax::<-1>();
}

/// [`Tensor::glu`] along the last axis, as a layer.
#[derive(Clone, Copy, Debug, Module, ToDevice, ToDtype)]
pub struct Glu;

impl<S: Axis<-1, Dim: DividedBy<Const<2>>>, E: Float, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for Glu {
    type Output = Tensor<S::Resized<Quotient<S::Dim, Const<2>>>, E, D, T>;
    fn try_forward(&self, x: Tensor<S, E, D, T>) -> Result<Self::Output> {
        x.try_glu(At::<-1>)
    }
}

/// [`Tensor::prelu`] as a layer, with `C` slopes: [`One`](struct@crate::shape::One), or one for each channel along axis 1.
#[doc = example!("assert_eq!(shapewise::nn::PRelu::new(&dev, One).forward(dev.tensor([-4.0f32, 2.0])).array(), [-1.0, 2.0]);")]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
#[non_exhaustive]
pub struct PRelu<C, E = f32, D = Cpu> {
    /// The slopes, which start as 0.25.
    pub weight: Param<(C,), E, D>,
}

impl<C: Dim, D: Device> PRelu<C, f32, D> {
    /// A layer with this many slopes.
    pub fn new(dev: &D, slopes: C) -> Self {
        Self::typed(dev, slopes)
    }
}

impl<C: Dim, E: Float, D: Device> PRelu<C, E, D> {
    /// [`new`](PRelu::new), with parameters of any float type.
    pub fn typed(dev: &D, slopes: C) -> Self {
        Self { weight: Param::new(dev, (slopes,), Init::Constant(0.25)) }
    }
}

impl<C: Dim, E: Float, D: Device, S: Slopes<C>, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for PRelu<C, E, D> {
    type Output = Tensor<S, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        crate::ops::prelu::<C>(&x.value, &self.weight.state.read()?).map(Tensor::new)
    }
}

/// Makes one axis of axis `A` and all that follow: [`Tensor::flatten_over`] as a layer.
#[doc = example!(
    "let images = dev.zeros::<Rank4<8, 16, 7, 7>, f32>();"
    "let _: Tensor<Rank2<8, 784>> = shapewise::nn::FlattenFrom::<1>.forward(&images);"
)]
#[derive(Clone, Copy, Debug, Default, Module, ToDevice, ToDtype)]
pub struct FlattenFrom<const A: isize>;

/// The `Places` parameter of [`HasAxes`] for the axes from `A` on. An impl cannot leave it to inference.
type Onward<const A: isize> = crate::shape::Several<At<A>>;

impl<const A: isize, S, E: Dtype, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for FlattenFrom<A>
where
    S: HasAxes<RangeFrom<At<A>>, Onward<A>, Picked: Flat>,
{
    type Output = Tensor<Flattened<S, RangeFrom<At<A>>, Onward<A>>, E, D, T>;
    fn try_forward(&self, x: Tensor<S, E, D, T>) -> Result<Self::Output> {
        x.try_flatten_over(At::<A>..)
    }
}
