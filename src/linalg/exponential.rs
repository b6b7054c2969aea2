//! The matrix exponential, by scaling and squaring (Higham, 2005).
use super::batch::Batch;
use super::lu::Factored;
use super::steps::{finite_matrices, formula, identity, largest, product};
use crate::device::{Array, Device, ReduceOp};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::{Arg, Backward, Call, Elementwise, Op, Saves, Spec, Value, apply};
use crate::ops::{Batch as Samples, Form};
use crate::shape::dims::AxisSet;
use crate::shape::{Shape, Square};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "matrix_exp";
const DEGREE: usize = 13;
/// Up to this norm, the approximant and its derivative are exact to `f64` (Al-Mohy and Higham, 2009).
const LARGEST_NORM: f64 = 4.74;

/// Those of the numerator of the Padé approximant.
fn coefficients() -> [f64; DEGREE + 1] {
    let mut all = [1.0; DEGREE + 1];
    (1..=DEGREE).for_each(|k| all[k] = all[k - 1] * (DEGREE + 1 - k) as f64 / (k * (2 * DEGREE + 1 - k)) as f64);
    all
}

fn pade(a: &Value, size: usize) -> Result<Value> {
    let (ones, second, b) = (identity(OP, a, size)?, product(OP, [a, a])?, coefficients());
    let fourth = product(OP, [&second, &second])?;
    let sixth = product(OP, [&fourth, &second])?;
    let mixed = |first: Arg, weights: [f64; 4]| {
        let sum = expr!(|first, second, fourth, sixth, a, b, c, d| first * a + second * b + fourth * c + sixth * d);
        let powers = [first, (&second).into(), (&fourth).into(), (&sixth).into()];
        Elementwise::new(OP, sum, Kind::F64)
            .run(&mut powers.into_iter().chain(weights.map(Arg::from)).collect::<Vec<_>>())
    };
    // Every other coefficient from the `first`, times the even powers.
    let polynomial = |first: usize| {
        let low = mixed((&ones).into(), [0, 2, 4, 6].map(|k| b[first + k]))?;
        let high = mixed(0.0.into(), [0.0, b[first + 8], b[first + 10], b[first + 12]])?;
        formula(OP, expr!(|low, high| low + high), [&low, &product(OP, [&sixth, &high])?])
    };
    let (even, odd) = (polynomial(0)?, product(OP, [a, &polynomial(1)?])?);
    let denominator = Factored::new(OP, &formula(OP, expr!(|even, odd| even - odd), [&even, &odd])?)?;
    denominator.solve(OP, &formula(OP, expr!(|even, odd| even + odd), [&even, &odd])?, false)
}

/// Of constant `f64` matrices.
fn scale_and_square(a: &Value) -> Result<Value> {
    if a.array.is_empty() {
        return Ok(a.clone());
    }
    // Each matrix is halved as often as its own norm needs. The norm is scaled down first, so that it cannot overflow.
    let sizes = Elementwise::new(OP, expr!(|x| x.abs() * 0.5f64.powi(32)), Kind::F64);
    let sums = sizes.summed(&[a.into()], AxisSet::one(a.rank() - 2))?;
    let norms = sums.array.reduced(OP, AxisSet::one(a.rank() - 1), ReduceOp::Max, Kind::F64)?;
    let halvings =
        norms.to_vec::<f64>(OP)?.into_iter().map(|norm| ((norm / LARGEST_NORM).log2() + 32.0).ceil().max(0.0));
    let halvings: Vec<_> = halvings.collect();
    let each = |numbers: Vec<f64>| Array::from_vec(OP, a.backend(), norms.dims(), numbers).map(Value::from);

    let factors = each(halvings.iter().map(|&count| (-count).exp2()).collect())?;
    let mut power = pade(&formula(OP, expr!(|x, factor| x * factor), [a, &factors])?, Batch::of(OP, a)?.rows)?;
    let (most, halvings) = (halvings.iter().copied().fold(0.0, f64::max), each(halvings)?);
    for done in 0..most as usize {
        let choose = Elementwise::new(
            OP,
            expr!(|square, old, halvings, done| halvings.greater(done).choose(square, old)),
            Kind::F64,
        );
        let square = product(OP, [&power, &power])?;
        power = choose.run(&mut [(&square).into(), (&power).into(), (&halvings).into(), (done as f64).into()])?;
    }
    Ok(power)
}

/// Of finite `f64` matrices. How many steps it takes depends on their values, so the steps make up a kernel.
#[derive(Debug)]
struct Exponential;

impl Op for Exponential {
    fn name(&self) -> &'static str {
        OP
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([scale_and_square(&call.operand(0).detached())?.array]))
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
        Form::Pure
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
