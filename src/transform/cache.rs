//! Calling a compiled function: finding its plan or recording one, replaying it, or else running it op by op.
use super::backward::Differentiable;
use super::control::optimize;
use super::plan::{Draws, Plan, Steps};
use crate::autodiff::{Dependence, GradScope, Purpose, Recording, Value, Variable};
use crate::device::Backend;
use crate::dtype::Kind;
use crate::error::{Error, Result, catching};
use crate::journal;
use crate::nn::{CacheHandle, Change, ModuleSettings, ModuleState, Setting};
use crate::shape::layout::Layout;
use crate::sync::lock;
use crate::tensor::{Flat, Mark, ParamKey, Values};
use foldhash::HashMap;
use std::sync::{Arc, Mutex};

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
    inputs: Vec<(Layout, Kind, Backend, Tracing)>,
    settings: Vec<Setting>,
    /// `None` if only running op by op gives the function's results.
    replay: Option<Replay>,
}

/// Which backward passes could ask for the gradient of an input.
#[derive(Clone, Copy, PartialEq)]
enum Tracing {
    None,
    Scopes,
    /// That of `backward()` too.
    Leaves,
}

impl Tracing {
    #[inline]
    fn of(value: &Value) -> Self {
        match value.is_traced() {
            false => Self::None,
            true if value.link_to_leaves().is_some() => Self::Leaves,
            true => Self::Scopes,
        }
    }
}

struct Replay {
    /// Its outputs are the function's, the new values of the `changes`, and what `differentiable` saves.
    plan: Plan,
    outputs: usize,
    marks: Vec<Mark>,
    changes: Vec<Change>,
    /// `None` if no output has a history.
    differentiable: Option<Arc<Differentiable>>,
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
        if let Some((state, read)) = function.module.zip(module.as_ref()).filter(|(_, read)| read.is_differentiated) {
            state.add_histories(read, &mut flat.values[arguments..])?;
        }
        Ok(Self { flat, arguments, module: module.unwrap_or_default() })
    }

    fn into_arguments(mut self) -> Flat {
        self.flat.values.truncate(self.arguments);
        self.flat
    }
}

impl Entry {
    fn is_for(&self, function: &Function, inputs: &Inputs) -> bool {
        self.function == function.identity
            && self.takes(inputs.flat.values.iter())
            && self.settings[..] == inputs.module.settings[..]
            && self.marks == inputs.flat.marks
    }

    #[inline]
    fn takes<'v>(&self, values: impl ExactSizeIterator<Item = &'v Value>) -> bool {
        let is_alike = |((layout, kind, backend, tracing), value): (&(Layout, Kind, Backend, Tracing), &Value)| {
            let own = value.layout();
            *kind == value.kind()
                && layout.dims == own.dims
                && layout.strides == own.strides
                && backend.is(value.backend())
                && *tracing == Tracing::of(value)
        };
        self.inputs.len() == values.len() && self.inputs.iter().zip(values).all(is_alike)
    }
}

impl Cache {
    /// The usual call of a function with no module: the latest plan fits, and is one launch from tensors to tensors. On a
    /// few elements, [`call`](Self::call) would spend longer on cloning the arguments than the plan on its work.
    /// Returns whether it was such a call, and succeeded.
    pub(super) fn call_plain(&self, arguments: &[&Value], outputs: &mut Values) -> bool {
        if Recording::is_open() || journal::is_open() || arguments.iter().any(|value| value.is_placeholder()) {
            return false;
        }
        let Some(entry) = lock(&self.0).first().filter(|entry| entry.takes(arguments.iter().copied())).cloned() else {
            return false;
        };
        let is_plain = |replay: &&Replay| replay.marks.is_empty() && replay.differentiable.is_none();
        entry.replay.as_ref().filter(is_plain).is_some_and(|replay| replay.plan.0.run_one_launch(arguments, outputs))
    }

    pub(super) fn call(&self, function: &Function, arguments: Flat) -> Result<Flat> {
        // An enclosing transform records the ops itself, and a checkpoint must see the same ops on both of its runs.
        if Recording::is_open() || journal::is_open() || arguments.values.iter().any(|value| value.is_placeholder()) {
            return (function.body)(arguments);
        }
        let turn = function.module.and_then(ModuleState::lock_for_training);
        let inputs = Inputs::new(function, arguments)?;
        if let Some(entry) = self.entry(function, &inputs)?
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
        let entry = if is_nested { None } else { self.entry(function, &inputs)? };
        entry.and_then(|entry| Some(entry.replay.as_ref()?.plan.clone())).ok_or_else(|| {
            let reason = "this call has no plan, and runs op by op: it is inside another transform or a checkpoint, its \
                          module has a field that is `mutable`, its closure tried to read values or the length of a \
                          `KvCache`, seeded a device or drew on one of its own, another thread used its module or \
                          device, or a gradient from outside would pass through a checkpoint or a custom rule in it";
            Error::argument(OP, reason)
        })
    }

    /// `None` if the function could not be recorded this time.
    #[inline]
    fn entry(&self, function: &Function, inputs: &Inputs) -> Result<Option<Arc<Entry>>> {
        if function.module.is_some_and(|module| module.has_mutable_field) {
            return Ok(None);
        }
        let entries = || lock(&self.0);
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
    let Inputs { flat, module, .. } = inputs;
    let key = |value: &Value| (*value.layout(), value.kind(), value.backend().clone(), Tracing::of(value));
    let entry = |replay| Entry {
        function: function.identity,
        marks: flat.marks.clone(),
        inputs: flat.values.iter().map(key).collect(),
        settings: module.settings.to_vec(),
        replay,
    };
    if !flat.values.iter().any(Value::is_traced) && flat.outlines::<CacheHandle>().next().is_none() {
        return Ok(record_replay(function, inputs)?.map(entry));
    }
    // With real histories and caches, the function may do what it cannot do with placeholders for them.
    match catching(|| record_replay(function, inputs)) {
        Err(Error::NoDerivative { .. } | Error::NeedsValues { op: CacheHandle::OP }) => Ok(Some(entry(None))),
        Err(Error::NeedsValues { .. }) if flat.values.iter().any(Value::is_traced) => Ok(Some(entry(None))),
        recorded => Ok(recorded?.map(entry)),
    }
}

/// As [`record`]. The inner `None` says that the function must run op by op.
fn record_replay(function: &Function, inputs: &Inputs) -> Result<Option<Option<Replay>>> {
    let Inputs { flat, arguments, module } = inputs;
    let random_states = || flat.values.iter().map(|value| value.backend().peek_random_state()).collect::<Vec<_>>();
    let (random_before, scope, recording) =
        (random_states(), GradScope::open(), Recording::begin(OP, Purpose::Compile));
    // The plan serves later calls too, so its inputs depend on a scope of its own in place of this call's.
    let dependence = |value: &Value| match Tracing::of(value) {
        Tracing::None => Dependence::default(),
        Tracing::Scopes => scope.dependence(),
        Tracing::Leaves => scope.dependence().with_only_leaf(recording.start()),
    };
    let dependences = Vec::from_iter(flat.values.iter().map(dependence));
    let placeholder =
        |(value, dependence): (&Value, &Dependence)| recording.input(Variable::like(value), dependence.clone());
    let mut placeholders = Vec::from_iter(flat.values.iter().zip(&dependences).map(placeholder)).into_iter();
    let values = placeholders.by_ref().take(*arguments).collect();
    let installed = function.module.map(|held| held.install_placeholders(module, placeholders));
    let position_of_cell: HashMap<_, _> = module.keys.iter().map(|key| key.cell_id).zip(0..).collect();

    let Flat { mut values, marks } = (function.body)(Flat { values, marks: flat.marks.clone() })?;
    let (effects, outputs) = (installed.map(|installed| installed.end(module)).unwrap_or_default(), values.len());
    // A parameter outside the module is not read afresh, so a plan cannot give its gradient.
    let is_foreign =
        |(key, _): &(ParamKey, Kind)| key.id < recording.start() && !position_of_cell.contains_key(&key.cell_id);
    let has_foreign = marks.iter().any(|mark| matches!(mark, Mark::Parameters(all, _) if all.iter().any(is_foreign)));
    // A plan gives only the history that leads to its inputs. That which leads to a leaf of the function's own matters
    // only if the leaf is returned too, since nobody could ask for its gradient otherwise.
    let is_differentiable = values.iter().any(|value| scope.pass(false).wants(&value.link()));
    let needs_graph = has_foreign
        || scope.outside(&values).is_live()
        || effects.new_values.iter().any(Value::is_traced)
        || values.iter().any(|value| value.leaf_id().is_some() || value.link().calls_user_code(scope.pass(false)));
    values.extend(effects.new_values);
    let has_seeded = recording.has_seeded_its_thread();
    let recorded = recording.end(&values)?;
    if !has_seeded && (effects.was_bypassed || random_states() != random_before) {
        return Ok(None);
    }
    if needs_graph || has_seeded || effects.changes_parameter || recorded.unrepeatable.is_some() {
        return Ok(Some(None));
    }
    let layouts = Vec::from_iter(flat.values.iter().map(|value| Some(*value.layout())));
    let (differentiable, steps) = if is_differentiable {
        let Some((differentiable, steps)) = Differentiable::new(recorded, outputs, &layouts, (scope, dependences))?
        else {
            return Ok(Some(None));
        };
        (Some(differentiable), steps)
    } else {
        (None, Steps::new(optimize(&recorded, &layouts, &vec![true; values.len()])?))
    };
    let plan = Plan(Arc::new(steps));
    Ok(Some(Some(Replay { plan, outputs, marks, changes: effects.changes, differentiable, position_of_cell })))
}

impl Replay {
    /// Runs the plan, and updates the module's buffers. `None`, with no update, if another thread changed one meanwhile.
    #[inline]
    fn run<'a>(&'a self, function: &Function, inputs: &Inputs, draws: &mut Draws<'a>) -> Result<Option<Flat>> {
        let (mut values, mut marks) = (self.plan.0.run(&inputs.flat.values, draws)?, self.marks.clone());
        if let Some(module) = function.module.filter(|_| !self.changes.is_empty()) {
            let saved = self.differentiable.as_ref().map_or(0, |function| function.saved());
            if !module.write(&inputs.module, &self.changes, values.drain(self.outputs..values.len() - saved)) {
                return Ok(None);
            }
        }
        if let Some(function) = &self.differentiable {
            let saved = values.drain(self.outputs..).collect();
            values = function.with_history(&inputs.flat.values, values.into_vec(), saved).into();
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
