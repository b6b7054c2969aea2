//! Small additions to long-lived totals.
use shapewise::nn::*;
use shapewise::optim::{Adam, LossScaler, Sgd, Snapshot};
use shapewise::prelude::*;

fn one<E: Float>() -> (Param<Rank0, E>,) {
    (Param::from(Cpu::default().tensor(1.0f32).to_dtype::<E>()),)
}

fn value<E: Float>((w,): &(Param<Rank0, E>,)) -> f64 {
    w.tensor().to_dtype::<f64>().item()
}

fn descend<E: Float>(w: &mut (Param<Rank0, E>,), optimizer: &mut impl Optimizer, steps: usize) {
    for _ in 0..steps {
        let gradients = w.grad(|(w,)| w.tensor());
        optimizer.step(w, &gradients);
    }
}

#[test]
fn small_steps_move_a_half_precision_weight() {
    fn check<E: Float>(mut optimizer: impl Optimizer, steps: usize) {
        let mut w = one::<E>();
        descend(&mut w, &mut optimizer, steps);
        assert_eq!(value(&w), 0.75, "{}", E::KIND);
    }
    check::<bf16>(Adam::new(1e-3), 250);
    check::<bf16>(Sgd::new(1e-3), 250);
    check::<f16>(Adam::new(1e-4), 2_500);
    check::<f16>(Sgd::new(1e-4).momentum(1e-9), 2_500);
}

#[test]
fn a_half_precision_run_resumes_exactly_and_obeys_a_set() {
    let (dev, mut unbroken, mut adam) = (Cpu::default(), one::<bf16>(), Adam::new(1e-3));
    descend(&mut unbroken, &mut adam, 1);
    let (mut resumed, mut again) = (one::<bf16>(), Adam::new(1e-3));
    Snapshot::of(&dev, &unbroken, &adam).unwrap().restore(&dev, &mut resumed, &mut again).unwrap();
    for _ in 0..20 {
        descend(&mut unbroken, &mut adam, 1);
        descend(&mut resumed, &mut again, 1);
        assert_eq!(value(&resumed), value(&unbroken));
    }
    resumed.0.set(&dev.tensor(bf16::from_f32(8.0))).unwrap();
    descend(&mut resumed, &mut again, 1);
    assert_eq!(value(&resumed), 8.0);
}

#[test]
fn a_small_decay_shrinks_the_weights() {
    let mean_after = |decay| {
        let dev = Cpu::seeded(5);
        let mut w = Param::from(dev.ones_of::<_, f32>((4096,)) * 1.5);
        let mut adamw = Adam::adamw(1e-4).weight_decay(decay);
        for _ in 0..1_000 {
            let gradients = w.grad(|w| w.tensor().dot(&dev.normal_of::<_, f32>((4096,))));
            adamw.step(&mut w, &gradients);
        }
        w.tensor().to_dtype::<f64>().mean().item()
    };
    let shrinkage = mean_after(0.0) - mean_after(2e-4);
    assert!((shrinkage / 3e-5 - 1.0).abs() < 0.01, "{shrinkage}");
}

#[test]
fn accumulated_gradients_lose_no_small_terms() {
    fn total<E: Float>(passes: usize) -> f64 {
        let (w, mut total) = (one::<E>(), Gradients::default());
        let gradients = w.grad(|(w,)| w.tensor().to_dtype::<f64>() * 0.1);
        (0..passes).for_each(|_| total.accumulate(gradients.clone()));
        w.0.gradient(&total).unwrap().to_dtype::<f64>().item()
    }
    assert_eq!((total::<bf16>(1_000), total::<f16>(1_000)), (100.0, 100.0));
    assert!((total::<f32>(100_000) - 10_000.0).abs() < 0.01);
}

#[test]
fn undoing_a_loss_scale_keeps_a_half_precision_gradient() {
    let (mut w, mut scaler) = (one::<f16>(), LossScaler::default());
    let gradients = w.grad(|(w,)| scaler.scale(&(w.tensor().to_dtype::<f32>() * 2f64.powi(-30))));
    assert!(scaler.step(&mut Sgd::new(2f64.powi(29)), &mut w, gradients));
    assert_eq!(value(&w), 0.5);
}

#[test]
fn a_half_precision_running_mean_reaches_its_target() {
    let dev = Cpu::default();
    let (mut norm, x) = (BatchNorm::<_, bf16>::typed(&dev, 1), dev.tensor([[8.0f32], [12.0]]).to_dtype::<bf16>());
    norm.momentum = 0.01;
    (0..1_000).for_each(|_| drop(norm.forward(&x)));
    let statistics = [&norm.running_mean, &norm.running_var].map(|buffer| buffer.tensor().to_vec()[0].to_f32());
    assert_eq!(statistics, [10.0, 8.0]);
}

#[test]
fn a_running_mean_with_a_small_momentum_does_not_stall() {
    let dev = Cpu::default();
    let (mut norm, x) = (BatchNorm::new(&dev, Const::<1>), dev.tensor([[1.0005f32], [1.0005]]));
    norm.running_mean.set(&dev.tensor([1.0])).unwrap();
    norm.momentum = 1e-4;
    (0..1_000).for_each(|_| drop(norm.forward(&x)));
    let expected = 1.0 + (f64::from(1.0005f32) - 1.0) * (1.0 - 0.9999f64.powi(1_000));
    assert_eq!(norm.running_mean.tensor().to_vec(), [expected as f32]);
}

#[test]
fn a_batch_that_overflows_leaves_the_statistics_alone() {
    let dev = Cpu::default();
    let batch = |odd: f32| dev.tensor([[1.0, 2.0], [3.0, odd]]);
    for odd in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 3e38] {
        let norm = BatchNorm::new(&dev, Const::<2>);
        drop(norm.forward(batch(4.0)));
        let before = crate::values(&norm);
        drop((norm.forward(batch(odd)), norm.forward(batch(odd).to_dtype::<f16>())));
        assert_eq!(crate::values(&norm), before, "{odd}");
    }
}

#[test]
fn a_half_precision_running_variance_stays_finite() {
    let dev = Cpu::default();
    let norm = BatchNorm::<_, f16>::typed(&dev, 1);
    drop(norm.forward(dev.tensor([[-6e4f32], [6e4]]).to_dtype::<f16>()));
    assert_eq!(norm.running_var.tensor().to_vec(), [f16::MAX]);
}

#[test]
fn small_updates_move_an_average() {
    fn check<E: Float>(target: f64, decay: f64, updates: i32) {
        let (mut average, mut model) = (MovingAverage::new(&one::<E>(), decay), one::<E>());
        model.0.set(&Cpu::default().tensor(target).to_dtype()).unwrap();
        (0..updates).for_each(|_| average.update(&model));
        let exact = value(&model) + (1.0 - value(&model)) * decay.powi(updates);
        assert_eq!(value(&average.model), Cpu::default().tensor(exact).to_dtype::<E>().to_dtype::<f64>().item());
    }
    check::<f32>(1.0005, 0.9999, 50_000);
    check::<f16>(1.001, 0.99995, 20_000);
}

#[test]
fn an_average_obeys_a_set_and_keeps_an_infinite_weight() {
    let (dev, mut model) = (Cpu::default(), one::<f32>());
    let mut average = MovingAverage::new(&model, 0.999);
    for next in [2.0, f32::NEG_INFINITY] {
        model.0.set(&dev.tensor(next)).unwrap();
        average.update(&model);
        average.model.0.set(&dev.tensor(next)).unwrap();
        average.update(&model);
        assert_eq!(value(&average.model), f64::from(next));
    }
}
