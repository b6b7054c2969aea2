//! Which eigenvalues or singular values are equal up to rounding. Their vectors are then not unique.
//!
//! Each value is judged by its own error, so small values stay distinct beside a large one.
use super::spectral_gradient::Factors;
use super::steps::{column_sums, formula, largest, positions, product};
use crate::autodiff::{Backward, Batch, Because, Call, Op, Saves, Spec, Value, apply_in};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::dims::AxisSet;

/// Two derivatives of the loss count as equal within this relative tolerance.
const ALIKE: f64 = 1e-3;

/// How far the values of a decomposition can be trusted. All are constant rows, `[.., 1, k]`.
pub(super) struct Uncertainty {
    op: &'static str,
    values: Value,
    /// The error of the decomposition, and that of rounding a value to the user's type.
    error: Value,
    /// How far the rounding of the matrix's elements in the user's type can have moved a value.
    drift: Value,
    /// Singular values cannot fall below 0, so they have a kink there.
    has_kink: bool,
    epsilon: f64,
}

impl Uncertainty {
    /// For the `factors` of `a`, in a user's type whose relative rounding error is `epsilon`.
    pub(super) fn new(op: &'static str, a: &Value, factors: &Factors, epsilon: f64) -> Result<Self> {
        let a = a.detached(Because::Discrete);
        let Factors { u, values, v, is_symmetric } = factors.detached(Because::Discrete);
        // The Rayleigh quotient `u^T a v` is far more accurate than the value, but for the rounding of its own sum.
        let quotients = column_sums(op, expr!(|u, image| u * image), [&u, &product(op, [&a, &v])?])?;
        let roundings = formula(op, expr!(|a| a.abs() * f64::EPSILON), [&a])?;
        let roundings = product(op, [&roundings, &formula(op, expr!(|v| v.abs()), [&v])?])?;
        let noise = column_sums(op, expr!(|u, rounding| u.abs() * rounding), [&u, &roundings])?;
        let share = values.scalar(op, epsilon)?;
        let error = expr!(|value, quotient, noise, share| {
            ((quotient - value).abs() + noise) * 8.0 + value.abs() * (share * 4.0)
        });
        let error = formula(op, error, [&values, &quotients, &noise, &share])?;
        let drift = formula(op, expr!(|noise, share| noise * (share * (16.0 / f64::EPSILON))), [&noise, &share])?;
        Ok(Self { op, values, error, drift, has_kink: !is_symmetric, epsilon })
    }

    /// The values that are equal within their errors.
    pub(super) fn ties(&self) -> Result<Ties> {
        self.ties_for_slopes(&self.values.full_like(self.op, 0)?)
    }

    /// [`ties`](Self::ties), and also neighbours within their drift whose `slopes` are alike and not 0. A second
    /// derivative would divide the difference of those slopes, which is mostly rounding, by that of the values.
    pub(super) fn ties_for_slopes(&self, slopes: &Value) -> Result<Ties> {
        let Self { op, values, error, drift, .. } = self;
        let col = positions(op, values, values.dims()[values.rank() - 1])?;
        let row = col.t();
        let starts_group = expr!(|value, before, error, its_error, drift, its_drift, slope, its_slope, row, col| {
            let excess = (value - before).abs() - (error + its_error);
            let are_alike = (slope - its_slope).abs().less((slope.abs() + its_slope.abs()) * ALIKE);
            let is_tied = excess.less_equal(0) | (are_alike & excess.less_equal(drift + its_drift));
            (col.equal(row + 1.0) & !is_tied).choose(1, 0)
        });
        let pairs = [values, &values.t(), error, &error.t(), drift, &drift.t(), slopes, &slopes.t(), &row, &col];
        let starts = column_sums(op, starts_group, pairs)?.t();
        let group =
            column_sums(op, expr!(|start, row, col| row.less_equal(col).choose(start, 0)), [&starts, &row, &col])?;
        let same = formula(op, expr!(|own, other| own.equal(other).choose(1, 0)), [&group, &group.t()])?;
        if !self.has_kink {
            return Ok(Ties { zero: values.full_like(op, 0)?, same });
        }
        let zeros = expr!(|same, value, error| value.less_equal(error).choose(same, 0));
        let zeros = column_sums(op, zeros, [&same, &values.t(), &error.t()])?;
        Ok(Ties { zero: formula(op, expr!(|count| count.minimum(1)), [&zeros])?, same })
    }

    /// A row with NaN where the loss has a kink, and else 0: its `slopes` differ between tied values, or are not 0 at a
    /// singular value of 0.
    pub(super) fn kinks(&self, ties: &Ties, slopes: &Value) -> Result<Value> {
        let (Self { op, values, error, .. }, slopes) = (self, slopes.detached(Because::Discrete));
        let top = largest(op, &slopes, AxisSet::one(slopes.rank() - 1))?;
        // At a minimum of a smooth loss the slopes are all rounding, which is that of the values times its curvature.
        let curvature = values.scalar(op, self.epsilon.sqrt().recip())?;
        let kinks = expr!(|same, zero, value, other, error, its_error, slope, its_slope, top, curvature| {
            let allowed = |other: _| top * ALIKE + value.equal(other).choose(0, (error + its_error) * curvature);
            let differs = (slope - its_slope).abs().greater(allowed(other));
            let is_steep = zero.equal(1) & slope.abs().greater(allowed(value.constant(0)));
            (same.equal(1) & (differs | is_steep)).choose(f64::NAN, 0)
        });
        let Ties { same, zero } = ties;
        column_sums(
            op,
            kinks,
            [same, zero, values, &values.t(), error, &error.t(), &slopes, &slopes.t(), &top, &curvature],
        )
    }
}

/// Groups of equal values, as constant masks of 0 and 1.
pub(super) struct Ties {
    /// `[.., k, k]`: whether two values are in one group. Its diagonal is ones.
    pub(super) same: Value,
    /// `[.., 1, k]`: whether a singular value is 0.
    pub(super) zero: Value,
}

impl Ties {
    /// `[.., 1, k]`: whether the vectors of a value are not unique.
    pub(super) fn ambiguous(&self, op: &'static str) -> Result<Value> {
        let counts = column_sums(op, expr!(|same| same), [&self.same])?;
        formula(op, expr!(|count, zero| count.greater(1).choose(1, zero)), [&counts, &self.zero])
    }

    /// The mean of a `row` over each group, and 0 for singular values of 0.
    pub(super) fn means(&self, op: &'static str, row: &Value) -> Result<Value> {
        let (sums, counts) = (product(op, [row, &self.same])?, column_sums(op, expr!(|same| same), [&self.same])?);
        formula(op, expr!(|sum, count, zero| zero.equal(1).choose(0, sum / count)), [&sums, &counts, &self.zero])
    }

    /// Has the values of `row`, but the derivatives of its [`means`](Self::means).
    pub(super) fn moving_together(&self, op: &'static str, row: &Value) -> Result<Value> {
        let means = self.means(op, row)?;
        formula(
            op,
            expr!(|own, mean, fixed| own + (mean - fixed)),
            [&row.detached(Because::Reattached), &means, &means.detached(Because::Reattached)],
        )
    }
}

/// A row with NaN where a `gradient` of the vectors is not 0 in an `ambiguous` column, and else 0.
pub(super) fn misuses(op: &'static str, gradient: &Value, ambiguous: &Value) -> Result<Value> {
    column_sums(op, expr!(|x| x), [&apply_in(op, Undefined { is_tangent: false }, [gradient, ambiguous])?])
}

/// Stands for a linear map whose slope is undefined in the columns that its second operand flags, and 0 in the others.
#[derive(Debug)]
struct Undefined {
    /// A gradient of 0 shows that the loss ignores a vector, but no change of the matrix gives that vector a tangent.
    is_tangent: bool,
}

impl Op for Undefined {
    fn name(&self) -> &'static str {
        "undefined"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let undefined = match self.is_tangent {
            true => expr!(|_x, flag| flag.equal(1).choose(f64::NAN, 0)),
            false => expr!(|x, flag| (flag.equal(1) & x.not_equal(0)).choose(f64::NAN, 0)),
        };
        Ok(Some([formula(call.name, undefined, [call.operand(0), call.operand(1)])?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, apply_in(pass.name, Self { is_tangent: !self.is_tangent }, [&gradient, &pass.operand(1)])?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { ..*self })
    }
}
