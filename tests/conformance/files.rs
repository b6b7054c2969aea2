//! Cases that read a file.
use crate::compare::{self, Outcome};
use crate::device::Dev;
use crate::parse::text;
use base64::prelude::*;
use serde_json::Value as Json;
use shapewise::io::{AnyTensor, NamedTensors};
use shapewise::labelled::TensorMap;
use std::io::Cursor;

pub fn run(dev: &Dev, op: &str, case: &Json) -> Outcome {
    let file = Cursor::new(BASE64_STANDARD.decode(text(&case["inputs"][0]["base64"])).unwrap());
    match op {
        "read_npy" => {
            let got = AnyTensor::read_npy(dev, file)?;
            case.get("expected").map_or(Ok(()), |want| compare::tensor("the tensor", &got, want, case))
        }
        "read_mts" => crate::labelled::expected(&TensorMap::<f64, _>::read_mts(dev, file)?, case),
        "read_npz" => named(&NamedTensors::read_npz(dev, file)?, case),
        "read_safetensors" => {
            let got = NamedTensors::read_safetensors(dev, file)?;
            named(&got, case)?;
            let same = |want: &Json| compare::equal("the metadata", &serde_json::json!(got.metadata()), want);
            case["expected"].get("metadata").map_or(Ok(()), same)
        }
        _ => panic!("there is no op {op}"),
    }
}

fn named(got: &NamedTensors<Dev>, case: &Json) -> Outcome {
    // The cases know real tensors only.
    got.unreadable().chain(got.complex_names()).try_for_each(|name| got.any(name).map(drop))?;
    let Some(want) = case["expected"]["tensors"].as_object() else { return Ok(()) };
    compare::equal("the number of tensors", got.len(), want.len())?;
    want.iter().try_for_each(|(name, want)| compare::tensor(name, got.any(name)?, want, case))
}
