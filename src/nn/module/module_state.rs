//! All of a module that can change while it is only borrowed: what a compiled function must read on every call.
use crate::autodiff::{Because, History, Value};
use crate::device::Array;
use crate::error::Result;
use crate::journal;
use crate::nn::param::buffer::BufferState;
use crate::nn::param::family::Family;
use crate::nn::param::state::{Content, Slot, State};
use crate::nn::{Module, Parts};
use crate::sync::lock;
use crate::tensor::ParamKey;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

/// A module's own slots and modes, and not clones of them.
pub(crate) struct Held {
    slots: Vec<Slot>,
    modes: Vec<Arc<AtomicBool>>,
    has_buffers: bool,
    /// Whether more can change than these, so that no plan could follow it.
    pub(crate) has_mutable_field: bool,
    updates: Mutex<()>,
}

/// What a module was at one moment, besides its values.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// One for each slot.
    pub(crate) keys: SmallVec<[ParamKey; 8]>,
    /// Whether a derivative is being taken by any of its values, or by what they were computed from.
    pub(crate) is_differentiated: bool,
    /// Each is what a recording may depend on: one for each slot, and then one for each mode.
    pub(crate) settings: SmallVec<[Setting; 12]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setting {
    Parameter { frozen: bool },
    Buffer { has_unrounded: bool },
    Training(bool),
}

/// A buffer that a recording changed. Its new values are one array, or two if it has unrounded ones.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    slot: usize,
    has_unrounded: bool,
}

/// What a recording did with a module.
#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) changes: Vec<Change>,
    pub(crate) new_values: Vec<Value>,
    /// Whether another thread used the module meanwhile, and so got real values where a plan must have none.
    pub(crate) was_bypassed: bool,
    /// Whether it set, froze or unfroze a parameter through a `share`, which no plan repeats.
    pub(crate) changes_parameter: bool,
}

impl Held {
    pub(crate) fn of(module: &(impl Module + ?Sized)) -> Self {
        let Parts { slots, modes, has_mutable_field, .. } = Parts::of(module);
        let mut seen = foldhash::HashSet::default();
        let distinct = slots.into_iter().map(|(_, slot)| slot).filter(|slot| seen.insert(slot.state.holder()));
        let slots: Vec<_> = distinct.map(|slot| slot.with_state(slot.state.clone())).collect();
        let has_buffers = slots.iter().any(|slot| !slot.is_parameter);
        Self {
            slots,
            modes: modes.iter().map(|(_, mode)| mode.flag().clone()).collect(),
            has_buffers,
            has_mutable_field,
            updates: Mutex::default(),
        }
    }

    /// A training call reads the running statistics first and writes them last, so such calls take turns, and do
    /// not spoil each other's work.
    pub(crate) fn turn(&self) -> Option<MutexGuard<'_, ()>> {
        (self.has_buffers && self.modes.iter().any(|mode| mode.load(Relaxed))).then(|| lock(&self.updates))
    }

    /// Gives `take` the arrays of each slot in turn.
    pub(crate) fn read(&self, mut take: impl FnMut(Array)) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        for slot in &self.slots {
            let mut state = slot.state.lock_real();
            take(slot.array_in(&mut state)?.clone());
            snapshot.settings.push(match slot.is_parameter {
                true => Setting::Parameter { frozen: state.frozen },
                false => Setting::Buffer { has_unrounded: state.unrounded.clone().map(&mut take).is_some() },
            });
            snapshot.is_differentiated |= state.history.is_live() || (!state.frozen && state.family.is_watched());
            snapshot.keys.push(state.key());
        }
        snapshot.settings.extend(self.modes.iter().map(|mode| Setting::Training(mode.load(Relaxed))));
        Ok(snapshot)
    }

    /// Until the result ends, this thread finds `placeholders` in the module, where [`read`](Self::read) found arrays.
    pub(crate) fn stand_in(&self, module: &Snapshot, mut placeholders: impl Iterator<Item = Array>) -> StandIns<'_> {
        let mut next = || placeholders.next().expect("there is one for each array");
        for ((slot, &setting), key) in self.slots.iter().zip(&module.settings).zip(&module.keys) {
            let content = Content::Ready(next());
            let unrounded = (setting == Setting::Buffer { has_unrounded: true }).then(&mut next);
            slot.state.put_stand_in(State {
                content,
                history: History::default(),
                family: Family::with_id(key.id),
                version: key.version,
                frozen: setting == Setting::Parameter { frozen: true },
                frozen_set_at: 0,
                last_step: None,
                unrounded,
                buffer: BufferState::default(),
            });
        }
        StandIns { held: self }
    }

    /// Gives the buffers what a plan computed for them from `read`, and returns true. If another thread has changed one
    /// since, it changes none, and returns false.
    pub(crate) fn write(&self, read: &Snapshot, changes: &[Change], mut values: impl Iterator<Item = Value>) -> bool {
        let mut next = || values.next().expect("a plan computes each");
        let mut new: Vec<_> = changes
            .iter()
            .map(|change| {
                (change.slot, (next(), change.has_unrounded.then(|| next().into_array(Because::TrainingState))))
            })
            .collect();
        // All of the locks are held at once, so every thread must take them in one order.
        new.sort_unstable_by_key(|(slot, _)| read.keys[*slot].holder);
        // Two slots that have been tied since the module was compiled have one lock, and a plan updates them apart.
        if new.windows(2).any(|pair| read.keys[pair[0].0].holder == read.keys[pair[1].0].holder) {
            return false;
        }
        let mut states: Vec<_> = new.iter().map(|(slot, _)| self.slots[*slot].lock()).collect();
        if states.iter().zip(&new).any(|(state, (slot, _))| state.version != read.keys[*slot].version) {
            return false;
        }
        journal::count_effect();
        states.iter_mut().zip(new).for_each(|(state, (_, values))| state.put_in_buffer(values));
        true
    }
}

pub(crate) struct StandIns<'a> {
    held: &'a Held,
}

impl StandIns<'_> {
    pub(crate) fn end(self, before: &Snapshot) -> Effects {
        let mut effects = Effects::default();
        for (index, slot) in self.held.slots.iter().enumerate() {
            let stand_in = slot.state.take_stand_in().expect("it was put there");
            effects.was_bypassed |= stand_in.was_bypassed;
            let State { version, frozen, .. } = stand_in.state;
            effects.changes_parameter |= slot.is_parameter
                && (version != before.keys[index].version || before.settings[index] != Setting::Parameter { frozen });
            if let State { content: Content::Ready(array), unrounded, buffer, .. } = stand_in.state
                && buffer.was_written
            {
                effects.changes.push(Change { slot: index, has_unrounded: unrounded.is_some() });
                effects.new_values.extend([array].into_iter().chain(unrounded).map(Value::from));
            }
        }
        effects
    }
}

/// Also if the closure fails or panics.
impl Drop for StandIns<'_> {
    fn drop(&mut self) {
        self.held.slots.iter().for_each(|slot| drop(slot.state.take_stand_in()));
    }
}
