//! Changing a buffer: under its lock, once per checkpointed run, and with small changes kept.
use super::slot::{Content, Role, Slot, State, lock};
use crate::device::Array;
use crate::error::Result;
use crate::journal;
use crate::ops::Value;
use std::sync::{Arc, Mutex, Weak};

const OP: &str = "Buffer";

#[derive(Default)]
pub(super) struct BufferState {
    /// The values of a half-precision buffer before they were rounded. Without them a running mean would stop
    /// short, where each change is under half a unit in the last place.
    pub(super) unrounded: Option<Array>,
    /// How often this holder itself has been changed.
    changes: u64,
    /// The holder that this one is a clone of, and its count of changes then.
    original: Option<(Weak<Mutex<State>>, u64)>,
}

impl BufferState {
    pub(super) fn for_clone_of(&self, original: &Arc<Mutex<State>>) -> Self {
        Self { unrounded: self.unrounded.clone(), changes: 0, original: Some((Arc::downgrade(original), self.changes)) }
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
        self.buffer().expect("it is a buffer's").unrounded = unrounded;
    }
}

/// What a buffer shows, and for a half type what that was rounded from.
type Values = (Array, Option<Array>);

impl Slot {
    /// Gives a buffer these values.
    pub(super) fn set_buffer(&self, array: Array) {
        self.change_buffer(|_| Ok((array.clone(), None))).expect("nothing is computed");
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
            let mut state = lock(&holder);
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
