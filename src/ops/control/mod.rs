//! Loops and branches. With no recording open they are plain Rust. Inside `compile` or `vmap` their closures are
//! recorded once, and become the bodies of one [`Control`] op.
//!
//! Its gradient and its batching rule each replay those bodies inside a new loop or branch. So they nest, and have
//! every order, with no rule of their own for that. `transform/control.rs` makes the plan that runs a body.
mod batch;
mod gradient;
mod op;

pub(crate) use op::{Control, Known, Looping, replay_knowing};

use crate::autodiff::{Because, Dependence, Purpose, Recording, Role, Spec, Trace, Value, Variable};
use crate::device::{Array, Backend};
use crate::dtype::Number;
use crate::error::{Error, Result, catching};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::layout::Layout;
use std::sync::Arc;

/// From the state and one position of each input, to the next state followed by the outputs of the step.
type StepFn<'a> = &'a dyn Fn(Vec<Value>, Vec<Value>) -> Result<Vec<Value>>;

#[derive(Clone, Copy)]
pub(crate) struct Loop {
    pub(crate) op: &'static str,
    pub(crate) steps: usize,
    /// Whether it reads and writes the last position first.
    pub(crate) reverse: bool,
    /// Whether it ends early once the first value of its state, a scalar `bool`, is false. It then has only a state.
    pub(crate) is_while: bool,
}

impl Loop {
    pub(crate) fn scan(op: &'static str, steps: usize) -> Self {
        Self { op, steps, reverse: false, is_while: false }
    }

    /// The position along the first axis that each step reads and writes.
    pub(crate) fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.steps).map(move |step| if self.reverse { self.steps - 1 - step } else { step })
    }

    /// The last state, followed by the outputs with a new first axis. Each of `inputs` has a first axis of `steps`.
    pub(crate) fn run(self, state: Vec<Value>, inputs: &[Value], step: StepFn) -> Result<Vec<Value>> {
        match Trace::current().or_else(|| state.first().filter(|_| self.is_while)?.trace()) {
            _ if self.steps == 0 && self.is_while => Ok(state),
            _ if self.steps == 0 => self.without_steps(state, inputs, step),
            Some(parent) => self.recorded(&parent, state, inputs, step),
            None => self.step_by_step(state, inputs, step),
        }
    }

    fn step_by_step(self, mut state: Vec<Value>, inputs: &[Value], step: StepFn) -> Result<Vec<Value>> {
        let (op, specs) = (self.op, Vec::from_iter(state.iter().map(Value::spec)));
        let (mut stacks, mut output_specs) = (Vec::new(), Vec::new());
        for (number, position) in self.positions().enumerate() {
            if self.is_while && !is_true(op, &state[0])? {
                break;
            }
            let slices = inputs.iter().map(|input| input.narrowed(op, 0, position, 1).without(op, AxisSet::one(0)));
            state = step(state, slices.collect::<Result<_>>()?)?;
            self.require_same(number, "the state", &specs, &state)?;
            let outputs = state.split_off(specs.len());
            if number == 0 {
                output_specs.extend(outputs.iter().map(Value::spec));
                stacks.resize_with(outputs.len(), GrowingStack::default);
            }
            self.require_same(number, "the output", &output_specs, &outputs)?;
            stacks.iter_mut().zip(outputs).try_for_each(|(stack, output)| stack.push(op, output))?;
        }
        for stack in stacks {
            let all = stack.finish(op)?;
            state.push(if self.reverse { all.flipped(AxisSet::one(0)) } else { all });
        }
        Ok(state)
    }

    /// Only the sizes of the outputs are needed, and a recording tells them.
    fn without_steps(self, mut state: Vec<Value>, inputs: &[Value], step: StepFn) -> Result<Vec<Value>> {
        let is_eager = !Recording::is_open();
        let recording = Recording::begin(self.op, Purpose::Vmap);
        let dependences = vec![Dependence::default(); state.len()];
        let outputs = match catching(|| self.record_step(&recording, &state, &dependences, inputs, step)) {
            Err(Error::NeedsValues { op }) if is_eager => {
                let reason = format!(
                    "with no steps, its closure runs on tensors without values to show the shapes of the outputs, and \
                     `{op}` needs values; test for 0 steps before the loop"
                );
                return Err(Error::argument(self.op, reason));
            }
            outputs => outputs?,
        };
        for output in &outputs[state.len()..] {
            state.push(zeros(self.op, output.backend(), self.stacked(output.spec())?)?);
        }
        Ok(state)
    }

    fn recorded(self, parent: &Arc<Trace>, state: Vec<Value>, inputs: &[Value], step: StepFn) -> Result<Vec<Value>> {
        // A state that starts as a constant may depend on a weight from the second step on. The one recording serves
        // all steps, so it is made again until its state depends on all that the next state does.
        let mut dependences: Vec<_> = state.iter().map(|value| Dependence::of([value])).collect();
        let role = if self.is_while { Role::While } else { Role::Loop };
        let body = loop {
            let recording = Recording::begin_within(self.op, parent, role);
            let outputs = self.record_step(&recording, &state, &dependences, inputs, step)?;
            let mut is_settled = true;
            for (own, next) in dependences.iter_mut().zip(&outputs) {
                let next = Dependence::of([next]).without_leaves_from(recording.start());
                is_settled &= own.includes(&next);
                own.add(&next);
            }
            if is_settled {
                break recording.end(&outputs)?;
            }
        };
        let looping = Looping { of: self, states: state.len(), sliced: inputs.len() };
        Control::call(self.op, parent, Some(looping), vec![body], [&state, inputs].concat())
    }

    fn record_step(
        self,
        recording: &Recording,
        state: &[Value],
        dependences: &[Dependence],
        inputs: &[Value],
        step: StepFn,
    ) -> Result<Vec<Value>> {
        let own = state.iter().zip(dependences).map(|(value, dependence)| {
            recording
                .input(Variable { layout: Layout::dense(value.dims()), ..Variable::like(value) }, dependence.clone())
        });
        let slices = inputs.iter().map(|input| recording.input(Variable::slice_of(input), Dependence::of([input])));
        let outputs = step(own.collect(), slices.collect())?;
        self.require_same(0, "the state", &Vec::from_iter(state.iter().map(Value::spec)), &outputs)?;
        Ok(outputs)
    }

    fn require_same(self, step: usize, what: &str, before: &[Spec], after: &[Value]) -> Result<()> {
        let changed = || format!("step {step} changed {what}, which must keep its shape and element type");
        require_specs(self.op, before, after, &changed)
    }

    fn stacked(self, spec: Spec) -> Result<Spec> {
        Ok(spec.with_dims(dims::checked(self.op, &[&[self.steps], &spec.dims[..]].concat())?))
    }
}

/// The results of the first of `sides` if the one element of `predicate` is true, and else those of the second.
pub(crate) fn branch(
    op: &'static str,
    predicate: &Value,
    sides: [&dyn Fn() -> Result<Vec<Value>>; 2],
) -> Result<Vec<Value>> {
    let predicate = as_predicate(op, predicate)?;
    let Some(own) = predicate.trace() else { return sides[usize::from(!is_true(op, &predicate)?)]() };
    let parent = Trace::current().unwrap_or(own);
    let (mut bodies, mut specs) = (Vec::new(), None);
    for side in sides {
        let recording = Recording::begin_within(op, &parent, Role::Branch);
        let outputs = side()?;
        let specs = specs.get_or_insert_with(|| Vec::from_iter(outputs.iter().map(Value::spec)));
        require_specs(op, specs, &outputs, &|| "both branches must give the same shapes and element types".into())?;
        bodies.push(recording.end(&outputs)?);
    }
    Control::call(op, &parent, None, bodies, vec![predicate])
}

/// A mask of one element, as a scalar.
pub(crate) fn as_predicate(op: &'static str, mask: &Value) -> Result<Value> {
    match mask.len() {
        1 => mask.reshape(op, &[]),
        _ => {
            Err(Error::invalid_shape(op, mask.dims(), "a condition needs one element; reduce with `any()` or `all()`"))
        }
    }
}

pub(crate) fn is_true(op: &'static str, predicate: &Value) -> Result<bool> {
    Ok(predicate.array(Because::Discrete).to_vec(op)?[0])
}

fn require_specs(op: &'static str, specs: &[Spec], values: &[Value], rule: &dyn Fn() -> String) -> Result<()> {
    match specs.iter().zip(values).find(|(spec, value)| **spec != value.spec()) {
        None => Ok(()),
        Some((spec, value)) if spec.dims != *value.dims() => {
            Err(Error::incompatible(op, &spec.dims, value.dims(), rule()))
        }
        Some((spec, value)) => Err(Error::argument(op, format!("{}: {spec:?} and {:?}", rule(), value.spec()))),
    }
}

/// One element in memory stands for all.
fn zeros(op: &'static str, backend: &Backend, Spec { dims, kind }: Spec) -> Result<Value> {
    Ok(Value::from(Array::full(op, backend, &Dims::default(), kind, Number::Int(0))?).stretched(op, &dims))
}

/// The outputs of a loop so far. They are stacked a block at a time, since a small tensor is mostly header.
#[derive(Default)]
struct GrowingStack {
    blocks: Vec<Value>,
    latest: Vec<Value>,
}

impl GrowingStack {
    const BLOCK: usize = 1024;

    fn push(&mut self, op: &'static str, output: Value) -> Result<()> {
        if self.latest.len() == Self::BLOCK {
            self.close_block(op)?;
        }
        self.latest.push(output);
        Ok(())
    }

    fn close_block(&mut self, op: &'static str) -> Result<()> {
        self.blocks.push(Value::stack(op, &Vec::from_iter(&self.latest), 0)?);
        self.latest.clear();
        Ok(())
    }

    fn finish(mut self, op: &'static str) -> Result<Value> {
        self.close_block(op)?;
        if let [only] = &self.blocks[..] {
            Ok(only.clone())
        } else {
            Value::concat(op, &Vec::from_iter(&self.blocks), 0)
        }
    }
}
