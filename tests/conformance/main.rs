//! Runs the cases of `tests/reference` through the public API, at every SIMD level of this machine. Those of one
//! op on dense tensors also run inside `compile`, and under `vmap`.
//!
//! `SHAPEWISE_CASES=DIR` runs every case of every family file in `DIR` instead, and `SHAPEWISE_SIMD` picks one level.
#[cfg(feature = "linalg")]
mod algebra;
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
#[cfg(feature = "fft")]
mod spectral;
mod transformed;

use any::{Any, Input};
use compare::{Failure, Outcome};
use device::Dev;
use serde_json::Value as Json;
use std::panic::{UnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, iter, thread};
use transformed::Transform;

/// Each family that needs a feature, that feature, and whether this build has it.
const OPTIONAL: [(&str, &str, bool); 2] =
    [("algebra", "linalg", cfg!(feature = "linalg")), ("spectral", "fft", cfg!(feature = "fft"))];

/// Runs an op on its inputs and attributes, if it is one of this family.
type Family<Results> = fn(&str, &[Input], &Json) -> Option<shapewise::Result<Results>>;

/// For each family, its ops with several results.
const SEVERAL: &[Family<Vec<Any>>] = &[
    everyday::several,
    layers::several,
    #[cfg(feature = "linalg")]
    algebra::several,
    #[cfg(feature = "fft")]
    spectral::several,
];

const STATEFUL: [&str; 5] = ["batch_norm", "sgd", "adam", "adamw", "rmsprop"];

#[test]
fn every_case_passes() {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference/cases");
    let folder = env::var_os("SHAPEWISE_CASES").map_or_else(own, PathBuf::from);
    let entries = fs::read_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|ending| ending == "jsonl"));
    files.sort();
    assert!(!files.is_empty(), "{} has no .jsonl files", folder.display());

    // The harness may have left its own text on this line.
    println!();
    let failed: usize = files.iter().map(|file| run_family(file)).sum();
    assert_eq!(failed, 0, "cases failed");
}

fn run_family(file: &Path) -> usize {
    let family = file.file_stem().unwrap();
    if let Some((_, feature, _)) = OPTIONAL.iter().find(|&&(name, _, is_on)| family == name && !is_on) {
        println!("{}: not run; it needs `--features {feature}`", family.display());
        return 0;
    }
    let text = fs::read_to_string(file).unwrap();
    let lines = Mutex::new(text.lines().filter(|line| !line.trim().is_empty()));
    let passes = |line: &str, devices: &[(String, Dev)]| {
        // A compiled closure may borrow only what lasts for ever.
        let case: &Json = Box::leak(Box::new(serde_json::from_str(line).unwrap()));
        let eagerly =
            devices.iter().find_map(|(name, dev)| Some((name.clone(), judge(case, || run(dev, case)).err()?)));
        let transformed = || {
            let (_, dev) = devices.last().filter(|_| is_one_dense_op(case))?;
            let failure = |transform| judge(case, || transformed::run(transform, dev, case, results)).err();
            [Transform::Compile, Transform::Vmap]
                .into_iter()
                .find_map(|each| Some((format!("{each:?}"), failure(each)?)))
        };
        let failure = eagerly.or_else(transformed);
        failure.map(|(level, why)| println!("FAILED {} at {level}: {why}", parse::text(&case["id"]))).is_none()
    };
    // On a GPU most of the time goes to compiling kernels, which threads can share.
    let share = || {
        // Each has devices of its own: a draw by another thread would leave a recording without its plan.
        let devices = device::variants();
        iter::from_fn(|| lines.lock().unwrap().next()).map(|line| passes(line, &devices)).collect::<Vec<_>>()
    };
    let verdicts: Vec<bool> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(share)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let passed = verdicts.iter().filter(|&&passed| passed).count();
    let failed = verdicts.len() - passed;
    println!("{}: {passed} passed, {failed} failed", family.display());
    failed
}

fn judge(case: &Json, run: impl FnOnce() -> Outcome + UnwindSafe) -> Result<(), String> {
    match (catch_unwind(run).map_err(|_| "panicked")?, case["error"].as_str()) {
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
        op if STATEFUL.contains(&op) => nn::run(dev, op, case),
        "program" if case["tangents"].is_array() => programs::second_order(dev, case),
        _ => {
            let (stored, operands) = parse::inputs(dev, case)?;
            match &results(case, &operands)?[..] {
                [result] if case["expected"]["results"].is_null() => {
                    compare::result_and_gradients(dev, case, result, &stored)
                }
                results => compare::results_and_gradients(dev, case, results, &stored),
            }
        }
    }
}

/// The others read files, hold state, or take tensors that a transform does not.
fn is_one_dense_op(case: &Json) -> bool {
    let op = parse::text(&case["op"]);
    !(["read_", "sparse_", "labelled_"].iter().any(|prefix| op.starts_with(prefix)) || STATEFUL.contains(&op))
}

fn results(case: &Json, operands: &[Input]) -> shapewise::Result<Vec<Any>> {
    let (op, attrs) = (parse::text(&case["op"]), &case["attrs"]);
    if let Some(results) = SEVERAL.iter().find_map(|family| family(op, operands, attrs)) {
        return results;
    }
    Ok(vec![match op {
        "program" if case["tangents"].is_array() => programs::by_operators(case, operands.to_vec())?,
        "program" => programs::fused(operands, &attrs["steps"])?,
        _ => dense::apply(op, operands, attrs)?,
    }])
}
