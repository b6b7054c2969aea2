//! The log-softmax of one class in each row, which is what a cross-entropy needs of its logits.
use crate::autodiff::{Backward, Because, Call, Elementwise, Op, Saves, Spec, Value};
use crate::device::{Array, ReduceOp};
use crate::error::Result;
use crate::kernel::{Var, expr};
use crate::ops::reduce::reduction::Reduction;
use crate::ops::vjp::through_definition;
use crate::shape::dims::AxisSet;

/// Takes `logits` of `[.., c]` and `classes` of `[.., 1]`. The result is `[.., 1]`, in the logits' compute type.
pub(super) fn log_probability(op: &'static str, logits: &Value, classes: &Value) -> Result<Value> {
    Call::new(op, &mut [logits.into(), classes.into()]).run(LogProbability).map(|[picked, ..]| picked)
}

/// The backward rule reads the three further results: each row's largest logit, `exp(logit - max)` of its class, and
/// the sum of that over the other classes. Keeping the last two apart loses no digits when one class is nearly certain.
#[derive(Debug)]
struct LogProbability;

/// `x - max`, which is 0 where both are the same infinity, as in `softmax`.
fn gap<'g>(x: Var<'g>, max: Var<'g>) -> Var<'g> {
    x.equal(max).choose(0, x - max)
}

/// Returns `0..c` and `classes`, both in the compute type of `logits`.
fn positions(op: &'static str, logits: &Value, classes: &Value) -> Result<[Value; 2]> {
    let all = Value::from(Array::positions(op, logits.backend(), logits.dims()[logits.rank() - 1])?);
    Ok([all.cast(op, logits.kind().compute())?, classes.cast(op, logits.kind().compute())?])
}

impl Op<4> for LogProbability {
    /// A GPU is limited by memory bandwidth, so there it is faster to compute each `exp` twice than to store the
    /// softmax.
    fn is_composite(&self, call: &Call) -> bool {
        let logits = call.operand(0);
        !logits.backend().tuning().is_memory_bound
            || logits.is_empty()
            || logits.dims()[logits.rank() - 1] > 1 << f32::MANTISSA_DIGITS
    }

    fn name(&self) -> &'static str {
        "log_probability"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 4]> {
        Ok([call.operand(1).spec().with_kind(call.operand(0).kind().compute()); 4])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 4]>> {
        let (op, logits, classes) = (call.name, call.operand(0), call.operand(1));
        let log_p = logits.widened(op)?.softmax(op, -1, true)?;
        let picked = log_p.gathered(op, logits.rank() - 1, classes.array(Because::Discrete))?;
        let unused = picked.detached(Because::Discrete);
        Ok(Some([picked, unused.clone(), unused.clone(), unused]))
    }

    fn kernel(&self, call: &mut Call, [result, ..]: &[Spec; 4]) -> Result<Option<[Array; 4]>> {
        if self.is_composite(call) {
            return Ok(None);
        }
        let (op, x, kind) = (call.name, &call.operand(0).detached(Because::OpHasRule), result.kind);
        let (axes, own) = (AxisSet::one(x.rank() - 1), x.gathered(op, x.rank() - 1, call.array(1))?);
        let max = Reduction { op, x, axes }.extreme(ReduceOp::Max)?.cast(op, kind)?;
        let [position, class] = positions(op, x, call.operand(1))?;
        let others = expr!(|x, max, position, class| position.equal(class).choose(0, gap(x, max).exp()));
        let others = Elementwise::new(op, others, kind).summed(&[x, &max, &position, &class].map(Into::into), axes)?;
        // A row with several `inf`, or with only `-inf`, has no defined softmax, so its result is NaN.
        let own_gap = expr!(|own, max, others| {
            let has_limit = max.is_finite() | (max.greater(0) & (gap(own, max).exp() + others).equal(1));
            has_limit.choose(gap(own, max), f64::NAN)
        });
        let own_gap = Elementwise::new(op, own_gap, kind).of([&own, &max, &others])?;
        let picked = expr!(|gap, others| gap - (gap.expm1() + others).ln_1p());
        let picked = Elementwise::new(op, picked, kind).of([&own_gap, &others])?;
        let power = Elementwise::new(op, expr!(|gap| gap.exp()), kind).of([&own_gap])?;
        Ok(Some([picked, max, power, others].map(|result| result.into_array(Because::OpHasRule))))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).operand(1).result(1).result(2).result(3)
    }

    fn vjp(&self, pass: &mut Backward, [gradient, ..]: [Value; 4]) -> Result<()> {
        if pass.options.create_graph {
            return through_definition(self, pass, &gradient);
        }
        let (op, x, [max, power, others]) = (pass.name, pass.operand(0), [1, 2, 3].map(|i| pass.result(i)));
        // A row with no gradient, such as one that is ignored, may hold anything.
        let factor = expr!(|gradient, power, others| gradient.equal(0).choose(0, gradient / (power + others)));
        let factor = Elementwise::new(op, factor, max.kind());
        let (factor, [position, class]) =
            (factor.of([&gradient, &power, &others])?, positions(op, &x, &pass.operand(1))?);
        let grad_input = expr!(|x, max, position, class, others, factor| {
            factor.equal(0).choose(0, position.equal(class).choose(others, -gap(x, max).exp()) * factor)
        });
        let grad_input = Elementwise::new(op, grad_input, pass.gradient_spec(0).kind);
        pass.give(0, grad_input.of([&x, &max, &position, &class, &others, &factor])?)
    }
}
