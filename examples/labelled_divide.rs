//! Divides one metatensor file by another, or by a number, with all its gradients.
//!
//! `cargo run --release --example labelled_divide -- A.mts B.mts OUT.mts`
use clap::Parser;
use shapewise::Result;
use shapewise::dtype::Kind;
use shapewise::labelled::AnyMap;
use shapewise::prelude::*;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

/// Writes A / B with its gradients, and prints a summary of it.
#[derive(Parser)]
struct Args {
    /// A .mts file that holds a TensorMap
    a: PathBuf,
    /// A .mts file with the same labels, or a number; write ./2 for a file named 2
    #[arg(allow_hyphen_values = true)]
    b: PathBuf,
    /// The .mts file to write
    out: PathBuf,
}

enum Divisor {
    Map(AnyMap),
    Number(f64),
}

fn divide<E: Float>(a: &AnyMap, b: &Divisor, args: &Args) -> Result<String> {
    let a = a.converted::<E>()?;
    let quotient = match b {
        Divisor::Map(b) => a.try_div(b.converted::<E>()?)?,
        Divisor::Number(b) => a.try_div(*b)?,
    };
    quotient.save_mts(&args.out)?;
    Ok(format!("{}: {quotient}", args.out.display()))
}

fn run(args: &Args) -> Result<()> {
    let dev = Cpu::default();
    let a = AnyMap::load_mts(&dev, &args.a)?;
    let b = match args.b.to_str().and_then(|text| text.parse().ok()) {
        Some(number) => Divisor::Number(number),
        None => Divisor::Map(AnyMap::load_mts(&dev, &args.b)?),
    };
    // The result has the wider float type of the two files. Integers are divided as f64.
    let kinds = [a.kind(), if let Divisor::Map(b) = &b { b.kind() } else { a.kind() }];
    let summary = match kinds {
        [Some(Kind::F16), Some(Kind::F16)] => divide::<f16>(&a, &b, args),
        [Some(Kind::F16 | Kind::F32), Some(Kind::F16 | Kind::F32)] => divide::<f32>(&a, &b, args),
        _ => divide::<f64>(&a, &b, args),
    }?;
    match writeln!(io::stdout(), "{summary}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
