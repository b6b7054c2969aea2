//! Cases on labelled maps.
use crate::any::with_dtype;
use crate::compare::{self, Failure, Outcome, equal};
use crate::device::Dev;
use crate::parse::{self, float, list, text};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::labelled::{Along, Labels, TensorBlock, TensorMap};
use shapewise::prelude::*;

fn names(json: &Json) -> Vec<&str> {
    list(json).iter().map(text).collect()
}

fn labels(json: &Json) -> Result<Labels> {
    let entry = |entry| list(entry).iter().map(|value| value.as_i64().unwrap().try_into().unwrap()).collect::<Vec<_>>();
    Labels::try_new(names(&json["names"]), list(&json["values"]).iter().map(entry))
}

fn components(block: &Json) -> Result<Vec<Labels>> {
    list(&block["components"]).iter().map(labels).collect()
}

fn gradients(block: &Json) -> impl Iterator<Item = (&String, &Json)> {
    block["gradients"].as_object().into_iter().flatten()
}

fn block<E: Float>(dev: &Dev, json: &Json, properties: &Labels) -> Result<TensorBlock<E, Dev>> {
    let values = compare::erased(&parse::tensor(dev, &json["values"])).downcast::<DynShape, E>()?;
    let bare = TensorBlock::try_new(values, labels(&json["samples"])?, components(json)?, properties.clone())?;
    gradients(json).try_fold(bare, |parent, (name, json)| parent.try_with_gradient(name, block(dev, json, properties)?))
}

fn map<E: Float>(dev: &Dev, json: &Json) -> Result<TensorMap<E, Dev>> {
    let blocks = list(&json["blocks"]).iter().map(|json| block(dev, json, &labels(&json["properties"])?));
    TensorMap::try_new(labels(&json["keys"])?, blocks.collect::<Result<Vec<_>>>()?)
}

pub fn run(dev: &Dev, op: &str, case: &Json) -> Outcome {
    let dtype = case["inputs"][0]["blocks"][0]["values"]["dtype"].as_str().unwrap_or("f64");
    with_dtype!(dtype, E, expected(&apply::<E>(dev, op, case)?, case); f16 bf16 f32 f64)
}

fn apply<E: Float>(dev: &Dev, op: &str, case: &Json) -> Result<TensorMap<E, Dev>> {
    let (inputs, attrs) = (list(&case["inputs"]), &case["attrs"]);
    let maps = inputs.iter().filter(|input| input.get("keys").is_some()).map(|input| map::<E>(dev, input));
    let maps = maps.collect::<Result<Vec<_>>>()?;
    let (a, scalar) = (&maps[0], || float(&inputs[1]["scalar"]));
    let along = if attrs["axis"] == "samples" { Along::Samples } else { Along::Properties };
    macro_rules! binary {
        ($method:ident) => {
            maps.get(1).map_or_else(|| a.$method(scalar()), |b| a.$method(b))
        };
    }
    match op {
        "add" => binary!(try_add),
        "subtract" => binary!(try_sub),
        "multiply" => binary!(try_mul),
        "divide" => binary!(try_div),
        "pow" => a.try_pow(scalar()),
        "keys_to_samples" => a.try_keys_to_samples(&names(&attrs["keys"]), attrs["sort_samples"] == true),
        "keys_to_properties" => a.try_keys_to_properties(&names(&attrs["keys"]), attrs["sort_samples"] == true),
        "sum_over_samples" => a.try_sum_over_samples(&names(&attrs["sample_names"])),
        "mean_over_samples" => a.try_mean_over_samples(&names(&attrs["sample_names"])),
        "slice" => a.try_slice(along, &labels(&attrs["selection"])?),
        "join" => TensorMap::try_join(&maps, along, attrs["add_dimension"].as_str()),
        _ => panic!("there is no op labelled_{op}"),
    }
}

pub fn expected<E: Float>(got: &TensorMap<E, Dev>, case: &Json) -> Outcome {
    let Some(want) = case.get("expected") else { return Ok(()) };
    equal("the keys", got.keys(), &labels(&want["keys"])?)?;
    got.blocks().zip(list(&want["blocks"])).enumerate().try_for_each(|(i, (got, want))| {
        equal("the samples", got.samples(), &labels(&want["samples"])?)?;
        equal("the properties", got.properties(), &labels(&want["properties"])?)?;
        arrays(&format!("block {i}"), &got, want, case)
    })
}

/// Rows are matched by their labels, since those of a gradient may come in any order.
fn arrays<E: Float>(what: &str, got: &TensorBlock<E, Dev>, want: &Json, case: &Json) -> Outcome {
    let (own, samples) = (got.samples(), labels(&want["samples"])?);
    equal(what, (own.names(), own.len(), got.components()), (samples.names(), samples.len(), &components(want)?))?;
    let row = |entry| own.position(entry).ok_or_else(|| Failure::Wrong(format!("{what} has no row {entry:?}")));
    let rows = samples.iter().map(|entry| row(entry).map(|row| row as i64)).collect::<Result<Vec<_>, _>>()?;
    let values = got.values();
    let values = values.try_index_select_over(0, &values.device().tensor_from_vec(rows, (samples.len(),)))?;
    compare::tensor(what, &(&values).into(), &want["values"], case)?;
    equal("the number of gradients", got.gradients().len(), gradients(want).count())?;
    gradients(want).try_for_each(|(name, want)| {
        let gradient = got.gradient(name).ok_or_else(|| Failure::Wrong(format!("{what} has no gradient {name}")))?;
        equal("the properties of a gradient", gradient.properties(), got.properties())?;
        arrays(&format!("{what}, gradient {name}"), &gradient, want, case)
    })
}
