//! Attention as an op, whose kernel and gradient store no scores.
use super::attend::{Attend, OP, SEED};
use super::derivative::{Derivative, constants};
use crate::autodiff::{Backward, Batch, Because, Call, Op, Saves, Spec, Value};
use crate::device::Array;
use crate::dtype::Number;
use crate::error::Result;
use crate::ops::vjp::give_summed;
use crate::shape::dims::Dims;

impl Op<2> for Attend {
    const VJP_NEEDS_VALUES: bool = true;

    fn name(&self) -> &'static str {
        OP
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        self.results(|i| call.optional(i))
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 2]>> {
        let [output, softmax] = self.sizes(call)?;
        let unknown =
            Array::full(OP, call.operand(0).backend(), &Dims::default(), softmax.kind, Number::Float(f64::NAN))?;
        Ok(Some([
            Derivative::of(*self).by_definition(&constants(call))?[0].cast(OP, output.kind)?,
            Value::from(unknown).stretched(OP, &softmax.dims),
        ]))
    }

    fn kernel(&self, call: &mut Call, [spec, _]: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        let results = self.seeded(call.optional(SEED))?.for_kernel(|i| call.optional(i)).run(OP, &spec.dims)?;
        results.map(|[output, softmax]| Ok([output.dense_as(OP, spec.kind)?, softmax])).transpose()
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::ALL_OPERANDS.result(0).result(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient, _]: [Value; 2]) -> Result<()> {
        let attention = Derivative::of(*self);
        if pass.options.create_graph {
            return attention.give_gradients(pass, &[gradient]);
        }
        let (mut operands, results) =
            (pass.saved_operands(), [0, 1].map(|i| pass.result(i).into_array(Because::OpHasRule)));
        let wanted: Vec<_> = (0..operands.len()).filter(|&operand| pass.wants(operand)).collect();
        operands.push(Some(gradient));
        let grads = attention.by(&wanted).by_kernel(&operands, results.each_ref())?;
        wanted.into_iter().zip(grads).try_for_each(|(operand, grad)| give_summed(pass, operand, &grad))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 2]>> {
        if self.dropping.is_some() {
            // Each sample has its own seed.
            return Ok(None);
        }
        let rank = batch.results[0].dims.len();
        // The queries get the batch axis even if they are shared, since a mask may not have an axis that the scores
        // lack.
        let queries = || batch.leading(0)?.reshape(OP, &batch.padded(&batch.sample_dims(0), rank)?);
        batch.run(*self, |i| if i == 0 { queries() } else { batch.aligned(i, rank) })
    }
}
