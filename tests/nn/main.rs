//! Layers, optimizers and their files, through the public API.
mod files;
mod images;
mod layers;
mod training;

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
