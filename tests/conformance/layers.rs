//! Resizing, group normalization, activations, sequences, and the losses with their options.
use crate::any::{Any, Held, Input, Taped, each, map};
use crate::dense::ops;
use crate::device::Dev;
use crate::parse::{axis, float, size, sizes, text};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::nn::{AttentionOptions, ResizeOptions, Rotary};
use shapewise::ops::{CrossEntropyOptions, Direction};
use shapewise::prelude::*;

type Vector<E> = Tensor<(usize,), E, Dev, Traced>;

fn vector<E: Held<Tape = Traced>>(input: &Input) -> Result<Option<Vector<E>>> {
    input.optional().map(|given| given.of::<E>().try_with_shape()).transpose()
}

pub fn apply(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let (second, new_size) = (|| inputs[1].tensor(), || DynShape::new(&sizes(&attrs["size"])));
    let interpolation = || {
        let options = match text(&attrs["mode"]) {
            "nearest" => ResizeOptions::nearest(),
            "linear" => ResizeOptions::linear(),
            _ => ResizeOptions::cubic(),
        };
        if attrs["align_corners"] == true { options.align_corners() } else { options }
    };
    if op == "cross_entropy" && attrs["reduction"].is_null() {
        return None;
    }
    ops!(op, float inputs[0], x, {
        "resize" => x.try_resize(new_size(), interpolation()),
        "adaptive_avg_pool" => x.try_adaptive_avg_pool(new_size()),
        "group_norm" => group_norm(x, inputs, attrs),
        "prelu" => x.try_prelu(second().like(x)),
        "elu" => x.try_elu(1.0),
        "hardswish" => x.try_hardswish(),
        "mish" => x.try_mish(),
        "glu" => x.try_glu(-1),
        "rope" => rope(x, attrs),
        "attention" => attention(x, inputs, attrs),
        "cross_entropy" => cross_entropy(x, inputs, attrs),
        "soft_cross_entropy" => x.try_soft_cross_entropy(second().like(x)),
        "kl_div" => x.try_kl_div(second().like(x)),
        "l1" => x.try_l1(second().like(x)),
        "huber" => x.try_huber(second().like(x), float(&attrs["delta"])),
        "cosine_similarity" => x.try_cosine_similarity(second().like(x), float(&attrs["eps"])),
    })
}

pub fn several(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Vec<Any>>> {
    matches!(op, "lstm" | "gru").then(|| {
        each!(float inputs[0].tensor(), x => {
            recurrent(x, &inputs[1..], attrs).map(|results| results.into_iter().map(Any::from).collect())
        })
    })
}

fn recurrent<E: Float + Held<Tape = Traced>>(x: &Taped<E>, rest: &[Input], attrs: &Json) -> Result<Vec<Taped<E>>> {
    let [state @ .., w_ih, w_hh, b_ih, b_hh] = rest else { panic!("there are two weights and two biases") };
    let state: Vec<_> = state.iter().map(|part| part.tensor().of::<E>()).collect();
    let (weights, b_ih, b_hh) = ((w_ih.tensor().of::<E>(), w_hh.tensor().of::<E>()), vector(b_ih)?, vector(b_hh)?);
    let biases = b_ih.as_ref().zip(b_hh.as_ref());
    let direction = if attrs["reverse"] == true { Direction::Reverse } else { Direction::Forward };
    match state[..] {
        [h, c] => x.try_lstm((h, c), weights, biases, direction).map(|(outputs, (h, c))| vec![outputs, h, c]),
        _ => x.try_gru(state[0], weights, biases, direction).map(|(outputs, h)| vec![outputs, h]),
    }
}

fn group_norm<E: Float + Held<Tape = Traced>>(x: &Taped<E>, inputs: &[Input], attrs: &Json) -> Result<Taped<E>> {
    let (weight, bias) = (vector(&inputs[1])?, vector(&inputs[2])?);
    x.try_group_norm(size(&attrs["groups"]), weight.as_ref(), bias.as_ref(), float(&attrs["eps"]))
}

fn rope<E: Float>(x: &Taped<E>, attrs: &Json) -> Result<Taped<E>> {
    let (offset, from_end) = (size(&attrs["offset"]), |back| x.dims().iter().nth_back(back).copied().unwrap_or(0));
    let rotary = Rotary::try_new(x.device(), offset..offset + from_end(1), from_end(0), float(&attrs["base"]))?;
    x.try_rope(&if attrs["interleaved"] == true { rotary.interleaved() } else { rotary })
}

fn attention<E: Float + Held<Tape = Traced>>(queries: &Taped<E>, inputs: &[Input], attrs: &Json) -> Result<Taped<E>> {
    let mut options = AttentionOptions::default().grouped_heads().offset(axis(&attrs["offset"]));
    (options.causal, options.scale) = (attrs["causal"] == true, attrs["scale"].as_f64());
    options.mask = inputs[3].optional().map(|mask| mask.of::<bool>().clone());
    let [keys, values] = [1, 2].map(|i| inputs[i].tensor().of::<E>());
    match inputs[4].optional() {
        None => queries.try_attention(keys, values, &options),
        Some(bias) => queries.try_attention_biased(keys, values, bias.of::<E>(), &options),
    }
}

fn cross_entropy<E: Float + Held<Tape = Traced>>(
    logits: &Taped<E>,
    inputs: &[Input],
    attrs: &Json,
) -> Result<Taped<E>> {
    let mut options = CrossEntropyOptions::default().label_smoothing(float(&attrs["label_smoothing"]));
    if let Some(class) = attrs["ignore_index"].as_i64() {
        options = options.ignore_index(class);
    }
    if let Some(weight) = inputs[2].optional() {
        options = options.weight(&weight.of::<E>().detach());
    }
    let classes = inputs[1].tensor().of::<i64>();
    match text(&attrs["reduction"]) {
        "none" => logits.try_cross_entropy_with(classes, &options.per_row()),
        "sum" => Ok(logits.try_cross_entropy_with(classes, &options.sum())?.to_dyn()),
        _ => Ok(logits.try_cross_entropy_with(classes, &options)?.to_dyn()),
    }
}
