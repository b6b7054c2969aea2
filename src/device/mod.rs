//! Where tensors live and kernels run. All `unsafe` code is here, behind the safe methods of `Array`.
#![allow(unsafe_code)]

mod array;
mod backend;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod launch;
mod layers;
mod primitives;
mod recent;
mod recurrent;

pub(crate) use array::Array;
#[doc(hidden)]
pub use backend::Backend;
#[cfg(any(feature = "linalg", feature = "fft"))]
pub(crate) use cpu::parallel::fill_in_parallel;
#[cfg(feature = "linalg")]
pub(crate) use cpu::parallel::in_parallel;
pub use cpu::{Cpu, CpuBuilder, SimdLevel};
pub(crate) use cpu::{Sequence, SequenceBuilder, Term};
#[cfg(feature = "cuda")]
pub use cuda::Cuda;
pub(crate) use launch::{CompressedRows, Input, MapKernel};
pub(crate) use layers::{Attention, Dropping, Epilogue, Normalization, Parameters, QUANTIZED_GROUP};
pub(crate) use primitives::{ReduceOp, Source};
pub(crate) use recurrent::{Cell, Unrolled};

use crate::sealed::Sealed;
use rand::SeedableRng;
use std::fmt::Debug;

/// A place for tensors. It knows nothing of `Tensor`: `dev.zeros()` and the rest come from
/// [`Create`](crate::tensor::Create). Clones share one random generator.
pub trait Device: Sealed + Clone + Debug + Send + Sync + 'static {
    #[doc(hidden)]
    fn backend(&self) -> &Backend;

    #[doc(hidden)]
    fn of(backend: &Backend) -> &Self;

    /// Restarts the random generator.
    fn seed(&self, seed: u64) {
        self.set_random_state(RandomState::seeded(seed));
    }

    /// Where the random generator stands.
    fn random_state(&self) -> RandomState {
        self.backend().random_state()
    }

    /// Puts the random generator back where it stood.
    fn set_random_state(&self, state: RandomState) {
        self.backend().set_random_state(state);
    }
}

/// PCG with 128 bits of state (XSL RR, MCG). It gives the same stream on every platform and device.
pub(crate) type Generator = rand_pcg::Pcg64Mcg;

/// The whole state of a device's random generator, `Pcg64Mcg`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RandomState(pub u128);

impl RandomState {
    pub(crate) fn seeded(seed: u64) -> Self {
        Self(Generator::seed_from_u64(seed).state())
    }

    pub(crate) fn generator(self) -> Generator {
        Generator::new(self.0)
    }
}
