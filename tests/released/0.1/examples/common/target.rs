//! The option `--device`.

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
            target::Target::Cpu => {
                let $dev = &Cpu::default();
                $run
            }
            #[cfg(feature = "cuda")]
            target::Target::Cuda => Cuda::new(0).map_err(Into::into).and_then(|ref $dev| $run),
            #[cfg(not(feature = "cuda"))]
            target::Target::Cuda => Err("this build has no CUDA; run it with `--features cuda`".into()),
        }
    };
}
pub(crate) use on_device;
