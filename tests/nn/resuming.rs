//! A run that is saved and resumed equals one that never stopped.
use crate::scalar;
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
