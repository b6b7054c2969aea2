//! Normalizing groups of channels.
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::nn::param::typed::optional;
use crate::nn::{Forward, Init, Module, Param, ToDevice, ToDtype};
use crate::shape::{Axis, Dim, SameDim};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

/// [`Tensor::group_norm`] over `C` channels along axis 1.
#[doc = example!(
    "let mut norm = shapewise::nn::GroupNorm::new(&dev, 2, Const::<4>);"
    "norm.eps = 0.0;"
    "assert_eq!(norm.forward(dev.tensor([[1.0f32, 5.0, 30.0, 10.0]])).array(), [[-1.0, 1.0, 1.0, -1.0]]);"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct GroupNorm<C, E = f32, D = Cpu> {
    /// It starts as ones.
    pub weight: Option<Param<(C,), E, D>>,
    /// It starts as zeros.
    pub bias: Option<Param<(C,), E, D>>,
    /// Added to the variance; by default 1e-5.
    pub eps: f64,
    groups: usize,
}

impl<C: Dim, D: Device> GroupNorm<C, f32, D> {
    /// A layer with a weight and a bias.
    /// # Panics
    /// Unless the groups divide the channels.
    #[track_caller]
    pub fn new(dev: &D, groups: usize, channels: C) -> Self {
        or_panic(Self::try_typed(dev, groups, channels))
    }
}

impl<C: Dim, E: Float, D: Device> GroupNorm<C, E, D> {
    /// [`new`](GroupNorm::new), with parameters of any float type, and an error in place of the panic.
    pub fn try_typed(dev: &D, groups: usize, channels: C) -> Result<Self> {
        if channels.size().checked_rem(groups) != Some(0) {
            let reason = format!("{groups} groups do not divide {} channels", channels.size());
            return Err(Error::argument("GroupNorm", reason));
        }
        let [weight, bias] = [1.0, 0.0].map(|value| Some(Param::new(dev, (channels,), Init::Constant(value))));
        Ok(Self { weight, bias, eps: 1e-5, groups })
    }

    /// The same layer with no weight and no bias, which is PyTorch's `affine=False`.
    #[must_use]
    pub fn without_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }
}

#[diagnostic::do_not_recommend]
impl<C: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for GroupNorm<C, E, D>
where
    S: Axis<1, Dim: SameDim<C>>,
{
    type Output = Tensor<S, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        let (weight, bias) = (optional(&self.weight)?, optional(&self.bias)?);
        crate::ops::group_norm(&x.value, self.groups, [weight.as_ref(), bias.as_ref()], self.eps).map(Tensor::new)
    }
}
