//! The two traits of a layer: what it holds, and what it computes.
use super::state::{self, LoadReport, Loading, Tolerated, Wanted};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Result, or_panic};
use crate::io::{Checkpoint, NamedTensors};
use crate::journal;
use crate::nn::{Converter, Parts, Summary, Tied, ToDtype};
use crate::tensor::{example, twins};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// A computation on an `X`. A tuple of layers, an array or a `Vec` runs them in order. The layers of this
/// crate take `x` and `&x` alike, and so does a tuple that starts with one.
#[diagnostic::on_unimplemented(
    message = "the layer `{Self}` cannot take `{X}`",
    note = "a layer takes a float tensor on its own device, whose size must be the one that the layer reads"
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
/// [The derive](macro@crate::nn::Module) lists the attributes of a field: `rename`, `flatten`, `skip` and the rest.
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
    /// Lists the children, by calling [`Parts::child`] with the name of each.
    fn visit<'m>(&'m self, parts: &mut Parts<'m>);

    /// The names of its parameters, in order. A tied one has its first name.
    fn parameter_names(&self) -> Vec<String> {
        Parts::of(self).parameters().map(|tied| tied.name().into()).collect()
    }

    /// How many numbers its parameters hold.
    fn parameter_count(&self) -> usize {
        let len = |tied: Tied| tied.param().dims.iter().fold(1, |len: usize, &size| len.saturating_mul(size));
        Parts::of(self).parameters().map(len).fold(0, usize::saturating_add)
    }

    /// A table of its parts, with their shapes and their counts of parameters. Print it.
    fn summary(&self) -> Summary {
        Summary::of(Parts::of(self))
    }

    /// Puts it in training mode, as a new module is: dropout drops, and batch norm uses the batch's statistics.
    fn train(&mut self) {
        Parts::of(self).modes.iter().for_each(|(_, mode)| mode.flag().store(true, Relaxed));
    }

    /// Puts it in evaluation mode.
    fn eval(&mut self) {
        Parts::of(self).modes.iter().for_each(|(_, mode)| mode.flag().store(false, Relaxed));
    }

    /// Makes its parameters constants: they get no gradient, and no optimizer changes them.
    fn freeze(&mut self) {
        Parts::of(self).params.iter().for_each(|(_, param)| param.lock().set_frozen(true));
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&mut self) {
        Parts::of(self).params.iter().for_each(|(_, param)| param.lock().set_frozen(false));
    }

    /// The same parameters, buffers and training mode, to use in a second place. Whatever changes one changes both. In
    /// one module they are [tied](crate::nn::Param#copies): they get one summed gradient and one update, and are saved once.
    #[doc = example!(
        "use shapewise::nn::{Embedding, Linear};"
        ""
        "let embedding = Embedding::new(&dev, Const::<100>, Const::<8>);"
        "let head = Linear { weight: embedding.weight.share(), bias: None };"
        "assert_eq!((embedding, head).parameter_count(), 800);"
    )]
    #[must_use]
    fn share(&self) -> Self
    where
        Self: Clone,
    {
        let copy = self.clone();
        Parts::of(&copy).tie_to(&Parts::of(self));
        copy
    }

    /// A copy with the same values and parameters of its own, through which no gradient reaches the original. Weights
    /// that are tied within it stay tied.
    #[must_use]
    fn fork(&self) -> Self
    where
        Self: Clone,
    {
        let copy = self.clone();
        Parts::of(&copy).separate();
        copy
    }

    twins! {
        typed_in_trait:
        /// A copy whose parameters and float buffers have the type `F`, as [`ToDtype`] shows. Tied weights stay tied, and
        /// frozen ones frozen. To load a file in another type, build the model in that type instead.
        fn to_dtype | try_to_dtype[F: Float](&self) -> <Self as ToDtype<F>>::Output where [Self: ToDtype<F> + Sized] {
            Converter::convert(self)
        }
    }

    /// Its parameters and buffers, on the CPU, where they share its storage. A tied one has its first name. The
    /// alpha of each [`Lora`](crate::nn::Lora) is in the metadata.
    fn state(&self) -> Result<NamedTensors> {
        state::collect(Parts::of(self), Wanted::All)
    }

    /// [`state`](Self::state) with a tied weight under each of its names, as PyTorch's strict `load_state_dict` wants.
    fn state_with_all_names(&self) -> Result<NamedTensors> {
        state::collect(Parts::of(self), Wanted::AllNames)
    }

    /// The part of its [`state`](Self::state) that training can change: the parameters that are not frozen, such as the
    /// [adapters](crate::nn::Lora) on a frozen model, and the buffers, since a frozen batch norm still gathers statistics.
    /// Quantized weights are left out. [`load_partial`](Self::load_partial) takes a file of them.
    fn trainable_state(&self) -> Result<NamedTensors> {
        state::collect(Parts::of(self), Wanted::Trainable)
    }

    /// Takes every parameter and buffer from `tensors`, converting between float types, and between devices. A tied
    /// weight may have any of its names.
    /// # Errors
    /// [`Error::StateMismatch`](crate::Error::StateMismatch) lists every name that is missing, extra or misshapen, and the module is untouched.
    fn load_state<D: Device>(&mut self, tensors: &NamedTensors<D>) -> Result<()>
    where
        Self: Sized,
    {
        Loading::prepare(Parts::of(self), tensors, true).map(Loading::commit).map(drop)
    }

    /// Takes from `tensors` whatever fits, and reports the rest, which keeps its values. It is PyTorch's
    /// `strict=False`, except that a tensor of the wrong shape is left out too.
    #[doc = example!(
        "use shapewise::nn::Linear;"
        ""
        "let pretrained = (Linear::new(&dev, 4, 8), Linear::new(&dev, 8, 1000).without_bias());"
        "let mut model = (Linear::new(&dev, 4, 8), Linear::new(&dev, 8, 2));"
        "let report = model.load_state_partial(&pretrained.state().unwrap()).unwrap();"
        "assert_eq!((report.missing, report.misshapen), (vec![\"1.bias\".to_string()], vec![\"1.weight\".to_string()]));"
        "assert_eq!(model.0.weight.tensor(), pretrained.0.weight.tensor());"
    )]
    fn load_state_partial<D: Device>(&mut self, tensors: &NamedTensors<D>) -> Result<LoadReport>
    where
        Self: Sized,
    {
        Loading::prepare(Parts::of(self), tensors, false).map(Loading::commit)
    }

    /// Saves its [`state`](Self::state) as a `.safetensors` file, which PyTorch can load.
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.state()?.save_safetensors(path)
    }

    /// [`load_state`](Self::load_state) from a `.safetensors` file, or whatever else [`Checkpoint::open`] takes.
    fn load(&mut self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        state::load(Parts::of(self), &Checkpoint::open(path)?, Tolerated::Nothing).map(drop)
    }

    /// [`load_state_partial`](Self::load_state_partial) from the same files as [`load`](Self::load). Tensors for which
    /// it has no part are not read.
    fn load_partial(&mut self, path: impl AsRef<Path>) -> Result<LoadReport>
    where
        Self: Sized,
    {
        state::load(Parts::of(self), &Checkpoint::open(path)?, Tolerated::Anything)
    }

    /// Takes every parameter and buffer from a published [`Checkpoint`], which may have more, such as a head for another
    /// task. Those tensors are not read, and their names are returned.
    /// # Errors
    /// [`Error::StateMismatch`](crate::Error::StateMismatch) lists every name that is missing or misshapen, and the
    /// module is untouched.
    fn load_checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<Vec<String>>
    where
        Self: Sized,
    {
        state::load(Parts::of(self), checkpoint, Tolerated::Extra).map(|report| report.extra)
    }
}

/// A field that [`Module::train`] and [`Module::eval`] switch, for a layer that behaves differently in each.
#[derive(Debug)]
pub struct Mode {
    own: Arc<AtomicBool>,
    /// The flag of the module that this one [shares](Module::share).
    shared: OnceLock<Arc<AtomicBool>>,
}

impl Mode {
    /// Whether the module is in training mode.
    pub fn is_training(&self) -> bool {
        // The second run of a checkpoint is in the mode of the first.
        journal::observe(|| self.flag().load(Relaxed))
    }

    fn new(is_training: bool) -> Self {
        Self { own: Arc::new(is_training.into()), shared: OnceLock::new() }
    }

    pub(super) fn flag(&self) -> &Arc<AtomicBool> {
        self.shared.get().unwrap_or(&self.own)
    }

    pub(super) fn tie_to(&self, other: &Self) {
        self.shared.get_or_init(|| other.flag().clone());
    }
}

/// Training mode.
impl Default for Mode {
    fn default() -> Self {
        Self::new(true)
    }
}

impl Clone for Mode {
    fn clone(&self) -> Self {
        Self::new(self.is_training())
    }
}

impl Module for Mode {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        parts.mode(self);
    }
}
