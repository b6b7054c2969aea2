//! Runs the cases of `tests/reference` through the public API, at every SIMD level of this machine.
//!
//! `SHAPEWISE_CASES=DIR` runs every case of every family file in `DIR` instead, and `SHAPEWISE_SIMD` picks one level.
mod any;
mod compare;
mod dense;
#[cfg_attr(on_cuda, path = "../cuda/conformance_device.rs")]
mod device;
mod everyday;
mod files;
mod labelled;
mod layers;
mod nn;
mod parse;
mod programs;
mod sparse;
mod spatial;

use compare::{Failure, Outcome};
use device::Dev;
use serde_json::Value as Json;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, iter, thread};

#[test]
fn every_case_passes() {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference/cases");
    let folder = env::var_os("SHAPEWISE_CASES").map_or_else(own, PathBuf::from);
    let entries = fs::read_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|ending| ending == "jsonl"));
    files.sort();
    assert!(!files.is_empty(), "{} has no .jsonl files", folder.display());

    let devices = device::variants();
    // The harness may have left its own text on this line.
    println!();
    let failed: usize = files.iter().map(|file| run_family(file, &devices)).sum();
    assert_eq!(failed, 0, "cases failed");
}

fn run_family(file: &Path, devices: &[(String, Dev)]) -> usize {
    let text = fs::read_to_string(file).unwrap();
    let lines = Mutex::new(text.lines().filter(|line| !line.trim().is_empty()));
    let passes = |line: &str| {
        let case: Json = serde_json::from_str(line).unwrap();
        let failure = devices.iter().find_map(|(name, dev)| Some((name, judge(dev, &case).err()?)));
        failure.map(|(level, why)| println!("FAILED {} at {level}: {why}", parse::text(&case["id"]))).is_none()
    };
    // On a GPU most of the time goes to compiling kernels, which threads can share.
    let share = || iter::from_fn(|| lines.lock().unwrap().next()).map(passes).collect::<Vec<_>>();
    let verdicts: Vec<bool> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(share)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let passed = verdicts.iter().filter(|&&passed| passed).count();
    let failed = verdicts.len() - passed;
    println!("{}: {passed} passed, {failed} failed", file.file_stem().unwrap().display());
    failed
}

fn judge(dev: &Dev, case: &Json) -> Result<(), String> {
    match (catch_unwind(|| run(dev, case)).map_err(|_| "panicked")?, case["error"].as_str()) {
        (Ok(()), None) => Ok(()),
        (Err(Failure::Refused(error)), Some(kind)) if compare::kind_of(&error) == kind => Ok(()),
        (Err(Failure::Refused(error)), kind) => Err(format!("expected {}, got: {error}", kind.unwrap_or("a result"))),
        (_, Some(kind)) => Err(format!("expected an error of kind {kind}")),
        (Err(Failure::Wrong(why)), None) => Err(why),
    }
}

fn run(dev: &Dev, case: &Json) -> Outcome {
    match parse::text(&case["op"]) {
        op if op.starts_with("read_") => files::run(dev, op, case),
        op if let Some(op) = op.strip_prefix("sparse_") => sparse::run(dev, op, case),
        op if let Some(op) = op.strip_prefix("labelled_") => labelled::run(dev, op, case),
        op @ ("batch_norm" | "sgd" | "adam" | "adamw" | "rmsprop") => nn::run(dev, op, case),
        "program" if case["tangents"].is_array() => programs::second_order(dev, case),
        op => {
            let (stored, operands) = parse::inputs(dev, case)?;
            let with_several_results = [everyday::several, layers::several];
            if let Some(results) = with_several_results.iter().find_map(|family| family(op, &operands, &case["attrs"]))
            {
                return compare::results_and_gradients(dev, case, &results?, &stored);
            }
            let result = match op {
                "program" => programs::fused(&operands, &case["attrs"]["steps"])?,
                _ => dense::apply(op, &operands, &case["attrs"])?,
            };
            compare::result_and_gradients(dev, case, &result, &stored)
        }
    }
}
