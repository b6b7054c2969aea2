//! An optimizer that keeps the ranks' copies of a model equal.
use super::shards::{ShardState, Sharder};
use super::{Group, Reduce, Shards, buckets};
use crate::autodiff::{Arg, Because, Elementwise, GradientSum, Value};
use crate::device::{Array, Backend, Cpu, Device, RandomState};
use crate::dtype::Number;
use crate::error::{Error, Result, or_panic};
use crate::io::NamedTensors;
use crate::kernel::expr;
use crate::nn::{Batches, Module, Parts, Samples, Tied};
use crate::optim::Optimizer;
use crate::tensor::{ByParameter, Gradients, example};
use std::collections::HashSet;

const OP: &str = "DataParallel";

/// Wraps an optimizer, so that each step uses the mean gradient of the whole batch, of which each rank has seen a
/// shard. The loss must be a mean over the shard. The [module's page](super) has an example.
///
/// After a step the ranks have equal parameters, and rank 0's buffers and random generator.
#[derive(Debug)]
pub struct DataParallel<O> {
    optimizer: O,
    sharder: Sharder,
    /// Whether the gradients of the next step are averaged already.
    averaged: bool,
}

impl<O: Optimizer> DataParallel<O> {
    /// Gives every rank the parameters, buffers and random generator of rank 0.
    /// # Errors
    /// [`Error::Ranks`] names a parameter or buffer in which the ranks' models differ.
    pub fn new(group: &Group, model: &mut impl Module, optimizer: O) -> Result<Self> {
        let parts = Parts::of(model).distinct();
        group.agree(OP, &describe(&parts), Parts::of(model).checked(OP).map(drop))?;
        let first = parts.first().ok_or_else(|| Error::argument(OP, "the model has no parameters"))?;
        let devices = [first.param().backend.clone(), Cpu::implicit()?.backend().clone()];
        sync_generators(group, &devices, 0.0);
        copy_from_first_rank(group, &parts.iter().collect::<Vec<_>>())?;
        Ok(Self {
            optimizer,
            sharder: Sharder { group: group.clone(), devices, state: <_>::default() },
            averaged: false,
        })
    }

    /// The optimizer inside.
    pub fn inner(&self) -> &O {
        &self.optimizer
    }

    /// The optimizer inside, to change its settings.
    pub fn inner_mut(&mut self) -> &mut O {
        &mut self.optimizer
    }

    /// This rank's part of each batch, in rank 0's order. Every rank passes the same samples.
    /// # Panics
    /// If the ranks differ in their number of samples or their batch size.
    #[track_caller]
    pub fn shards<X: Samples>(&self, batches: Batches<X>) -> Shards<X> {
        or_panic(self.try_shards(batches))
    }

    /// [`shards`](Self::shards), with an error in place of the panic.
    pub fn try_shards<X: Samples>(&self, batches: Batches<X>) -> Result<Shards<X>> {
        Shards::new(self.sharder.clone(), batches)
    }

    /// This rank's part of one batch, which every rank has whole.
    #[track_caller]
    pub fn shard<X: Samples>(&self, batch: X) -> X::Batch {
        or_panic(self.try_shard(batch))
    }

    /// [`shard`](Self::shard), with an error in place of the panic.
    pub fn try_shard<X: Samples>(&self, batch: X) -> Result<X::Batch> {
        let only = Batches::try_new(batch, usize::MAX)?.next_part(|samples| self.sharder.take_rows(samples))?;
        only.ok_or_else(|| Error::argument("shard", "the batch has no samples"))
    }

    /// Sets how many terms this rank's loss is the mean of, until the next shard. It is for ranks that load their own
    /// data, or that count tokens and not rows. With neither this nor a shard, all ranks count alike.
    pub fn set_weight(&mut self, terms: usize) {
        self.sharder.state.update(|state| ShardState { weight: Some(terms as f64), ..state });
    }

    /// The mean over the whole batch of a number that is a mean over this rank's shard, such as the loss.
    #[track_caller]
    pub fn mean(&self, value: impl Into<f64>) -> f64 {
        or_panic(self.try_mean(value))
    }

    /// [`mean`](Self::mean), with an error in place of the panic.
    pub fn try_mean(&self, value: impl Into<f64>) -> Result<f64> {
        let group = &self.sharder.group;
        group.agree("mean", "", Ok(()))?;
        let all = group.exchange([self.weight(), value.into()].map(f64::to_bits));
        let counted = || all.iter().map(|words| words.map(f64::from_bits)).filter(|&[weight, _]| weight > 0.0);
        Ok(counted().map(|[weight, value]| weight * value).sum::<f64>()
            / counted().map(|[weight, _]| weight).sum::<f64>())
    }

    /// Turns this rank's gradients into those of the whole batch. A step does so itself; call this to have them
    /// sooner, to clip or accumulate them. A parameter gets a gradient if it has one on any rank.
    #[doc = example!(
        "use shapewise::distributed::{DataParallel, Group};"
        ""
        "let mut w = shapewise::nn::Param::from(dev.tensor(3.0f32));"
        "let mut sgd = DataParallel::new(&Group::init().unwrap(), &mut w, shapewise::optim::Sgd::new(1.0)).unwrap();"
        "let mut gradients = w.grad(|w| w.tensor().square());"
        "sgd.average(&w, &mut gradients);"
        "gradients.clip_norm(&w, 1.5);"
        "sgd.step(&mut w, &gradients);"
        "assert_eq!(w.tensor().item(), 1.5);"
    )]
    #[track_caller]
    pub fn average<D: Device>(&mut self, model: &impl Module, gradients: &mut Gradients<D>) {
        or_panic(self.try_average(model, gradients));
    }

    /// [`average`](Self::average), with an error in place of the panic.
    pub fn try_average<D: Device>(&mut self, model: &impl Module, gradients: &mut Gradients<D>) -> Result<()> {
        if self.sharder.group.size() > 1 {
            average(&self.sharder, self.weight(), &Parts::of(model).distinct(), &mut gradients.by_parameter)?;
        }
        self.averaged = true;
        Ok(())
    }

    fn weight(&self) -> f64 {
        self.sharder.state.get().weight.unwrap_or(1.0)
    }
}

impl<O: Optimizer> Optimizer for DataParallel<O> {
    fn try_step<D: Device>(&mut self, model: &mut impl Module, gradients: &Gradients<D>) -> Result<()> {
        let mut gradients = gradients.clone();
        if !self.averaged || self.sharder.state.get().pending {
            self.try_average(model, &mut gradients)?;
        }
        self.averaged = false;
        self.optimizer.try_step(model, &gradients)
    }

    fn prepare<D: Device>(&mut self, model: &impl Module, gradients: &mut Gradients<D>) -> Result<()> {
        self.try_average(model, gradients)?;
        self.optimizer.prepare(model, gradients)
    }

    fn rate(&self) -> f64 {
        self.optimizer.rate()
    }

    fn set_rate(&mut self, rate: f64) {
        self.optimizer.set_rate(rate);
    }

    fn state(&self) -> Result<NamedTensors> {
        self.optimizer.state()
    }

    fn state_of(&self, model: &impl Module) -> Result<NamedTensors> {
        self.optimizer.state_of(model)
    }

    fn group_state(&self, model: &impl Module) -> Result<NamedTensors> {
        self.optimizer.group_state(model)
    }

    fn load_state(&mut self, model: &impl Module, state: &NamedTensors) -> Result<()> {
        self.optimizer.load_state(model, state)
    }
}

/// Describes each parameter and buffer on one line, for the ranks to compare.
fn describe(parts: &[Tied]) -> String {
    let line = |tied: &Tied| {
        let role = match tied.param().is_parameter {
            false => "buffer",
            true if tied.is_frozen() => "frozen parameter",
            true => "parameter",
        };
        format!("{role} {:?} of {} {:?}\n", tied.name(), tied.param().kind, tied.param().dims)
    };
    parts.iter().map(line).collect()
}

/// Gives every rank the random generators of rank 0, and returns the sum of their weights. It is one exchange.
fn sync_generators(group: &Group, devices: &[Backend; 2], weight: f64) -> f64 {
    let [a, b, c, d]: [u64; 4] = bytemuck::cast(devices.each_ref().map(|device| device.random_state().0));
    let all = group.exchange([a, b, c, d, weight.to_bits()]);
    let [a, b, c, d, _] = all[0];
    let states: [u128; 2] = bytemuck::cast([a, b, c, d]);
    devices.iter().zip(states).for_each(|(device, state)| device.set_random_state(RandomState(state)));
    all.iter().map(|&[.., weight]| f64::from_bits(weight)).sum()
}

fn copy_from_first_rank(group: &Group, parts: &[&Tied]) -> Result<()> {
    if group.size() == 1 {
        return Ok(());
    }
    let mut arrays = parts.iter().map(|tied| tied.param().array(Because::TrainingState)).collect::<Result<Vec<_>>>()?;
    buckets::apply(OP, &mut arrays, |bucket| group.copied(OP, &bucket, 0))?;
    for (tied, array) in parts.iter().zip(arrays).filter(|_| group.rank() > 0) {
        // A part of a bucket could not be updated in place, and would keep the whole bucket alive.
        tied.set(array.copied_as(OP, array.kind())?.into());
    }
    Ok(())
}

fn average(sharder: &Sharder, weight: f64, parts: &[Tied], gradients: &mut ByParameter) -> Result<()> {
    let (op, Sharder { group, devices, .. }) = ("average", sharder);
    let state = sharder.state.get();
    sharder.state.set(ShardState { pending: false, mixed: false, ..state });
    let unmixed = if state.mixed {
        let reason = "batches of different sizes were sharded since the last step; `average` the gradients of each";
        Err(Error::argument(op, reason))
    } else {
        Ok(())
    };
    // The count of batches detects a rank that has skipped a step by itself.
    let terms = format!("batch {} of {} samples\n{}", state.batches, state.samples, describe(parts));
    group.agree(op, &terms, unmixed)?;

    let total = sync_generators(group, devices, weight);
    if total == 0.0 {
        return Err(Error::argument(op, "every rank has a weight of 0, so there is no mean"));
    }

    let trained = parts.iter().filter(|tied| tied.param().is_parameter && !tied.is_frozen());
    let mut own: Vec<_> = trained.map(|tied| (tied.key, tied.param(), tied.gradient(gradients))).collect();
    let replaced: HashSet<_> = own.iter().map(|(key, ..)| key.id).collect();
    if weight == 0.0 {
        // An empty shard's gradients are dropped and not multiplied by 0, since they may be NaN.
        own.iter_mut().for_each(|(.., gradient)| *gradient = None);
    }
    let mut used: Vec<u8> = own.iter().map(|(.., gradient)| gradient.is_some().into()).collect();
    // All ranks skip the step if one has found an overflow.
    used.push((gradients.status.overflowed && weight > 0.0).into());
    if let Some(wire) = group.wire() {
        wire.reduce(&mut used, mpi::collective::SystemOperation::max());
    }
    let overflowed = used.pop() == Some(1);
    let mut used = used.into_iter();
    own.retain(|_| used.next() == Some(1));

    let mut arrays = Vec::new();
    for (_, param, gradient) in &own {
        // The ranks must agree on the type, whatever sums or scaling have made of their own gradients.
        let zeros = || Array::full(op, &param.backend, &param.dims, param.kind.compute(), Number::Int(0));
        let widened = |gradient: &GradientSum| {
            Ok(gradient
                .value
                .detached(Because::TrainingState)
                .cast(op, param.kind.compute())?
                .into_array(Because::TrainingState))
        };
        arrays.push(gradient.map_or_else(zeros, widened)?);
    }
    buckets::apply(op, &mut arrays, |bucket| {
        // Weighted before the sum, which then overflows only if the mean does.
        let (kind, mut bucket) = (bucket.kind(), Value::from(bucket));
        let weigh = Elementwise::new(op, expr!(|gradient, share| gradient * share), kind.compute());
        let share = weigh.run(&mut [Arg::Spare(&mut bucket), (weight / total).into()])?;
        group.reduced(op, share.array(Because::TrainingState), Reduce::Sum)?.dense_as(op, kind)
    })?;
    let averaged =
        own.into_iter().zip(arrays).map(|((key, param, _), array)| (key, GradientSum::new(array.into(), param.kind)));
    let averaged: Vec<_> = averaged.collect();
    gradients.replace_all(|key| replaced.contains(&key.id), averaged);
    gradients.status.overflowed = overflowed;
    copy_from_first_rank(group, &parts.iter().filter(|tied| !tied.param().is_parameter).collect::<Vec<_>>())
}
