//! The dense core through its public API. One binary, since each one more is another link.
mod axis_arguments;
mod bad_input;
mod broadcasting;
mod creation;
mod derivatives;
mod einsum;
mod everyday;
mod extremes;
mod file_kinds;
mod files;
mod foreign_files;
mod fusion;
mod graphs;
mod indexing;
mod integers;
mod lost_writes;
mod numbers;
mod pitfalls;
mod printing;
mod threads;
mod typed_sizes;
mod vector_math;
mod windows;
mod writes;

use every_simd_level as every_device;
use proptest::test_runner::{Config, RngSeed};
use shapewise::device::SimdLevel;
use shapewise::prelude::*;

type Dev = Cpu;
type Dyn<E, T = NoTape> = Tensor<DynShape, E, Cpu, T>;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn every_simd_level() -> impl Iterator<Item = Cpu> {
    SimdLevel::available().map(|level| Cpu::builder().simd(level).build().unwrap())
}

#[track_caller]
fn assert_near(got: &[f64], want: &[f64], tolerance: f64) {
    let near = |(got, want): (&f64, &f64)| (got - want).abs() <= tolerance * want.abs().max(1.0);
    assert!(got.len() == want.len() && got.iter().zip(want).all(near), "{got:?} is not {want:?}");
}

#[track_caller]
fn assert_refused<X: std::fmt::Debug>(result: Result<X, Error>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
