//! Published models, each in a file. They load from a folder with the `config.json` and the safetensors weights that
//! the Hugging Face hub has for them. The programs are in `src/bin`.
pub mod bert;
#[cfg(feature = "hub")]
mod download;
pub mod generation;
#[cfg(feature = "hub")]
pub mod hub;
pub mod llama;
#[cfg(feature = "cli")]
pub mod program;
pub mod resnet;
mod rope;
#[cfg(feature = "cli")]
pub mod sentences;
pub mod settings;
#[cfg(feature = "cli")]
pub mod template;
#[cfg(feature = "hub")]
pub mod tokenizer;
pub mod weights;

use serde::de::DeserializeOwned;
use shapewise::io::Checkpoint;
use shapewise::nn::Module;
use std::fmt::Display;
use std::path::Path;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T> = std::result::Result<T, Error>;

/// Puts a file's path before an error: `.map_err(in_file(path))`.
pub fn in_file<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |error| format!("{}: {error}", path.display()).into()
}

pub fn read_json<C: DeserializeOwned>(path: &Path) -> Result<C> {
    serde_json::from_slice(&std::fs::read(path).map_err(in_file(path))?).map_err(in_file(path))
}

/// Fills every part of `model`. The checkpoint may have more, such as a head for another task.
fn load_weights(model: &mut impl Module, checkpoint: &Checkpoint) -> Result<()> {
    model.load_checkpoint(checkpoint).map(drop).map_err(|error| match error.cause() {
        // The library lists every name, which for a model of another size is hundreds.
        shapewise::Error::StateMismatch { missing, misshapen, .. } => {
            let first = misshapen.first().cloned().unwrap_or_else(|| format!("{} is missing", missing[0]));
            let count = missing.len() + misshapen.len();
            in_file(checkpoint.path())(format!("{first}; in all, {count} tensors do not fit config.json"))
        }
        _ => error.into(),
    })
}
