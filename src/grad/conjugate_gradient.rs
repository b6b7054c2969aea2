//! Solving `A x = b` by conjugate gradients, where `A` is known only by what it does to a vector.
use crate::autodiff::{Arg, Backward, Because, Call, Elementwise, Op, Saves, Spec, Value, Variables};
use crate::device::{Array, ReduceOp};
use crate::dtype::{Float, Kind};
use crate::error::{Error, Result};
use crate::grad::primals::Primals;
use crate::kernel::expr;
use crate::ops::Reduction;
use crate::shape::Shape;
use crate::tape::{Merge, Merged, Traced};
use crate::tensor::{Tensor, example, twins};
use std::fmt;
use std::sync::Arc;

const OP: &str = "conjugate_gradient";

/// When [`conjugate_gradient`] stops. The solves of its gradients use the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct ConjugateGradientOptions {
    /// The norm of the residual that is small enough, over that of `b`. It is that of the solution as returned.
    /// By default it is 1e-10 for `f64`, 1e-5 for `f32`, and four times the epsilon of a half type.
    pub tolerance: Option<f64>,
    /// By default 10 for each element of `b`.
    pub max_iterations: Option<usize>,
}

impl ConjugateGradientOptions {
    /// With this [`tolerance`](Self#structfield.tolerance).
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// With this [`max_iterations`](Self#structfield.max_iterations).
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations: Some(max_iterations), ..self }
    }
}

/// From the inputs that `A` depends on, and `x`, to `A x`.
type Operator = dyn Fn(&[Value], &Value) -> Result<Value> + Send + Sync;

/// Its operands are `b`, and then the inputs that `A` depends on.
#[derive(Clone)]
pub(crate) struct ConjugateGradient {
    operator: Arc<Operator>,
    options: ConjugateGradientOptions,
    /// Whether this solve, for a gradient, should use the transpose of `A`. It uses `A`, and so checks the symmetry.
    for_transpose: bool,
}

impl fmt::Debug for ConjugateGradient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.options.fmt(f)
    }
}

fn number(x: &Value) -> Result<f64> {
    Ok(x.array(Because::OpHasRule).to_vec::<f64>(OP)?[0])
}

fn dot(a: &Value, b: &Value) -> Result<f64> {
    number(
        &Elementwise::new(OP, expr!(|a, b| a * b), Kind::F64).summed(&[a.into(), b.into()], (0..a.rank()).collect())?,
    )
}

fn norm(x: &Value) -> Result<f64> {
    number(&Reduction { op: OP, x: &x.detached(Because::OpHasRule), axes: (0..x.rank()).collect() }.unrounded_norm()?)
}

/// A power of two near the largest size in `b`, or 1 if all are 0.
fn unit_of(b: &Value) -> Result<f64> {
    if b.is_empty() {
        return Ok(1.0);
    }
    let sizes = Elementwise::new(OP, expr!(|b| b.abs()), b.kind()).of([b])?;
    match number(&Reduction { op: OP, x: &sizes, axes: (0..b.rank()).collect() }.extreme(ReduceOp::Max)?)? {
        0.0 => Ok(1.0),
        top if top.is_finite() => Ok(top.log2().floor().min(f64::from(f64::MAX_EXP - 1)).exp2()),
        _ => Err(Error::NotFinite { op: OP, operand: "right side", index: Vec::new() }),
    }
}

fn scaled(x: &Value, factor: f64, kind: Kind) -> Result<Value> {
    Elementwise::new(OP, expr!(|x, factor| x * factor), kind).run(&mut [x.into(), factor.into()])
}

fn divided(x: &Value, unit: f64, kind: Kind) -> Result<Value> {
    Elementwise::new(OP, expr!(|x, unit| x / unit), kind).run(&mut [x.into(), unit.into()])
}

/// `own * x + other * y`, in the memory of `x`.
fn combined(own: f64, mut x: Value, other: f64, y: &Value) -> Result<Value> {
    let sum = Elementwise::new(OP, expr!(|x, own, y, other| own * x + other * y), x.kind().compute());
    sum.run(&mut [Arg::Spare(&mut x), own.into(), y.into(), other.into()])
}

impl ConjugateGradient {
    pub(crate) fn new(operator: Arc<Operator>, options: ConjugateGradientOptions) -> Self {
        Self { operator, options, for_transpose: false }
    }

    pub(crate) fn of(&self, inputs: &[Value], b: &Value) -> Result<Value> {
        let mut args: Vec<_> = [b].into_iter().chain(inputs).map(Arg::Shared).collect();
        Call::new(OP, &mut args).run(self.clone()).map(|[x]| x)
    }

    fn applied(&self, inputs: &[Value], x: &Value) -> Result<Value> {
        match (self.operator)(inputs, x)? {
            image if image.dims() == x.dims() => Ok(image),
            image => {
                Err(Error::incompatible(OP, x.dims(), image.dims(), "the operator must keep the shape of its argument"))
            }
        }
    }

    /// Applies the operator to constants, and fails if the result is traced. The gradient rule covers only the inputs,
    /// so it would lose the gradient of anything that the operator captures.
    fn image(&self, inputs: &[Value], x: &Value) -> Result<Value> {
        let image = self.applied(inputs, x)?;
        if image.is_traced() {
            let reason = "its operator holds a traced tensor or a parameter; pass that as an input, or `detach` it";
            return Err(Error::argument(OP, reason));
        }
        Ok(image)
    }

    /// As [`of`](Self::of), for a user's operator. Inside `compile` or `vmap` the solve runs later, when what the
    /// operator captures may have lost its history, so the operator is also checked now.
    fn checked(&self, inputs: &[Value], b: &Value) -> Result<Value> {
        if inputs.iter().chain([b]).any(|x| x.is_placeholder()) {
            let constants: Vec<_> = inputs.iter().map(|x| x.detached(Because::ReadOut)).collect();
            self.image(&constants, &b.detached(Because::ReadOut))?;
        }
        self.of(inputs, b)
    }

    /// Solves the system. No argument is traced.
    fn solve(&self, inputs: &[Value], b: &Value) -> Result<Value> {
        let (kind, wide) = (b.kind(), b.kind().compute());
        let aim = self.options.tolerance.unwrap_or(if kind == Kind::F64 { 1e-10 } else { 1e-5 });
        Error::require_not_negative(OP, "tolerance", aim)?;
        let tolerance = self.options.tolerance.unwrap_or(aim.max(4.0 * kind.epsilon()));
        // Scale `b` to about 1, so that no square overflows or underflows.
        let unit = unit_of(b)?;
        let b = divided(b, unit, wide)?;
        let size = dot(&b, &b)?.sqrt();
        let limit = self.options.max_iterations.unwrap_or(b.len().saturating_mul(10));
        let (mut x, mut residual, mut least, mut steps_left) = (b.full_like(OP, 0)?, b.clone(), size, limit);
        loop {
            x = self.iterate(inputs, kind, x, residual, aim * size, &mut steps_left)?;
            // The updated residual drifts from the true one. So compute the true one, to test convergence and to
            // restart from.
            let solution = scaled(&x, unit, kind)?;
            x = divided(&solution, unit, wide)?;
            residual = combined(1.0, b.clone(), -1.0, &self.image(inputs, &x.cast(OP, kind)?)?)?;
            let left = dot(&residual, &residual)?.sqrt();
            if left <= tolerance * size {
                return Ok(solution);
            }
            let share = left / size;
            if !share.is_finite() {
                return Err(Error::NotFinite { op: OP, operand: "matrix or its solution", index: Vec::new() });
            }
            if steps_left == 0 {
                let reason = format!("after {limit} iterations the residual is {share:.1e} of the right side");
                return Err(Error::not_converged(OP, reason));
            }
            if left >= least {
                let reason = format!(
                    "rounding to {kind} leaves a residual of {share:.1e} of the right side, above the tolerance of \
                     {tolerance:.1e}; raise that, or use a wider type"
                );
                return Err(Error::not_converged(OP, reason));
            }
            least = left;
        }
    }

    /// Improves `x` until the length of its `residual` seems to be within `aim`, or no steps are left. The operator
    /// takes the type `kind`.
    fn iterate(
        &self,
        inputs: &[Value],
        kind: Kind,
        mut x: Value,
        mut residual: Value,
        aim: f64,
        steps_left: &mut usize,
    ) -> Result<Value> {
        let (mut direction, mut squares) = (residual.clone(), dot(&residual, &residual)?);
        while squares.sqrt() > aim && *steps_left > 0 {
            // The directions shrink with the residual, and would underflow in a half type.
            let gain = if kind == direction.kind() { 1.0 } else { (direction.len() as f64 / squares).sqrt() / 16.0 };
            let argument = if kind == direction.kind() { direction.clone() } else { scaled(&direction, gain, kind)? };
            let image = self.image(inputs, &{ argument })?;
            let step = match dot(&direction, &image)? / gain {
                curvature if !curvature.is_finite() => {
                    return Err(Error::NotFinite { op: OP, operand: "matrix", index: Vec::new() });
                }
                ..=0.0 => {
                    return Err(Error::Singular { op: OP, index: Vec::new(), reason: "is not positive definite" });
                }
                curvature => squares / curvature,
            };
            x = combined(1.0, x, step, &direction)?;
            residual = combined(1.0, residual, -step / gain, &image)?;
            let old = std::mem::replace(&mut squares, dot(&residual, &residual)?);
            direction = combined(squares / old, direction, 1.0, &residual)?;
            *steps_left -= 1;
        }
        Ok(x)
    }

    /// The iteration may converge even where `A` differs from its transpose, so this checks that `solution` solves
    /// both.
    fn require_symmetry(&self, inputs: &[Value], solution: &Value, b: &Value) -> Result<()> {
        let probe = Variables::new(OP, std::slice::from_ref(solution));
        let image = self.applied(inputs, &probe.values[0])?;
        let by_transpose = probe.gradient(&image, Some(solution), false)?.remove(0);
        let [own, other] = [image.detached(Because::ReadOut), by_transpose].map(|x| norm(&combined(1.0, x, -1.0, b)?));
        let rounding = if b.kind() == Kind::F64 { 1e-8 } else { 1e-4 };
        if other? > 10.0 * own? + rounding * norm(b)? {
            return Err(Error::NoDerivative { op: OP, reason: "its matrix is not symmetric" });
        }
        Ok(())
    }
}

impl Op for ConjugateGradient {
    const VJP_CALLS_USER_CODE: bool = true;

    fn name(&self) -> &'static str {
        OP
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        match call.operands().count() - 1 {
            ..64 => Ok([call.operand(0).spec()]),
            inputs => {
                Err(Error::argument(OP, format!("it has {inputs} inputs, and takes at most 63; stack some of them")))
            }
        }
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let all: Vec<_> = call.operands().map(|x| x.detached(Because::OpHasRule)).collect();
        let x = self.solve(&all[1..], &all[0])?;
        if self.for_transpose {
            self.require_symmetry(&all[1..], &x, &all[0])?;
        }
        Ok(Some([x.into_array(Because::OpHasRule)]))
    }

    fn saves(&self, call: &Call) -> Saves {
        (1..call.operands().count()).fold(Saves::NOTHING.result(0), Saves::operand)
    }

    /// Uses the implicit function theorem, which needs one more solve and does not differentiate the iterations.
    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let inputs: Vec<_> = pass.saved_operands().into_iter().skip(1).flatten().collect();
        let of_b = Self { for_transpose: true, ..self.clone() }.of(&inputs, &gradient)?;
        if (1..=inputs.len()).any(|operand| pass.wants(operand)) {
            // The solution is older than these variables, so this inner pass treats it as a constant. A higher-order
            // pass does not.
            let (x, variables) = (pass.result(0), Variables::new(OP, &inputs));
            let against = Elementwise::new(OP, expr!(|x| -x), of_b.kind()).of([&of_b])?;
            let shares =
                variables.gradient(&self.applied(&variables.values, &x)?, Some(&against), pass.options.create_graph)?;
            (1..).zip(shares).try_for_each(|(operand, share)| pass.give(operand, share))?;
        }
        pass.give(0, of_b)
    }
}

twins! {
    functions:
    /// The `x` with `operator(inputs, x) = b`, for an operator that is linear in `x`, symmetric and positive definite.
    /// `x` may have any shape. Gradients of any order flow to `b` and to `inputs`, so pass there every tensor that
    /// needs one. An operator that holds such a tensor, or a layer that is being trained, is an error.
    #[doc = example!(
        "let (weights, b) = (dev.tensor([2.0, 4.0]).traced(), dev.tensor([2.0, 2.0]));"
        "let x = shapewise::ops::conjugate_gradient(&weights, |weights, x| weights * x, &b, Default::default());"
        "shapewise::testing::assert_close!(x.sum().backward().get(&weights), dev.tensor([-0.5, -0.125]));"
    )]
    /// # Errors
    /// [`Error::Singular`] if the operator turns out not to be positive definite, [`Error::NotFinite`], and
    /// [`Error::NotConverged`] unless the residual of the result is within the tolerance.
    fn conjugate_gradient | try_conjugate_gradient[I: Primals<Tape: Merge<T>>, S: Shape, E: Float, T](
        inputs: I,
        operator: impl Fn(I::On<Traced>, Tensor<S, E, I::Device, Traced>) -> Tensor<S, E, I::Device, Traced> + Send + Sync + 'static,
        b: &Tensor<S, E, I::Device, T>,
        options: ConjugateGradientOptions,
    ) -> Tensor<S, E, I::Device, Merged<I::Tape, T>> {
        let (typed, operator) = (I::typed::<Traced> as fn(_) -> _, operator);
        let erased = move |inputs: &[Value], x: &Value| Ok(operator(typed(inputs.to_vec()), Tensor::new(x.clone())).value);
        ConjugateGradient::new(Arc::new(erased), options).checked(&inputs.values(), &b.value).map(Tensor::new)
    }
}
