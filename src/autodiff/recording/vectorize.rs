//! A function of one sample, recorded once and then run on a whole batch.
//!
//! The batched ops are ordinary ones, with a history of their own. So a weight that all samples share gets its gradient
//! from one product, and not from a sum of per-sample ones.
use crate::autodiff::{BatchOperand, Dependence, Purpose, Recorded, Recording, Value, Variable};
use crate::error::{Error, Result};

/// `function` of each sample of `inputs`, which have the same first size, with its results stacked.
pub(crate) fn vectorized(
    op: &'static str,
    inputs: &[Value],
    function: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    PerSample::record(op, inputs, function)?.run(inputs)
}

/// The size that `inputs` share on axis 0, which counts `what`.
pub(crate) fn first_size(op: &'static str, inputs: &[Value], what: &str) -> Result<usize> {
    let first = inputs.first().ok_or_else(|| Error::argument(op, "it needs at least one tensor"))?;
    if let Some(scalar) = inputs.iter().find(|input| input.rank() == 0) {
        return Err(Error::invalid_shape(op, scalar.dims(), format!("it needs a first axis, of {what}")));
    }
    match inputs.iter().find(|input| input.dims()[0] != first.dims()[0]) {
        Some(odd) => {
            Err(Error::incompatible(op, first.dims(), odd.dims(), format!("they must have as many {what}, on axis 0")))
        }
        None => Ok(first.dims()[0]),
    }
}

pub(crate) struct PerSample {
    op: &'static str,
    recorded: Recorded,
}

impl PerSample {
    /// Runs `function` on a placeholder for one sample of each of `inputs`.
    pub(crate) fn record(
        op: &'static str,
        inputs: &[Value],
        function: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<Self> {
        first_size(op, inputs, "samples")?;
        let recording = Recording::begin(op, Purpose::Vmap);
        let sample = |input| recording.input(Variable::slice_of(input), Dependence::of([input]));
        let outputs = function(inputs.iter().map(sample).collect())?;
        let mut recorded = recording.end(&outputs)?;
        recorded.unrepeatable.take().map_or(Ok(Self { op, recorded }), Err)
    }

    /// The most elements that any one value of a sample has.
    pub(crate) fn largest_value(&self) -> usize {
        self.recorded.variables.iter().map(|variable| variable.layout.dims.elements()).max().unwrap_or(0)
    }

    /// The outputs for `inputs`, which may have another number of samples than those that it was recorded with.
    pub(crate) fn run(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        let size = inputs[0].dims()[0];
        let outputs =
            self.recorded.replay_batched(size, inputs.iter().cloned().map(BatchOperand::PerSample).collect())?;
        outputs.iter().map(|output| output.leading(self.op, size)).collect()
    }
}
