//! Models that are made from others, and the batches that feed them.
use crate::{assert_refused, values};
use shapewise::nn::{BatchNorm, DataLoader, Dataset, Lambda, Linear, Lora, MovingAverage, Parallel, Param};
use shapewise::nn::{QuantizedLinear, Relu, Residual};
use shapewise::optim::{Adam, RmsProp, Snapshot};
use shapewise::prelude::*;
use shapewise::testing::assert_close;

#[test]
fn a_projected_shortcut_is_two_branches_and_a_closure() {
    let dev = Cpu::default();
    type Row = Tensor<Rank1<3>>;
    let linear = || Linear::new(&dev, Const::<2>, Const::<3>);
    let model = (Parallel(((linear(), Relu), linear())), Lambda(|(a, b): (Row, Row)| a + b), Residual(Relu));
    let x = dev.tensor([1.0f32, -2.0]);
    let sum = model.0.0.0.forward(&x) + model.0.0.1.forward(&x);
    assert_eq!(model.to_device(&dev).forward(&x), &sum + sum.relu());
    assert_eq!(model.parameter_names(), ["0.0.0.weight", "0.0.0.bias", "0.1.weight", "0.1.bias"]);
    assert_refused(Residual(Linear::new(&dev, 2, 1)).try_forward(&x), &["Residual", "[2]", "[1]"]);
}

#[test]
fn conversion_keeps_ties_frozen_weights_and_integers() {
    let dev = Cpu::default();
    let linear = Linear::new(&dev, 2, 2).without_bias();
    let mut model = (linear.share(), linear, BatchNorm::new(&dev, 2));
    model.2.weight.freeze();
    let wide = model.to_dtype::<f64>();
    assert_eq!(values(&wide), values(&model));
    let summary = wide.summary();
    assert_eq!((summary.parameters, summary.trainable, summary.bytes), (8, 6, 8 * 13));
    assert!(summary.to_string().contains("tied to 0.weight") && summary.to_string().contains("i64"));
}

#[test]
fn a_half_precision_average_does_not_stall() {
    let dev = Cpu::default();
    let mut model = (Param::from(dev.tensor(bf16::ONE)), BatchNorm::new(&dev, 1));
    let mut average = MovingAverage::new(&model, 0.999);
    model.0.set(&dev.tensor(bf16::from_f32(2.0))).unwrap();
    model.1.running_mean.set(&dev.tensor([5.0]).with_shape()).unwrap();
    (0..100).for_each(|_| average.update(&model));
    assert_eq!(average.model.0.tensor().item(), bf16::from_f64(2.0 - 0.999f64.powi(100)));
    assert_eq!(average.model.1.running_mean.tensor().to_vec(), [5.0]);

    average.load_state(&model.state().unwrap()).unwrap();
    average.update(&model);
    assert_eq!(values(&average), values(&model));
    assert_refused(average.try_update(&(model.0.clone(), BatchNorm::new(&dev, 2))), &["another model", "1.weight"]);
    assert_refused(average.try_update(&model.0), &["names"]);
}

#[test]
fn an_adapter_learns_alone_and_is_saved_alone() {
    let dev = Cpu::default();
    let base = QuantizedLinear::of(&Linear::new(&dev, Const::<4>, Const::<3>));
    let (mut layer, x) = (Lora::new(base.clone(), 1, 2.0), dev.normal::<Rank2<16, 4>, f32>());
    let target = base.forward(&x) + x.sum_over(Keep(At::<1>));
    let mut adam = Adam::new(0.05);
    for _ in 0..100 {
        let gradients = layer.grad(|layer| layer.forward(&x).mse(&target));
        adam.step(&mut layer, &gradients);
    }
    assert!(layer.forward(&x).mse(&target).item() < 0.01);
    assert_eq!(values(&layer.base), values(&base));

    let (adapter, mut fresh) = (layer.trainable_state().unwrap(), Lora::new(base, 1, 2.0));
    assert_eq!(adapter.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["lora_A.weight", "lora_B.weight"]);
    assert_eq!(fresh.load_state_partial(&adapter).unwrap().missing, ["weight", "scale", "bias"]);
    assert_close!(fresh.to_device(&dev).forward(&x), layer.forward(&x));
}

#[test]
fn rmsprop_resumes_with_the_moments_that_it_uses() {
    let dev = Cpu::default();
    let step = |w: &mut Param<Rank1<2>>, optimizer: &mut RmsProp| {
        let gradients = w.grad(|w| w.tensor().square().sum());
        optimizer.step(w, &gradients);
    };
    for (momentum, centered, moments) in [(0.0, false, 1), (0.9, false, 2), (0.0, true, 2), (0.9, true, 3)] {
        let new =
            || (Param::from(dev.tensor([1.0f32, -2.0])), RmsProp::new(0.01).momentum(momentum).centered(centered));
        let ((mut w, mut optimizer), (mut resumed_w, mut resumed)) = (new(), new());
        step(&mut w, &mut optimizer);
        assert_eq!(optimizer.state().unwrap().len(), moments + 1);
        Snapshot::of(&dev, &w, &optimizer).unwrap().restore(&dev, &mut resumed_w, &mut resumed).unwrap();
        step(&mut w, &mut optimizer);
        step(&mut resumed_w, &mut resumed);
        assert_eq!(values(&resumed_w), values(&w));
    }
}

#[test]
fn a_loader_gives_each_sample_once_in_a_new_order() {
    let dev = Cpu::default();
    let samples: Vec<_> = (0..10i64).map(|i| (vec![i, -i], i, i.to_string())).collect();
    let loader = DataLoader::new(&dev, &samples, 4).shuffled();
    let pass = || {
        let batches = loader.batches().map(Result::unwrap);
        batches.flat_map(|(pairs, labels, names)| {
            assert_eq!((pairs.select::<1>(0), names.len()), (labels.clone(), labels.len()));
            labels.to_vec()
        })
    };
    let mut first: Vec<_> = pass().collect();
    assert_ne!(first, pass().collect::<Vec<_>>());
    first.sort();
    assert_eq!(first, Vec::from_iter(0..10));
    assert_eq!((loader.batches().len(), loader.clone().drop_last().batches().len()), (3, 2));
}

#[test]
fn a_bad_sample_fails_its_own_batch() {
    struct Ragged;
    impl Dataset for Ragged {
        type Sample = Vec<u8>;
        fn len(&self) -> usize {
            4
        }
        fn sample(&self, index: usize) -> shapewise::Result<Vec<u8>> {
            if index == 0 { Err(std::io::Error::other("0.png is damaged").into()) } else { Ok(vec![0; index]) }
        }
    }
    let loader = DataLoader::new(&Cpu::default(), Ragged, 2);
    let mut batches = loader.batches();
    assert_refused(batches.next().unwrap(), &["0.png is damaged"]);
    assert_refused(batches.next().unwrap(), &["[2]", "[3]", "batches_with"]);
    assert_eq!(loader.batches_with(|samples| Ok(samples.concat().len())).last().unwrap().unwrap(), 5);
}
