//! The random generators: one for each device, and one for each thread.
//!
//! A thread's generator serves the tensors that were made without a device, and seeds the devices that were made
//! without a seed. With one generator for the whole process, parallel threads such as tests would change each other's
//! numbers.
use super::passes::Passes;
use crate::sync::lock;
use rand::{Rng, SeedableRng};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

/// PCG with 128 bits of state (XSL RR, MCG). It gives the same stream on every platform and device.
pub(crate) type Generator = rand_pcg::Pcg64Mcg;

/// The whole state of a device's random generator, `Pcg64Mcg`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RandomState(pub u128);

impl RandomState {
    /// Stands for a generator that has no seed yet. Every real state is odd.
    const UNSEEDED: Self = Self(0);

    pub(crate) fn seeded(seed: u64) -> Self {
        Self(Generator::seed_from_u64(seed).state())
    }

    /// The state that a thread takes when a device gets `seed`. The two must not draw the same numbers.
    pub(crate) fn for_thread(seed: u64) -> Self {
        Self::seeded(seed ^ 0x9e37_79b9_7f4a_7c15)
    }

    pub(crate) fn generator(self) -> Generator {
        Generator::new(self.0)
    }
}

/// A generator, and the shuffled passes that have drawn from it.
pub(super) struct Stream {
    /// `None` until it is seeded or first used.
    generator: Mutex<Option<Generator>>,
    /// The last seed that the program gave it.
    seed: Mutex<Option<u64>>,
    origin: Origin,
    pub(super) passes: Mutex<Passes>,
}

/// Where a stream starts if the program gives it no seed.
enum Origin {
    /// A thread's stream. `is_first` says that the thread has a name which no earlier one had.
    Thread { seed: u64, is_first: bool },
    /// A device's stream, which takes a seed from the stream of the thread that made it.
    Device { thread: Arc<Stream>, seed: OnceLock<u64> },
}

impl Stream {
    fn new(origin: Origin) -> Arc<Self> {
        Arc::new(Self { generator: Mutex::default(), seed: Mutex::default(), origin, passes: Mutex::default() })
    }

    /// The stream of a new device, with no seed yet.
    pub(super) fn for_device() -> Arc<Self> {
        Self::new(Origin::Device { thread: Self::of_thread(), seed: OnceLock::new() })
    }

    /// The calling thread's stream.
    pub(super) fn of_thread() -> Arc<Self> {
        thread_local!(static OWN: Arc<Stream> = Stream::for_thread());
        OWN.try_with(Arc::clone).unwrap_or_else(|_| Self::for_thread())
    }

    /// The threads of a pool have one name or none, and must not all draw the same numbers. The main thread and a
    /// test's thread are the first of their names, so they draw the same ones on each run.
    fn for_thread() -> Arc<Self> {
        static COUNT_BY_NAME: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
        let thread = std::thread::current();
        let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let name = thread.name().unwrap_or("").bytes().fold(0xcbf2_9ce4_8422_2325, mix);
        let earlier = *lock(&COUNT_BY_NAME).entry(name).and_modify(|count| *count += 1).or_default();
        Self::new(Origin::Thread {
            seed: name.wrapping_add(earlier),
            is_first: thread.name().is_some() && earlier == 0,
        })
    }

    /// Restarts it, and the calling thread's too, so that one seed repeats a whole run.
    pub(super) fn reseed(&self, seed: u64) {
        Self::of_thread().restart(RandomState::for_thread(seed));
        self.start_from(seed);
    }

    /// Restarts this stream, and leaves the thread's alone.
    pub(super) fn start_from(&self, seed: u64) {
        self.restart(RandomState::seeded(seed));
        *lock(&self.seed) = Some(seed);
    }

    fn restart(&self, state: RandomState) {
        self.set(state);
        *lock(&self.passes) = Passes::default();
    }

    pub(super) fn seed(&self) -> Option<u64> {
        *lock(&self.seed)
    }

    /// Locks the generator, seeding it first if need be. The option is always `Some`.
    pub(super) fn started(&self) -> MutexGuard<'_, Option<Generator>> {
        let mut generator = lock(&self.generator);
        generator.get_or_insert_with(|| match &self.origin {
            Origin::Thread { seed, .. } => RandomState::for_thread(*seed).generator(),
            Origin::Device { thread, seed } => Generator::seed_from_u64(*seed.get_or_init(|| thread.next_seed())),
        });
        generator
    }

    /// A seed for a device. The only device of a program gets 0.
    fn next_seed(&self) -> u64 {
        let is_unused = lock(&self.generator).is_none();
        match (&self.origin, self.started().as_mut()) {
            (Origin::Thread { is_first: true, .. }, _) if is_unused => 0,
            (_, generator) => generator.expect("it has started").next_u64(),
        }
    }

    /// The generator's state. This does not seed an unused generator.
    pub(super) fn peek(&self) -> RandomState {
        lock(&self.generator).as_ref().map_or(RandomState::UNSEEDED, |generator| RandomState(generator.state()))
    }

    /// Puts back what [`peek`](Self::peek) gave.
    pub(super) fn set(&self, state: RandomState) {
        *lock(&self.generator) = (state != RandomState::UNSEEDED).then(|| state.generator());
    }
}
