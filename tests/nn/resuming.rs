//! A run that is saved and resumed equals one that never stopped.
use crate::{assert_refused, scalar, stored, values};
use shapewise::io::{Checkpoint, NamedTensors};
use shapewise::nn::*;
use shapewise::optim::{Sgd, Snapshot};
use shapewise::prelude::*;
use std::cell::Cell;

type Rows = Tensor<(usize,)>;

/// The numbers up to 8, with a count of the fetches.
struct Numbers<'a>(&'a Cpu, &'a Cell<usize>);

impl Dataset for Numbers<'_> {
    type Sample = Tensor<Rank0>;
    fn len(&self) -> usize {
        8
    }
    fn sample(&self, index: usize) -> Result<Self::Sample, Error> {
        self.1.set(self.1.get() + 1);
        Ok(self.0.tensor(index as f32))
    }
}

/// Where the shuffled batches of a run come from.
#[derive(Clone, Copy, Debug)]
enum Source {
    OwnDevice,
    NoDevice,
    SecondDevice,
    Loader,
}

/// When the run takes its snapshot: after so many batches of its second epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    InLoop(usize),
    AfterBreak(usize),
    AfterEpoch,
}

/// Three epochs of four batches. It gives what each step saw after the stop, and the snapshot.
fn run(seed: u64, source: Source, stop: Stop, resumed: Option<&Snapshot>) -> (Vec<Vec<f32>>, Option<Snapshot>) {
    let (second, dev, fetches) = (Cpu::seeded(5), Cpu::seeded(seed), Cell::new(0));
    let x = match source {
        Source::NoDevice => (0..8u8).map(f32::from).collect(),
        Source::SecondDevice => second.arange(0f32, 8.0, 1.0),
        Source::OwnDevice | Source::Loader => dev.arange(0f32, 8.0, 1.0),
    };
    let loader = DataLoader::new(&dev, Numbers(&dev, &fetches), 2).shuffled();
    let batches = |done| -> Box<dyn Iterator<Item = Rows>> {
        match source {
            Source::Loader => Box::new(loader.batches().skip(done).map(Result::unwrap)),
            _ => Box::new(Batches::shuffled(&x, 2).skip(done)),
        }
    };
    let (mut model, mut sgd, mut seen, mut saved) = (scalar(0.0), Sgd::new(1.0), Vec::new(), None);
    let (mut first_epoch, mut done) = (0, 0);
    if let Some(snapshot) = resumed {
        snapshot.restore(&dev, &mut model, &mut sgd).unwrap();
        (first_epoch, done) = (snapshot.note("epoch").unwrap(), snapshot.note("batches").unwrap());
    }
    let save = |epoch: usize, batches: usize| {
        let (file, snapshot) = (tempfile::NamedTempFile::new().unwrap(), Snapshot::of(&dev, &model, &sgd).unwrap());
        snapshot.with_note("epoch", epoch).with_note("batches", batches).save(file.path()).unwrap();
        Snapshot::load(file.path()).ok()
    };
    for epoch in first_epoch..3 {
        let stops_here = epoch == 1 && resumed.is_none();
        let mut has_stopped = false;
        for (index, rows) in batches(std::mem::take(&mut done)).enumerate() {
            let noise = Dropout::new(0.5).forward(rows.device().ones_of::<_, f32>((16,)));
            seen.push([rows.to_vec(), noise.to_vec()].concat());
            if stops_here && stop == Stop::InLoop(index + 1) {
                (seen, saved) = (Vec::new(), save(epoch, index + 1));
            } else if stops_here && stop == Stop::AfterBreak(index + 1) {
                (has_stopped, done) = (true, index + 1);
                break;
            }
        }
        if has_stopped {
            return (Vec::new(), save(epoch, done));
        }
        if stops_here && stop == Stop::AfterEpoch {
            (seen, saved) = (Vec::new(), save(epoch + 1, 0));
        }
    }
    (seen, saved)
}

#[test]
fn a_resumed_run_sees_the_batches_of_the_unbroken_one() {
    for source in [Source::OwnDevice, Source::NoDevice, Source::SecondDevice, Source::Loader] {
        let in_epoch = (1..=4).flat_map(|done| [Stop::InLoop(done), Stop::AfterBreak(done)].map(|stop| (stop, done)));
        for (stop, done) in in_epoch.chain([(Stop::AfterEpoch, 4)]) {
            let (unbroken, snapshot) = (run(1, source, Stop::InLoop(done), None).0, run(1, source, stop, None).1);
            assert_eq!(unbroken.len(), 8 - done);
            assert_eq!(run(99, source, stop, snapshot.as_ref()).0, unbroken, "{source:?}, {stop:?}");
        }
    }
}

#[test]
fn two_passes_side_by_side_resume_each_in_its_own_order() {
    let (dev, mut model, mut sgd) = (Cpu::seeded(1), scalar(0.0), Sgd::new(1.0));
    let x = dev.arange(0f32, 8.0, 1.0);
    let pairs = || Batches::shuffled(&x, 2).zip(Batches::shuffled(&x, 2));
    let mut unbroken = pairs();
    unbroken.nth(1).unwrap();
    let (snapshot, rest) = (Snapshot::of(&dev, &model, &sgd).unwrap(), unbroken.collect::<Vec<_>>());
    snapshot.restore(&dev, &mut model, &mut sgd).unwrap();
    assert_eq!(pairs().skip(2).collect::<Vec<_>>(), rest);
}

#[test]
fn the_epoch_after_one_that_was_cut_short_has_a_new_order() {
    let (dev, mut model, mut sgd) = (Cpu::seeded(1), scalar(0.0), Sgd::new(1.0));
    let x = dev.arange(0f32, 8.0, 1.0);
    assert_eq!(Batches::shuffled(&x, 2).take(2).count(), 2);
    let (snapshot, unbroken) = (Snapshot::of(&dev, &model, &sgd).unwrap(), Vec::from_iter(Batches::shuffled(&x, 2)));
    snapshot.restore(&dev, &mut model, &mut sgd).unwrap();
    assert_eq!(Vec::from_iter(Batches::shuffled(&x, 2)), unbroken);
}

#[test]
fn skipped_batches_are_not_fetched() {
    let (dev, fetches) = (Cpu::default(), Cell::new(0));
    let loader = DataLoader::new(&dev, Numbers(&dev, &fetches), 2).shuffled();
    assert!(loader.batches().nth(3).is_some());
    assert_eq!(fetches.get(), 2);
}

#[test]
fn what_was_frozen_resumes_frozen() {
    let (dev, mut sgd) = (Cpu::default(), Sgd::new(0.5));
    let mut model = [2.0; 2].map(scalar);
    model[0].freeze();
    let snapshot = Snapshot::of(&dev, &model, &sgd).unwrap();
    // The program starts with another part frozen, as one that trains in stages does.
    let mut resumed = [0.0; 2].map(scalar);
    resumed[1].freeze();
    snapshot.restore(&dev, &mut resumed, &mut sgd).unwrap();
    let gradients = resumed.grad(|[a, b]| a.tensor() + b.tensor());
    sgd.step(&mut resumed, &gradients);
    assert_eq!(values(&resumed), values(&[2.0, 1.5].map(scalar)));

    // A file of an earlier version does not say.
    let mut old = (scalar(0.0),);
    old.freeze();
    let snapshot = Snapshot::load(stored("snapshot-1.safetensors")).unwrap();
    snapshot.restore(&dev, &mut old, &mut Sgd::new(1.0).momentum(0.5)).unwrap();
    assert_eq!(old.summary().trainable, 0);
}

#[test]
fn a_part_resumes_in_evaluation_mode_and_a_validation_does_not() {
    let (dev, mut sgd) = (Cpu::default(), Sgd::new(0.5));
    let mut resumed_modes = |model: &[Mode; 2]| {
        let mut resumed = [(); 2].map(|()| Mode::default());
        Snapshot::of(&dev, model, &sgd).unwrap().restore(&dev, &mut resumed, &mut sgd).unwrap();
        resumed.map(|mode| mode.is_training())
    };
    let mut model = [(); 2].map(|()| Mode::default());
    model[1].eval();
    assert_eq!(resumed_modes(&model), [true, false]);
    model.eval();
    assert_eq!(resumed_modes(&model), [true, true]);
}

/// The file is of a run at seed 1, after two of these batches, with its first adapter at alpha 8 and its second frozen.
#[test]
fn a_snapshot_of_version_3_opens_whole() {
    let (dev, mut sgd) = (Cpu::seeded(1), Sgd::new(1.0));
    let x = dev.arange(0f32, 8.0, 1.0);
    let unbroken = (Vec::from_iter(Batches::shuffled(&x, 2).skip(2)), dev.random_state());
    let mut model = (unit_adapter(0.0), unit_adapter(0.0), Mode::default(), Mode::default());
    dev.seed(99);
    Snapshot::load(stored("snapshot-3.safetensors")).unwrap().restore(&dev, &mut model, &mut sgd).unwrap();
    assert_eq!((Vec::from_iter(Batches::shuffled(&x, 2).skip(2)), dev.random_state()), unbroken);
    assert_eq!((factor(&model.0), factor(&model.1), model.summary().trainable), (9.0, 3.0, 2));
    assert!(model.2.is_training() && !model.3.is_training());
}

type Adapted = Lora<Linear<usize, usize>>;

/// Every weight is 1, so it multiplies by `1 + alpha`.
fn unit_adapter(alpha: f64) -> Adapted {
    let (dev, ones) = (Cpu::default(), Cpu::default().ones_of((1, 1)));
    let mut layer = Lora::new(Linear::new(&dev, 1, 1).without_bias(), 1, alpha);
    for linear in [&mut layer.base, &mut layer.lora_a, &mut layer.lora_b] {
        linear.weight.set(&ones).unwrap();
    }
    layer
}

fn factor(layer: &Adapted) -> f32 {
    layer.forward(Cpu::default().ones_of::<_, f32>((1,))).to_vec()[0]
}

#[test]
fn an_adapter_takes_its_alpha_from_the_file() {
    let (dev, file) = (Cpu::default(), tempfile::NamedTempFile::new().unwrap());
    let (saved, path) = (unit_adapter(8.0), file.path());
    type Load<'a> = &'a dyn Fn(&mut Adapted);
    let cases: [(&str, Load); 5] = [
        ("the whole state", &|layer| layer.load_state(&saved.state().unwrap()).unwrap()),
        ("a file of a converted copy", &|layer| {
            saved.to_dtype::<bf16>().to_device(&dev).save(path).unwrap();
            layer.load(path).unwrap();
        }),
        ("the adapter alone", &|layer| {
            saved.trainable_state().unwrap().save_safetensors(path).unwrap();
            assert_eq!(layer.load_partial(path).unwrap().missing, ["weight"]);
        }),
        ("a renamed checkpoint", &|layer| {
            (saved.share(), unit_adapter(3.0)).save(path).unwrap();
            let first = Checkpoint::open(path).unwrap().renamed(|name| name.strip_prefix("0.").map(String::from));
            layer.load_checkpoint(&first.unwrap()).unwrap();
        }),
        ("a snapshot", &|layer| {
            Snapshot::of(&dev, &saved, &Sgd::new(1.0)).unwrap().save(path).unwrap();
            Snapshot::load(path).unwrap().restore(&dev, layer, &mut Sgd::new(1.0)).unwrap();
        }),
    ];
    for (case, load) in cases {
        let mut layer = unit_adapter(2.0);
        load(&mut layer);
        assert_eq!((factor(&layer), layer.alpha()), (9.0, 8.0), "{case}");
    }
}

#[test]
fn a_converted_adapter_keeps_its_ties_and_passes_its_gradient_on() {
    let (layer, x) = (unit_adapter(8.0), Cpu::default().ones_of::<_, f32>((1,)));
    assert_eq!((layer.share(), layer.share()).to_dtype::<bf16>().parameter_count(), 3);
    let gradients = layer.grad(|layer| layer.to_dtype::<bf16>().forward(&x).sum());
    assert_eq!(layer.lora_a.weight.gradient(&gradients).unwrap().to_vec(), [8.0]);
}

#[test]
fn a_plan_uses_the_alpha_that_was_loaded() {
    let (mut layer, x) = (compile_module(unit_adapter(2.0)), Cpu::default().ones_of::<_, f32>((1,)));
    for expected in [3.0, 9.0] {
        assert_eq!(layer.call(&x, |layer, x| layer.forward(x)).to_vec(), [expected]);
        layer.load_state(&unit_adapter(8.0).state().unwrap()).unwrap();
    }
}

#[test]
fn adapters_that_were_saved_without_a_version_open_whole() {
    // The second is as the `finetune` example writes it, with one alpha for all layers.
    for (file, expected) in [("adapter-1.safetensors", 3.0), ("adapter-1-finetune.safetensors", 9.0)] {
        let mut layer = Lora::new(unit_adapter(0.0).base, 1, 2.0);
        assert_eq!(layer.load_partial(stored(file)).unwrap().missing, ["weight"]);
        assert_eq!(factor(&layer), expected, "{file}");
    }
}

#[test]
fn an_alpha_that_does_not_belong_changes_nothing() {
    let mut layer = unit_adapter(2.0);
    let of_another_rank = Lora::new(unit_adapter(0.0).base, 2, 8.0).trainable_state().unwrap();
    assert_eq!(layer.load_state_partial(&of_another_rank).unwrap().misshapen.len(), 2);
    let with_text = |key: &str, text: &str| -> NamedTensors {
        let mut state = unit_adapter(8.0).state().unwrap();
        state.metadata_mut().insert(key.into(), text.into()).expect("the state has this key");
        state
    };
    assert_refused(layer.load_state(&with_text("lora_B.weight:lora_alpha", "inf")), &["lora_alpha", "finite"]);
    assert_refused(layer.load_state(&with_text("shapewise.state", "3")), &["version 3"]);
    assert_eq!(factor(&layer), 3.0);
}

#[test]
fn the_trainable_state_has_all_that_training_changed() {
    let build = || {
        let dev = Cpu::seeded(1);
        let mut rest = (BatchNorm::new(&dev, 2), QuantizedLinear::of(&Linear::new(&dev, 2, 2)));
        rest.freeze();
        (Lora::new(Linear::new(&dev, 2, 2), 1, 2.0), rest)
    };
    let (mut trained, mut loaded, x) = (build(), build(), Cpu::seeded(2).normal_of::<_, f32>((4, 2)));
    let gradients = trained.grad(|model| model.forward(&x).exp().mean());
    Sgd::new(0.1).step(&mut trained, &gradients);
    assert_ne!(values(&loaded.1), values(&trained.1));
    let left_out = loaded.load_state_partial(&trained.trainable_state().unwrap()).unwrap().missing;
    assert_eq!(left_out, ["0.weight", "0.bias", "1.0.weight", "1.0.bias", "1.1.weight", "1.1.scale", "1.1.bias"]);
    assert_eq!(values(&loaded), values(&trained));
}

#[test]
fn a_half_precision_average_resumes_exactly() {
    type Average = MovingAverage<(Param<Rank0, bf16>,)>;
    type Resume<'a> = &'a dyn Fn(&Average, &mut Average);
    let (dev, file) = (Cpu::default(), tempfile::NamedTempFile::new().unwrap());
    let (weight, path) = (|value| (Param::from(dev.tensor(bf16::from_f32(value))),), file.path());
    let snapshot = |average: &Average| Snapshot::of(&dev, average, &Sgd::new(1.0)).unwrap();
    let cases: [(&str, Resume); 5] = [
        ("a state", &|old, new| new.load_state(&old.state().unwrap()).unwrap()),
        ("a file", &|old, new| old.save(path).and_then(|()| new.load(path)).unwrap()),
        ("a clone", &|old, new| *new = old.clone()),
        ("a snapshot", &|old, new| snapshot(old).restore(&dev, new, &mut Sgd::new(1.0)).unwrap()),
        ("a snapshot of its model", &|old, new| {
            let snapshot = Snapshot::of(&dev, &old.model, &Sgd::new(1.0)).unwrap();
            snapshot.restore(&dev, &mut new.model, &mut Sgd::new(1.0)).unwrap();
        }),
    ];
    for (case, resume) in cases {
        let mut average = MovingAverage::new(&weight(1.0), 0.999);
        for _ in 0..100 {
            (0..3).for_each(|_| average.update(&weight(2.0)));
            let mut resumed = MovingAverage::new(&weight(0.0), 0.999);
            resume(&average, &mut resumed);
            average = resumed;
        }
        let mut plain = weight(0.0);
        plain.load_state(&average.state().unwrap()).unwrap();
        // 2 - 0.999^300 is 1.2593, and this is the nearest `bf16`.
        assert_eq!([values(&average.model), values(&plain)], [(); 2].map(|()| values(&weight(1.2578125))), "{case}");
    }

    let mut old = MovingAverage::new(&weight(0.0), 0.999);
    old.load(stored("average-1.safetensors")).unwrap();
    assert_eq!(values(&old), values(&weight(1.5)));
}
