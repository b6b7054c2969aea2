//! What the conformance cases leave out. `run` runs these on the stand-in driver, or on a GPU.
#[path = "../kernels/attention.rs"]
mod attention;
#[path = "../kernels/convolution.rs"]
mod convolution;
mod costs;
#[path = "../counting/mod.rs"]
mod counting;
mod devices;
#[path = "../kernels/draw.rs"]
mod draw;
mod everyday;
mod host;
mod loops;
mod models;
#[path = "../kernels/normalization.rs"]
mod normalization;
#[path = "../core/numbers/mod.rs"]
mod numbers;
#[path = "../kernels/products.rs"]
mod products;
mod sizes;
#[path = "../sliding/mod.rs"]
mod sliding;
mod trace;

use shapewise::prelude::*;

fn gpu() -> Cuda {
    Cuda::new(0).unwrap_or_else(|error| panic!("{error}"))
}

type Dev = Cuda;

fn every_device() -> impl Iterator<Item = Cuda> {
    std::iter::once(gpu())
}

/// A kernel gives the same bits on every run.
fn twin_devices() -> impl Iterator<Item = (String, [Cuda; 2])> {
    std::iter::once(("cuda".into(), [gpu(), gpu()]))
}

/// Whole numbers from -8 to 8, whose sums are exact in any order.
fn whole<E: Dtype, D: Device>(dev: &D, dims: &[usize], salt: u64) -> Tensor<DynShape, E, D> {
    dev.tensor_from_vec(scrambled(dims.iter().product(), 17, salt).iter().map(|x| x - 8).collect(), DynShape::new(dims))
        .to_dtype()
}

/// `len` numbers below `bound`, different for each `salt`.
fn scrambled(len: usize, bound: usize, salt: u64) -> Vec<i64> {
    let mix = |x: u64| (x ^ x >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..len as u64).map(|i| ((mix(mix(i + (salt << 40))) >> 20) % bound as u64) as i64).collect()
}

/// Runs the body with `$dev` as the CPU and as the GPU, and requires the very same result.
macro_rules! same {
    ($case:expr, |$dev:ident| $body:expr) => {{
        let (want, got) = (
            {
                let $dev = &Cpu::default();
                $body
            },
            {
                let $dev = &$crate::gpu();
                $body
            },
        );
        assert_eq!(got.dims(), want.dims(), "{:?}", $case);
        let differing = got.to_vec().into_iter().zip(want.to_vec()).enumerate().find(|(_, (got, want))| got != want);
        assert_eq!(differing, None, "(position, (GPU, CPU)) in {:?}", $case);
    }};
}
use same;
