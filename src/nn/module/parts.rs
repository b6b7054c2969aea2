//! The walk of a module, and what it finds.
use crate::autodiff::{Because, Dependence, GradientSum, Refusal, Value, next_id};
use crate::nn::param::family::Family;
use crate::nn::param::shared::Shared;
use crate::nn::param::state::Slot;
use crate::nn::{Mode, Module};
use crate::tensor::{ByParameter, ParamKey};
use foldhash::HashMap;
use smallvec::SmallVec;
use std::fmt::{Display, Write};
use std::ops::Range;
use std::sync::{Arc, Weak};

/// What a walk of a module has found.
pub struct Parts<'m> {
    path: String,
    pub(super) slots: Vec<(String, &'m Slot)>,
    pub(super) modes: Vec<(String, &'m Mode)>,
    /// The positions in `slots` of each moving average.
    pub(super) averages: Vec<Range<usize>>,
    pub(super) has_mutable_field: bool,
}

impl<'m> Parts<'m> {
    pub(crate) fn of(module: &'m (impl Module + ?Sized)) -> Self {
        let mut parts = Self {
            path: String::new(),
            slots: Vec::new(),
            modes: Vec::new(),
            averages: Vec::new(),
            has_mutable_field: false,
        };
        module.visit(&mut parts);
        parts.restore_ties();
        parts
    }

    /// Walks `child`, whose parts get `name` and a dot before their own names.
    pub fn child(&mut self, name: impl Display, child: &'m (impl Module + ?Sized)) {
        let parent = self.path.len();
        write!(self.path, "{}{name}", if parent == 0 { "" } else { "." }).expect("a name can be displayed");
        child.visit(self);
        self.path.truncate(parent);
    }

    /// Notes that the module leaves out a field which is not [plain](crate::nn::Plain), as `#[module(skip, mutable)]` does.
    /// A `visit` that is written by hand must call it for such a field, or a compiled module would read that only once.
    pub fn mutable_field(&mut self) {
        self.has_mutable_field = true;
    }

    pub(crate) fn slot(&mut self, slot: &'m Slot) {
        self.slots.push((self.path.clone(), slot));
    }

    pub(super) fn mode(&mut self, mode: &'m Mode) {
        self.modes.push((self.path.clone(), mode));
    }

    /// Whether the slot at this position is part of a moving average.
    pub(super) fn is_in_average(&self, position: usize) -> bool {
        self.averages.iter().any(|range| range.contains(&position))
    }

    /// Every parameter and buffer, once, in order.
    pub(crate) fn distinct(mut self) -> Vec<Tied<'m>> {
        let (mut all, mut seen) = (Vec::<Tied>::with_capacity(self.slots.len()), HashMap::default());
        for (position, (name, slot)) in std::mem::take(&mut self.slots).into_iter().enumerate() {
            let key = slot.lock().key();
            let at = *seen.entry(key.holder).or_insert(all.len());
            match all.get_mut(at) {
                Some(tied) => tied.places.push((name, slot)),
                None => {
                    let is_average = slot.is_parameter && self.is_in_average(position);
                    all.push(Tied { key, is_average, places: [(name, slot)].into() });
                }
            }
        }
        all
    }

    pub(crate) fn parameters(self) -> impl Iterator<Item = Tied<'m>> {
        self.distinct().into_iter().filter(|tied| tied.slot().is_parameter)
    }

    /// The parameters that are neither frozen nor those of a moving average, which only its `update` moves.
    pub(crate) fn trainable(self) -> impl Iterator<Item = Tied<'m>> {
        self.parameters().filter(|tied| !tied.is_frozen() && !tied.is_average)
    }
}

/// One parameter or buffer, and each place that holds it.
pub(crate) struct Tied<'m> {
    /// At the time of the walk.
    pub(crate) key: ParamKey,
    /// Whether it is a parameter of a moving average, whose state has the values before rounding.
    pub(super) is_average: bool,
    places: SmallVec<[(String, &'m Slot); 1]>,
}

impl<'m> Tied<'m> {
    /// The first of its names.
    pub(crate) fn name(&self) -> &str {
        &self.places[0].0
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.places.iter().map(|(name, _)| name.as_str())
    }

    pub(crate) fn slot(&self) -> &'m Slot {
        self.places[0].1
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.slot().lock().frozen
    }

    pub(crate) fn gradient<'g>(&self, gradients: &'g ByParameter) -> Option<&'g GradientSum> {
        gradients.get(self.key)
    }

    /// Gives it these values, which have the right sizes, element type and device.
    pub(crate) fn set(&self, value: Value) {
        self.slot().replace(value, None);
    }

    /// Whether a step of another part of the model, which is tied to this, has applied `gradients` already.
    pub(crate) fn was_stepped_elsewhere(&self, gradients: &ByParameter) -> bool {
        let is_elsewhere = |place| self.places.iter().all(|(_, slot)| slot.place() != place);
        self.slot().lock().last_step.is_some_and(|(time, place)| time == gradients.time && is_elsewhere(place))
    }

    /// Finishes a step that changed the values in place, and gives the parameter's new key.
    pub(crate) fn stepped(&self, op: &'static str, gradients: &ByParameter) -> ParamKey {
        let mut state = self.slot().lock();
        (state.version, state.last_step) = (next_id(), Some((gradients.time, self.slot().place())));
        state.unrounded = None;
        let gradient = self.gradient(gradients).map(|gradient| &gradient.value);
        if state.history.is_live() || gradient.is_some_and(Value::is_traced) {
            let new = Value::from_parts(state.ready().expect("it has been stepped").clone(), state.history.clone());
            let dependence = Dependence::of([&new].into_iter().chain(gradient)).without_leaves();
            let reason = "an optimizer's step has none; compute the new weights with tensor ops, and `set` them";
            state
                .put(new.into_detached(Because::Reattached).refusing(dependence, Refusal::NoDerivative { op, reason }));
        }
        state.key()
    }

    pub(crate) fn owner(&self) -> Owner {
        let (state, shared) = (self.slot().lock(), Arc::downgrade(self.slot().state.root()));
        Owner { key: state.key(), family: Arc::downgrade(&state.family), shared }
    }
}

/// The parameter that an optimizer's state belongs to. It keeps no values alive.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) key: ParamKey,
    family: Weak<Family>,
    shared: Weak<Shared>,
}

impl Owner {
    /// Whether the parameter or any clone of it still exists.
    pub(crate) fn is_alive(&self) -> bool {
        self.family.strong_count() > 0
    }

    /// Whether `other`, of the same family, is a clone with other values that is in use beside this parameter. A clone
    /// that has replaced it, as when a run goes back to its best model, is not.
    pub(crate) fn is_rival_of(&self, other: ParamKey) -> bool {
        !self.key.matches(other) && self.shared.upgrade().is_some_and(|shared| shared.holder() != other.holder)
    }
}
