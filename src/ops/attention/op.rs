//! Attention as an op, whose kernel and gradient store no scores.
use super::{OP, definition};
use crate::device::{Array, Attention, Dropping};
use crate::dtype::Number;
use crate::error::{Error, Result};
use crate::ops::variables::{give_summed, through_definition};
use crate::ops::{Backward, Call, Op, Saves, Spec, Value};
use crate::shape::dims::{self, Dims};

/// Its operands are the queries, the keys, the values, an optional mask and an optional bias. Its results are the
/// mixed values, and what the kernel's gradient needs of each softmax. The definition leaves that NaN.
#[derive(Debug)]
pub(super) struct Attend {
    /// Query `i` sees keys `j <= i + diagonal`.
    pub(super) diagonal: Option<isize>,
    pub(super) scale: f64,
    pub(super) dropping: Option<Dropping>,
}

/// The batch axes, rows and columns.
pub(super) fn matrices(x: &Value) -> Result<(&[usize], usize, usize)> {
    let &[ref batch @ .., rows, cols] = &x.require_matrices(OP)?.dims()[..] else { unreachable!("there are two axes") };
    Ok((batch, rows, cols))
}

impl Attend {
    fn for_kernel<'a>(&self, operand: impl Fn(usize) -> Option<&'a Value>) -> Attention<'a> {
        let array = |i| operand(i).map(|given| &given.array);
        let [queries, keys, values] = [0, 1, 2].map(|i| array(i).expect("it is not optional"));
        let Self { diagonal, scale, dropping } = *self;
        Attention { queries, keys, values, mask: array(3), bias: array(4), diagonal, scale, dropping }
    }
}

impl Op<2> for Attend {
    fn is_composite(&self, call: &Call) -> bool {
        let are_matrices = (1..3).all(|i| call.operand(i).rank() >= 2);
        !(are_matrices && self.for_kernel(|i| call.optional(i)).has_kernel())
    }

    fn name(&self) -> &'static str {
        OP
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        Error::require_finite(OP, "scale", self.scale)?;
        let [queries, keys, values] = [0, 1, 2].map(|i| call.operand(i));
        let (query_batch, rows, width) = matrices(queries)?;
        let (key_batch, cols, key_width) = matrices(keys)?;
        let (value_batch, value_rows, value_width) = matrices(values)?;
        if width != key_width {
            let rule = "queries and keys must have the same last size";
            return Err(Error::incompatible(OP, queries.dims(), keys.dims(), rule));
        }
        if cols != value_rows {
            return Err(Error::incompatible(OP, keys.dims(), values.dims(), "there must be a value per key"));
        }
        let misfit =
            |other: &Value| Error::incompatible(OP, queries.dims(), other.dims(), "their batch axes must broadcast");
        let batch = dims::broadcast(OP, query_batch, key_batch).map_err(|_| misfit(keys))?;
        let scores: Dims = batch.iter().copied().chain([rows, cols]).collect();
        for (operand, what) in [(3, "mask"), (4, "bias")] {
            if let Some(odd) = call.optional(operand).filter(|given| !given.array.layout().stretches_to(&scores)) {
                return Err(Error::incompatible(
                    OP,
                    &scores,
                    odd.dims(),
                    format!("the {what} must broadcast to the scores"),
                ));
            }
        }
        let batch = dims::broadcast(OP, &batch, value_batch).map_err(|_| misfit(values))?;
        let per_query = |len| batch.iter().copied().chain([rows, len]).collect();
        Ok([
            queries.spec().with_dims(per_query(value_width)),
            Spec { dims: per_query(2), kind: queries.kind().compute() },
        ])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 2]>> {
        let [mixed, softmax] = self.sizes(call)?;
        let unknown =
            Array::full(OP, call.operand(0).backend(), &Dims::default(), softmax.kind, Number::Float(f64::NAN))?;
        Ok(Some([definition::attend(self, call, &mixed.dims)?, Value::from(unknown).stretched(OP, &softmax.dims)]))
    }

    fn kernel(&self, call: &mut Call, [spec, _]: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        let results = self.for_kernel(|i| call.optional(i)).run(OP, &spec.dims)?;
        results.map(|[mixed, softmax]| Ok([mixed.dense_as(OP, spec.kind)?, softmax])).transpose()
    }

    fn saves(&self, _: &Call) -> Saves {
        (0..5).fold(Saves::NOTHING.result(0).result(1), Saves::operand)
    }

    fn vjp(&self, pass: &mut Backward, [gradient, _]: [Value; 2]) -> Result<()> {
        let (operands, results) = (pass.saved_operands(), [0, 1].map(|i| pass.result(i).array));
        let by_kernel = || {
            self.for_kernel(|i| operands[i].as_ref()).gradients(OP, results.each_ref(), &gradient.array, pass.wants(4))
        };
        let Some((shares, scores)) = (if pass.scope.traced { None } else { by_kernel()? }) else {
            return through_definition(self, pass, &gradient);
        };
        let mut all = shares.into_iter().enumerate().chain(scores.map(|scores| (4, scores)));
        all.try_for_each(|(operand, share)| give_summed(pass, operand, &share.into()))
    }
}
