//! Normalizing each channel over a batch.
use crate::autodiff::{Because, Elementwise, Value};
use crate::device::{Cpu, Device};
use crate::dtype::{Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::nn::module::average::kind_for_blend;
use crate::nn::param::state::Persistence;
use crate::nn::{Buffer, Forward, Init, Mode, Module, Param, ToDevice, ToDtype};
use crate::ops::batch_norm;
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::{Axis, Dim, Rank0, SameDim};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

const OP: &str = "BatchNorm";

/// Normalizes each of `C` channels of `[n, c, ..]`. In training mode it uses the batch's mean and biased variance, and
/// moves its running statistics towards that mean and the unbiased variance. In evaluation mode it uses the running
/// statistics.
///
/// A batch whose mean or variance is not finite, as after an overflow in `f16`, leaves the statistics as they were.
/// Statistics that are stored as `f16` are clamped to its finite range.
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
    /// The weight of each batch in the running statistics; by default 0.1.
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
        // Checkpoints from before PyTorch 0.4.1, and those converted from other libraries, lack this buffer.
        num_batches_tracked.state.persistence = Persistence::Optional;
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

    fn normalize(&self, x: &Value) -> Result<Value> {
        if !(0.0..=1.0).contains(&self.momentum) {
            return Err(Error::argument(OP, format!("the momentum is {}; it must be from 0 to 1", self.momentum)));
        }
        Error::require_not_negative(OP, "eps", self.eps)?;
        let states = [&self.weight.state, &self.bias.state, &self.running_mean.state, &self.running_var.state];
        if let Some(wrong) = states.iter().find(|state| x.dims().get(1) != Some(&state.dims[0])) {
            let rule = "the input's axis 1 must have one position per channel";
            return Err(Error::incompatible(OP, x.dims(), &wrong.dims, rule));
        }
        let (weight, bias) = (states[0].read()?, states[1].read()?);
        if self.mode.is_training() {
            let count = x.dims().with(1, 1).elements() as f64;
            if count < 2.0 {
                let rule = "training needs two or more values per channel; see `eval()`";
                return Err(Error::invalid_shape(OP, x.dims(), rule));
            }
            let [y, moments] = batch_norm(x, &weight, &bias, self.eps)?;
            return self.track(&moments.detached(Because::TrainingState), count).map(|()| y);
        }
        let scale =
            Elementwise::new(OP, expr!(|variance, eps, weight| (variance + eps).rsqrt() * weight), x.kind().compute());
        let scale = scale.run(&mut [(&states[3].read()?).into(), self.eps.into(), (&weight).into()])?;
        let per_channel = |all: Value| all.reshape(OP, &Dims::filled(x.rank(), 1).with(1, x.dims()[1]));
        let formula = Elementwise::new(OP, expr!(|x, mean, scale, bias| (x - mean) * scale + bias), x.kind());
        formula.of([x, &per_channel(states[2].read()?)?, &per_channel(scale)?, &per_channel(bias)?])
    }

    /// Updates the running statistics. `moments` has a row of means and one of squared deviations, summed over `count`.
    fn track(&self, moments: &Value, count: f64) -> Result<()> {
        let [mean, squares] = [0, 1].map(|row| moments.narrowed(OP, 0, row, 1).reshape(OP, self.running_mean.dims()));
        let variance = Elementwise::new(OP, expr!(|x, divisor| x / divisor), Kind::F64)
            .run(&mut [(&squares?).into(), (count - 1.0).into()])?;
        // The device tests for overflow and picks the old or the new values, so that the host need not wait for a GPU.
        let (mean, most) = (mean?, if E::KIND == Kind::F64 { f64::MAX } else { f32::MAX.into() });
        let overflows = expr!(|mean, variance, most| (!(mean.abs().less_equal(most) & variance.less_equal(most))).0);
        let overflows = Elementwise::new(OP, overflows, Kind::F64)
            .summed(&[(&mean).into(), (&variance).into(), most.into()], AxisSet::one(0))?
            .reshape(OP, &[])?;
        let largest = if E::KIND == Kind::F16 { half::f16::MAX.into() } else { most };
        for (buffer, of_batch) in [(&self.running_mean, &mean), (&self.running_var, &variance)] {
            buffer.state.update_buffer(|old| {
                let blend = expr!(|old, new, momentum, overflows, largest| {
                    let blend = (1.0 - momentum) * old + momentum * new;
                    overflows.equal(0).choose(blend.clamp(-largest, largest), old)
                });
                let args =
                    &mut [old.into(), of_batch.into(), self.momentum.into(), (&overflows).into(), largest.into()];
                Elementwise::new(OP, blend, kind_for_blend(E::KIND, self.momentum)).run(args)
            })?;
        }
        self.num_batches_tracked.state.update_buffer(|count| {
            let counted = expr!(|count, overflows| overflows.equal(0).choose(count + 1, count));
            Elementwise::new(OP, counted, count.kind()).of([count, &overflows.cast(OP, count.kind())?])
        })
    }
}

#[diagnostic::do_not_recommend]
impl<C: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for BatchNorm<C, E, D>
where
    S: Axis<1, Dim: SameDim<C>>,
{
    type Output = Tensor<S, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        self.normalize(&x.value).map(Tensor::new)
    }
}
