//! Where tensors live and kernels run. All `unsafe` code is here, behind the safe methods of `Array`.
#![allow(unsafe_code)]

mod array;
mod compressed;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod images;
mod launch;
mod primitives;
mod recent;

pub(crate) use array::{Array, Spare};
pub(crate) use compressed::CompressedRows;
pub use cpu::{Cpu, CpuBuilder, SimdLevel};
#[cfg(feature = "cuda")]
pub use cuda::Cuda;
pub(crate) use launch::MapKernel;
pub(crate) use primitives::{Fold, Source};

use crate::error::{Error, Result};
use crate::sealed::Sealed;
use primitives::Primitives;
use rand::SeedableRng;
use std::fmt::{self, Debug};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};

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

/// A device with its type erased, so that all code above it is compiled once.
#[doc(hidden)]
#[derive(Clone)]
pub struct Backend(Arc<Shared<dyn Primitives>>);

struct Shared<P: ?Sized> {
    generator: Mutex<Generator>,
    is_host: bool,
    primitives: P,
}

impl Backend {
    fn new(primitives: impl Primitives, seed: u64) -> Self {
        let generator = Mutex::new(Generator::seed_from_u64(seed));
        Self(Arc::new(Shared { generator, is_host: primitives.is_host(), primitives }))
    }

    #[inline]
    fn is_host(&self) -> bool {
        self.0.is_host
    }

    /// Whether the two are clones of one device.
    #[inline]
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn primitives(&self) -> &dyn Primitives {
        &self.0.primitives
    }

    /// Refuses an operand in memory that this device cannot reach. Types cannot tell two GPUs apart, and one set of
    /// gradients may span the CPU and a GPU.
    #[inline]
    fn admit(&self, op: &'static str, operand: &Array) -> Result<()> {
        let other = operand.backend();
        if self.shares_memory_with(other) {
            return Ok(());
        }
        let name = |of: &Self| of.primitives().gpu().map_or("the CPU".into(), |ordinal| format!("GPU {ordinal}"));
        Err(Error::DeviceMismatch { op, lhs: name(self), rhs: name(other) })
    }

    #[inline]
    fn shares_memory_with(&self, other: &Self) -> bool {
        (self.is_host() && other.is_host()) || self.primitives().gpu() == other.primitives().gpu()
    }

    pub(crate) fn with_generator<R>(&self, draw: impl FnOnce(&mut Generator) -> R) -> R {
        // Every state is a valid one, so a distribution that panicked has harmed nothing.
        draw(&mut self.0.generator.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn random_state(&self) -> RandomState {
        RandomState(self.with_generator(|generator| generator.state()))
    }

    pub(crate) fn set_random_state(&self, state: RandomState) {
        self.with_generator(|generator| *generator = state.generator());
    }

    /// Runs `f` with the generator put back to `then`, and leaves it as it is now.
    pub(crate) fn replaying<R>(&self, then: RandomState, f: impl FnOnce() -> R) -> R {
        let now = self.random_state();
        self.set_random_state(then);
        let result = f();
        self.set_random_state(now);
        result
    }
}

// Its one mutable part is the generator, of which every state is valid.
impl UnwindSafe for Backend {}
impl RefUnwindSafe for Backend {}

impl Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.primitives().fmt(f)
    }
}
