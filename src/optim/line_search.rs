//! How far to go along a direction of descent (Nocedal and Wright, algorithms 3.5 and 3.6).
use crate::error::{Error, Result};

/// The share of the slope's promise that a step must keep.
const DECREASE: f64 = 1e-4;
/// The share of the slope that may be left.
const CURVATURE: f64 = 0.9;
const MAX_TRIALS: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Trial {
    pub(super) step: f64,
    pub(super) loss: f64,
    pub(super) slope: f64,
}

/// The minimum of the cubic through both, kept away from either end. Without one, it is the middle.
fn between(a: Trial, b: Trial) -> f64 {
    let width = b.step - a.step;
    let sum = a.slope + b.slope - 3.0 * (b.loss - a.loss) / width;
    let root = (sum * sum - a.slope * b.slope).sqrt().copysign(width);
    let share = 1.0 - (b.slope + root - sum) / (b.slope - a.slope + 2.0 * root);
    a.step + width * if share.is_finite() { share.clamp(0.1, 0.9) } else { 0.5 }
}

/// What `evaluate` gave at a step that meets the strong Wolfe conditions, or else at the best step that lowered the
/// loss. Rounding hides a change of the loss below `resolution`.
pub(super) fn strong_wolfe<Found>(
    op: &'static str,
    loss: f64,
    slope: f64,
    resolution: f64,
    mut evaluate: impl FnMut(f64) -> Result<(Trial, Found)>,
) -> Result<Option<Found>> {
    // Once there is an `other`, a good step lies between it and the `best`.
    let (mut best, mut other, mut found) = (Trial { step: 0.0, loss, slope }, None, None);
    for _ in 0..if slope < 0.0 { MAX_TRIALS } else { 0 } {
        if other.is_some_and(|other: Trial| (slope * (other.step - best.step)).abs() <= resolution) {
            break;
        }
        let (trial, there) = evaluate(other.map_or((4.0 * best.step).max(1.0), |other| between(best, other)))?;
        let is_finite = trial.loss.is_finite() && trial.slope.is_finite();
        if !is_finite || trial.loss >= best.loss || trial.loss > loss + DECREASE * trial.step * slope {
            other = Some(trial);
            continue;
        }
        if trial.slope.abs() <= -CURVATURE * slope {
            return Ok(Some(there));
        }
        if trial.slope * (trial.step - best.step) > 0.0 {
            other = Some(best);
        }
        (best, found) = (trial, Some(there));
    }
    if found.is_some() && other.is_none() {
        let reason = format!("the loss falls to {:.1e} and on in one direction, so it may have no minimum", best.loss);
        return Err(Error::NotConverged { op, index: Vec::new(), reason });
    }
    Ok(found)
}
