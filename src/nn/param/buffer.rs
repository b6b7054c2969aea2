//! Writing to a buffer. A write takes the lock, is skipped in a checkpoint's replay, and keeps the unrounded values.
use super::cell::ParamData;
use super::state::ParamState;
use crate::autodiff::{Because, Value};
use crate::device::Array;
use crate::error::{Error, Result};
use crate::journal;
use std::sync::Arc;

const OP: &str = "Buffer";

/// A buffer's values, and the wider ones that they were rounded from, if any.
pub(super) type Values = (Value, Option<Array>);

impl ParamData {
    pub(crate) fn put_in_buffer(&mut self, (value, unrounded): Values) {
        self.put(value);
        (self.unrounded, self.buffer.was_written) = (unrounded, true);
    }
}

impl ParamState {
    /// Replaces a buffer's values with `formula` of them, so that no change by another thread is lost. A half type
    /// comes as `f32`, and `formula` keeps the sizes that it is given. Statistics are never differentiated, so the
    /// result is detached.
    pub(crate) fn update_buffer(&self, formula: impl Fn(&Value) -> Result<Value>) -> Result<()> {
        self.refuse_lost_change()?;
        self.change_buffer(|data| {
            let old = match data.unrounded.clone() {
                Some(unrounded) => unrounded.into(),
                None if self.kind.is_float() => Value::from(self.array_in(data)?.clone()).widened(OP)?,
                None => self.array_in(data)?.clone().into(),
            };
            let new = formula(&old)?.into_detached(Because::TrainingState);
            data.require_storable(OP, new.array(Because::TrainingState))?;
            Ok((new.cast(OP, self.kind)?, (new.kind() != self.kind).then_some(new.into_array(Because::TrainingState))))
        })
    }

    /// Fails if a checkpoint's closure writes to its own clone of a buffer, where nobody could see the change.
    pub(super) fn refuse_lost_change(&self) -> Result<()> {
        let is_unshared = Arc::strong_count(self.cell.root()) == 1;
        if !(journal::is_open() && is_unshared && self.lock().buffer.original.strong_count() > 0) {
            return Ok(());
        }
        let reason = "its closure changes a clone of a buffer, so the original would miss the change; write `share()` in \
                      place of `clone()`, or `fork()` if the copy is meant to be separate";
        Err(Error::argument("checkpoint", reason))
    }

    pub(super) fn change_buffer(&self, new_values: impl FnOnce(&mut ParamData) -> Result<Values>) -> Result<()> {
        if journal::is_replaying() {
            return Ok(());
        }
        journal::count_effect();
        let mut data = self.lock();
        let values = new_values(&mut data)?;
        data.put_in_buffer(values);
        Ok(())
    }
}
