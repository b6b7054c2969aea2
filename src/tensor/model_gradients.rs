//! The gradients of a model's parameters, and which parameter each belongs to. `optim/gradients.rs` has their methods.
use super::Origin;
use crate::autodiff::{GradientSum, ResultHistory, Value, next_id};
use crate::device::Cpu;
use crate::error::{Error, Result};
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

/// A gradient for each parameter that a loss depends on, from a model's [`grad`](crate::nn::Derivatives::grad) or
/// [`value_and_grad`](crate::nn::Derivatives::value_and_grad). It is what an [optimizer](crate::optim::Optimizer) steps
/// with.
#[derive(Clone)]
pub struct Gradients<D = Cpu> {
    pub(crate) by_parameter: ByParameter,
    pub(crate) origin: Origin,
    device: PhantomData<D>,
}

impl<D> Gradients<D> {
    pub(crate) fn new(by_parameter: ByParameter) -> Self {
        Self { by_parameter, origin: Origin::default(), device: PhantomData }
    }
}

impl<D> fmt::Debug for Gradients<D> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shapes: Vec<_> = self.by_parameter.iter().map(|(_, gradient)| gradient.value.dims()).collect();
        f.debug_struct("Gradients").field("shapes", &shapes).finish()
    }
}

/// [`Gradients`] or a pointer to them, as a bound with a clear message.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the gradients of a model; get those from `model.grad(|model| loss)`",
    label = "this is not from `model.grad` or `model.value_and_grad`",
    note = "`backward()` differentiates by tensors that are `traced()`, and to it a parameter is a constant"
)]
pub trait OfModel<D> {
    /// The gradients.
    fn gradients(&self) -> &Gradients<D>;
}

#[diagnostic::do_not_recommend]
impl<D> OfModel<D> for Gradients<D> {
    fn gradients(&self) -> &Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<D, P: Deref<Target: OfModel<D>>> OfModel<D> for P {
    fn gradients(&self) -> &Gradients<D> {
        (**self).gradients()
    }
}

/// Says which parameter a gradient or an optimizer's state belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ParamKey {
    /// The same for a parameter and all its clones.
    pub(crate) id: u64,
    /// The same only for parameters that are tied.
    pub(crate) cell_id: u64,
    /// Changes with the values. A clone starts with that of its original.
    pub(crate) version: u64,
}

impl ParamKey {
    /// For two keys with one `id`: whether they are the same parameter at any two times, or clones with equal values.
    pub(crate) fn matches(self, other: Self) -> bool {
        self.cell_id == other.cell_id || self.version == other.version
    }
}

/// [`Gradients`] without the device's type.
#[derive(Clone)]
pub(crate) struct ByParameter {
    /// In order of `id`, with one for each.
    entries: Vec<(ParamKey, GradientSum)>,
    /// When they were computed, on the clock of [`next_id`].
    pub(crate) time: u64,
    pub(crate) status: Status,
    /// How much of a gradient's history the user sees. It is applied on reading, or each accumulation would add a node.
    pub(crate) history: ResultHistory,
}

/// What loss scaling and clipping have done to gradients, and found in them.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Status {
    /// Whether the gradients are known to be still multiplied by a loss scaler's factor.
    pub(crate) is_scaled: bool,
    /// Whether a loss scaler has divided them by its factor.
    pub(crate) is_unscaled: bool,
    /// Whether clipping or a loss scaler has found that one is not finite. A step then skips them.
    pub(crate) overflowed: bool,
}

impl FromIterator<(ParamKey, GradientSum)> for ByParameter {
    fn from_iter<I: IntoIterator<Item = (ParamKey, GradientSum)>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_unstable_by_key(|(key, _)| key.id);
        Self { entries, time: next_id(), status: Status::default(), history: ResultHistory::Recorded }
    }
}

impl ByParameter {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &(ParamKey, GradientSum)> {
        self.entries.iter()
    }

    pub(crate) fn gradients_mut(&mut self) -> impl Iterator<Item = (ParamKey, &mut GradientSum)> {
        self.entries.iter_mut().map(|(key, gradient)| (*key, gradient))
    }

    fn position(&self, id: u64) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&id, |(key, _)| key.id)
    }

    /// The gradient of this parameter.
    pub(crate) fn get(&self, key: ParamKey) -> Option<&GradientSum> {
        let (found, gradient) = &self.entries[self.position(key.id).ok()?];
        found.matches(key).then_some(gradient)
    }

    /// Whether the gradient under this parameter's `id` is that of a clone with other values.
    pub(crate) fn is_of_clone(&self, key: ParamKey) -> bool {
        self.position(key.id).is_ok_and(|at| !self.entries[at].0.matches(key))
    }

    /// Drops the gradients that `is_replaced` picks, and adds `new`.
    #[cfg(feature = "mpi")]
    pub(crate) fn replace_all(&mut self, is_replaced: impl Fn(ParamKey) -> bool, new: Vec<(ParamKey, GradientSum)>) {
        self.entries.retain(|&(key, _)| !is_replaced(key));
        self.entries.extend(new);
        self.entries.sort_by_key(|(key, _)| key.id);
    }

    /// One of these gradients as the user gets it, in its parameter's element type.
    pub(crate) fn finished(&self, op: &'static str, gradient: &GradientSum) -> Result<Value> {
        gradient.rounded(op).map(|value| self.history.finish(value))
    }

    /// Refuses gradients that are too large by a loss scaler's factor.
    pub(crate) fn require_unscaled(&self, op: &'static str) -> Result<()> {
        let reason = "these are the gradients of a scaled loss; call `scaler.unscale` before clipping, and step with \
                      `scaler.step`";
        if self.status.is_scaled { Err(Error::argument(op, reason)) } else { Ok(()) }
    }

    /// Adds the gradients of another pass.
    pub(crate) fn accumulate(&mut self, more: Self) -> Result<()> {
        let refuse = |reason| Err(Error::argument("accumulate", reason));
        if self.entries.is_empty() {
            *self = more;
            return Ok(());
        }
        if more.entries.iter().any(|&(key, _)| self.is_of_clone(key)) {
            return refuse(
                "the gradients are of clones that hold different values; `fork` a copy that is meant to differ",
            );
        }
        if self.status.is_unscaled != more.status.is_unscaled && !more.entries.is_empty() {
            return refuse("only one of the two has been unscaled; accumulate first, and `unscale` the total");
        }
        self.time = self.time.max(more.time);
        self.status.overflowed |= more.status.overflowed;
        self.status.is_scaled |= more.status.is_scaled;
        self.history.add(more.history);
        GradientSum::add_all(&mut self.entries, more.entries, |key| key.id)
    }
}
