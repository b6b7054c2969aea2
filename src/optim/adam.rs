use super::Optimizer;
use super::moments::{Moments, Update};
use crate::device::Device;
use crate::error::Result;
use crate::io::NamedTensors;
use crate::kernel::Expr;
use crate::nn::{Module, Parts};
use crate::tensor::{Gradients, example};
use std::sync::LazyLock;

/// Adam and AdamW, as in PyTorch. The moments of half-precision parameters are kept in `f32`.
#[doc = example!(
    "let (mut w, mut adam) = (shapewise::nn::Param::from(dev.tensor(1.0f32)), shapewise::optim::Adam::new(0.25));"
    "let gradients = w.tensor::<Traced>().square().backward();"
    "adam.step(&mut w, &gradients);"
    "shapewise::testing::assert_close!(w.tensor::<NoTape>(), dev.tensor(0.75));"
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct Adam {
    rate: f64,
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
    decoupled: bool,
    moments: Moments,
}

impl Adam {
    /// Adam, with betas 0.9 and 0.999, eps 1e-8 and no weight decay.
    pub fn new(rate: f64) -> Self {
        let moments = Moments::new("Adam", &["exp_avg", "exp_avg_sq"]);
        Self { rate, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.0, decoupled: false, moments }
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

static FORMULAS: LazyLock<[Expr; 3]> = LazyLock::new(|| {
    [Decay::None, Decay::InGradient, Decay::Decoupled].map(|kind| {
        Expr::several(|[p, m, v, g, keep_m, new_m, keep_v, new_v, step, eps, decay]| {
            let g = if kind == Decay::InGradient { g + decay * p } else { g };
            let p = if kind == Decay::Decoupled { p * decay } else { p };
            let (m, v) = (keep_m * m + new_m * g, new_v * g * g + keep_v * v);
            [p - step * m / (v.sqrt() + eps), m, v]
        })
    })
});

impl Optimizer for Adam {
    fn try_step<D: Device>(&mut self, model: &mut impl Module, gradients: &Gradients<D>) -> Result<()> {
        let Self { rate, betas: [first, second], eps, weight_decay, .. } = *self;
        let any = f64::INFINITY;
        self.moments.check(&[("rate", rate, any), ("eps", eps, any), ("weight decay", weight_decay, any)])?;
        self.moments.check(&[("first beta", first, 1.0), ("second beta", second, 1.0)])?;
        let (kind, decay) = match self.decoupled {
            _ if weight_decay == 0.0 => (Decay::None, 0.0),
            false => (Decay::InGradient, weight_decay),
            true => (Decay::Decoupled, 1.0 - rate * weight_decay),
        };
        self.moments.step(Parts::of(model), &gradients.by_leaf, |steps| {
            // Both corrections for starting at zero move into the two scalars.
            let (of_m, of_root) = (1.0 - first.powf(steps as f64), (1.0 - second.powf(steps as f64)).sqrt());
            let numbers = vec![first, 1.0 - first, second, 1.0 - second, rate * of_root / of_m, eps * of_root, decay];
            Update { formula: &FORMULAS[kind as usize], numbers }
        })
    }

    fn rate(&self) -> f64 {
        self.rate
    }

    fn set_rate(&mut self, rate: f64) {
        self.rate = rate;
    }

    fn state(&self) -> Result<NamedTensors> {
        self.moments.state()
    }

    fn load_state(&mut self, model: &impl Module, state: &NamedTensors) -> Result<()> {
        self.moments.load_state(Parts::of(model), state, 2)
    }
}
