//! Normalizing each sample over its last axis.
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::Result;
use crate::nn::param::typed::optional;
use crate::nn::{Forward, Init, Module, Param, ToDevice, ToDtype};
use crate::shape::{Axis, Dim, SameDim};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

/// [`Tensor::layer_norm_affine`] over a last axis of size `W`.
#[doc = example!(
    "let norm = shapewise::nn::LayerNorm { eps: 0.0, ..shapewise::nn::LayerNorm::new(&dev, Const::<2>) };"
    "assert_eq!(norm.forward(dev.tensor([1.0f32, 5.0])).array(), [-1.0, 1.0]);"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct LayerNorm<W, E = f32, D = Cpu> {
    /// It starts as ones.
    pub weight: Param<(W,), E, D>,
    /// It starts as zeros.
    pub bias: Option<Param<(W,), E, D>>,
    /// Added to the variance; by default 1e-5.
    pub eps: f64,
}

/// [`Tensor::rms_norm_affine`] over a last axis of size `W`.
#[doc = example!(
    "let norm = shapewise::nn::RmsNorm { eps: 0.0, ..shapewise::nn::RmsNorm::new(&dev, Const::<2>) };"
    "assert_eq!(norm.forward(dev.tensor([-4.0f32, 4.0])).array(), [-1.0, 1.0]);"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct RmsNorm<W, E = f32, D = Cpu> {
    /// It starts as ones.
    pub weight: Param<(W,), E, D>,
    /// Added to the mean square; by default the epsilon of the type that it is computed in.
    pub eps: f64,
}

impl<W: Dim, E: Float, D: Device> LayerNorm<W, E, D> {
    /// [`new`](LayerNorm::new), with parameters of any float type.
    pub fn typed(dev: &D, width: W) -> Self {
        let [weight, bias] = [1.0, 0.0].map(|value| Param::new(dev, (width,), Init::Constant(value)));
        Self { weight, bias: Some(bias), eps: 1e-5 }
    }
}

impl<W: Dim, E: Float, D: Device> RmsNorm<W, E, D> {
    /// [`new`](RmsNorm::new), with parameters of any float type.
    pub fn typed(dev: &D, width: W) -> Self {
        Self { weight: Param::new(dev, (width,), Init::Constant(1.0)), eps: E::KIND.compute().epsilon() }
    }
}

macro_rules! norms {
    ($($Layer:ident: |$this:ident, $x:ident, $weight:ident| $body:expr;)*) => {$(
        impl<W: Dim, D: Device> $Layer<W, f32, D> {
            /// A layer that starts as the plain normalization.
            pub fn new(dev: &D, width: W) -> Self {
                Self::typed(dev, width)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<W: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for $Layer<W, E, D>
        where
            S: Axis<-1, Dim: SameDim<W>>,
        {
            type Output = Tensor<S, F, D, T>;
            fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
                let ($this, $x, $weight) = (self, x.value, self.weight.state.read()?);
                $body.map(Tensor::new)
            }
        }
    )*};
}
norms! {
    LayerNorm: |layer, x, weight| crate::ops::layer_norm(&x, 1, Some(&weight), optional(&layer.bias)?.as_ref(), layer.eps);
    RmsNorm: |layer, x, weight| crate::ops::rms_norm(&x, 1, Some(&weight), layer.eps);
}
