//! Settings for some of a model's parameters.
use crate::device::{Array, Cpu};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::io::NamedTensors;
use crate::nn::{Tied, mismatch};
use crate::tensor::{Create, example};
use foldhash::HashMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

type Predicate = AssertUnwindSafe<Box<dyn Fn(&str, &[usize]) -> bool + Send + Sync>>;

/// Settings for the parameters that a predicate picks by name and shape, within one optimizer.
///
/// A parameter may be in several groups, and a later group's setting then replaces an earlier one's. A tied weight is
/// picked by any of its names. A group that picks nothing is most likely a typo, so the step is an error.
#[doc = example!(
    "use shapewise::{nn::Linear, optim::{Adam, ParamGroup}};"
    ""
    "let mut model = (Linear::new(&dev, 4, 8), Linear::new(&dev, 8, 8), Linear::new(&dev, 8, 2));"
    "let mut adamw = Adam::adamw(1e-3)"
    "    .group(ParamGroup::new(\"biases\", |_, dims| dims.len() < 2).weight_decay(0.0))"
    "    .group(ParamGroup::new(\"head\", |name, _| name.starts_with(\"2.\")).rate_factor(10.0))"
    "    .group(ParamGroup::new(\"stem\", |name, _| name.starts_with(\"0.\")).frozen(true));"
    ""
    "let stem = model.0.weight.tensor();"
    "let gradients = model.grad(|model| model.forward(dev.ones_of::<_, f32>((4,))).sum());"
    "adamw.step(&mut model, &gradients);"
    "assert_eq!(model.0.weight.tensor(), stem);"
)]
#[derive(Clone)]
#[must_use]
pub struct ParamGroup {
    label: String,
    picks: Arc<Predicate>,
    settings: Settings,
}

/// What groups say about one parameter. `None` leaves it to the optimizer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Settings {
    pub(super) rate_factor: Option<f64>,
    pub(super) weight_decay: Option<f64>,
    pub(super) frozen: Option<bool>,
}

impl ParamGroup {
    /// The parameters for whose name and sizes `picks` is true. Errors call the group `label`.
    pub fn new(label: impl Into<String>, picks: impl Fn(&str, &[usize]) -> bool + Send + Sync + 'static) -> Self {
        Self { label: label.into(), picks: Arc::new(AssertUnwindSafe(Box::new(picks))), settings: Settings::default() }
    }

    /// Their learning rate is the optimizer's times `factor`, so that it follows a [`Schedule`](super::Schedule).
    pub fn rate_factor(mut self, factor: f64) -> Self {
        self.settings.rate_factor = Some(factor);
        self
    }

    /// Their weight decay, in place of the optimizer's.
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.settings.weight_decay = Some(weight_decay);
        self
    }

    /// Whether the optimizer leaves them alone. They still get gradients; [`freeze`](crate::nn::Module::freeze) on
    /// the module saves that work too.
    pub fn frozen(mut self, frozen: bool) -> Self {
        self.settings.frozen = Some(frozen);
        self
    }
}

impl fmt::Debug for ParamGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("ParamGroup").field(&self.label).field(&self.settings).finish()
    }
}

impl Settings {
    fn check(self, op: &'static str, owner: &str) -> Result<Self> {
        for (setting, value) in [(RATE_FACTOR, self.rate_factor), (WEIGHT_DECAY, self.weight_decay)] {
            if let Some(value) = value.filter(|value| !(0.0..f64::INFINITY).contains(value)) {
                Error::require_not_negative(op, &format!("{setting} of {owner:?}"), value)?;
            }
        }
        Ok(self)
    }

    fn or(self, earlier: Self) -> Self {
        Self {
            rate_factor: self.rate_factor.or(earlier.rate_factor),
            weight_decay: self.weight_decay.or(earlier.weight_decay),
            frozen: self.frozen.or(earlier.frozen),
        }
    }
}

const RATE_FACTOR: &str = "rate_factor";
const WEIGHT_DECAY: &str = "weight_decay";
const FROZEN: &str = "frozen";

/// The groups of one optimizer.
#[derive(Clone, Debug, Default)]
pub(super) struct Groups {
    /// Settings that were loaded from a snapshot, by parameter name. A file cannot hold the groups' predicates.
    restored: HashMap<String, Settings>,
    /// The same by parameter id, since a snapshot may hold the model inside a larger one, under other names than a step
    /// sees.
    restored_by_id: HashMap<u64, Settings>,
    added: Vec<ParamGroup>,
    /// What each parameter had in its last step, by its id. A snapshot stores these, for the same reason.
    last_used: HashMap<u64, Settings>,
}

impl Groups {
    pub(super) fn add(&mut self, group: ParamGroup) {
        self.added.push(group);
        self.last_used.clear();
    }

    /// The settings of each of `parameters`, for a step.
    pub(super) fn for_step(&mut self, op: &'static str, parameters: &[Tied]) -> Result<Vec<Settings>> {
        let all = self.resolve(op, parameters, true)?;
        if !self.added.is_empty() {
            self.last_used.extend(parameters.iter().map(|tied| tied.key.id).zip(all.iter().copied()));
        }
        Ok(all)
    }

    fn resolve(&self, op: &'static str, parameters: &[Tied], must_pick: bool) -> Result<Vec<Settings>> {
        let restored = |tied: &Tied| {
            let by_id = self.restored_by_id.get(&tied.key.id);
            by_id.or_else(|| self.restored.get(tied.name())).copied().unwrap_or_default()
        };
        let mut all: Vec<_> = parameters.iter().map(restored).collect();
        for ParamGroup { label, picks, settings } in &self.added {
            let (settings, mut picked_any) = (settings.check(op, label)?, false);
            for (tied, own) in parameters.iter().zip(&mut all) {
                if tied.names().any(|name| (picks.0)(name, &tied.param().dims)) {
                    (*own, picked_any) = (settings.or(*own), true);
                }
            }
            if must_pick && !picked_any {
                let some: Vec<_> = parameters.iter().map(Tied::name).take(5).collect();
                let reason = format!("the group {label:?} picks no parameter; names begin {some:?}");
                return Err(Error::argument(op, reason));
            }
        }
        Ok(all)
    }

    /// A scalar `NAME.SETTING` for each setting of each parameter.
    pub(super) fn state(&self, op: &'static str, parameters: &[Tied]) -> Result<NamedTensors> {
        let (host, mut all) = (Cpu::implicit()?, NamedTensors::new());
        for (tied, settings) in parameters.iter().zip(self.resolve(op, parameters, self.last_used.is_empty())?) {
            let settings = self.last_used.get(&tied.key.id).copied().unwrap_or(settings);
            for (setting, value) in [(RATE_FACTOR, settings.rate_factor), (WEIGHT_DECAY, settings.weight_decay)] {
                if let Some(value) = value {
                    all.insert(format!("{}.{setting}", tied.name()), &host.try_tensor(value)?);
                }
            }
            if let Some(frozen) = settings.frozen {
                all.insert(format!("{}.{FROZEN}", tied.name()), &host.try_tensor(frozen)?);
            }
        }
        Ok(all)
    }

    /// Takes what [`state`](Self::state) gave out of `given`. `None` if there is none of it.
    pub(super) fn take_state(
        op: &'static str,
        parameters: &[Tied],
        given: &mut HashMap<&str, &Array>,
    ) -> Result<Option<Self>> {
        let (mut groups, count) = (Self::default(), given.len());
        for tied in parameters {
            let mut take = |setting: &str, kind: Kind| -> Result<Option<f64>> {
                let name = format!("{}.{setting}", tied.name());
                let Some(array) = given.remove(name.as_str()) else { return Ok(None) };
                if let Some(reason) = mismatch(&name, array, &[], kind) {
                    return Err(Error::StateMismatch { missing: vec![], extra: vec![], misshapen: vec![reason] });
                }
                Ok(Some(array.dense_as(op, Kind::F64)?.to_vec(op)?[0]))
            };
            let (rate_factor, weight_decay) = (take(RATE_FACTOR, Kind::F64)?, take(WEIGHT_DECAY, Kind::F64)?);
            let frozen = take(FROZEN, Kind::Bool)?.map(|frozen| frozen != 0.0);
            let settings = Settings { rate_factor, weight_decay, frozen }.check(op, tied.name())?;
            groups.restored.insert(tied.name().into(), settings);
            groups.restored_by_id.insert(tied.key.id, settings);
        }
        Ok((given.len() < count).then_some(groups))
    }
}
