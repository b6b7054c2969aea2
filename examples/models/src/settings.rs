//! Reading a model's JSON files, so that no setting is ignored.
use crate::{Error, Result, in_file, read_json};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The fields of a JSON object that have not been dealt with yet. A reader [takes](Self::take) those that it follows,
/// names those that it supports [one value](Self::only) of and those that have [no effect](Self::no_effect), and then
/// calls [`finish`](Self::finish), which refuses any other.
#[derive(Clone, Default)]
pub struct Settings {
    path: PathBuf,
    /// The keys that lead to this object, each followed by a dot.
    prefix: String,
    fields: Map<String, Json>,
}

/// What any `config.json` of transformers may have, with no effect on a model's states or logits.
const BOOKKEEPING: &str = "architectures transformers_version transformers.js_config unsloth_version unsloth_fixed \
    name_or_path tokenizer_class dtype torch_dtype use_bfloat16 initializer_range gradient_checkpointing use_cache \
    chunk_size_feed_forward return_dict output_attentions output_hidden_states output_past torchscript tf_legacy_loss \
    id2label label2id num_labels problem_type finetuning_task task_specific_params prefix sep_token_id";

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(path, String::new(), read_json(path)?))
    }

    /// Null and an empty object say that a setting is not set, and a key that starts with `_` is a library's own note.
    pub(crate) fn new(path: &Path, prefix: String, mut fields: Map<String, Json>) -> Self {
        fields.retain(|key, value| !(key.starts_with('_') || value.is_null() || *value == Json::Object(Map::new())));
        Self { path: path.into(), prefix, fields }
    }

    /// Reads a `config.json` of transformers, for this type of model, and deals with what every type has.
    pub fn of_transformers(path: &Path, model_type: &str) -> Result<Self> {
        let mut settings = Self::of_architecture(path, model_type)?;
        settings.only(serde_json::json!({
            "is_encoder_decoder": false, "add_cross_attention": false, "tie_encoder_decoder": false,
        }))?;
        settings.no_effect(BOOKKEEPING);
        // A program that generates text reads these for itself.
        settings.split_off(crate::generation::is_setting);
        Ok(settings)
    }

    /// Reads a `config.json`, and refuses another architecture.
    pub(crate) fn of_architecture(path: &Path, architecture: &str) -> Result<Self> {
        let mut settings = Self::read(path)?;
        // The first key is that of transformers, and the second that of timm.
        match settings.take::<String>("model_type")?.or(settings.take("architecture")?).as_deref() {
            Some(found) if found == architecture => Ok(settings),
            found => {
                let found = found.unwrap_or("not stated");
                Err(settings.error(format!("the architecture is {found}, and only {architecture} is supported")))
            }
        }
    }

    /// The value of a setting that the caller follows.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.fields.remove(key).map(serde_json::from_value).transpose();
        value.map_err(|error| self.error(format!("in {}{key}, {error}", self.prefix)))
    }

    /// [`take`](Self::take), for a setting that has no default.
    pub fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.ok_or_else(|| self.error(format!("{}{key} is missing", self.prefix)))
    }

    /// The settings of the object under `key`, of which there are none if it is absent.
    pub fn section(&mut self, key: &str) -> Result<Self> {
        let fields = self.take(key)?.unwrap_or_default();
        Ok(Self::new(&self.path, format!("{}{key}.", self.prefix), fields))
    }

    /// Moves the fields with these keys to settings of their own.
    pub(crate) fn split_off(&mut self, is_moved: impl Fn(&str) -> bool) -> Self {
        let moved;
        (moved, self.fields) = std::mem::take(&mut self.fields).into_iter().partition(|(key, _)| is_moved(key));
        Self { path: self.path.clone(), prefix: self.prefix.clone(), fields: moved }
    }

    /// Refuses a setting that has another value than it has in the object `supported`.
    pub fn only(&mut self, supported: Json) -> Result<()> {
        for (key, only) in supported.as_object().into_iter().flatten() {
            // JSON's 1 and 1.0 are one number.
            let is_same = |given: &Json| given == only || (given.is_number() && given.as_f64() == only.as_f64());
            if let Some(other) = self.fields.remove(key).filter(|given| !is_same(given)) {
                return Err(self.error(format!("{}{key} is {other}, and only {only} is supported", self.prefix)));
            }
        }
        Ok(())
    }

    /// Accepts settings that cannot change the result. Their `keys` are separated by spaces.
    pub fn no_effect(&mut self, keys: &str) {
        keys.split_whitespace().for_each(|key| drop(self.fields.remove(key)));
    }

    /// Refuses a setting that has not been dealt with.
    pub fn finish(self) -> Result<()> {
        let Some(key) = self.keys().next() else { return Ok(()) };
        Err(self.error(format!(
            "the setting {}{key} is not supported; if it cannot change the result, remove it from a copy of the model",
            self.prefix
        )))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str)
    }

    /// An error that names the file.
    pub fn error(&self, reason: impl Display) -> Error {
        in_file(&self.path)(reason)
    }
}
