//! All of a module that can change while it is only borrowed: what a compiled function must read on every call.
use super::buffer::BufferState;
use super::slot::{Content, Role, Slot, State, lock};
use super::version::Version;
use super::{Module, Parts};
use crate::device::Array;
use crate::error::Result;
use crate::ops::{Leaf, Value};
use smallvec::SmallVec;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

/// A module's own slots and modes, and not clones of them.
pub(crate) struct Held {
    slots: Vec<Slot>,
    modes: Vec<Arc<AtomicBool>>,
    has_buffers: bool,
    updates: Mutex<()>,
}

/// What a module was at one moment, besides its values.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// The leaf of each slot. A buffer has none.
    pub(crate) leaves: SmallVec<[Option<Leaf>; 8]>,
    /// Each is what a recording may depend on: one for each slot, and then one for each mode.
    pub(crate) settings: SmallVec<[Setting; 12]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setting {
    /// Tied parameters have the same first holder.
    Parameter {
        first_holder: usize,
        frozen: bool,
    },
    Buffer {
        has_unrounded: bool,
    },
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
}

impl Held {
    pub(crate) fn of(module: &(impl Module + ?Sized)) -> Self {
        let Parts { slots, modes, .. } = Parts::of(module);
        let mut seen = foldhash::HashSet::default();
        let distinct = slots.into_iter().map(|(_, slot)| slot).filter(|slot| seen.insert(Arc::as_ptr(&slot.state)));
        let slots: Vec<_> =
            distinct.map(|slot| Slot { backend: slot.backend.clone(), state: slot.state.clone(), ..*slot }).collect();
        let has_buffers = slots.iter().any(|slot| slot.state.lock_real().leaf().is_none());
        Self { slots, modes: modes.iter().map(|mode| mode.0.clone()).collect(), has_buffers, updates: Mutex::default() }
    }

    /// A training call reads the running statistics first and writes them last, so such calls take turns.
    pub(crate) fn turn(&self) -> Option<MutexGuard<'_, ()>> {
        (self.has_buffers && self.modes.iter().any(|mode| mode.load(Relaxed))).then(|| lock(&self.updates))
    }

    /// Gives `take` the arrays of each slot in turn.
    pub(crate) fn read(&self, mut take: impl FnMut(Array)) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        let mut holders = SmallVec::<[(u64, usize); 8]>::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let mut state = slot.state.lock_real();
            take(slot.array_in(&mut state)?.clone());
            snapshot.settings.push(match &state.role {
                Role::Parameter(_) => Setting::Parameter { first_holder: index, frozen: state.frozen },
                Role::Buffer(buffer) => {
                    Setting::Buffer { has_unrounded: buffer.unrounded.clone().map(&mut take).is_some() }
                }
            });
            holders.extend(state.leaf().map(|leaf| (leaf.id(), index)));
            snapshot.leaves.push(state.leaf().cloned());
        }
        holders.sort_unstable();
        for tied in holders.chunk_by(|a, b| a.0 == b.0) {
            for &(_, index) in &tied[1..] {
                if let Setting::Parameter { first_holder, .. } = &mut snapshot.settings[index] {
                    *first_holder = tied[0].1;
                }
            }
        }
        snapshot.settings.extend(self.modes.iter().map(|mode| Setting::Training(mode.load(Relaxed))));
        Ok(snapshot)
    }

    /// Until the result ends, this thread finds `placeholders` in the module, where [`read`](Self::read) found arrays.
    pub(crate) fn stand_in(&self, settings: &[Setting], mut placeholders: impl Iterator<Item = Array>) -> StandIns<'_> {
        let mut next = || placeholders.next().expect("there is one for each array");
        let mut versions: Vec<Option<Arc<Version>>> = Vec::new();
        for (slot, setting) in self.slots.iter().zip(settings) {
            let content = Content::Ready(next());
            let (role, frozen) = match *setting {
                Setting::Parameter { first_holder, frozen } => {
                    let tied = versions.get(first_holder).cloned().flatten();
                    (Role::Parameter(tied.unwrap_or_else(|| Version::first(slot.spec()))), frozen)
                }
                Setting::Buffer { has_unrounded } => {
                    let mut buffer = BufferState::default();
                    buffer.unrounded = has_unrounded.then(&mut next);
                    (Role::Buffer(buffer), false)
                }
                Setting::Training(_) => unreachable!("the slots come first"),
            };
            versions.push(if let Role::Parameter(version) = &role { Some(version.clone()) } else { None });
            slot.state.put_stand_in(State { content, role, frozen, cloned_at: 0 });
        }
        let leaves = versions.iter().map(|version| Some(version.as_ref()?.leaf.id())).collect();
        StandIns { held: self, leaves }
    }

    /// Gives the buffers what a plan computed for them.
    pub(crate) fn write(&self, changes: &[Change], mut values: impl Iterator<Item = Value>) {
        let mut next = || values.next().expect("a plan computes each").array;
        for &Change { slot, has_unrounded } in changes {
            let array = next();
            self.slots[slot].set_buffer(array, has_unrounded.then(&mut next));
        }
    }
}

pub(crate) struct StandIns<'a> {
    held: &'a Held,
    /// The id of each stand-in's leaf.
    pub(crate) leaves: Vec<Option<u64>>,
}

impl StandIns<'_> {
    pub(crate) fn end(self) -> Effects {
        let mut effects = Effects::default();
        for (index, slot) in self.held.slots.iter().enumerate() {
            let stand_in = slot.state.take_stand_in().expect("it was put there");
            effects.was_bypassed |= stand_in.was_bypassed;
            if let State { content: Content::Ready(array), role: Role::Buffer(buffer), .. } = stand_in.state
                && buffer.was_written
            {
                effects.changes.push(Change { slot: index, has_unrounded: buffer.unrounded.is_some() });
                effects.new_values.extend([array].into_iter().chain(buffer.unrounded).map(Value::from));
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
