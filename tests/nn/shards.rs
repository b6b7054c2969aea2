//! Checkpoints as they are published.
use crate::{assert_refused, values};
use shapewise::io::{Checkpoint, NamedTensors};
use shapewise::nn::Linear;
use shapewise::prelude::*;
use std::fs;
use std::path::Path;

type Layer = Linear<usize, usize>;

const INDEX: &str = "model.safetensors.index.json";

fn layers(seed: u64) -> [Layer; 3] {
    let dev = Cpu::seeded(seed);
    [(); 3].map(|()| Linear::new(&dev, 2, 2))
}

/// Saves a shard for each layer, and their index.
fn publish(folder: &Path, model: &[Layer; 3]) {
    let (state, mut weight_map) = (model.state().unwrap(), serde_json::Map::new());
    for layer in ["0", "1", "2"] {
        let own = state.iter().filter(|(name, _)| name.starts_with(layer));
        let shard: NamedTensors = own.map(|(name, tensor)| (name.into(), tensor.clone())).collect();
        shard.save_safetensors(folder.join(format!("{layer}.safetensors"))).unwrap();
        weight_map.extend(shard.iter().map(|(name, _)| (name.into(), format!("{layer}.safetensors").into())));
    }
    fs::write(folder.join(INDEX), serde_json::json!({ "weight_map": weight_map }).to_string()).unwrap();
}

#[test]
fn shards_load_by_their_folder_or_their_index() {
    let (folder, published) = (tempfile::tempdir().unwrap(), layers(1));
    publish(folder.path(), &published);
    for path in [folder.path(), &folder.path().join(INDEX)] {
        let mut model = layers(2);
        model.load(path).unwrap();
        assert_eq!(values(&model), values(&published));
    }
}

#[test]
fn what_a_model_lacks_is_never_opened() {
    let (folder, published) = (tempfile::tempdir().unwrap(), layers(1));
    publish(folder.path(), &published);
    fs::remove_file(folder.path().join("0.safetensors")).unwrap();
    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    assert_eq!(checkpoint.files().len(), 3);

    let shifted =
        checkpoint.renamed(|name| Some(name.replace("0.", "head.").replace("1.", "0.").replace("2.", "1."))).unwrap();
    let [a, b, _] = layers(2);
    let mut model = (a, b.without_bias().to_dtype::<f64>());
    assert_eq!(model.load_checkpoint(&shifted).unwrap(), ["1.bias", "head.bias", "head.weight"]);
    assert_eq!(values(&model.0), values(&published[1]));
    assert_eq!(model.1.weight.tensor(), published[2].weight.tensor().to_dtype::<f64>());
}

#[test]
fn a_broken_checkpoint_is_named_and_changes_nothing() {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), layers(2));
    let (folder, before) = (folder.path(), values(&model));
    assert_refused(model.load(folder), &["neither model.safetensors nor"]);

    publish(folder, &layers(1));
    let open = || Checkpoint::open(folder).unwrap();
    assert_refused(open().renamed(|_| Some("same".into())), &["both \"0.bias\" and \"0.weight\""]);
    let without_biases = open().renamed(|name| name.ends_with("weight").then(|| name.into())).unwrap();
    assert_refused(model.load_checkpoint(&without_biases), &[INDEX, "missing: 0.bias"]);
    fs::copy(folder.join("0.safetensors"), folder.join("2.safetensors")).unwrap();
    assert_refused(model.load(folder), &["2.safetensors", "lacks \"2.bias\""]);
    fs::remove_file(folder.join("2.safetensors")).unwrap();
    assert_refused(model.load(folder), &["2.safetensors"]);

    let indexes = [
        (r#"{"weight_map": {"0.bias": "../0.safetensors"}}"#, "not a file within its folder"),
        (r#"{"model_type": "llama"}"#, "no \"weight_map\""),
        (r#"{"weight_map": {"#, "EOF"),
    ];
    for (text, cause) in indexes {
        fs::write(folder.join(INDEX), text).unwrap();
        assert_refused(model.load(folder), &[INDEX, cause]);
    }
    assert_eq!(values(&model), before);
}
