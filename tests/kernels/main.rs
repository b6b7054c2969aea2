//! Each CPU kernel against its op's definition: on drawn sizes around its blocks, on views, with NaN and infinity, at
//! every SIMD level, and with the same bits on any number of threads.
#[path = "../sliding/mod.rs"]
mod sliding;

mod attention;
mod convolution;
mod draw;
mod elementwise;
mod generated;
#[cfg(target_os = "linux")]
mod guard_pages;
mod normalization;
mod products;
mod recurrent;
mod sorting;

use shapewise::Cpu;
use shapewise::device::SimdLevel;

type Dev = Cpu;

/// Pairs of new devices that must give the same bits, each with its name.
fn twin_devices() -> impl Iterator<Item = (String, [Cpu; 2])> {
    let on = |level| [1, 3].map(|threads| Cpu::builder().simd(level).threads(threads).build().unwrap());
    SimdLevel::available().map(move |level| (level.to_string(), on(level)))
}
