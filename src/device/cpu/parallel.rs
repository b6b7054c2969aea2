//! The CPU's threads, for kernels that are written in safe code, outside the devices.
use super::{Cpu, team};
use crate::device::{Backend, Device};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// Calls `work` on each of `tasks`, which start in order, with the threads of the host's `backend`.
pub(crate) fn in_parallel<Task>(
    backend: &Backend,
    tasks: impl ExactSizeIterator<Item = Task> + Send,
    work: &(dyn Fn(Task) + Sync),
) {
    let (count, tasks) = (tasks.len(), Mutex::new(tasks));
    let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next().expect("there are as many as turns");
    team::share(Cpu::of(backend).threads(), count, &|turns| turns.for_each(|_| work(next())));
}

/// Some neighbouring items of a batch, each as its number and its part of every output.
pub(crate) struct Items<'a, T, const N: usize> {
    numbers: Range<usize>,
    outputs: [&'a mut [T]; N],
    /// The elements of one item in each output.
    lens: [usize; N],
}

impl<'a, T, const N: usize> Items<'a, T, N> {
    fn split_off(&mut self, count: usize) -> Self {
        let first = self.numbers.start;
        self.numbers.start += count;
        let outputs =
            std::array::from_fn(|i| self.outputs[i].split_off_mut(..count * self.lens[i]).expect("it has them"));
        Self { numbers: first..first + count, outputs, lens: self.lens }
    }
}

impl<'a, T, const N: usize> Iterator for Items<'a, T, N> {
    type Item = (usize, [&'a mut [T]; N]);

    fn next(&mut self) -> Option<Self::Item> {
        let Self { numbers, outputs, .. } = (!self.numbers.is_empty()).then(|| self.split_off(1))?;
        Some((numbers.start, outputs))
    }
}

/// Divides `count` items among the threads. Each has an equal part of every output, and takes about as long as `cost`
/// elementwise additions.
pub(crate) fn fill_in_parallel<T: Send, const N: usize>(
    backend: &Backend,
    count: usize,
    cost: usize,
    outputs: [&mut [T]; N],
    work: &(dyn Fn(Items<T, N>) + Sync),
) {
    let lens = outputs.each_ref().map(|out| out.len() / count.max(1));
    let mut all = Items { numbers: 0..count, outputs, lens };
    let tasks = team::task_count(count.saturating_mul(cost)).min(count);
    in_parallel(backend, (0..tasks).map(|task| all.split_off(team::part(count, tasks, task).len())), work);
}
