use std::f64::consts::PI;

/// A learning rate for each step, counted from 0. It has no state, so a resumed run needs only its step.
/// ```
/// let schedule = shapewise::optim::Schedule::cosine(1.0, 0.0, 10).with_warmup(4);
/// assert_eq!([0, 3, 4, 14, 99].map(|step| schedule.rate_at(step)), [0.25, 1.0, 1.0, 0.0, 0.0]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    rate: f64,
    warmup: u64,
    decay: Decay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    Steps { every: u64, factor: f64 },
    Cosine { last: f64, steps: u64 },
}

impl Schedule {
    /// Always `rate`.
    pub fn constant(rate: f64) -> Self {
        Self::step(rate, 0, 1.0)
    }

    /// `rate`, multiplied by `factor` after every `every` steps, or never if that is 0.
    pub fn step(rate: f64, every: u64, factor: f64) -> Self {
        Self { rate, warmup: 0, decay: Decay::Steps { every, factor } }
    }

    /// From `rate` down half a cosine to `last` over `steps` steps, and `last` from then on.
    pub fn cosine(rate: f64, last: f64, steps: u64) -> Self {
        Self { rate, warmup: 0, decay: Decay::Cosine { last, steps } }
    }

    /// Puts `steps` steps first, which rise in a line to the full rate.
    pub fn with_warmup(self, steps: u64) -> Self {
        Self { warmup: steps, ..self }
    }

    /// The rate for this step.
    pub fn rate_at(&self, step: u64) -> f64 {
        match (step.checked_sub(self.warmup), self.decay) {
            (None, _) => self.rate * ((step + 1) as f64 / self.warmup as f64),
            (Some(step), Decay::Steps { every, factor }) => {
                self.rate * factor.powf(step.checked_div(every).unwrap_or(0) as f64)
            }
            (Some(step), Decay::Cosine { last, steps }) if step >= steps => last,
            (Some(step), Decay::Cosine { last, steps }) => {
                // Counted from the nearer end, it starts at exactly `rate`, and rounding takes it beyond neither.
                let (cosine, half) = ((PI * step as f64 / steps as f64).cos(), (self.rate - last) / 2.0);
                if cosine > 0.0 { self.rate - half * (1.0 - cosine) } else { last + half * (1.0 + cosine) }
            }
        }
    }
}
