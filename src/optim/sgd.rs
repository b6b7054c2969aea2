use super::stepper::{Formula, Stepper, Update, built_in_optimizer};
use crate::error::Result;
use crate::nn::Parts;
use crate::tensor::{ByParameter, example};
use smallvec::smallvec;
use std::sync::LazyLock;

/// Stochastic gradient descent, as in PyTorch: `g += decay * p; b = momentum * b + g; p -= rate * b`.
#[doc = example!(
    "let (mut w, mut sgd) = (shapewise::nn::Param::from(dev.tensor(1.0f32)), shapewise::optim::Sgd::new(0.125));"
    "let gradients = w.grad(|w| w.tensor().square());"
    "sgd.step(&mut w, &gradients);"
    "assert_eq!(w.tensor().item(), 0.75);"
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct Sgd {
    rate: f64,
    momentum: f64,
    nesterov: bool,
    weight_decay: f64,
    stepper: Stepper,
}

impl Sgd {
    /// With no momentum and no weight decay.
    pub fn new(rate: f64) -> Self {
        let stepper = Stepper::new("Sgd", &["momentum_buffer"]);
        Self { rate, momentum: 0.0, nesterov: false, weight_decay: 0.0, stepper }
    }

    /// The share of the last direction that is kept.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Whether to step along `g + momentum * b` instead of `b`.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// Adds this times each parameter to its gradient.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }
}

static PLAIN: LazyLock<Formula> = LazyLock::new(|| Formula::new(|[p, g, rate, decay, _]| [p - rate * (g + decay * p)]));

/// Without Nesterov's correction, and with it.
static WITH_MOMENTUM: LazyLock<[Formula; 2]> = LazyLock::new(|| {
    [false, true].map(|nesterov| {
        Formula::new(|[p, b, g, rate, decay, momentum]| {
            let g = g + decay * p;
            let b = momentum * b + g;
            [p - rate * if nesterov { g + momentum * b } else { b }, b]
        })
    })
});

impl Sgd {
    fn take_step(&mut self, parts: Parts, gradients: &ByParameter) -> Result<()> {
        let Self { rate, momentum, weight_decay, .. } = *self;
        let any = f64::INFINITY;
        self.stepper.check(&[("rate", rate, any), ("momentum", momentum, any), ("weight decay", weight_decay, any)])?;
        let formula = if momentum == 0.0 { &*PLAIN } else { &WITH_MOMENTUM[usize::from(self.nesterov)] };
        self.stepper.step(parts, gradients, |settings, _| {
            let (factor, decay) = (settings.rate_factor.unwrap_or(1.0), settings.weight_decay.unwrap_or(weight_decay));
            Update { formula, numbers: smallvec![rate * factor, decay, momentum] }
        })
    }

    fn moments_in_use(&self) -> usize {
        usize::from(self.momentum != 0.0)
    }
}
built_in_optimizer!(Sgd);
