//! Hyperparameters that are saved in a state's metadata, such as the alpha of a LoRA adapter.
//!
//! They are not saved as tensors, since PyTorch's strict load rejects a tensor that it does not know. A setting is an
//! `f64` scalar buffer named `TENSOR:KEY`, which is saved and loaded whenever the tensor of that name is.
use crate::autodiff::Because;
use crate::device::Array;
use crate::dtype::Number;
use crate::error::{Error, Result};
use crate::nn::Tied;
use foldhash::HashSet;
use std::collections::BTreeMap;

const VERSION_KEY: &str = "shapewise.state";
/// Version 1 is tensors alone, and has no such key. Version 2 adds settings.
const VERSION: &str = "2";

type Metadata = BTreeMap<String, String>;

fn bad_state(reason: String) -> Error {
    Error::Format { format: "module state", reason }
}

/// The names of `setting` that belong to one of `tensors`, each with its key.
fn names_among<'s>(setting: &'s Tied, tensors: &HashSet<&str>) -> impl Iterator<Item = (&'s str, &'s str)> {
    setting.names().filter_map(|name| {
        let (tensor, key) = name.rsplit_once(':')?;
        tensors.contains(tensor).then_some((name, key))
    })
}

/// Adds to `metadata` the settings of the parts that are `saved`.
pub(super) fn write(settings: &[Tied], saved: &[Tied], metadata: &mut Metadata) -> Result<()> {
    let tensors = saved.iter().flat_map(Tied::names).collect();
    for setting in settings {
        for (name, _) in names_among(setting, &tensors) {
            metadata
                .insert(name.into(), setting.param().array(Because::ReadOut)?.to_vec::<f64>("state")?[0].to_string());
            metadata.insert(VERSION_KEY.into(), VERSION.into());
        }
    }
    Ok(())
}

/// The new values for the settings of the tensors that are `loaded`. A key with no tensor's name before it holds for
/// all, and a setting that `metadata` lacks keeps its value.
pub(super) fn read<'m>(
    settings: Vec<Tied<'m>>,
    loaded: &HashSet<&str>,
    metadata: &Metadata,
) -> Result<Vec<(Tied<'m>, Array)>> {
    if let Some(version) = metadata.get(VERSION_KEY).filter(|&version| version != VERSION) {
        return Err(bad_state(format!("its format is version {version}, and this release reads up to {VERSION}")));
    }
    let mut values = Vec::new();
    for setting in settings {
        let stored = |(name, key): (&str, &str)| metadata.get_key_value(name).or(metadata.get_key_value(key));
        let Some((key, text)) = names_among(&setting, loaded).find_map(stored) else { continue };
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
        let number = number.ok_or_else(|| bad_state(format!("its {key:?} is {text:?}, not a finite number")))?;
        let param = setting.param();
        values.push((setting, Array::full("load", &param.backend, &param.dims, param.kind, Number::Float(number))?));
    }
    Ok(values)
}
