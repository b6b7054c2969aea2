//! The device under test.
use shapewise::device::SimdLevel;

pub type Dev = shapewise::Cpu;

pub fn any() -> Dev {
    Dev::default()
}

/// Each variant that a case must pass on, with its name.
pub fn variants() -> Vec<(String, Dev)> {
    let all = match std::env::var_os("SHAPEWISE_SIMD") {
        Some(_) => vec![any()],
        None => SimdLevel::available().map(|level| Dev::builder().simd(level).build().unwrap()).collect(),
    };
    all.into_iter().map(|dev| (dev.simd().to_string(), dev)).collect()
}
