//! The part of a module that can change behind `&self`, which a compiled module must read again on every call.
use crate::autodiff::{Because, Value};
use crate::device::Array;
use crate::error::Result;
use crate::journal;
use crate::nn::param::cell::{Content, ParamData};
use crate::nn::param::clone_group::CloneGroup;
use crate::nn::param::state::ParamState;
use crate::nn::{Module, Parts};
use crate::sync::lock;
use crate::tensor::ParamKey;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

/// Live references to a module's parameters, buffers and modes.
pub(crate) struct ModuleState {
    params: Vec<ParamState>,
    modes: Vec<Arc<AtomicBool>>,
    has_buffers: bool,
    /// Whether the module has a `#[module(skip, mutable)]` field, and so cannot be compiled.
    pub(crate) has_mutable_field: bool,
    updates: Mutex<()>,
}

/// Everything about a module at one moment, except its values.
#[derive(Default)]
pub(crate) struct ModuleSettings {
    /// One for each parameter and buffer.
    pub(crate) keys: SmallVec<[ParamKey; 8]>,
    /// Whether a derivative is being taken by any of its values, or by what they were computed from.
    pub(crate) is_differentiated: bool,
    /// What a recording may depend on: one for each parameter and buffer, and then one for each mode.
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
    index: usize,
    has_unrounded: bool,
}

/// What a recording did with a module.
#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) changes: Vec<Change>,
    pub(crate) new_values: Vec<Value>,
    /// Whether another thread used the module meanwhile, and so got real values where a plan must have none.
    pub(crate) was_bypassed: bool,
    /// Whether it set, froze or unfroze a parameter through a `share`, which a compiled plan cannot repeat.
    pub(crate) changes_parameter: bool,
}

impl ModuleState {
    pub(crate) fn of(module: &(impl Module + ?Sized)) -> Self {
        let Parts { params, modes, has_mutable_field, .. } = Parts::of(module);
        let mut seen = foldhash::HashSet::default();
        let distinct = params.into_iter().map(|(_, param)| param).filter(|param| seen.insert(param.cell.cell_id()));
        let params: Vec<_> = distinct.map(|param| param.with_cell(param.cell.clone())).collect();
        let has_buffers = params.iter().any(|param| !param.is_parameter);
        let modes = modes.iter().map(|(_, mode)| mode.flag().clone()).collect();
        Self { params, modes, has_buffers, has_mutable_field, updates: Mutex::default() }
    }

    /// Serializes calls in training mode. Each reads the running statistics first and writes them last, so concurrent
    /// calls would lose updates.
    pub(crate) fn lock_for_training(&self) -> Option<MutexGuard<'_, ()>> {
        (self.has_buffers && self.modes.iter().any(|mode| mode.load(Relaxed))).then(|| lock(&self.updates))
    }

    /// Passes the arrays of each parameter and buffer to `take`, and returns the settings.
    pub(crate) fn read(&self, mut take: impl FnMut(Array)) -> Result<ModuleSettings> {
        let mut snapshot = ModuleSettings::default();
        for param in &self.params {
            let mut data = param.cell.lock_real();
            take(param.array_in(&mut data)?.clone());
            snapshot.settings.push(match param.is_parameter {
                true => Setting::Parameter { frozen: data.frozen },
                false => Setting::Buffer { has_unrounded: data.unrounded.clone().map(&mut take).is_some() },
            });
            snapshot.is_differentiated |= data.history.is_live() || (!data.frozen && data.group.is_differentiated());
            snapshot.keys.push(data.key());
        }
        snapshot.settings.extend(self.modes.iter().map(|mode| Setting::Training(mode.load(Relaxed))));
        Ok(snapshot)
    }

    /// Replaces `values`, the arrays that [`read`](Self::read) gave, with what a forward pass would read, history and all.
    pub(crate) fn add_histories(&self, read: &ModuleSettings, values: &mut [Value]) -> Result<()> {
        let mut at = 0;
        for (param, &setting) in self.params.iter().zip(&read.settings) {
            values[at] = param.read()?;
            at += 1 + usize::from(setting == Setting::Buffer { has_unrounded: true });
        }
        Ok(())
    }

    /// Replaces the arrays that [`read`](Self::read) gave with `placeholders`, for this thread only, until the result
    /// is dropped.
    pub(crate) fn install_placeholders(
        &self,
        module: &ModuleSettings,
        mut placeholders: impl Iterator<Item = Value>,
    ) -> InstalledPlaceholders<'_> {
        let mut next = || placeholders.next().expect("there is one for each array");
        for ((param, &setting), key) in self.params.iter().zip(&module.settings).zip(&module.keys) {
            let group = CloneGroup::with_id(key.id);
            let (array, history) = next().into_parts();
            let mut data = ParamData::new(Content::Ready(array), history, group, key.version);
            data.frozen = setting == Setting::Parameter { frozen: true };
            data.unrounded = (setting == Setting::Buffer { has_unrounded: true }).then(|| next().into_parts().0);
            param.cell.set_override(data);
        }
        InstalledPlaceholders { module: self }
    }

    /// Stores the buffer values that a plan computed, and returns true. If another thread has changed one of them since
    /// `read`, it stores none and returns false.
    pub(crate) fn write(
        &self,
        read: &ModuleSettings,
        changes: &[Change],
        mut values: impl Iterator<Item = Value>,
    ) -> bool {
        let mut next = || values.next().expect("a plan computes each");
        let new_values = |&Change { index, has_unrounded }: &Change| {
            (index, (next(), has_unrounded.then(|| next().into_array(Because::TrainingState))))
        };
        let mut new: Vec<_> = changes.iter().map(new_values).collect();
        // All of the locks are held at once, so every thread must take them in one order.
        new.sort_unstable_by_key(|(index, _)| read.keys[*index].cell_id);
        // Two buffers that were tied after compiling share one lock, but the plan updated them separately.
        if new.windows(2).any(|pair| read.keys[pair[0].0].cell_id == read.keys[pair[1].0].cell_id) {
            return false;
        }
        let mut locks: Vec<_> = new.iter().map(|(index, _)| self.params[*index].lock()).collect();
        if locks.iter().zip(&new).any(|(data, (index, _))| data.version != read.keys[*index].version) {
            return false;
        }
        journal::count_effect();
        locks.iter_mut().zip(new).for_each(|(data, (_, values))| data.put_in_buffer(values));
        true
    }
}

pub(crate) struct InstalledPlaceholders<'a> {
    module: &'a ModuleState,
}

impl InstalledPlaceholders<'_> {
    pub(crate) fn end(self, before: &ModuleSettings) -> Effects {
        let mut effects = Effects::default();
        for (index, param) in self.module.params.iter().enumerate() {
            let of_thread = param.cell.take_override().expect("it was put there");
            effects.was_bypassed |= of_thread.was_bypassed;
            let ParamData { version, frozen, .. } = of_thread.data;
            effects.changes_parameter |= param.is_parameter
                && (version != before.keys[index].version || before.settings[index] != Setting::Parameter { frozen });
            if let ParamData { content: Content::Ready(array), history, unrounded, buffer, .. } = of_thread.data
                && buffer.was_written
            {
                effects.changes.push(Change { index, has_unrounded: unrounded.is_some() });
                effects
                    .new_values
                    .extend([Value::from_parts(array, history)].into_iter().chain(unrounded.map(Value::from)));
            }
        }
        effects
    }
}

/// Removes the placeholders even if the closure fails or panics.
impl Drop for InstalledPlaceholders<'_> {
    fn drop(&mut self) {
        self.module.params.iter().for_each(|param| drop(param.cell.take_override()));
    }
}
