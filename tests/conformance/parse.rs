//! From the JSON of a case to tensors and attributes.
use crate::any::{Any, Input, each, with_dtype};
use crate::dense;
use crate::device::Dev;
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::prelude::*;

pub fn text(json: &Json) -> &str {
    json.as_str().unwrap()
}

pub fn list(json: &Json) -> &[Json] {
    json.as_array().unwrap()
}

pub fn size(json: &Json) -> usize {
    json.as_u64().unwrap().try_into().unwrap()
}

pub fn sizes(json: &Json) -> Vec<usize> {
    list(json).iter().map(size).collect()
}

pub fn axis(json: &Json) -> isize {
    json.as_i64().unwrap().try_into().unwrap()
}

pub fn axes(json: &Json) -> Vec<isize> {
    list(json).iter().map(axis).collect()
}

/// Also the strings "nan", "inf" and "-inf".
pub fn float(json: &Json) -> f64 {
    json.as_f64().unwrap_or_else(|| text(json).parse().unwrap())
}

fn integer(json: &Json) -> i64 {
    json.as_i64().unwrap_or_else(|| json.as_bool().map_or_else(|| float(json) as i64, i64::from))
}

/// Values in the widest type of their kind, converted to `dtype`.
pub fn typed(dev: &Dev, dtype: &str, shape: &[usize], data: &[Json]) -> Any {
    let shape = DynShape::new(shape);
    if dtype.contains('f') {
        let wide = dev.tensor_from_vec(data.iter().map(float).collect(), shape);
        with_dtype!(dtype, E, wide.to_dtype::<E>().traced().into(); f16 bf16 f32 f64)
    } else {
        let wide = dev.tensor_from_vec(data.iter().map(integer).collect(), shape);
        with_dtype!(dtype, E, wide.to_dtype::<E>().into(); bool u8 i32 i64)
    }
}

/// As stored, without its view. A float tensor is a leaf.
pub fn tensor(dev: &Dev, json: &Json) -> Any {
    typed(dev, text(&json["dtype"]), &sizes(&json["shape"]), list(&json["data"]))
}

pub fn scalar(json: &Json) -> Input {
    match json["kind"].as_str() {
        Some("int") => Input::Int(integer(&json["scalar"])),
        Some(_) => Input::Float(float(&json["scalar"])),
        None => Input::Absent,
    }
}

fn viewed(stored: &Any, json: &Json) -> Result<Any> {
    let mut steps = json["view"].as_array().into_iter().flatten();
    steps.try_fold(stored.clone(), |x, step| dense::apply(text(&step["op"]), &[Input::Tensor(x)], &step["attrs"]))
}

/// The operands that `stored` tensors, one per input that has data, stand for.
pub fn operands(case: &Json, stored: &[Option<Any>]) -> Result<Vec<Input>> {
    let mut operands: Vec<Input> = Vec::new();
    for (json, stored) in list(&case["inputs"]).iter().zip(stored) {
        operands.push(match (stored, json.get("same_as")) {
            (Some(stored), _) => Input::Tensor(viewed(stored, json)?),
            (None, Some(earlier)) => operands[size(earlier)].clone(),
            (None, None) => scalar(json),
        });
    }
    Ok(operands)
}

/// The stored tensors and the operands of a case.
pub fn inputs(dev: &Dev, case: &Json) -> Result<(Vec<Option<Any>>, Vec<Input>)> {
    let stored: Vec<_> = list(&case["inputs"]).iter().map(|json| json.get("data").map(|_| tensor(dev, json))).collect();
    operands(case, &stored).map(|operands| (stored, operands))
}

/// A single number of the element type of `x`.
pub fn element_like(x: &Any, json: &Json) -> Any {
    let (dev, dtype) = each!(any x, x => (x.device(), shapewise::io::AnyTensor::from(x).kind().name()));
    typed(dev, dtype, &[], std::slice::from_ref(json))
}
