//! The gradient rule of `eigh` and `svd`.
//!
//! Where values are equal, a loss has a derivative only if it is symmetric in them and does not use their vectors. Any
//! other gets NaN. The usual rule gives the first derivative of such a loss, but its own derivative is 0 / 0, so a
//! recorded pass adds the limit (Lewis and Sendov, 2001).
use super::steps::{column_sums, formula, identity, positions, product};
use super::ties::{Ties, Uncertainty, misuses};
use crate::autodiff::{Backward, Batch, Because, Call, Op, Saves, Spec, Value};
use crate::device::Array;
use crate::error::{Error, Result};
use crate::kernel::{UnaryOp, Var, expr};
use crate::ops::gradient_by_result;

/// `u diag(values) v^T`, for `f64` matrices that are not wide.
pub(super) struct Factors {
    pub(super) u: Value,
    /// A row, `[.., 1, k]`.
    pub(super) values: Value,
    pub(super) v: Value,
    /// Whether these are eigenvalues. Then `v` is `u`, and has no gradient of its own.
    pub(super) is_symmetric: bool,
}

impl Factors {
    pub(super) fn detached(&self, why: Because) -> Self {
        Self { u: self.u.detached(why), values: self.values.detached(why), v: self.v.detached(why), ..*self }
    }

    fn len(&self) -> usize {
        self.values.dims()[self.values.rank() - 1]
    }

    fn is_tall(&self) -> bool {
        self.u.dims()[self.u.rank() - 2] > self.len()
    }

    /// The gradient of the matrix, times `v`, from the gradients of the vectors. Rotations among the vectors of equal
    /// values are left out.
    fn through_vectors(&self, op: &'static str, ties: &Ties, [of_u, of_v]: &[Value; 2]) -> Result<Value> {
        let (Self { u, values, v, .. }, Ties { same, zero }) = (self, ties);
        let left = product(op, [&u.t(), of_u])?;
        if self.is_symmetric {
            let turns = expr!(|left, mirrored, own, other, same| {
                same.equal(1).choose(0, (left - mirrored) * 0.5 / (own - other))
            });
            return product(op, [u, &formula(op, turns, [&left, &left.t(), values, &values.t(), same])?]);
        }
        // Dividing by differences and sums of the values separately avoids their squares, which could overflow.
        let right = product(op, [&v.t(), of_v])?;
        let turns = expr!(|left, left_mirrored, right, right_mirrored, own, other, same, zero| {
            let (left, right) = ((left - left_mirrored) * 0.5, (right - right_mirrored) * 0.5);
            same.equal(1).choose(0, (left + right) / (own - other))
                + (same * zero).equal(1).choose(0, (left - right) / (own + other))
        });
        let turns = formula(op, turns, [&left, &left.t(), &right, &right.t(), values, &values.t(), same, zero])?;
        let turned = product(op, [u, &turns])?;
        if !self.is_tall() {
            return Ok(turned);
        }
        // The vectors of the longer side can also leave their span.
        let sum = expr!(|turned, of_u, kept, value, zero| turned + zero.equal(1).choose(0, (of_u - kept) / value));
        formula(op, sum, [&turned, of_u, &product(op, [u, &left])?, values, zero])
    }

    /// The gradient of the matrix, times `v`, from the gradients of the vectors and the `slopes` in the values.
    fn through_all(&self, op: &'static str, ties: &Ties, slopes: &Value, of_vectors: &[Value; 2]) -> Result<Value> {
        let turned = self.through_vectors(op, ties, of_vectors)?;
        formula(op, expr!(|turned, u, slope| turned + u * slope), [&turned, &self.u, slopes])
    }
}

/// The gradient of the matrices `a`, which the op of `pass` took apart into `factors`. Its results are those of
/// `eigh` or of `svd`, in their order. The user's type has the relative rounding error `epsilon`.
pub(super) fn gradient(
    pass: &Backward,
    a: &Value,
    factors: &Factors,
    of_values: &Value,
    of_vectors: [Value; 2],
    epsilon: f64,
) -> Result<Value> {
    let (op, slopes) = (pass.name, of_values.unsqueeze(pass.name, -2)?);
    let uncertainty = Uncertainty::new(op, a, factors, epsilon)?;
    let mut ties = uncertainty.ties()?;
    let kinks = uncertainty.kinks(&ties, &slopes)?;
    let sides = &of_vectors[..if factors.is_symmetric { 1 } else { 2 }];
    if pass.options.create_graph {
        let unless_used = |slopes: Value, gradient: &Value| {
            let used = column_sums(op, expr!(|x| x.abs()), [&gradient.detached(Because::Discrete)])?;
            formula(op, expr!(|slope, used| used.equal(0).choose(slope, 0)), [&slopes, &used])
        };
        ties = uncertainty.ties_for_slopes(&sides.iter().try_fold(slopes.detached(Because::Discrete), unless_used)?)?;
    }
    let ambiguous = ties.ambiguous(op)?;
    let flaws = sides.iter().try_fold(kinks, |flaws, gradient| sum(op, &flaws, &misuses(op, gradient, &ambiguous)?))?;
    if !pass.options.create_graph || ambiguous.is_known_within(op, 0.0..=0.0)? {
        let share = factors.through_all(op, &ties, &sum(op, &slopes, &flaws)?, &of_vectors)?;
        return product(op, [&share, &factors.v.t()]);
    }

    // A change of `a` moves each group as a whole, which the usual rule follows, and splits it, which `Splitting` does.
    let splitting = Splitting::new(op, a, factors, &ties, &ambiguous)?;
    let together = Unsplit::factors(op, a, factors, &ties)?;
    let slopes = sum(op, &ties.moving_together(op, &slopes)?, &flaws)?;
    let share = together.through_all(op, &ties, &slopes, &splitting.corrected(op, &ties, of_vectors)?)?;
    let curvatures = curvatures(pass, &ties, of_values, factors.is_symmetric)?;
    let share = formula(
        op,
        expr!(|share, split, curvature| share + split * curvature),
        [&share, &splitting.whole, &curvatures],
    )?;
    product(op, [&share, &together.v.t()])
}

fn sum(op: &'static str, a: &Value, b: &Value) -> Result<Value> {
    formula(op, expr!(|a, b| a + b), [a, b])
}

/// For each group, the limit of `(slope[i] - slope[j]) / (value[i] - value[j])`, and for singular values of 0 that of
/// `slope / value`. It is the loss's second derivative along a direction that splits the group and keeps its mean.
fn curvatures(pass: &Backward, ties: &Ties, of_values: &Value, is_symmetric: bool) -> Result<Value> {
    let (op, len) = (pass.name, of_values.dims()[of_values.rank() - 1]);
    let ramp = formula(op, expr!(|at| at + 1.0), [&positions(op, of_values, len)?])?;
    let direction = formula(op, expr!(|ramp, mean| ramp - mean), [&ramp, &ties.means(op, &ramp)?])?;
    let values_and_last = if is_symmetric { [0, 1] } else { [1, 2] };
    let response = match gradient_by_result(pass, values_and_last, of_values, &direction.reshape(op, of_values.dims())?)
    {
        Ok(Some(response)) => response.reshape(op, direction.dims())?,
        Ok(None) => of_values.scalar(op, 0.0)?,
        // The first derivative does not need it.
        Err(Error::NoDerivative { .. }) => of_values.scalar(op, f64::NAN)?,
        Err(error) => return Err(error),
    };
    let along = |x: &Value| product(op, [&formula(op, expr!(|a, b| a * b), [&direction, x])?, &ties.same]);
    let ratio = expr!(|response, length| length.equal(0).choose(0, response / length));
    formula(op, ratio, [&along(&response)?, &along(&direction)?])
}

/// The identity at 0, whose second derivative is NaN: it marks a term that is right only to first order.
struct FirstOrder;

impl UnaryOp for FirstOrder {
    const NAME: &str = "first_order";

    fn formula<'g>(&self, x: Var<'g>) -> Var<'g> {
        x
    }

    fn derivative<'g>(&self, x: Var<'g>, _: Var<'g>) -> Var<'g> {
        // At 0 this is 1, and its slope is 0 / 0.
        x.square().sqrt() + 1.0
    }
}

/// The part of a change of the matrix that splits groups. Its values are 0, and only its derivatives count.
struct Splitting {
    fixed: Factors,
    /// `[.., k, k]`, in the bases of the vectors.
    within: Value,
    /// `[.., rows, k]`: the part outside the span of `u`, which raises singular values from 0.
    outside: Value,
    /// `u within + outside`.
    whole: Value,
}

impl Splitting {
    fn new(op: &'static str, a: &Value, factors: &Factors, ties: &Ties, ambiguous: &Value) -> Result<Self> {
        let fixed = factors.detached(Because::Reattached);
        let change =
            product(op, [&formula(op, expr!(|a, fixed| a - fixed), [a, &a.detached(Because::Reattached)])?, &fixed.v])?;
        let (inner, on_diagonal) = (product(op, [&fixed.u.t(), &change])?, identity(op, a, fixed.len())?);
        let shifts = ties.means(op, &column_sums(op, expr!(|x, on| x * on), [&inner, &on_diagonal])?)?;
        let within = expr!(|x, mirrored, shift, on_diagonal, same, zero, ambiguous| {
            let split = zero.equal(1).choose(x, (x + mirrored) * 0.5) - shift * on_diagonal;
            (same * ambiguous).equal(1).choose(split.apply(FirstOrder), 0)
        });
        let within =
            formula(op, within, [&inner, &inner.t(), &shifts, &on_diagonal, &ties.same, &ties.zero, ambiguous])?;
        let outside = expr!(|change, kept, zero| zero.equal(1).choose(change - kept, 0));
        let outside = formula(op, outside, [&change, &product(op, [&fixed.u, &inner])?, &ties.zero])?;
        let whole = sum(op, &product(op, [&fixed.u, &within])?, &outside)?;
        Ok(Self { fixed, within, outside, whole })
    }

    /// The rule for vectors solves a Sylvester equation as if the groups stayed whole. This moves the terms that it
    /// omits to the right side, which is the gradients of the vectors.
    fn corrected(&self, op: &'static str, ties: &Ties, [of_u, of_v]: [Value; 2]) -> Result<[Value; 2]> {
        let Factors { u, v, is_symmetric, .. } = &self.fixed;
        let solved = self.fixed.through_vectors(
            op,
            ties,
            &[of_u.detached(Because::Reattached), of_v.detached(Because::Reattached)],
        )?;
        let omitted = product(op, [&solved, &self.within.t()])?;
        if *is_symmetric {
            return Ok([formula(op, expr!(|of_u, omitted| of_u - omitted * 2.0), [&of_u, &omitted])?, of_v]);
        }
        let raised = product(op, [&self.outside, &product(op, [&solved.t(), u])?])?;
        let on_right = product(op, [v, &product(op, [&solved.t(), &self.whole])?])?;
        Ok([
            formula(op, expr!(|of_u, omitted, raised| of_u - omitted + raised), [&of_u, &omitted, &raised])?,
            formula(op, expr!(|of_v, omitted| of_v - omitted), [&of_v, &on_right])?,
        ])
    }
}

/// The vectors `u` and `v` again, as bases of their groups' spaces. Those have a derivative where single vectors have
/// none. Its operands are the matrices, `u`, `v`, the values, and the two fields of [`Ties`].
#[derive(Debug)]
struct Unsplit {
    is_symmetric: bool,
}

impl Unsplit {
    fn factors(op: &'static str, a: &Value, factors: &Factors, ties: &Ties) -> Result<Factors> {
        let (fixed, values) = (factors.detached(Because::Reattached), ties.moving_together(op, &factors.values)?);
        let operands = [a, &fixed.u, &fixed.v, &values, &ties.same, &ties.zero];
        let unsplit = Self { is_symmetric: fixed.is_symmetric };
        let vectors = Call::new(op, &mut operands.map(Into::into)).run(Self { ..unsplit })?;
        Ok(unsplit.assembled(vectors, values))
    }

    fn assembled(&self, [u, v]: [Value; 2], values: Value) -> Factors {
        Factors { v: if self.is_symmetric { u.clone() } else { v }, u, values, is_symmetric: self.is_symmetric }
    }
}

impl Op<2> for Unsplit {
    fn name(&self) -> &'static str {
        "subspaces"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        Ok([1, 2].map(|i| call.operand(i).spec()))
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        Ok(Some([1, 2].map(|i| call.array(i).clone())))
    }

    fn saves(&self, _: &Call) -> Saves {
        (3..6).fold(Saves::NOTHING.result(0).result(1), Saves::operand)
    }

    fn vjp(&self, pass: &mut Backward, of_vectors: [Value; 2]) -> Result<()> {
        let (op, factors) = (pass.name, self.assembled([pass.result(0), pass.result(1)], pass.operand(3)));
        let share = factors.through_vectors(op, &Ties { same: pass.operand(4), zero: pass.operand(5) }, &of_vectors)?;
        pass.give(0, product(op, [&share, &factors.v.t()])?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 2]>> {
        batch.run_leading(Self { ..*self })
    }
}
