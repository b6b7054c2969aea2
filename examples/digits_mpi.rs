//! Trains the network of `digits.rs` on any number of processes, with the same result:
//! `cargo build --release --features mpi --example digits_mpi && mpirun -n 3 target/release/examples/digits_mpi`.
mod common;
#[path = "common/digits.rs"]
mod digits;

use clap::Parser;
use common::Result;
use digits::Digits;
use indicatif::ProgressBar;
use shapewise::distributed::{DataParallel, Group};
use shapewise::nn::{Batches, Linear, Relu};
use shapewise::optim::{Sgd, Snapshot};
use shapewise::prelude::*;
use std::path::PathBuf;

const SEED: u64 = 0;
/// Of all ranks together.
const BATCH: usize = 64;

/// Trains a classifier on 8 x 8 handwritten digits across MPI ranks, and tests it on every fifth one.
#[derive(Parser)]
struct Args {
    /// An npz file with `images` (n x 8 x 8, from 0 to 16) and `labels` (n, from 0 to 9), in place of the built-in one
    #[arg(long, value_name = "FILE.npz")]
    data: Option<PathBuf>,
    /// Passes over the data, counting those in the checkpoint
    #[arg(long, default_value_t = 30)]
    epochs: usize,
    /// Save the run here after each epoch, and resume from it if it exists
    #[arg(long, value_name = "FILE.safetensors")]
    checkpoint: Option<PathBuf>,
}

fn run(args: &Args) -> Result<()> {
    let (group, dev) = (Group::init()?, Cpu::seeded(SEED));
    let (train, test) = Digits::load(&dev, args.data.as_ref())?.split();
    let mut model = (Linear::new(&dev, Const::<64>, Const::<128>), Relu, Linear::new(&dev, Const::<128>, Const::<10>));
    let mut sgd = DataParallel::new(&group, &mut model, Sgd::new(0.1).momentum(0.9))?;

    let mut done = 0;
    if let Some(path) = &args.checkpoint
        && let Some(snapshot) = group.resume(path)?
    {
        snapshot.restore(&dev, &mut model, &mut sgd)?;
        done = snapshot.note("epochs")?;
    }

    let bar = if group.rank() == 0 { common::progress(args.epochs) } else { ProgressBar::hidden() };
    for epoch in done..args.epochs {
        for (images, labels) in sgd.shards(Batches::shuffled((&train.images, &train.labels), BATCH)) {
            let gradients = model.grad(|model| model.forward(&images).cross_entropy(&labels));
            sgd.step(&mut model, &gradients);
        }
        if let Some(path) = &args.checkpoint {
            group.save(&Snapshot::of(&dev, &model, &sgd)?.with_note("epochs", epoch + 1), path)?;
        }
        bar.set_position(epoch as u64 + 1);
    }
    bar.finish();

    if group.rank() == 0 {
        let guesses = model.forward(test.images).argmax_axis::<1>().to_vec();
        let right = guesses.iter().zip(test.labels.to_vec()).filter(|&(&guess, label)| guess == label).count();
        println!("final loss: {:.6}", model.forward(train.images).cross_entropy(&train.labels).item());
        println!("test accuracy: {:.3}", right as f64 / guesses.len() as f64);
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    common::report(run(&Args::parse()))
}
