//! Where eigenvalues or singular values are equal, their vectors are not unique, and most derivatives do not exist.
//!
//! Those become NaN. A loss that leaves such vectors alone, and treats their values alike, keeps its gradient.
use super::steps::{formula, largest};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::{Elementwise, Value};
use crate::shape::dims::AxisSet;

/// Gradients of equal values count as alike within this share of the largest.
const ALIKE: f64 = 1e-3;

pub(super) struct Ties {
    op: &'static str,
    /// The values, as a column and as a row.
    pub(super) down: Value,
    pub(super) across: Value,
    /// `[.., 1, 1]`: a difference up to this is rounding.
    pub(super) noise: Value,
    /// `[.., 1, k]`: 1 where the loss depends on a vector.
    pub(super) used: Value,
}

impl Ties {
    /// For `values` of `[.., k]`, which are accurate to `epsilon`, and gradients with a column for each one's vectors.
    pub(super) fn new(op: &'static str, values: &Value, epsilon: f64, of_vectors: &[&Value]) -> Result<Self> {
        let (down, across, last) = (values.unsqueeze(op, -1)?, values.unsqueeze(op, -2)?, values.rank());
        let share = 8.0 * epsilon.max(across.dims()[last] as f64 * f64::EPSILON);
        let noise = Elementwise::new(op, expr!(|top, share| top * share), Kind::F64);
        let noise = noise.run(&mut [(&largest(op, &across, AxisSet::one(last))?).into(), share.into()])?;
        // A gradient with a history may be zero only by chance, as in the first pass of a `jvp`.
        let mut used = across.full_like(op, of_vectors.iter().any(|gradient| gradient.is_traced()).into())?;
        for gradient in of_vectors {
            used = formula(
                op,
                expr!(|used, size| size.equal(0).choose(used, 1)),
                [&used, &largest(op, gradient, AxisSet::one(last - 1))?],
            )?;
        }
        Ok(Self { op, down, across, noise, used })
    }

    /// At `[i, j]`, `1 / (values[j] + sign * values[i])`. It is 0 on the diagonal, and between equal ones that are
    /// unused.
    pub(super) fn inverse_gaps(&self, sign: f64, on_diagonal: &Value) -> Result<Value> {
        let inverse = expr!(|own, other, sign, noise, used, other_used, on_diagonal| {
            let is_tied = (own + sign * other).abs().less_equal(noise) | on_diagonal.equal(1);
            let is_harmless = on_diagonal.equal(1) | (used + other_used).equal(0);
            is_tied.choose(is_harmless.choose(0, f64::NAN), is_tied.choose(1, own + sign * other).recip())
        });
        let Self { op, down, across, noise, used } = self;
        let other_used = used.t();
        let args = &mut [
            across.into(),
            down.into(),
            sign.into(),
            noise.into(),
            used.into(),
            (&other_used).into(),
            on_diagonal.into(),
        ];
        Elementwise::new(op, inverse, Kind::F64).run(args)
    }

    /// The gradient of the values as a row, with NaN where equal values have different ones. With `kinked`, a value of
    /// 0 is a kink too, like that of `abs`.
    pub(super) fn checked(&self, of_values: &Value, kinked: bool, on_diagonal: &Value) -> Result<Value> {
        let (op, row) = (self.op, of_values.unsqueeze(self.op, -2)?);
        let [down, across, own] = [&self.down, &self.across, &row].map(Value::detached);
        let allowed =
            Elementwise::new(op, expr!(|top, share, is_traced| is_traced.equal(1).choose(-1, top * share)), Kind::F64);
        let top = largest(op, &own, AxisSet::one(own.rank() - 1))?;
        let allowed = allowed.run(&mut [(&top).into(), ALIKE.into(), f64::from(of_values.is_traced()).into()])?;
        let flaws = expr!(|value, other_value, own, other, noise, allowed, on_diagonal, kinked| {
            let is_tied = (value - other_value).abs().less_equal(noise) & on_diagonal.equal(0);
            let is_at_kink = kinked.equal(1) & value.less_equal(noise) & own.abs().greater(allowed);
            (is_at_kink | (is_tied & (own - other).abs().greater(allowed))).choose(f64::NAN, 0)
        });
        let other = own.t();
        let arrays = [&across, &down, &own, &other, &self.noise, &allowed, on_diagonal].map(Into::into);
        let args: Vec<_> = arrays.into_iter().chain([f64::from(kinked).into()]).collect();
        let flaws = Elementwise::new(op, flaws, Kind::F64).summed(&args, AxisSet::one(own.rank() - 2))?;
        formula(op, expr!(|gradient, flaw| gradient * (1.0 + flaw)), [&row, &flaws])
    }
}
