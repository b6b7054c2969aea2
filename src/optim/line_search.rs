//! How far to go along a direction of descent (Nocedal and Wright, algorithms 3.5 and 3.6).
//!
//! Where a change in the loss is below its rounding error, it is estimated from the slopes (Hager and Zhang, 2005). So
//! a step that is too short to change the loss is lengthened, and not mistaken for convergence.
use crate::error::{Error, Result};

/// The constant c1 of the sufficient decrease (Armijo) condition.
const DECREASE: f64 = 1e-4;
/// The constant c2 of the curvature condition.
const CURVATURE: f64 = 0.9;
const MAX_TRIALS: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Trial {
    pub(super) step: f64,
    pub(super) loss: f64,
    pub(super) slope: f64,
}

/// The smallest changes that survive rounding.
#[derive(Clone, Copy)]
pub(super) struct Resolution {
    /// A change of the loss up to this.
    pub(super) loss: f64,
    /// A step up to this, which moves no parameter.
    pub(super) step: f64,
}

impl Resolution {
    /// By how much the loss rises from `a` to `b`.
    fn rise(self, a: Trial, b: Trial) -> f64 {
        match b.loss - a.loss {
            hidden if hidden.abs() <= self.loss => (a.slope + b.slope) / 2.0 * (b.step - a.step),
            measured => measured,
        }
    }

    /// The minimum of the cubic through both, kept away from either end. Without one, it is the middle.
    fn between(self, a: Trial, b: Trial) -> f64 {
        let width = b.step - a.step;
        let sum = a.slope + b.slope - 3.0 * self.rise(a, b) / width;
        let root = (sum * sum - a.slope * b.slope).sqrt().copysign(width);
        let share = 1.0 - (b.slope + root - sum) / (b.slope - a.slope + 2.0 * root);
        a.step + width * if share.is_finite() { share.clamp(0.1, 0.9) } else { 0.5 }
    }
}

pub(super) struct Search<Found> {
    /// What `evaluate` gave at a step that meets the strong Wolfe conditions, or else at the best step that lowered the
    /// loss.
    pub(super) found: Option<Found>,
    pub(super) meets_conditions: bool,
    /// How far the loss rose although its slope stayed steeply negative, which suggests a wrong gradient. It is
    /// infinite if the loss was not finite, and 0 if the slope levelled off.
    pub(super) contradiction: f64,
}

/// Searches from `start`, whose step is 0.
pub(super) fn strong_wolfe<Found>(
    op: &'static str,
    start: Trial,
    resolution: Resolution,
    mut evaluate: impl FnMut(f64) -> Result<(Trial, Found)>,
) -> Result<Search<Found>> {
    // Once there is an `other`, a good step lies between it and the `best`.
    let (mut best, mut other, mut found) = (start, None, None);
    let (mut highest, mut has_levelled) = (start.loss, false);
    for _ in 0..if start.slope < 0.0 { MAX_TRIALS } else { 0 } {
        if other.is_some_and(|other: Trial| (other.step - best.step).abs() <= resolution.step) {
            break;
        }
        let step = other.map_or((4.0 * best.step).max(1.0), |other| resolution.between(best, other));
        let (trial, there) = evaluate(step)?;
        let is_finite = trial.loss.is_finite() && trial.slope.is_finite();
        highest = if is_finite { highest.max(trial.loss) } else { f64::INFINITY };
        has_levelled |= is_finite && trial.slope >= CURVATURE * start.slope;
        let is_lower =
            resolution.rise(best, trial) < 0.0 && resolution.rise(start, trial) <= DECREASE * step * start.slope;
        if !(is_finite && is_lower) {
            other = Some(trial);
            continue;
        }
        if trial.slope.abs() <= -CURVATURE * start.slope {
            return Ok(Search { found: Some(there), meets_conditions: true, contradiction: 0.0 });
        }
        if trial.slope * (trial.step - best.step) > 0.0 {
            other = Some(best);
        }
        (best, found) = (trial, Some(there));
    }
    if found.is_some() && other.is_none() {
        let reason = format!("the loss falls to {:.1e} and on in one direction, so it may have no minimum", best.loss);
        return Err(Error::not_converged(op, reason));
    }
    Ok(Search { found, meets_conditions: false, contradiction: if has_levelled { 0.0 } else { highest - start.loss } })
}
