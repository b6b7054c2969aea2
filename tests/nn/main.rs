//! Layers, optimizers and their files, through the public API.
#[path = "../sliding/mod.rs"]
mod sliding;

mod attention;
mod checkpoints;
mod clones;
mod composition;
mod derivatives;
mod derives;
mod files;
mod groups;
mod images;
mod layers;
mod like_pytorch;
mod precision;
mod random_models;
mod randomness;
mod resnet;
mod resuming;
mod sampling;
mod sequences;
mod shards;
mod training;

use shapewise::nn::Param;
use shapewise::prelude::*;

#[track_caller]
fn assert_refused<X: std::fmt::Debug>(result: Result<X, Error>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// Every number that a module holds.
fn values(module: &impl Module) -> Vec<(String, Vec<f64>)> {
    let state = module.state().unwrap();
    state.iter().map(|(name, tensor)| (name.into(), tensor.converted::<DynShape, f64>().unwrap().to_vec())).collect()
}

fn scalar(value: f32) -> Param<Rank0> {
    Param::from(Cpu::default().tensor(value))
}

fn plain(param: &Param<Rank0>) -> Tensor<Rank0> {
    param.tensor()
}

fn gradient(param: &Param<Rank0>, gradients: &Gradients) -> Option<f32> {
    param.gradient(gradients).map(|gradient| gradient.item())
}

fn stored(name: &str) -> std::path::PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/nn/stored", name].iter().collect()
}
