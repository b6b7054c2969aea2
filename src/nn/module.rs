//! The two traits of a layer: what it holds, and what it computes.
use super::slot::Slot;
use super::state;
use crate::device::{Cpu, Device};
use crate::error::{Error, Result, or_panic};
use crate::io::NamedTensors;
use crate::ops::Leaf;
use crate::tensor::example;
use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A computation on an `X`. A tuple of layers, an array or a `Vec` runs them in order.
#[diagnostic::on_unimplemented(
    message = "the layer `{Self}` cannot take `{X}`",
    note = "a layer takes an owned float tensor on its own device, whose size must be the one that the layer reads"
)]
pub trait Forward<X> {
    /// The result.
    type Output;

    /// [`forward`](Self::forward), with an error in place of the panic.
    fn try_forward(&self, x: X) -> Result<Self::Output>;

    /// Runs the layer.
    #[track_caller]
    fn forward(&self, x: X) -> Self::Output {
        or_panic(self.try_forward(x))
    }
}

/// Something that holds parameters, each with a dotted name. Derive it for a struct of modules.
#[doc = example!(
    "use shapewise::nn::Linear;"
    ""
    "#[derive(Module)]"
    "struct Model {"
    "    layers: Vec<Linear<usize, usize>>,"
    "    #[module(rename = \"out\")]"
    "    head: Option<Linear<usize, Const<1>>>,"
    "}"
    ""
    "let model = Model { layers: vec![Linear::new(&dev, 3, 2)], head: Some(Linear::new(&dev, 2, Const).without_bias()) };"
    "assert_eq!(model.parameter_names(), [\"layers.0.weight\", \"layers.0.bias\", \"out.weight\"]);"
    "assert_eq!(model.parameter_count(), 10);"
)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module",
    note = "derive `Module` for it, or mark a field that holds no parameters `#[module(skip)]`"
)]
pub trait Module {
    /// Shows `parts` each child, by name.
    fn visit<'m>(&'m self, parts: &mut Parts<'m>);

    /// The names of its parameters, in order. A tied one has its first name.
    fn parameter_names(&self) -> Vec<String> {
        Parts::of(self).parameters().map(|tied| tied.name().into()).collect()
    }

    /// How many numbers its parameters hold.
    fn parameter_count(&self) -> usize {
        let len = |tied: Tied| tied.slot().dims.iter().fold(1, |len: usize, &size| len.saturating_mul(size));
        Parts::of(self).parameters().map(len).fold(0, usize::saturating_add)
    }

    /// Puts it in training mode, as a new module is: dropout drops, and batch norm uses the batch's statistics.
    fn train(&mut self) {
        Parts::of(self).modes.iter().for_each(|mode| mode.0.store(true, Relaxed));
    }

    /// Puts it in evaluation mode.
    fn eval(&mut self) {
        Parts::of(self).modes.iter().for_each(|mode| mode.0.store(false, Relaxed));
    }

    /// Makes its parameters constants: they get no gradient, and no optimizer changes them.
    fn freeze(&mut self) {
        Parts::of(self).slots.iter().for_each(|(_, slot)| slot.lock().frozen = true);
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&mut self) {
        Parts::of(self).slots.iter().for_each(|(_, slot)| slot.lock().frozen = false);
    }

    /// A copy with the same values and parameters of its own. Weights that are tied within it stay tied.
    #[must_use]
    fn fork(&self) -> Self
    where
        Self: Clone,
    {
        let copy = self.clone();
        for tied in Parts::of(&copy).parameters() {
            let leaf = Some(Leaf::new(&tied.slot().dims, tied.slot().kind));
            tied.slots().for_each(|slot| slot.lock().leaf = leaf.clone());
        }
        copy
    }

    /// Its parameters and buffers, on the CPU, where they share its storage. A tied one has its first name.
    fn state(&self) -> Result<NamedTensors> {
        state::collect(Parts::of(self))
    }

    /// Takes every parameter and buffer from `tensors`, converting between float types, and between devices. A tied
    /// weight may have any of its names.
    /// # Errors
    /// [`Error::StateMismatch`] lists every name that is missing, extra or misshapen, and the module is untouched.
    fn load_state<D: Device>(&mut self, tensors: &NamedTensors<D>) -> Result<()>
    where
        Self: Sized,
    {
        state::Loading::prepare(Parts::of(self), state::arrays(tensors)).map(state::Loading::commit)
    }

    /// Saves its [`state`](Self::state) as a `.safetensors` file, which PyTorch can load.
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.state()?.save_safetensors(path)
    }

    /// [`load_state`](Self::load_state) from a `.safetensors` file.
    fn load(&mut self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        let tensors = NamedTensors::load_safetensors(&Cpu::builder().build()?, &path)?;
        self.load_state(&tensors).map_err(|error: Error| error.in_file(path.as_ref()))
    }
}

/// What a walk of a module has found.
pub struct Parts<'m> {
    path: String,
    slots: Vec<(String, &'m Slot)>,
    modes: Vec<&'m Mode>,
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
        let (mut all, mut seen) = (Vec::<Tied>::new(), HashMap::new());
        for (name, slot) in self.slots {
            let id = slot.lock().leaf.as_ref().map(Leaf::id);
            match id.map(|id| *seen.entry(id).or_insert(all.len())).and_then(|first| all.get_mut(first)) {
                Some(tied) => tied.places.push((name, slot)),
                None => all.push(Tied { id, places: vec![(name, slot)] }),
            }
        }
        all
    }

    pub(crate) fn parameters(self) -> impl Iterator<Item = Tied<'m>> {
        self.distinct().into_iter().filter(|tied| tied.id.is_some())
    }
}

/// One parameter or buffer, and each place that holds it.
pub(crate) struct Tied<'m> {
    /// That of a parameter's leaf.
    pub(crate) id: Option<u64>,
    pub(super) places: Vec<(String, &'m Slot)>,
}

impl<'m> Tied<'m> {
    pub(crate) fn name(&self) -> &str {
        &self.places[0].0
    }

    pub(crate) fn slot(&self) -> &'m Slot {
        self.places[0].1
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = &'m Slot> {
        self.places.iter().map(|&(_, slot)| slot)
    }
}

/// A field that [`Module::train`] and [`Module::eval`] switch, for a layer that behaves differently in each.
#[derive(Debug)]
pub struct Mode(AtomicBool);

impl Mode {
    /// Whether the module is in training mode.
    pub fn is_training(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Training mode.
impl Default for Mode {
    fn default() -> Self {
        Self(AtomicBool::new(true))
    }
}

impl Clone for Mode {
    fn clone(&self) -> Self {
        Self(AtomicBool::new(self.is_training()))
    }
}

impl Module for Mode {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        parts.modes.push(self);
    }
}
