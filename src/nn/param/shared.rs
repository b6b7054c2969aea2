//! The state of a parameter or a buffer behind its lock, which all the places that are tied to it have in common.
//!
//! While a thread records a module for `compile`, it finds a stand-in there whose values are placeholders, and every
//! other thread still finds the real state.
use super::state::State;
use crate::autodiff::{Trace, next_id};
use crate::device::Array;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::tensor::Origin;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, ThreadId};

pub(crate) struct Shared {
    /// See [`ParamKey::holder`](crate::tensor::ParamKey::holder).
    holder: u64,
    /// `None` once it is tied to another.
    states: Mutex<Option<States>>,
    /// A module is walked by shared reference, so a place is tied by pointing from here, and not by replacing this.
    tied_to: OnceLock<Arc<Shared>>,
    pub(super) origin: Origin,
}

struct States {
    real: State,
    stand_ins: Vec<StandIn>,
}

pub(crate) struct StandIn {
    thread: ThreadId,
    pub(crate) state: State,
    /// Whether another thread used the real state meanwhile. It may have worked for the closure that is recorded.
    pub(crate) was_bypassed: bool,
}

/// The state of a slot, as this thread sees it.
pub(crate) struct Locked<'a> {
    pub(crate) holder: u64,
    states: MutexGuard<'a, Option<States>>,
    stand_in: Option<usize>,
}

impl Shared {
    pub(super) fn new(real: State) -> Arc<Self> {
        let states = Mutex::new(Some(States { real, stand_ins: Vec::new() }));
        Arc::new(Self { holder: next_id(), states, tied_to: OnceLock::new(), origin: Origin::default() })
    }

    /// The one that holds the state: this, unless it is tied to another.
    pub(crate) fn root(self: &Arc<Self>) -> &Arc<Self> {
        self.tied_to.get().map_or(self, Self::root)
    }

    pub(crate) fn holder(self: &Arc<Self>) -> u64 {
        self.root().holder
    }

    /// Makes the two one. The younger gives up its state, so that no two threads can tie them in a circle.
    pub(crate) fn tie(self: &Arc<Self>, other: &Arc<Self>) {
        let mut both = [self.root(), other.root()];
        both.sort_by_key(|shared| shared.holder);
        let [older, younger] = both;
        if older.holder == younger.holder {
            return;
        }
        let given_up = {
            let mut states = lock(&younger.states);
            younger.tied_to.get_or_init(|| older.clone());
            states.take()
        };
        // A part of a clone may have been frozen or unfrozen before its ties were restored.
        let mut kept = older.lock_real();
        if let Some(States { real, .. }) = given_up
            && real.frozen_set_at > kept.frozen_set_at
        {
            (kept.frozen, kept.frozen_set_at) = (real.frozen, real.frozen_set_at);
        }
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        let mut locked = self.lock_real();
        let stand_ins = &mut locked.states().stand_ins;
        let own = stand_ins.iter().position(|stand_in| stand_in.thread == thread::current().id());
        if own.is_none() {
            stand_ins.iter_mut().for_each(|stand_in| stand_in.was_bypassed = true);
        }
        Locked { stand_in: own, ..locked }
    }

    /// The real state, for a call of a compiled function, which works for no closure.
    pub(crate) fn lock_real(&self) -> Locked<'_> {
        let states = lock(&self.states);
        if states.is_some() {
            return Locked { holder: self.holder, states, stand_in: None };
        }
        drop(states);
        self.tied_to.get().expect("only a tie takes the state").lock_real()
    }

    pub(crate) fn put_stand_in(&self, state: State) {
        let stand_in = StandIn { thread: thread::current().id(), state, was_bypassed: false };
        self.lock_real().states().stand_ins.push(stand_in);
    }

    /// Removes this thread's.
    pub(crate) fn take_stand_in(&self) -> Option<StandIn> {
        let mut locked = self.lock_real();
        let stand_ins = &mut locked.states().stand_ins;
        let own = stand_ins.iter().position(|stand_in| stand_in.thread == thread::current().id())?;
        Some(stand_ins.swap_remove(own))
    }
}

impl Locked<'_> {
    fn states(&mut self) -> &mut States {
        self.states.as_mut().expect("it is the root that was locked")
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        let states = self.states.as_ref().expect("it is the root that was locked");
        self.stand_in.map_or(&states.real, |own| &states.stand_ins[own].state)
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        match self.stand_in {
            Some(own) => &mut self.states().stand_ins[own].state,
            None => &mut self.states().real,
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
