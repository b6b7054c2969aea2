//! A function of one sample, recorded once and then run on a whole batch.
//!
//! The batched ops are ordinary ones, with a history of their own. So a weight that all samples share gets its gradient
//! from one product, and not from a sum of per-sample ones.
use super::batch::BatchOperand;
use crate::autodiff::{
    Backward, Batch, Because, Edge, Form, Link, Operand, Purpose, Recorded, Recording, Rule, Step, Value, Variable,
};
use crate::error::{Error, Result};
use crate::shape::layout::Layout;

/// `function` of each sample of `inputs`, which have the same first size, with its results stacked.
pub(crate) fn vectorized(
    op: &'static str,
    inputs: &[Value],
    function: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    PerSample::record(op, inputs, function)?.run(inputs)
}

pub(crate) struct PerSample {
    op: &'static str,
    recorded: Recorded,
    outputs: Vec<Operand>,
}

/// What the rest of the function needs of a variable.
#[derive(Clone, Copy, Default)]
struct Need {
    /// The last step that reads it. An output is read after them all.
    until: Option<usize>,
    history: bool,
}

fn is_needed(step: &Step, results: &[Need]) -> bool {
    matches!(step.form, Form::Check) || results.iter().any(|need| need.until.is_some())
}

impl PerSample {
    /// Runs `function` on a placeholder for one sample of each of `inputs`.
    pub(crate) fn record(
        op: &'static str,
        inputs: &[Value],
        function: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<Self> {
        let first = inputs.first().ok_or_else(|| Error::argument(op, "it needs at least one tensor"))?;
        if let Some(scalar) = inputs.iter().find(|input| input.rank() == 0) {
            return Err(Error::invalid_shape(op, scalar.dims(), "it needs a first axis, of samples"));
        }
        if let Some(odd) = inputs.iter().find(|input| input.dims()[0] != first.dims()[0]) {
            return Err(Error::incompatible(op, first.dims(), odd.dims(), "they must have as many samples, on axis 0"));
        }
        let recording = Recording::begin(Purpose::Vmap);
        let sample = |input: &Value| {
            let Layout { dims, strides, .. } = input.array.layout();
            let layout = Layout { dims: dims[1..].into(), strides: strides[1..].into(), offset: 0 };
            let sample = Value::from(recording.input(input.backend(), layout, input.kind()));
            sample.with_link(Link::made_by(Sample, sample.spec(), [Edge::to(input, false)]))
        };
        let outputs = function(inputs.iter().map(sample).collect())?;
        let (mut recorded, outputs) = recording.end(op, &outputs)?;
        recorded.unrepeatable.take().map_or(Ok(Self { op, recorded, outputs }), Err)
    }

    /// The most elements that any one value of a sample has.
    pub(crate) fn largest_value(&self) -> usize {
        self.recorded.variables.iter().map(|variable| variable.layout.dims.elements()).max().unwrap_or(0)
    }

    fn needs(&self) -> Vec<Need> {
        fn note(needs: &mut [Need], operands: &[Operand], at: usize, history: bool) {
            for operand in operands {
                if let Operand::Variable(index, link) = operand {
                    needs[*index].until.get_or_insert(at);
                    needs[*index].history |= history && link.is_live();
                }
            }
        }
        let Recorded { variables, steps, .. } = &self.recorded;
        let mut needs = vec![Need::default(); variables.len()];
        note(&mut needs, &self.outputs, steps.len(), true);
        for (at, step) in steps.iter().enumerate().rev() {
            let results = &needs[step.results.clone()];
            if is_needed(step, results) {
                let history = results.iter().any(|need| need.history);
                note(&mut needs, &step.operands, at, history);
            }
        }
        needs
    }

    /// The outputs for `inputs`, which may have another number of samples than those that it was recorded with.
    pub(crate) fn run(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        let (Recorded { variables, steps, .. }, needs, size) = (&self.recorded, self.needs(), inputs[0].dims()[0]);
        let mut values: Vec<Option<Value>> = inputs.iter().cloned().map(Some).collect();
        values.resize(variables.len(), None);
        let resolved = |values: &[Option<Value>], operands: &[Operand], history: bool| {
            let resolve = |operand: &Operand| match operand {
                Operand::Variable(index, link) => {
                    let all = values[*index].as_ref().expect("it is still needed");
                    BatchOperand::PerSample(if history {
                        all.with_link(link.of_batch(all))
                    } else {
                        all.detached(Because::NoHistory)
                    })
                }
                Operand::Constant(value) => {
                    BatchOperand::Shared(if history { value.clone() } else { value.detached(Because::NoHistory) })
                }
                Operand::Number(number) => BatchOperand::Number(*number),
            };
            operands.iter().map(resolve).collect()
        };
        for (at, step) in steps.iter().enumerate() {
            let wanted = &needs[step.results.clone()];
            if !is_needed(step, wanted) {
                continue;
            }
            let operands = resolved(&values, &step.operands, wanted.iter().any(|need| need.history));
            // Before the step, so that a write is the only holder of its target.
            for operand in &step.operands {
                if let Operand::Variable(index, _) = operand
                    && needs[*index].until == Some(at)
                {
                    values[*index] = None;
                }
            }
            let results: Vec<_> = variables[step.results.clone()].iter().map(Variable::spec).collect();
            let results = Batch::new(step.name, size, &results, operands).apply(&step.op)?;
            for (index, result) in step.results.clone().zip(results) {
                values[index] = needs[index].until.map(|_| result);
            }
        }
        let outputs = Batch::new(self.op, size, &[], resolved(&values, &self.outputs, true));
        (0..self.outputs.len()).map(|i| outputs.leading(i)).collect()
    }
}

impl Link {
    /// Given the history that a sample had in the recording, gives the history for `all`, its batch.
    pub(crate) fn of_batch(&self, all: &Value) -> Self {
        self.node().filter(|_| self.is_live()).map(|node| node.rule.link_of_batch(self, all)).unwrap_or_default()
    }
}

/// The rule of one sample of a traced input.
#[derive(Debug)]
struct Sample;

impl Rule for Sample {
    fn name(&self) -> &'static str {
        "sample"
    }

    fn backward(&self, _: &mut Backward, _: Value) -> Result<()> {
        let reason = "a pass inside its closure reached a traced input, and cannot go on to what that was made from; \
                      use `grad`, or `detach` the input";
        Err(Error::NoDerivative { op: "vmap", reason })
    }
}
