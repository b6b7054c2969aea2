//! A recorded loop or branch, as one op.
use super::{Loop, branch, zeros};
use crate::autodiff::{
    AnyOp, Arg, Backward, Batch, BatchOperand, Because, Call, DelayedError, Dependence, Effects, Form, Link, Operand,
    PerResult, Recorded, Recording, Rules, Saves, SharedOp, Spec, Step, Trace, Value,
};
use crate::device::Array;
use crate::error::Result;
use crate::journal;
use foldhash::HashMap;
use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// A loop's operands are its first state, its inputs, and then what its body captured. A branch's are its predicate,
/// and then what either body captured. The results are the bodies' outputs, of which the last may be [`Saved`].
pub(crate) struct Control {
    pub(super) op: &'static str,
    /// `None` for a branch.
    pub(crate) looping: Option<Looping>,
    /// One for a loop. Two for a branch, of which the first runs if the predicate is true.
    pub(crate) bodies: Vec<Recorded>,
    pub(super) saved: Vec<Saved>,
    results: PerResult<Spec>,
    is_random: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Looping {
    pub(crate) of: Loop,
    /// How many values the state has.
    pub(crate) states: usize,
    /// How many operands are read one position at each step.
    pub(crate) sliced: usize,
}

/// A variable of a body that is also a result, so that the gradient need not compute it again. A random one could not
/// be computed again at all. A plan drops those that nothing reads.
pub(super) struct Saved {
    pub(super) body: usize,
    pub(super) variable: usize,
    pub(super) result: usize,
    is_draw: bool,
}

/// The values of some of a body's variables, by their numbers.
pub(crate) type Known = HashMap<usize, Value>;

const RANDOM_WHILE: DelayedError = DelayedError::NoDerivative {
    op: "while_loop",
    reason: "its body draws random numbers, which it does not keep; use `scan` with a `cond` inside",
};

impl Control {
    /// The op of `step`, if it is one of these.
    pub(crate) fn of(step: &Step) -> Option<&Self> {
        step.op.rules()?.as_any().downcast_ref()
    }

    /// Records the op for `bodies`, which have just been recorded within `parent`.
    pub(super) fn call(
        op: &'static str,
        parent: &Trace,
        looping: Option<Looping>,
        mut bodies: Vec<Recorded>,
        mut operands: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let Some(first) = bodies[0].outputs.first() else { return Ok(Vec::new()) };
        let (backend, spec) = (bodies[0].backend_of(first).clone(), bodies[0].spec_of(first));
        operands.extend(Recorded::close(op, &mut bodies));
        if operands.is_empty() {
            // An op finds its device through an operand.
            operands.push(zeros(op, &backend, spec)?);
        }
        let states = looping.map_or(0, |looping| looping.states);
        let has_history = |i: usize| {
            i < states && operands[i].is_traced()
                || bodies.iter().any(|body| matches!(&body.outputs[i], Operand::Variable(_, link) if link.is_live()))
        };
        let has_history: Vec<_> = (0..bodies[0].outputs.len()).map(has_history).collect();
        let is_random = bodies.iter().flat_map(|body| &body.steps).any(Step::is_random);
        let mut control = Self { op, looping, bodies, saved: Vec::new(), results: PerResult::new(), is_random };

        // A checkpoint that is run again within the plan must meet the same draws.
        let is_journaled = is_random && journal::is_open() && parent.replays_checkpoints();
        let dependence = Dependence::of(&operands);
        if !control.is_while() && (dependence.is_live() || parent.is_body() || is_journaled) {
            control.save(&dependence)?;
        }
        for (i, output) in control.bodies[0].outputs.iter().enumerate() {
            let spec = control.bodies[0].spec_of(output);
            control.results.push(looping.filter(|_| i >= states).map_or(Ok(spec), |looping| looping.of.stacked(spec))?);
        }

        let control = Arc::new(control);
        let run = |operands: &[Value]| {
            let shared: SharedOp = control.clone();
            Call::new(op, &mut Vec::from_iter(operands.iter().map(Arg::Shared))).run_erased(&shared)
        };
        let constants = || Vec::from_iter(operands.iter().map(|operand| operand.detached(Because::Reattached)));
        let results = match is_journaled.then(|| journal::observe(|| run(&constants()).ok())).flatten() {
            Some(drawn) => control.with_draws(&operands, &|result| drawn[result].clone())?,
            None => run(&operands)?.into_vec(),
        };
        let finish =
            |(result, keeps): (Value, bool)| if keeps { result } else { result.into_detached(Because::NoHistory) };
        Ok(results.into_iter().zip(has_history).map(finish).collect())
    }

    pub(crate) fn is_while(&self) -> bool {
        self.looping.is_some_and(|looping| looping.of.is_while)
    }

    /// Adds the [`Saved`] outputs: the random numbers, and for a traced loop the state and the larger products too.
    fn save(&mut self, dependence: &Dependence) -> Result<()> {
        /// A product with fewer terms in each sum is quicker to compute again than to store.
        const MIN_TERMS: usize = 8;
        let traced_loop = self.looping.filter(|_| dependence.is_live());
        let mut variables = Vec::from_iter((0..traced_loop.map_or(0, |looping| looping.states)).map(|i| (0, i, false)));
        for (at, body) in self.bodies.iter().enumerate() {
            for step in &body.steps {
                let is_costly = match step.form {
                    Form::Product(_) => body.spec_of(&step.operands[0]).dims.last() >= Some(&MIN_TERMS),
                    Form::Convolution(..) => true,
                    _ => false,
                };
                match Self::of(step).filter(|inner| !inner.is_while()) {
                    Some(inner) => {
                        variables.extend(inner.draws().map(|draw| (at, step.results.start + draw.result, true)))
                    }
                    None if step.is_random() || is_costly && traced_loop.is_some() => {
                        variables.extend(step.results.clone().map(|variable| (at, variable, step.is_random())));
                    }
                    None => {}
                }
            }
        }
        for (at, variable, is_draw) in variables {
            self.saved.push(Saved { body: at, variable, result: self.bodies[0].outputs.len(), is_draw });
            let own = &self.bodies[at].variables[variable];
            let (spec, backend) = (own.spec(), own.backend.clone());
            for (i, body) in self.bodies.iter_mut().enumerate() {
                body.outputs.push(match i == at {
                    true => Operand::Variable(variable, Link::of_input(self.op, dependence.clone(), spec)),
                    false => Operand::Constant(zeros(self.op, &backend, spec)?),
                });
            }
        }
        Ok(())
    }

    fn draws(&self) -> impl Iterator<Item = &Saved> {
        self.saved.iter().filter(|saved| saved.is_draw)
    }

    /// The results for `operands`, with the random numbers of an earlier call, whose results `earlier` gives.
    fn with_draws(&self, operands: &[Value], earlier: &dyn Fn(usize) -> Value) -> Result<Vec<Value>> {
        let earlier = |result| earlier(result).into_detached(Because::Reattached);
        // It saves no draws if it is a `while_loop`, or if no gradient could go through it.
        if self.draws().next().is_none() {
            let result = |i| earlier(i).with_delayed_error(Dependence::of(operands), RANDOM_WHILE);
            return Ok((0..self.results.len()).map(result).collect());
        }
        self.again(operands, &Vec::from_iter(self.draws().map(|draw| earlier(draw.result))), Effects::Skip)
    }

    /// The results for `operands`, from a new loop or branch that replays the bodies. It has a value for each of the
    /// [`draws`](Self::draws), or else for none.
    fn again(&self, operands: &[Value], draws: &[Value], effects: Effects) -> Result<Vec<Value>> {
        let known = |body: usize, draws: &[Value]| -> Known {
            let own = self.draws().zip(draws).filter(|(draw, _)| draw.body == body);
            own.map(|(draw, value)| (draw.variable, value.clone())).collect()
        };
        let Some(Looping { of, states, sliced }) = self.looping else {
            let side = |body| self.replay(body, operands[1..].to_vec(), &known(body, draws), effects);
            return branch(self.op, &operands[0], [&|| side(0), &|| side(1)]);
        };
        let (inputs, captured) = operands[states..].split_at(sliced);
        of.run(operands[..states].to_vec(), &[inputs, draws].concat(), &|mut state, mut slices| {
            let known = known(0, &slices.split_off(sliced));
            state.extend(slices.into_iter().chain(captured.iter().cloned()));
            self.replay(0, state, &known, effects)
        })
    }

    pub(super) fn replay(
        &self,
        body: usize,
        inputs: Vec<Value>,
        known: &Known,
        effects: Effects,
    ) -> Result<Vec<Value>> {
        replay_knowing(&self.bodies[body], inputs, known, effects, &mut |_, _| {})
    }
}

/// The outputs of `recorded` for `inputs`. A `known` value replaces the result of its step, and gets that one's history;
/// `replaced` is shown the two. Unless nothing is known, the random numbers must be.
pub(crate) fn replay_knowing(
    recorded: &Recorded,
    inputs: Vec<Value>,
    known: &Known,
    effects: Effects,
    replaced: &mut dyn FnMut(&Value, &Value),
) -> Result<Vec<Value>> {
    let mut run = |step: &Step, operands: Vec<BatchOperand>| {
        let given = |result: usize| known.get(&(step.results.start + result));
        let drawn = |result| given(result).expect("every draw is saved").detached(Because::Reattached);
        let results = match Control::of(step) {
            _ if !step.is_random() || known.is_empty() => step.run(operands)?,
            Some(inner) => inner.with_draws(&Vec::from_iter(operands.into_iter().map(Value::from)), &drawn)?.into(),
            None => (0..step.results.len()).map(drawn).collect(),
        };
        let result = |(i, own): (usize, Value)| {
            let given = given(i).inspect(|given| replaced(&own, given));
            BatchOperand::Shared(given.map(|given| given.with_link(own.link())).unwrap_or(own))
        };
        Ok(results.into_iter().enumerate().map(result).collect())
    };
    let outputs = recorded.replay(inputs.into_iter().map(BatchOperand::Shared).collect(), effects, &mut run)?;
    Ok(outputs.into_iter().map(Value::from).collect())
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.looping {
            Some(looping) => write!(f, "Loop {{ steps: {} }}", looping.of.steps),
            None => f.write_str("Branch"),
        }
    }
}

impl AnyOp for Control {
    fn name(&self) -> &'static str {
        self.op
    }

    fn sizes(&self, _: &Call) -> Result<PerResult<Spec>> {
        Ok(self.results.clone())
    }

    fn launch(&self, call: &mut Call, _: &[Spec]) -> Result<PerResult<Array>> {
        let operands = Vec::from_iter(call.operands().map(|operand| operand.detached(Because::OpHasRule)));
        let results = self.again(&operands, &[], Effects::Keep)?;
        Ok(results.into_iter().map(|result| result.into_array(Because::OpHasRule)).collect())
    }

    fn rules(&self) -> Option<&dyn Rules> {
        Some(self)
    }
}

impl Rules for Control {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn is_random(&self) -> bool {
        self.is_random
    }

    fn joins_open_trace(&self) -> bool {
        true
    }

    fn vjp_calls_user_code(&self) -> bool {
        let mut steps = self.bodies.iter().flat_map(|body| &body.steps);
        steps.any(|step| step.op.rules().is_some_and(|rules| rules.vjp_calls_user_code()))
    }

    /// When a recording is replayed on values, the loop is plain Rust again.
    fn is_composite(&self, call: &Call) -> bool {
        !Recording::is_open() && !call.operands().any(Value::is_placeholder)
    }

    fn definition(&self, call: &Call) -> Result<Option<PerResult<Value>>> {
        Ok(Some(self.again(&Vec::from_iter(call.operands().cloned()), &[], Effects::Keep)?.into()))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::EVERYTHING
    }

    fn vjp(&self, pass: &mut Backward, gradients: PerResult<Value>) -> Result<()> {
        match self.looping {
            Some(_) if self.is_while() && self.is_random => RANDOM_WHILE.raise(),
            Some(looping) if self.is_while() => self.while_vjp(looping, pass, gradients),
            Some(looping) => self.scan_vjp(looping, pass, gradients),
            None => self.branch_vjp(pass, gradients),
        }
    }

    fn batch(&self, batch: &Batch) -> Result<Option<PerResult<Value>>> {
        let results =
            self.looping.map_or_else(|| self.batched_branch(batch), |looping| self.batched_loop(looping, batch));
        Ok(Some(results?.into()))
    }
}
