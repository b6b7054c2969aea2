//! The matrix exponential, by scaling and squaring.
//!
//! A large entry forces many halvings, after which `1 + x` rounds a small entry of the diagonal away. So the diagonal
//! is also carried as its distance from 1. The series is Taylor's, since the pivoting of a Padé approximant's solve
//! would mix small entries with large ones.
use super::batch::Batch;
use super::steps::{column_sums, finite_matrices, formula, identity, largest, product};
use crate::autodiff::{
    Arg, Backward, Batch as Samples, Because, Call, Elementwise, Form, Op, Saves, Spec, Value, apply,
};
use crate::device::{Array, Device, ReduceOp};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::dims::AxisSet;
use crate::shape::{Shape, Square};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "matrix_exp";
/// The last power of the series. Up to a norm of 1, the series and its derivative are then exact to `f64`.
const DEGREE: usize = 20;

/// `exp(a) - 1`, four terms at a time (Paterson and Stockmeyer, 1973).
fn series(a: &Value) -> Result<Value> {
    let second = product(OP, [a, a])?;
    let (third, fourth) = (product(OP, [&second, a])?, product(OP, [&second, &second])?);
    let weight = |power: usize| (1..=power).map(|k| k as f64).product::<f64>().recip();
    let four_terms = |after: usize, rest: Arg| {
        let sum = expr!(|rest, first, second, third, fourth, a, b, c, d| {
            rest + fourth * d + third * c + second * b + first * a
        });
        let powers = [rest, a.into(), (&second).into(), (&third).into(), (&fourth).into()];
        let weights = (1..=4).map(|power| Arg::from(weight(after + power)));
        Elementwise::new(OP, sum, Kind::F64).run(&mut powers.into_iter().chain(weights).collect::<Vec<_>>())
    };
    (0..DEGREE - 4).step_by(4).rev().try_fold(four_terms(DEGREE - 4, 0.0.into())?, |sum, after| {
        four_terms(after, (&product(OP, [&fourth, &sum])?).into())
    })
}

/// The square of `power`, and its diagonal less 1 as a row, given that `excess` of `power`.
fn squared([power, excess]: &[Value; 2], on_diagonal: &Value) -> Result<[Value; 2]> {
    let terms = expr!(|x, mirrored, excess, on| on.equal(1).choose(excess * (x + 1.0), x * mirrored));
    let excess = column_sums(OP, terms, [power, &power.t(), excess, on_diagonal])?;
    // Near 1, `excess + 1` is more accurate than the diagonal element itself.
    let square = expr!(|x, excess, on| (on.equal(1) & excess.abs().less(0.5)).choose(excess + 1.0, x));
    Ok([formula(OP, square, [&product(OP, [power, power])?, &excess, on_diagonal])?, excess])
}

/// The exponential of constant `f64` matrices.
fn scale_and_square(a: &Value) -> Result<Value> {
    if a.is_empty() {
        return Ok(a.clone());
    }
    // Each matrix is halved as often as its own norm needs. The norm is scaled down first, so that it cannot overflow.
    let sizes = Elementwise::new(OP, expr!(|x| x.abs() * 0.5f64.powi(32)), Kind::F64);
    let sums = sizes.summed(&[a.into()], AxisSet::one(a.rank() - 2))?;
    let norms = sums.array(Because::Discrete).reduced(OP, AxisSet::one(a.rank() - 1), ReduceOp::Max, Kind::F64)?;
    let halvings = norms.to_vec::<f64>(OP)?.into_iter().map(|norm| (norm.log2() + 32.0).ceil().max(0.0));
    let halvings: Vec<_> = halvings.collect();
    let each = |numbers: Vec<f64>| Array::from_vec(OP, a.backend(), norms.dims(), numbers).map(Value::from);

    let factors = each(halvings.iter().map(|&count| (-count).exp2()).collect())?;
    let first = series(&formula(OP, expr!(|x, factor| x * factor), [a, &factors])?)?;
    let on_diagonal = identity(OP, a, Batch::of(OP, a)?.rows)?;
    let mut state = [
        formula(OP, expr!(|x, on| x + on), [&first, &on_diagonal])?,
        column_sums(OP, expr!(|x, on| x * on), [&first, &on_diagonal])?,
    ];
    let (most, halvings) = (halvings.iter().copied().fold(0.0, f64::max), each(halvings)?);
    for done in 0..most as usize {
        let [square, excess] = squared(&state, &on_diagonal)?;
        let choose = Elementwise::new(
            OP,
            expr!(|square, old, halvings, done| halvings.greater(done).choose(square, old)),
            Kind::F64,
        );
        let args = &mut [(&square).into(), (&state[0]).into(), (&halvings).into(), (done as f64).into()];
        state = [choose.run(args)?, excess];
    }
    let [power, _] = state;
    Ok(power)
}

/// The exponential of finite `f64` matrices. The number of squarings depends on their values, so it must be an op with
/// a kernel.
#[derive(Debug, PartialEq)]
struct Exponential;

impl Op for Exponential {
    fn name(&self) -> &'static str {
        OP
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([scale_and_square(&call.operand(0).detached(Because::OpHasRule))?.into_array(Because::OpHasRule)]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0)
    }

    /// The upper right block of the exponential of `[[a^T, gradient], [0, a^T]]` (Mathias, 1996).
    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (a, rank) = (pass.operand(0).t(), gradient.rank());
        // The block is linear in the gradient, whose size must not add to the halvings. Its NaN returns with the unit.
        let size = largest(OP, &gradient, [rank - 2, rank - 1].into_iter().collect())?;
        let unit = formula(OP, expr!(|size| size.equal(0).choose(1, size)), [&size])?;
        let corner = formula(OP, expr!(|x, unit| unit.is_finite().choose(x / unit, 0)), [&gradient, &unit])?;
        let upper = Value::concat(OP, &[&a, &corner], -1)?;
        let lower = Value::concat(OP, &[&a.full_like(OP, 0)?, &a], -1)?;
        let (whole, n) = (apply(Self, [&Value::concat(OP, &[&upper, &lower], -2)?])?, a.dims()[rank - 1]);
        let block = whole.narrowed(OP, rank - 2, 0, n).narrowed(OP, rank - 1, n, n);
        pass.give(0, formula(OP, expr!(|x, unit| x * unit), [&block, &unit])?)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self)
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn matrix_exp(a: &Value) -> Result<Value> {
    Batch::of_squares(OP, a)?;
    apply(Exponential, [&finite_matrices(OP, &a.cast(OP, Kind::F64)?)?])?.cast(OP, a.kind())
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// `1 + a + a^2 / 2! + ..` of each matrix `a`.
        #[doc = example!("assert_eq!(dev.tensor([[0.0, 2.0], [0.0, 0.0]]).matrix_exp().array(), [[1.0, 2.0], [0.0, 1.0]]);")]
        fn matrix_exp | try_matrix_exp(&self) -> Self where [S: Square, E: Float] {
            matrix_exp(&self.value)
        }
    }
}
