//! What the built-in optimizers keep for each parameter, and how it is stored.
use crate::device::{Array, Cpu, Device};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::io::{AnyTensor, NamedTensors};
use crate::kernel::expr;
use crate::nn::{Tied, misfit};
use crate::ops::{Elementwise, Leaf, Value};
use crate::shape::dims::Dims;
use std::collections::BTreeMap;

const STEP: &str = "step";
const MASTER_WEIGHT: &str = "master_weight";

/// The state of one parameter. Its arrays are in the parameter's compute type.
#[derive(Clone, Default)]
pub(super) struct Moments {
    pub(super) steps: i64,
    pub(super) arrays: Vec<Array>,
    pub(super) master: Option<MasterWeight>,
}

/// A half-precision parameter before rounding. Steps add up here, where the parameter itself would lose each of them.
#[derive(Clone)]
pub(super) struct MasterWeight {
    pub(super) array: Array,
    /// The id of the parameter's leaf when it was last known to be `array`, rounded.
    pub(super) rounded_to: Option<u64>,
}

impl Moments {
    /// Whether a step of `tied` that uses `count` moments can start from this state as it is.
    pub(super) fn is_ready(&self, tied: &Tied, count: usize) -> bool {
        let master_is_current = match &self.master {
            Some(master) => master.rounded_to == tied.leaf.as_ref().map(Leaf::id),
            None => tied.slot().kind == tied.slot().kind.compute(),
        };
        self.arrays.len() >= count && master_is_current
    }

    /// This state, made [ready](Self::is_ready).
    pub(super) fn made_ready(mut self, op: &'static str, tied: &Tied, count: usize) -> Result<Self> {
        let (slot, compute) = (tied.slot(), tied.slot().kind.compute());
        while self.arrays.len() < count {
            self.arrays.push(Array::full(op, &slot.backend, &slot.dims, compute, Number::Int(0))?);
        }
        let old_master = self.master.take();
        if slot.kind != compute {
            let stored = Value::from(slot.array()?);
            let array = match old_master {
                None => stored.array.copied_as(op, compute)?,
                // Where the program has set the parameter since, as by clipping it, those values hold.
                Some(old) => {
                    let old = Value::from(old.array);
                    let newest = expr!(|old, rounded, stored| rounded.equal(stored).choose(old, stored));
                    Elementwise::new(op, newest, compute).of([&old, &old.cast(op, slot.kind)?, &stored])?.array
                }
            };
            self.master = Some(MasterWeight { array, rounded_to: tied.leaf.as_ref().map(Leaf::id) });
        }
        Ok(self)
    }

    /// Why this cannot be the state of `tied`.
    pub(super) fn misfit(&self, tied: &Tied) -> Option<String> {
        let array = self.arrays.first().or(self.master.as_ref().map(|master| &master.array))?;
        misfit(tied.name(), array, &tied.slot().dims, tied.slot().kind)
    }
}

/// The states of all parameters as tensors on the CPU. `names` are those of the moments.
pub(super) fn store(
    op: &'static str,
    names: &[&str],
    by_parameter: &BTreeMap<String, Moments>,
) -> Result<NamedTensors> {
    let (host, mut all) = (Cpu::builder().build()?, NamedTensors::new());
    for (parameter, Moments { steps, arrays, master }) in by_parameter {
        let steps = Array::full(op, host.backend(), &Dims::default(), Kind::I64, Number::Int(*steps))?;
        let master = master.as_ref().map(|master| (&MASTER_WEIGHT, &master.array));
        for (name, array) in names.iter().zip(arrays).chain([(&STEP, &steps)]).chain(master) {
            all.insert(format!("{parameter}.{name}"), AnyTensor::new(array.on(op, host.backend())?));
        }
    }
    Ok(all)
}

/// The reverse of [`store`]. Everything in `given` must be used.
pub(super) fn load(
    op: &'static str,
    names: &[&str],
    parameters: &[Tied],
    mut given: BTreeMap<&str, &Array>,
) -> Result<BTreeMap<String, Moments>> {
    let (mut missing, mut misshapen, mut by_parameter) = (Vec::new(), Vec::new(), BTreeMap::new());
    for tied in parameters {
        let (slot, key) = (tied.slot(), |name: &str| format!("{}.{name}", tied.name()));
        // A parameter that has never had a gradient has no state.
        let Some(steps) = given.remove(key(STEP).as_str()) else { continue };
        if let Some(why) = misfit(&key(STEP), steps, &[], Kind::I64) {
            misshapen.push(why);
            continue;
        }
        let mut moments = Moments { steps: steps.to_vec::<i64>(op)?[0].max(0), ..Moments::default() };
        for &name in names.iter().chain([&MASTER_WEIGHT]) {
            match given.remove(key(name).as_str()) {
                None if name == MASTER_WEIGHT => {}
                None => missing.push(key(name)),
                Some(array) if let Some(why) = misfit(&key(name), array, &slot.dims, slot.kind) => misshapen.push(why),
                Some(array) => {
                    let array = array.on(op, &slot.backend)?.dense_as(op, slot.kind.compute())?;
                    match name {
                        MASTER_WEIGHT => moments.master = Some(MasterWeight { array, rounded_to: None }),
                        _ => moments.arrays.push(array),
                    }
                }
            }
        }
        by_parameter.insert(tied.name().into(), moments);
    }
    let extra: Vec<String> = given.into_keys().map(String::from).collect();
    if !(missing.is_empty() && extra.is_empty() && misshapen.is_empty()) {
        return Err(Error::StateMismatch { missing, extra, misshapen });
    }
    Ok(by_parameter)
}
