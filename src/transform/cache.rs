//! Calling a compiled function: finding its plan or recording one, replaying it, or else running it op by op.
use super::plan::{Draws, Plan, Steps};
use super::tensors::{Flat, Mark};
use super::{epilogue, fuse, lower, small, writes};
use crate::autodiff::{Purpose, Recording, Value};
use crate::device::Backend;
use crate::dtype::Kind;
use crate::error::{Error, Result, catching};
use crate::journal;
use crate::nn::{Change, ModuleSettings, ModuleState, Setting};
use crate::shape::layout::Layout;
use crate::tensor::ParamKey;
use foldhash::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

const OP: &str = "compile";
/// The plans that are kept for one function, or for one module.
const MAX_PLANS: usize = 16;

/// A closure without its types.
pub(super) struct Function<'a> {
    /// Tells it from the others that share its cache.
    pub(super) identity: usize,
    pub(super) body: &'a dyn Fn(Flat) -> Result<Flat>,
    /// The module that it reads.
    pub(super) module: Option<&'a ModuleState>,
}

/// The plans of a function, the most recently used first.
#[derive(Default)]
pub(super) struct Cache(Mutex<Vec<Arc<Entry>>>);

/// All that a recording depends on, and what came of it.
struct Entry {
    function: usize,
    marks: Vec<Mark>,
    inputs: Vec<(Layout, Kind, Backend)>,
    settings: Vec<Setting>,
    /// `None` if only running op by op gives the function's results, as when they have a history.
    replay: Option<Replay>,
}

struct Replay {
    /// Its outputs are the function's, and then the new values of the `changes`.
    plan: Plan,
    outputs: usize,
    marks: Vec<Mark>,
    changes: Vec<Change>,
    /// The module's slot for the holder of each of its parameters, as that was during the recording.
    slot_of_holder: HashMap<u64, usize>,
}

/// The inputs of one call. The arguments come first, and then the module's arrays.
struct Inputs {
    flat: Flat,
    arguments: usize,
    module: ModuleSettings,
}

impl Inputs {
    #[inline]
    fn new(function: &Function, mut flat: Flat) -> Result<Self> {
        let arguments = flat.values.len();
        let module = function.module.map(|module| module.read(|array| flat.values.push(array.into()))).transpose()?;
        Ok(Self { flat, arguments, module: module.unwrap_or_default() })
    }

    /// Whether something outside may ask for a gradient through this call.
    fn need_history(&self) -> bool {
        self.flat.values.iter().any(Value::is_traced) || self.module.is_differentiated
    }

    fn into_arguments(mut self) -> Flat {
        self.flat.values.truncate(self.arguments);
        self.flat
    }
}

impl Entry {
    fn is_for(&self, function: &Function, inputs: &Inputs) -> bool {
        let is_alike = |((layout, kind, backend), value): (&(Layout, Kind, Backend), &Value)| {
            let own = value.layout();
            *kind == value.kind()
                && layout.dims == own.dims
                && layout.strides == own.strides
                && backend.is(value.backend())
        };
        self.function == function.identity
            && self.inputs.len() == inputs.flat.values.len()
            && self.inputs.iter().zip(&inputs.flat.values).all(is_alike)
            && self.settings[..] == inputs.module.settings[..]
            && self.marks == inputs.flat.marks
    }
}

impl Cache {
    pub(super) fn call(&self, function: &Function, arguments: Flat) -> Result<Flat> {
        // Inside another transform its ops join that one's, and a checkpoint must see the same ops on both of its runs.
        if Recording::is_open() || journal::is_open() || arguments.values.iter().any(|value| value.is_placeholder()) {
            return (function.body)(arguments);
        }
        let turn = function.module.and_then(ModuleState::lock_for_training);
        let inputs = Inputs::new(function, arguments)?;
        if !inputs.need_history()
            && let Some(entry) = self.entry(function, &inputs)?
            && let Some(replay) = &entry.replay
        {
            let mut draws = Draws::default();
            match replay.run(function, &inputs, &mut draws) {
                Ok(Some(outputs)) => return Ok(outputs),
                // Another thread has changed a buffer, or a step has met values that its quick form does not handle.
                Ok(None) | Err(Error::NeedsValues { .. }) => {}
                // Where panics abort, a plain twin in the function could not hand this error back.
                Err(error) if !cfg!(panic = "unwind") => return Err(error),
                // The function may handle this error.
                Err(_) => {}
            }
            draws.undo();
            drop(turn);
            return catching(|| (function.body)(inputs.into_arguments()));
        }
        drop(turn);
        (function.body)(inputs.into_arguments())
    }

    pub(super) fn plan(&self, function: &Function, arguments: Flat) -> Result<Plan> {
        let inputs = Inputs::new(function, arguments)?;
        let is_nested = Recording::is_open() || journal::is_open();
        let entry = if is_nested || inputs.need_history() { None } else { self.entry(function, &inputs)? };
        entry.and_then(|entry| Some(entry.replay.as_ref()?.plan.clone())).ok_or_else(|| {
            let reason = "this call has no plan, and runs op by op: a gradient is taken through it from outside, it \
                          is inside another transform or a checkpoint, its module has a field that is `mutable`, its \
                          closure tried to read values, seeded a device or drew on one of its own, or another thread used its \
                          module or device";
            Error::argument(OP, reason)
        })
    }

    /// `None` if the function could not be recorded this time.
    #[inline]
    fn entry(&self, function: &Function, inputs: &Inputs) -> Result<Option<Arc<Entry>>> {
        if function.module.is_some_and(|module| module.has_mutable_field) {
            return Ok(None);
        }
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        {
            let mut entries = entries();
            if let Some(at) = entries.iter().position(|entry| entry.is_for(function, inputs)) {
                entries[..=at].rotate_right(1);
                return Ok(Some(entries[0].clone()));
            }
        }
        let Some(entry) = record(function, inputs)?.map(Arc::new) else { return Ok(None) };
        let mut entries = entries();
        // Another thread may have recorded the same meanwhile.
        entries.retain(|other| !other.is_for(function, inputs));
        entries.insert(0, entry.clone());
        entries.truncate(MAX_PLANS);
        Ok(Some(entry))
    }
}

/// `None` if another thread used the module or a generator meanwhile. It may have worked for the function, and what it
/// computed would be frozen in the plan.
#[cold]
fn record(function: &Function, inputs: &Inputs) -> Result<Option<Entry>> {
    let Inputs { flat, arguments, module } = inputs;
    let random_states = || flat.values.iter().map(|value| value.backend().peek_random_state()).collect::<Vec<_>>();
    let (random_before, recording) = (random_states(), Recording::begin(Purpose::Compile));
    let placeholder = |value: &Value| recording.input(value.backend(), *value.layout(), value.kind());
    let mut placeholders = flat.values.iter().map(placeholder).collect::<Vec<_>>().into_iter();
    let values = placeholders.by_ref().take(*arguments).map(Value::from).collect();
    let stand_ins = function.module.map(|held| held.install_placeholders(module, placeholders));
    let slot_of_holder: HashMap<_, _> = module.keys.iter().map(|key| key.cell_id).zip(0..).collect();

    let Flat { mut values, marks } = (function.body)(Flat { values, marks: flat.marks.clone() })?;
    let effects = stand_ins.map(|stand_ins| stand_ins.end(module)).unwrap_or_default();
    // A parameter outside the module is not read afresh, so a plan cannot give its gradient.
    let is_foreign =
        |(key, _): &(ParamKey, Kind)| key.id < recording.start() && !slot_of_holder.contains_key(&key.cell_id);
    let has_foreign = marks.iter().any(|mark| matches!(mark, Mark::Parameters(all, _) if all.iter().any(is_foreign)));
    // No input has a history, so a refusal is for a leaf that the function made, and that nobody has unless it is returned.
    let (has_history, outputs) =
        (has_foreign || values.iter().any(|value| value.is_traced() && !value.is_delayed_error()), values.len());
    values.extend(effects.new_values);
    let has_seeded = recording.has_seeded_its_thread();
    let (mut recorded, all_outputs) = recording.end(OP, &values)?;
    if !has_seeded && (effects.was_bypassed || random_states() != random_before) {
        return Ok(None);
    }
    let mut replay = None;
    if !has_history && !has_seeded && !effects.changes_parameter && recorded.unrepeatable.is_none() {
        writes::take_slices_early(&mut recorded);
        let graph = lower::lower(recorded, flat.values.len(), &all_outputs)?;
        let graph = small::join_small(epilogue::join_layers(fuse::fuse(graph)));
        replay = Some(Replay {
            plan: Plan(Arc::new(Steps::new(graph))),
            outputs,
            marks,
            changes: effects.changes,
            slot_of_holder,
        });
    }
    Ok(Some(Entry {
        function: function.identity,
        marks: flat.marks.clone(),
        inputs: flat.values.iter().map(|value| (*value.layout(), value.kind(), value.backend().clone())).collect(),
        settings: module.settings.to_vec(),
        replay,
    }))
}

impl Replay {
    /// `None` if its new values for the module's buffers are stale, and it has changed nothing.
    #[inline]
    fn run<'a>(&'a self, function: &Function, inputs: &Inputs, draws: &mut Draws<'a>) -> Result<Option<Flat>> {
        let (mut values, mut marks) = (self.plan.0.run(&inputs.flat.values, draws)?, self.marks.clone());
        if let Some(module) = function.module.filter(|_| !self.changes.is_empty())
            && !module.write(&inputs.module, &self.changes, values.drain(self.outputs..))
        {
            return Ok(None);
        }
        for mark in &mut marks {
            let Mark::Parameters(parameters, _) = mark else { continue };
            for (key, _) in parameters {
                *key = self.slot_of_holder.get(&key.cell_id).map_or(*key, |&slot| inputs.module.keys[slot]);
            }
        }
        Ok(Some(Flat { values, marks }))
    }
}
