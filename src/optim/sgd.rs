use super::stepper::{Formula, Stepper, Update};
use super::{Optimizer, ParamGroup};
use crate::device::Device;
use crate::error::Result;
use crate::io::NamedTensors;
use crate::nn::{Module, Parts};
use crate::tensor::{Gradients, example};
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
        Self {
            rate,
            momentum: 0.0,
            nesterov: false,
            weight_decay: 0.0,
            stepper: Stepper::new("Sgd", &["momentum_buffer"]),
        }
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

    /// Gives some parameters settings of their own.
    pub fn group(mut self, group: ParamGroup) -> Self {
        self.stepper.add_group(group);
        self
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

impl Optimizer for Sgd {
    fn try_step<D: Device>(&mut self, model: &mut impl Module, gradients: &Gradients<D>) -> Result<()> {
        let Self { rate, momentum, weight_decay, .. } = *self;
        let any = f64::INFINITY;
        self.stepper.check(&[("rate", rate, any), ("momentum", momentum, any), ("weight decay", weight_decay, any)])?;
        let formula = if momentum == 0.0 { &*PLAIN } else { &WITH_MOMENTUM[usize::from(self.nesterov)] };
        self.stepper.step(Parts::of(model), &gradients.by_parameter, |settings, _| {
            let (factor, decay) = (settings.rate_factor.unwrap_or(1.0), settings.weight_decay.unwrap_or(weight_decay));
            Update { formula, numbers: smallvec![rate * factor, decay, momentum] }
        })
    }

    fn rate(&self) -> f64 {
        self.rate
    }

    fn set_rate(&mut self, rate: f64) {
        self.rate = rate;
    }

    fn state(&self) -> Result<NamedTensors> {
        self.stepper.state()
    }

    fn state_of(&self, model: &impl Module) -> Result<NamedTensors> {
        self.stepper.state_of(Parts::of(model))
    }

    fn group_state(&self, model: &impl Module) -> Result<NamedTensors> {
        self.stepper.group_state(Parts::of(model))
    }

    fn load_state(&mut self, model: &impl Module, state: &NamedTensors) -> Result<()> {
        self.stepper.load_state(Parts::of(model), state, usize::from(self.momentum != 0.0))
    }
}
