//! A model's folder that a test fills, and running a program on it. examples/gpt2 uses this file too.
use serde_json::{Map, Value as Json, json};
use shapewise::io::NamedTensors;
use shapewise::prelude::*;
use std::path::Path;
use std::process::Command;

/// The vocabulary.
pub const WORDS: [&str; 12] = ["[UNK]", "[CLS]", "[SEP]", "a", "b", "c", "d", "e", "f", "g", "h", "i"];

pub struct Folder(tempfile::TempDir);

impl Folder {
    /// With a tokenizer of whole words, and random weights of these names and sizes.
    pub fn new(config: Json, tensors: &[(String, Vec<usize>)]) -> Self {
        let vocab = Map::from_iter(WORDS.iter().zip(0..).map(|(&word, id)| (word.into(), id.into())));
        let tokenizer = json!({
            "version": "1.0", "added_tokens": [], "pre_tokenizer": { "type": "WhitespaceSplit" },
            "model": { "type": "WordLevel", "vocab": vocab, "unk_token": "[UNK]" },
        });
        let folder = Self(tempfile::tempdir().unwrap()).with("config.json", config).with("tokenizer.json", tokenizer);
        let (dev, mut weights) = (Cpu::seeded(1), NamedTensors::new());
        for (name, dims) in tensors {
            weights.insert(name, &dev.normal_of::<_, f32>(DynShape::new(dims)));
        }
        weights.save_safetensors(folder.path().join("model.safetensors")).unwrap();
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Sets these fields of a JSON file, or else makes `content` the whole file.
    pub fn with(self, name: &str, content: Json) -> Self {
        let path = self.path().join(name);
        let text = match content {
            Json::Object(fields) => {
                let mut all: Map<_, _> = models::read_json(&path).unwrap_or_default();
                all.extend(fields);
                Json::from(all).to_string()
            }
            Json::String(text) => text,
            other => other.to_string(),
        };
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self
    }

    pub fn with_weights(self, change: impl FnOnce(&mut NamedTensors)) -> Self {
        let path = self.path().join("model.safetensors");
        let mut weights = NamedTensors::load_safetensors(&Cpu::default(), &path).unwrap();
        change(&mut weights);
        weights.save_safetensors(path).unwrap();
        self
    }

    /// Runs `program` in this folder, with it as the model.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        output(Command::new(program).current_dir(self.path()).args(["--model", "."]).args(arguments))
    }
}

/// Standard output, or standard error if the program fails.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(out) } else { Err(error) }
}

#[track_caller]
pub fn assert_refused<T, E: ToString>(outcome: Result<T, E>, cause: &str) {
    let message = outcome.err().map(|error| error.to_string());
    assert!(message.as_ref().is_some_and(|message| message.contains(cause)), "{cause:?} is not in {message:?}");
}
