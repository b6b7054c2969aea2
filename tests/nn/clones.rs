//! A gradient belongs to the values at which it was computed.
use crate::{assert_refused, gradient, plain, read, scalar, values};
use shapewise::nn::*;
use shapewise::optim::Sgd;
use shapewise::prelude::*;

fn set(param: &mut Param<Rank0>, value: f32) {
    param.set(&Cpu::default().tensor(value)).unwrap();
}

#[test]
fn clones_whose_values_part_have_a_gradient_each() {
    let a = scalar(3.0);
    let mut b = a.clone();
    set(&mut b, 10.0);
    let gradients = (read(&a) * read(&b)).backward();
    assert_eq!((gradient(&a, &gradients), gradient(&b, &gradients), plain(&a).item()), (Some(10.0), Some(3.0), 3.0));
    assert_eq!(gradient(&b, &read(&a).square().backward()), None);
}

#[test]
fn a_stale_clone_cannot_steer_the_model() {
    let (mut model, mut sgd) = ((scalar(1.0), scalar(1.0)), Sgd::new(0.25));
    let stale = model.0.clone();
    let mut step = |model: &mut (Param<Rank0>, Param<Rank0>)| {
        let gradients = (read(&stale).square() + read(&model.1)).backward();
        sgd.try_step(model, &gradients)
    };
    step(&mut model).unwrap();
    let before = values(&model);
    assert_refused(step(&mut model), &["\"0\"", "clone", "fork"]);
    assert_eq!(values(&model), before);
}

#[test]
fn a_snapshot_used_beside_the_model_adds_nothing_to_its_gradient() {
    let (mut w, mut sgd) = (scalar(1.0), Sgd::new(0.25));
    let teacher = w.clone();
    let gradients = w.grad(|w| plain(w).square());
    sgd.step(&mut w, &gradients);
    let gradients = (read(&w) * read(&teacher)).backward();
    assert_eq!((gradient(&w, &gradients), gradient(&teacher, &gradients)), (Some(1.0), Some(0.5)));
}

#[test]
fn gradients_outlive_the_steps_and_sets_of_their_parameter() {
    let (mut w, mut sgd) = (scalar(1.0), Sgd::new(0.25));
    let (mut early_clone, gradients) = (w.clone(), w.grad(|w| plain(w).square()));
    sgd.step(&mut w, &gradients);
    sgd.step(&mut w, &gradients);
    assert_eq!((plain(&w).item(), gradient(&w, &gradients), gradients.by_name(&w).len()), (0.0, Some(2.0), 1));
    set(&mut w, 7.0);
    sgd.step(&mut w, &gradients);
    sgd.step(&mut early_clone, &gradients);
    assert_eq!(
        (plain(&w).item(), plain(&early_clone).item(), gradient(&early_clone, &gradients)),
        (6.5, 0.5, Some(2.0))
    );

    let gradients = w.grad(plain);
    let mut late_clone = w.clone();
    set(&mut late_clone, 10.0);
    assert_eq!(gradient(&late_clone, &gradients), None);
}

#[test]
fn a_total_follows_its_parameter_across_steps() {
    let (mut w, mut sgd, mut total) = (scalar(8.0), Sgd::new(0.25), Gradients::default());
    for _ in 0..4 {
        let gradients = w.grad(|w| plain(w).square());
        sgd.step(&mut w, &gradients);
        total.accumulate(gradients);
    }
    assert_eq!((gradient(&w, &total), format!("{total:?}")), (Some(30.0), "Gradients { shapes: [[]] }".into()));
}

#[test]
fn tied_holders_that_get_the_same_values_one_by_one_stay_tied() {
    let w = scalar(1.0);
    let mut model = (w.clone(), w);
    set(&mut model.0, 1.0);
    assert_eq!(model.parameter_count(), 1);
    set(&mut model.0, 2.0);
    assert_eq!(model.parameter_count(), 2);
    set(&mut model.1, 2.0);
    assert_eq!(model.parameter_count(), 1);

    let gradients = model.grad(|(a, b)| plain(a) + plain(b) * 2.0);
    Sgd::new(1.0).step(&mut model.0, &gradients);
    Sgd::new(1.0).step(&mut model.1, &gradients);
    assert_eq!(values(&model), [("0".into(), vec![-1.0])]);
}

#[test]
fn a_clone_of_a_model_is_a_snapshot_of_its_buffers_too() {
    let (dev, mut sgd) = (Cpu::default(), Sgd::new(1.0));
    let mut norm = BatchNorm::new(&dev, 1);
    let (snapshot, before) = (norm.clone(), values(&norm));
    let gradients = norm.grad(|norm| norm.forward(dev.tensor([[8.0f32], [12.0]])).sum());
    sgd.step(&mut norm, &gradients);
    assert!(values(&snapshot) == before && values(&norm) != before);
}
