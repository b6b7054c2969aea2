//! What the built-in optimizers keep for each parameter, and how it is stored.
use crate::autodiff::{Because, Elementwise, Value};
use crate::device::{Array, Cpu, Device};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::io::{AnyTensor, NamedTensors};
use crate::kernel::expr;
use crate::nn::{Tied, mismatch};
use crate::shape::dims::Dims;
use foldhash::HashMap;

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
    /// The version of the parameter when it was last known to be `array`, rounded.
    pub(super) rounded_to: Option<u64>,
}

impl Moments {
    /// Whether a step of `tied` that uses `count` moments can start from this state as it is.
    pub(super) fn is_ready(&self, tied: &Tied, count: usize) -> bool {
        let master_is_current = match &self.master {
            Some(master) => master.rounded_to == Some(tied.key.version),
            None => tied.param().kind == tied.param().kind.compute(),
        };
        self.arrays.len() >= count && master_is_current
    }

    /// Adds zeros for missing moments, and creates or refreshes the master weight, so that the state [is
    /// ready](Self::is_ready).
    pub(super) fn made_ready(mut self, op: &'static str, tied: &Tied, count: usize) -> Result<Self> {
        let (param, compute) = (tied.param(), tied.param().kind.compute());
        while self.arrays.len() < count {
            self.arrays.push(Array::full(op, &param.backend, &param.dims, compute, Number::Int(0))?);
        }
        let old_master = self.master.take();
        if param.kind != compute {
            let stored = Value::from(param.array(Because::TrainingState)?);
            let array = match old_master {
                None => stored.array(Because::TrainingState).copied_as(op, compute)?,
                // Elements that the program has changed since, as by clipping, replace those of the master weight.
                Some(old) => {
                    let old = Value::from(old.array);
                    let newest = expr!(|old, rounded, stored| rounded.equal(stored).choose(old, stored));
                    Elementwise::new(op, newest, compute)
                        .of([&old, &old.cast(op, param.kind)?, &stored])?
                        .into_array(Because::TrainingState)
                }
            };
            self.master = Some(MasterWeight { array, rounded_to: Some(tied.key.version) });
        }
        Ok(self)
    }
}

/// The states of all parameters as tensors on the CPU. `names` are those of the moments.
pub(super) fn store<'a>(
    op: &'static str,
    names: &[&str],
    by_parameter: impl IntoIterator<Item = (&'a str, &'a Moments)>,
) -> Result<NamedTensors> {
    let (host, mut all) = (Cpu::implicit()?, NamedTensors::new());
    for (parameter, Moments { steps, arrays, master }) in by_parameter {
        let steps = Array::full(op, host.backend(), &Dims::default(), Kind::I64, Number::Int(*steps))?;
        let master = master.as_ref().map(|master| (&MASTER_WEIGHT, &master.array));
        for (name, array) in names.iter().zip(arrays).chain([(&STEP, &steps)]).chain(master) {
            if all.insert(format!("{parameter}.{name}"), AnyTensor::new(array.on(op, host.backend())?)).is_some() {
                let reason = format!(
                    "it has stepped two parameters that were each named {parameter:?}; ask for `state_of` a module that \
                     holds both"
                );
                return Err(Error::argument(op, reason));
            }
        }
    }
    Ok(all)
}

/// The reverse of [`store`], with an item for each parameter. Everything in `given` must be used.
pub(super) fn load(
    op: &'static str,
    names: &[&str],
    parameters: &[Tied],
    mut given: HashMap<&str, &Array>,
) -> Result<Vec<Option<Moments>>> {
    let (mut missing, mut misshapen, mut by_parameter) = (Vec::new(), Vec::new(), vec![None; parameters.len()]);
    for (tied, loaded) in parameters.iter().zip(&mut by_parameter) {
        let (param, key) = (tied.param(), |name: &str| format!("{}.{name}", tied.name()));
        // A parameter that has never had a gradient has no state.
        let Some(steps) = given.remove(key(STEP).as_str()) else { continue };
        if let Some(why) = mismatch(&key(STEP), steps, &[], Kind::I64) {
            misshapen.push(why);
            continue;
        }
        let mut moments = Moments { steps: steps.to_vec::<i64>(op)?[0].max(0), ..Moments::default() };
        for &name in names.iter().chain([&MASTER_WEIGHT]) {
            match given.remove(key(name).as_str()) {
                None if name == MASTER_WEIGHT => {}
                None => missing.push(key(name)),
                Some(array) if let Some(why) = mismatch(&key(name), array, &param.dims, param.kind) => {
                    misshapen.push(why)
                }
                Some(array) => {
                    let array = array.on(op, &param.backend)?.dense_as(op, param.kind.compute())?;
                    match name {
                        MASTER_WEIGHT => moments.master = Some(MasterWeight { array, rounded_to: None }),
                        _ => moments.arrays.push(array),
                    }
                }
            }
        }
        *loaded = Some(moments);
    }
    let extra = crate::order::sorted_names(given.into_keys());
    if !(missing.is_empty() && extra.is_empty() && misshapen.is_empty()) {
        return Err(Error::StateMismatch { missing, extra, misshapen });
    }
    Ok(by_parameter)
}
