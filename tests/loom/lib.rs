//! The thread team's handoff, under every order of events that the memory model allows, up to three preemptions.
#![cfg(test)]
#[path = "../../src/device/cpu/team/handoff.rs"]
mod handoff;

use handoff::{Handoff, Share};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicPtr, AtomicU64};
use loom::thread;

/// loom fails the test if two accesses to a cell, one of them a write, are not ordered.
struct Job {
    tasks: Share,
    /// The caller writes it before the offer, and again afterwards in place of freeing the job.
    alive: UnsafeCell<bool>,
    runs: [UnsafeCell<u32>; 2],
}

// SAFETY: that the cells are used in order is what loom checks.
unsafe impl Sync for Job {}

impl Job {
    fn work(&self, from_start: bool) {
        // SAFETY: loom panics before an access that would race.
        assert!(self.alive.with(|alive| unsafe { *alive }));
        while let Some(task) = self.tasks.take(from_start) {
            // SAFETY: as above.
            self.runs[task].with_mut(|runs| unsafe { *runs += 1 });
        }
    }
}

/// A caller offers a job for each of `seats`, while each of `workers` looks for one as many times.
fn check(workers: usize, seats: &'static [usize]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        // SAFETY: the state is 0.
        let handoff = Arc::new(unsafe { Handoff::<Job>::new(AtomicU64::new(0), AtomicPtr::default()) });
        let spawn = |seat: usize| {
            let handoff = handoff.clone();
            thread::spawn(move || {
                seats.iter().fold(0, |served, _| match handoff.serve(seat, served, |job| job.work(false)) {
                    Some(round) => {
                        assert!(round > served && seat < seats[round as usize - 1]);
                        round
                    }
                    None => served,
                })
            })
        };
        let threads: Vec<_> = (1..=workers).map(spawn).collect();
        let new_job = |_| Job { tasks: Share::new(0..2), alive: UnsafeCell::new(false), runs: Default::default() };
        let jobs: Vec<_> = seats.iter().map(new_job).collect();
        for (job, &seats) in jobs.iter().zip(seats) {
            assert!(seats <= Handoff::<Job>::MAX_SEATS);
            // SAFETY: the job outlives the workers, and this is the only caller. For the cells, see `Job::work`.
            unsafe {
                job.alive.with_mut(|alive| *alive = true);
                handoff.offer(job, seats, || job.work(true), thread::yield_now);
                job.alive.with_mut(|alive| *alive = false);
                assert_eq!(job.runs.each_ref().map(|runs| runs.with(|runs| *runs)), [1, 1]);
            }
        }
        threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
    });
}

#[test]
fn a_worker_touches_each_of_two_jobs_only_while_it_is_offered() {
    check(1, &[2, 2]);
}

#[test]
fn two_workers_and_the_caller_run_each_task_once() {
    check(2, &[3]);
}

#[test]
fn a_worker_with_no_seat_stays_out() {
    check(1, &[2, 1]);
}
