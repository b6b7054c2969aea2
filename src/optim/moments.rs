//! What the built-in optimizers share: arrays per parameter, and one fused pass that updates them with it.
use crate::device::{Array, Cpu, Device, MapKernel, Source};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::io::{AnyTensor, NamedTensors};
use crate::kernel::Expr;
use crate::nn::{Parts, Tied, misfit};
use crate::ops::Value;
use crate::shape::dims::Dims;
use std::collections::BTreeMap;

/// A formula of `[parameter, moments.., gradient, numbers..]` that gives `[parameter, moments..]`.
pub(super) struct Update {
    pub(super) formula: &'static Expr,
    pub(super) numbers: Vec<f64>,
}

#[derive(Clone)]
struct Gathered {
    steps: i64,
    /// In the parameter's compute type.
    arrays: Vec<Array>,
}

#[derive(Clone)]
pub(super) struct Moments {
    op: &'static str,
    /// PyTorch's names for them.
    names: &'static [&'static str],
    by_parameter: BTreeMap<String, Gathered>,
}

impl std::fmt::Debug for Moments {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_set().entries(self.by_parameter.keys()).finish()
    }
}

/// The parameters that may be updated, each with its gradient.
pub(super) fn with_gradients<'m, 'g>(parts: Parts<'m>, by_leaf: &'g [(u64, Value)]) -> Vec<(Tied<'m>, &'g Value)> {
    let paired = |tied: Tied<'m>| {
        let at = by_leaf.binary_search_by(|(id, _)| tied.id.cmp(&Some(*id))).ok()?;
        let thawed = tied.slots().any(|slot| !slot.lock().frozen);
        thawed.then(|| (tied, &by_leaf[at].1))
    };
    parts.parameters().filter_map(paired).collect()
}

impl Moments {
    pub(super) fn new(op: &'static str, names: &'static [&'static str]) -> Self {
        Self { op, names, by_parameter: BTreeMap::new() }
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

    /// `update` is given each parameter's own count of steps, this one included.
    pub(super) fn step(
        &mut self,
        parts: Parts,
        by_leaf: &[(u64, Value)],
        update: impl Fn(i64) -> Update,
    ) -> Result<()> {
        let (op, pairs) = (self.op, with_gradients(parts, by_leaf));
        if pairs.is_empty() {
            return Err(Error::argument(op, "no parameter of this model has a gradient; was its input traced?"));
        }
        let gathered = |tied: &Tied| self.by_parameter.get(tied.name()).and_then(|gathered| gathered.arrays.first());
        if let Some(why) = pairs
            .iter()
            .find_map(|(tied, gradient)| misfit(tied.name(), gathered(tied)?, gradient.dims(), gradient.kind()))
        {
            return Err(Error::argument(op, format!("its state is of another model: that of {why}")));
        }
        for (tied, gradient) in pairs {
            let (slot, compute) = (tied.slot(), tied.slot().kind.compute());
            let gathered =
                self.by_parameter.entry(tied.name().into()).or_insert(Gathered { steps: 0, arrays: Vec::new() });
            let Update { formula, numbers } = update(gathered.steps.saturating_add(1));
            let count = formula.program.outputs.len() - 1;
            while gathered.arrays.len() < count {
                gathered.arrays.push(Array::full(op, &slot.backend, &slot.dims, compute, Number::Int(0))?);
            }
            let mut state = slot.lock();
            slot.array_of(&mut state)?;
            let values = state.array_mut();
            let numbers = numbers.into_iter().map(|number| Source::Number(Number::Float(number)));
            let kernel = MapKernel { op, program: &formula.program, compute, dims: &slot.dims };
            let targets = std::iter::once(&mut *values).chain(&mut gathered.arrays[..count]);
            kernel.prepare_update(targets, std::iter::once(Source::Array(&gradient.array)).chain(numbers))?.run()?;
            let values = values.clone();
            drop(state);
            tied.slots().skip(1).for_each(|slot| slot.lock().set(values.clone()));
            gathered.steps = gathered.steps.saturating_add(1);
        }
        Ok(())
    }

    pub(super) fn state(&self) -> Result<NamedTensors> {
        let (host, mut all) = (Cpu::builder().build()?, NamedTensors::new());
        for (parameter, Gathered { steps, arrays }) in &self.by_parameter {
            let steps = Array::full(self.op, host.backend(), &Dims::default(), Kind::I64, Number::Int(*steps))?;
            for (name, array) in self.names.iter().zip(arrays).chain([(&"step", &steps)]) {
                all.insert(format!("{parameter}.{name}"), AnyTensor::new(array.on(self.op, host.backend())?));
            }
        }
        Ok(all)
    }

    /// `count` is how many of the moments the optimizer's settings use.
    pub(super) fn load_state(&mut self, parts: Parts, state: &NamedTensors, count: usize) -> Result<()> {
        let mut given: BTreeMap<_, _> = state.iter().map(|(name, tensor)| (name, &tensor.array)).collect();
        let (mut missing, mut misshapen, mut by_parameter) = (Vec::new(), Vec::new(), BTreeMap::new());
        for tied in parts.parameters() {
            // A parameter that has never had a gradient has no state.
            let (slot, key) = (tied.slot(), |name: &str| format!("{}.{name}", tied.name()));
            let Some(steps) = given.remove(key("step").as_str()) else { continue };
            if let Some(why) = misfit(&key("step"), steps, &[], Kind::I64) {
                misshapen.push(why);
                continue;
            }
            let mut gathered = Gathered { steps: steps.to_vec::<i64>(self.op)?[0].max(0), arrays: Vec::new() };
            for name in self.names[..count].iter().map(|name| key(name)) {
                match given.remove(name.as_str()) {
                    None => missing.push(name),
                    Some(array) if let Some(why) = misfit(&name, array, &slot.dims, slot.kind) => misshapen.push(why),
                    Some(array) => {
                        gathered.arrays.push(array.on(self.op, &slot.backend)?.dense_as(self.op, slot.kind.compute())?)
                    }
                }
            }
            by_parameter.insert(tied.name().into(), gathered);
        }
        let extra: Vec<String> = given.into_keys().map(String::from).collect();
        if !(missing.is_empty() && extra.is_empty() && misshapen.is_empty()) {
            return Err(Error::StateMismatch { missing, extra, misshapen });
        }
        self.by_parameter = by_parameter;
        Ok(())
    }
}
