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

/// The results of one op: enough for the queries, the keys, the values and the bias. Those not in use are empty.
const RESULTS: usize = 4;
/// The fewest queries in a block of the definition, which reads all keys and values again for each block.
const MIN_QUERIES: usize = 16;

/// Order 0 is attention itself. The operands of each further order are those of the last, and then a gradient for each
/// result of the last. Its results are the gradients of some of those operands, in the compute type.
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

    /// Gives each wanted operand its share, from the gradients of this order's results.
    pub(super) fn give_shares(&self, pass: &mut Backward, gradients: &[Value]) -> Result<()> {
        let operands = pass.saved_operands();
        let wanted: Vec<_> = (0..operands.len()).filter(|&operand| pass.wants(operand)).collect();
        for wanted in wanted.chunks(RESULTS) {
            let args = operands.iter().map(|operand| operand.as_ref().into()).chain(gradients.iter().map(Arg::from));
            let shares = Call::new(OP, &mut args.collect::<Vec<_>>()).run(self.by(wanted))?;
            wanted.iter().zip(shares).try_for_each(|(&operand, share)| give_summed(pass, operand, &share))?;
        }
        Ok(())
    }

    /// The results by the definition, which stores the scores of one block. The operands have no history.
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

    /// The results of order 1 by the device's kernel, from what its forward kernel gave. They may have all the batch
    /// axes, and the type of the operands.
    pub(super) fn by_kernel(&self, operands: &[Option<Value>], forward: [&Array; 2]) -> Result<Vec<Value>> {
        let (wanted, [queries, keys, values]) = (&self.orders[0], required(operands));
        let ((_, rows, _), (_, cols, width), (.., value_width)) =
            (matrices(queries)?, matrices(keys)?, matrices(values)?);
        // The kernel writes a gradient for each use of an operand, so a block ends before those outgrow the operands.
        let (size, least) = (elements([queries, keys, values]), 2 * keys.backend().tuning().launch_elements);
        let heads = size.saturating_mul(8).max(least) / cols.saturating_mul(width + value_width).max(1);
        let bias = operands[BIAS].as_ref().filter(|_| wanted.contains(&BIAS));
        let for_bias = bias.map_or(usize::MAX, |bias| size.max(bias.len()).max(least) / cols.max(1));
        let most = heads.saturating_mul(rows).min(for_bias).max(1);
        self.over_blocks(operands, most, |part, block, operands| {
            let forward = forward.map(|result| block.of(result, Rows::Queries));
            let gradient = operands[GRADIENT].as_ref().expect("order 1 has a gradient").array(Because::OpHasRule);
            let attention = part.attend.for_kernel(|i| operands[i].as_ref());
            let Some((shares, scores)) = attention.gradients(OP, forward.each_ref(), gradient, bias.is_some())? else {
                return part.by_definition(operands);
            };
            let share = |&operand: &usize| shares.get(operand).or(scores.as_ref()).expect("it is the bias").clone();
            Ok(wanted.iter().map(share).map(Value::from).collect())
        })
    }

    /// Sums what `each` gives for blocks of at most `most` queries, from this op and its operands cut to the block.
    fn over_blocks(
        &self,
        operands: &[Option<Value>],
        most: usize,
        each: impl Fn(&Self, &Block, &[Option<Value>]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let attend = self.attend.seeded(operands[SEED].as_ref())?;
        let [mixed, _] = attend.results(|i| operands[i].as_ref())?;
        // The gradient of a value is cut as that value is.
        let mut rows = vec![Rows::Queries, Rows::Keys, Rows::Keys, Rows::Queries, Rows::Queries, Rows::Queries];
        let mut results = vec![(mixed.with_kind(mixed.kind.compute()), Rows::Queries)];
        for wanted in &self.orders {
            rows.extend(results.iter().map(|&(_, rows)| rows));
            results = wanted.iter().map(|&i| (gradient_spec(operands[i].as_ref()), rows[i])).collect();
        }
        summed(&Block::cut(&mixed.dims[..mixed.dims.len() - 1].into(), most), &results, |block| {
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

    /// `shares` as the results of this op.
    fn finished(shares: Vec<Value>, specs: &[Spec; RESULTS]) -> Result<[Value; RESULTS]> {
        let result = |(i, Spec { dims, kind }): (usize, &Spec)| match shares.get(i) {
            Some(share) => share.sum_to(OP, dims, *kind),
            None => shares[0].full_of(OP, dims, 0)?.cast(OP, *kind),
        };
        let results = specs.iter().enumerate().map(result).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|i| results[i].clone()))
    }
}

/// The results of the last of `orders` for one block, whose queries have the sizes `queries`.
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
        let shares = self.by_kernel(&constants(call), forward.each_ref())?;
        Ok(Some(Self::finished(shares, specs)?.map(|share| share.into_array(Because::OpHasRule))))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::ALL_OPERANDS
    }

    fn vjp(&self, pass: &mut Backward, gradients: [Value; RESULTS]) -> Result<()> {
        self.give_shares(pass, &gradients[..self.wanted().len()])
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
