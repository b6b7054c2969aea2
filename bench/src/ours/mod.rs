//! The workloads in shapewise, a file per family.
mod dense;
mod labelled;
mod models;
mod sparse;

use crate::case::{Case, Square};
use shapewise::prelude::*;

#[cfg(not(feature = "cuda"))]
pub fn setup(workload: &str, square: Square) -> Option<Case> {
    on(Cpu::default(), workload, square)
}

/// The time of a run includes the wait for the GPU to finish it.
#[cfg(feature = "cuda")]
pub fn setup(workload: &str, square: Square) -> Option<Case> {
    let dev = Cuda::new(0).unwrap_or_else(|error| panic!("{error}"));
    let Case { mut run, result } = on(dev.clone(), workload, square)?;
    let run = move |count| {
        run(count);
        dev.synchronize().unwrap_or_else(|error| panic!("{error}"));
    };
    Some(Case { run: Box::new(run), result })
}

fn on<D: Device>(dev: D, workload: &str, square: Square) -> Option<Case> {
    dense::setup(&dev, workload, square)
        .or_else(|| labelled::setup(&dev, workload))
        .or_else(|| models::setup(&dev, workload))
        .or_else(|| sparse::setup(&dev, workload))
}
