//! Recording a function: it runs on placeholders, and each op on one is recorded instead of launched.
//!
//! A placeholder knows its trace, so any thread may work on it. Autodiff runs above this as it always does, and so the
//! ops of a backward pass are recorded like any others. An op whose operands all have values runs at once,
//! unless it is traced and in a [conditional](Role::is_conditional) body.
use crate::autodiff::{Arg, Call, Dependence, Form, Link, PerResult, SharedOp, Spec, Value, next_id};
use crate::device::{Array, Backend};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::journal;
use crate::shape::layout::Layout;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Compile,
    Vmap,
}

/// What a trace records. An op belongs to the innermost trace among its operands', so in the body of a loop, one on
/// captured values alone is recorded outside of the loop, and runs once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Function,
    Loop,
    /// The body of a `while_loop`. It also takes the traced ops on captured values, since it may run no round, and
    /// their slopes may then be NaN.
    While,
    /// A side of a `cond`. It also takes the ops on captured values, which must not run if the other side does: those
    /// on placeholders, and those with a history, whose slope may be NaN.
    Branch,
}

impl Role {
    /// Whether values decide if the body runs at all.
    fn is_conditional(self) -> bool {
        matches!(self, Self::While | Self::Branch)
    }
}

/// The part of a [`Recording`] that its placeholders share.
pub(crate) struct Trace {
    /// When it began, on the clock of [`next_id`]. A trace inside another is the later one.
    start: u64,
    pub(crate) purpose: Purpose,
    role: Role,
    /// The trace that it was [begun within](Recording::begin_within).
    parent: Option<Arc<Self>>,
    /// The [count](Backend::count) of devices when it began.
    devices_before: u64,
    /// `None` once it has ended.
    recorded: Mutex<Option<Recorded>>,
}

/// The ops of a function, in order. Its variables are numbered: the inputs, and then the results of each step.
#[derive(Default)]
pub(crate) struct Recorded {
    pub(crate) variables: Vec<Variable>,
    /// How many of the variables are inputs.
    pub(crate) inputs: usize,
    pub(crate) steps: Vec<Step>,
    pub(crate) outputs: Vec<Operand>,
    /// Set if replaying the steps would differ from running the function on values. It says why.
    pub(crate) unrepeatable: Option<Error>,
}

#[derive(Clone)]
pub(crate) struct Variable {
    pub(crate) layout: Layout,
    pub(crate) kind: Kind,
    pub(crate) backend: Backend,
}

pub(crate) struct Step {
    /// The op that the user called.
    pub(crate) name: &'static str,
    pub(crate) op: SharedOp,
    pub(crate) form: Form,
    pub(crate) operands: Vec<Operand>,
    pub(crate) results: Range<usize>,
    /// Whether a checkpoint is computing it for the second time, which is meant to cost time and save memory.
    pub(crate) is_recomputed: bool,
    /// Whether it changes a part of its first operand, in place if nothing else holds that.
    pub(crate) is_write: bool,
    /// Whether it may refuse some values, with an error that the function could have looked at.
    is_checked: bool,
}

pub(crate) enum Operand {
    /// Its number, and the autodiff history that it had at this use.
    Variable(usize, Link),
    /// A value, or a placeholder of a trace that this one is inside.
    Constant(Value),
    Number(Number),
}

thread_local! {
    /// The traces that this thread is inside, outermost first.
    static OPEN: RefCell<Vec<Arc<Trace>>> = const { RefCell::new(Vec::new()) };
    /// Whether this thread is in a backward pass that began inside the innermost trace.
    static IN_BACKWARD_PASS: Cell<bool> = const { Cell::new(false) };
    /// Whether a trace in [`OPEN`] is conditional. Every traced op asks, and this is quicker to read.
    static IN_CONDITIONAL: Cell<bool> = const { Cell::new(false) };
}

/// Sets [`IN_BACKWARD_PASS`] for as long as it lives.
pub(crate) struct InBackwardPass(bool);

impl InBackwardPass {
    #[inline]
    pub(crate) fn set(now: bool) -> Self {
        Self(IN_BACKWARD_PASS.replace(now))
    }
}

impl Drop for InBackwardPass {
    #[inline]
    fn drop(&mut self) {
        IN_BACKWARD_PASS.set(self.0);
    }
}

impl Recorded {
    /// `operand` is a value.
    pub(crate) fn spec_of(&self, operand: &Operand) -> Spec {
        match operand {
            Operand::Constant(value) => value.spec(),
            _ => self.variables[operand.variable().expect("it is a value")].spec(),
        }
    }

    /// `operand` is a value.
    pub(crate) fn backend_of<'a>(&'a self, operand: &'a Operand) -> &'a Backend {
        match operand {
            Operand::Constant(value) => value.backend(),
            _ => &self.variables[operand.variable().expect("it is a value")].backend,
        }
    }
}

impl Operand {
    pub(crate) fn variable(&self) -> Option<usize> {
        if let Self::Variable(index, _) = self { Some(*index) } else { None }
    }
}

impl Variable {
    pub(crate) fn like(value: &Value) -> Self {
        Self { layout: Layout { offset: 0, ..*value.layout() }, kind: value.kind(), backend: value.backend().clone() }
    }

    /// One position along the first axis of `value`.
    pub(crate) fn slice_of(value: &Value) -> Self {
        Self { layout: value.layout().without_first_axis(), ..Self::like(value) }
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec { dims: self.layout.dims, kind: self.kind }
    }
}

impl Step {
    pub(crate) fn is_random(&self) -> bool {
        self.op.rules().is_some_and(|rules| rules.is_random())
    }

    /// Whether it could refuse some values.
    pub(crate) fn can_fail(&self) -> bool {
        matches!(self.form, Form::Opaque | Form::Pure(_) | Form::Solve(_) | Form::Check)
    }

    /// Whether it must run even if nothing reads its results. The function may have branched on the `Result` of a step
    /// that may fail, which is always `Ok` for placeholders, so the recording holds only if the step succeeds.
    pub(crate) fn has_effect(&self) -> bool {
        self.is_checked || matches!(self.form, Form::Check) || self.is_random()
    }
}

impl Trace {
    /// The trace of a placeholder.
    pub(crate) fn of(array: &Array) -> Option<Arc<Self>> {
        array.place_in_recording()?.0.clone().downcast().ok()
    }

    /// The innermost one that this thread is inside.
    pub(crate) fn current() -> Option<Arc<Self>> {
        OPEN.try_with(|open| open.borrow().last().cloned()).ok().flatten()
    }

    /// The trace that `call` belongs to, if any. To that one, the placeholders of the others are constants.
    pub(crate) fn innermost(call: &Call, joins_open_trace: bool, is_traced: bool) -> Result<Option<Arc<Self>>> {
        let mut innermost = if joins_open_trace { Self::current() } else { None };
        for operand in call.operands().filter(|operand| operand.array.is_placeholder()) {
            let trace = Self::of(&operand.array).ok_or(Error::NeedsValues { op: call.name })?;
            innermost = innermost.filter(|other| other.start > trace.start).or(Some(trace));
        }
        let takes_it = |trace: &&Arc<Self>| {
            let is_wanted =
                is_traced && trace.role.is_conditional() || trace.role == Role::Branch && innermost.is_some();
            is_wanted && innermost.as_ref().is_none_or(|own| own.start < trace.start)
        };
        Ok(OPEN.try_with(|open| open.borrow().iter().rfind(takes_it).cloned()).ok().flatten().or(innermost))
    }

    /// Whether it records the body of a loop or a branch, which may run any number of times.
    pub(crate) fn is_body(&self) -> bool {
        self.role != Role::Function
    }

    /// Whether a checkpoint in it runs its closure again. Otherwise the history that counts is that of a replay.
    pub(crate) fn replays_checkpoints(&self) -> bool {
        self.purpose == Purpose::Compile && !self.is_body()
    }

    /// Whether the function made this device, with a seed that is the same on each call.
    pub(crate) fn has_seeded(&self, backend: &Backend) -> bool {
        backend.has_generator_newer_than(self.devices_before) && backend.has_fixed_seed()
    }

    /// Whether replaying a random step on this device draws what the function would. It does not if the function made
    /// the device: a plan would reuse one device for all calls, and a batch would ignore a fixed seed for each sample.
    fn can_draw_on(&self, backend: &Backend) -> bool {
        match (&self.parent, self.purpose) {
            (Some(parent), _) => parent.can_draw_on(backend),
            (None, Purpose::Compile) => !backend.has_generator_newer_than(self.devices_before),
            (None, Purpose::Vmap) => !self.has_seeded(backend),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Recorded>> {
        // A panic cannot leave the lists half changed: under the lock they are only pushed to.
        self.recorded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new_variable(self: &Arc<Self>, recorded: &mut Recorded, variable: Variable) -> Array {
        let index = recorded.variables.len();
        let array = Array::placeholder(&variable.backend, variable.layout, variable.kind, self.clone(), index);
        recorded.variables.push(variable);
        array
    }

    fn operand(self: &Arc<Self>, op: &'static str, value: &Value) -> Result<Operand> {
        match value.array.place_in_recording() {
            Some((trace, index)) if std::ptr::addr_eq(Arc::as_ptr(trace), Arc::as_ptr(self)) => {
                Ok(Operand::Variable(index, value.link()))
            }
            None if value.array.is_placeholder() => Err(Error::NeedsValues { op }),
            _ => Ok(Operand::Constant(value.clone())),
        }
    }

    /// Records a call, and gives a placeholder for each result.
    pub(crate) fn push(self: &Arc<Self>, call: &Call, op: &SharedOp, results: &[Spec]) -> Result<PerResult<Array>> {
        let operand = |arg: &Arg| match arg {
            Arg::Number(number) => Ok(Operand::Number(*number)),
            Arg::Shared(value) => self.operand(call.name, value),
            Arg::Spare(value) => self.operand(call.name, value),
        };
        let operands = call.args.iter().map(operand).collect::<Result<Vec<_>>>()?;
        results.iter().try_for_each(|spec| Array::bytes_for(call.name, &spec.dims, spec.kind).map(drop))?;
        let form = op.rules().map_or(Form::Opaque, |rules| rules.form(call));
        let viewed = match form {
            Form::View => op.rules().and_then(|rules| rules.view(call.operand(0).array.layout())),
            _ => None,
        };
        let backend = op.rules().and_then(|rules| rules.destination()).unwrap_or(call.backend());

        let is_write = matches!((&form, &call.args[0]), (Form::Opaque | Form::Write { .. }, Arg::Spare(_)));
        // A gradient rule sees only values that its op has accepted, and records an explicit check if it refuses more.
        let is_checked =
            operands.iter().any(|operand| matches!(operand, Operand::Variable(..))) && !IN_BACKWARD_PASS.get();

        let mut recorded = self.lock();
        let recorded = recorded.as_mut().ok_or(Error::NeedsValues { op: call.name })?;
        if op.rules().is_some_and(|rules| rules.is_random()) && !self.can_draw_on(backend) {
            let reason = "it draws on a device that the closure of `vmap` seeded, so all samples would get the same \
                          random numbers; make the device outside the closure";
            recorded.unrepeatable = Some(Error::argument(call.name, reason));
        }
        let first = recorded.variables.len();
        let result = |spec: &Spec| {
            let layout = viewed.unwrap_or_else(|| Layout::dense(&spec.dims));
            self.new_variable(recorded, Variable { layout, kind: spec.kind, backend: backend.clone() })
        };
        let arrays: PerResult<_> = results.iter().map(result).collect();
        let (results, is_recomputed) = (first..first + arrays.len(), journal::is_replaying());
        let (name, op) = (call.name, op.clone());
        let step = Step { name, op, form, operands, results, is_recomputed, is_write, is_checked };
        recorded.steps.push(Step { is_checked: is_checked && step.can_fail(), ..step });
        Ok(arrays)
    }
}

/// A trace, for as long as it is open.
pub(crate) struct Recording {
    /// The function that the user gave the closure to.
    op: &'static str,
    trace: Arc<Trace>,
    draws_before: u64,
    seedings_before: u64,
    refusal_before: Option<&'static str>,
    was_in_conditional: bool,
    _outer_pass: InBackwardPass,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Recording {
    pub(crate) fn begin(op: &'static str, purpose: Purpose) -> Self {
        Self::open(op, purpose, Role::Function, None)
    }

    /// Begins to record a part of the function that `parent` records.
    pub(crate) fn begin_within(op: &'static str, parent: &Arc<Trace>, role: Role) -> Self {
        Self::open(op, parent.purpose, role, Some(parent.clone()))
    }

    fn open(op: &'static str, purpose: Purpose, role: Role, parent: Option<Arc<Trace>>) -> Self {
        let (recorded, is_in_pass) =
            (Mutex::new(Some(Recorded::default())), parent.is_some() && IN_BACKWARD_PASS.get());
        let trace =
            Arc::new(Trace { start: next_id(), purpose, role, parent, devices_before: Backend::count(), recorded });
        OPEN.with_borrow_mut(|open| open.push(trace.clone()));
        Self {
            op,
            trace,
            draws_before: journal::own_draws(),
            seedings_before: journal::own_seedings(),
            refusal_before: Array::replace_refusal(None),
            was_in_conditional: IN_CONDITIONAL.replace(IN_CONDITIONAL.get() || role.is_conditional()),
            _outer_pass: InBackwardPass::set(is_in_pass),
            stays_on_its_thread: PhantomData,
        }
    }

    /// Whether this thread is inside one.
    pub(crate) fn is_open() -> bool {
        OPEN.try_with(|open| !open.borrow().is_empty()).unwrap_or(false)
    }

    /// Whether this thread is inside one that is [conditional](Role::is_conditional).
    #[inline]
    pub(crate) fn is_in_conditional() -> bool {
        IN_CONDITIONAL.get()
    }

    /// Every node that is made while it is open has a larger id than this.
    pub(crate) fn start(&self) -> u64 {
        self.trace.start
    }

    /// Whether the function has restarted the thread's generator, which no step would do again.
    pub(crate) fn has_seeded_its_thread(&self) -> bool {
        journal::own_seedings() != self.seedings_before
    }

    /// A placeholder for the next input, which stands for a value with this dependence. All inputs come before the
    /// first op.
    pub(crate) fn input(&self, variable: Variable, dependence: Dependence) -> Value {
        let (link, mut recorded) = (Link::of_input(self.op, dependence, variable.spec()), self.trace.lock());
        let recorded = recorded.as_mut().expect("it is open");
        recorded.inputs += 1;
        Value::linked(self.trace.new_variable(recorded, variable), link)
    }

    /// How many steps it has so far.
    pub(crate) fn steps(&self) -> usize {
        self.trace.lock().as_ref().map_or(0, |recorded| recorded.steps.len())
    }

    pub(crate) fn end(self, outputs: &[Value]) -> Result<Recorded> {
        let op = self.op;
        if journal::own_draws() != self.draws_before {
            let reason = "its closure used a random generator in a way that cannot be repeated: by `sample`, `seed` or \
                          making a layer; do that outside, and pass the result in";
            return Err(Error::argument(op, reason));
        }
        let outputs = outputs.iter().map(|output| self.trace.operand(op, output)).collect::<Result<Vec<_>>>()?;
        let mut recorded = self.trace.lock().take().expect("it is open");
        if let Some(op) = Array::replace_refusal(None) {
            // The function went on after this error, on a path that it would not take with values.
            recorded.unrepeatable = Some(Error::NeedsValues { op });
        }
        if let Some(parent) = &self.trace.parent
            && let Some(outer) = parent.lock().as_mut()
        {
            outer.unrepeatable = outer.unrepeatable.take().or(recorded.unrepeatable.take());
        }
        Ok(Recorded { outputs, ..recorded })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        OPEN.with_borrow_mut(Vec::pop);
        IN_CONDITIONAL.set(self.was_in_conditional);
        Array::replace_refusal(self.refusal_before);
        // Its steps hold placeholders, which hold the trace.
        let recorded = self.trace.lock().take();
        drop(recorded);
    }
}
