#![no_main]
use shapewise::io::{Checkpoint, NamedTensors};
use shapewise::prelude::*;
use shapewise_fuzz::DEV;
use std::sync::LazyLock;
use tempfile::TempDir;

/// It has the shards `a` and `b`, each with the tensors `x` and `y`.
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let (folder, mut tensors) = (tempfile::tempdir().unwrap(), NamedTensors::new());
    tensors.insert("x", &DEV.tensor([1.0f32]));
    tensors.insert("y", &DEV.tensor(2));
    ["a", "b"].iter().for_each(|shard| tensors.save_safetensors(folder.path().join(shard)).unwrap());
    folder
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    std::fs::write(FOLDER.path().join("model.safetensors.index.json"), input).unwrap();
    let Ok(checkpoint) = Checkpoint::open(FOLDER.path()) else { return };
    let stays_inside =
        |file: &&std::path::Path| file.starts_with(FOLDER.path()) && !file.iter().any(|part| part == "..");
    assert!(checkpoint.files().iter().all(stays_inside));
    if let Ok(tensors) = checkpoint.read(&*DEV) {
        assert_eq!(tensors.len() + tensors.unreadable().len(), checkpoint.names().len());
    }
});
