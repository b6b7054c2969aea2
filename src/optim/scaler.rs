use super::Optimizer;
use crate::autodiff::{Elementwise, ScaledLoss, next_id};
use crate::device::Device;
use crate::dtype::{Float, Kind};
use crate::error::{Result, or_panic};
use crate::kernel::expr;
use crate::nn::Module;
use crate::shape::Shape;
use crate::tape::Tape;
use crate::tensor::{Gradients, Tensor, example, twins};

/// Keeps small `f16` gradients from vanishing, by scaling the loss up and the gradients back down. A step whose
/// gradients overflowed is skipped and halves the factor; a run of good steps doubles it.
#[doc = example!(
    "use shapewise::optim::{LossScaler, Sgd};"
    ""
    "let (mut w, mut sgd) = (shapewise::nn::Param::from(dev.tensor(1.0f32)), Sgd::new(0.25));"
    "let mut scaler = LossScaler::default();"
    "let stepped = [(); 3].map(|()| {"
    "    let gradients = w.grad(|w| scaler.scale(&w.tensor().to_dtype::<f16>().square()));"
    "    scaler.step(&mut sgd, &mut w, gradients)"
    "});"
    "assert_eq!((stepped, w.tensor().item()), ([false, false, true], 0.5));"
)]
#[derive(Clone, Copy, Debug)]
pub struct LossScaler {
    pub(super) factor: f64,
    pub(super) good_steps: u64,
    growth_interval: u64,
    /// When it last checked a batch's gradients, and the factor before that. With several optimizers, one batch is
    /// checked several times.
    last_batch: (u64, f64),
}

impl PartialEq for LossScaler {
    fn eq(&self, other: &Self) -> bool {
        (self.factor, self.good_steps, self.growth_interval) == (other.factor, other.good_steps, other.growth_interval)
    }
}

/// A factor of 65,536, which doubles after 2,000 good steps.
impl Default for LossScaler {
    fn default() -> Self {
        Self::new(65_536.0, 2_000)
    }
}

impl LossScaler {
    /// So that the factor and its inverse stay far inside `f32`, however long a run of bad or good steps is.
    pub(super) const RANGE: [f64; 2] = [1.0 / (1u64 << 32) as f64, (1u64 << 32) as f64];

    /// A scaler that starts at `factor`, and doubles it after `growth_interval` good steps in a row.
    pub fn new(factor: f64, growth_interval: u64) -> Self {
        let factor = if factor.is_nan() { 1.0 } else { factor.clamp(Self::RANGE[0], Self::RANGE[1]) };
        Self { factor, good_steps: 0, growth_interval, last_batch: (0, factor) }
    }

    /// What the loss is now multiplied by.
    pub fn factor(&self) -> f64 {
        self.factor
    }

    twins! {
        /// The loss times the factor, in `f64`, which cannot overflow.
        fn scale | try_scale[S: Shape, E: Float, D: Device, T: Tape](&self, loss: &Tensor<S, E, D, T>) -> Tensor<S, f64, D, T> {
            let multiply = Elementwise::new("LossScaler", expr!(|loss, factor| loss * factor), Kind::F64);
            // With a factor of 1, the gradients need no unscaling.
            let mark = |scaled| if self.factor == 1.0 { scaled } else { ScaledLoss::mark(scaled) };
            multiply.run(&mut [(&loss.value).into(), self.factor.into()]).map(mark)
        }
    }

    twins! {
        effects:
        /// Divides the gradients of a scaled loss by the factor, and then adjusts that. It returns whether they are
        /// finite; if not, a step skips them. Call it to clip the true gradients, and then [`step`](Self::step) as usual,
        /// which does not divide them again.
        fn unscale | try_unscale[D: Device](&mut self, model: &impl Module, gradients: &mut Gradients<D>) -> bool {
            let (judged_at, factor_then) = self.last_batch;
            let is_new = gradients.by_parameter.time > judged_at;
            let factor = if is_new { self.factor } else { factor_then };
            if !gradients.by_parameter.status.is_unscaled {
                gradients.try_scale(factor.recip())?;
                gradients.by_parameter.status.is_unscaled = true;
            }
            let finite = !gradients.by_parameter.status.overflowed && gradients.try_norm(model)?.is_finite();
            gradients.by_parameter.status.overflowed = !finite;
            if is_new || !finite {
                self.good_steps = if finite { self.good_steps.saturating_add(1) } else { 0 };
                if !finite || self.good_steps >= self.growth_interval {
                    *self = Self::new(factor * if finite { 2.0 } else { 0.5 }, self.growth_interval);
                }
                self.last_batch = (next_id(), factor);
            }
            Ok(finite)
        }
    }

    /// [`unscale`](Self::unscale) if that is still to do, and then a step unless the gradients overflowed. Returns whether it stepped.
    #[track_caller]
    pub fn step<D: Device>(
        &mut self,
        optimizer: &mut impl Optimizer,
        model: &mut impl Module,
        gradients: Gradients<D>, // from `model.grad`
    ) -> bool {
        or_panic(self.try_step(optimizer, model, gradients))
    }

    /// [`step`](Self::step), with an error in place of the panic.
    pub fn try_step<D: Device>(
        &mut self,
        optimizer: &mut impl Optimizer,
        model: &mut impl Module,
        mut gradients: Gradients<D>,
    ) -> Result<bool> {
        optimizer.prepare(model, &mut gradients)?;
        let finite = self.try_unscale(model, &mut gradients)?;
        if finite {
            optimizer.try_step(model, &gradients)?;
        }
        Ok(finite)
    }
}
