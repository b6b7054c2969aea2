//! The first and second derivatives of a determinant.
//!
//! The usual `det(a) a^-T` fails at a singular matrix, and its own derivative cancels near one. In the bases of the
//! singular vectors a determinant is a plain product, whose derivatives need no division.
use super::batch::{Batch, zeros};
use super::lu::Factored;
use super::steps::{formula, identity, largest, per_matrix, product};
use super::svd::decomposed;
use super::unbounded::Unbounded;
use crate::autodiff::{
    Backward, Batch as Samples, Because, Call, Elementwise, Form, Op, Saves, Spec, Value, Variables, apply_in,
};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::unless_flagged;
use crate::shape::dims::AxisSet;

/// The gradient of the determinant of each matrix.
pub(super) fn cofactors(op: &'static str, a: &Value) -> Result<Value> {
    apply_in(op, Cofactors, [&a.cast(op, Kind::F64)?])?.cast(op, a.kind())
}

/// The determinants of `f64` matrices, shaped to broadcast against them.
fn determinants(op: &'static str, factored: &Factored) -> Result<Value> {
    per_matrix(op, &factored.det(Kind::F64)?)
}

/// Constant matrices on the host, as `sign * u diag(values) vt`, where `u` and `vt` have one determinant.
struct Diagonalized {
    u: Value,
    values: Vec<f64>,
    vt: Value,
    sign: Value,
    batch: Batch,
}

impl Diagonalized {
    fn new(op: &'static str, a: &Value) -> Result<Self> {
        let [u, values, vt] = decomposed(op, a)?;
        let rotation = determinants(op, &Factored::new(op, &product(op, [&u, &vt])?)?)?;
        let sign = formula(op, expr!(|x| x.sign()), [&rotation])?;
        Ok(Self { u, values: values.array(Because::OpHasRule).to_vec(op)?, vt, sign, batch: Batch::of(op, a)? })
    }

    /// At `[i, j]`, the product of all singular values but those two, or but that one on the diagonal.
    fn products_of_others(&self) -> Result<Value> {
        let (Batch { op, rows: n, .. }, backend) = (self.batch, self.u.backend());
        let mut all = zeros(op, backend, self.u.spec())?;
        let one = Unbounded::from(1.0);
        let new_scratch = || Ok(vec![one; n]);
        self.batch.each::<f64, _, 1>([&mut all], new_scratch, |number, [all], after| {
            for (i, row) in all.chunks_exact_mut(n).enumerate() {
                let value = |j: usize| if j == i { one } else { Unbounded::from(self.values[number * n + j]) };
                (1..n).rev().for_each(|j| after[j - 1] = after[j] * value(j));
                let mut before = one;
                for (j, product) in row.iter_mut().enumerate() {
                    *product = (before * after[j]).into();
                    before = before * value(j);
                }
            }
            Ok(())
        })?;
        Ok(all.into())
    }

    /// From the bases of the singular vectors back to those of the matrices.
    fn restored(&self, x: &Value) -> Result<Value> {
        let op = self.batch.op;
        formula(op, expr!(|x, sign| x * sign), [&product(op, [&self.u, x, &self.vt])?, &self.sign])
    }
}

#[derive(Debug, PartialEq)]
struct Cofactors;

impl Op for Cofactors {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "cofactors"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (op, a) = (call.name, &call.operand(0).detached(Because::OpHasRule));
        let factored = Factored::new(op, a)?;
        let whole = determinants(op, &factored)?;
        // However ill-conditioned a matrix is, the errors of the two factors cancel, as they come from one
        // factorization.
        if whole.array(Because::OpHasRule).to_vec::<f64>(op)?.iter().all(|x| x.is_normal()) {
            let all = formula(op, expr!(|inverse, whole| inverse * whole), [&factored.inverse(op)?.t(), &whole])?;
            // The inverse may overflow where the cofactors do not.
            if all.is_known_within(op, f64::MIN..=f64::MAX)? {
                return Ok(Some([all.into_array(Because::OpHasRule)]));
            }
        }
        let parts = Diagonalized::new(op, a)?;
        let on_diagonal = identity(op, a, parts.batch.rows)?;
        let products = parts.products_of_others()?;
        let diagonal = formula(op, expr!(|others, on| on.equal(1).choose(others, 0)), [&products, &on_diagonal])?;
        Ok(Some([parts.restored(&diagonal)?.into_array(Because::OpHasRule)]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, apply_in(pass.name, Curvature, [&pass.operand(0), &gradient])?)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self)
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

/// The Hessian of the determinant at the first operand, times the second.
#[derive(Debug)]
struct Curvature;

impl Op for Curvature {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "det_curvature"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (op, parts) = (call.name, Diagonalized::new(call.name, &call.operand(0).detached(Because::OpHasRule))?);
        let direction = product(op, [&parts.u.t(), &call.operand(1).detached(Because::OpHasRule), &parts.vt.t()])?;
        let (on_diagonal, last) = (identity(op, &direction, parts.batch.rows)?, AxisSet::one(direction.rank() - 1));
        let products = parts.products_of_others()?;
        let others = formula(op, expr!(|others, on| on.equal(1).choose(0, others)), [&products, &on_diagonal])?;
        let diagonal = Elementwise::new(op, expr!(|x, on| on.equal(1).choose(x, 0)), Kind::F64);
        let sums = product(op, [&others, &diagonal.summed(&[(&direction).into(), (&on_diagonal).into()], last)?])?;
        let curvature = expr!(|others, mirrored, sum, on| on.equal(1).choose(sum, -others * mirrored));
        let curvature = formula(op, curvature, [&others, &direction.t(), &sums, &on_diagonal])?;
        Ok(Some([parts.restored(&curvature)?.into_array(Because::OpHasRule)]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).operand(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, a, direction) = (pass.name, pass.operand(0), pass.operand(1));
        if pass.wants(1) {
            pass.give(1, apply_in(op, Self, [&a, &gradient])?)?;
        }
        if !pass.wants(0) {
            return Ok(());
        }
        // The third derivative does go through the inverse.
        let ([_, values, _], batch) = (decomposed(op, &a.detached(Because::Discrete))?, Batch::of(op, &a)?);
        let top = largest(op, &values, AxisSet::one(batch.axes.len()))?;
        let is_small =
            Elementwise::mask(op, expr!(|value, top| value.less_equal(top * 1e-5).0), Kind::F64).of([&values, &top])?;
        let a = unless_flagged(op, &a, &is_small, |op, _| Error::NoDerivative {
            op,
            reason: "above the second, it would lose its digits near a singular matrix",
        })?;
        let variables = Variables::new(op, &[a]);
        let factored = Factored::new(op, &variables.values[0])?;
        let inverse = factored.inverse(op)?.t();
        let axes = [batch.axes.len(), batch.axes.len() + 1].into_iter().collect();
        let trace = Elementwise::new(op, expr!(|a, b| a * b), Kind::F64)
            .summed(&[(&inverse).into(), (&direction).into()], axes)?;
        let (sandwich, whole) = (product(op, [&inverse, &direction.t(), &inverse])?, determinants(op, &factored)?);
        let curvature = expr!(|inverse, trace, sandwich, whole| (inverse * trace - sandwich) * whole);
        let curvature = formula(op, curvature, [&inverse, &trace, &sandwich, &whole])?;
        pass.give(0, variables.gradient(&curvature, Some(&gradient), pass.options.create_graph)?.remove(0))
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self)
    }
}
