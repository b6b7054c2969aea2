use super::{LossScaler, Optimizer};
use crate::device::{Cpu, Device, RandomState};
use crate::error::{Error, Result};
use crate::io::NamedTensors;
use crate::nn::{Loading, Module, Parts, unrounded_buffers};
use crate::tensor::example;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

const VERSION_KEY: &str = "shapewise.snapshot";
/// Version 2 adds tensors to version 1: parameter groups, master weights and unrounded buffers.
const VERSIONS: [&str; 2] = ["1", VERSION];
const VERSION: &str = "2";
const MODEL: &str = "model.";
const UNROUNDED: &str = "unrounded.";
const OPTIMIZER: &str = "optimizer.";

/// All that a training run needs to go on exactly as if it had not stopped: the model, the optimizer's state, rate
/// and groups, the device's random generator, and what else the run notes, such as its epoch.
///
/// The file is safetensors, with a format version. The optimizer's other settings belong to the program.
#[doc = example!(
    "# let folder = tempfile::tempdir().unwrap();"
    "# let path = folder.path().join(\"run.safetensors\");"
    "use shapewise::optim::{Adam, Snapshot};"
    ""
    "let (mut model, mut adam) = (shapewise::nn::Linear::new(&dev, 3, 2), Adam::new(1e-3));"
    "Snapshot::of(&dev, &model, &adam).unwrap().with_note(\"epoch\", 4).save(&path).unwrap();"
    ""
    "let snapshot = Snapshot::load(&path).unwrap();"
    "snapshot.restore(&dev, &mut model, &mut adam).unwrap();"
    "assert_eq!(snapshot.note::<usize>(\"epoch\").unwrap(), 4);"
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct Snapshot(pub(crate) NamedTensors);

fn damaged(reason: String) -> Error {
    Error::Format { format: "training snapshot", reason }
}

impl Snapshot {
    /// The run as it stands. Later steps do not change the snapshot.
    pub fn of(dev: &impl Device, model: &impl Module, optimizer: &impl Optimizer) -> Result<Self> {
        let mut all = NamedTensors::new();
        let of_model = [(MODEL, model.state()?), (UNROUNDED, unrounded_buffers(Parts::of(model))?)];
        let of_optimizer = [(OPTIMIZER, optimizer.state_of(model)?), (OPTIMIZER, optimizer.group_state(model)?)];
        for (prefix, state) in of_model.into_iter().chain(of_optimizer) {
            for (name, tensor) in state.iter() {
                all.insert(format!("{prefix}{name}"), tensor.clone());
            }
        }
        Ok(Self(all).with(VERSION_KEY, VERSION).with("random", dev.random_state().0).with("rate", optimizer.rate()))
    }

    /// Adds a value of the run's own, as text.
    pub fn with_note(self, name: &str, value: impl Display) -> Self {
        self.with(&format!("note.{name}"), value)
    }

    /// A value from [`with_note`](Self::with_note).
    pub fn note<X: FromStr>(&self, name: &str) -> Result<X> {
        self.get(&format!("note.{name}"))
    }

    /// Adds the state of a loss scaler.
    pub fn with_scaler(self, scaler: &LossScaler) -> Self {
        self.with("scaler.factor", scaler.factor).with("scaler.good_steps", scaler.good_steps)
    }

    /// Puts back the state from [`with_scaler`](Self::with_scaler).
    pub fn restore_scaler(&self, scaler: &mut LossScaler) -> Result<()> {
        let (factor, [least, most]) = (self.get("scaler.factor")?, LossScaler::RANGE);
        if !(least..=most).contains(&factor) {
            return Err(damaged(format!("its loss scale is {factor}, which is not from {least} to {most}")));
        }
        (scaler.factor, scaler.good_steps) = (factor, self.get("scaler.good_steps")?);
        Ok(())
    }

    /// Puts the run back. A failure changes nothing.
    pub fn restore(&self, dev: &impl Device, model: &mut impl Module, optimizer: &mut impl Optimizer) -> Result<()> {
        let (random, rate) = (RandomState(self.get("random")?), self.get("rate")?);
        let loading =
            Loading::prepare(Parts::of(model), &self.model(), true)?.with_unrounded(&self.under(UNROUNDED))?;
        optimizer.load_state(model, &self.under(OPTIMIZER))?;
        drop(loading.commit());
        optimizer.set_rate(rate);
        dev.set_random_state(random);
        Ok(())
    }

    /// The model's part alone, for [`Module::load_state`].
    pub fn model(&self) -> NamedTensors {
        self.under(MODEL)
    }

    /// Writes the file. A failed save leaves the old one whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.0.save_safetensors(path)
    }

    /// Reads a file that [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let all = NamedTensors::load_safetensors(&Cpu::builder().build()?, &path)?;
        let reason = match all.metadata().get(VERSION_KEY) {
            Some(version) if VERSIONS.contains(&version.as_str()) => return Ok(Self(all)),
            Some(version) => format!("its format is version {version}, and this release reads up to {VERSION}"),
            None => "it holds tensors alone; load a model's weights with `Module::load`".into(),
        };
        Err(damaged(reason).in_file(path.as_ref()))
    }

    fn with(mut self, key: &str, value: impl Display) -> Self {
        self.0.metadata_mut().insert(key.into(), value.to_string());
        self
    }

    fn get<X: FromStr>(&self, key: &str) -> Result<X> {
        let text = self.0.metadata().get(key).ok_or_else(|| damaged(format!("it has no {key:?}")))?;
        text.parse()
            .map_err(|_| damaged(format!("its {key:?} is {text:?}, which is not a {}", std::any::type_name::<X>())))
    }

    fn under(&self, prefix: &str) -> NamedTensors {
        self.0.iter().filter_map(|(name, tensor)| Some((name.strip_prefix(prefix)?.into(), tensor.clone()))).collect()
    }
}
