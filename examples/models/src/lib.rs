//! Published models, each in a file. They load from a folder with the `config.json` and the safetensors weights that
//! the Hugging Face hub has for them. The programs are in `src/bin`.
pub mod bert;
#[cfg(feature = "hub")]
pub mod hub;
pub mod llama;
#[cfg(feature = "cli")]
pub mod program;
pub mod resnet;
pub mod weights;

use serde::de::DeserializeOwned;
use serde_json::Value as Json;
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

/// Reads `config.json`. It refuses another architecture, and a model that differs from `supported` in a key that both have.
fn read_config<C: DeserializeOwned>(folder: &Path, architecture: &str, supported: &Json) -> Result<C> {
    let path = folder.join("config.json");
    let json: Json = read_json(&path)?;
    // The first key is that of transformers, and the second that of timm.
    let found = json["model_type"].as_str().or(json["architecture"].as_str()).unwrap_or("not stated");
    if found != architecture {
        return Err(in_file(&path)(format!("the architecture is {found}, and only {architecture} is supported")));
    }
    for (key, only) in supported.as_object().into_iter().flatten() {
        if let Some(other) = json.get(key).filter(|&given| given != only) {
            return Err(in_file(&path)(format!("{key} is {other}, and only {only} is supported")));
        }
    }
    serde_json::from_value(json).map_err(in_file(&path))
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
