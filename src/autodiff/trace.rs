//! Recording a function: it runs on placeholders, and each op that meets one is noted in place of being launched.
//!
//! A placeholder knows its trace, so any thread may work on it. Autodiff runs above this as it always does, and so the
//! ops of a backward pass are noted like any others. An op whose operands all have values runs at once.
use super::{Arg, Call, Form, Link, PerResult, SharedOp, Spec, Value, next_id};
use crate::device::{Array, Backend};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::journal;
use crate::shape::layout::Layout;
use std::cell::RefCell;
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
    /// `None` once it has ended.
    recorded: Mutex<Option<Recorded>>,
}

/// The ops of a function, in order. Its variables are numbered: the inputs, and then the results of each step.
#[derive(Default)]
pub(crate) struct Recorded {
    pub(crate) variables: Vec<Variable>,
    pub(crate) steps: Vec<Step>,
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
}

pub(crate) enum Operand {
    /// With the history that it had at this use.
    Variable(usize, Link),
    /// A value, or a placeholder of a trace that this one is inside.
    Constant(Value),
    Number(Number),
}

thread_local! {
    /// The traces that this thread is inside, outermost first.
    static OPEN: RefCell<Vec<Arc<Trace>>> = const { RefCell::new(Vec::new()) };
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
    pub(super) fn innermost(call: &Call, is_random: bool) -> Result<Option<Arc<Self>>> {
        let mut innermost = if is_random { Self::current() } else { None };
        for operand in call.operands().filter(|operand| operand.array.is_placeholder()) {
            let trace = Self::of(&operand.array).ok_or(Error::NeedsValues { op: call.name })?;
            innermost = innermost.filter(|other| other.start > trace.start).or(Some(trace));
        }
        Ok(innermost)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Recorded>> {
        // Only pushes happen under it.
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

    /// Notes a call, and gives a placeholder for each result.
    pub(super) fn push(self: &Arc<Self>, call: &Call, op: &SharedOp, results: &[Spec]) -> Result<PerResult<Array>> {
        let operand = |arg: &Arg| match arg {
            Arg::Number(number) => Ok(Operand::Number(*number)),
            Arg::Shared(value) => self.operand(call.name, value),
            Arg::Spare(value) => self.operand(call.name, value),
        };
        let operands = call.args.iter().map(operand).collect::<Result<_>>()?;
        results.iter().try_for_each(|spec| Array::bytes_for(call.name, &spec.dims, spec.kind).map(drop))?;
        let form = op.rules().map_or(Form::Opaque, |rules| rules.form(call));
        let viewed = match form {
            Form::View => op.rules().and_then(|rules| rules.view(call.operand(0).array.layout())),
            _ => None,
        };
        let backend = op.rules().and_then(|rules| rules.destination()).unwrap_or(call.backend());

        let mut recorded = self.lock();
        let recorded = recorded.as_mut().ok_or(Error::NeedsValues { op: call.name })?;
        let first = recorded.variables.len();
        let result = |spec: &Spec| {
            let layout = viewed.unwrap_or_else(|| Layout::dense(&spec.dims));
            self.new_variable(recorded, Variable { layout, kind: spec.kind, backend: backend.clone() })
        };
        let arrays: PerResult<_> = results.iter().map(result).collect();
        let (results, is_recomputed) = (first..first + arrays.len(), journal::is_replaying());
        recorded.steps.push(Step { name: call.name, op: op.clone(), form, operands, results, is_recomputed });
        Ok(arrays)
    }
}

/// A trace, for as long as it is open.
pub(crate) struct Recording {
    trace: Arc<Trace>,
    draws_before: u64,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Recording {
    pub(crate) fn begin(purpose: Purpose) -> Self {
        let trace = Arc::new(Trace { start: next_id(), purpose, recorded: Mutex::new(Some(Recorded::default())) });
        OPEN.with_borrow_mut(|open| open.push(trace.clone()));
        Self { trace, draws_before: journal::own_draws(), stays_on_its_thread: PhantomData }
    }

    /// Whether this thread is inside one.
    pub(crate) fn is_open() -> bool {
        OPEN.try_with(|open| !open.borrow().is_empty()).unwrap_or(false)
    }

    /// Every node that is made while it is open has a larger id than this.
    pub(crate) fn start(&self) -> u64 {
        self.trace.start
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
        let outputs = outputs.iter().map(|output| self.trace.operand(op, output)).collect::<Result<_>>()?;
        Ok((self.trace.lock().take().expect("it is open"), outputs))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        OPEN.with_borrow_mut(Vec::pop);
        // Its steps hold placeholders, which hold the trace.
        let recorded = self.trace.lock().take();
        drop(recorded);
    }
}
