//! The gradient of a compiled call, when it is taken from outside the call. The backward pass is a second plan.
//!
//! The forward plan also returns the values that it stores anyway and that the backward pass reads. That pass computes
//! the elementwise formulas between them again, which costs less than storing and fetching each.
use super::control::optimize;
use super::liveness::used_variables;
use super::plan::Steps;
use crate::autodiff::{
    Backward, Because, Dependence, Edge, Effects, Form, GradScope, InBackwardPass, JointRule, Link, Operand,
    PassOptions, Purpose, Recorded, Recording, Value, Variable, next_id, propagate, with_joint_rule,
};
use crate::error::{Error, Result};
use crate::ops::control::{Known, replay_knowing};
use crate::shape::layout::Layout;
use crate::sync::lock;
use foldhash::HashMap;
use std::sync::{Arc, Mutex};

const OP: &str = "compile";
const MAX_PLANS: usize = 8;

/// A recorded function, some of whose inputs were traced.
pub(super) struct Differentiable {
    /// Its outputs are the function's.
    recorded: Recorded,
    /// The histories in the recording depend on it, and so count for as long as it is open.
    scope: GradScope,
    /// That of each input in the recording.
    dependences: Vec<Dependence>,
    /// For each output, the inputs that its gradient reaches.
    behind: Vec<Vec<usize>>,
    /// The variables that the backward pass does not compute again.
    stored: Vec<usize>,
    /// Those of them that it reads. The forward plan returns them after all else.
    saved: Vec<usize>,
    plans: Mutex<Vec<(Request, Arc<BackwardPlan>)>>,
}

/// All that a backward plan depends on.
#[derive(PartialEq)]
struct Request {
    /// Whether the pass is that of `backward()`.
    to_leaves: bool,
    /// For each input, whether the pass needs its gradient.
    wanted: Vec<bool>,
    /// For each output that has one, the layout of its cotangent.
    cotangents: Vec<Option<Layout>>,
}

struct BackwardPlan {
    /// Its inputs are the function's, the saved values, and the cotangents.
    steps: Steps,
    /// The input that each of its outputs is the gradient of.
    inputs: Vec<usize>,
}

impl Differentiable {
    /// The first `outputs` of `recorded` are the function's. Returns the forward plan too, or `None` if a backward pass
    /// would fail, which it then must do op by op.
    pub(super) fn new(
        mut recorded: Recorded,
        outputs: usize,
        layouts: &[Option<Layout>],
        (scope, dependences): (GradScope, Vec<Dependence>),
    ) -> Result<Option<(Arc<Self>, Steps)>> {
        let (stored, others) = (stored_variables(&recorded), recorded.outputs.split_off(outputs));
        let behind = |output: usize| {
            let inputs = recorded.inputs_behind(&Vec::from_iter((0..outputs).map(|i| i == output)));
            Vec::from_iter((0..inputs.len()).filter(|&input| inputs[input]))
        };
        let behind = (0..outputs).map(behind).collect();
        let mut this =
            Self { recorded, scope, dependences, behind, stored, saved: Vec::new(), plans: Mutex::default() };

        let dense = |output: &Operand| Some(Layout::dense(&this.recorded.spec_of(output).dims));
        let cotangents = this.recorded.outputs.iter().map(dense).collect();
        let everything = Request { to_leaves: false, wanted: vec![true; layouts.len()], cotangents };
        let Ok((pass, _)) = this.record_pass(&everything) else { return Ok(None) };
        let used = used_variables(&pass, &vec![true; pass.outputs.len()]);
        // A higher derivative replays the whole function, which needs every draw.
        let draws = this.recorded.steps.iter().filter(|step| step.is_random()).flat_map(|step| step.results.clone());
        let draws: foldhash::HashSet<_> = draws.collect();
        let stored = this.stored.iter().copied().zip(&used[layouts.len()..]);
        this.saved = stored
            .filter(|(variable, is_used)| **is_used || draws.contains(variable))
            .map(|(variable, _)| variable)
            .collect();

        let saved = this.saved.iter().map(|&variable| Operand::Variable(variable, Link::default()));
        this.recorded.outputs.extend(others.into_iter().chain(saved));
        let forward = optimize(&this.recorded, layouts, &vec![true; this.recorded.outputs.len()])?;
        this.recorded.outputs.truncate(outputs);
        Ok(Some((Arc::new(this), Steps::new(forward))))
    }

    /// How many values the forward plan returns for the backward pass.
    pub(super) fn saved(&self) -> usize {
        self.saved.len()
    }

    /// The `outputs` of the forward plan for `inputs`, with their history.
    pub(super) fn with_history(
        self: &Arc<Self>,
        inputs: &[Value],
        outputs: Vec<Value>,
        saved: Vec<Value>,
    ) -> Vec<Value> {
        let dependence = |(behind, output): (&Vec<usize>, &Operand)| {
            let all = Dependence::of(behind.iter().map(|&input| &inputs[input]));
            let has_leaves = matches!(output, Operand::Variable(_, link) if PassOptions::to_leaves(false).wants(link));
            if has_leaves { all } else { all.without_leaves() }
        };
        let results = outputs.into_iter().zip(self.behind.iter().zip(&self.recorded.outputs).map(dependence)).collect();
        let edges = inputs.iter().map(|input| Edge::to(input, true)).collect();
        with_joint_rule(CompiledCall { function: self.clone(), saved }, results, edges)
    }

    /// Records a backward pass. Its inputs are the function's, the stored variables, and the cotangents. Its outputs are
    /// the gradients of the inputs that it also returns.
    fn record_pass(&self, request: &Request) -> Result<(Recorded, Vec<usize>)> {
        let (recording, _pass) = (Recording::begin(OP, Purpose::Compile), InBackwardPass::set(true));
        let variables = &self.recorded.variables;
        let constant = |variable: &Variable| recording.input(variable.clone(), Dependence::default());
        let input = |i: usize| match request.wanted[i] {
            true => recording.input(variables[i].clone(), self.dependences[i].clone()),
            false => constant(&variables[i]),
        };
        let inputs = Vec::from_iter((0..self.recorded.inputs).map(input));
        let known: Known = self.stored.iter().map(|&variable| (variable, constant(&variables[variable]))).collect();
        let cotangent = |(layout, output): (&Option<Layout>, &Operand)| {
            let (kind, backend) = (self.recorded.spec_of(output).kind, self.recorded.backend_of(output).clone());
            layout.map(|layout| constant(&Variable { layout, kind, backend }))
        };
        let cotangents = request.cotangents.iter().zip(&self.recorded.outputs).map(cotangent).collect();
        let options = if request.to_leaves { PassOptions::to_leaves(false) } else { self.scope.pass(false) };

        // An op that saves its own result has saved the replayed one, so that is replaced too, once the trace has ended.
        let mut replaced = HashMap::default();
        let mut replace = |own: &Value, given: &Value| replaced.extend(own.variable().zip(given.variable()));
        let options = options.stopping_below(next_id());
        let outputs = replay_knowing(&self.recorded, inputs.clone(), &known, Effects::Skip, &mut replace)?;
        let forward_steps = recording.steps();
        let (found, gradients): (_, Vec<_>) = gradients_of(&inputs, &outputs, cotangents, options)?.into_iter().unzip();
        let mut pass = recording.end(&gradients)?;
        pass.unrepeatable.take().map_or(Ok(()), Err)?;
        pass.replace_variables(&replaced, forward_steps);
        Ok((pass, found))
    }

    /// `values` are the inputs, the saved values and the cotangents. `None` if the pass reads what was not saved.
    fn plan(&self, request: Request, values: &[Value]) -> Result<Option<Arc<BackwardPlan>>> {
        if let Some((_, plan)) = lock(&self.plans).iter().find(|(own, _)| *own == request) {
            return Ok(Some(plan.clone()));
        }
        let (pass, inputs) = self.record_pass(&request)?;
        let (wanted, mut given) = (vec![true; inputs.len()], values.iter().map(|value| *value.layout()));
        let mut layouts = Vec::from_iter(given.by_ref().take(self.recorded.inputs).map(Some));
        layouts.extend(
            self.stored.iter().map(|variable| self.saved.binary_search(variable).ok().and_then(|_| given.next())),
        );
        layouts.extend(given.map(Some));
        if used_variables(&pass, &wanted).iter().zip(&layouts).any(|(is_used, layout)| *is_used && layout.is_none()) {
            return Ok(None);
        }
        let plan = Arc::new(BackwardPlan { steps: Steps::new(optimize(&pass, &layouts, &wanted)?), inputs });
        let mut plans = lock(&self.plans);
        plans.insert(0, (request, plan.clone()));
        plans.truncate(MAX_PLANS);
        Ok(Some(plan))
    }
}

/// The results of the steps that the forward plan cannot fuse away, in ascending order.
fn stored_variables(recorded: &Recorded) -> Vec<usize> {
    let (mut is_in_memory, mut stored) = (vec![false; recorded.variables.len()], Vec::new());
    recorded.outputs.iter().filter_map(Operand::variable).for_each(|variable| is_in_memory[variable] = true);
    for step in recorded.steps.iter().rev() {
        let first = step.results.start;
        let (is_stored, reads_memory) = match &step.form {
            Form::View | Form::Alias(_) => (false, is_in_memory[first]),
            Form::Formula { over, .. } => {
                (is_in_memory[first] || *over != recorded.variables[first].layout.dims, false)
            }
            _ => (true, true),
        };
        stored.extend(step.results.clone().rev().filter(|_| is_stored));
        step.operands.iter().filter_map(Operand::variable).for_each(|variable| is_in_memory[variable] |= reads_memory);
    }
    stored.reverse();
    stored
}

/// The position and the gradient of each of `inputs` that the `cotangents` of `outputs` reach.
fn gradients_of(
    inputs: &[Value],
    outputs: &[Value],
    cotangents: Vec<Option<Value>>,
    options: PassOptions,
) -> Result<Vec<(usize, Value)>> {
    let roots = Vec::from_iter(outputs.iter().map(Value::link));
    let seeds = roots.iter().zip(cotangents).filter_map(|(root, cotangent)| Some((root, cotangent?)));
    let positions: HashMap<_, _> = inputs.iter().map(Value::node_id).zip(0..).collect();
    let found = propagate(seeds, options)?.into_iter();
    Ok(found.filter_map(|(link, gradient)| Some((*positions.get(&link.id())?, gradient))).collect())
}

struct CompiledCall {
    function: Arc<Differentiable>,
    saved: Vec<Value>,
}

impl CompiledCall {
    /// `None` if only running op by op gives the gradients.
    fn by_plan(
        &self,
        pass: &Backward,
        inputs: &[Value],
        cotangents: &[Option<Value>],
    ) -> Result<Option<Vec<(usize, Value)>>> {
        if pass.options.create_graph || Recording::is_open() || cotangents.iter().flatten().any(Value::is_placeholder) {
            return Ok(None);
        }
        let request = Request {
            to_leaves: pass.options.variables_of.is_none(),
            wanted: (0..inputs.len()).map(|i| pass.wants(i)).collect(),
            cotangents: cotangents
                .iter()
                .map(|own| own.as_ref().map(|own| Layout { offset: 0, ..*own.layout() }))
                .collect(),
        };
        let values = Vec::from_iter(inputs.iter().chain(&self.saved).chain(cotangents.iter().flatten()).cloned());
        let Some(plan) = self.function.plan(request, &values)? else { return Ok(None) };
        match plan.steps.run_on(values.iter().map(super::plan::Content::Borrowed), None) {
            Ok(gradients) => Ok(Some(plan.inputs.iter().copied().zip(gradients).collect())),
            Err(Error::NeedsValues { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Runs the function's ops again, with the random numbers that it drew, so that the pass can be recorded.
    fn op_by_op(
        &self,
        pass: &Backward,
        inputs: &[Value],
        cotangents: Vec<Option<Value>>,
    ) -> Result<Vec<(usize, Value)>> {
        let input =
            |(input, edge): (&Value, &Edge)| input.with_new_node(edge.link.dependence().cloned().unwrap_or_default());
        let inputs = Vec::from_iter(inputs.iter().zip(pass.edges()).map(input));
        let options = pass.options.stopping_below(next_id());
        let known = self
            .function
            .saved
            .iter()
            .copied()
            .zip(self.saved.iter().map(|own| own.detached(Because::NoHistory)))
            .collect();
        let outputs = replay_knowing(&self.function.recorded, inputs.clone(), &known, Effects::Skip, &mut |_, _| {})?;
        gradients_of(&inputs, &outputs, cotangents, options)
    }
}

impl JointRule for CompiledCall {
    const NAME: &str = "compiled";
    const CALLS_USER_CODE: bool = false;

    fn backward(&self, pass: &mut Backward, cotangents: Vec<Option<Value>>) -> Result<()> {
        let inputs = Vec::from_iter((0..pass.edges().len()).map(|i| pass.operand(i)));
        let gradients = match self.by_plan(pass, &inputs, &cotangents)? {
            Some(gradients) => gradients,
            None => self.op_by_op(pass, &inputs, cotangents)?,
        };
        gradients.into_iter().try_for_each(|(input, gradient)| pass.give(input, gradient))
    }
}
