//! Cases of several steps: run as one fused formula, or differentiated twice.
use crate::any::{Any, Held, Input, Plain, Taped, each};
use crate::compare::{self, Outcome};
use crate::dense;
use crate::device::Dev;
use crate::parse::{self, float, list, size, text};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::prelude::*;

pub fn fused(inputs: &[Input], steps: &Json) -> Result<Any> {
    each!(float inputs[0].tensor(), first => {
        fused_over(&inputs.iter().map(|input| input.tensor().like(first)).collect::<Vec<_>>(), steps).map(Any::from)
    })
}

fn fused_over<E: Float>(inputs: &[&Taped<E>], steps: &Json) -> Result<Taped<E>> {
    macro_rules! by_count {
        ($([$($x:ident)*])*) => {
            match *inputs {
                [a] => try_fuse(a, |a| formula(vec![a], steps)),
                $([$($x),*] => try_fuse(($($x),*), |($($x),*)| formula(vec![$($x),*], steps)),)*
                _ => panic!("`fuse` takes one to eight inputs"),
            }
        };
    }
    by_count!([a b] [a b c] [a b c d] [a b c d e] [a b c d e f] [a b c d e f g] [a b c d e f g h])
}

fn formula<'g>(mut values: Vec<Var<'g>>, steps: &Json) -> Var<'g> {
    for step in list(steps) {
        let arg = |i: usize| match &step["args"][i] {
            Json::Object(scalar) => values[0].constant(float(&scalar["scalar"])),
            number => values[size(number)],
        };
        let (x, attrs) = (arg(0), &step["attrs"]);
        let bound = |name: &str, open: f64| if attrs[name].is_null() { open } else { float(&attrs[name]) };
        macro_rules! methods {
            ($($unary:ident)*; $($binary:ident)*) => {
                match text(&step["op"]) {
                    $(stringify!($unary) => x.$unary(),)*
                    $(stringify!($binary) => x.$binary(arg(1)),)*
                    "leaky_relu" => x.leaky_relu(float(&attrs["slope"])),
                    "clamp" => x.clamp(bound("min", f64::NEG_INFINITY), bound("max", f64::INFINITY)),
                    other => panic!("a formula has no op {other}"),
                }
            };
        }
        use std::ops::{Add, Div, Mul, Neg, Sub};
        values.push(methods!(
            neg abs sign square sqrt rsqrt recip exp expm1 ln ln_1p sin cos tanh sigmoid erf relu gelu gelu_tanh silu
            softplus floor ceil round;
            add sub mul div pow maximum minimum
        ));
    }
    values[values.len() - 1]
}

/// The steps one by one, on the stored inputs.
fn stepwise(case: &Json, stored: Vec<Any>) -> Any {
    let operands = parse::operands(case, &stored.into_iter().map(Some).collect::<Vec<_>>()).unwrap();
    by_operators(case, operands).unwrap()
}

pub fn by_operators(case: &Json, mut values: Vec<Input>) -> Result<Any> {
    for step in list(&case["attrs"]["steps"]) {
        let arg = |arg: &Json| if arg.is_u64() { values[size(arg)].clone() } else { parse::scalar(arg) };
        let args: Vec<_> = list(&step["args"]).iter().map(arg).collect();
        values.push(Input::Tensor(dense::apply(text(&step["op"]), &args, &step["attrs"])?));
    }
    Ok(values[values.len() - 1].tensor().clone())
}

pub fn second_order(dev: &Dev, case: &Json) -> Outcome {
    let stored: Vec<_> = list(&case["inputs"]).iter().map(|input| parse::tensor(dev, input)).collect();
    let leaves: Vec<_> = stored.iter().cloned().map(Some).collect();
    compare::result_and_gradients(dev, case, &stepwise(case, stored.clone()), &leaves)?;
    each!(float &stored[0], first => higher_derivatives(dev, case, stored.iter().map(|x| x.like(first).detach()).collect()))
}

fn higher_derivatives<E: Float + Held<Tape = Traced>>(dev: &Dev, case: &Json, inputs: Vec<Plain<E>>) -> Outcome
where
    Any: From<Taped<E>>,
{
    let plain = |json: &Json| parse::tensor(dev, json).of::<E>().detach();
    let (tangents, seed): (Vec<_>, _) = (list(&case["tangents"]).iter().map(plain).collect(), plain(&case["seed"]));
    let f = |inputs: Vec<Taped<E>>| stepwise(case, inputs.into_iter().map(Any::from).collect()).of::<E>().clone();
    let weighted = |inputs| (f(inputs) * &seed).sum();
    let (inputs, tangents, expected) = (&inputs[..], &tangents[..], &case["expected"]);
    let all = |what: &str, got: &[Plain<E>], want: &Json| {
        compare::equal(&format!("the length of {what}"), got.len(), list(want).len())?;
        got.iter().zip(list(want)).try_for_each(|(got, want)| compare::tensor(what, &got.into(), want, case))
    };

    compare::tensor("jvp", &(&jvp(inputs, tangents, f).1).into(), &expected["jvp"], case)?;
    all("vjp", &vjp(inputs, &seed, f).1, &expected["grads"])?;
    all("hvp", &hvp(inputs, tangents, weighted), &expected["hvp"])?;
    if let Some(want) = expected.get("jacobian") {
        all("jacobian", &jacobian(inputs, f), want)?;
    }
    if let Some(want) = expected.get("hessian") {
        hessian(inputs, weighted).iter().enumerate().try_for_each(|(i, row)| all("hessian", row, &want[i]))?;
    }
    Ok(())
}
