//! Calling a compiled function: finding its plan or recording one, replaying it, or else running it op by op.
use super::control::optimize;
use super::plan::{Draws, Plan, Steps};
use super::tensors::{Flat, Mark};
use crate::autodiff::{Because, Dependence, Purpose, Recording, Value, Variable};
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
    /// Its address, since the functions of one module share a cache.
    pub(super) identity: usize,
    pub(super) body: &'a dyn Fn(Flat) -> Result<Flat>,
    /// The module that it reads.
    pub(super) module: Option<&'a ModuleState>,
}

/// The plans of a function, the most recently used first.
#[derive(Default)]
pub(super) struct Cache(Mutex<Vec<Arc<Entry>>>);

/// A plan, with the key that it is cached under: all that its recording depended on.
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
    /// Where each parameter is in the module's list, by the `cell_id` that it had during the recording.
    position_of_cell: HashMap<u64, usize>,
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
        // An enclosing transform records the ops itself, and a checkpoint must see the same ops on both of its runs.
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
                // Another thread has changed a buffer, or the values need a careful formula that the plan left out.
                Ok(None) | Err(Error::NeedsValues { .. }) => {}
                // Op by op, the error could be a panic, which cannot be caught where panics abort.
                Err(error) if !cfg!(panic = "unwind") => return Err(error),
                // The function may handle this error, so it runs op by op and meets it there.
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

/// Records the function and makes its plan. `None` if another thread used the module or a generator meanwhile: the
/// function may have started that thread, and the plan would keep the thread's results as constants.
#[cold]
fn record(function: &Function, inputs: &Inputs) -> Result<Option<Entry>> {
    let Inputs { flat, arguments, module } = inputs;
    let random_states = || flat.values.iter().map(|value| value.backend().peek_random_state()).collect::<Vec<_>>();
    let (random_before, recording) = (random_states(), Recording::begin(OP, Purpose::Compile));
    let placeholder =
        |value: &Value| recording.input(Variable::like(value), Dependence::default()).into_array(Because::NoHistory);
    let mut placeholders = flat.values.iter().map(placeholder).collect::<Vec<_>>().into_iter();
    let values = placeholders.by_ref().take(*arguments).map(Value::from).collect();
    let installed = function.module.map(|held| held.install_placeholders(module, placeholders));
    let position_of_cell: HashMap<_, _> = module.keys.iter().map(|key| key.cell_id).zip(0..).collect();

    let Flat { mut values, marks } = (function.body)(Flat { values, marks: flat.marks.clone() })?;
    let effects = installed.map(|installed| installed.end(module)).unwrap_or_default();
    // A parameter outside the module is not read afresh, so a plan cannot give its gradient.
    let is_foreign =
        |(key, _): &(ParamKey, Kind)| key.id < recording.start() && !position_of_cell.contains_key(&key.cell_id);
    let has_foreign = marks.iter().any(|mark| matches!(mark, Mark::Parameters(all, _) if all.iter().any(is_foreign)));
    // A plan cannot return a traced value. One whose gradient is refused does not count: its leaf was made inside the
    // function, so nobody outside can ask for that gradient.
    let (has_history, outputs) =
        (has_foreign || values.iter().any(|value| value.is_traced() && !value.is_delayed_error()), values.len());
    values.extend(effects.new_values);
    let has_seeded = recording.has_seeded_its_thread();
    let recorded = recording.end(&values)?;
    if !has_seeded && (effects.was_bypassed || random_states() != random_before) {
        return Ok(None);
    }
    let mut replay = None;
    if !has_history && !has_seeded && !effects.changes_parameter && recorded.unrepeatable.is_none() {
        let layouts = Vec::from_iter(flat.values.iter().map(|value| Some(*value.layout())));
        let graph = optimize(&recorded, &layouts, &vec![true; values.len()])?;
        replay = Some(Replay {
            plan: Plan(Arc::new(Steps::new(graph))),
            outputs,
            marks,
            changes: effects.changes,
            position_of_cell,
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
    /// Runs the plan, and updates the module's buffers. `None`, with no update, if another thread changed one meanwhile.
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
                *key = self.position_of_cell.get(&key.cell_id).map_or(*key, |&at| inputs.module.keys[at]);
            }
        }
        Ok(Some(Flat { values, marks }))
    }
}
