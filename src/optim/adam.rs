use super::stepper::{Formula, Stepper, Update, built_in_optimizer};
use crate::error::Result;
use crate::nn::Parts;
use crate::tensor::{ByParameter, example};
use smallvec::smallvec;
use std::sync::LazyLock;

/// Adam and AdamW, as in PyTorch.
#[doc = example!(
    "let (mut w, mut adam) = (shapewise::nn::Param::from(dev.tensor(1.0f32)), shapewise::optim::Adam::new(0.25));"
    "let gradients = w.grad(|w| w.tensor().square());"
    "adam.step(&mut w, &gradients);"
    "shapewise::testing::assert_close!(w.tensor(), dev.tensor(0.75));"
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct Adam {
    rate: f64,
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
    decoupled: bool,
    stepper: Stepper,
}

impl Adam {
    /// Adam, with betas 0.9 and 0.999, eps 1e-8 and no weight decay.
    pub fn new(rate: f64) -> Self {
        let stepper = Stepper::new("Adam", &["exp_avg", "exp_avg_sq"]);
        Self { rate, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.0, decoupled: false, stepper }
    }

    /// AdamW, whose weight decay, by default 0.01, shrinks each parameter and leaves its gradient alone.
    #[doc(alias = "AdamW")]
    pub fn adamw(rate: f64) -> Self {
        Self { weight_decay: 0.01, decoupled: true, ..Self::new(rate) }
    }

    /// The shares that are kept of the mean gradient and of its mean square.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// Added to the root of the mean square.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Adam adds this times each parameter to its gradient. AdamW multiplies the parameter by `1 - rate * this`.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Decay {
    None,
    InGradient,
    Decoupled,
}

static FORMULAS: LazyLock<[Formula; 3]> = LazyLock::new(|| {
    [Decay::None, Decay::InGradient, Decay::Decoupled].map(|kind| {
        Formula::new(|[p, m, v, g, keep_m, new_m, keep_v, new_v, step, eps, decay]| {
            let g = if kind == Decay::InGradient { g + decay * p } else { g };
            let (m, v) = (keep_m * m + new_m * g, new_v * g * g + keep_v * v);
            let change = step * m / (v.sqrt() + eps);
            // One subtraction. A small decay, as the factor `1 - decay`, would round to 1.
            [p - if kind == Decay::Decoupled { change + decay * p } else { change }, m, v]
        })
    })
});

impl Adam {
    fn take_step(&mut self, parts: Parts, gradients: &ByParameter) -> Result<()> {
        let Self { rate, betas: [first, second], eps, weight_decay, decoupled, .. } = *self;
        let any = f64::INFINITY;
        self.stepper.check(&[("rate", rate, any), ("eps", eps, any), ("weight decay", weight_decay, any)])?;
        self.stepper.check(&[("first beta", first, 1.0), ("second beta", second, 1.0)])?;
        self.stepper.step(parts, gradients, |settings, steps| {
            let rate = rate * settings.rate_factor.unwrap_or(1.0);
            let (kind, decay) = match settings.weight_decay.unwrap_or(weight_decay) {
                0.0 => (Decay::None, 0.0),
                decay if decoupled => (Decay::Decoupled, rate * decay),
                decay => (Decay::InGradient, decay),
            };
            // Both corrections for starting at zero move into the two scalars.
            let (of_m, of_root) = (1.0 - first.powf(steps as f64), (1.0 - second.powf(steps as f64)).sqrt());
            let numbers =
                smallvec![first, 1.0 - first, second, 1.0 - second, rate * of_root / of_m, eps * of_root, decay];
            Update { formula: &FORMULAS[kind as usize], numbers }
        })
    }

    fn moments_in_use(&self) -> usize {
        2
    }
}
built_in_optimizer!(Adam);
