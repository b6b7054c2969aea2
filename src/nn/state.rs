//! A module's values by name.
use super::{Parts, Tied};
use crate::device::{Array, Cpu, Device, Fold};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::io::{AnyTensor, NamedTensors};
use crate::kernel::expr;
use crate::ops::Elementwise;
use std::collections::BTreeMap;

pub(super) fn collect(parts: Parts) -> Result<NamedTensors> {
    let (host, mut all) = (Cpu::builder().build()?, NamedTensors::new());
    for tied in parts.distinct() {
        if all.insert(tied.name(), AnyTensor::new(tied.slot().array()?.on("state", host.backend())?)).is_some() {
            return Err(Error::argument("state", format!("two parts of the module are named {:?}", tied.name())));
        }
    }
    Ok(all)
}

pub(super) fn arrays<D: Device>(tensors: &NamedTensors<D>) -> BTreeMap<&str, &Array> {
    tensors.iter().map(|(name, tensor)| (name, &tensor.array)).collect()
}

/// What is wrong with `given` as values of these sizes and this type.
pub(crate) fn misfit(name: &str, given: &Array, dims: &[usize], kind: Kind) -> Option<String> {
    let convertible = given.kind() == kind || (given.kind().is_float() && kind.is_float());
    (given.dims()[..] != *dims || !convertible)
        .then(|| format!("{name} is {} {:?}, not {kind} {dims:?}", given.kind(), given.dims()))
}

/// New values that are checked and converted, so that putting them in cannot fail.
pub(crate) struct Loading<'m>(Vec<(Tied<'m>, Array)>);

impl<'m> Loading<'m> {
    pub(crate) fn prepare(parts: Parts<'m>, mut given: BTreeMap<&str, &Array>) -> Result<Self> {
        let (mut missing, mut misshapen, mut found) = (Vec::new(), Vec::new(), Vec::new());
        for tied in parts.distinct() {
            let named: Vec<_> = tied.places.iter().filter_map(|(name, _)| given.remove_entry(name.as_str())).collect();
            let (slot, before) = (tied.slot(), misshapen.len());
            misshapen.extend(named.iter().filter_map(|(name, array)| misfit(name, array, &slot.dims, slot.kind)));
            let Some((&(name, array), others)) = named.split_first() else {
                missing.push(tied.name().into());
                continue;
            };
            for (other, copy) in others {
                if misshapen.len() == before && differ(array, copy)? {
                    misshapen.push(format!("{other} differs from {name}, to which it is tied"));
                }
            }
            found.push((tied, array));
        }
        let extra: Vec<String> = given.into_keys().map(String::from).collect();
        if !(missing.is_empty() && extra.is_empty() && misshapen.is_empty()) {
            return Err(Error::StateMismatch { missing, extra, misshapen });
        }
        let convert = |(tied, array): (Tied<'m>, &Array)| {
            let (slot, array) = (tied.slot(), array.on("load", &tied.slot().backend)?);
            Ok((tied, if array.kind() == slot.kind { array } else { array.copied_as("load", slot.kind)? }))
        };
        found.into_iter().map(convert).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn commit(self) {
        for (tied, array) in self.0 {
            tied.slots().for_each(|slot| slot.lock().set(array.clone()));
        }
    }
}

fn differ(a: &Array, b: &Array) -> Result<bool> {
    let unequal = expr!(|a, b| (a.not_equal(b) & !(a.is_nan() & b.is_nan())).0);
    let unequal = Elementwise::mask("load", unequal, Kind::F64).of([&a.clone().into(), &b.clone().into()])?.array;
    Ok(unequal.reduced("load", (0..a.dims().len()).collect(), Fold::Max, Kind::Bool)?.to_vec("load")?[0])
}
