//! `clone` is a snapshot, `share` ties and `fork` separates.
use crate::{assert_refused, gradient, plain, scalar, values};
use shapewise::nn::*;
use shapewise::optim::Sgd;
use shapewise::prelude::*;

fn set(param: &mut Param<Rank0>, value: f32) {
    param.set(&Cpu::default().tensor(value)).unwrap();
}

#[test]
fn a_teacher_is_never_trained_with_its_student() {
    type Copier = fn(&Param<Rank0>) -> Param<Rank0>;
    let frozen_clone: Copier = |w| {
        let mut clone = w.clone();
        clone.freeze();
        clone
    };
    for (case, copy) in [("fork", Param::fork as Copier), ("frozen clone", frozen_clone)] {
        let (mut student, mut sgd) = (scalar(1.0), Sgd::new(0.25));
        let teacher = copy(&student);
        for _ in 0..2 {
            let gradients = student.grad(|student| plain(student) - plain(&teacher) * 0.9);
            assert_eq!(gradient(&student, &gradients), Some(1.0), "{case}");
            sgd.step(&mut student, &gradients);
        }
        assert_eq!((plain(&student).item(), plain(&teacher).item()), (0.5, 1.0), "{case}");
    }
}

#[test]
fn a_loss_that_uses_a_clone_must_say_what_it_means() {
    let (mut student, mut sgd) = (scalar(1.0), Sgd::new(0.25));
    let teacher = student.clone();
    // With the same values, and then with others.
    for _ in 0..2 {
        assert_refused(student.try_grad(|student| plain(student) - plain(&teacher)), &["clone", "share()", "fork()"]);
        assert_refused(student.try_grad(|student| plain(&student.clone())), &["clone", "share()", "fork()"]);
        let gradients = student.grad(|student| plain(student) - plain(&teacher).detach());
        assert_eq!(gradient(&student, &gradients), Some(1.0));
        sgd.step(&mut student, &gradients);
    }
}

#[test]
fn a_stack_of_clones_is_neither_trained_nor_stored() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let (layer, x) = (Linear::new(&dev, 2, 2), dev.ones_of::<_, f32>((1, 2)));
    let mut forks: Vec<_> = (0..3).map(|_| layer.fork()).collect();
    let (mut clones, path) = (vec![layer; 3], folder.path().join("stack"));
    let gradients = forks.grad(|stack| stack.forward(x.clone()).sum());
    Sgd::new(0.1).step(&mut forks, &gradients);
    forks.save(&path).unwrap();
    assert_eq!(forks.parameter_count(), 18);

    let named = ["\"0.", "\"1.", "share()", "fork()"];
    assert_refused(clones.try_grad(|stack| stack.forward(x.clone()).sum()), &named);
    assert_refused(Sgd::new(0.1).try_step(&mut clones, &gradients), &named);
    assert_refused(clones.load(&path), &named);
    assert_refused(clones.save(&path), &named);
}

#[test]
fn a_change_to_one_end_of_a_tie_shows_at_the_other() {
    let w = scalar(1.0);
    let mut model = (w.share(), w);
    set(&mut model.0, 2.0);
    assert_eq!((plain(&model.1).item(), model.parameter_count()), (2.0, 1));

    let (gradients, mut sgd) = (model.grad(|(a, b)| plain(a) + plain(b) * 2.0), Sgd::new(1.0));
    sgd.step(&mut model.0, &gradients);
    assert_refused(sgd.try_step(&mut model.1, &gradients), &["tied", "stepped already"]);
    assert_eq!(values(&model), [("0".into(), vec![-1.0])]);
}

#[test]
fn a_copy_of_a_model_keeps_its_ties_and_leaves_the_model_alone() {
    type Pair = (Param<Rank0>, Param<Rank0>);
    type Copier = fn(&Pair) -> Pair;
    let cases: [(&str, Copier); 4] = [
        ("clone", Pair::clone),
        ("fork", Pair::fork),
        ("to_dtype", |model| model.to_dtype::<f32>()),
        ("to_device", |model| model.to_device(&Cpu::default())),
    ];
    for (case, copy) in cases {
        let w = scalar(1.0);
        let model = (w.share(), w);
        let mut copy = copy(&model);
        let gradients = copy.grad(|(a, b)| plain(a) + plain(b) * 2.0);
        Sgd::new(1.0).step(&mut copy, &gradients);
        assert_eq!([&model.0, &model.1, &copy.0, &copy.1].map(|w| plain(w).item()), [1.0, 1.0, -2.0, -2.0], "{case}");
    }
}

#[test]
fn a_tie_that_was_parted_in_a_clone_is_refused() {
    let w = scalar(1.0);
    let mut clone = (w.share(), w).clone();
    set(&mut clone.0, 2.0);
    assert_refused(clone.try_grad(|(a, b)| plain(a) + plain(b)), &["tied", "share()"]);
}

#[test]
fn a_step_takes_the_gradients_of_its_parameter_or_of_an_unchanged_clone() {
    let (mut w, mut sgd) = (scalar(1.0), Sgd::new(0.25));
    let (mut unchanged, mut changed, gradients) = (w.clone(), w.clone(), w.grad(|w| plain(w).square()));
    sgd.step(&mut w, &gradients);
    sgd.step(&mut w, &gradients);
    assert_eq!((plain(&w).item(), gradient(&w, &gradients), gradients.by_name(&w).len()), (0.0, Some(2.0), 1));
    Sgd::new(0.25).step(&mut unchanged, &gradients);
    assert_eq!(plain(&unchanged).item(), 0.5);

    set(&mut changed, 10.0);
    assert_eq!(gradient(&changed, &gradients), None);
    assert_refused(Sgd::new(0.25).try_step(&mut changed, &gradients), &["clone", "share", "from_named"]);
}

#[test]
fn an_optimizer_follows_a_run_back_to_its_best_model_but_not_to_a_rival() {
    let (mut w, mut sgd) = (scalar(0.0), Sgd::new(1.0).momentum(0.5));
    let mut step = |w: &mut Param<Rank0>| {
        let gradients = w.grad(|w| plain(w));
        sgd.try_step(w, &gradients)
    };
    step(&mut w).unwrap();
    let mut best = w.clone();
    step(&mut w).unwrap();
    assert_refused(step(&mut best), &["clone", "optimizer of its own"]);
    w = best;
    step(&mut w).unwrap();
    assert_eq!(plain(&w).item(), -2.75);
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
fn a_clone_of_a_model_is_a_snapshot_of_its_buffers_too() {
    let (dev, mut sgd) = (Cpu::default(), Sgd::new(1.0));
    let mut norm = BatchNorm::new(&dev, 1);
    let (snapshot, before) = (norm.clone(), values(&norm));
    let gradients = norm.grad(|norm| norm.forward(dev.tensor([[8.0f32], [12.0]])).sum());
    sgd.step(&mut norm, &gradients);
    assert!(values(&snapshot) == before && values(&norm) != before);
}

#[test]
fn the_last_freeze_or_unfreeze_of_a_tied_part_holds_in_a_clone() {
    for (frozen_before, part) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
        let mut w = scalar(1.0);
        if frozen_before {
            w.freeze();
        }
        let mut copy = [w.share(), w].clone();
        if frozen_before {
            copy[part].unfreeze()
        } else {
            copy[part].freeze()
        }
        assert_eq!(copy.summary().trainable, usize::from(frozen_before), "{frozen_before}, part {part}");
    }
}

#[test]
fn the_gradients_of_an_adapted_clone_step_the_original_by_name() {
    let mut w = scalar(1.0);
    let mut adapted = w.clone();
    set(&mut adapted, 3.0);
    let gradients = adapted.grad(|w| plain(w).square());
    assert_refused(Sgd::new(0.5).try_step(&mut w, &gradients), &["from_named"]);
    let gradients = Gradients::from_named(&w, &gradients.by_name(&adapted)).unwrap();
    Sgd::new(0.5).step(&mut w, &gradients);
    assert_eq!(plain(&w).item(), -2.0);
}
