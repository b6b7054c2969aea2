//! Normalizing each channel over a batch.
use super::{Buffer, Forward, Init, Mode, Module, Param, ToDevice, ToDtype};
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::{Elementwise, Value, batch_norm};
use crate::shape::dims::Dims;
use crate::shape::{Axis, Dim, Rank0, SameDim};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

const OP: &str = "BatchNorm";

/// Normalizes each of `C` channels of `[n, c, ..]`. In training mode it uses the batch's mean and biased variance,
/// and moves its running statistics towards that mean and the unbiased variance. In evaluation mode it uses those.
#[doc = example!(
    "let mut norm = shapewise::nn::BatchNorm::new(&dev, Const::<1>);"
    "(norm.eps, norm.momentum) = (0.0, 1.0);"
    "assert_eq!(norm.forward(dev.tensor([[1.0f32], [5.0]])).array(), [[-1.0], [1.0]]);"
    "norm.eval();"
    "assert_eq!(norm.forward(dev.tensor([[3.0f32]])).array(), [[0.0]]);"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct BatchNorm<C, E = f32, D = Cpu> {
    /// It starts as ones.
    pub weight: Param<(C,), E, D>,
    /// It starts as zeros.
    pub bias: Param<(C,), E, D>,
    /// It starts as zeros.
    pub running_mean: Buffer<(C,), E, D>,
    /// It starts as ones.
    pub running_var: Buffer<(C,), E, D>,
    num_batches_tracked: Buffer<Rank0, i64, D>,
    /// The share of each batch in the running statistics; by default 0.1.
    pub momentum: f64,
    /// Added to the variance; by default 1e-5.
    pub eps: f64,
    mode: Mode,
}

impl<C: Dim, D: Device> BatchNorm<C, f32, D> {
    /// A layer in training mode.
    pub fn new(dev: &D, channels: C) -> Self {
        Self::typed(dev, channels)
    }
}

impl<C: Dim, E: Float, D: Device> BatchNorm<C, E, D> {
    /// [`new`](BatchNorm::new), with parameters of any float type.
    pub fn typed(dev: &D, channels: C) -> Self {
        let [bias, weight] = [0.0, 1.0].map(|value| Param::new(dev, (channels,), Init::Constant(value)));
        let [running_mean, running_var] = [0.0, 1.0].map(|value| Buffer::new(dev, (channels,), Init::Constant(value)));
        let mut num_batches_tracked = Buffer::new(dev, (), Init::Constant(0.0));
        // Weights from before PyTorch 0.4.1, and those converted from elsewhere, lack it.
        num_batches_tracked.slot.optional = true;
        Self {
            weight,
            bias,
            running_mean,
            running_var,
            num_batches_tracked,
            momentum: 0.1,
            eps: 1e-5,
            mode: Mode::default(),
        }
    }

    fn normalize(&self, x: &Value, traced: bool) -> Result<Value> {
        if !(0.0..=1.0).contains(&self.momentum) {
            return Err(Error::argument(OP, format!("the momentum is {}; it must be from 0 to 1", self.momentum)));
        }
        Error::require_not_negative(OP, "eps", self.eps)?;
        let slots = [&self.weight.slot, &self.bias.slot, &self.running_mean.slot, &self.running_var.slot];
        if let Some(odd) = slots.iter().find(|slot| x.dims().get(1) != Some(&slot.dims[0])) {
            return Err(Error::incompatible(
                OP,
                x.dims(),
                &odd.dims,
                "the input's axis 1 must have one position per channel",
            ));
        }
        let (weight, bias) = (slots[0].read(traced)?, slots[1].read(traced)?);
        if self.mode.is_training() {
            let count = x.dims().with(1, 1).elements() as f64;
            if count < 2.0 {
                return Err(Error::invalid_shape(
                    OP,
                    x.dims(),
                    "training needs two or more values per channel; see `eval()`",
                ));
            }
            let [y, moments] = batch_norm(x, &weight, &bias, self.eps)?;
            return self.track(&moments.detached(), count).map(|()| y);
        }
        let scale =
            Elementwise::new(OP, expr!(|variance, eps, weight| (variance + eps).rsqrt() * weight), x.kind().compute());
        let scale = scale.run(&mut [(&slots[3].read(traced)?).into(), self.eps.into(), (&weight).into()])?;
        let per_channel = |all: Value| all.reshape(OP, &Dims::filled(x.rank(), 1).with(1, x.dims()[1]));
        let formula = Elementwise::new(OP, expr!(|x, mean, scale, bias| (x - mean) * scale + bias), x.kind());
        formula.of([x, &per_channel(slots[2].read(traced)?)?, &per_channel(scale)?, &per_channel(bias)?])
    }

    /// `moments` has a row of means and a row of summed squares, each of `count` values.
    fn track(&self, moments: &Value, count: f64) -> Result<()> {
        for (row, buffer, divisor) in [(0, &self.running_mean, 1.0), (1, &self.running_var, count - 1.0)] {
            let of_batch = moments.narrowed(OP, 0, row, 1).reshape(OP, buffer.dims())?;
            let of_batch = Elementwise::new(OP, expr!(|x, divisor| x / divisor), of_batch.kind())
                .run(&mut [(&of_batch).into(), divisor.into()])?;
            buffer.slot.update_buffer(|old| {
                let blend = expr!(|old, new, momentum| (1.0 - momentum) * old + momentum * new);
                Elementwise::new(OP, blend, old.kind()).run(&mut [old.into(), (&of_batch).into(), self.momentum.into()])
            })?;
        }
        let counter = &self.num_batches_tracked.slot;
        counter.update_buffer(|count| Elementwise::new(OP, expr!(|count| count + 1), count.kind()).of([count]))
    }
}

#[diagnostic::do_not_recommend]
impl<C: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for BatchNorm<C, E, D>
where
    S: Axis<1, Dim: SameDim<C>>,
{
    type Output = Tensor<S, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        self.normalize(&x.value, T::TRACED).map(Tensor::new)
    }
}
