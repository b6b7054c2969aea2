//! Layers with side effects, under `checkpoint` and under threads.
use crate::{assert_refused, gradient, plain, scalar};
use shapewise::nn::*;
use shapewise::prelude::*;
use shapewise::testing::assert_close;
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

type Batch = Tensor<Rank2<2, 1>, f32, Cpu, Traced>;

fn batch() -> Batch {
    Cpu::default().tensor([[8.0f32], [12.0]]).traced()
}

fn count(norm: &BatchNorm<usize>) -> i64 {
    norm.state().unwrap().get::<Rank0, i64>("num_batches_tracked").unwrap().item()
}

#[test]
fn a_batch_is_counted_once_however_the_layer_gets_into_the_closure() {
    type Run = fn(&Arc<BatchNorm<usize>>) -> Batch;
    let cases: [(&str, Run); 3] = [
        ("in an Arc", |norm| {
            checkpoint(&batch(), {
                let norm = Arc::clone(norm);
                move |x| norm.forward(x)
            })
        }),
        ("shared", |norm| {
            checkpoint(&batch(), {
                let norm = BatchNorm::share(norm);
                move |x| norm.forward(x)
            })
        }),
        ("shared twice", |norm| {
            let outer = BatchNorm::share(norm);
            checkpoint(&batch(), move |x| {
                checkpoint(&x, {
                    let inner = outer.share();
                    move |x| inner.forward(x)
                })
            })
        }),
    ];
    for (case, run) in cases {
        let norm = Arc::new(BatchNorm::new(&Cpu::default(), 1));
        let loss = run(&norm).sum();
        let _twice = (loss.backward(), loss.backward_traced());
        assert_eq!((norm.running_mean.tensor().to_vec(), count(&norm)), (vec![1.0], 1), "{case}");
        assert!((norm.running_var.tensor().to_vec()[0] - 1.7).abs() < 1e-6, "{case}");
    }
}

#[test]
fn a_clone_in_a_checkpoint_is_told_to_share() {
    let (w, x) = (scalar(3.0), Cpu::default().tensor(2.0f32));
    let by_clone = w.try_grad(|w| {
        let w = w.clone();
        checkpoint(&x, move |x| x * plain(&w))
    });
    assert_refused(by_clone, &["clone", "share()"]);

    let norm = BatchNorm::new(&Cpu::default(), 1);
    let clone = norm.clone();
    let _ = checkpoint(&batch(), move |x| {
        assert_refused(clone.try_forward(&x), &["clone of a buffer", "share()"]);
        x
    });
    assert_eq!(count(&norm), 0);
}

#[test]
fn a_fork_in_a_checkpoint_leaves_the_original_alone() {
    let norm = BatchNorm::new(&Cpu::default(), 1);
    let fork = norm.fork();
    let _ = checkpoint(&batch(), move |x| fork.forward(x));
    assert_eq!(count(&norm), 0);
}

#[test]
fn the_second_run_reads_a_buffer_as_the_first_did() {
    let dev = Cpu::default();
    let (factor, x) = (Arc::new(Buffer::from(dev.tensor(3.0f32))), dev.tensor(1.0f32).traced());
    let held = factor.clone();
    let y = checkpoint(&x, move |x| {
        held.set(&(held.tensor() * 2.0)).unwrap();
        x * held.tensor()
    });
    factor.set(&(factor.tensor() + 1.0)).unwrap();
    assert_eq!((y.backward().get(&x).item(), factor.tensor().item()), (6.0, 7.0));
}

#[test]
fn a_replay_and_another_thread_that_draws_do_not_disturb_each_other() {
    let (dev, done) = (Cpu::seeded(1), AtomicBool::new(false));
    let x = dev.ones::<Rank1<64>, f32>().traced();
    thread::scope(|scope| {
        let drawer = scope.spawn(|| {
            let mut seen = HashSet::new();
            while !done.load(Relaxed) {
                assert!(seen.insert(dev.uniform::<Rank1<2>, f64>().array().map(f64::to_bits)), "a draw was repeated");
            }
        });
        let is_right = |_: &i32| {
            let y = checkpoint(&x, |x| Dropout::new(0.5).forward(x));
            y.sum().try_backward().is_ok_and(|gradients| gradients.get(&x) == y.detach())
        };
        let right = (0..300).filter(is_right).count();
        done.store(true, Relaxed);
        drawer.join().unwrap();
        assert_eq!(right, 300);
    });
}

#[test]
fn a_panic_in_either_run_leaves_the_generator_and_the_layers_working() {
    let dev = Cpu::seeded(1);
    let (norm, armed) = (Arc::new(BatchNorm::new(&dev, 1)), Arc::new(AtomicBool::new(false)));
    let (x, held, trap) = (dev.tensor([[8.0f32], [12.0]]).traced(), norm.clone(), armed.clone());
    let block = move |x: Batch| {
        let y = Dropout::new(0.5).forward(held.forward(x));
        assert!(!trap.load(Relaxed), "armed");
        y
    };
    let loss = checkpoint(&x, block.clone()).sum();
    let _later_draw = dev.uniform::<Rank0, f32>();
    let before = dev.random_state();
    armed.store(true, Relaxed);
    assert!(catch_unwind(AssertUnwindSafe(|| loss.backward())).is_err());
    assert_eq!((dev.random_state(), count(&norm)), (before, 1));
    assert!(catch_unwind(AssertUnwindSafe(|| checkpoint(&x, block))).is_err());
    let _ = norm.forward(&x);
    assert!(dev.random_state() != before && count(&norm) == 3);
}

#[test]
fn a_closure_that_draws_on_another_thread_is_right_or_refused() {
    fn elsewhere<R: Send>(work: impl FnOnce() -> R + Send) -> R {
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    let x = Cpu::seeded(1).ones::<Rank1<64>, f32>().traced();
    let y = checkpoint(&x, |x| elsewhere(|| Dropout::new(0.5).forward(x)));
    assert_close!(y.sum().backward().get(&x), y.detach());
    let y = checkpoint(&x, |x| &x * elsewhere(|| x.device().uniform::<Rank1<64>, f32>()));
    assert_refused(y.sum().try_backward(), &["checkpoint", "something else"]);
}

#[test]
fn a_checkpoint_of_untraced_inputs_is_differentiated_by_the_model() {
    let (w, x) = (scalar(3.0), Cpu::default().tensor(2.0f32));
    let gradients = w.grad(|w| {
        let w = w.share();
        checkpoint(&x, move |x| (x * plain(&w)).square())
    });
    assert_eq!(gradient(&w, &gradients), Some(24.0));
}

#[test]
fn a_layer_shared_by_threads_counts_every_batch() {
    let (norm, x) = (BatchNorm::new(&Cpu::default(), 1), batch().detach());
    let work = || (0..5_000).for_each(|_| drop(norm.forward(&x)));
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(count(&norm), 20_000);
}
