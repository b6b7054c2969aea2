//! The settings and the operands of one attention op, which its kernel, definition and derivatives all read.
use crate::autodiff::{Because, Spec, Value};
use crate::device::{Attention, Dropping};
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};

pub(super) const OP: &str = "attention";

// The positions of the optional operands, which follow the queries, the keys and the values.
pub(super) const MASK: usize = 3;
pub(super) const BIAS: usize = 4;
/// An `i64` that replaces the dropout's seed. Under `compile` and `vmap` the seed must be an operand, since an op's
/// attributes are the same on every call and for every sample.
pub(super) const SEED: usize = 5;
/// The position at which a [`Derivative`] has the gradient of attention's output.
pub(super) const GRADIENT: usize = 6;

/// The attention op. Its results are the output, and statistics of each softmax that the backward kernel needs. The
/// definition fills the statistics with NaN.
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

/// The queries, the keys and the values.
pub(super) fn required(operands: &[Option<Value>]) -> [&Value; 3] {
    [0, 1, 2].map(|i| operands[i].as_ref().expect("it is not optional"))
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
            if let Some(wrong) = operand(i).filter(|given| !given.layout().stretches_to(&scores)) {
                let rule = format!("the {what} must broadcast to the scores");
                return Err(Error::incompatible(OP, &scores, wrong.dims(), rule));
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
