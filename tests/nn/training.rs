use crate::{assert_refused, gradient, plain, scalar, values};
use shapewise::io::NamedTensors;
use shapewise::nn::*;
use shapewise::optim::{Adam, LossScaler, Schedule, Sgd};
use shapewise::prelude::*;

#[test]
fn a_tied_weight_is_stepped_once() {
    let w = scalar(1.0);
    let mut model = (w.share(), w);
    let gradients = model.grad(|(a, b)| 2.0 * plain(a) + 3.0 * plain(b));
    Sgd::new(0.125).step(&mut model, &gradients);
    assert_eq!((plain(&model.0).item(), plain(&model.1).item(), model.parameter_count()), (0.375, 0.375, 1));
}

#[test]
fn a_fork_has_parameters_of_its_own_and_keeps_its_ties() {
    let w = scalar(1.0);
    let (mut model, mut sgd) = ((w.share(), w), Sgd::new(0.5));
    let mut fork = model.fork();
    let gradients = fork.grad(|(a, b)| plain(a) + plain(b));
    assert_refused(sgd.try_step(&mut model, &gradients), &["no parameter"]);
    sgd.step(&mut fork, &gradients);
    assert_eq!([&model.0, &fork.0, &fork.1].map(|w| plain(w).item()), [1.0, 0.0, 0.0]);
}

#[test]
fn a_step_changes_no_tensor_that_was_read_before_it() {
    let (mut w, mut adam) = (Param::from(Cpu::default().ones_of::<_, f32>((5000,))), Adam::new(0.5));
    let mut seen = Vec::new();
    for _ in 0..2 {
        let gradients = w.grad(|w| w.tensor().sum());
        adam.step(&mut w, &gradients);
        seen.push((w.tensor(), adam.state().unwrap().get::<(usize,), f32>(".exp_avg").unwrap()));
    }
    shapewise::testing::assert_close!(
        Tensor::stack::<0>(&[seen[0].0.max(), seen[0].1.max()]),
        seen[0].0.device().tensor_from_vec(vec![0.5, 0.1], (2,))
    );
}

#[test]
fn frozen_parameters_stay_even_under_weight_decay() {
    let (mut model, mut adamw) = ((scalar(1.0), scalar(1.0)), Adam::adamw(0.1).weight_decay(0.5));
    model.0.freeze();
    let gradients = model.grad(|(a, b)| plain(a) * plain(b));
    adamw.step(&mut model, &gradients);
    assert!(model.0.gradient(&gradients).is_none() && plain(&model.0).item() == 1.0 && plain(&model.1).item() < 1.0);
    model.unfreeze();
    assert!(model.0.gradient(&model.grad(|(a, _)| plain(a))).is_some());
}

#[test]
fn accumulated_gradients_are_those_of_the_whole_batch() {
    let dev = Cpu::seeded(1);
    let (model, x) = (Linear::new(&dev, 3, 2), dev.normal_of::<_, f32>((7, 3)));
    let gradients_of = |x: Tensor<(usize, usize)>| model.grad(|model| model.forward(x).square().sum());
    let mut total = Gradients::default();
    Batches::shuffled(&x, 3).for_each(|batch| total.accumulate(gradients_of(batch)));
    shapewise::testing::assert_close!(
        model.weight.gradient(&total).unwrap(),
        model.weight.gradient(&gradients_of(x)).unwrap()
    );
}

#[test]
fn clipping_counts_the_models_parameters_alone() {
    let (mut model, mut input) = ((scalar(0.0), scalar(0.0)), scalar(0.0));
    let mut gradients =
        (&mut model, &mut input).grad(|((a, b), input)| plain(a) * 3e30 + plain(b) * 4e30 + plain(input) * 100.0);
    assert!((gradients.clip_norm(&model, 1.0) / 5e30 - 1.0).abs() < 1e-6);
    assert!((gradients.norm(&model) - 1.0).abs() < 1e-6 && gradient(&input, &gradients) == Some(100.0));
}

#[test]
fn the_scaler_saves_small_gradients_and_skips_overflows() {
    let (mut w, mut sgd) = (scalar(0.0), Sgd::new(1.0));
    let loss = |w: &Param<Rank0>, slope: f64| (plain(w).to_dtype::<f16>() * slope).to_dtype::<f32>() * slope;
    assert_eq!(w.gradient(&w.grad(|w| loss(w, 2f64.powi(-15)))).unwrap().item(), 0.0);
    let mut scaler = LossScaler::new(65_536.0, 2);
    let outcomes = [2f64.powi(-15), 1.0, 0.0, 0.0].map(|slope| {
        let gradients = w.grad(|w| scaler.scale(&loss(w, slope)));
        (scaler.step(&mut sgd, &mut w, gradients), scaler.factor())
    });
    assert_eq!(outcomes, [(true, 65_536.0), (false, 32_768.0), (true, 32_768.0), (true, 65_536.0)]);
    assert_eq!(plain(&w).item(), -(2f32.powi(-30)));
}

#[test]
fn half_activations_leave_the_weights_and_their_gradients_f32() {
    let dev = Cpu::default();
    let model = (
        Conv::new(&dev, 1, 2, Window2::<2, 1>::default()),
        BatchNorm::new(&dev, 2),
        FlattenFrom::<1>,
        Linear::new(&dev, 8, 3),
        LayerNorm::new(&dev, 3),
    );
    let x = dev.normal_of::<_, bf16>((4, 1, 3, 3));
    let y: Tensor<_, bf16> = model.forward(&x);
    let gradients = model.grad(|model| model.forward(&x).sum()).by_name(&model);
    assert!(
        gradients.len() == 8 && gradients.iter().all(|(_, gradient)| gradient.kind() == shapewise::dtype::Kind::F32)
    );
    shapewise::testing::assert_close!(
        y.to_dtype::<f32>(),
        model.forward(x.to_dtype::<f32>()),
        atol = 0.05,
        rtol = 0.05
    );
}

#[test]
fn bad_settings_change_nothing() {
    let mut w = scalar(1.0);
    let (before, gradients) = (values(&w), w.grad(plain));
    assert_refused(Sgd::new(f64::NAN).try_step(&mut w, &gradients), &["rate is NaN"]);
    assert_refused(Adam::new(0.1).betas(0.9, 1.0).try_step(&mut w, &gradients), &["second beta is 1"]);
    assert_eq!(values(&w), before);
}

#[test]
fn schedules_have_pytorchs_rates() {
    assert_eq!([0, 2, 3, 6].map(|step| Schedule::step(1.0, 3, 0.5).rate_at(step)), [1.0, 1.0, 0.5, 0.25]);
    assert!((Schedule::cosine(1.0, 0.2, 6).rate_at(2) - 0.8).abs() < 1e-15);
    assert_eq!([0, 1, 50].map(|step| Schedule::constant(2.0).with_warmup(2).rate_at(step)), [1.0, 2.0, 2.0]);
}

#[test]
fn parts_with_the_same_names_have_state_of_their_own() {
    let (mut model, mut sgd) = (((scalar(0.0),), (scalar(0.0),)), Sgd::new(1.0).momentum(0.9));
    let gradients = model.grad(|((a,), (b,))| plain(a) * 100.0 - plain(b));
    sgd.step(&mut model.0, &gradients);
    sgd.step(&mut model.1, &gradients);
    assert_eq!((plain(&model.0.0).item(), plain(&model.1.0).item()), (-100.0, 1.0));
    // The state is the parameter's, under whatever name it comes by.
    sgd.step(&mut model, &gradients);
    assert_eq!((plain(&model.0.0).item(), plain(&model.1.0).item()), (-290.0, 2.9));
}

#[test]
fn freezing_one_end_of_a_tie_freezes_the_weight() {
    let w = scalar(2.0);
    let mut model = (w.share(), w, scalar(1.0));
    model.0.freeze();
    let gradients = model.grad(|(a, b, c)| plain(a) + plain(b) + plain(c));
    Sgd::new(0.5).step(&mut model, &gradients);
    assert_eq!([&model.0, &model.1, &model.2].map(|w| plain(w).item()), [2.0, 2.0, 0.5]);
}

#[test]
fn an_overflow_changes_neither_weights_nor_moments() {
    for bad in [f32::INFINITY, f32::NAN] {
        let (mut model, mut adam) = ((scalar(1.0), scalar(1.0)), Adam::new(0.5));
        let mut gradients = model.grad(|(a, b)| plain(a) * bad + plain(b));
        let before = values(&model);
        assert_refused(adam.try_step(&mut model, &gradients), &["\"0\"", "NaN or an infinity"]);
        assert!(!gradients.clip_norm(&model, 1.0).is_finite());
        adam.step(&mut model, &gradients);
        assert!(values(&model) == before && adam.state().unwrap().is_empty());

        let gradients = model.grad(|(a, b)| plain(a) + plain(b));
        adam.step(&mut model, &gradients);
        assert!((plain(&model.0).item() - 0.5).abs() < 1e-6);
    }
}

#[test]
fn one_bad_element_stops_a_step_in_any_type_size_and_layout() {
    fn check<E: Float>() {
        let dev = Cpu::default();
        for (rows, transposed) in [(1, false), (37, true), (20_000, false), (20_000, true)] {
            for (last, is_refused) in [(60_000.0, false), (f64::NEG_INFINITY, true), (f64::NAN, true)] {
                let (mut w, mut named) = (Param::from(dev.zeros_of::<_, E>((rows, 3))), NamedTensors::new());
                let mut gradient = dev.ones_of::<_, f64>(if transposed { (3, rows) } else { (rows, 3) });
                gradient[if transposed { [2, rows - 1] } else { [rows - 1, 2] }] = last;
                let gradient = gradient.to_dtype::<E>();
                named.insert("", &if transposed { gradient.t() } else { gradient });
                let gradients = Gradients::from_named(&w, &named).unwrap();
                let stepped = Sgd::new(0.1).try_step(&mut w, &gradients);
                assert_eq!(stepped.is_err(), is_refused, "{}, {rows} rows, {last}", E::KIND);
            }
        }
    }
    check::<f16>();
    check::<bf16>();
    check::<f32>();
    check::<f64>();
}

#[test]
fn gradients_that_were_unscaled_for_clipping_are_not_unscaled_again() {
    let (mut w, mut sgd, mut scaler) = (scalar(1.0), Sgd::new(0.5), LossScaler::default());
    let mut gradients = w.grad(|w| scaler.scale(&plain(w)));
    assert!(scaler.unscale(&w, &mut gradients));
    assert_eq!(gradients.clip_norm(&w, 10.0), 1.0);
    assert!(scaler.step(&mut sgd, &mut w, gradients));
    assert_eq!(plain(&w).item(), 0.5);
}

#[test]
fn one_scaler_serves_several_optimizers() {
    // The factor doubles after each batch, and so between the two steps.
    let (mut model, mut scaler) = ((scalar(1.0), scalar(1.0)), LossScaler::new(4.0, 1));
    let gradients = model.grad(|(a, b)| scaler.scale(&(plain(a) + plain(b))));
    assert!(scaler.step(&mut Sgd::new(0.5), &mut model.0, gradients.clone()));
    assert!(scaler.step(&mut Sgd::new(0.25), &mut model.1, gradients));
    assert_eq!((plain(&model.0).item(), plain(&model.1).item(), scaler.factor()), (0.5, 0.75, 8.0));
}

#[test]
fn the_gradients_of_a_scaled_loss_are_neither_clipped_nor_applied_as_they_are() {
    fn scaled(w: &Param<Rank0>, x: Tensor<Rank0>) -> Gradients {
        w.grad(|w| LossScaler::default().scale(&(plain(w) * x)))
    }
    let (mut w, x) = (compile_module(scalar(1.0)), Cpu::default().tensor(1.0f32));
    let mut accumulated = w.grad(|w| plain(w));
    accumulated.accumulate(scaled(&w, x.clone()));
    for mut gradients in [scaled(&w, x.clone()), w.call(&x, scaled), accumulated] {
        assert_refused(gradients.try_clip_norm(&w, 1.0), &["scaler.unscale"]);
        assert_refused(Sgd::new(0.5).try_step(&mut w, &gradients), &["scaler.step"]);
    }

    let mut by_hand = scaled(&w, x);
    by_hand.scale(LossScaler::default().factor().recip());
    Sgd::new(0.5).step(&mut w, &by_hand);
    assert_eq!(plain(&w).item(), 0.5);

    let times_one = w.grad(|w| LossScaler::new(1.0, 1).scale(&plain(w)));
    Sgd::new(0.5).step(&mut w, &times_one);
    assert_eq!(plain(&w).item(), 0.0);
}

#[test]
fn a_moving_average_beside_its_student_is_not_trained() {
    let student = scalar(2.0);
    let mut model = (MovingAverage::new(&student, 0.5), student);
    let gradients = model.grad(|(teacher, student)| plain(&teacher.model) * plain(student));
    Sgd::new(0.5).step(&mut model, &gradients);
    assert_eq!((plain(&model.0.model).item(), plain(&model.1).item(), model.summary().trainable), (2.0, 1.0, 1));
}

#[test]
fn a_compiled_call_keeps_what_it_does_to_a_shared_parameter() {
    let (w, two) = (compile_module(scalar(1.0)), Cpu::default().tensor(2.0f32));
    for expected in [2.0, 4.0, 8.0] {
        let seen = w.call(&two, |w, factor| {
            w.share().set(&(plain(w) * factor)).unwrap();
            plain(w)
        });
        assert_eq!((seen.item(), plain(&w).item()), (expected, expected));
    }
    let _ = w.call(&two, |w, x| {
        w.share().freeze();
        x
    });
    assert_eq!(w.summary().trainable, 0);
}
