//! Changing a buffer: under its lock, once per checkpointed run, and with small changes kept.
use super::slot::{Content, Role, Slot, State};
use super::stand_in::Shared;
use crate::device::Array;
use crate::error::Result;
use crate::journal;
use crate::ops::Value;
use std::sync::{Arc, Weak};

const OP: &str = "Buffer";

#[derive(Default)]
pub(super) struct BufferState {
    /// The values of a half-precision buffer before they were rounded. Without them a running mean would stop
    /// short, where each change is under half a unit in the last place.
    pub(super) unrounded: Option<Array>,
    /// How often this holder itself has been changed.
    changes: u64,
    /// Whether it has been changed at all, by itself or through a clone.
    pub(super) was_written: bool,
    /// The holder that this one is a clone of, and its count of changes then.
    original: Option<(Weak<Shared>, u64)>,
}

impl BufferState {
    pub(super) fn for_clone_of(&self, original: &Arc<Shared>) -> Self {
        Self {
            unrounded: self.unrounded.clone(),
            original: Some((Arc::downgrade(original), self.changes)),
            ..Self::default()
        }
    }

    /// Makes it no clone of anything.
    pub(super) fn sever(&mut self) {
        self.original = None;
    }
}

impl State {
    pub(super) fn buffer(&mut self) -> Option<&mut BufferState> {
        if let Role::Buffer(buffer) = &mut self.role { Some(buffer) } else { None }
    }

    fn put(&mut self, (array, unrounded): Values) {
        self.content = Content::Ready(array);
        let buffer = self.buffer().expect("it is a buffer's");
        (buffer.unrounded, buffer.was_written) = (unrounded, true);
    }
}

/// What a buffer shows, and for a half type what that was rounded from.
type Values = (Array, Option<Array>);

impl Slot {
    /// Gives a buffer these values.
    pub(super) fn set_buffer(&self, array: Array, unrounded: Option<Array>) {
        self.change_buffer(|_| Ok((array.clone(), unrounded.clone()))).expect("nothing is computed");
    }

    /// Replaces a buffer's values with `formula` of them, so that no change by another thread is lost. A half type
    /// comes as `f32`, and `formula` keeps the sizes and the type that it is given.
    pub(super) fn update_buffer(&self, formula: impl Fn(&Value) -> Result<Value>) -> Result<()> {
        self.change_buffer(|state| {
            let old = match state.buffer().and_then(|buffer| buffer.unrounded.clone()) {
                Some(unrounded) => unrounded.into(),
                None if self.kind.is_float() => Value::from(self.array_in(state)?.clone()).widened(OP)?,
                None => self.array_in(state)?.clone().into(),
            };
            let new = formula(&old)?.detached();
            state.require_storable(OP, &new.array)?;
            Ok((new.cast(OP, self.kind)?.array, (new.kind() != self.kind).then_some(new.array)))
        })
    }

    fn change_buffer(&self, new_values: impl Fn(&mut State) -> Result<Values>) -> Result<()> {
        if journal::is_replaying() {
            return Ok(());
        }
        journal::count_effect();
        let mut state = self.lock();
        let values = new_values(&mut state)?;
        state.put(values);
        let buffer = state.buffer().expect("it is a buffer's");
        buffer.changes += 1;
        let (mut original, mut cloned_at) = (buffer.original.clone(), state.cloned_at);
        drop(state);

        // A checkpoint's closure must own its layers, so it has clones, which stand in for their originals.
        let Some(start) = journal::outermost_start() else { return Ok(()) };
        while let Some((Some(holder), changes)) = original.take().map(|(holder, changes)| (holder.upgrade(), changes)) {
            let mut state = holder.lock();
            let buffer = state.buffer().expect("a buffer is the clone of a buffer");
            if buffer.changes != changes {
                break;
            }
            // A clone that was made inside the closure is for a checkpoint within it, and a stand-in's stand-in.
            original = buffer.original.clone().filter(|_| cloned_at >= start);
            cloned_at = state.cloned_at;
            let values = new_values(&mut state)?;
            state.put(values);
        }
        Ok(())
    }
}
