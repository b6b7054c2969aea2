//! Recording a function: it runs on placeholders, and each op on one is recorded instead of launched.
//!
//! A placeholder knows its trace, so any thread may work on it. Autodiff runs above this as it always does, and so the
//! ops of a backward pass are recorded like any others. An op whose operands all have values runs at once.
use crate::autodiff::{Arg, Call, Form, Link, PerResult, SharedOp, Spec, Value, next_id};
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

/// The part of a [`Recording`] that its placeholders share.
pub(crate) struct Trace {
    /// When it began, on the clock of [`next_id`]. A trace inside another is the later one.
    start: u64,
    pub(crate) purpose: Purpose,
    /// The [count](Backend::count) of devices when it began.
    devices_before: u64,
    /// `None` once it has ended.
    recorded: Mutex<Option<Recorded>>,
}

/// The ops of a function, in order. Its variables are numbered: the inputs, and then the results of each step.
#[derive(Default)]
pub(crate) struct Recorded {
    pub(crate) variables: Vec<Variable>,
    pub(crate) steps: Vec<Step>,
    /// Set if replaying the steps would differ from running the function on values. It says why.
    pub(crate) unrepeatable: Option<Error>,
}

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
    may_fail: bool,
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
    /// Keeps each step that may fail, even if nothing reads its results. The function may have branched on its `Result`,
    /// which is always `Ok` for placeholders, so the recording holds only if the step succeeds on the values too.
    fn keep_checks(&mut self, outputs: &[Operand]) {
        fn note(is_read: &mut [bool], operands: &[Operand]) {
            for operand in operands {
                if let Operand::Variable(index, _) = operand {
                    is_read[*index] = true;
                }
            }
        }
        let mut is_read = vec![false; self.variables.len()];
        note(&mut is_read, outputs);
        for step in self.steps.iter_mut().rev() {
            let is_used = is_read[step.results.clone()].contains(&true);
            if !is_used && step.may_fail {
                step.form = Form::Check;
            }
            if is_used || matches!(step.form, Form::Check) {
                note(&mut is_read, &step.operands);
            }
        }
    }
}

impl Variable {
    pub(crate) fn spec(&self) -> Spec {
        Spec { dims: self.layout.dims, kind: self.kind }
    }
}

impl Step {
    pub(crate) fn is_random(&self) -> bool {
        self.op.rules().is_some_and(|rules| rules.is_random())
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
    pub(crate) fn innermost(call: &Call, is_random: bool) -> Result<Option<Arc<Self>>> {
        let mut innermost = if is_random { Self::current() } else { None };
        for operand in call.operands().filter(|operand| operand.array.is_placeholder()) {
            let trace = Self::of(&operand.array).ok_or(Error::NeedsValues { op: call.name })?;
            innermost = innermost.filter(|other| other.start > trace.start).or(Some(trace));
        }
        Ok(innermost)
    }

    /// Whether the function made this device, with a seed that is the same on each call.
    pub(crate) fn has_seeded(&self, backend: &Backend) -> bool {
        backend.has_generator_newer_than(self.devices_before) && backend.has_fixed_seed()
    }

    /// Whether replaying a random step on this device draws what the function would. It does not if the function made
    /// the device: a plan would reuse one device for all calls, and a batch would ignore a fixed seed for each sample.
    fn can_draw_on(&self, backend: &Backend) -> bool {
        match self.purpose {
            Purpose::Compile => !backend.has_generator_newer_than(self.devices_before),
            Purpose::Vmap => !self.has_seeded(backend),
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

        let is_write = matches!((&form, &call.args[0]), (Form::Opaque, Arg::Spare(_)));
        // A gradient rule sees only values that its op has accepted, and records an explicit check if it refuses more.
        let may_fail = matches!(form, Form::Opaque | Form::Pure(_) | Form::Solve(_))
            && operands.iter().any(|operand| matches!(operand, Operand::Variable(..)))
            && !IN_BACKWARD_PASS.get();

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
        recorded.steps.push(Step { name, op, form, operands, results, is_recomputed, is_write, may_fail });
        Ok(arrays)
    }
}

/// A trace, for as long as it is open.
pub(crate) struct Recording {
    trace: Arc<Trace>,
    draws_before: u64,
    seedings_before: u64,
    refusal_before: Option<&'static str>,
    _outer_pass: InBackwardPass,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Recording {
    pub(crate) fn begin(purpose: Purpose) -> Self {
        let recorded = Mutex::new(Some(Recorded::default()));
        let trace = Arc::new(Trace { start: next_id(), purpose, devices_before: Backend::count(), recorded });
        OPEN.with_borrow_mut(|open| open.push(trace.clone()));
        Self {
            trace,
            draws_before: journal::own_draws(),
            seedings_before: journal::own_seedings(),
            refusal_before: Array::replace_refusal(None),
            _outer_pass: InBackwardPass::set(false),
            stays_on_its_thread: PhantomData,
        }
    }

    /// Whether this thread is inside one.
    pub(crate) fn is_open() -> bool {
        OPEN.try_with(|open| !open.borrow().is_empty()).unwrap_or(false)
    }

    /// Every node that is made while it is open has a larger id than this.
    pub(crate) fn start(&self) -> u64 {
        self.trace.start
    }

    /// Whether the function has restarted the thread's generator, which no step would do again.
    pub(crate) fn has_seeded_its_thread(&self) -> bool {
        journal::own_seedings() != self.seedings_before
    }

    /// A placeholder for the next input. All inputs come before the first op.
    pub(crate) fn input(&self, backend: &Backend, layout: Layout, kind: Kind) -> Array {
        let variable = Variable { layout: Layout { offset: 0, ..layout }, kind, backend: backend.clone() };
        self.trace.new_variable(self.trace.lock().as_mut().expect("it is open"), variable)
    }

    /// What was recorded, and what each of `outputs` is in it.
    pub(crate) fn end(self, op: &'static str, outputs: &[Value]) -> Result<(Recorded, Vec<Operand>)> {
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
        recorded.keep_checks(&outputs);
        Ok((recorded, outputs))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        OPEN.with_borrow_mut(Vec::pop);
        Array::replace_refusal(self.refusal_before);
        // Its steps hold placeholders, which hold the trace.
        let recorded = self.trace.lock().take();
        drop(recorded);
    }
}
