//! Each rank also trains with no `distributed` at all, and that run is the reference.
use crate::{as_rank, assert_says, launch, on_ranks};
use shapewise::distributed::{DataParallel, Group, Reduce};
use shapewise::nn::{BatchNorm, Batches, Dropout, Linear, Param, Tanh};
use shapewise::optim::{Adam, LossScaler, Sgd, Snapshot};
use shapewise::prelude::*;

type Model = (Linear<usize, usize>, Tanh, Linear<usize, usize>);
type Batch = (Tensor<(usize, usize)>, Tensor<(usize,), i64>);

/// Batches of 8 are uneven on three ranks, and the last has one sample, which leaves the other shards empty.
const SAMPLES: usize = 33;
const BATCH: usize = 8;
/// Of five steps each.
const EPOCHS: usize = 10;

fn setting(seed: u64) -> (Cpu, Batch, Model) {
    let dev = Cpu::seeded(1);
    let x = dev.normal_of((SAMPLES, 5));
    let labels = dev.tensor_from_vec((0..SAMPLES as i64).map(|i| i % 3).collect(), (SAMPLES,));
    dev.seed(seed);
    let model = (Linear::new(&dev, 5, 16), Tanh, Linear::new(&dev, 16, 3));
    (dev, (x, labels), model)
}

fn loss(model: &Model, (x, labels): &Batch) -> Tensor<Rank0> {
    model.forward(x).cross_entropy(labels)
}

fn values(model: &impl Module) -> Vec<f64> {
    model.state().unwrap().iter().flat_map(|(_, x)| x.converted::<DynShape, f64>().unwrap().to_vec()).collect()
}

fn alone(mut optimizer: impl Optimizer) -> Model {
    let (_, (x, labels), mut model) = setting(0);
    for batch in (0..EPOCHS).flat_map(|_| Batches::shuffled((&x, &labels), BATCH)) {
        let gradients = model.grad(|model| loss(model, &batch));
        optimizer.step(&mut model, &gradients);
    }
    model
}

fn epoch(model: &mut Model, optimizer: &mut DataParallel<impl Optimizer>, (x, labels): &Batch) {
    for shard in optimizer.shards(Batches::shuffled((x, labels), BATCH)) {
        let gradients = model.grad(|model| loss(model, &shard));
        optimizer.step(model, &gradients);
    }
}

#[track_caller]
fn assert_same_on_all_ranks(group: &Group, model: &impl Module) {
    let own = values(model);
    assert_eq!(group.broadcast(&Cpu::default().tensor_from_slice(&own, (own.len(),)), 0).to_vec(), own);
}

#[track_caller]
fn assert_matches(group: &Group, model: &impl Module, reference: &impl Module) {
    let gaps: Vec<f64> = values(model).iter().zip(values(reference)).map(|(a, b)| (a - b).abs()).collect();
    let largest = gaps.iter().copied().max_by(f64::total_cmp).unwrap();
    assert!(largest <= 1e-5, "the parameters differ by {largest}");
    assert_same_on_all_ranks(group, model);
}

#[test]
fn fifty_steps_match_a_single_process() {
    fn check(group: &Group, optimizer: impl Optimizer + Clone) {
        // Only rank 0 starts as the reference does.
        let (_, data, mut model) = setting(group.rank() as u64);
        let mut parallel = DataParallel::new(group, &mut model, optimizer.clone()).unwrap();
        (0..EPOCHS).for_each(|_| epoch(&mut model, &mut parallel, &data));
        assert_matches(group, &model, &alone(optimizer));
    }
    on_ranks(&[1, 2, 3], |group, _| {
        check(group, Sgd::new(0.05).momentum(0.9));
        check(group, Adam::adamw(0.01));
    });
}

#[test]
fn a_run_resumes_on_another_number_of_ranks() {
    let is_rank = as_rank(|group, folder, stop| {
        let ((dev, data, mut model), path) = (setting(0), folder.join("run.safetensors"));
        let mut adam = DataParallel::new(&group, &mut model, Adam::new(0.01)).unwrap();
        let (mut start, stop) = (0, stop.parse().unwrap());
        if let Some(snapshot) = group.resume(&path).unwrap() {
            snapshot.restore(&dev, &mut model, &mut adam).unwrap();
            start = snapshot.note("epoch").unwrap();
        }
        (start..stop).for_each(|_| epoch(&mut model, &mut adam, &data));
        let snapshot = Snapshot::of(&dev, &model, &adam).unwrap().with_note("epoch", stop);
        group.save(&snapshot, &path).unwrap();
        assert_says(group.save(&snapshot, folder.join("absent/run")), "absent/run");
        if stop == EPOCHS {
            assert_eq!(start, 7);
            assert_matches(&group, &model, &alone(Adam::new(0.01)));
        }
    });
    let folder = tempfile::tempdir().unwrap();
    for (ranks, stop) in [(3, 3), (1, 7), (2, EPOCHS)].into_iter().filter(|_| !is_rank) {
        launch(ranks, folder.path(), &stop.to_string()).unwrap();
    }
}

#[test]
fn accumulated_and_clipped_gradients_match() {
    on_ranks(&[3], |group, _| {
        let ((_, (x, labels), mut model), (.., mut reference)) = (setting(0), setting(0));
        let mut sgd = DataParallel::new(group, &mut model, Sgd::new(0.5)).unwrap();
        let (mut total, mut expected) = (Gradients::default(), Gradients::default());
        for batch in Batches::new((&x, &labels), BATCH) {
            let shard = sgd.shard((&batch.0, &batch.1));
            let (part, mut gradients) = model.value_and_grad(|model| loss(model, &shard));
            let (whole, of_whole) = reference.value_and_grad(|model| loss(model, &batch));
            assert!((sgd.mean(part.item()) - f64::from(whole.item())).abs() <= 1e-5);
            sgd.average(&model, &mut gradients);
            total.accumulate(gradients);
            expected.accumulate(of_whole);
        }
        assert!(total.clip_norm(&model, 0.1).min(expected.clip_norm(&reference, 0.1)) > 0.1);
        sgd.step(&mut model, &total);
        Sgd::new(0.5).step(&mut reference, &expected);
        assert_matches(group, &model, &reference);

        sgd.shards(Batches::new(&x, BATCH)).for_each(drop);
        assert_says(sgd.try_step(&mut model, &total), "`average` the gradients of each");
    });
}

#[test]
fn the_scaler_skips_on_all_ranks_or_none() {
    on_ranks(&[3], |group, _| {
        let mut w = Param::from(Cpu::default().tensor(1.0f32));
        let mut sgd = DataParallel::new(group, &mut w, Sgd::new(0.125)).unwrap();
        let mut scaler = LossScaler::new(32_768.0, 100);
        // Only rank 1 overflows, until the factor is down to 8,192.
        let slope = if group.rank() == 1 { 4.0 } else { 1.0 };
        let stepped = [(); 3].map(|()| {
            let gradients = w.grad(|w| scaler.scale(&(w.tensor().to_dtype::<f16>() * slope)));
            scaler.step(&mut sgd, &mut w, gradients)
        });
        assert_eq!((stepped, scaler.factor()), ([false, false, true], 8_192.0));
        assert!((w.tensor().item() - 0.75).abs() <= 1e-5);
    });
}

#[test]
fn a_gradient_through_a_collective_is_refused() {
    on_ranks(&[2], |group, _| {
        let w = Param::from(Cpu::default().tensor([1.0f32]));
        assert_says(w.try_grad(|w| group.all_gather(&w.tensor()).sum()), "between ranks");
        assert!(w.try_grad(|w| group.all_gather(&w.tensor().detach()).sum()).is_ok());
    });
}

#[test]
fn parameters_of_every_sort() {
    on_ranks(&[2], |group, _| {
        let (dev, rank) = (Cpu::default(), group.rank());
        let one = || Param::from(dev.tensor(1.0f32));
        let (tied, large) = (one(), Param::from(dev.zeros_of::<_, f64>((2_200_000,))));
        let mut model = (tied.share(), tied, one(), one(), Param::from(dev.tensor(f16::ONE)), large);
        let mut sgd = DataParallel::new(group, &mut model, Sgd::new(1.0)).unwrap();
        sgd.set_weight([3, 1][rank]);
        let mut gradients = model.grad(|model| {
            let mut loss = model.0.tensor() + model.1.tensor() * rank as f32;
            loss += model.4.tensor().to_dtype::<f32>() * (rank + 1) as f32;
            if rank == 1 {
                loss += model.2.tensor() + model.5.tensor().sum().to_dtype::<f32>();
            }
            loss
        });
        sgd.average(&model, &mut gradients);
        assert!(model.3.gradient(&gradients).is_none(), "no rank used it");
        sgd.step(&mut model, &gradients);
        let scalars = [&model.0, &model.1, &model.2, &model.3].map(|w| w.tensor().item());
        assert_eq!((scalars, model.4.tensor().item().to_f32()), ([-0.25, -0.25, 0.75, 1.0], -0.25));
        assert!(model.5.tensor().to_vec().iter().all(|&x| x == -0.25));
    });
}

#[test]
fn ranks_drop_out_differently_but_share_their_order_and_buffers() {
    on_ranks(&[2], |group, _| {
        let dev = Cpu::default();
        let mut model = (Dropout::new(0.5), BatchNorm::new(&dev, 64));
        let mut sgd = DataParallel::new(group, &mut model, Sgd::new(0.1)).unwrap();
        let (ids, mut seen) = (dev.arange(0i64, 12, 1), Vec::new());
        dev.seed(group.rank() as u64);
        for ids in sgd.shards(Batches::shuffled(&ids, 4)) {
            seen.extend(group.all_gather(&ids).to_vec());
            let dropped = model.0.forward(dev.ones_of::<_, f32>((ids.len(), 64)));
            assert_ne!(group.all_reduce(&dropped, Reduce::Min), group.all_reduce(&dropped, Reduce::Max));
            let gradients = model.grad(|model| model.1.forward(dropped).square().mean());
            sgd.step(&mut model, &gradients);
            assert_same_on_all_ranks(group, &model);
        }
        seen.sort_unstable();
        assert_eq!(seen, ids.to_vec());
    });
}
