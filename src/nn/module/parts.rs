//! Visiting a module to list its parameters, buffers and modes by name.
use crate::autodiff::{Because, DelayedError, Dependence, GradientSum, Value, next_id};
use crate::error::{Error, Result};
use crate::nn::param::cell::ParamCell;
use crate::nn::param::clone_group::CloneGroup;
use crate::nn::param::state::ParamState;
use crate::nn::{Mode, Module};
use crate::tensor::{ByParameter, ParamKey};
use foldhash::HashMap;
use smallvec::SmallVec;
use std::fmt::{Display, Write};
use std::ops::Range;
use std::sync::{Arc, Weak};

/// The parameters, buffers and modes that [`Module::visit`] has listed, with their dotted names.
pub struct Parts<'m> {
    path: String,
    pub(super) params: Vec<(String, &'m ParamState)>,
    pub(super) modes: Vec<(String, &'m Mode)>,
    /// For each moving average, the range of its entries in `params`.
    pub(super) averages: Vec<Range<usize>>,
    pub(super) has_mutable_field: bool,
    /// Why it is unclear which parameters are tied, if it is. [`checked`](Self::checked) reports it.
    pub(super) ambiguity: Option<String>,
}

impl<'m> Parts<'m> {
    pub(crate) fn of(module: &'m (impl Module + ?Sized)) -> Self {
        let (path, params, modes, averages) = Default::default();
        let mut parts = Self { path, params, modes, averages, has_mutable_field: false, ambiguity: None };
        module.visit(&mut parts);
        parts.ambiguity = parts.restore_ties();
        parts
    }

    /// Walks `child`, whose parts get `name` and a dot before their own names. An empty name adds no prefix.
    pub fn child(&mut self, name: impl Display, child: &'m (impl Module + ?Sized)) {
        let parent = self.path.len();
        write!(self.path, "{}{name}", if parent == 0 { "" } else { "." }).expect("a name can be displayed");
        if parent > 0 && self.path.len() == parent + 1 {
            self.path.pop();
        }
        child.visit(self);
        self.path.truncate(parent);
    }

    /// Notes that the module leaves out a field which is not [plain](crate::nn::Plain), as `#[module(skip, mutable)]` does.
    /// A `visit` that is written by hand must call it for such a field, or a compiled module would read that only once.
    pub fn mutable_field(&mut self) {
        self.has_mutable_field = true;
    }

    pub(crate) fn param(&mut self, param: &'m ParamState) {
        self.params.push((self.path.clone(), param));
    }

    pub(super) fn mode(&mut self, mode: &'m Mode) {
        self.modes.push((self.path.clone(), mode));
    }

    /// Whether this entry of `params` is part of a moving average.
    pub(super) fn is_in_average(&self, position: usize) -> bool {
        self.averages.iter().any(|range| range.contains(&position))
    }

    /// Fails if two different parameters or buffers have one name. Call it before names are used as keys.
    pub(crate) fn uniquely_named(self, op: &'static str) -> Result<Self> {
        let mut cells = HashMap::default();
        for (name, param) in &self.params {
            if cells.insert(name, param.cell.cell_id()).is_some_and(|other| other != param.cell.cell_id()) {
                return Err(name_clash(op, name));
            }
        }
        drop(cells);
        Ok(self)
    }

    /// Every parameter and buffer, once, in order.
    pub(crate) fn distinct(mut self) -> Vec<Tied<'m>> {
        let (mut all, mut seen) = (Vec::<Tied>::with_capacity(self.params.len()), HashMap::default());
        for (position, (name, param)) in std::mem::take(&mut self.params).into_iter().enumerate() {
            let key = param.lock().key();
            let at = *seen.entry(key.cell_id).or_insert(all.len());
            match all.get_mut(at) {
                Some(tied) => tied.places.push((name, param)),
                None => {
                    let is_average = param.is_parameter && self.is_in_average(position);
                    all.push(Tied { key, is_average, places: [(name, param)].into() });
                }
            }
        }
        all
    }

    pub(crate) fn parameters(self) -> impl Iterator<Item = Tied<'m>> {
        self.distinct().into_iter().filter(|tied| tied.param().is_parameter)
    }

    /// The parameters that are neither frozen nor those of a moving average, which only its `update` moves.
    pub(crate) fn trainable(self) -> impl Iterator<Item = Tied<'m>> {
        self.parameters().filter(|tied| !tied.is_frozen() && !tied.is_average)
    }
}

pub(super) fn name_clash(op: &'static str, name: &str) -> Error {
    Error::argument(op, format!("two parts of the module are named {name:?}; `rename` one, or do not `flatten` it"))
}

/// One distinct parameter or buffer, with every name under which the module holds it. It has several if it is tied.
pub(crate) struct Tied<'m> {
    /// Its key when the module was visited.
    pub(crate) key: ParamKey,
    /// Whether it is a parameter of a moving average, whose state has the values before rounding.
    pub(super) is_average: bool,
    places: SmallVec<[(String, &'m ParamState); 1]>,
}

impl<'m> Tied<'m> {
    /// The first of its names.
    pub(crate) fn name(&self) -> &str {
        &self.places[0].0
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.places.iter().map(|(name, _)| name.as_str())
    }

    pub(crate) fn param(&self) -> &'m ParamState {
        self.places[0].1
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.param().lock().frozen
    }

    pub(crate) fn gradient<'g>(&self, gradients: &'g ByParameter) -> Option<&'g GradientSum> {
        gradients.get(self.key)
    }

    /// Gives it these values, which have the right sizes, element type and device.
    pub(crate) fn set(&self, value: Value) {
        self.param().replace(value, None);
    }

    /// Whether a step of another part of the model, which is tied to this, has applied `gradients` already.
    pub(crate) fn was_stepped_elsewhere(&self, gradients: &ByParameter) -> bool {
        let is_elsewhere = |place| self.places.iter().all(|(_, param)| param.place() != place);
        self.param().lock().last_step.is_some_and(|(time, place)| time == gradients.time && is_elsewhere(place))
    }

    /// Finishes a step that changed the values in place, and gives the parameter's new key.
    pub(crate) fn stepped(&self, op: &'static str, gradients: &ByParameter) -> ParamKey {
        let mut data = self.param().lock();
        (data.version, data.last_step) = (next_id(), Some((gradients.time, self.param().place())));
        data.unrounded = None;
        let gradient = self.gradient(gradients).map(|gradient| &gradient.value);
        if data.history.is_live() || gradient.is_some_and(Value::is_traced) {
            let new = Value::from_parts(data.ready().expect("it has been stepped").clone(), data.history.clone());
            let dependence = Dependence::of([&new].into_iter().chain(gradient)).without_leaves();
            let reason = "an optimizer's step has none; compute the new weights with tensor ops, and `set` them";
            let error = DelayedError::NoDerivative { op, reason };
            data.put(new.into_detached(Because::Reattached).with_delayed_error(dependence, error));
        }
        data.key()
    }

    pub(crate) fn owner(&self) -> Owner {
        let (data, cell) = (self.param().lock(), Arc::downgrade(self.param().cell.root()));
        Owner { key: data.key(), group: Arc::downgrade(&data.group), cell }
    }
}

/// The parameter that an optimizer's state belongs to. It keeps no values alive.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) key: ParamKey,
    group: Weak<CloneGroup>,
    cell: Weak<ParamCell>,
}

impl Owner {
    /// Whether the parameter or any clone of it still exists.
    pub(crate) fn is_alive(&self) -> bool {
        self.group.strong_count() > 0
    }

    /// Whether `other`, of the same clone group, has different values and is in use while this parameter still exists.
    /// A clone that has replaced it, as when a run goes back to its best model, does not conflict.
    pub(crate) fn conflicts_with(&self, other: ParamKey) -> bool {
        !self.key.matches(other) && self.cell.upgrade().is_some_and(|cell| cell.cell_id() != other.cell_id)
    }
}
