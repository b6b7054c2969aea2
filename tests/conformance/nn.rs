//! Convolution, pooling, attention, and the layers and optimizers that hold parameters.
use crate::any::{Any, Held, Input, Taped, each, map};
use crate::compare::{self, Outcome};
use crate::dense::ops;
use crate::device::Dev;
use crate::parse::{self, float, size, sizes};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::nn::{AttentionOptions, BatchNorm, Param};
use shapewise::optim::{Adam, RmsProp, Sgd};
use shapewise::prelude::*;

pub fn stateless(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let pair = |name: &str| DynShape::new(&sizes(&attrs[name]));
    let window = |kernel| Window::new(kernel, pair("stride")).padding(pair("padding"));
    let attention = || {
        let mask = inputs[3].optional().map(|mask| mask.of::<bool>().clone());
        let mut options = AttentionOptions::default();
        (options.causal, options.mask, options.scale) = (attrs["causal"] == true, mask, attrs["scale"].as_f64());
        options
    };
    let input = |i: usize| inputs[i].tensor();
    ops!(op, float inputs[0], x, {
        "conv2d" => {
            let (weight, bias) = (input(1).like(x), inputs[2].optional().map(|bias| bias.like(x).with_shape()));
            let kernel = DynShape::new(weight.dims().get(2..).unwrap_or_default());
            x.try_conv(weight, bias.as_ref(), window(kernel).dilation(pair("dilation")).groups(size(&attrs["groups"])))
        },
        "embedding" => x.try_embedding(input(1).of::<i64>()),
        "max_pool2d" => x.try_max_pool(window(pair("kernel"))),
        "avg_pool2d" => x.try_avg_pool(window(pair("kernel")), true),
        "scaled_dot_product_attention" => x.try_attention(input(1).like(x), input(2).like(x), &attention()),
    })
}

pub fn run(dev: &Dev, op: &str, case: &Json) -> Outcome {
    let (stored, inputs) = parse::inputs(dev, case)?;
    let result = each!(float inputs[0].tensor(), first => match op {
        "batch_norm" => batch_norm(first, &inputs, case)?.into(),
        _ => optimize(op, first, &inputs[1..], &case["attrs"])?.into(),
    });
    compare::result_and_gradients(dev, case, &result, &stored)
}

/// The layer's output, with its gradients by the module's `vjp`, which alone differentiates parameters.
fn batch_norm<E: Float + Held<Tape = Traced>>(
    x: &Taped<E>,
    inputs: &[Input],
    case: &Json,
) -> Result<Taped<E>, compare::Failure> {
    let (input, attrs) = (|i: usize| inputs[i].tensor().of::<E>(), &case["attrs"]);
    let mut layer = BatchNorm::typed(x.device(), input(1).len());
    layer.weight.set(&input(1).detach().with_shape())?;
    layer.bias.set(&input(2).detach().with_shape())?;
    layer.running_mean.set(&input(3).detach().with_shape())?;
    layer.running_var.set(&input(4).detach().with_shape())?;
    (layer.momentum, layer.eps) = (float(&attrs["momentum"]), float(&attrs["eps"]));
    if attrs["training"] == false {
        layer.eval();
    }
    let unused = layer.fork();
    let y = layer.try_forward(x.detach())?;
    for (name, buffer) in [("running_mean", &layer.running_mean), ("running_var", &layer.running_var)] {
        if let Some(want) = case["expected"].get(name) {
            compare::tensor(name, &(&buffer.tensor()).into(), want, case)?;
        }
    }
    let pull_back = move |(x, ..): (Taped<E>, Taped<E>, Taped<E>), _, cotangent: Taped<E>| {
        let model = (unused.fork(), Param::from(x.detach()));
        let (_, gradients) = model.vjp(&cotangent.detach(), |(layer, x)| layer.forward(x.tensor()));
        let [weight, bias] = [&model.0.weight, &model.0.bias].map(|param| param.gradient(&gradients).unwrap().to_dyn());
        (model.1.gradient(&gradients).unwrap(), weight, bias)
    };
    Ok(custom_gradient("batch_norm", (x, input(1), input(2)), |_| y, pull_back))
}

fn optimize<E: Float + Held<Tape = Traced>>(
    op: &str,
    start: &Taped<E>,
    gradients: &[Input],
    attrs: &Json,
) -> Result<Taped<E>> {
    let (rate, decay) = (float(&attrs["lr"]), float(&attrs["weight_decay"]));
    if op == "sgd" {
        let sgd = Sgd::new(rate).momentum(float(&attrs["momentum"])).nesterov(attrs["nesterov"] == true);
        return steps(sgd.weight_decay(decay), start, gradients);
    }
    if op == "rmsprop" {
        let rmsprop = RmsProp::new(rate).alpha(float(&attrs["alpha"])).eps(float(&attrs["eps"]));
        let rmsprop = rmsprop.momentum(float(&attrs["momentum"])).centered(attrs["centered"] == true);
        return steps(rmsprop.weight_decay(decay), start, gradients);
    }
    let adam = if op == "adam" { Adam::new(rate) } else { Adam::adamw(rate) };
    let adam = adam.betas(float(&attrs["betas"][0]), float(&attrs["betas"][1])).eps(float(&attrs["eps"]));
    steps(adam.weight_decay(decay), start, gradients)
}

fn steps<E: Float + Held<Tape = Traced>>(
    mut optimizer: impl Optimizer,
    start: &Taped<E>,
    gradients: &[Input],
) -> Result<Taped<E>> {
    let (mut param, mut history) = (Param::from(start.detach()), Vec::new());
    for gradient in gradients {
        let (_, gradients) = param.try_vjp(&gradient.tensor().of::<E>().detach(), Param::tensor)?;
        optimizer.try_step(&mut param, &gradients)?;
        history.push(param.tensor());
    }
    Ok(Tensor::try_stack::<0>(&history)?.with_tape())
}
