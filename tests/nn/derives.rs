//! The attributes of `derive(Module)`, and what `derive(ToDtype)` and `derive(ToDevice)` accept.
use crate::{assert_refused, scalar, values};
use shapewise::nn::{Dropout, Linear, Mode, Param, Relu};
use shapewise::optim::{Adam, Snapshot};
use shapewise::prelude::*;

#[derive(Module)]
struct Weight {
    w: Param<Rank0>,
}

#[derive(Module)]
struct Both<A, B>(#[module(flatten)] A, #[module(flatten)] B);

#[test]
fn a_flattened_field_adds_nothing_to_names() {
    #[derive(Module)]
    struct Block {
        #[module(flatten)]
        inner: Weight,
        #[module(rename = "")]
        head: Linear<usize, usize>,
        #[module(flatten)]
        list: Vec<Weight>,
    }
    let dev = Cpu::default();
    let block = |w| Block {
        inner: Weight { w: scalar(w) },
        head: Linear::new(&dev, 1, 1).without_bias(),
        list: vec![Weight { w: scalar(-w) }],
    };
    assert_eq!(block(1.0).parameter_names(), ["w", "weight", "0.w"]);
    let (model, mut other) = ([block(1.0)], [block(2.0)]);
    assert_eq!(model.parameter_names(), ["0.w", "0.weight", "0.0.w"]);
    other.load_state(&model.state().unwrap()).unwrap();
    assert_eq!(values(&other), values(&model));
}

#[test]
fn files_with_two_dots_for_an_empty_name_load_and_resume() {
    /// It has the names that 0.2 gave to a field with `rename = ""`.
    #[derive(Module)]
    struct Old {
        #[module(rename = ".w")]
        w: Param<Rank0>,
    }
    #[derive(Module)]
    struct New {
        #[module(rename = "")]
        inner: Weight,
    }
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let (mut old, mut old_adam) = ([Old { w: scalar(3.0) }], Adam::new(0.1));
    let step_old = |model: &mut [Old; 1], adam: &mut Adam| {
        let gradients = model.grad(|model| model[0].w.tensor().exp());
        adam.step(model, &gradients);
    };
    step_old(&mut old, &mut old_adam);
    assert_eq!(old.parameter_names(), ["0..w"]);
    let (path, fresh) = (folder.path().join("old.safetensors"), || [New { inner: Weight { w: scalar(0.0) } }]);
    old.save(&path).unwrap();

    let mut loaded = fresh();
    loaded.load(&path).unwrap();
    assert_eq!(values(&loaded)[0].1, values(&old)[0].1);

    let (mut resumed, mut adam) = (fresh(), Adam::new(0.1));
    Snapshot::of(&dev, &old, &old_adam).unwrap().restore(&dev, &mut resumed, &mut adam).unwrap();
    let gradients = resumed.grad(|model| model[0].inner.w.tensor().exp());
    adam.step(&mut resumed, &gradients);
    step_old(&mut old, &mut old_adam);
    assert_eq!(values(&resumed)[0].1, values(&old)[0].1);

    old.load(&path).unwrap();
    assert_eq!(values(&old)[0].1, values(&loaded)[0].1);
}

#[test]
fn two_parameters_of_one_name_are_refused_wherever_names_are_keys() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let (path, clash) = (folder.path().join("w.safetensors"), &["two parts", "\"w\"", "flatten"]);
    let (single, mut adam) = (Weight { w: scalar(9.0) }, Adam::new(0.1));
    single.save(&path).unwrap();
    let (state, snapshot) = (single.state().unwrap(), Snapshot::of(&dev, &single, &adam).unwrap());

    let mut model = Both(Weight { w: scalar(1.0) }, Weight { w: scalar(2.0) });
    let loss = |model: &Both<Weight, Weight>| model.0.w.tensor() * model.1.w.tensor();
    let gradients = model.grad(loss);
    assert_refused(model.state(), clash);
    assert_refused(model.trainable_state(), clash);
    assert_refused(model.save(&path), clash);
    assert_refused(model.load(&path), clash);
    assert_refused(model.load_partial(&path), clash);
    assert_refused(model.load_state(&state), clash);
    assert_refused(Snapshot::of(&dev, &model, &adam), clash);
    assert_refused(snapshot.restore(&dev, &mut model, &mut adam), clash);
    assert_refused(adam.state_of(&model), clash);
    assert_refused(adam.group_state(&model), clash);
    assert_refused(adam.load_state(&model, &state), clash);
    assert_refused(gradients.try_by_name(&model), clash);
    assert_refused(Gradients::from_named(&model, &state), clash);
    assert_refused(model.try_jacobian(loss), clash);
    assert_eq!([model.0.w.tensor().item(), model.1.w.tensor().item()], [1.0, 2.0]);
    adam.step(&mut model, &gradients);
    assert_refused(adam.state(), &["two parameters", "\"w\""]);
}

#[test]
fn one_name_is_enough_for_a_tied_parameter_and_for_equal_modes() {
    let w = scalar(3.0);
    let tied = Both(Weight { w: w.share() }, Weight { w });
    assert_eq!(tied.state_with_all_names().unwrap().iter().count(), 1);

    let (dev, adam, mut dropouts) = (Cpu::default(), Adam::new(0.1), Both(Dropout::new(0.1), Dropout::new(0.2)));
    assert!(Snapshot::of(&dev, &dropouts, &adam).is_ok());
    dropouts.0.eval();
    assert_refused(Snapshot::of(&dev, &dropouts, &adam), &["two parts", "\"mode\""]);
}

#[test]
fn a_struct_with_no_type_to_replace_copies_its_settings_and_what_it_keeps() {
    #[derive(Module, ToDevice, ToDtype)]
    struct Fixed<Activation> {
        #[module(keep_dtype, keep_device)]
        w: Param<Rank0>,
        layers: (Activation, Option<Dropout>),
        widths: Vec<usize>,
        mode: Mode,
    }
    let mut fixed = Fixed { w: scalar(0.1), layers: (Relu, None), widths: vec![3], mode: Mode::default() };
    fixed.eval();
    let (half, copy): (Param<Rank0, f16>, Fixed<Relu>) =
        (scalar(0.1), fixed).to_dtype::<f16>().to_device(&Cpu::default());
    assert_eq!((half.tensor().item(), copy.w.tensor().item()), (f16::from_f32(0.1), 0.1));
    assert_eq!((copy.widths, copy.mode.is_training()), (vec![3], false));
}

#[test]
fn an_op_that_has_the_scalers_name_scales_no_loss() {
    let mut w = scalar(1.0);
    let gradients = w.grad(|w| custom_gradient("LossScaler", &w.tensor(), |w| w, |_, _, gradient| gradient));
    shapewise::optim::Sgd::new(0.25).step(&mut w, &gradients);
    assert_eq!(w.tensor().item(), 0.75);
}
