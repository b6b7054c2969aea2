//! Trains a 64-128-10 network on handwritten digits. `data/README.md` credits them.
mod common;
#[path = "common/digits.rs"]
mod digits;
#[path = "common/target.rs"]
mod target;

use clap::{Parser, ValueEnum};
use common::Result;
use digits::Digits;
use shapewise::nn::{Batches, Linear, Relu};
use shapewise::optim::{LossScaler, Sgd};
use shapewise::prelude::*;
use std::path::PathBuf;

const EPOCHS: usize = 30;
const BATCH: usize = 64;

/// Trains a classifier on 8 x 8 handwritten digits, and tests it on every fifth one.
#[derive(Parser)]
struct Args {
    /// An npz file with `images` (n x 8 x 8, from 0 to 16) and `labels` (n, from 0 to 9), in place of the built-in one
    #[arg(long, value_name = "FILE.npz")]
    data: Option<PathBuf>,
    /// The type of the activations; the weights stay f32
    #[arg(long, value_enum, default_value_t = Precision::F32)]
    precision: Precision,
    /// Where to train
    #[arg(long, value_enum, default_value_t = target::Target::Cpu)]
    device: target::Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F32,
    Bf16,
    F16,
}

/// Trains with activations of type `E`, and returns the guesses for `test`.
fn train_and_guess<E: Float, D: Device>(dev: &D, train: &Digits<D>, test: &Digits<D>) -> Vec<i64> {
    let mut model = (Linear::new(dev, Const::<64>, Const::<128>), Relu, Linear::new(dev, Const::<128>, Const::<10>));
    let mut sgd = Sgd::new(0.1).momentum(0.9);
    // Only f16 needs it, and to the other types a power of two does no harm.
    let mut scaler = LossScaler::default();

    let (images, bar) = (train.images.to_dtype::<E>(), common::progress(EPOCHS));
    for _ in 0..EPOCHS {
        let mut total = 0.0;
        for (images, labels) in Batches::shuffled((&images, &train.labels), BATCH) {
            let loss = model.forward(images.with_tape::<Traced>()).to_dtype::<f32>().cross_entropy(&labels);
            total += loss.item() * labels.len() as f32;
            scaler.step(&mut sgd, &mut model, scaler.scale(&loss).backward());
        }
        bar.set_message(format!("loss {:.4}", total / train.labels.len() as f32));
        bar.inc(1);
    }
    bar.finish();
    model.forward(test.images.to_dtype::<E>()).argmax_axis::<1>().to_vec()
}

fn print_confusion(labels: &[i64], guesses: &[i64]) {
    let mut counts = [[0; 10]; 10];
    labels.iter().zip(guesses).for_each(|(&label, &guess)| counts[label as usize][guess as usize] += 1);
    println!("guessed{}", (0..10).map(|digit| format!("{digit:4}")).collect::<String>());
    for (digit, row) in counts.iter().enumerate() {
        let cell = |&count: &usize| if count == 0 { "   .".into() } else { format!("{count:4}") };
        println!("true {digit} {}", row.iter().map(cell).collect::<String>());
    }
    let right: usize = (0..10).map(|digit| counts[digit][digit]).sum();
    println!("test accuracy: {:.3}", right as f64 / labels.len() as f64);
}

fn run<D: Device>(dev: &D, args: &Args) -> Result<()> {
    let (train, test) = Digits::load(dev, args.data.as_ref())?.split();
    let guesses = match args.precision {
        Precision::F32 => train_and_guess::<f32, D>(dev, &train, &test),
        Precision::Bf16 => train_and_guess::<bf16, D>(dev, &train, &test),
        Precision::F16 => train_and_guess::<f16, D>(dev, &train, &test),
    };
    print_confusion(&test.labels.to_vec(), &guesses);
    Ok(())
}

fn main() -> std::process::ExitCode {
    let args = Args::parse();
    common::report(target::on_device!(args.device, |dev| run(dev, &args)))
}
