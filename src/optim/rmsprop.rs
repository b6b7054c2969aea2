use super::stepper::{Formula, Stepper, Update, built_in_optimizer};
use crate::error::Result;
use crate::kernel::Var;
use crate::nn::Parts;
use crate::tensor::{ByParameter, example};
use smallvec::smallvec;
use std::sync::LazyLock;

/// RMSprop, as in PyTorch: each gradient is divided by the root of its running mean square.
#[doc(alias = "RMSprop")]
#[doc = example!(
    "let (mut w, mut rmsprop) = (shapewise::nn::Param::from(dev.tensor(1.0f32)), shapewise::optim::RmsProp::new(0.01));"
    "let gradients = w.grad(|w| w.tensor().square());"
    "rmsprop.step(&mut w, &gradients);"
    "shapewise::testing::assert_close!(w.tensor(), dev.tensor(0.9));"
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct RmsProp {
    rate: f64,
    alpha: f64,
    eps: f64,
    momentum: f64,
    centered: bool,
    weight_decay: f64,
    stepper: Stepper,
}

impl RmsProp {
    /// With alpha 0.99 and eps 1e-8. It is not centered, and has no momentum and no weight decay.
    pub fn new(rate: f64) -> Self {
        let stepper = Stepper::new("RmsProp", MOMENTS[0]);
        Self { rate, alpha: 0.99, eps: 1e-8, momentum: 0.0, centered: false, weight_decay: 0.0, stepper }
    }

    /// The share of the mean square that is kept in each step.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Added to the root of the mean square.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The share of the last direction that is kept.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }.with_its_moments()
    }

    /// Whether to divide by the gradient's standard deviation, in place of its root mean square.
    pub fn centered(self, centered: bool) -> Self {
        Self { centered, ..self }.with_its_moments()
    }

    /// Adds this times each parameter to its gradient.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Its place in [`MOMENTS`] and [`FORMULAS`].
    fn variant(&self) -> usize {
        2 * usize::from(self.centered) + usize::from(self.momentum != 0.0)
    }

    fn with_its_moments(mut self) -> Self {
        self.stepper.set_moments(MOMENTS[self.variant()]);
        self
    }
}

/// Plain, with momentum, centered, and both. Each keeps only what it uses.
const MOMENTS: [&[&str]; 4] = [
    &["square_avg"],
    &["square_avg", "momentum_buffer"],
    &["square_avg", "grad_avg"],
    &["square_avg", "grad_avg", "momentum_buffer"],
];

/// The new mean square, the new mean if there is one, and the gradient divided by its spread.
fn normalized<'g>(
    p: Var<'g>,
    v: Var<'g>,
    m: Option<Var<'g>>,
    [g, decay, keep, new, eps]: [Var<'g>; 5],
) -> [Var<'g>; 3] {
    let g = g + decay * p;
    let (v, m) = (keep * v + new * g * g, m.map(|m| keep * m + new * g));
    // Under a steady gradient, rounding can take the variance below 0.
    let variance = m.map_or(v, |m| (v - m * m).maximum(0));
    [v, m.unwrap_or(v), g / (variance.sqrt() + eps)]
}

static FORMULAS: LazyLock<[Formula; 4]> = LazyLock::new(|| {
    [
        Formula::new(|[p, v, g, decay, keep, new, eps, rate, _]| {
            let [v, _, step] = normalized(p, v, None, [g, decay, keep, new, eps]);
            [p - rate * step, v]
        }),
        Formula::new(|[p, v, b, g, decay, keep, new, eps, rate, momentum]| {
            let [v, _, step] = normalized(p, v, None, [g, decay, keep, new, eps]);
            let b = momentum * b + step;
            [p - rate * b, v, b]
        }),
        Formula::new(|[p, v, m, g, decay, keep, new, eps, rate, _]| {
            let [v, m, step] = normalized(p, v, Some(m), [g, decay, keep, new, eps]);
            [p - rate * step, v, m]
        }),
        Formula::new(|[p, v, m, b, g, decay, keep, new, eps, rate, momentum]| {
            let [v, m, step] = normalized(p, v, Some(m), [g, decay, keep, new, eps]);
            let b = momentum * b + step;
            [p - rate * b, v, m, b]
        }),
    ]
});

impl RmsProp {
    fn take_step(&mut self, parts: Parts, gradients: &ByParameter) -> Result<()> {
        let Self { rate, alpha, eps, momentum, weight_decay, .. } = *self;
        let any = f64::INFINITY;
        self.stepper.check(&[("rate", rate, any), ("alpha", alpha, 1.0), ("eps", eps, any)])?;
        self.stepper.check(&[("momentum", momentum, any), ("weight decay", weight_decay, any)])?;
        let formula = &FORMULAS[self.variant()];
        self.stepper.step(parts, gradients, |settings, _| {
            let (factor, decay) = (settings.rate_factor.unwrap_or(1.0), settings.weight_decay.unwrap_or(weight_decay));
            Update { formula, numbers: smallvec![decay, alpha, 1.0 - alpha, eps, rate * factor, momentum] }
        })
    }

    fn moments_in_use(&self) -> usize {
        MOMENTS[self.variant()].len()
    }
}
built_in_optimizer!(RmsProp);
