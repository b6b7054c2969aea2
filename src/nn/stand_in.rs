//! The lock of a slot. While a thread records a module for `compile`, it finds a stand-in there whose values are
//! placeholders, and every other thread still finds the real state.
use super::slot::{State, lock};
use crate::device::Array;
use crate::error::{Error, Result};
use crate::ops::Trace;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

pub(super) struct Shared(Mutex<States>);

struct States {
    real: State,
    stand_ins: Vec<StandIn>,
}

pub(super) struct StandIn {
    thread: ThreadId,
    pub(super) state: State,
    /// Whether another thread used the real state meanwhile. It may have worked for the closure that is recorded.
    pub(super) was_bypassed: bool,
}

/// The state of a slot, as this thread sees it.
pub(crate) struct Locked<'a> {
    states: MutexGuard<'a, States>,
    stand_in: Option<usize>,
}

impl Shared {
    pub(super) fn new(real: State) -> Arc<Self> {
        Arc::new(Self(Mutex::new(States { real, stand_ins: Vec::new() })))
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        let mut states = lock(&self.0);
        let stand_in = states.stand_ins.iter().position(|stand_in| stand_in.thread == thread::current().id());
        if stand_in.is_none() {
            states.stand_ins.iter_mut().for_each(|stand_in| stand_in.was_bypassed = true);
        }
        Locked { states, stand_in }
    }

    /// The real state, for a call of a compiled function, which works for no closure.
    pub(super) fn lock_real(&self) -> Locked<'_> {
        Locked { states: lock(&self.0), stand_in: None }
    }

    pub(super) fn put_stand_in(&self, state: State) {
        lock(&self.0).stand_ins.push(StandIn { thread: thread::current().id(), state, was_bypassed: false });
    }

    /// Removes this thread's.
    pub(super) fn take_stand_in(&self) -> Option<StandIn> {
        let stand_ins = &mut lock(&self.0).stand_ins;
        let own = stand_ins.iter().position(|stand_in| stand_in.thread == thread::current().id())?;
        Some(stand_ins.swap_remove(own))
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.stand_in.map_or(&self.states.real, |own| &self.states.stand_ins[own].state)
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        match self.stand_in {
            Some(own) => &mut self.states.stand_ins[own].state,
            None => &mut self.states.real,
        }
    }
}

impl State {
    /// Refuses a placeholder, except in a state that lasts no longer than it does.
    pub(super) fn require_storable(&self, op: &'static str, new: &Array) -> Result<()> {
        let own = self.ready().and_then(Trace::of);
        if !new.is_placeholder() || Trace::of(new).zip(own).is_some_and(|(new, own)| Arc::ptr_eq(&new, &own)) {
            return Ok(());
        }
        let reason = "a module cannot change inside `vmap`, where each sample would give it other values, or inside the \
                      compiled function of another; for a `BatchNorm`, call `eval()` first";
        Err(Error::argument(op, reason))
    }
}
