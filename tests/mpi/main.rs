//! `distributed` on real processes. Each test starts this program again under `mpirun`, to run that test alone as
//! each rank. `tests/mpi/run` installs what it needs.
mod collectives;
mod failures;
// Its test runs here, which spares a test build of the whole library with this feature.
#[path = "../../src/distributed/rivals.rs"]
mod rivals;
mod training;

use shapewise::distributed::Group;
use std::path::Path;
use std::process::Command;
use std::{env, thread};

const FOLDER: &str = "SHAPEWISE_TEST_FOLDER";
const STAGE: &str = "SHAPEWISE_TEST_STAGE";

/// If this process is a rank, runs `body` with the group, the test's folder and its stage, and returns true.
fn as_rank(body: impl FnOnce(Group, &Path, &str)) -> bool {
    let Some(folder) = env::var_os(FOLDER) else { return false };
    body(Group::init().unwrap(), folder.as_ref(), &env::var(STAGE).unwrap());
    true
}

/// Runs the calling test as a job, and gives its output: as an error, if it failed. A hang fails the test.
fn launch(ranks: usize, folder: &Path, stage: &str) -> Result<String, String> {
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpi/launch"))
        .arg(ranks.to_string())
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(FOLDER, folder)
        .env(STAGE, stage)
        .env_remove("SHAPEWISE_THREADS")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_ne!(output.status.code(), Some(124), "{ranks} ranks hang:\n{text}");
    if !output.status.success() {
        return Err(text);
    }
    assert_eq!(text.matches("1 passed").count(), ranks, "each rank must run the test:\n{text}");
    Ok(text)
}

/// Checks that `body` passes on every rank of a job of each size.
fn on_ranks(sizes: &[usize], body: impl FnOnce(&Group, &Path)) {
    if !as_rank(|group, folder, _| body(&group, folder)) {
        for &ranks in sizes {
            let folder = tempfile::tempdir().unwrap();
            launch(ranks, folder.path(), "").unwrap_or_else(|text| panic!("on {ranks} ranks:\n{text}"));
        }
    }
}

#[track_caller]
fn assert_says<T>(result: shapewise::Result<T>, expected: &str) {
    let message = result.err().expect("it must fail").to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
