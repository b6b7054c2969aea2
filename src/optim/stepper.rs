//! What the built-in optimizers share: a step that runs one fused kernel per parameter, and changes nothing if it
//! fails.
use super::groups::{Groups, Settings};
use super::moments::{self, Moments};
use crate::autodiff::{Because, GradientSum};
use crate::device::{MapKernel, Source};
use crate::dtype::Number;
use crate::error::{Error, Result};
use crate::io::NamedTensors;
use crate::kernel::{Expr, Var};
use crate::nn::{Owner, Parts, Tied};
use crate::tensor::ByParameter;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::fmt;

/// An optimizer's rule, from `[parameter, moments.., gradient, numbers..]` to `[parameter, moments..]`.
pub(super) struct Formula {
    plain: Expr,
    /// The same for a master weight, with its half-precision parameter as one more target after the moments.
    with_rounded_copy: Expr,
}

impl Formula {
    pub(super) fn new<const N: usize, const M: usize>(rule: impl for<'g> Fn([Var<'g>; N]) -> [Var<'g>; M]) -> Self {
        let with_rounded_copy = Expr::with_outputs(N + 1, |vars| {
            let outputs = rule(std::array::from_fn(|i| vars[if i < M { i } else { i + 1 }]));
            outputs.into_iter().chain([outputs[0]]).collect()
        });
        Self { plain: Expr::with_outputs(N, |vars| rule(std::array::from_fn(|i| vars[i])).into()), with_rounded_copy }
    }

    fn moments(&self) -> usize {
        self.plain.program.outputs.len() - 1
    }
}

/// The step of one parameter.
pub(super) struct Update {
    pub(super) formula: &'static Formula,
    pub(super) numbers: SmallVec<[f64; 8]>,
}

#[derive(Clone)]
pub(super) struct Stepper {
    op: &'static str,
    /// PyTorch's names for the moments.
    names: &'static [&'static str],
    /// By the id of the parameter. A name would not do, since `model.0` and `model.1` may each have a `weight`.
    by_parameter: BTreeMap<u64, ParamEntry>,
    pub(super) groups: Groups,
}

/// The optimizer's state for one parameter.
#[derive(Clone)]
struct ParamEntry {
    /// The parameter's name in its last step.
    name: String,
    owner: Owner,
    moments: Moments,
}

impl ParamEntry {
    fn new(tied: &Tied, moments: Moments) -> Self {
        Self { name: tied.name().into(), owner: tied.owner(), moments }
    }
}

impl fmt::Debug for Stepper {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.by_parameter.values().map(|entry| &entry.name)).finish()
    }
}

/// The prepared update of one parameter.
struct Planned<'a, 'm> {
    tied: &'a Tied<'m>,
    gradient: &'a GradientSum,
    update: Update,
    /// Its new state, if it had none or that was not ready. It is stored only if the step succeeds.
    new_moments: Option<Moments>,
}

impl Stepper {
    pub(super) fn new(op: &'static str, names: &'static [&'static str]) -> Self {
        Self { op, names, by_parameter: BTreeMap::new(), groups: Groups::default() }
    }

    /// Changes which moments are kept. Existing moments stay while the old and new names agree.
    pub(super) fn set_moments(&mut self, names: &'static [&'static str]) {
        let kept = self.names.iter().zip(names).take_while(|(old, new)| old == new).count();
        self.by_parameter.values_mut().for_each(|each| each.moments.arrays.truncate(kept));
        self.names = names;
    }

    /// Refuses a setting that is not at least 0 and below its limit.
    pub(super) fn check(&self, settings: &[(&str, f64, f64)]) -> Result<()> {
        match settings.iter().find(|(_, value, limit)| !(0.0..*limit).contains(value)) {
            Some((name, value, limit)) => {
                Err(Error::argument(self.op, format!("the {name} is {value}; it must be at least 0 and below {limit}")))
            }
            None => Ok(()),
        }
    }

    /// `update` is given each parameter's settings, and its own count of steps with this one.
    pub(super) fn step(
        &mut self,
        parts: Parts,
        gradients: &ByParameter,
        update: impl Fn(Settings, i64) -> Update,
    ) -> Result<()> {
        gradients.require_unscaled(self.op)?;
        let parameters: Vec<_> = parts.checked(self.op)?.parameters().collect();
        let settings = self.groups.for_step(self.op, &parameters)?;
        let mut plans = self.plan(&parameters, settings, gradients, update)?;
        if gradients.status.overflowed {
            return Ok(());
        }
        plans.iter().try_for_each(|plan| self.require_finite(plan))?;
        self.run(&mut plans)?;
        if plans.iter().any(|plan| plan.new_moments.is_some()) {
            self.by_parameter.retain(|_, entry| entry.owner.is_alive());
        }
        for Planned { tied, new_moments, .. } in plans {
            let key = tied.stepped(self.op, gradients);
            self.by_parameter.extend(new_moments.map(|moments| (key.id, ParamEntry::new(tied, moments))));
            let ParamEntry { name, owner, moments } = self.by_parameter.get_mut(&key.id).expect("it has state by now");
            tied.name().clone_into(name);
            *owner = tied.owner();
            moments.steps = moments.steps.saturating_add(1);
            moments.master.iter_mut().for_each(|master| master.rounded_to = Some(key.version));
        }
        Ok(())
    }

    /// A gradient that is not finite would leave NaN in the weights and the moments. The check is skipped where it
    /// would wait for a GPU.
    fn require_finite(&self, Planned { tied, gradient, .. }: &Planned) -> Result<()> {
        if !gradient.value.array(Because::ReadOut).is_known_not_finite(self.op)? {
            return Ok(());
        }
        let reason = format!(
            "the gradient of {:?} holds NaN or an infinity, so nothing was changed; to skip such steps, call \
             `gradients.clip_norm` first",
            tied.name()
        );
        Err(Error::argument(self.op, reason))
    }

    fn plan<'a, 'm>(
        &self,
        parameters: &'a [Tied<'m>],
        settings: Vec<Settings>,
        gradients: &'a ByParameter,
        update: impl Fn(Settings, i64) -> Update,
    ) -> Result<Vec<Planned<'a, 'm>>> {
        let (op, mut plans) = (self.op, Vec::with_capacity(parameters.len()));
        for (tied, settings) in parameters.iter().zip(settings) {
            if settings.frozen == Some(true) || tied.is_frozen() {
                continue;
            }
            let entry = self.by_parameter.get(&tied.key.id);
            refuse_ambiguous(op, tied, gradients, entry)?;
            let (Some(gradient), old) = (tied.gradient(gradients), entry.map(|entry| &entry.moments)) else { continue };
            let update = update(settings, old.map_or(0, |old| old.steps).saturating_add(1));
            let new_moments = match old {
                Some(old) if old.is_ready(tied, update.formula.moments()) => None,
                _ => Some(old.cloned().unwrap_or_default().made_ready(op, tied, update.formula.moments())?),
            };
            plans.push(Planned { tied, gradient, update, new_moments });
        }
        if plans.is_empty() {
            let reason = "no parameter of this model has a gradient; compute the loss from the model that its \
                          `value_and_grad` hands to the closure";
            return Err(Error::argument(op, reason));
        }
        Ok(plans)
    }

    /// Allocates for all updates before it runs any, so that a failure leaves every parameter and moment as it was.
    fn run(&mut self, plans: &mut [Planned]) -> Result<()> {
        let mut old: HashMap<u64, _> =
            self.by_parameter.iter_mut().map(|(&id, entry)| (id, &mut entry.moments)).collect();
        let mut locks: Vec<_> = plans.iter().map(|plan| plan.tied.param().lock()).collect();
        let mut prepared = Vec::with_capacity(plans.len());
        for (Planned { tied, gradient, update, new_moments }, data) in plans.iter_mut().zip(&mut locks) {
            let moments = new_moments.as_mut().or_else(|| old.remove(&tied.key.id)).expect("no two have the same id");
            let (param, Update { formula, numbers }) = (tied.param(), &*update);
            let (expr, weight, rounded_copy) = match &mut moments.master {
                Some(master) => (&formula.with_rounded_copy, &mut master.array, Some(param.array_in(data)?)),
                None => (&formula.plain, param.array_in(data)?, None),
            };
            let targets = [weight].into_iter().chain(&mut moments.arrays[..formula.moments()]).chain(rounded_copy);
            let numbers = numbers.iter().map(|&number| Source::Number(Number::Float(number)));
            let kernel =
                MapKernel { op: self.op, program: &expr.program, compute: param.kind.compute(), dims: &param.dims };
            prepared.push(kernel.prepare_update(
                targets,
                [Source::Array(gradient.value.array(Because::TrainingState))].into_iter().chain(numbers),
            )?);
        }
        prepared.into_iter().try_for_each(|update| update.run())
    }

    pub(super) fn state(&self) -> Result<NamedTensors> {
        moments::store(
            self.op,
            self.names,
            self.by_parameter.values().map(|entry| (entry.name.as_str(), &entry.moments)),
        )
    }

    fn named_parameters<'m>(&self, parts: Parts<'m>) -> Result<Vec<Tied<'m>>> {
        Ok(parts.checked(self.op)?.uniquely_named(self.op)?.parameters().collect())
    }

    pub(super) fn state_of(&self, parts: Parts) -> Result<NamedTensors> {
        let parameters = self.named_parameters(parts)?;
        let named =
            parameters.iter().filter_map(|tied| Some((tied.name(), &self.by_parameter.get(&tied.key.id)?.moments)));
        moments::store(self.op, self.names, named)
    }

    pub(super) fn group_state(&self, parts: Parts) -> Result<NamedTensors> {
        self.groups.state(self.op, &self.named_parameters(parts)?)
    }

    /// `count` is how many of the moments the optimizer's settings use.
    pub(super) fn load_state(&mut self, parts: Parts, state: &NamedTensors, count: usize) -> Result<()> {
        let state = parts.renamed_state(state);
        let parameters = self.named_parameters(parts)?;
        let mut given = HashMap::default();
        given.extend(state.iter().map(|(name, tensor)| (name, tensor.value.array(Because::TrainingState))));
        let groups = Groups::take_state(self.op, &parameters, &mut given)?;
        let loaded = moments::load(self.op, &self.names[..count], &parameters, given)?;
        self.by_parameter.retain(|_, entry| entry.owner.is_alive());
        for (tied, moments) in parameters.iter().zip(loaded) {
            self.by_parameter.remove(&tied.key.id);
            self.by_parameter.extend(moments.map(|moments| (tied.key.id, ParamEntry::new(tied, moments))));
        }
        if let Some(groups) = groups {
            self.groups = groups;
        }
        Ok(())
    }
}

/// Implements `Optimizer` and `group` for a struct with the fields `rate` and `stepper`, and the methods `take_step` and
/// `moments_in_use`.
macro_rules! built_in_optimizer {
    ($Name:ident) => {
        const _: () = {
            use crate::{Device, io::NamedTensors, nn::Module, tensor::Gradients};

            impl $Name {
                /// Gives some parameters settings of their own.
                pub fn group(mut self, group: super::ParamGroup) -> Self {
                    self.stepper.groups.add(group);
                    self
                }
            }

            impl super::Optimizer for $Name {
                fn try_step<D: Device>(&mut self, model: &mut impl Module, gradients: &Gradients<D>) -> Result<()> {
                    self.take_step(Parts::of(model), &gradients.by_parameter)
                }
                fn rate(&self) -> f64 {
                    self.rate
                }
                fn set_rate(&mut self, rate: f64) {
                    self.rate = rate;
                }
                fn state(&self) -> Result<NamedTensors> {
                    self.stepper.state()
                }
                fn state_of(&self, model: &impl Module) -> Result<NamedTensors> {
                    self.stepper.state_of(Parts::of(model))
                }
                fn group_state(&self, model: &impl Module) -> Result<NamedTensors> {
                    self.stepper.group_state(Parts::of(model))
                }
                fn load_state(&mut self, model: &impl Module, state: &NamedTensors) -> Result<()> {
                    self.stepper.load_state(Parts::of(model), state, self.moments_in_use())
                }
            }
        };
    };
}
pub(super) use built_in_optimizer;

/// Refuses a step that would mix up a parameter and its clone, or apply one gradient to a tied weight twice.
fn refuse_ambiguous(op: &'static str, tied: &Tied, gradients: &ByParameter, entry: Option<&ParamEntry>) -> Result<()> {
    let name = tied.name();
    let reason = if gradients.is_of_clone(tied.key) {
        format!(
            "the gradient for {name:?} was computed from a clone that holds other values; a step leaves clones \
             behind, so `share` the model; to apply the gradients of a copy that is meant to differ, step with \
             `Gradients::from_named(&model, &gradients.by_name(&copy))`"
        )
    } else if tied.gradient(gradients).is_none() {
        return Ok(());
    } else if entry.is_some_and(|entry| entry.owner.conflicts_with(tied.key)) {
        format!(
            "its state for {name:?} belongs to a clone that holds other values; `fork` a copy that is meant to differ, \
             or give each clone an optimizer of its own"
        )
    } else if tied.was_stepped_elsewhere(gradients) {
        format!(
            "{name:?} is tied to a weight that these gradients have stepped already; step a module that holds both, \
             as in `step(&mut (&mut a, &mut b), ..)`"
        )
    } else {
        return Ok(());
    };
    Err(Error::argument(op, reason))
}
