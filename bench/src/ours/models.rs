use crate::case::{Case, numbers};
use gpt2::{Config, Context, Gpt2};
use shapewise::io::NamedTensors;
use shapewise::nn::{Conv2d, Conv2dOptions, Flatten, Linear, MaxPool2d, Relu};
use shapewise::optim::Adam;
use shapewise::prelude::*;
use std::path::PathBuf;

pub fn setup<D: Device>(dev: &D, workload: &str) -> Option<Case> {
    Some(match workload {
        "mlp_step" => {
            let model =
                (Linear::new(dev, Const::<784>, Const::<256>), Relu, Linear::new(dev, Const::<256>, Const::<10>));
            training(dev, model, (128, Const::<784>))
        }
        "cnn_step" => {
            let stage =
                |inputs: usize, outputs: usize| Conv2d::new(dev, inputs, outputs, [3, 3], Conv2dOptions::padded(1));
            let (pool, hidden, output) =
                (MaxPool2d::square(2), Linear::new(dev, 1568, 128), Linear::new(dev, 128, Const::<10>));
            training(
                dev,
                (stage(1, 16), Relu, pool, stage(16, 32), Relu, pool, Flatten, hidden, Relu, output),
                (64, 1, 28, 28),
            )
        }
        "gpt2_token" => token(dev, PathBuf::from(std::env::var_os("BENCH_GPT2")?)),
        _ => return None,
    })
}

/// Steps on one batch whose labels keep changing, so that the model never fits it and its gradients stay typical.
fn training<S: Shape, D: Device, M>(dev: &D, mut model: M, shape: S) -> Case
where
    M: Module + Forward<Tensor<S, f32, D>, Output = Tensor<(usize, Const<10>), f32, D>> + 'static,
{
    let centered =
        |dims: &[usize], salt| dev.tensor_from_vec(numbers(dims.iter().product(), salt), DynShape::new(dims)) - 1.0;
    let (drawn, mut weights) = (model.state().unwrap(), NamedTensors::new());
    for (salt, name) in (1..).zip(model.parameter_names()) {
        weights.insert(&name, &(centered(drawn.any(&name).unwrap().dims(), salt) * 0.125));
    }
    model.load_state(&weights).unwrap();
    let x = centered(&shape.to_dyn(), 0).with_shape::<S>();
    let rows = x.dims()[0];
    let classes = |salt| numbers(rows, salt).iter().map(|&number| (number * 1000.0) as i64 % 10).collect();
    let labels: Vec<_> = (0..64).map(|salt| dev.tensor_from_vec(classes(salt), (rows,))).collect();
    let (mut adam, mut steps) = (Adam::new(1e-3), 0);
    let mut step = move || {
        let mut logits = None;
        let gradients = model.grad(|model| {
            let output = model.forward(x.clone());
            logits = Some(output.detach());
            output.cross_entropy(&labels[steps % labels.len()])
        });
        adam.step(&mut model, &gradients);
        steps += 1;
        logits.expect("the closure has run")
    };
    // The logits that are compared have been through one step.
    step();
    Case::new(step, |logits| logits.to_vec())
}

fn token<D: Device>(dev: &D, folder: PathBuf) -> Case {
    let config = Config::load(&folder.join("config.json")).unwrap();
    let (model, dev) = (Gpt2::load(dev, &config, &folder.join("model.safetensors")).unwrap(), dev.clone());
    let mut context = Context::default();
    model.read(&dev, &(1000..1032).collect::<Vec<_>>(), &mut context).unwrap();
    Case::new(move || model.read(&dev, &[262], &mut context.clone()).unwrap(), |logits| logits.to_vec())
}
