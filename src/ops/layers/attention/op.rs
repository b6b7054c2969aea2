//! Attention as an op, whose kernel and gradient store no scores.
use super::OP;
use super::blocks::Block;
use super::derivative::{Derivative, constants};
use crate::autodiff::{Backward, Batch, Because, Call, Op, Saves, Spec, Value};
use crate::device::{Array, Attention, Dropping};
use crate::dtype::Number;
use crate::error::{Error, Result};
use crate::ops::vjp::give_summed;
use crate::shape::dims::{self, Dims};

// The positions of the optional operands, which follow the queries, the keys and the values.
pub(super) const MASK: usize = 3;
pub(super) const BIAS: usize = 4;
/// An `i64` that replaces the seed of the dropout. An op's attributes are the same on every call of a plan and for every
/// sample of a batch, so there the seed is an operand.
pub(super) const SEED: usize = 5;
/// The position at which a [`Derivative`] has the gradient of the mixed values.
pub(super) const GRADIENT: usize = 6;

/// Its results are the mixed values, and what the kernel's gradient needs of each softmax. The definition leaves that NaN.
#[derive(Clone, Copy, Debug)]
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
    pub(super) fn for_kernel<'a>(&self, operand: impl Fn(usize) -> Option<&'a Value>) -> Attention<'a> {
        let array = |i| operand(i).map(|given| given.array(Because::OpHasRule));
        let [queries, keys, values] = [0, 1, 2].map(|i| array(i).expect("it is not optional"));
        let Self { diagonal, scale, dropping } = *self;
        Attention { queries, keys, values, mask: array(MASK), bias: array(BIAS), diagonal, scale, dropping }
    }

    /// This op with the seed that its operand [`SEED`] holds, if it has one.
    pub(super) fn seeded(&self, seed: Option<&Value>) -> Result<Self> {
        let (Some(seed), Some(dropping)) = (seed, self.dropping) else { return Ok(*self) };
        let seed = seed.array(Because::Discrete).to_vec::<i64>(OP)?[0].cast_unsigned();
        Ok(Self { dropping: Some(Dropping { seed, ..dropping }), ..*self })
    }

    /// The op that gives the queries of `block` what this one gives them.
    pub(super) fn within(&self, block: &Block) -> Self {
        Self {
            diagonal: self.diagonal.map(|diagonal| diagonal.saturating_add_unsigned(block.first_in_batch())),
            dropping: self.dropping.map(|dropping| dropping.skipping(block.first)),
            ..*self
        }
    }

    /// The sizes of the results, or the error if the operands do not fit.
    pub(super) fn results<'a>(&self, operand: impl Fn(usize) -> Option<&'a Value>) -> Result<[Spec; 2]> {
        Error::require_finite(OP, "scale", self.scale)?;
        let [queries, keys, values] = [0, 1, 2].map(|i| operand(i).expect("it is not optional"));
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
        for (i, what) in [(MASK, "mask"), (BIAS, "bias")] {
            if let Some(odd) = operand(i).filter(|given| !given.layout().stretches_to(&scores)) {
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
}

impl Op<2> for Attend {
    const VJP_NEEDS_VALUES: bool = true;

    fn name(&self) -> &'static str {
        OP
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        self.results(|i| call.optional(i))
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 2]>> {
        let [mixed, softmax] = self.sizes(call)?;
        let unknown =
            Array::full(OP, call.operand(0).backend(), &Dims::default(), softmax.kind, Number::Float(f64::NAN))?;
        Ok(Some([
            Derivative::of(*self).by_definition(&constants(call))?[0].cast(OP, mixed.kind)?,
            Value::from(unknown).stretched(OP, &softmax.dims),
        ]))
    }

    fn kernel(&self, call: &mut Call, [spec, _]: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        let results = self.seeded(call.optional(SEED))?.for_kernel(|i| call.optional(i)).run(OP, &spec.dims)?;
        results.map(|[mixed, softmax]| Ok([mixed.dense_as(OP, spec.kind)?, softmax])).transpose()
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::ALL_OPERANDS.result(0).result(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient, _]: [Value; 2]) -> Result<()> {
        let attention = Derivative::of(*self);
        if pass.options.traced {
            return attention.give_shares(pass, &[gradient]);
        }
        let (mut operands, results) =
            (pass.saved_operands(), [0, 1].map(|i| pass.result(i).into_array(Because::OpHasRule)));
        let wanted: Vec<_> = (0..operands.len()).filter(|&operand| pass.wants(operand)).collect();
        operands.push(Some(gradient));
        let shares = attention.by(&wanted).by_kernel(&operands, results.each_ref())?;
        wanted.into_iter().zip(shares).try_for_each(|(operand, share)| give_summed(pass, operand, &share))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 2]>> {
        if self.dropping.is_some() {
            // Each sample has its own seed.
            return Ok(None);
        }
        let rank = batch.results[0].dims.len();
        // A mask may not have batch axes that the scores lack.
        let queries = || batch.leading(0)?.reshape(OP, &batch.padded(&batch.sample_dims(0), rank)?);
        batch.run(*self, |i| if i == 0 { queries() } else { batch.aligned(i, rank) })
    }
}
