//! Where tensors live and kernels run. All `unsafe` code is here, behind the safe methods of `Array`.
#![allow(unsafe_code)]

mod array;
mod backend;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod generator;
#[cfg(feature = "cuda")]
mod gpu;
mod launch;
mod layers;
mod passes;
mod primitives;
mod recurrent;
mod sequence;
mod tuning;

pub(crate) use array::Array;
#[doc(hidden)]
pub use backend::Backend;
#[cfg(any(feature = "linalg", feature = "fft"))]
pub(crate) use cpu::parallel::fill_in_parallel;
#[cfg(feature = "linalg")]
pub(crate) use cpu::parallel::in_parallel;
pub use cpu::{Cpu, CpuBuilder, SimdLevel};
#[cfg(feature = "cuda")]
pub use cuda::Cuda;
pub(crate) use generator::Generator;
pub use generator::RandomState;
pub(crate) use launch::{AppendBuffer, CompressedRows, Input, MapKernel};
pub(crate) use layers::{Attention, Dropping, Epilogue, Normalization, Parameters, QUANTIZED_GROUP};
pub(crate) use passes::{Pass, Progress, Randomness};
pub(crate) use primitives::{ReduceOp, Source};
pub(crate) use recurrent::{Cell, Unrolled};
pub(crate) use sequence::{Repeat, Sequence, SequenceKernel, SmallOp, SmallView, Term};

use crate::sealed::Sealed;
use std::fmt::Debug;

/// Where tensors are stored and computed, such as the CPU or a GPU. `dev.zeros()` and the other constructors come from
/// [`Create`](crate::tensor::Create). Clones share one random generator.
pub trait Device: Sealed + Clone + Debug + Send + Sync + 'static {
    #[doc(hidden)]
    fn backend(&self) -> &Backend;

    #[doc(hidden)]
    fn of(backend: &Backend) -> &Self;

    /// Restarts the random generator. Like `torch.manual_seed`, it also restarts that of the calling thread, which
    /// serves the tensors that were made without a device, such as `Tensor::from(vec)`.
    fn seed(&self, seed: u64) {
        self.backend().reseed(seed);
    }

    /// The state of the random generator, like `torch.get_rng_state`.
    fn random_state(&self) -> RandomState {
        self.backend().random_state()
    }

    /// Restores a state from [`random_state`](Self::random_state).
    fn set_random_state(&self, state: RandomState) {
        self.backend().set_random_state(state);
    }
}
