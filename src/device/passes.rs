//! Shuffled passes over a data set (epochs), and how a resumed run recovers the order of the pass that it stopped in.
//!
//! A snapshot is given only the device, so each pass lists itself with its generator, and with its thread in case the
//! samples are on another device. Restoring a snapshot leaves its passes in those lists, where the next pass over as
//! many samples finds them.
use super::generator::Stream;
use super::{Backend, RandomState};
use crate::error::Result;
use crate::fallible;
use crate::sync::lock;
use rand::seq::SliceRandom;
use std::sync::{Arc, Mutex, Weak};

/// The passes that have ended are kept up to this many, since a snapshot may come after the loop.
const MAX_ENDED: usize = 16;

/// The random state that a snapshot saves, so that a run can resume.
pub(crate) struct Randomness {
    pub(crate) device: RandomState,
    pub(crate) thread: RandomState,
    pub(crate) passes: Vec<Progress>,
}

/// How far a pass has come.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    /// The number of samples.
    pub(crate) len: usize,
    /// The generator's state before it drew the order.
    pub(crate) order: RandomState,
    /// The samples that have been given out or skipped.
    pub(crate) taken: usize,
    /// Whether its iterator exists and has batches left.
    pub(crate) is_running: bool,
    /// The seed and the state of the samples' device, if that is not the snapshot's.
    pub(crate) other_device: Option<(Option<u64>, RandomState)>,
}

enum Record {
    /// A pass of this run, and the stream that it drew from.
    Own(Progress, Weak<Stream>),
    /// A pass from a snapshot.
    Restored(Progress),
    /// A restored pass that a new one has taken over.
    Claimed,
}

type SharedRecord = Arc<Mutex<Record>>;

/// The passes of one stream, oldest first.
#[derive(Default)]
pub(super) struct Passes {
    records: Vec<SharedRecord>,
    was_restored: bool,
    /// The states before and after the draws of orders that may yet be replaced by restored ones.
    provisional: Option<[RandomState; 2]>,
}

impl Passes {
    fn add(&mut self, record: &SharedRecord) {
        if !self.records.iter().any(|listed| Arc::ptr_eq(listed, record)) {
            self.records.push(record.clone());
        }
    }

    /// Before a new pass over `len` samples, forgets the finished passes of that length, and any beyond [`MAX_ENDED`].
    fn make_way_for(&mut self, len: usize) {
        let mut surplus = self.records.len().saturating_sub(MAX_ENDED);
        self.records.retain(|record| match &*lock(record) {
            Record::Own(pass, _) if !pass.is_running && (pass.len == len || surplus > 0) => {
                surplus = surplus.saturating_sub(1);
                false
            }
            record => !matches!(record, Record::Claimed),
        });
    }
}

impl Backend {
    /// The state of its generator and of the calling thread's, with their passes. Looking changes neither.
    pub(crate) fn randomness(&self) -> Randomness {
        let (streams, mut all) = ([Stream::of_thread(), self.stream()], Passes::default());
        streams.iter().for_each(|stream| lock(&stream.passes).records.iter().for_each(|record| all.add(record)));
        let progress = |record: &SharedRecord| {
            let (pass, stream) = match &*lock(record) {
                Record::Own(pass, stream) => (*pass, stream.upgrade()?),
                Record::Restored(pass) => return Some(*pass),
                Record::Claimed => return None,
            };
            let is_other = !streams.iter().any(|saved| Arc::ptr_eq(saved, &stream));
            Some(Progress { other_device: is_other.then(|| (stream.seed(), stream.peek())), ..pass })
        };
        let passes = all.records.iter().filter_map(progress).collect();
        Randomness { thread: streams[0].peek(), device: streams[1].peek(), passes }
    }

    /// Puts back what [`randomness`](Self::randomness) gave.
    pub(crate) fn restore_randomness(&self, saved: Randomness) {
        let records: Vec<_> = saved.passes.into_iter().map(|pass| Arc::new(Record::Restored(pass).into())).collect();
        for (stream, state) in [(Stream::of_thread(), saved.thread), (self.stream(), saved.device)] {
            stream.set(state);
            *lock(&stream.passes) = Passes { records: records.clone(), was_restored: true, provisional: None };
        }
    }
}

/// Takes the oldest restored pass over `len` samples that drew from a stream like this one.
fn claim(stream: &Arc<Stream>, len: usize) -> Option<Progress> {
    let was_restored = lock(&stream.passes).was_restored;
    let list = if was_restored { stream.clone() } else { Stream::of_thread() };
    let (records, seed) = (lock(&list.passes).records.clone(), stream.seed());
    let fits = |pass: &Progress| {
        pass.len == len && pass.other_device.map_or(was_restored, |(its_seed, _)| !was_restored && its_seed == seed)
    };
    let pass = records.iter().find_map(|record| {
        let mut record = lock(record);
        let Record::Restored(pass) = *record else { return None };
        fits(&pass).then(|| *record = Record::Claimed).map(|()| pass)
    })?;
    if let Some((_, state)) = pass.other_device {
        // The snapshot was not given this device, so it is restored here, along with its other passes.
        stream.set(state);
        let mut own = Passes { was_restored: true, ..Passes::default() };
        for record in &records {
            let mut locked = lock(record);
            if let Record::Restored(other) = *locked
                && other.other_device == pass.other_device
            {
                *locked = Record::Claimed;
                own.records.push(Arc::new(Record::Restored(Progress { other_device: None, ..other }).into()));
            }
        }
        *lock(&stream.passes) = own;
    }
    Some(pass)
}

/// One pass over samples in a random order.
pub(crate) struct Pass {
    stream: Arc<Stream>,
    record: SharedRecord,
    progress: Progress,
    /// The samples that it gives out in all.
    end: usize,
    start: Start,
}

/// Whether a new pass continues one from a snapshot. That may not be known until its first batch.
enum Start {
    /// A snapshot may still be restored before it.
    Unclaimed,
    /// The run stopped after this pass had ended or been dropped. The pass resumes only if the program skips ahead to
    /// where it stopped.
    After(Progress),
    Decided,
}

impl Pass {
    /// Starts a pass that gives out `end` of `len` samples, and returns their order.
    pub(crate) fn begin(op: &'static str, backend: &Backend, len: usize, end: usize) -> Result<(Self, Vec<i64>)> {
        let (stream, mut positions) = (backend.stream(), fallible::collect(op, len, 0..len as i64)?);
        let (order, start) = match claim(&stream, len) {
            Some(stopped) if stopped.is_running => {
                positions.shuffle(&mut stopped.order.generator());
                (stopped.order, Start::Decided)
            }
            stopped => {
                let [before, after] = backend.with_generator(|generator| {
                    let before = generator.state();
                    positions.shuffle(generator);
                    [before, generator.state()].map(RandomState)
                });
                let provisional = &mut lock(&stream.passes).provisional;
                let first = provisional.filter(|[_, last]| *last == before).map_or(before, |[first, _]| first);
                *provisional = stopped.map(|_| [first, after]);
                (before, stopped.map_or(Start::Unclaimed, Start::After))
            }
        };
        let progress = Progress { len, order, taken: 0, is_running: end > 0, other_device: None };
        let pass = Self { stream, record: Arc::new(Record::Claimed.into()), progress, end, start };
        [&pass.stream, &Stream::of_thread()].iter().for_each(|stream| lock(&stream.passes).make_way_for(len));
        pass.publish();
        Ok((pass, positions))
    }

    /// Notes that a batch of `size` is given out from place `at` of the order. If this shows that the program goes on
    /// with a restored pass, it returns that order, which replaces the one from [`begin`](Self::begin).
    pub(crate) fn advance_to(&mut self, op: &'static str, at: usize, size: usize) -> Result<Option<Vec<i64>>> {
        let stopped = match std::mem::replace(&mut self.start, Start::Decided) {
            Start::Unclaimed => claim(&self.stream, self.progress.len),
            Start::After(stopped) => Some(stopped),
            Start::Decided => None,
        };
        // A loop that ends with `break` may have fetched one batch that it did not use.
        let after = at.saturating_add(size);
        let resumed = stopped.filter(|stopped| stopped.is_running || (at > 0 && after >= stopped.taken));
        let mut positions = None;
        if let Some(Progress { len, order, .. }) = resumed {
            positions.insert(fallible::collect(op, len, 0..len as i64)?).shuffle(&mut order.generator());
            self.progress.order = order;
            let provisional = lock(&self.stream.passes).provisional.take();
            if let Some([before, _]) = provisional.filter(|[_, after]| *after == self.stream.peek()) {
                self.stream.set(before);
            }
        }
        (self.progress.taken, self.progress.is_running) = (after.min(self.end), after < self.end);
        self.publish();
        Ok(positions)
    }

    /// A seed or a restore empties the lists, so a pass that goes on adds itself again.
    fn publish(&self) {
        self.write_record();
        [&self.stream, &Stream::of_thread()].iter().for_each(|stream| lock(&stream.passes).add(&self.record));
    }

    fn write_record(&self) {
        *lock(&self.record) = Record::Own(self.progress, Arc::downgrade(&self.stream));
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.progress.is_running = false;
        self.write_record();
    }
}
