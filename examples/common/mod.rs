//! What the training examples share.
use indicatif::{ProgressBar, ProgressStyle};
use std::process::ExitCode;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Prints an error as its message, where `main` returning it would print its fields.
pub fn report(outcome: Result<()>) -> ExitCode {
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} {msg}").expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style)
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Target {
    Cpu,
    /// GPU 0; it needs `--features cuda`
    Cuda,
}

/// Evaluates `$run` with `$dev` as the chosen device. It is a macro because each device is a type of its own.
macro_rules! on_device {
    ($target:expr, |$dev:ident| $run:expr) => {
        match $target {
            common::Target::Cpu => {
                let $dev = &Cpu::default();
                $run
            }
            #[cfg(feature = "cuda")]
            common::Target::Cuda => Cuda::new(0).map_err(Into::into).and_then(|ref $dev| $run),
            #[cfg(not(feature = "cuda"))]
            common::Target::Cuda => Err("this build has no CUDA; run it with `--features cuda`".into()),
        }
    };
}
pub(crate) use on_device;
