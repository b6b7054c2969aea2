//! Changing a buffer: under its lock, once per checkpointed run, and with small changes kept.
use super::shared::Shared;
use super::state::{Slot, State};
use crate::autodiff::{Because, Value};
use crate::device::Array;
use crate::error::{Error, Result};
use crate::journal;
use std::sync::{Arc, Weak};

const OP: &str = "Buffer";

#[derive(Clone, Default)]
pub(crate) struct BufferState {
    /// Whether it has been changed since it was made.
    pub(crate) was_written: bool,
    /// The buffer that this one is a clone of.
    pub(crate) original: Weak<Shared>,
}

impl BufferState {
    pub(super) fn for_clone_of(original: &Arc<Shared>) -> Self {
        Self { was_written: false, original: Arc::downgrade(original.root()) }
    }
}

/// What a buffer shows, and what that was rounded from, if it was.
type Values = (Value, Option<Array>);

impl State {
    pub(crate) fn put_in_buffer(&mut self, (value, unrounded): Values) {
        self.put(value);
        (self.unrounded, self.buffer.was_written) = (unrounded, true);
    }
}

impl Slot {
    /// Gives a buffer these values.
    pub(super) fn set_buffer(&self, value: Value, unrounded: Option<Array>) {
        self.change_buffer(|_| Ok((value, unrounded))).expect("nothing is computed");
    }

    /// Replaces a buffer's values with `formula` of them, so that no change by another thread is lost. A half type
    /// comes as `f32`, and `formula` keeps the sizes that it is given. Statistics are never differentiated, so the
    /// result is detached.
    pub(crate) fn update_buffer(&self, formula: impl Fn(&Value) -> Result<Value>) -> Result<()> {
        self.refuse_lost_change()?;
        self.change_buffer(|state| {
            let old = match state.unrounded.clone() {
                Some(unrounded) => unrounded.into(),
                None if self.kind.is_float() => Value::from(self.array_in(state)?.clone()).widened(OP)?,
                None => self.array_in(state)?.clone().into(),
            };
            let new = formula(&old)?.into_detached(Because::TrainingState);
            state.require_storable(OP, new.array(Because::TrainingState))?;
            Ok((new.cast(OP, self.kind)?, (new.kind() != self.kind).then_some(new.into_array(Because::TrainingState))))
        })
    }

    /// A checkpoint's closure owns its layers, so nobody would see a change to a clone there.
    pub(super) fn refuse_lost_change(&self) -> Result<()> {
        let is_unshared = Arc::strong_count(self.state.root()) == 1;
        if !(journal::is_open() && is_unshared && self.lock().buffer.original.strong_count() > 0) {
            return Ok(());
        }
        let reason = "its closure changes a clone of a buffer, so the original would miss the change; write `share()` in \
                      place of `clone()`, or `fork()` if the copy is meant to be separate";
        Err(Error::argument("checkpoint", reason))
    }

    fn change_buffer(&self, new_values: impl FnOnce(&mut State) -> Result<Values>) -> Result<()> {
        if journal::is_replaying() {
            return Ok(());
        }
        journal::count_effect();
        let mut state = self.lock();
        let values = new_values(&mut state)?;
        state.put_in_buffer(values);
        Ok(())
    }
}
