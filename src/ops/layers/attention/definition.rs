//! One block of attention as products and a softmax. It works on any device, for any values, and to any order.
use super::attend::{Attend, BIAS, MASK, OP, matrices, required};
use crate::autodiff::{Arg, Because, Elementwise, Value};
use crate::device::{Array, Backend, Dropping, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::{Cond, expr};
use crate::ops::Reduction;
use crate::ops::elementwise::compare::choice;
use crate::ops::layout::triangle::lower_mask;
use crate::ops::reduce::reduction::FINITE;
use crate::shape::dims::{AxisSet, Dims};

/// Computes attention on operands that are `f32` or `f64`. `per_query` has the sizes `[batch.., queries]`.
pub(super) fn attend(op: &Attend, operands: &[Option<Value>], per_query: &Dims) -> Result<Value> {
    let [queries, keys, values] = required(operands);
    let ((_, rows, _), (_, cols, _), wide) = (matrices(queries)?, matrices(keys)?, queries.kind());
    let dropout = op.dropping.map(|dropping| {
        let kept = kept_weights(dropping, queries.backend(), &per_query.inserted(per_query.len(), cols));
        kept.map(|kept| (kept.into(), dropping.factor()))
    });
    let steps = Steps { scale: op.scale, bias: operands[BIAS].clone(), dropout: dropout.transpose()?, wide };

    let diagonal = op.diagonal.filter(|&diagonal| diagonal < cols as isize - 1);
    let causal = diagonal.map(|diagonal| lower_mask(OP, queries.backend(), rows, cols, diagonal as i64)).transpose()?;
    let unhidden = |bias| Elementwise::mask(OP, expr!(|bias| bias.not_equal(f64::NEG_INFINITY).0), wide).of([bias]);
    let mut masks =
        causal.into_iter().chain(operands[MASK].clone()).chain(steps.bias.as_ref().map(unhidden).transpose()?);
    let Some(first) = masks.next() else {
        let weights = steps.weights(steps.scaled(queries.matmul(OP, &keys.t(), wide)?)?)?;
        return weights.matmul(OP, values, wide);
    };
    let mask = masks
        .try_fold(first, |a, b| Elementwise::mask(OP, expr!(|a, b| (Cond(a) & Cond(b)).0), Kind::Bool).of([&a, &b]))?;

    let keys_axis = mask.rank().checked_sub(1).map(AxisSet::one).unwrap_or_default();
    let sees_a_key = Reduction { op: OP, x: &mask, axes: keys_axis }.extreme(ReduceOp::Max)?;
    let masked = Masked { mask, sees_a_key, steps };
    let mut output = if have_finite_squares([queries, keys, values])? {
        masked.weights(queries.matmul(OP, &keys.t(), wide)?)?.matmul(OP, values, wide)?
    } else {
        masked.attend_with_non_finite(queries, keys, values)?
    };
    choice(OP, wide).run(&mut [(&masked.sees_a_key).into(), Arg::Spare(&mut output), 0.0.into()])
}

/// The dropout mask: true for each attention weight that is kept.
fn kept_weights(dropping: Dropping, backend: &Backend, dims: &Dims) -> Result<Array> {
    let cols = dims[dims.len() - 1];
    let mut places = (0..).flat_map(|row| (0..cols).map(move |col| (dropping.row_key(row), col)));
    Array::from_fn(OP, backend, dims, || places.next().is_some_and(|(row_key, col)| dropping.keeps(row_key, col)))
}

/// The steps from query-key products to attention weights: scale, bias, softmax and dropout.
struct Steps {
    scale: f64,
    bias: Option<Value>,
    /// Which weights stay, and what they are multiplied by.
    dropout: Option<(Value, f64)>,
    wide: Kind,
}

impl Steps {
    fn scaled(&self, mut products: Value) -> Result<Value> {
        let formula = Elementwise::new(OP, expr!(|products, scale, bias| products * scale + bias), self.wide);
        formula.run(&mut [Arg::Spare(&mut products), self.scale.into(), self.bias.as_ref().into()])
    }

    fn weights(&self, scores: Value) -> Result<Value> {
        let weights = scores.softmax(OP, -1, false)?;
        let Some((kept, factor)) = &self.dropout else { return Ok(weights) };
        let formula =
            Elementwise::new(OP, expr!(|weights, kept, factor| Cond(kept).choose(weights * factor, 0)), self.wide);
        formula.run(&mut [(&weights).into(), kept.into(), (*factor).into()])
    }
}

/// Whether the sum of each operand's squares is finite. If so, no product overflows, and a weight of 0 removes what is
/// masked out. On a GPU the answer would mean waiting for the device, so there it is always false.
fn have_finite_squares(operands: [&Value; 3]) -> Result<bool> {
    if operands[0].backend().tuning().reading_waits {
        return Ok(false);
    }
    for x in operands {
        let squares = Elementwise::new(OP, expr!(|x| x.square()), x.kind().compute());
        if !squares
            .summed(&[(&x.detached(Because::Discrete)).into()], (0..x.rank()).collect())?
            .is_known_within(OP, FINITE)?
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The steps of attention under a mask.
struct Masked {
    mask: Value,
    /// Whether a query sees any key.
    sees_a_key: Value,
    steps: Steps,
}

impl Masked {
    fn weights(&self, scores: Value) -> Result<Value> {
        // A row of only -inf would make the softmax, and then every gradient, NaN.
        let masked =
            expr!(|scores, mask, sees_a_key| Cond(mask).choose(scores, Cond(sees_a_key).choose(f64::NEG_INFINITY, 0)));
        let args = &mut [Arg::Spare(&mut self.steps.scaled(scores)?), (&self.mask).into(), (&self.sees_a_key).into()];
        self.steps.weights(Elementwise::new(OP, masked, self.steps.wide).run(args)?)
    }

    /// Attention for operands that may hold NaN or infinity. It multiplies only the finite elements, and then adds the
    /// others to the outputs of the queries that see them.
    fn attend_with_non_finite(&self, queries: &Value, keys: &Value, values: &Value) -> Result<Value> {
        let wide = self.steps.wide;
        let finite = |x: &Value| Elementwise::new(OP, expr!(|x| x.is_finite().choose(x, 0)), wide).of([x]);
        let scores = finite(queries)?.matmul(OP, &finite(keys)?.t(), wide)?;
        let raw = queries.detached(Because::Discrete).matmul(OP, &keys.detached(Because::Discrete).t(), wide)?;
        let restore = Elementwise::new(OP, expr!(|scores, raw| scores + raw.is_finite().choose(0, raw)), wide);
        let weights = self.weights(restore.of([&scores, &raw])?)?;
        let seen = Elementwise::new(OP, expr!(|mask, weights| Cond(mask).choose(weights, 0)), wide);
        let output = seen.of([&self.mask, &weights])?.matmul(OP, &finite(values)?, wide)?;

        // Count the infinities of each sign that a query sees. NaN counts as both, since `inf - inf` is NaN.
        let mask = self.mask.cast(OP, wide)?.broadcast_to(OP, weights.dims())?;
        let count = |is_infinite| {
            mask.matmul(OP, &Elementwise::new(OP, is_infinite, wide).of([&values.detached(Because::Discrete)])?, wide)
        };
        let above = count(expr!(|v| (!v.less(f64::INFINITY)).0))?;
        let below = count(expr!(|v| (!v.greater(f64::NEG_INFINITY)).0))?;
        let restore = expr!(|output, above, below| {
            output + above.greater(0).choose(f64::INFINITY, 0) + below.greater(0).choose(f64::NEG_INFINITY, 0)
        });
        Elementwise::new(OP, restore, wide).of([&output, &above, &below])
    }
}
