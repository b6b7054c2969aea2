//! The device of the conformance runner under `--cfg on_cuda`, which `run` sets.
pub type Dev = shapewise::Cuda;

pub fn any() -> Dev {
    Dev::new(0).unwrap_or_else(|error| panic!("{error}"))
}

/// Each variant that a case must pass on, with its name.
pub fn variants() -> Vec<(String, Dev)> {
    vec![("cuda".into(), any())]
}
