//! Records the mutable state that a closure reads, so that `checkpoint` can run it again with the same result and no
//! side effects.
//!
//! Whatever reads state that may differ later (a random generator, a buffer) reads it through [`observe`]. A journal
//! belongs to the thread that runs the closure, so a replay neither sees nor disturbs the work of other threads.
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

type Entry = Arc<dyn Any + Send + Sync>;

/// What one run of a closure observed, in order.
pub(crate) struct Journal {
    entries: Arc<[Entry]>,
    /// Whether another thread had a [side effect](count_effect) during the run. The closure may have started that
    /// thread, and then the journal lacks part of what it read.
    pub(crate) may_be_incomplete: bool,
}

enum Frame {
    Recording { entries: Vec<Entry> },
    Replaying { entries: Arc<[Entry]>, read: usize, diverged: bool },
}

thread_local! {
    /// The closures that this thread is inside, outermost first.
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
    /// The length of `FRAMES`. Having no destructor, it is quicker to reach, and is there while a thread ends.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static OWN_EFFECTS: Cell<u64> = const { Cell::new(0) };
    static OWN_DRAWS: Cell<u64> = const { Cell::new(0) };
    static OWN_SEEDINGS: Cell<u64> = const { Cell::new(0) };
}

static ALL_EFFECTS: AtomicU64 = AtomicU64::new(0);

/// Notes that this thread did something which a second run would not repeat, such as drawing a random number.
pub(crate) fn count_effect() {
    ALL_EFFECTS.fetch_add(1, Relaxed);
    OWN_EFFECTS.set(OWN_EFFECTS.get() + 1);
}

/// Notes that this thread used a device's random generator.
pub(crate) fn count_draw() {
    OWN_DRAWS.set(OWN_DRAWS.get() + 1);
}

pub(crate) fn own_draws() -> u64 {
    OWN_DRAWS.get()
}

/// Runs `draw` without [counting](count_draw) it, for random numbers that are treated as constants.
pub(crate) fn without_counting_draws<R>(draw: impl FnOnce() -> R) -> R {
    let (before, drawn) = (own_draws(), draw());
    OWN_DRAWS.set(before);
    drawn
}

/// Notes that this thread made a device from a seed, which restarts the thread's generator too.
pub(crate) fn count_seeding() {
    OWN_SEEDINGS.set(own_seedings() + 1);
}

pub(crate) fn own_seedings() -> u64 {
    OWN_SEEDINGS.get()
}

/// Whether this thread is inside a closure that is being recorded or replayed.
#[inline]
pub(crate) fn is_open() -> bool {
    DEPTH.get() > 0
}

fn effects_of_other_threads() -> u64 {
    ALL_EFFECTS.load(Relaxed) - OWN_EFFECTS.get()
}

/// Runs `f`, and notes what it observes.
pub(crate) fn record<R>(f: impl FnOnce() -> R) -> (R, Journal) {
    let before = effects_of_other_threads();
    let (result, frame) = inside(Frame::Recording { entries: Vec::new() }, f);
    let Frame::Recording { entries } = frame else { unreachable!("it is the frame that was entered") };
    (result, Journal { entries: entries.into(), may_be_incomplete: effects_of_other_threads() != before })
}

impl Journal {
    /// Runs `f`, which observes what the first run did. `None` if it asked for something else.
    pub(crate) fn replay<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        let (result, frame) = inside(Frame::Replaying { entries: self.entries.clone(), read: 0, diverged: false }, f);
        let Frame::Replaying { read, diverged, .. } = frame else { unreachable!("it is the frame that was entered") };
        // A closure that fills a cache in its first run may read nothing in its second.
        (!diverged && (read == 0 || read == self.entries.len())).then_some(result)
    }
}

fn inside<R>(frame: Frame, f: impl FnOnce() -> R) -> (R, Frame) {
    /// Pops the frame even if `f` panics.
    struct Leave(usize);
    impl Drop for Leave {
        fn drop(&mut self) {
            drop(FRAMES.with_borrow_mut(|frames| frames.split_off(self.0)));
            DEPTH.set(self.0);
        }
    }
    let _leave = Leave(DEPTH.replace(DEPTH.get() + 1));
    FRAMES.with_borrow_mut(|frames| frames.push(frame));
    let result = f();
    (result, FRAMES.with_borrow_mut(Vec::pop).expect("the frame was pushed"))
}

/// The result of `look`. In a replay it is the result that `look` had in the first run, and `look` is not called.
#[inline]
pub(crate) fn observe<X: Any + Clone + Send + Sync>(look: impl FnOnce() -> X) -> X {
    if DEPTH.get() == 0 {
        return look();
    }
    let seen = recall().unwrap_or_else(look);
    note(&(Arc::new(seen.clone()) as Entry));
    seen
}

/// The next entry of the innermost replay.
fn recall<X: Any + Clone>() -> Option<X> {
    FRAMES.with_borrow_mut(|frames| {
        frames.iter_mut().rev().find_map(|frame| {
            let Frame::Replaying { entries, read, diverged } = frame else { return None };
            let seen = entries.get(*read).and_then(|entry| entry.downcast_ref::<X>()).cloned();
            *read += 1;
            *diverged |= seen.is_none();
            Some(seen)
        })?
    })
}

/// Adds `entry` to each recording inside the innermost replay. Outer recordings do not need it, since replaying them
/// runs that replay again.
fn note(entry: &Entry) {
    FRAMES.with_borrow_mut(|frames| {
        for frame in frames.iter_mut().rev() {
            let Frame::Recording { entries } = frame else { break };
            entries.push(entry.clone());
        }
    });
}

/// Whether this thread is running a closure for the second time, whose writes have happened already.
pub(crate) fn is_replaying() -> bool {
    DEPTH.get() > 0 && FRAMES.with_borrow(|frames| frames.iter().any(|frame| matches!(frame, Frame::Replaying { .. })))
}
