//! The random numbers of tensors that were made without a device, or on one without a seed.
use crate::scalar;
use shapewise::nn::{Dropout, Param};
use shapewise::optim::{Sgd, Snapshot};
use shapewise::prelude::*;
use std::collections::HashSet;
use std::thread;

type Row = Tensor<(usize,)>;
type Source = fn() -> Row;

fn ones() -> Vec<f32> {
    vec![1.0; 64]
}

/// Each way to get a tensor without naming a seed.
fn sources() -> Vec<(&'static str, Source)> {
    vec![
        ("a vector", || Tensor::from(ones())),
        ("an array", || Tensor::from([1.0f32; 64]).with_shape()),
        ("an iterator", || ones().into_iter().collect()),
        ("the default", || (Tensor::<Rank1<64>>::default() + 1.0).with_shape()),
        ("an empty sum", || (std::iter::empty::<Tensor<Rank1<64>>>().sum::<Tensor<Rank1<64>>>() + 1.0).with_shape()),
        ("a new default device", || Cpu::default().ones_of((64,))),
        ("a state", || (Param::from(Tensor::from(ones())),).state().unwrap().get("0").unwrap()),
        #[cfg(feature = "ndarray")]
        ("ndarray", || Tensor::from(ndarray::Array1::from(ones()))),
        #[cfg(feature = "nalgebra")]
        ("nalgebra", || Tensor::from(nalgebra::DVector::from(ones()))),
        #[cfg(feature = "serde")]
        ("serde", || serde_json::from_str(&serde_json::to_string(&Tensor::from(ones())).unwrap()).unwrap()),
    ]
}

fn mask(x: Row) -> Vec<bool> {
    Dropout::new(0.5).forward(x).greater(0).to_vec()
}

fn masks(source: Source) -> [Vec<bool>; 3] {
    [(); 3].map(|()| mask(source()))
}

#[test]
fn each_step_has_a_new_mask() {
    for (case, source) in sources() {
        assert_eq!(HashSet::from(masks(source)).len(), 3, "{case}");
    }
}

#[test]
fn a_seed_repeats_the_masks() {
    for (case, source) in sources() {
        let run = |seed| (Cpu::seeded(seed), masks(source));
        let ((dev, first), (_, other), (_, again)) = (run(1), run(2), run(1));
        assert!(first == again && first != other, "{case}");
        assert!(!first.contains(&mask(dev.ones_of((64,)))), "{case}");
        dev.seed(2);
        assert_eq!(masks(source), other, "{case}");
    }
}

#[test]
fn a_snapshot_resumes_the_masks() {
    for (case, source) in sources() {
        let (dev, mut model, mut sgd) = (Cpu::seeded(1), scalar(0.0), Sgd::new(1.0));
        masks(source);
        let (snapshot, unbroken) = (Snapshot::of(&dev, &model, &sgd).unwrap(), masks(source));
        let resume = move || {
            snapshot.restore(&Cpu::default(), &mut model, &mut sgd).unwrap();
            masks(source)
        };
        assert_eq!(thread::spawn(resume).join().unwrap(), unbroken, "{case}");
    }
}

#[test]
fn no_two_threads_have_the_same_masks() {
    let named = |name: &str| thread::Builder::new().name(name.into());
    let threads = [thread::Builder::new(), thread::Builder::new(), named("pool"), named("pool"), named("other")];
    let masks = threads.map(|thread| thread.spawn(|| mask(Tensor::from(ones()))).unwrap().join().unwrap());
    assert_eq!(HashSet::from(masks).len(), 5);
}

#[test]
fn a_device_with_a_seed_is_not_disturbed_by_others() {
    let (dev, expected) = (Cpu::seeded(3), mask(Cpu::seeded(3).ones_of((64,))));
    for (_, source) in sources() {
        masks(source);
    }
    assert_eq!(mask(dev.ones_of((64,))), expected);
}
