//! The walk of a module, and what it finds.
use super::slot::{Role, Slot};
use super::version::Version;
use super::{Mode, Module};
use crate::device::Array;
use crate::ops::{ByLeaf, Leaf, LeafGradient};
use foldhash::HashMap;
use smallvec::SmallVec;
use std::fmt::{Display, Write};

/// What a walk of a module has found.
pub struct Parts<'m> {
    path: String,
    pub(super) slots: Vec<(String, &'m Slot)>,
    pub(super) modes: Vec<&'m Mode>,
}

impl<'m> Parts<'m> {
    pub(crate) fn of(module: &'m (impl Module + ?Sized)) -> Self {
        let mut parts = Self { path: String::new(), slots: Vec::new(), modes: Vec::new() };
        module.visit(&mut parts);
        parts
    }

    /// Walks `child`, whose parts get `name` and a dot before their own names.
    pub fn child(&mut self, name: impl Display, child: &'m (impl Module + ?Sized)) {
        let parent = self.path.len();
        write!(self.path, "{}{name}", if parent == 0 { "" } else { "." }).expect("a name can be displayed");
        child.visit(self);
        self.path.truncate(parent);
    }

    pub(super) fn slot(&mut self, slot: &'m Slot) {
        self.slots.push((self.path.clone(), slot));
    }

    /// Every parameter and buffer, once, in order.
    pub(crate) fn distinct(self) -> Vec<Tied<'m>> {
        let (mut all, mut seen) = (Vec::<Tied>::with_capacity(self.slots.len()), HashMap::default());
        for (name, slot) in self.slots {
            let leaf = slot.lock().leaf().cloned();
            match leaf.as_ref().map(|leaf| *seen.entry(leaf.id()).or_insert(all.len())).and_then(|at| all.get_mut(at)) {
                Some(tied) => tied.places.push((name, slot)),
                None => all.push(Tied { leaf, places: [(name, slot)].into() }),
            }
        }
        all
    }

    pub(crate) fn parameters(self) -> impl Iterator<Item = Tied<'m>> {
        self.distinct().into_iter().filter(|tied| tied.leaf.is_some())
    }

    /// The parameters that are not frozen.
    pub(crate) fn trainable(self) -> impl Iterator<Item = Tied<'m>> {
        self.parameters().filter(|tied| !tied.is_frozen())
    }
}

/// One parameter or buffer, and each place that holds it.
pub(crate) struct Tied<'m> {
    /// A parameter's leaf at the time of the walk. A buffer has none.
    pub(crate) leaf: Option<Leaf>,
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

    fn slots(&self) -> impl Iterator<Item = &'m Slot> {
        self.places.iter().map(|&(_, slot)| slot)
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.slots().all(|slot| slot.lock().frozen)
    }

    pub(crate) fn gradient<'g>(&self, gradients: &'g ByLeaf) -> Option<&'g LeafGradient> {
        gradients.get(self.leaf.as_ref()?)
    }

    /// Gives every place these values, which have the right sizes, element type and device.
    pub(crate) fn set(&self, array: Array) {
        self.change(array, false);
    }

    /// Finishes a step that changed the values of [`slot`](Self::slot), and gives the parameter's new leaf.
    pub(crate) fn stepped(&self) -> Leaf {
        let array = self.slot().lock().ready().expect("it has been stepped").clone();
        self.change(array, true);
        self.slot().lock().leaf().expect("it is a parameter").clone()
    }

    fn change(&self, array: Array, stepped: bool) {
        let version =
            if let Role::Parameter(version) = &self.slot().lock().role { Some(version.clone()) } else { None };
        match version {
            Some(version) => version.replace(&self.slots().collect::<SmallVec<[_; 2]>>(), array, stepped),
            None => self.slot().set_buffer(array, None),
        }
    }

    /// Ends its relation to all clones but those in these places.
    pub(super) fn make_independent(&self) {
        let version = self.leaf.as_ref().map(|leaf| Version::first(leaf.spec()));
        for slot in self.slots() {
            match (&mut slot.lock().role, &version) {
                (Role::Buffer(buffer), _) => buffer.sever(),
                (Role::Parameter(own), new) => *own = new.clone().expect("it is a parameter"),
            }
        }
    }
}
