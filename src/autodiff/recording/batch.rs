//! What a batching rule sees: one call of an op, where some operands have a leading axis of samples.
use crate::autodiff::{Arg, Call, Op, PerResult, SharedOp, Spec, Value};
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::dims::{self, AxisSet, Dims};
use std::cell::Cell;

#[derive(Clone)]
pub(crate) enum BatchOperand {
    /// It has one more leading axis than in the op's own call.
    PerSample(Value),
    /// It is the same for every sample.
    Shared(Value),
    Number(Number),
}

impl BatchOperand {
    pub(crate) fn new(value: Value, is_per_sample: bool) -> Self {
        if is_per_sample { Self::PerSample(value) } else { Self::Shared(value) }
    }

    pub(crate) fn is_per_sample(&self) -> bool {
        matches!(self, Self::PerSample(_))
    }

    pub(crate) fn value(&self) -> Option<&Value> {
        match self {
            Self::PerSample(value) | Self::Shared(value) => Some(value),
            Self::Number(_) => None,
        }
    }

    pub(super) fn map(&self, change: impl FnOnce(&Value) -> Value) -> Self {
        self.value().map_or_else(|| self.clone(), |value| Self::new(change(value), self.is_per_sample()))
    }

    /// The value with a leading axis of `size`. One that is shared is repeated along it, with no copy.
    pub(crate) fn leading(&self, op: &'static str, size: usize) -> Result<Value> {
        match self {
            Self::Shared(value) => value.broadcast_to(op, &dims::checked(op, &[&[size], &value.dims()[..]].concat())?),
            _ => Ok(self.clone().into()),
        }
    }
}

impl From<BatchOperand> for Value {
    fn from(operand: BatchOperand) -> Self {
        match operand {
            BatchOperand::PerSample(value) | BatchOperand::Shared(value) => value,
            BatchOperand::Number(_) => unreachable!("this operand is a value"),
        }
    }
}

/// Operands are numbered as in the op's [`Call`]. At least one is per sample, unless the op is random.
pub(crate) struct Batch<'a> {
    /// The op that the user called, for errors.
    pub(crate) name: &'static str,
    /// The number of samples.
    pub(crate) size: usize,
    /// The sizes of the results for one sample.
    pub(crate) results: &'a [Spec],
    operands: Vec<BatchOperand>,
    /// The call that [`run_in_place`](Self::run_in_place) has put off.
    write: Cell<Option<(SharedOp, Vec<Value>)>>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(name: &'static str, size: usize, results: &'a [Spec], operands: Vec<BatchOperand>) -> Self {
        Self { name, size, results, operands, write: Cell::new(None) }
    }

    pub(crate) fn operands(&self) -> &[BatchOperand] {
        &self.operands
    }

    pub(crate) fn is_per_sample(&self, i: usize) -> bool {
        self.operands[i].is_per_sample()
    }

    /// Operand `i`, unless it is absent. It has the leading axis only if it [is per sample](Self::is_per_sample).
    pub(crate) fn optional(&self, i: usize) -> Option<&Value> {
        self.operands[i].value()
    }

    /// As [`optional`](Self::optional), for an operand that is a value.
    pub(crate) fn operand(&self, i: usize) -> &Value {
        self.optional(i).expect("this operand is a value")
    }

    /// The sizes of operand `i` for one sample.
    pub(crate) fn sample_dims(&self, i: usize) -> Dims {
        self.operand(i).dims()[usize::from(self.is_per_sample(i))..].into()
    }

    /// These sizes after the leading axis.
    pub(crate) fn dims(&self, sample: &[usize]) -> Result<Dims> {
        dims::checked(self.name, &[&[self.size], sample].concat())
    }

    /// Where these axes of a sample are in the batch.
    pub(crate) fn axes(&self, axes: AxisSet) -> AxisSet {
        axes.iter().map(|axis| axis + 1).collect()
    }

    /// Operand `i` with the leading axis. One that is shared is repeated along it, with no copy.
    pub(crate) fn leading(&self, i: usize) -> Result<Value> {
        self.operands[i].leading(self.name, self.size)
    }

    /// [`leading`](Self::leading), with that axis and the first of a sample as one.
    pub(crate) fn merged(&self, i: usize) -> Result<Value> {
        let dims = self.sample_dims(i);
        self.leading(i)?.reshape(self.name, &dims.with(0, self.size * dims[0]))
    }

    /// Operand `i` such that it broadcasts against a batch whose samples have `rank` axes.
    pub(crate) fn aligned(&self, i: usize, rank: usize) -> Result<Value> {
        if !self.is_per_sample(i) {
            return Ok(self.operand(i).clone());
        }
        self.operand(i).reshape(self.name, &self.padded(&self.sample_dims(i), rank)?)
    }

    /// [`dims`](Self::dims), with sizes of 1 that bring the sample to `rank` axes.
    pub(crate) fn padded(&self, sample: &[usize], rank: usize) -> Result<Dims> {
        self.dims(&[&vec![1; rank.saturating_sub(sample.len())], sample].concat())
    }

    /// Runs `op` on these operands, with `prepare(i)` in place of each that is a value.
    pub(crate) fn run<const N: usize>(
        &self,
        op: impl Op<N>,
        prepare: impl Fn(usize) -> Result<Value>,
    ) -> Result<Option<[Value; N]>> {
        let results = self.run_erased(&crate::autodiff::erase(op), &prepare)?;
        Ok(Some(super::erased::exactly(results)))
    }

    /// [`run`](Self::run) as the whole rule of an op that writes to a part of its first operand. The op runs after the
    /// rule, once this batch has dropped that operand, and so need not copy it.
    pub(crate) fn run_in_place(
        &self,
        op: impl Op,
        prepare: impl Fn(usize) -> Result<Value>,
    ) -> Result<Option<[Value; 1]>> {
        self.write
            .set(Some((crate::autodiff::erase(op), (0..self.operands.len()).map(prepare).collect::<Result<_>>()?)));
        Ok(None)
    }

    /// The rule of an op whose attributes, given as `op`, already count the leading axis.
    pub(crate) fn run_leading<const N: usize>(&self, op: impl Op<N>) -> Result<Option<[Value; N]>> {
        self.run(op, |i| self.leading(i))
    }

    fn run_erased(&self, op: &SharedOp, prepare: &dyn Fn(usize) -> Result<Value>) -> Result<PerResult<Value>> {
        let values = (0..self.operands.len()).map(|i| self.optional(i).map(|_| prepare(i)).transpose());
        let values = values.collect::<Result<Vec<_>>>()?;
        let args = self.operands.iter().zip(&values).map(|(operand, value)| match operand {
            BatchOperand::Number(number) => Arg::Number(*number),
            _ => value.as_ref().into(),
        });
        Call::new(self.name, &mut args.collect::<Vec<_>>()).run_erased(op)
    }

    /// The results of `op` with the leading axis, by its rule or else by a loop.
    pub(super) fn apply(mut self, op: &SharedOp) -> Result<PerResult<Value>> {
        let dims = self.results.iter().map(|spec| self.dims(&spec.dims)).collect::<Result<PerResult<_>>>()?;
        if let Some(results) = op.rules().map(|rules| rules.batch(&self)).transpose()?.flatten() {
            return results.iter().zip(&dims).map(|(result, dims)| result.reshape(self.name, dims)).collect();
        }
        if let Some((write, mut values)) = self.write.take() {
            self.operands.clear();
            return Call::new(self.name, &mut values.iter_mut().map(Arg::Spare).collect::<Vec<_>>()).run_erased(&write);
        }
        if self.size == 0 {
            let beside = (0..self.operands.len()).find_map(|i| self.optional(i)).expect("one operand is a value");
            let empty = |(spec, dims): (&Spec, &Dims)| beside.filled(self.name, spec.with_dims(*dims), 0);
            return self.results.iter().zip(&dims).map(empty).collect();
        }
        let sample = |at: usize| {
            self.run_erased(op, &|i| match self.is_per_sample(i) {
                true => self.operand(i).narrowed(self.name, 0, at, 1).without(self.name, AxisSet::one(0)),
                false => Ok(self.operand(i).clone()),
            })
        };
        let samples = (0..self.size).map(sample).collect::<Result<Vec<_>>>()?;
        let stacked = |i| Value::stack(self.name, &samples.iter().map(|results| &results[i]).collect::<Vec<_>>(), 0);
        (0..self.results.len()).map(stacked).collect()
    }
}
