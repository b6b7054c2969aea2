//! The workloads in shapewise, a file per family.
mod dense;
mod labelled;
mod models;
mod sparse;

use crate::case::{Case, Square};
use shapewise::prelude::*;

pub fn setup(workload: &str, square: Square) -> Option<Case> {
    let dev = Cpu::default();
    dense::setup(&dev, workload, square)
        .or_else(|| labelled::setup(&dev, workload))
        .or_else(|| models::setup(&dev, workload))
        .or_else(|| sparse::setup(&dev, workload))
}
