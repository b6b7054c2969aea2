//! The fully connected layer.
use crate::autodiff::Value;
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::Result;
use crate::nn::param::typed::optional;
use crate::nn::{Forward, Init, Module, Param, ToDevice, ToDtype};
use crate::shape::{Axis, Dim, SameDim};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

/// `x * weight^T + bias`, on the last axis.
#[doc = example!(
    "let layer = shapewise::nn::Linear::new(&dev, Const::<3>, Const::<2>);"
    "let y: Tensor<(usize, Const<2>)> = layer.forward(dev.ones_of((5, Const::<3>)));"
    "assert_eq!(y.dims(), [5, 2]);"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct Linear<I, O, E = f32, D = Cpu> {
    /// A row per output.
    pub weight: Param<(O, I), E, D>,
    /// An element per output.
    pub bias: Option<Param<(O,), E, D>>,
}

impl<I: Dim, O: Dim, D: Device> Linear<I, O, f32, D> {
    /// A layer with a bias.
    pub fn new(dev: &D, inputs: I, outputs: O) -> Self {
        Self::typed(dev, inputs, outputs)
    }
}

impl<I: Dim, O: Dim, E: Float, D: Device> Linear<I, O, E, D> {
    /// [`new`](Linear::new), with parameters of any float type.
    pub fn typed(dev: &D, inputs: I, outputs: O) -> Self {
        let init = Init::for_fan_in(inputs.size());
        Self { weight: Param::new(dev, (outputs, inputs), init), bias: Some(Param::new(dev, (outputs,), init)) }
    }

    /// The same layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    pub(super) fn apply(&self, x: &Value) -> Result<Value> {
        affine(x, &self.weight.state.read()?, optional(&self.bias)?.as_ref())
    }
}

/// `x * weight^T + bias`.
pub(super) fn affine(x: &Value, weight: &Value, bias: Option<&Value>) -> Result<Value> {
    crate::ops::require_linear_sizes("Linear", x, weight, bias)?;
    crate::ops::affine("Linear", x, &weight.t(), bias, x.kind())
}

#[diagnostic::do_not_recommend]
impl<I: Dim, O: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for Linear<I, O, E, D>
where
    S: Axis<-1, Dim: SameDim<I>>,
{
    type Output = Tensor<S::Resized<O>, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        self.apply(&x.value).map(Tensor::new)
    }
}
