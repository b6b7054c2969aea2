//! Worker threads. The caller works too, and takes over the share of a worker that is asleep or descheduled, so it
//! waits only for tasks that have begun.
mod handoff;

use super::memory::Scratch;
use crate::error::Result;
use handoff::{Handoff, Share};
use smallvec::SmallVec;
use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// The work of one task, counted in elementwise additions: a few microseconds, well above the cost of handing it out.
pub(super) const GRAIN: usize = 16 << 10;
/// How long a worker waits for the next op before it sleeps. Waking it costs about as much.
const PATIENCE: Duration = Duration::from_micros(200);

/// The worker threads. They run the tasks of whichever caller holds this lock.
static WORKERS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());
// SAFETY: the state is 0.
static HANDOFF: Handoff<Job<'static>> =
    unsafe { Handoff::new(AtomicU64::new(0), AtomicPtr::new(std::ptr::null_mut())) };

struct Job<'a> {
    worker: &'a (dyn Fn(&mut Tasks) + Sync),
    shares: &'a [Share],
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// The tasks that one thread runs, by work stealing: first its own share from the front, then the others' from the
/// back. A thread gets the same share from op to op, and so finds it in its cache.
pub(super) struct Tasks<'a> {
    shares: &'a [Share],
    seat: usize,
    emptied: usize,
}

impl Tasks<'_> {
    /// This thread's index within the call. It is below both the thread count and the task count.
    pub(super) fn seat(&self) -> usize {
        self.seat
    }
}

impl Iterator for Tasks<'_> {
    type Item = usize;
    fn next(&mut self) -> Option<usize> {
        while self.emptied < self.shares.len() {
            match self.shares[(self.seat + self.emptied) % self.shares.len()].take(self.emptied == 0) {
                None => self.emptied += 1,
                task => return task,
            }
        }
        None
    }
}

/// Calls `worker` on up to `threads` threads, which between them get each of `0..tasks` once.
pub(super) fn share(threads: usize, tasks: usize, worker: &(dyn Fn(&mut Tasks) + Sync)) {
    assert!(u32::try_from(tasks).is_ok());
    // If another caller has the workers, the cores are busy anyway.
    let mut workers = if threads.min(tasks) > 1 { WORKERS.try_lock().ok() } else { None };
    let seats =
        workers.as_mut().map_or(1, |workers| hire(workers, threads.min(tasks).min(Handoff::<Job>::MAX_SEATS) - 1) + 1);
    let shares: SmallVec<[Share; 4]> = (0..seats)
        .map(|seat| part(tasks, seats, seat))
        .map(|range| Share::new(range.start as u32..range.end as u32))
        .collect();
    let Some(workers) = workers else { return worker(&mut Tasks { shares: &shares, seat: 0, emptied: 0 }) };

    let job = Job { worker, shares: &shares, panic: Mutex::new(None) };
    let own_part = || {
        workers[..seats - 1].iter().for_each(Thread::unpark);
        job.join(0);
    };
    let mut spins = 0;
    // SAFETY: `job` outlives the call, and the lock on `WORKERS` keeps other callers out. `seats` was capped above.
    // `join` catches every panic, and `unpark` and `pause` have none.
    unsafe { HANDOFF.offer((&raw const job).cast(), seats, own_part, || pause(&mut spins)) };
    drop(workers);
    if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        panic::resume_unwind(payload);
    }
}

/// Calls `work` on ranges that cover `0..items`, across threads. One item takes about as long as `cost` elementwise
/// additions.
pub(super) fn split(threads: usize, items: usize, cost: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    let tasks = task_count(items.saturating_mul(cost)).min(items);
    share(threads, tasks, &|mine| mine.for_each(|task| work(part(items, tasks, task))));
}

/// [`share`], where each thread also gets `bytes` of uninitialized scratch memory, which start on a cache line.
pub(super) fn share_with_scratch(
    threads: usize,
    tasks: usize,
    bytes: usize,
    worker: &(dyn Fn(&mut Tasks, *mut u8) + Sync),
) -> Result<()> {
    let bytes = bytes.checked_next_multiple_of(64).unwrap_or(usize::MAX);
    let scratch = Scratch::new(bytes.saturating_mul(threads.min(tasks)).saturating_add(64))?;
    let start = AtomicPtr::new(scratch.aligned());
    share(threads, tasks, &|mine| worker(mine, start.load(Relaxed).wrapping_add(bytes * mine.seat())));
    Ok(())
}

/// [`split`], with scratch memory as in [`share_with_scratch`].
pub(super) fn split_with_scratch(
    threads: usize,
    items: usize,
    cost: usize,
    bytes: usize,
    work: &(dyn Fn(Range<usize>, *mut u8) + Sync),
) -> Result<()> {
    let tasks = task_count(items.saturating_mul(cost)).min(items);
    share_with_scratch(threads, tasks, bytes, &|mine, scratch| {
        mine.for_each(|task| work(part(items, tasks, task), scratch))
    })
}

/// How many tasks to cut this much work into. It must not depend on the number of threads, or results would.
#[inline(always)]
pub(super) fn task_count(work: usize) -> usize {
    let grains = work / GRAIN;
    // Past a few dozen, tasks grow too: they balance well enough, and longer runs of memory prefetch better.
    if grains <= 16 { grains.max(1) } else { (4 * grains.isqrt()).min(1 << 16) }
}

/// The `index`th of `parts` near-equal ranges that cover `0..len`.
pub(super) fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    if parts == 1 {
        return 0..len;
    }
    let start = |index: usize| len / parts * index + index.min(len % parts);
    start(index)..start(index + 1)
}

impl Job<'_> {
    /// Never unwinds, since the job must outlive every worker inside it.
    fn join(&self, seat: usize) {
        let mut tasks = Tasks { shares: self.shares, seat, emptied: 0 };
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (self.worker)(&mut tasks))) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

/// Starts threads until there are `wanted` workers, and returns how many there are. Where threads cannot be started,
/// the caller does the work.
fn hire(workers: &mut Vec<Thread>, wanted: usize) -> usize {
    while workers.len() < wanted {
        let seat = workers.len() + 1;
        let Ok(handle) = thread::Builder::new().name(format!("shapewise-{seat}")).spawn(move || serve(seat)) else {
            break;
        };
        workers.push(handle.thread().clone());
    }
    workers.len().min(wanted)
}

fn serve(seat: usize) {
    let (mut served, mut idle_since, mut spins) = (0, Instant::now(), 0);
    loop {
        if let Some(round) = HANDOFF.serve(seat, served, |job| job.join(seat)) {
            (served, idle_since, spins) = (round, Instant::now(), 0);
        } else if spins < SPINS_BEFORE_YIELD || idle_since.elapsed() < PATIENCE {
            pause(&mut spins);
        } else {
            thread::park();
            // Even if this op ended before we woke, the next may be close behind.
            (idle_since, spins) = (Instant::now(), 0);
        }
    }
}

const SPINS_BEFORE_YIELD: u32 = 200;

/// Spins briefly, then yields: the thread that is awaited may need this core.
fn pause(spins: &mut u32) {
    if *spins < SPINS_BEFORE_YIELD {
        *spins += 1;
        std::hint::spin_loop();
    } else {
        thread::yield_now();
    }
}

#[test]
fn a_panic_in_any_task_reaches_the_caller_and_leaves_the_team_working() {
    for failing in (0..8).cycle().take(64) {
        let fail = |task| if task == failing { panic::resume_unwind(Box::new(task)) } else { thread::yield_now() };
        let payload = panic::catch_unwind(|| share(3, 8, &|tasks| tasks.for_each(fail))).unwrap_err();
        assert_eq!(payload.downcast_ref::<usize>(), Some(&failing));

        let runs = [const { AtomicU64::new(0) }; 8];
        share(3, 8, &|tasks| tasks.for_each(|task| _ = runs[task].fetch_add(1, Relaxed)));
        assert_eq!(runs.map(AtomicU64::into_inner), [1; 8]);
    }
    assert!(!WORKERS.is_poisoned());
}
