//! Each rank's part of a batch.
use super::Group;
use crate::autodiff::Because;
use crate::device::{Backend, RandomState};
use crate::error::{Result, or_panic};
use crate::nn::{Batches, Samples};
use crate::tensor::example;
use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

impl Group {
    /// This rank's part of `len` items. Parts differ in length by at most one, and no part is longer than rank 0's.
    #[doc = example!("assert_eq!(shapewise::distributed::Group::init().unwrap().part(5), 0..5); // without `mpirun`")]
    pub fn part(&self, len: usize) -> Range<usize> {
        let start = |rank: usize| len / self.size() * rank + rank.min(len % self.size());
        start(self.rank())..start(self.rank() + 1)
    }
}

/// The shards that this rank has taken so far. Its optimizer and its iterators share this.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ShardState {
    /// The weight of this rank's gradients in the mean, or `None` if all ranks count equally.
    pub(super) weight: Option<f64>,
    /// The samples in the last batch, on all ranks together.
    pub(super) samples: usize,
    pub(super) batches: u64,
    /// Whether a batch was sharded since gradients were last averaged.
    pub(super) pending: bool,
    /// Whether such batches were divided in different proportions, so that no one weight fits their sum.
    pub(super) mixed: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Sharder {
    pub(super) group: Group,
    /// The model's device, and the CPU that holds tensors made without a device.
    pub(super) devices: [Backend; 2],
    pub(super) state: Rc<Cell<ShardState>>,
}

impl Sharder {
    /// Records a batch of `samples`, and returns this rank's rows of it.
    pub(super) fn take_rows(&self, samples: usize) -> Range<usize> {
        let (rows, last) = (self.group.part(samples), self.state.get());
        let ranks = self.group.size();
        let alike = samples == last.samples || (samples.is_multiple_of(ranks) && last.samples.is_multiple_of(ranks));
        let mixed = last.pending && (last.mixed || !alike);
        let weight = Some(rows.len() as f64);
        self.state.set(ShardState { weight, samples, batches: last.batches + 1, pending: true, mixed });
        // Until the step, each rank has random numbers of its own, or dropout would treat every shard alike.
        for device in self.devices.iter().filter(|_| self.group.rank() > 0) {
            let seed = (device.random_state().0 >> 64) as u64;
            device.set_random_state(RandomState::seeded(seed.wrapping_add(self.group.rank() as u64)));
        }
        rows
    }
}

/// This rank's part of each batch, from [`DataParallel::shards`](super::DataParallel::shards). A part may be empty.
pub struct Shards<X> {
    batches: Batches<X>,
    sharder: Sharder,
}

impl<X: Samples> Shards<X> {
    pub(super) fn new(sharder: Sharder, mut batches: Batches<X>) -> Result<Self> {
        let (op, group) = ("shards", &sharder.group);
        let manner = if batches.shuffle.is_some() { "shuffled" } else { "in order" };
        group.agree(op, &format!("samples {:?} in batches of {}, {manner}", batches.rest, batches.size), Ok(()))?;
        if let Some(shuffle) = &mut batches.shuffle {
            shuffle.order = group.copied(op, shuffle.order.array(Because::Discrete), 0)?.into();
        }
        Ok(Self { batches, sharder })
    }

    /// `next`, with an error in place of the panic.
    pub fn try_next(&mut self) -> Result<Option<X::Batch>> {
        self.batches.next_part(|samples| self.sharder.take_rows(samples))
    }
}

impl<X: Samples> Iterator for Shards<X> {
    type Item = X::Batch;

    #[track_caller]
    fn next(&mut self) -> Option<X::Batch> {
        or_panic(self.try_next())
    }

    /// A skipped batch is not sharded, so it counts toward no step.
    #[track_caller]
    fn nth(&mut self, skipped: usize) -> Option<X::Batch> {
        self.batches.advance(skipped);
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.batches.size_hint()
    }
}

impl<X: Samples> ExactSizeIterator for Shards<X> {}
