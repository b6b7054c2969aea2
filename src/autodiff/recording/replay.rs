//! Running the steps of a recording again, as ordinary ops on other values. They then have a history of their own, and
//! join whatever recording those values belong to.
use crate::autodiff::graph::leaf::Alias;
use crate::autodiff::{
    Arg, Backward, Batch, BatchOperand, Because, Call, Dependence, Edge, Link, Operand, PerResult, Recorded, Rule,
    Spec, Step, Value, Variable,
};
use crate::error::{Error, Result};
use foldhash::HashMap;

/// Whether a replay also runs the steps whose results it does not need, but which may fail or draw random numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effects {
    Keep,
    /// They have run on these very values before.
    Skip,
}

/// What the rest of the function needs of a variable.
#[derive(Clone, Copy, Default)]
struct Need {
    /// The last step that reads it. An output is read after them all.
    until: Option<usize>,
    history: bool,
}

fn is_needed(step: &Step, results: &[Need], effects: Effects) -> bool {
    effects == Effects::Keep && step.has_effect() || results.iter().any(|need| need.until.is_some())
}

fn needs_history(results: &[Need]) -> bool {
    results.iter().any(|need| need.history)
}

impl Recorded {
    fn needs(&self, is_wanted: &dyn Fn(usize) -> bool, effects: Effects) -> Vec<Need> {
        fn note(needs: &mut [Need], operand: &Operand, at: usize, history: bool) {
            if let Operand::Variable(index, link) = operand {
                needs[*index].until.get_or_insert(at);
                needs[*index].history |= history && link.is_live();
            }
        }
        let mut needs = vec![Need::default(); self.variables.len()];
        for (_, output) in self.outputs.iter().enumerate().filter(|(i, _)| is_wanted(*i)) {
            note(&mut needs, output, self.steps.len(), true);
        }
        for (at, step) in self.steps.iter().enumerate().rev() {
            let results = &needs[step.results.clone()];
            if is_needed(step, results, effects) {
                let history = needs_history(results);
                step.operands.iter().for_each(|operand| note(&mut needs, operand, at, history));
            }
        }
        needs
    }

    /// For each input, whether a gradient can reach it from one of these outputs.
    pub(crate) fn inputs_behind(&self, outputs: &[bool]) -> Vec<bool> {
        self.needs(&|i| outputs[i], Effects::Skip)[..self.inputs].iter().map(|need| need.history).collect()
    }

    /// For each output, whether it differs between the samples of a batch, if these inputs do.
    pub(crate) fn outputs_per_sample(&self, inputs: &[bool]) -> Vec<bool> {
        let differs = |all: &[bool], operand: &Operand| matches!(operand, Operand::Variable(index, _) if all[*index]);
        let mut all = inputs[..self.inputs].to_vec();
        for step in &self.steps {
            let own = step.is_random() || step.operands.iter().any(|operand| differs(&all, operand));
            all.resize(step.results.end, own);
        }
        self.outputs.iter().map(|output| differs(&all, output)).collect()
    }

    /// The outputs for `inputs`, with each step run by `run`.
    pub(crate) fn replay(
        &self,
        inputs: Vec<BatchOperand>,
        effects: Effects,
        run: &mut dyn FnMut(&Step, Vec<BatchOperand>) -> Result<PerResult<BatchOperand>>,
    ) -> Result<Vec<BatchOperand>> {
        let needs = self.needs(&|_| true, effects);
        let mut values: Vec<_> = inputs.into_iter().take(self.inputs).map(Some).collect();
        values.resize(self.variables.len(), None);
        let resolved = |values: &[Option<BatchOperand>], operands: &[Operand], history: bool| {
            let resolve = |operand: &Operand| match operand {
                Operand::Variable(index, link) => values[*index].as_ref().expect("it is still needed").map(|value| {
                    if history { value.with_link(link.replayed(value)) } else { value.detached(Because::NoHistory) }
                }),
                Operand::Constant(value) => {
                    BatchOperand::Shared(if history { value.clone() } else { value.detached(Because::NoHistory) })
                }
                Operand::Number(number) => BatchOperand::Number(*number),
            };
            operands.iter().map(resolve).collect()
        };
        for (at, step) in self.steps.iter().enumerate() {
            let wanted = &needs[step.results.clone()];
            if !is_needed(step, wanted, effects) {
                continue;
            }
            let operands = resolved(&values, &step.operands, needs_history(wanted));
            // Before the step, so that a write is the only holder of its target.
            for index in step.operands.iter().filter_map(Operand::variable) {
                if needs[index].until == Some(at) {
                    values[index] = None;
                }
            }
            for (index, result) in step.results.clone().zip(run(step, operands)?) {
                values[index] = needs[index].until.map(|_| result);
            }
        }
        Ok(resolved(&values, &self.outputs, true))
    }

    /// The outputs for a batch of `size` samples. A step whose operands are all shared runs once.
    pub(crate) fn replay_batched(&self, size: usize, inputs: Vec<BatchOperand>) -> Result<Vec<BatchOperand>> {
        self.replay(inputs, Effects::Keep, &mut |step, operands| {
            if !(step.is_random() || operands.iter().any(BatchOperand::is_per_sample)) {
                return Ok(step.run(operands)?.into_iter().map(BatchOperand::Shared).collect());
            }
            let results: Vec<_> = self.variables[step.results.clone()].iter().map(Variable::spec).collect();
            let results = Batch::new(step.name, size, &results, operands).apply(&step.op)?;
            Ok(results.into_iter().map(BatchOperand::PerSample).collect())
        })
    }

    /// Turns what `bodies` captured into further inputs of each, and returns those values. Only a value with no
    /// history, and that is no placeholder, stays a constant.
    pub(crate) fn close(op: &'static str, bodies: &mut [Self]) -> Vec<Value> {
        let (mut captured, mut positions) = (Vec::new(), HashMap::default());
        let key = |value: &Value| (value.array.identity(), value.node_id().filter(|_| value.is_traced()));
        for operand in bodies.iter_mut().flat_map(|body| body.without_unused_history().operands_mut()) {
            match operand {
                Operand::Constant(value) if value.is_placeholder() || value.is_traced() => {
                    positions.entry(key(value)).or_insert_with(|| {
                        captured.push(value.clone());
                        captured.len() - 1
                    });
                }
                _ => {}
            }
        }
        let count = captured.len();
        for body in bodies {
            let first = body.inputs;
            for operand in body.operands_mut() {
                match operand {
                    Operand::Variable(index, _) if *index >= first => *index += count,
                    Operand::Constant(value) => {
                        let Some(position) = positions.get(&key(value)) else { continue };
                        let link = Link::of_input(op, Dependence::of([&*value]), value.spec());
                        *operand = Operand::Variable(first + position, link);
                    }
                    _ => {}
                }
            }
            body.steps.iter_mut().for_each(|step| step.results = step.results.start + count..step.results.end + count);
            body.variables.splice(first..first, captured.iter().map(Variable::like));
            body.inputs += count;
        }
        captured
    }

    /// Reads other variables in place of some. Of the `first` steps, which have run before, it then drops those whose
    /// results nothing reads.
    pub(crate) fn replace_variables(&mut self, replaced: &HashMap<usize, usize>, first: usize) {
        for operand in self.operands_mut() {
            if let Operand::Variable(index, _) = operand {
                *index = replaced.get(index).copied().unwrap_or(*index);
            }
        }
        let mut is_read = vec![false; self.variables.len()];
        self.outputs.iter().filter_map(Operand::variable).for_each(|index| is_read[index] = true);
        let mut kept = Vec::new();
        for (at, step) in std::mem::take(&mut self.steps).into_iter().enumerate().rev() {
            if at >= first && step.has_effect() || is_read[step.results.clone()].contains(&true) {
                step.operands.iter().filter_map(Operand::variable).for_each(|index| is_read[index] = true);
                kept.push(step);
            }
        }
        self.steps = kept.into_iter().rev().collect();
    }

    /// Drops the history of the operands that no gradient of an output can reach.
    fn without_unused_history(&mut self) -> &mut Self {
        let needs = self.needs(&|_| true, Effects::Keep);
        for step in self.steps.iter_mut().filter(|step| !needs_history(&needs[step.results.clone()])) {
            for operand in &mut step.operands {
                match operand {
                    Operand::Variable(_, link) => *link = Link::default(),
                    Operand::Constant(value) => *value = value.detached(Because::NoHistory),
                    Operand::Number(_) => {}
                }
            }
        }
        self
    }

    fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        self.steps.iter_mut().flat_map(|step| &mut step.operands).chain(&mut self.outputs)
    }
}

impl Step {
    /// Calls its op again, on operands that are all shared.
    pub(crate) fn run(&self, mut operands: Vec<BatchOperand>) -> Result<PerResult<Value>> {
        let args = operands.iter_mut().enumerate().map(|(i, operand)| match operand {
            BatchOperand::Number(number) => Arg::Number(*number),
            BatchOperand::Shared(value) | BatchOperand::PerSample(value) => {
                if i == 0 && self.is_write {
                    Arg::Spare(value)
                } else {
                    Arg::Shared(value)
                }
            }
        });
        Call::new(self.name, &mut args.collect::<Vec<_>>()).run_erased(&self.op)
    }
}

impl Link {
    /// Given the history that a variable had in the recording, gives the history for `value`, which takes its place.
    pub(crate) fn replayed(&self, value: &Value) -> Self {
        self.node().filter(|_| self.is_live()).map(|node| node.rule.replayed(self, value)).unwrap_or_default()
    }

    /// The history of an input of the closure of `op`, which stands for a value with this dependence.
    pub(crate) fn of_input(op: &'static str, dependence: Dependence, spec: Spec) -> Self {
        if dependence.is_live() && spec.kind.is_float() {
            Self::depending_on(dependence, Input(op), spec, [])
        } else {
            Self::default()
        }
    }
}

impl Value {
    /// This value with a new node, which has this dependence, for a nested backward pass to stop at.
    pub(crate) fn with_new_node(&self, dependence: Dependence) -> Self {
        if !(dependence.is_live() && self.kind().is_float()) {
            return self.clone();
        }
        let edge = self.is_traced().then(|| Edge::to(self, false));
        self.with_link(Link::depending_on(dependence, Alias("input"), self.spec(), edge))
    }
}

/// The rule of a traced input of a recorded closure. The field is the function that the closure was given to.
#[derive(Debug)]
struct Input(&'static str);

impl Rule for Input {
    fn name(&self) -> &'static str {
        "input"
    }

    fn backward(&self, _: &mut Backward, _: Value) -> Result<()> {
        let reason = "a pass inside its closure reached a traced input, and cannot go on to what that was made from; \
                      use `grad`, or `detach` the input";
        Err(Error::NoDerivative { op: self.0, reason })
    }
}
