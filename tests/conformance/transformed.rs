//! A case inside `compile`, and under `vmap` over stacked copies of its inputs. Its gradients are taken inside too.
use crate::any::{Any, Input, each, with_dtype};
use crate::compare::{self, Failure, Outcome};
use crate::device::Dev;
use crate::parse::{self, list};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::io::{AnyTensor, NamedTensors};
use shapewise::prelude::*;
use shapewise::transform::try_vmap;

type Named = NamedTensors<Dev>;

/// The ops whose sizes depend on values. A transform must refuse each by name.
const SIZED_BY_VALUES: [&str; 4] = ["nonzero", "mask_select", "unique", "bincount"];
const COPIES: usize = 2;

/// The results of a case's op, from its operands.
pub type Op = fn(&Json, &[Input]) -> Result<Vec<Any>>;

#[derive(Clone, Copy, Debug)]
pub enum Transform {
    Compile,
    Vmap,
}

pub fn run(transform: Transform, dev: &Dev, case: &'static Json, op: Op) -> Outcome {
    let stored = list(&case["inputs"]).iter().enumerate().filter(|(_, input)| input.get("data").is_some());
    let inputs: Named = stored.map(|(i, input)| (i.to_string(), compare::erased(&parse::tensor(dev, input)))).collect();
    let function = move |inputs: Named| results_and_gradients(case, op, &inputs);
    let outputs = match transform {
        Transform::Compile => {
            let compiled = compile(function);
            // Without a plan it would run op by op, and show nothing.
            compiled.try_plan(&inputs).and_then(|_| compiled.try_call(&inputs)).map(|outputs| vec![outputs])
        }
        Transform::Vmap => {
            // An axis more would be one too many.
            if rank_of(case) >= shapewise::shape::MAX_RANK {
                return case.get("error").map_or(Ok(()), |_| function(inputs).map(drop).map_err(Failure::from));
            }
            let stacked =
                changed(&inputs, |x| crate::any::map!(any x, x => Tensor::try_stack::<0>(&vec![x.clone(); COPIES])));
            let sample = |all: &Named, at| changed(all, |x| crate::any::map!(any x, x => x.try_select::<0>(at)));
            try_vmap(&stacked, function).map(|all| (0..COPIES).map(|at| sample(&all, at)).collect())
        }
    };
    let name = parse::text(&case["op"]);
    match outputs {
        Err(Error::NeedsValues { op, .. }) if op == name && SIZED_BY_VALUES.contains(&op) => {
            case.get("error").map_or(Ok(()), |_| function(inputs).map(drop).map_err(Failure::from))
        }
        outputs => outputs?.iter().try_for_each(|outputs| judge(case, outputs)),
    }
}

/// The most axes of any tensor in `json`.
fn rank_of(json: &Json) -> usize {
    match json {
        Json::Object(fields) => {
            let own = fields.get("shape").and_then(Json::as_array).map_or(0, Vec::len);
            fields.iter().filter(|(name, _)| *name != "data").map(|(_, field)| rank_of(field)).fold(own, usize::max)
        }
        Json::Array(items) => items.iter().map(rank_of).max().unwrap_or(0),
        _ => 0,
    }
}

/// A float tensor is a leaf.
fn typed(x: &AnyTensor<Dev>) -> Any {
    match x.kind().name() {
        name if x.kind().is_float() => {
            with_dtype!(name, E, x.downcast::<DynShape, E>().unwrap().traced().into(); f16 bf16 f32 f64)
        }
        name => with_dtype!(name, E, x.downcast::<DynShape, E>().unwrap().into(); bool u8 i32 i64),
    }
}

fn changed(all: &Named, change: impl Fn(&Any) -> Result<Any>) -> Named {
    all.iter().map(|(name, x)| (name.into(), compare::erased(&change(&typed(x)).unwrap()))).collect()
}

fn results_and_gradients(case: &Json, op: Op, inputs: &Named) -> Result<Named> {
    let stored: Vec<_> = (0..list(&case["inputs"]).len()).map(|i| inputs.any(&i.to_string()).ok().map(typed)).collect();
    let results = op(case, &parse::operands(case, &stored)?)?;
    let mut outputs: Named =
        results.iter().enumerate().map(|(i, result)| (format!("result {i}"), compare::erased(result))).collect();
    let seeds = case["seeds"].as_array().map_or(vec![&case["seed"]], |seeds| seeds.iter().collect());
    let seeded: Vec<_> = results.iter().zip(seeds).filter(|(_, seed)| !seed.is_null()).collect();
    let dev = each!(any &results[0], x => x.device());
    for (i, gradient) in compare::gradients_of(dev, case, &seeded, &stored)? {
        outputs.insert(format!("gradient {i}"), gradient);
    }
    Ok(outputs)
}

fn judge(case: &Json, outputs: &Named) -> Outcome {
    let Some(expected) = case.get("expected") else { return Ok(()) };
    let results = expected["results"].as_array().map_or(vec![expected], |results| results.iter().collect());
    let results = results.into_iter().enumerate().map(|(i, want)| (format!("result {i}"), want));
    let gradients = expected["grads"].as_array().into_iter().flatten().enumerate().filter(|(_, want)| !want.is_null());
    let mut all = results.chain(gradients.map(|(i, want)| (format!("gradient {i}"), want)));
    all.try_for_each(|(name, want)| compare::tensor(&name, outputs.any(&name)?, want, case))
}
