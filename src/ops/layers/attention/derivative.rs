//! The derivatives of attention, of every order, in memory that is linear in the length.
//!
//! Attention is a sum over blocks of queries, and so is each of its derivatives. A derivative is therefore one op that
//! saves only its operands, and its own gradient is the op of the next order.
use super::attend::{Attend, BIAS, GRADIENT, OP, SEED, matrices, required};
use super::blocks::{Block, Rows, summed};
use super::definition;
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Op, Saves, Spec, Value, Variables};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::ops::vjp::give_summed;
use crate::shape::dims::Dims;

/// The number of results: a gradient each for the queries, keys, values and bias. Those not in use are empty.
const RESULTS: usize = 4;
/// The fewest queries in a block of the definition, which reads all keys and values again for each block.
const MIN_QUERIES: usize = 16;

/// A derivative of attention, where order 0 is attention itself. Order `n` takes the operands of order `n - 1`, and
/// then a gradient for each of that order's results. It returns the gradients of some operands, in the compute type.
#[derive(Clone, Debug)]
pub(super) struct Derivative {
    attend: Attend,
    /// For each order from 1, the operands whose gradients it gives.
    orders: Vec<Vec<usize>>,
}

impl Derivative {
    /// Order 0.
    pub(super) fn of(attend: Attend) -> Self {
        Self { attend, orders: Vec::new() }
    }

    /// The next order, for the gradients of the `wanted` operands.
    pub(super) fn by(&self, wanted: &[usize]) -> Self {
        Self { attend: self.attend, orders: self.orders.iter().cloned().chain([wanted.into()]).collect() }
    }

    /// Passes each operand that needs one its gradient, given the gradients of this order's results.
    pub(super) fn give_gradients(&self, pass: &mut Backward, gradients: &[Value]) -> Result<()> {
        let operands = pass.saved_operands();
        let wanted: Vec<_> = (0..operands.len()).filter(|&operand| pass.wants(operand)).collect();
        for wanted in wanted.chunks(RESULTS) {
            let args = operands.iter().map(|operand| operand.as_ref().into()).chain(gradients.iter().map(Arg::from));
            let grads = Call::new(OP, &mut args.collect::<Vec<_>>()).run(self.by(wanted))?;
            wanted.iter().zip(grads).try_for_each(|(&operand, grad)| give_summed(pass, operand, &grad))?;
        }
        Ok(())
    }

    /// Computes the results from the definition, a block of scores at a time. The operands must be detached.
    pub(super) fn by_definition(&self, operands: &[Option<Value>]) -> Result<Vec<Value>> {
        let [queries, keys, values] = required(operands);
        let least = queries.backend().tuning().launch_elements;
        let scores = (elements([queries, keys, values]) / 4).max(least);
        let most = (scores / matrices(keys)?.1.max(1)).max(MIN_QUERIES);
        self.over_blocks(operands, most, |part, block, operands| {
            let widened = |x: &Value| if x.kind().is_float() { x.widened(OP) } else { Ok(x.clone()) };
            let operands = operands.iter().map(|x| x.as_ref().map(widened).transpose()).collect::<Result<_>>()?;
            differentiated(&part.attend, &part.orders, &block.lens, operands, false)
        })
    }

    /// Computes first derivatives with the device's kernel, given the results of its `forward` kernel. They may still
    /// have all the batch axes, and the operands' element type.
    pub(super) fn by_kernel(&self, operands: &[Option<Value>], forward: [&Array; 2]) -> Result<Vec<Value>> {
        let (wanted, [queries, keys, values]) = (&self.orders[0], required(operands));
        let ((_, rows, _), (_, cols, width), (.., value_width)) =
            (matrices(queries)?, matrices(keys)?, matrices(values)?);
        // The kernel writes a gradient for each use of a broadcast operand. Blocks keep those near the operands' size.
        let (size, least) = (elements([queries, keys, values]), 2 * keys.backend().tuning().launch_elements);
        let heads = size.saturating_mul(8).max(least) / cols.saturating_mul(width + value_width).max(1);
        let bias = operands[BIAS].as_ref().filter(|_| wanted.contains(&BIAS));
        let for_bias = bias.map_or(usize::MAX, |bias| size.max(bias.len()).max(least) / cols.max(1));
        let most = heads.saturating_mul(rows).min(for_bias).max(1);
        self.over_blocks(operands, most, |part, block, operands| {
            let forward = forward.map(|result| block.of(result, Rows::Queries));
            let gradient = operands[GRADIENT].as_ref().expect("order 1 has a gradient").array(Because::OpHasRule);
            let attention = part.attend.for_kernel(|i| operands[i].as_ref());
            let Some((grads, scores)) = attention.gradients(OP, forward.each_ref(), gradient, bias.is_some())? else {
                return part.by_definition(operands);
            };
            let grad = |&operand: &usize| grads.get(operand).or(scores.as_ref()).expect("it is the bias").clone();
            Ok(wanted.iter().map(grad).map(Value::from).collect())
        })
    }

    /// Sums `each` over blocks of at most `most` queries. It receives this op and its operands, cut to the block.
    fn over_blocks(
        &self,
        operands: &[Option<Value>],
        most: usize,
        each: impl Fn(&Self, &Block, &[Option<Value>]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let attend = self.attend.seeded(operands[SEED].as_ref())?;
        let [output, _] = attend.results(|i| operands[i].as_ref())?;
        // A gradient is cut into blocks along the same axis as the value that it belongs to.
        let mut rows = vec![Rows::Queries, Rows::Keys, Rows::Keys, Rows::Queries, Rows::Queries, Rows::Queries];
        let mut results = vec![(output.with_kind(output.kind.compute()), Rows::Queries)];
        for wanted in &self.orders {
            rows.extend(results.iter().map(|&(_, rows)| rows));
            results = wanted.iter().map(|&i| (gradient_spec(operands[i].as_ref()), rows[i])).collect();
        }
        summed(&Block::cut(&output.dims[..output.dims.len() - 1].into(), most), &results, |block| {
            let own = |(i, x): (usize, &Option<Value>)| {
                x.as_ref().filter(|_| i != SEED).map(|x| Value::from(block.of(x.array(Because::OpHasRule), rows[i])))
            };
            // The causal rule and the dropout count queries from the start of the whole, not of the block.
            let diagonal = attend.diagonal.map(|diagonal| diagonal.saturating_add_unsigned(block.first_in_batch()));
            let dropping = attend.dropping.map(|dropping| dropping.skipping(block.first));
            let part = Self { attend: Attend { diagonal, dropping, ..attend }, orders: self.orders.clone() };
            each(&part, block, &operands.iter().enumerate().map(own).collect::<Vec<_>>())
        })
    }

    fn wanted(&self) -> &[usize] {
        self.orders.last().expect("order 0 is run as `Attend`")
    }

    /// Sums `grads` to the sizes and types in `specs`, and fills the unused results.
    fn finished(grads: Vec<Value>, specs: &[Spec; RESULTS]) -> Result<[Value; RESULTS]> {
        let result = |(i, Spec { dims, kind }): (usize, &Spec)| match grads.get(i) {
            Some(grad) => grad.sum_to(OP, dims, *kind),
            None => grads[0].full_of(OP, dims, 0)?.cast(OP, *kind),
        };
        let results = specs.iter().enumerate().map(result).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|i| results[i].clone()))
    }
}

/// Computes the last of `orders` for one block by nested autodiff. `queries` has the block's sizes.
fn differentiated(
    attend: &Attend,
    orders: &[Vec<usize>],
    queries: &Dims,
    mut operands: Vec<Option<Value>>,
    recorded: bool,
) -> Result<Vec<Value>> {
    let Some((wanted, earlier)) = orders.split_last() else {
        return Ok(vec![definition::attend(attend, &operands, queries)?]);
    };
    let gradients = operands.split_off(operands.len() - earlier.last().map_or(1, Vec::len));
    let variables = Variables::new(OP, &wanted.iter().filter_map(|&i| operands[i].clone()).collect::<Vec<_>>());
    wanted.iter().zip(&variables.values).for_each(|(&i, variable)| operands[i] = Some(variable.clone()));
    let results = differentiated(attend, earlier, queries, operands, true)?;
    variables.vjp(&results, &gradients.into_iter().flatten().collect::<Vec<_>>(), recorded)
}

/// The operands of `call` as constants, for an op whose own rule gives the gradient.
pub(super) fn constants(call: &Call) -> Vec<Option<Value>> {
    call.args.iter().map(|arg| arg.value().map(|x| x.detached(Because::OpHasRule))).collect()
}

fn elements(operands: [&Value; 3]) -> usize {
    operands.iter().fold(0, |total: usize, x| total.saturating_add(x.len()))
}

fn gradient_spec(operand: Option<&Value>) -> Spec {
    let operand = operand.expect("a wanted operand is a value");
    operand.spec().with_kind(operand.kind().compute())
}

impl Op<RESULTS> for Derivative {
    fn name(&self) -> &'static str {
        "attention_derivative"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; RESULTS]> {
        let unused = Spec { dims: [0][..].into(), kind: Kind::U8 };
        Ok(std::array::from_fn(|i| self.wanted().get(i).map_or(unused, |&i| gradient_spec(call.optional(i)))))
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; RESULTS]>> {
        Self::finished(self.by_definition(&constants(call))?, &self.sizes(call)?).map(Some)
    }

    fn kernel(&self, call: &mut Call, specs: &[Spec; RESULTS]) -> Result<Option<[Array; RESULTS]>> {
        if self.orders.len() > 1 {
            return Ok(None);
        }
        let attention = self.attend.seeded(call.optional(SEED))?.for_kernel(|i| call.optional(i));
        let Some(forward) = attention.run(OP, call.operand(GRADIENT).dims())? else { return Ok(None) };
        let grads = self.by_kernel(&constants(call), forward.each_ref())?;
        Ok(Some(Self::finished(grads, specs)?.map(|grad| grad.into_array(Because::OpHasRule))))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::ALL_OPERANDS
    }

    fn vjp(&self, pass: &mut Backward, gradients: [Value; RESULTS]) -> Result<()> {
        self.give_gradients(pass, &gradients[..self.wanted().len()])
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; RESULTS]>> {
        if self.attend.dropping.is_some() {
            return Ok(None);
        }
        // Every sample has gradients of its own, also of an operand that they share.
        let rank = batch.sample_dims(GRADIENT).len();
        batch.run(self.clone(), |i| batch.leading(i)?.reshape(OP, &batch.padded(&batch.sample_dims(i), rank)?))
    }
}
