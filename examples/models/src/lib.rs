//! Published models, each in a file. They load from a folder with the `config.json` and `model.safetensors` that the
//! Hugging Face hub has for them.
pub mod bert;
pub mod llama;
pub mod resnet;

use shapewise::nn::Module;
use std::path::Path;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Reads `config.json`, and refuses a model that differs from `supported` in any key that both have.
fn read_config<C: serde::de::DeserializeOwned>(folder: &Path, supported: &serde_json::Value) -> Result<C> {
    let path = folder.join("config.json");
    let read = || -> Result<C> {
        let json: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)?;
        for (key, only) in supported.as_object().into_iter().flatten() {
            if let Some(other) = json.get(key).filter(|&given| given != only) {
                return Err(format!("{key} is {other}, and only {only} is supported").into());
            }
        }
        Ok(serde_json::from_value(json)?)
    };
    read().map_err(|error| format!("{}: {error}", path.display()).into())
}

/// Fills every part of `model`. The file may have more, such as a head for another task.
fn load_weights(model: &mut impl Module, folder: &Path) -> Result<()> {
    let path = folder.join("model.safetensors");
    let mut report = model.load_partial(&path)?;
    report.extra.clear();
    if report.is_complete() { Ok(()) } else { Err(format!("{}: {report}", path.display()).into()) }
}
