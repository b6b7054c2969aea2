//! Parameter groups, and loads that are not strict.
use crate::{assert_refused, plain, scalar, stored, values};
use shapewise::io::NamedTensors;
use shapewise::nn::*;
use shapewise::optim::{Adam, ParamGroup, Sgd, Snapshot};
use shapewise::prelude::*;

type Three = [Param<Rank0>; 3];

fn named(name: &'static str) -> ParamGroup {
    ParamGroup::new(name, move |each, _| each == name)
}

fn step(model: &mut Three, optimizer: &mut impl Optimizer) -> Result<[f32; 3], Error> {
    let gradients = model.grad(|[a, b, c]| plain(a) + plain(b) + plain(c));
    optimizer.try_step(model, &gradients).map(|()| model.each_ref().map(|w| plain(w).item()))
}

fn grouped_sgd() -> Sgd {
    let all = ParamGroup::new("all", |_, _| true).rate_factor(2.0).weight_decay(0.0);
    Sgd::new(0.25).weight_decay(9.0).group(all).group(named("1").weight_decay(0.5)).group(named("2").frozen(true))
}

#[test]
fn a_later_group_replaces_only_the_settings_that_it_names() {
    assert_eq!(step(&mut [1.0; 3].map(scalar), &mut grouped_sgd()).unwrap(), [0.5, 0.25, 1.0]);
}

#[test]
fn a_group_is_as_an_optimizer_of_its_own() {
    let (mut grouped, mut alone) = ([1.0; 3].map(scalar), [1.0; 3].map(scalar));
    let mut with_group = Adam::adamw(0.01).group(named("1").rate_factor(4.0).weight_decay(0.5));
    let mut own = Adam::adamw(0.04).weight_decay(0.5);
    for _ in 0..5 {
        let (all, wanted) = (step(&mut grouped, &mut with_group).unwrap(), step(&mut alone, &mut own).unwrap());
        assert!(all[1] == wanted[1] && all[0] > wanted[0]);
    }
}

#[test]
fn a_bad_group_is_named_and_moves_nothing() {
    let mut model = [1.0; 3].map(scalar);
    assert_refused(step(&mut model, &mut Sgd::new(1.0).group(named("typo"))), &["\"typo\" picks no parameter"]);
    assert_refused(step(&mut model, &mut Sgd::new(1.0).group(named("1").rate_factor(-1.0))), &["rate_factor of \"1\""]);
    assert_eq!(values(&model), values(&[1.0; 3].map(scalar)));
}

#[test]
fn a_snapshot_resumes_the_groups() {
    let (dev, mut model, mut sgd) = (Cpu::default(), [1.0; 3].map(scalar), grouped_sgd());
    step(&mut model, &mut sgd).unwrap();
    let (snapshot, unbroken) = (Snapshot::of(&dev, &model, &sgd).unwrap(), step(&mut model, &mut sgd).unwrap());
    for mut resumed in [Sgd::new(1.0), grouped_sgd(), Sgd::new(1.0).group(named("0").frozen(true))] {
        snapshot.restore(&dev, &mut model, &mut resumed).unwrap();
        assert_eq!(step(&mut model, &mut resumed).unwrap(), unbroken);
    }
}

#[test]
fn a_snapshot_of_a_model_beside_its_average_resumes_the_groups() {
    let (dev, mut model, mut sgd) = (Cpu::default(), [1.0; 3].map(scalar), grouped_sgd().momentum(0.5));
    let mut average = MovingAverage::new(&model, 0.5);
    step(&mut model, &mut sgd).unwrap();
    let snapshot = Snapshot::of(&dev, &(&mut model, &mut average), &sgd).unwrap();
    let (mut resumed, mut its_sgd) = ([0.0; 3].map(scalar), grouped_sgd().momentum(0.5));
    snapshot.restore(&dev, &mut (&mut resumed, &mut average), &mut its_sgd).unwrap();
    assert_eq!(step(&mut resumed, &mut its_sgd).unwrap(), step(&mut model, &mut sgd).unwrap());
}

/// The file is of the run in `a_snapshot_resumes_the_groups`, with a half-precision parameter and buffer beside it.
#[test]
fn a_snapshot_of_version_2_opens_whole() {
    let (dev, half) = (Cpu::default(), Cpu::default().tensor(bf16::ONE));
    let mut model = ([0.0; 3].map(scalar), Param::from(half), BatchNorm::<_, bf16>::typed(&dev, 1));
    let (mut sgd, folder) = (Sgd::new(1.0), tempfile::tempdir().unwrap());
    Snapshot::load(stored("snapshot-2.safetensors")).unwrap().restore(&dev, &mut model, &mut sgd).unwrap();
    Snapshot::of(&dev, &model, &sgd).unwrap().save(folder.path().join("again")).unwrap();
    let [first, again] = [stored("snapshot-2.safetensors"), folder.path().join("again")].map(|path| {
        let file = NamedTensors::load_safetensors(&dev, path).unwrap();
        let numbers = |(name, any): (&str, &shapewise::io::AnyTensor)| {
            (name.to_string(), any.converted::<DynShape, f64>().unwrap().to_vec())
        };
        (file.iter().map(numbers).collect::<std::collections::BTreeMap<_, _>>(), file.metadata().clone())
    });
    assert_eq!(first.0, again.0);
    assert!(first.1.iter().all(|(key, text)| again.1[key] == *text || key == "shapewise.snapshot"));
    let kept =
        ["optimizer.0.2.frozen", "optimizer.1.master_weight", "unrounded.2.running_mean"].map(|name| first.0[name][0]);
    assert_eq!(kept, [1.0, 1.0 - 2f64.powi(-12), 0.1f32.into()]);
}

#[test]
fn a_partial_load_takes_what_fits_and_reports_the_rest() {
    let (dev, mut model, mut state) = (Cpu::default(), [1.0; 3].map(scalar), NamedTensors::new());
    state.insert("0", &dev.tensor(5.0));
    state.insert("1", &dev.tensor([5.0]));
    state.insert("stray", &dev.tensor(5.0));
    let report = model.load_state_partial(&state).unwrap();
    assert_eq!(report.to_string(), "left out\n  missing: 2\n  extra: stray\n  wrong: 1 is f64 [1], not f32 []");
    assert_eq!((report.misshapen, model.map(|w| plain(&w).item())), (vec!["1".to_string()], [5.0, 1.0, 1.0]));
}

#[test]
fn weights_from_before_batches_were_counted_load() {
    let mut norm = BatchNorm::new(&Cpu::default(), 2).to_device(&Cpu::default());
    let mut state = norm.state().unwrap();
    state.remove("num_batches_tracked").unwrap();
    assert!(norm.load_state(&state).is_ok() && norm.load_state_partial(&state).unwrap().is_complete());
}

#[test]
fn what_is_saved_suits_pytorchs_loaders() {
    let (w, folder) = (scalar(1.0), tempfile::tempdir().unwrap());
    let (mut model, path) = ((w.share(), w), folder.path().join("model.safetensors"));
    model.save(&path).unwrap();
    assert_eq!(NamedTensors::load_safetensors(&Cpu::default(), &path).unwrap().metadata()["format"], "pt");
    let all_names = model.state_with_all_names().unwrap();
    assert_eq!(all_names.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["0", "1"]);
    all_names.save_safetensors(&path).unwrap();
    assert!(model.load_partial(&path).unwrap().is_complete());
}
