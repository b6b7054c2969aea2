use super::{LossScaler, Optimizer};
use crate::device::{Cpu, Device, Progress, RandomState, Randomness};
use crate::error::{Error, Result};
use crate::io::NamedTensors;
use crate::nn::{Loading, Module, Parts, TrainingFlags, unrounded_values};
use crate::tensor::example;
use serde_json::{Value as Json, json};
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

const VERSION_KEY: &str = "shapewise.snapshot";
/// Version 2 adds tensors to version 1: parameter groups, master weights and unrounded buffers. Version 3 adds text:
/// the model's metadata, what is frozen or in evaluation mode, the thread's generator and the shuffled passes.
const VERSIONS: [&str; 3] = ["1", "2", VERSION];
const VERSION: &str = "3";
const MODEL: &str = "model.";
const UNROUNDED: &str = "unrounded.";
const OPTIMIZER: &str = "optimizer.";

/// All that a training run needs to go on exactly as if it had not stopped: the model and which of its parts are
/// frozen, the optimizer's state, rate and groups, the random generators of the device and of the calling thread, the
/// order of each shuffled pass over the data, and what else the run notes, such as its epoch.
///
/// The file is safetensors, with a format version. The optimizer's other settings belong to the program, and so does
/// the mode of the whole model. A part that is in evaluation mode while others train resumes in that mode.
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
        let of_model = [(MODEL, model.state()?), (UNROUNDED, unrounded_values(Parts::of(model))?)];
        let of_optimizer = [(OPTIMIZER, optimizer.state_of(model)?), (OPTIMIZER, optimizer.group_state(model)?)];
        for (prefix, state) in of_model.into_iter().chain(of_optimizer) {
            for (name, tensor) in state.iter() {
                all.insert(format!("{prefix}{name}"), tensor.clone());
            }
            all.metadata_mut()
                .extend(state.metadata().iter().map(|(key, text)| (format!("{prefix}{key}"), text.clone())));
        }
        let Randomness { device, thread, passes } = dev.backend().randomness();
        let TrainingFlags { frozen, eval } = TrainingFlags::of(Parts::of(model))?;
        Ok(Self(all)
            .with(VERSION_KEY, VERSION)
            .with("rate", optimizer.rate())
            .with("frozen", json!(frozen))
            .with("eval", json!(eval))
            .with("random", device.0)
            .with("random.thread", thread.0)
            .with("passes", Json::from_iter(passes.iter().map(pass_to_json))))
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

    /// Puts the run back, on the thread that goes on with it. A failure changes nothing.
    pub fn restore(&self, dev: &impl Device, model: &mut impl Module, optimizer: &mut impl Optimizer) -> Result<()> {
        let (device, rate) = (RandomState(self.get("random")?), self.get("rate")?);
        let (randomness, flags) = if self.get::<u32>(VERSION_KEY)? < 3 {
            let thread = RandomState::for_thread(device.0 as u64);
            (Randomness { device, thread, passes: Vec::new() }, None)
        } else {
            let (thread, passes) = (RandomState(self.get("random.thread")?), self.list("passes", pass_from_json)?);
            let names = |key| self.list(key, |name| name.as_str().map(String::from));
            (
                Randomness { device, thread, passes },
                Some(TrainingFlags { frozen: names("frozen")?, eval: names("eval")? }),
            )
        };
        let loading = Loading::prepare(Parts::of(model), &self.model(), true)?
            .with_unrounded(&Parts::of(model).renamed_state(&self.under(UNROUNDED)))?;
        optimizer.load_state(model, &self.under(OPTIMIZER))?;
        drop(loading.commit());
        optimizer.set_rate(rate);
        if let Some(flags) = flags {
            flags.apply_to(Parts::of(model));
        }
        dev.backend().restore_randomness(randomness);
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
        let all = NamedTensors::load_safetensors(Cpu::implicit()?, &path)?;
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

    /// The text at `key` is a JSON list, and `item` reads each entry.
    fn list<X, All: FromIterator<X>>(&self, key: &str, item: fn(&Json) -> Option<X>) -> Result<All> {
        let list: Json = self.get(key)?;
        let items = list.as_array().and_then(|items| items.iter().map(item).collect());
        items.ok_or_else(|| damaged(format!("its {key:?} is {list}, which is not a list of the right form")))
    }

    fn under(&self, prefix: &str) -> NamedTensors {
        let local = |name: &str| name.strip_prefix(prefix).map(String::from);
        let mut part: NamedTensors =
            self.0.iter().filter_map(|(name, tensor)| Some((local(name)?, tensor.clone()))).collect();
        part.metadata_mut()
            .extend(self.0.metadata().iter().filter_map(|(key, text)| Some((local(key)?, text.clone()))));
        part
    }
}

/// A generator's state is text, since it has more bits than a JSON number.
fn pass_to_json(&Progress { len, order, taken, is_running, other_device }: &Progress) -> Json {
    let device = other_device.map(|(seed, state)| json!({ "seed": seed, "random": state.0.to_string() }));
    json!({ "samples": len, "order": order.0.to_string(), "taken": taken, "running": is_running, "device": device })
}

fn pass_from_json(pass: &Json) -> Option<Progress> {
    let count = |key: &str| usize::try_from(pass[key].as_u64()?).ok();
    let state = |text: &Json| text.as_str()?.parse().ok().map(RandomState);
    let other_device = match &pass["device"] {
        Json::Null => None,
        device => Some((device["seed"].as_u64(), state(&device["random"])?)),
    };
    let (len, order, taken) = (count("samples")?, state(&pass["order"])?, count("taken")?);
    Some(Progress { len, order, taken, is_running: pass["running"].as_bool()?, other_device })
}
