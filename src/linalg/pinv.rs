//! The Moore-Penrose inverse. It has a gradient rule of its own, which holds where singular values are equal.
use super::Transposed;
use super::batch::Batch;
use super::steps::{column_sums, epsilon, formula, in_units, product};
use super::svd::decomposed;
use crate::autodiff::{Backward, Batch as Samples, Because, Call, Form, Op, Saves, Spec, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::{Matrices, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// The pseudo-inverse of `f64` matrices that are neither wide nor empty. Its second result, `[.., 1, 1]`, is 1 for a
/// matrix of full rank and else NaN: the smallest change can raise the rank, so the pseudo-inverse is not continuous
/// there.
#[derive(Debug, PartialEq)]
struct PseudoInverse {
    /// The relative rounding error of the user's type.
    epsilon: f64,
}

impl Op<2> for PseudoInverse {
    fn name(&self) -> &'static str {
        "pinv"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        let batch = Batch::of(call.name, call.operand(0))?;
        Ok([[batch.cols, batch.rows], [1, 1]].map(|sizes| batch.spec(&sizes, Kind::F64)))
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 2]>> {
        let (op, [u, values, vt]) = (call.name, decomposed(call.name, call.operand(0))?);
        let (row, last) = (values.unsqueeze(op, -2)?, values.rank());
        let (top, len) = (row.narrowed(op, last, 0, 1), row.dims()[last]);
        // Rounding the elements moves a value by less than epsilon times the Frobenius norm. The error of the
        // decomposition grows with the shorter side alone.
        let squares = column_sums(op, expr!(|value, top| (value / top).square()), [&row.t(), &top])?;
        let of_elements = row.scalar(op, 2.0 * self.epsilon)?;
        let of_steps = row.scalar(op, (len + 32) as f64 * f64::EPSILON)?;
        let inverse = expr!(|value, top, squares, of_elements, of_steps| {
            value.greater(top * (squares.sqrt() * of_elements).maximum(of_steps)).choose(value.recip(), 0)
        });
        let inverses = formula(op, inverse, [&row, &top, &squares, &of_elements, &of_steps])?;
        let of_least = inverses.narrowed(op, last, len - 1, 1);
        let scaled = formula(op, expr!(|v, inverse| v * inverse), [&vt.t(), &inverses])?;
        Ok(Some([
            product(op, [&scaled, &u.t()])?,
            formula(op, expr!(|x| x.equal(0).choose(f64::NAN, 1)), [&of_least])?,
        ]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).result(0).result(1)
    }

    /// `(1 - a p) g^T p p^T - p^T g p^T`, in an order that forms no square of the longer side.
    fn vjp(&self, pass: &mut Backward, [gradient, _]: [Value; 2]) -> Result<()> {
        let (op, a, p) = (pass.name, pass.operand(0), pass.result(0));
        let outward = product(op, [&gradient.t(), &product(op, [&p, &p.t()])?])?;
        let kept = product(op, [&a, &product(op, [&p, &outward])?])?;
        let within = product(op, [&p.t(), &product(op, [&gradient, &p.t()])?])?;
        let share = expr!(|outward, kept, within, exists| (outward - kept - within) * exists);
        pass.give(0, formula(op, share, [&outward, &kept, &within, &pass.result(1).detached(Because::Discrete)])?)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 2]>> {
        batch.run_leading(Self { ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn pinv(a: &Value) -> Result<Value> {
    let op = "pinv";
    let Batch { rows, cols, .. } = Batch::of(op, a)?;
    if a.is_empty() {
        return Ok(a.t());
    }
    if rows < cols {
        return Ok(pinv(&a.t())?.t());
    }
    let [scaled, unit] = in_units(op, &a.cast(op, Kind::F64)?, (a.rank() - 2..a.rank()).collect())?;
    let [inverse, _] = Call::new(op, &mut [(&scaled).into()]).run(PseudoInverse { epsilon: epsilon(a.kind()) })?;
    formula(op, expr!(|x, unit| x / unit), [&inverse, &unit])?.cast(op, a.kind())
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The pseudo-inverse of each matrix. A singular value counts as 0 if rounding can explain it: up to twice the
        /// type's epsilon times the Frobenius norm, or `f64::EPSILON` times the largest value times 32 more than the
        /// shorter side. If one does, there is no derivative, and the gradient is NaN.
        #[doc = example!("assert_eq!(dev.tensor([[2.0, 0.0], [0.0, 0.0]]).pinv().array(), [[0.5, 0.0], [0.0, 0.0]]);")]
        fn pinv | try_pinv(&self) -> Tensor<Transposed<S>, E, D, T> where [S: Matrices, E: Float] {
            pinv(&self.value)
        }
    }
}
