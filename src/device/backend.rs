//! A device with its type erased: its kernels, its random generator, and which memory it can reach.
use super::generator::Stream;
use super::primitives::Primitives;
use super::tuning::Tuning;
use super::{Array, Generator, RandomState};
use crate::error::{Error, Result};
use crate::journal;
use std::fmt::{self, Debug};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A device with its type erased, so that all code above it is compiled once.
#[doc(hidden)]
#[derive(Clone)]
pub struct Backend(Arc<Shared<dyn Primitives>>);

struct Shared<P: ?Sized> {
    /// Its random generator, or `None` if it uses the calling thread's.
    stream: Option<Arc<Stream>>,
    seeding: Seeding,
    /// How many devices the process had made before it.
    made_before: u64,
    /// The number of the GPU whose memory the device uses, or `None` for the host's.
    gpu: Option<usize>,
    primitives: P,
}

/// Without a GPU all memory is the host's, and the checks cost nothing. Unit tests pretend to have one.
const SEVERAL_MEMORIES: bool = cfg!(any(feature = "cuda", test));

/// Where the random numbers of a new device come from.
#[derive(Clone, Copy)]
pub(super) enum Seeding {
    /// From a seed that the user gave, which restarts the thread's generator too.
    Given(u64),
    /// From seed 0, and the thread's generator is left alone.
    Zero,
    /// From a seed that it takes from the thread's generator at its first draw.
    Fresh,
    /// From the generator of whichever thread draws.
    Thread,
}

static MADE: AtomicU64 = AtomicU64::new(0);

impl Backend {
    pub(super) fn new(primitives: impl Primitives, seeding: Seeding) -> Self {
        let stream = (!matches!(seeding, Seeding::Thread)).then(Stream::for_device);
        match (&stream, seeding) {
            (Some(stream), Seeding::Given(seed)) if journal::is_replaying() => stream.start_from(seed),
            (Some(stream), Seeding::Given(seed)) => stream.reseed(seed),
            (Some(stream), Seeding::Zero) => stream.start_from(0),
            _ => {}
        }
        if matches!(seeding, Seeding::Given(_)) {
            journal::count_seeding();
        }
        let made_before = MADE.fetch_add(1, Relaxed);
        Self(Arc::new(Shared { stream, seeding, made_before, gpu: primitives.gpu(), primitives }))
    }

    /// How many devices the process has made.
    pub(crate) fn count() -> u64 {
        MADE.load(Relaxed)
    }

    /// Whether it has a generator that did not exist when there had been `count` devices.
    pub(crate) fn has_generator_newer_than(&self, count: u64) -> bool {
        self.0.stream.is_some() && self.0.made_before >= count
    }

    /// Whether the code that made it would draw the same numbers if it ran again.
    pub(crate) fn has_fixed_seed(&self) -> bool {
        matches!(self.0.seeding, Seeding::Given(_) | Seeding::Zero)
    }

    /// Makes a new CPU device report that it is GPU 0.
    #[cfg(test)]
    pub(crate) fn posing_as_gpu(mut self) -> Self {
        Arc::get_mut(&mut self.0).expect("the device is new").gpu = Some(0);
        self
    }

    /// Whether its memory is the host's. To choose an algorithm, ask [`tuning`](Self::tuning).
    #[inline]
    pub(crate) fn is_host(&self) -> bool {
        !SEVERAL_MEMORIES || self.0.gpu.is_none()
    }

    #[inline]
    pub(crate) fn tuning(&self) -> &'static Tuning {
        if self.is_host() { &Tuning::CPU } else { &Tuning::GPU }
    }

    /// Whether the two are clones of one device.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// For managing the memory of the device's own arrays. Anything that takes operands uses [`Self::kernels`].
    pub(super) fn primitives(&self) -> &dyn Primitives {
        &self.0.primitives
    }

    /// Checks that all `operands` are in this device's memory, and returns its kernels. Every launch gets them here.
    #[inline(always)]
    pub(super) fn kernels<'a>(
        &self,
        op: &'static str,
        operands: impl IntoIterator<Item = &'a Array>,
    ) -> Result<&dyn Primitives> {
        self.require_reachable(op, operands).map(|()| self.primitives())
    }

    /// Refuses an operand that has no memory, or memory that this device cannot reach.
    #[inline(always)]
    pub(super) fn require_reachable<'a>(
        &self,
        op: &'static str,
        operands: impl IntoIterator<Item = &'a Array>,
    ) -> Result<()> {
        for operand in operands {
            self.require_same_memory(op, operand.require_values(op)?)?;
        }
        Ok(())
    }

    /// Types cannot tell two GPUs apart, and one set of gradients may span the CPU and a GPU.
    #[inline]
    fn require_same_memory(&self, op: &'static str, operand: &Array) -> Result<()> {
        if !SEVERAL_MEMORIES || self.shares_memory_with(operand.backend()) {
            return Ok(());
        }
        Err(Error::DeviceMismatch { op, lhs: self.memory_name(), rhs: operand.backend().memory_name() })
    }

    /// `the CPU` or `GPU 0`.
    pub(crate) fn memory_name(&self) -> String {
        self.0.gpu.map_or("the CPU".into(), |ordinal| format!("GPU {ordinal}"))
    }

    /// Refuses operands that are not all within reach of the first one's device.
    #[inline]
    pub(crate) fn require_one_memory<'a>(
        op: &'static str,
        mut operands: impl Iterator<Item = &'a Array>,
    ) -> Result<()> {
        if !SEVERAL_MEMORIES {
            return Ok(());
        }
        let Some(first) = operands.next() else { return Ok(()) };
        operands.try_for_each(|operand| first.backend().require_same_memory(op, operand))
    }

    #[inline]
    pub(crate) fn shares_memory_with(&self, other: &Self) -> bool {
        self.0.gpu == other.0.gpu
    }

    pub(super) fn stream(&self) -> Arc<Stream> {
        self.0.stream.clone().unwrap_or_else(Stream::of_thread)
    }

    /// Gives `draw` the generator. In a replay it gets a copy, as the generator stood at this draw of the first run.
    pub(crate) fn with_generator<R>(&self, draw: impl FnOnce(&mut Generator) -> R) -> R {
        journal::count_draw();
        let (stream, mut shared) = (self.stream(), None);
        let state = journal::observe(|| {
            journal::count_effect();
            RandomState(shared.insert(stream.started()).as_ref().expect("it has started").state())
        });
        match shared.as_mut().and_then(|generator| generator.as_mut()) {
            Some(generator) => draw(generator),
            None => draw(&mut state.generator()),
        }
    }

    /// The generator's state. Unlike [`random_state`](Self::random_state), this does not count as a draw.
    pub(crate) fn peek_random_state(&self) -> RandomState {
        self.stream().peek()
    }

    pub(crate) fn random_state(&self) -> RandomState {
        RandomState(self.with_generator(|generator| generator.state()))
    }

    pub(crate) fn set_random_state(&self, state: RandomState) {
        self.change_stream(|stream| stream.set(state));
    }

    pub(super) fn reseed(&self, seed: u64) {
        self.change_stream(|stream| stream.reseed(seed));
    }

    fn change_stream(&self, change: impl FnOnce(&Stream)) {
        journal::count_draw();
        if !journal::is_replaying() {
            journal::count_effect();
            change(&self.stream());
        }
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
