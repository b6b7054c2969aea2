use super::{centered, whole, with_weights};
use crate::case::{Case, numbers};
use gpt2::{Config, Context, Gpt2};
use shapewise::nn::{AttentionOptions, Conv, Embedding, FlattenFrom, Gelu, LayerNorm, Linear, MaxPool};
use shapewise::nn::{MultiHeadAttention, Relu};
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
            let stage = |inputs: usize, outputs: usize| Conv::new(dev, inputs, outputs, Window2::<3, 1, 1>::default());
            let (pool, hidden, output) =
                (MaxPool(Window2::<2, 2>::default()), Linear::new(dev, 1568, 128), Linear::new(dev, 128, Const::<10>));
            training(
                dev,
                (stage(1, 16), Relu, pool, stage(16, 32), Relu, pool, FlattenFrom::<1>, hidden, Relu, output),
                (64, 1, 28, 28),
            )
        }
        "gpt_step" => transformer_step(dev),
        "gpt2_token" => token(dev, PathBuf::from(std::env::var_os("BENCH_GPT2")?)),
        _ => return None,
    })
}

/// Steps on one batch whose labels keep changing, so that the model never fits it and its gradients stay typical.
fn training<S: Shape, D: Device, M>(dev: &D, model: M, shape: S) -> Case
where
    M: Module + Forward<Tensor<S, f32, D>, Output = Tensor<(usize, Const<10>), f32, D>> + 'static,
{
    let names = model.parameter_names();
    let (mut model, x) = (with_weights(dev, model, names), centered(dev, &shape.to_dyn(), 0).with_shape::<S>());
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

dims!(Batch = 8, Time = 128, Width = 192, Inner = 768, Word = 2048);

#[derive(Module)]
struct Block<D> {
    norm: LayerNorm<Width, f32, D>,
    attention: MultiHeadAttention<Width, f32, D>,
    mlp: (LayerNorm<Width, f32, D>, Linear<Width, Inner, f32, D>, Gelu, Linear<Inner, Width, f32, D>),
}

#[derive(Module)]
struct Transformer<D> {
    words: Embedding<Word, Width, f32, D>,
    positions: Embedding<Time, Width, f32, D>,
    blocks: [Block<D>; 6],
    head: (LayerNorm<Width, f32, D>, Linear<Width, Word, f32, D>),
}

fn transformer_step<D: Device>(dev: &D) -> Case {
    let norm = || LayerNorm::new(dev, Width);
    let block = |()| Block {
        norm: norm(),
        attention: MultiHeadAttention::new(dev, Width, 6),
        mlp: (norm(), Linear::new(dev, Width, Inner), Gelu, Linear::new(dev, Inner, Width)),
    };
    let (words, positions) = (Embedding::new(dev, Word, Width), Embedding::new(dev, Time, Width));
    let model =
        Transformer { words, positions, blocks: [(); 6].map(block), head: (norm(), Linear::new(dev, Width, Word)) };
    let mut names = model.parameter_names();
    names.sort();
    let (mut model, mut adam, mut steps) = (with_weights(dev, model, names), Adam::adamw(1e-4).weight_decay(0.01), 0);
    let texts: Vec<_> = (0..64).map(|salt| whole(dev, (Batch, Time), 2048, salt)).collect();
    let mut step = move || {
        let (loss, gradients) = model.value_and_grad(|model| {
            let mut x = model.words.forward(&texts[steps % 64]) + model.positions.weight.tensor();
            for block in &model.blocks {
                x = block.attention.attend(&block.norm.forward(&x), &AttentionOptions::causal()) + x;
                x = block.mlp.forward(&x) + x;
            }
            model.head.forward(x).cross_entropy(&texts[(steps + 1) % 64])
        });
        adam.step(&mut model, &gradients);
        steps += 1;
        loss
    };
    step();
    Case::new(step, |loss| loss.to_vec())
}
