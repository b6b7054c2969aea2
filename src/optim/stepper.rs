//! What the built-in optimizers share: a step that is one fused pass per parameter, and happens whole or not at all.
use super::ParamGroup;
use super::groups::{Groups, Settings};
use super::moments::{self, Moments};
use crate::device::{MapKernel, Source};
use crate::dtype::Number;
use crate::error::{Error, Result};
use crate::io::NamedTensors;
use crate::kernel::{Expr, Var};
use crate::nn::{Parts, Tied};
use crate::ops::{ByLeaf, LeafGradient};
use foldhash::{HashMap, HashSet};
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
    by_parameter: BTreeMap<String, Moments>,
    groups: Groups,
}

impl fmt::Debug for Stepper {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.by_parameter.keys()).finish()
    }
}

/// A parameter that is about to move.
struct Planned<'a, 'm> {
    tied: &'a Tied<'m>,
    gradient: &'a LeafGradient,
    update: Update,
    /// What replaces its state if the step succeeds, where that was absent or not ready.
    new_moments: Option<Moments>,
}

impl Stepper {
    pub(super) fn new(op: &'static str, names: &'static [&'static str]) -> Self {
        Self { op, names, by_parameter: BTreeMap::new(), groups: Groups::default() }
    }

    /// Takes other moments from now on. Those that have been gathered stay as far as their names agree.
    pub(super) fn set_moments(&mut self, names: &'static [&'static str]) {
        let kept = self.names.iter().zip(names).take_while(|(old, new)| old == new).count();
        self.by_parameter.values_mut().for_each(|moments| moments.arrays.truncate(kept));
        self.names = names;
    }

    pub(super) fn add_group(&mut self, group: ParamGroup) {
        self.groups.add(group);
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
        gradients: &ByLeaf,
        update: impl Fn(Settings, i64) -> Update,
    ) -> Result<()> {
        let parameters: Vec<_> = parts.parameters().collect();
        let mut plans = self.plan(&parameters, gradients, update)?;
        self.run(&mut plans)?;
        for Planned { tied, new_moments, .. } in plans {
            self.by_parameter.extend(new_moments.map(|moments| (tied.name().into(), moments)));
            let (leaf, moments) =
                (tied.stepped(), self.by_parameter.get_mut(tied.name()).expect("it has state by now"));
            moments.steps = moments.steps.saturating_add(1);
            moments.master.iter_mut().for_each(|master| master.rounded_to = Some(leaf.id()));
        }
        Ok(())
    }

    fn plan<'a, 'm>(
        &self,
        parameters: &'a [Tied<'m>],
        gradients: &'a ByLeaf,
        update: impl Fn(Settings, i64) -> Update,
    ) -> Result<Vec<Planned<'a, 'm>>> {
        let (op, mut plans, mut without_gradient) = (self.op, Vec::with_capacity(parameters.len()), Vec::new());
        for (tied, settings) in parameters.iter().zip(self.groups.resolve(op, parameters)?) {
            if settings.frozen == Some(true) || tied.is_frozen() {
                continue;
            }
            let Some(gradient) = tied.gradient(gradients) else {
                without_gradient.push(tied);
                continue;
            };
            let old = self.by_parameter.get(tied.name());
            if let Some(why) = old.and_then(|old| old.misfit(tied)) {
                return Err(Error::argument(op, format!("its state is of another model: that of {why}")));
            }
            let update = update(settings, old.map_or(0, |old| old.steps).saturating_add(1));
            let new_moments = match old {
                Some(old) if old.is_ready(tied, update.formula.moments()) => None,
                _ => Some(old.cloned().unwrap_or_default().made_ready(op, tied, update.formula.moments())?),
            };
            plans.push(Planned { tied, gradient, update, new_moments });
        }
        refuse_stale_clones(op, parameters, &without_gradient, gradients)?;
        if plans.is_empty() {
            let reason = "no parameter of this model has a gradient; compute the loss from the model that its \
                          `value_and_grad` hands to the closure, or for `backward` from an input that is traced";
            return Err(Error::argument(op, reason));
        }
        Ok(plans)
    }

    /// Gets all the memory first, so that a failure leaves every parameter and moment as it was.
    fn run(&mut self, plans: &mut [Planned]) -> Result<()> {
        let mut old: HashMap<&str, _> = self.by_parameter.iter_mut().map(|(name, old)| (name.as_str(), old)).collect();
        let mut states: Vec<_> = plans.iter().map(|plan| plan.tied.slot().lock()).collect();
        let mut prepared = Vec::with_capacity(plans.len());
        for (Planned { tied, gradient, update, new_moments }, state) in plans.iter_mut().zip(&mut states) {
            let Some(moments) = new_moments.as_mut().or_else(|| old.remove(tied.name())) else {
                return Err(Error::argument(self.op, format!("two parts of the module are named {:?}", tied.name())));
            };
            let (slot, Update { formula, numbers }) = (tied.slot(), &*update);
            let (expr, weight, rounded_copy) = match &mut moments.master {
                Some(master) => (&formula.with_rounded_copy, &mut master.array, Some(slot.array_in(state)?)),
                None => (&formula.plain, slot.array_in(state)?, None),
            };
            let targets = [weight].into_iter().chain(&mut moments.arrays[..formula.moments()]).chain(rounded_copy);
            let numbers = numbers.iter().map(|&number| Source::Number(Number::Float(number)));
            let kernel =
                MapKernel { op: self.op, program: &expr.program, compute: slot.kind.compute(), dims: &slot.dims };
            prepared.push(
                kernel.prepare_update(targets, [Source::Array(&gradient.value.array)].into_iter().chain(numbers))?,
            );
        }
        prepared.into_iter().try_for_each(|update| update.run())
    }

    pub(super) fn state(&self) -> Result<NamedTensors> {
        moments::store(self.op, self.names, &self.by_parameter)
    }

    pub(super) fn group_state(&self, parts: Parts) -> Result<NamedTensors> {
        self.groups.state(self.op, &parts.parameters().collect::<Vec<_>>())
    }

    /// `count` is how many of the moments the optimizer's settings use.
    pub(super) fn load_state(&mut self, parts: Parts, state: &NamedTensors, count: usize) -> Result<()> {
        let parameters: Vec<_> = parts.parameters().collect();
        let mut given = BTreeMap::new();
        given.extend(state.iter().map(|(name, tensor)| (name, &tensor.array)));
        let groups = Groups::take_state(self.op, &parameters, &mut given)?;
        self.by_parameter = moments::load(self.op, &self.names[..count], &parameters, given)?;
        if let Some(groups) = groups {
            self.groups = groups;
        }
        Ok(())
    }
}

/// Refuses gradients where a parameter has none, and a clone of it outside the model has one.
fn refuse_stale_clones(
    op: &'static str,
    parameters: &[Tied],
    without_gradient: &[&Tied],
    gradients: &ByLeaf,
) -> Result<()> {
    if without_gradient.is_empty() {
        return Ok(());
    }
    let claimed: HashSet<u64> =
        parameters.iter().filter_map(|tied| Some(tied.gradient(gradients)?.leaf.id())).collect();
    let is_stale = |tied: &&&Tied| {
        tied.leaf.iter().flat_map(|leaf| gradients.relatives(leaf)).any(|other| !claimed.contains(&other.leaf.id()))
    };
    let Some(stale) = without_gradient.iter().find(is_stale) else { return Ok(()) };
    let reason = format!(
        "the gradient for {:?} was computed from a clone that holds other values; a step leaves clones behind, \
         so clone anew for each loss, or `fork` a copy that is meant to differ",
        stale.name()
    );
    Err(Error::argument(op, reason))
}
