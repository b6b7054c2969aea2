//! The atomics by which a caller hands a job to workers, and by which they divide its tasks.
//!
//! `tests/loom` compiles this very file with loom's atomics, and tries every order of events. So it takes its atomics
//! from its parent module, and uses nothing else of the crate.
use super::{AtomicPtr, AtomicU64};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Publishes one caller's job to the workers. Each thread has an index, its seat, and the caller's is 0.
pub(super) struct Handoff<J> {
    state: AtomicU64,
    /// Valid while the state is open or has workers inside.
    job: AtomicPtr<J>,
}

/// From the top: the number of the job (32 bits), its seats (16), whether it is open (1), and the workers inside (15).
#[derive(Clone, Copy)]
struct State(u64);

impl State {
    const OPEN: u64 = 1 << 15;

    fn opened(round: u32, seats: usize) -> Self {
        Self(u64::from(round) << 32 | (seats as u64) << 16 | Self::OPEN)
    }

    fn round(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn seats(self) -> usize {
        usize::from((self.0 >> 16) as u16)
    }

    fn is_open(self) -> bool {
        self.0 & Self::OPEN != 0
    }

    fn inside(self) -> u64 {
        self.0 & (Self::OPEN - 1)
    }
}

impl<J: Sync> Handoff<J> {
    /// The most seats that a job may have.
    pub(super) const MAX_SEATS: usize = State::OPEN as usize - 1;

    /// # Safety
    /// `state` is 0.
    pub(super) const unsafe fn new(state: AtomicU64, job: AtomicPtr<J>) -> Self {
        Self { state, job }
    }

    /// Lets the workers with a seat below `seats` into `job` while `own_part` runs. Then it waits, calling `pause`,
    /// until all who entered have left.
    ///
    /// # Safety
    /// `job` is valid for the whole call. No other call of this method is running, `seats` is at most
    /// [`MAX_SEATS`](Self::MAX_SEATS), and neither closure unwinds.
    pub(super) unsafe fn offer(&self, job: *const J, seats: usize, own_part: impl FnOnce(), mut pause: impl FnMut()) {
        self.job.store(job.cast_mut(), Relaxed);
        let round = State(self.state.load(Relaxed)).round().wrapping_add(1);
        self.state.store(State::opened(round, seats).0, Release);
        own_part();
        self.state.fetch_and(!State::OPEN, Relaxed);
        while State(self.state.load(Acquire)).inside() != 0 {
            pause();
        }
    }

    /// Runs `work` on the job, if one is open that has this seat and is not the round `served`. Gives its round.
    /// If `work` unwinds, the caller waits forever.
    pub(super) fn serve(&self, seat: usize, served: u32, work: impl FnOnce(&J)) -> Option<u32> {
        let wants_us = |state: State| state.is_open() && state.round() != served && seat < state.seats();
        let entered =
            self.state.fetch_update(Acquire, Relaxed, |word| wants_us(State(word)).then_some(word + 1)).ok()?;
        // SAFETY: we entered while the job was open, and `offer` keeps it valid until all who entered have left.
        work(unsafe { &*self.job.load(Relaxed) });
        self.state.fetch_sub(1, Release);
        Some(State(entered).round())
    }
}

/// A range of tasks that threads take from both ends. It is in one word, the start above the end.
#[repr(align(128))]
pub(super) struct Share(AtomicU64);

impl Share {
    pub(super) fn new(tasks: Range<u32>) -> Self {
        Self(AtomicU64::new(pack(tasks)))
    }

    pub(super) fn take(&self, from_start: bool) -> Option<usize> {
        let mut task = None;
        let shrink = |word: u64| {
            let mut left = (word >> 32) as u32..word as u32;
            task = if from_start { left.next() } else { left.next_back() };
            task.map(|_| pack(left))
        };
        self.0.fetch_update(Relaxed, Relaxed, shrink).ok().and(task).map(|task| task as usize)
    }
}

fn pack(tasks: Range<u32>) -> u64 {
    u64::from(tasks.start) << 32 | u64::from(tasks.end)
}
