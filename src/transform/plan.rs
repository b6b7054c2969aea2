//! The steps that a compiled function replays. Each value is dropped at its last use, so that the step
//! can write its result over it, or else a later step finds its memory in the pool.
use super::graph::{Graph, Node, Pass, Source, View, Work};
use crate::autodiff::{AnyOp, Arg, Because, Call, PerResult, SharedOp, Spec, Value};
use crate::device::{Array, Backend, RandomState};
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::layout::Layout;
use crate::tensor::Values;
use smallvec::SmallVec;
use std::fmt::{self, Write};
use std::sync::Arc;

/// What a compiled function does for one set of sizes. It prints with a line for each step, such as
/// `%3: f32[1024] = fused(%0, %1, %2) { mul, add }`.
#[derive(Clone)]
pub struct Plan(pub(super) Arc<Steps>);

pub(super) struct Steps {
    inputs: Vec<Spec>,
    steps: Vec<Step>,
    outputs: Vec<Operand>,
    /// The most values that are alive at once. The inputs start in the first variables.
    variables: usize,
    /// Whether it is one step that reads whole inputs, draws nothing, and gives just the outputs. Such a plan can run
    /// with no variables.
    is_one_launch: bool,
}

struct Step {
    name: &'static str,
    op: SharedOp,
    operands: Vec<Operand>,
    /// The variables that nothing reads after this step.
    frees: Vec<usize>,
    specs: Vec<Spec>,
    /// The variable of each result that is used.
    results: Vec<Option<usize>>,
    /// The devices whose generators it draws from.
    draws_on: Vec<Backend>,
}

impl Step {
    /// Later steps and plans were made for a dense result.
    #[inline]
    fn dense(&self, result: Array) -> Result<Value> {
        Ok(if result.is_dense() { result } else { result.copied_as(self.name, result.kind())? }.into())
    }

    /// What its op prints after its own name, such as ` { axis: 1 }`.
    fn attributes(&self) -> String {
        let debug = format!("{:?}", self.op);
        debug.find(" {").map_or("", |start| &debug[start..]).into()
    }
}

/// The random numbers that a run has drawn: where each generator stood before the draw, and after it.
#[derive(Default)]
pub(super) struct Draws<'a>(Vec<(&'a Backend, [RandomState; 2])>);

impl<'a> Draws<'a> {
    /// Notes where these generators stand before a step, and returns the position of the first note.
    #[inline]
    fn begin(&mut self, backends: &'a [Backend]) -> usize {
        let first = self.0.len();
        for backend in backends {
            self.0.push((backend, [backend.peek_random_state(); 2]));
        }
        first
    }

    #[inline]
    fn end(&mut self, first: usize) {
        self.0[first..].iter_mut().for_each(|(backend, [_, after])| *after = backend.peek_random_state());
    }

    /// Puts the numbers back, for the call that takes the place of this run, unless another thread has drawn since.
    pub(super) fn undo(self) {
        for (backend, [before, after]) in self.0.into_iter().rev() {
            if backend.peek_random_state() == after {
                backend.set_random_state(before);
            }
        }
    }
}

enum Operand {
    Variable(usize),
    /// Its offset counts from that of the variable's array.
    View(usize, Box<Layout>),
    Constant(Value),
    Number(Number),
}

impl Steps {
    pub(super) fn new(graph: Graph) -> Self {
        let last_readers = graph.last_readers();
        let mut variable_of: Vec<usize> = (0..graph.buffers.len()).collect();
        let (mut free, mut variables) = (Vec::new(), graph.inputs);
        let operand =
            |view: &View, variable_of: &[usize]| match (&graph.buffers[view.buffer].constant, graph.is_whole(view)) {
                (Some(constant), true) => Operand::Constant(constant.clone().into()),
                (Some(constant), false) => Operand::Constant(constant.relative_view(&view.layout).into()),
                (None, true) => Operand::Variable(variable_of[view.buffer]),
                (None, false) => Operand::View(variable_of[view.buffer], Box::new(view.layout)),
            };
        let mut steps = Vec::with_capacity(graph.nodes.len());
        for (at, node @ Node { name, work, sources, results }) in graph.nodes.iter().enumerate() {
            let source = |source: &Source| match source {
                Source::View(view) => operand(view, &variable_of),
                Source::Number(number) => Operand::Number(*number),
            };
            let operands = sources.iter().map(source).collect();
            let is_spent =
                |view: &&View| last_readers[view.buffer] == Some(at) && graph.buffers[view.buffer].constant.is_none();
            let mut frees: Vec<_> = node.views().filter(is_spent).map(|view| variable_of[view.buffer]).collect();
            frees.sort_unstable();
            frees.dedup();
            free.extend(&frees);
            let specs = results.iter().map(|&result| graph.buffers[result].spec()).collect();
            let place = |&result: &usize| {
                last_readers[result]?;
                variable_of[result] = free.pop().unwrap_or(variables);
                variables = variables.max(variable_of[result] + 1);
                Some(variable_of[result])
            };
            let op: SharedOp = match work {
                Work::Formula(pass) => Arc::new(pass.clone()),
                Work::Op { op, .. } => op.clone(),
            };
            let is_random = op.rules().is_some_and(|rules| rules.is_random());
            let own = is_random.then(|| graph.buffers[results[0]].backend.clone());
            let draws_on = own.into_iter().chain(op.draws_on().iter().cloned()).collect();
            let results = results.iter().map(place).collect();
            steps.push(Step { name, op, operands, frees, specs, results, draws_on });
        }
        let inputs = graph.buffers[..graph.inputs].iter().map(|input| input.spec()).collect();
        let outputs = Vec::from_iter(graph.outputs.iter().map(|view| operand(view, &variable_of)));
        let returned = outputs.iter().map(|output| if let Operand::Variable(own) = output { Some(*own) } else { None });
        let is_one_launch = matches!(&steps[..], [only] if only.draws_on.is_empty()
            && !only.operands.iter().any(|operand| matches!(operand, Operand::View(..)))
            && !only.results.contains(&None)
            && returned.eq(only.results.iter().copied()));
        Self { inputs, steps, outputs, variables, is_one_launch }
    }

    /// The outputs for `inputs`, which have the layouts that it was recorded with.
    pub(super) fn run<'a>(&'a self, inputs: &[Value], draws: &mut Draws<'a>) -> Result<Values> {
        self.run_on(inputs.iter().map(Content::Borrowed), Some(draws))
    }

    /// Adds the outputs for `inputs` to `outputs`, if the plan is one launch and that succeeds. Returns whether it has.
    pub(super) fn run_one_launch(&self, inputs: &[&Value], outputs: &mut Values) -> bool {
        let Some(step) = self.steps.first().filter(|_| self.is_one_launch) else { return false };
        let mut args = SmallVec::<[_; 12]>::new();
        for operand in &step.operands {
            args.push(match operand {
                Operand::Variable(input) => Arg::Shared(inputs[*input]),
                Operand::Constant(value) => Arg::Shared(value),
                Operand::Number(number) => Arg::Number(*number),
                Operand::View(..) => unreachable!("it reads whole inputs"),
            });
        }
        let Ok(results) = step.op.launch(&mut Call::new(step.name, &mut args), &step.specs) else { return false };
        results.into_iter().all(|result| step.dense(result).map(|output| outputs.push(output)).is_ok())
    }

    pub(super) fn draws_on(&self) -> impl Iterator<Item = Backend> {
        self.steps.iter().flat_map(|step| step.draws_on.iter().cloned())
    }

    /// Its ops without their operands, to print a body on one line.
    pub(super) fn summary(&self) -> String {
        Vec::from_iter(self.steps.iter().map(|step| format!("{}{}", step.op.name(), step.attributes()))).join("; ")
    }

    /// As [`run`](Self::run). A step may write its result over an input that the run owns.
    #[inline]
    pub(super) fn run_on<'a: 'v, 'v>(
        &'a self,
        inputs: impl Iterator<Item = Content<'v>>,
        draws: Option<&mut Draws<'a>>,
    ) -> Result<Values> {
        let mut variables = SmallVec::<[Content; 16]>::with_capacity(self.variables);
        variables.extend(inputs);
        self.run_steps(&mut variables, draws)
    }

    fn run_steps<'a: 'v, 'v>(
        &'a self,
        variables: &mut SmallVec<[Content<'v>; 16]>,
        mut draws: Option<&mut Draws<'a>>,
    ) -> Result<Values> {
        variables.resize_with(self.variables, || Content::Empty);
        for step in &self.steps {
            let mut held = SmallVec::<[Content; 12]>::with_capacity(step.operands.len());
            held.extend(step.operands.iter().map(|operand| operand.read(variables)));
            step.frees.iter().for_each(|&variable| variables[variable] = Content::Empty);
            let args = held.iter_mut().zip(&step.operands).map(|pair| match pair {
                (Content::Borrowed(value), _) => Arg::Shared(value),
                (Content::Owned(value), _) => Arg::Spare(value),
                (_, Operand::Number(number)) => Arg::Number(*number),
                _ => unreachable!("a value is made before it is read"),
            });
            let first = draws.as_mut().map_or(0, |draws| draws.begin(&step.draws_on));
            let results =
                step.op.launch(&mut Call::new(step.name, &mut SmallVec::<[_; 12]>::from_iter(args)), &step.specs);
            if let Some(draws) = &mut draws {
                draws.end(first);
            }
            for (result, variable) in results?.into_iter().zip(&step.results) {
                let Some(variable) = *variable else { continue };
                variables[variable] = Content::Owned(step.dense(result)?);
            }
        }
        Ok(self.outputs.iter().filter_map(|output| output.read(variables).value().cloned()).collect())
    }
}

/// What a variable holds during a run.
#[derive(Clone)]
pub(super) enum Content<'a> {
    Empty,
    Borrowed(&'a Value),
    Owned(Value),
}

impl Content<'_> {
    fn value(&self) -> Option<&Value> {
        match self {
            Self::Empty => None,
            Self::Borrowed(value) => Some(value),
            Self::Owned(value) => Some(value),
        }
    }
}

impl Operand {
    #[inline]
    fn read<'a>(&'a self, variables: &[Content<'a>]) -> Content<'a> {
        match self {
            Self::Variable(variable) => variables[*variable].clone(),
            Self::View(variable, layout) => {
                let whole = variables[*variable].value().expect("a value is made before it is read");
                Content::Owned(whole.array(Because::OpHasRule).relative_view(layout).into())
            }
            Self::Constant(value) => Content::Borrowed(value),
            Self::Number(_) => Content::Empty,
        }
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.names.len() > 1 { write!(f, "Pass {{ {} }}", self.names.join(", ")) } else { f.write_str("Pass") }
    }
}

impl AnyOp for Pass {
    fn name(&self) -> &'static str {
        if let [only] = self.names[..] { only } else { "fused" }
    }

    fn launch(&self, call: &mut Call, results: &[Spec]) -> Result<PerResult<Array>> {
        let (kernel, Spec { dims, kind }) = (self.formula.kernel_over(&self.over), &results[0]);
        let result = if *dims == self.over {
            kernel.run(call.args.iter_mut().map(Arg::input), *kind, None)?
        } else {
            let inputs: SmallVec<[_; 8]> = call.args.iter().map(Arg::source).collect();
            kernel.reduce(&inputs, dims, *kind, self.reduce_op)?
        };
        Ok([result].into_iter().collect())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Steps { inputs, steps, outputs, variables, .. } = &*self.0;
        // Variables are used again, so values are numbered afresh.
        let (mut numbers, mut next): (Vec<usize>, _) = ((0..*variables).collect(), inputs.len());
        let listed = |operands: &[Operand], numbers: &[usize]| {
            let operand = |operand: &Operand| match operand {
                Operand::Variable(variable) => format!("%{}", numbers[*variable]),
                Operand::View(variable, layout) => format!("%{} as {:?}", numbers[*variable], layout.dims),
                Operand::Constant(value) => format!("{:?}", value.spec()),
                Operand::Number(Number::Int(number)) => number.to_string(),
                Operand::Number(Number::Float(number)) => format!("{number:?}"),
            };
            operands.iter().map(operand).collect::<Vec<_>>().join(", ")
        };
        inputs.iter().enumerate().try_for_each(|(i, spec)| writeln!(f, "%{i}: {spec:?} = input"))?;
        for step in steps {
            let (operands, mut line) = (listed(&step.operands, &numbers), String::new());
            for (spec, variable) in
                step.specs.iter().zip(&step.results).filter_map(|(spec, variable)| Some((spec, (*variable)?)))
            {
                write!(line, "{}%{next}: {spec:?}", if line.is_empty() { "" } else { ", " })?;
                (numbers[variable], next) = (next, next + 1);
            }
            let attributes = step.attributes();
            write!(line, "{}{}({operands}){attributes}", if line.is_empty() { "" } else { " = " }, step.op.name())?;
            // A line break in a user's name for an op must not look like another step.
            writeln!(f, "{}", line.replace(char::is_control, " "))?;
        }
        write!(f, "return {}", listed(outputs, &numbers))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
