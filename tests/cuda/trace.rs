//! Watching what a program asks of the stand-in.
use std::process::Command;
use std::{env, fs, thread};

/// Runs `body` in a new process with these variables, since libraries and kernels are loaded once in each.
pub fn in_new_process(step: &str, variables: &[(&str, &str)], body: impl FnOnce()) {
    if let Ok(chosen) = env::var("STEP") {
        if chosen == step {
            body();
            println!("the step ran");
            std::process::exit(0);
        }
        return;
    }
    let trace = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--ignored", "--nocapture"])
        .env("STEP", step)
        .env("STAND_IN_TRACE", trace.path())
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let ran = String::from_utf8_lossy(&output.stdout).contains("the step ran");
    assert!(ran, "{step}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
}

/// What the stand-in saw during `work`, an event on each line.
fn events(work: impl FnOnce()) -> String {
    let path = env::var("STAND_IN_TRACE").unwrap();
    fs::write(&path, "").unwrap();
    work();
    fs::read_to_string(path).unwrap()
}

/// How often it saw each of `names`.
pub fn counts<const N: usize>(names: [&str; N], work: impl FnOnce()) -> [usize; N] {
    let trace = events(work);
    names.map(|name| trace.lines().filter(|line| line.split(' ').next() == Some(name)).count())
}

/// The most bytes of the GPU that `work` held at once.
pub fn peak_bytes(work: impl FnOnce()) -> usize {
    let change = |line: &str| match line.split_once(' ') {
        Some(("alloc", bytes)) => bytes.parse().unwrap(),
        Some(("free", bytes)) => -bytes.parse::<isize>().unwrap(),
        _ => 0,
    };
    events(work).lines().map(change).fold((0, 0), |(held, peak), change| (held + change, peak.max(held + change))).1
        as usize
}
