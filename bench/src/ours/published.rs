//! The models of examples/models, with their published weights.
use super::{centered, whole};
use crate::case::Case;
use models::llama::{Context, Llama, Time, Weights};
use models::{bert, resnet};
use shapewise::optim::Sgd;
use shapewise::prelude::*;
use std::path::PathBuf;

const PROMPT: usize = 128;

pub fn setup<D: Device>(dev: &D, workload: &str) -> Option<Case> {
    let folder = |variable| std::env::var_os(variable).map(PathBuf::from);
    let images = |count| centered(dev, &[count, 3, 224, 224], 0).with_shape();
    Some(match workload {
        "llama_prefill" => {
            let (model, prompt) = (Llama::<f32, D>::load(dev, &folder("BENCH_LLAMA")?).unwrap(), prompt(dev));
            Case::new(move || model.read(&prompt, &mut Context::default()).unwrap(), |logits| logits.to_vec())
        }
        "llama_token_bf16" => token(dev, Llama::<bf16, D>::load(dev, &folder("BENCH_LLAMA")?).unwrap()),
        "llama_token_int8" => {
            token(dev, Llama::<bf16, D>::load(dev, &folder("BENCH_LLAMA")?).unwrap().quantized().unwrap())
        }
        "resnet18" => {
            let (model, image) = (resnet::ResNet18::load(dev, &folder("BENCH_RESNET")?).unwrap(), images(1));
            Case::new(move || model.logits(&image), |logits| logits.to_vec())
        }
        "compiled_resnet18" => {
            let (model, image) =
                (compile_module(resnet::ResNet18::load(dev, &folder("BENCH_RESNET")?).unwrap()), images(1));
            Case::new(move || model.call(&image, |model, image| model.logits(&image)), |logits| logits.to_vec())
        }
        "resnet18_step" => {
            let (mut model, images) = (resnet::ResNet18::load(dev, &folder("BENCH_RESNET")?).unwrap(), images(8));
            let labels: Vec<_> = (0..64).map(|salt| whole(dev, (resnet::Batch(8),), 1000, salt)).collect();
            let (mut sgd, mut steps) = (Sgd::new(1e-4).momentum(0.9), 0);
            model.train();
            let mut step = move || {
                let (loss, gradients) =
                    model.value_and_grad(|model| model.logits(&images).cross_entropy(&labels[steps % 64]));
                sgd.step(&mut model, &gradients);
                steps += 1;
                loss
            };
            step();
            Case::new(step, |loss| loss.to_vec())
        }
        "minilm" | "compiled_minilm" => {
            let (model, tokens) = (
                bert::Bert::load(dev, &folder("BENCH_MINILM")?).unwrap(),
                whole(dev, (bert::Batch(32), bert::Time(64)), 30_000, 0),
            );
            let mask = tokens.greater_equal(0);
            if workload == "compiled_minilm" {
                let model = compile_module(model);
                let embed =
                    move || model.call((&tokens, &mask), |model, (tokens, mask)| model.embed(&tokens, &mask).unwrap());
                return Some(Case::new(embed, |vectors| vectors.to_vec()));
            }
            Case::new(move || model.embed(&tokens, &mask).unwrap(), |vectors| vectors.to_vec())
        }
        _ => return None,
    })
}

fn prompt<D: Device>(dev: &D) -> Tensor<(Time,), i64, D> {
    dev.arange(1000, 1000 + PROMPT as i64, 1).with_shape()
}

fn token<W: Weights<D> + 'static, D: Device>(dev: &D, model: Llama<W, D>) -> Case {
    let (mut context, token) = (Context::default(), dev.tensor([262i64]).with_shape());
    model.read(&prompt(dev), &mut context).unwrap();
    let run = move || {
        context.truncate(PROMPT);
        model.read(&token, &mut context).unwrap()
    };
    Case::new(run, |logits| logits.to_vec())
}
