//! Workloads that fill a GPU, each in `f32` and in `bf16`. `python/torch_large.py` has the same.
use super::{centered, whole, with_weights};
use crate::case::Case;
use shapewise::nn::{AttentionOptions, BatchNorm, Conv, Embedding, Gelu, KvCache, LayerNorm, Linear};
use shapewise::nn::{MaxPool, MultiHeadAttention, Relu};
use shapewise::optim::{Adam, Optimizer, Sgd};
use shapewise::prelude::*;

type Dyn<E, D> = Tensor<DynShape, E, D, Traced>;
type Maps<E, D> = Tensor<(usize, usize, usize, usize), E, D>;

pub fn setup<D: Device>(dev: &D, workload: &str) -> Option<Case> {
    match workload.strip_prefix("large_")?.rsplit_once('_')? {
        (name, "f32") => typed::<f32, D>(dev, name),
        (name, "bf16") => typed::<bf16, D>(dev, name),
        _ => None,
    }
}

fn typed<E: Float, D: Device>(dev: &D, name: &str) -> Option<Case> {
    let conv = |x: &[Dyn<E, D>], groups: usize| x[0].conv(&x[1], None, Window2::<3, 1, 1>::default().groups(groups));
    Some(match name {
        "attention" => both_passes(dev, &[&[8, 12, 1024, 64][..]; 3], |x: &[Dyn<E, D>]| {
            x[0].attention(&x[1], &x[2], &AttentionOptions::causal())
        }),
        "layer_norm" => both_passes(dev, &[&[16384, 1024], &[1024], &[1024]], |x: &[Dyn<E, D>]| {
            x[0].layer_norm_affine(&x[1], &x[2], 1e-5)
        }),
        "conv" => both_passes(dev, &[&[128, 128, 28, 28], &[128, 128, 3, 3]], move |x| conv(x, 1)),
        "depthwise" => both_passes(dev, &[&[64, 96, 56, 56], &[96, 1, 3, 3]], move |x| conv(x, 96)),
        "max_pool" => both_passes(dev, &[&[32, 64, 112, 112]], |x: &[Dyn<E, D>]| x[0].max_pool(Pooling::default())),
        "gpt2_step" => {
            let texts: Vec<_> = (0..8).map(|salt| whole(dev, (8, TIME), WORDS as i64, salt)).collect();
            let loss = move |model: &Gpt2<E, D>, step: usize| {
                let mut x = model.words.forward(&texts[step % 8]) + model.positions.weight.tensor();
                for block in &model.blocks {
                    x = block.attention.attend(&block.norm.forward(&x), &AttentionOptions::causal()) + x;
                    x = block.mlp.forward(&x) + x;
                }
                model.head.forward(x).cross_entropy(&texts[(step + 1) % 8])
            };
            training(gpt2(dev), Adam::adamw(1e-4).weight_decay(0.01), loss)
        }
        "gpt2_token" => token::<E, D>(dev),
        "resnet18_step" => {
            let images: Maps<E, D> = centered(dev, &[128, 3, 224, 224], 0).to_dtype().with_shape();
            let labels: Vec<_> = (0..8).map(|salt| whole(dev, (128,), 1000, salt)).collect();
            let loss = move |model: &ResNet<E, D>, step: usize| {
                let x = model.blocks.iter().fold(model.stem.forward(&images), |x, block| {
                    let shortcut = block.shortcut.as_ref().map_or(x.clone(), |layers| layers.forward(&x));
                    (block.second.forward(block.first.forward(&x).relu()) + shortcut).relu()
                });
                model.head.forward(x.mean_over((At::<2>, At::<3>))).cross_entropy(&labels[step % 8])
            };
            training(resnet18(dev), Sgd::new(1e-4).momentum(0.9), loss)
        }
        _ => return None,
    })
}

type Pooling = Window2<3, 2, 1>;

/// A layer, and the gradient of each of its inputs.
fn both_passes<E: Float, D: Device>(
    dev: &D,
    shapes: &[&[usize]],
    layer: impl Fn(&[Dyn<E, D>]) -> Dyn<E, D> + 'static,
) -> Case {
    let inputs: Vec<_> = (0..).zip(shapes).map(|(salt, dims)| centered(dev, dims, salt).to_dtype().traced()).collect();
    let seed = centered(dev, layer(&inputs).dims(), 3).to_dtype::<E>();
    Case::new(move || layer(&inputs).backward_with(&seed).get(&inputs[0]), |first| first.to_dtype::<f32>().to_vec())
}

fn seeded<M: Module, D: Device>(dev: &D, model: M) -> M {
    let mut names = model.parameter_names();
    names.sort();
    with_weights(dev, model, names)
}

fn training<M: Module + 'static, E: Float, D: Device>(
    mut model: M,
    mut optimizer: impl Optimizer + 'static,
    loss: impl Fn(&M, usize) -> Tensor<Rank0, E, D> + 'static,
) -> Case {
    let mut steps = 0;
    let mut step = move || {
        let (loss, gradients) = model.value_and_grad(|model| loss(model, steps));
        optimizer.step(&mut model, &gradients);
        steps += 1;
        loss
    };
    step();
    Case::new(step, |loss| loss.to_dtype::<f32>().to_vec())
}

const WORDS: usize = 50304;
const TIME: usize = 1024;
const WIDTH: usize = 768;

#[derive(Module)]
struct Block<E: Float, D: Device> {
    norm: LayerNorm<usize, E, D>,
    attention: MultiHeadAttention<usize, E, D>,
    mlp: (LayerNorm<usize, E, D>, Linear<usize, usize, E, D>, Gelu, Linear<usize, usize, E, D>),
}

#[derive(Module)]
struct Gpt2<E: Float, D: Device> {
    words: Embedding<usize, usize, E, D>,
    positions: Embedding<usize, usize, E, D>,
    blocks: Vec<Block<E, D>>,
    head: (LayerNorm<usize, E, D>, Linear<usize, usize, E, D>),
}

fn gpt2<E: Float, D: Device>(dev: &D) -> Gpt2<E, D> {
    let norm = || LayerNorm::typed(dev, WIDTH);
    let block = |_| Block {
        norm: norm(),
        attention: MultiHeadAttention::try_typed(dev, WIDTH, 12).unwrap(),
        mlp: (norm(), Linear::typed(dev, WIDTH, 4 * WIDTH), Gelu, Linear::typed(dev, 4 * WIDTH, WIDTH)),
    };
    let [words, positions] = [WORDS, TIME].map(|count| Embedding::typed(dev, count, WIDTH));
    let head = (norm(), Linear::typed(dev, WIDTH, WORDS).without_bias());
    seeded(dev, Gpt2 { words, positions, blocks: (0..12).map(block).collect(), head })
}

/// One token after 512, with its upload and the reading of the likeliest next one.
fn token<E: Float, D: Device>(dev: &D) -> Case {
    const PROMPT: usize = 512;
    let (model, mut caches, dev) = (gpt2::<E, D>(dev), vec![KvCache::new(); 12], dev.clone());
    let mut read = move |start: usize, tokens: &[i64]| {
        let positions = model.positions.weight.tensor().narrow(At::<0>, start, tokens.len());
        let mut x = model.words.forward(dev.tensor_from_slice(tokens, (tokens.len(),))) + positions;
        for (block, cache) in model.blocks.iter().zip(&mut caches) {
            cache.truncate(start);
            x = block.attention.attend_cached(&block.norm.forward(&x), cache, &AttentionOptions::causal()) + x;
            x = block.mlp.forward(&x) + x;
        }
        let logits = model.head.forward(x.select::<0>(tokens.len() - 1));
        std::hint::black_box(logits.argmax().item());
        logits
    };
    read(0, &(1000..1000 + PROMPT as i64).collect::<Vec<_>>());
    Case::new(move || read(PROMPT, &[262]), |logits| logits.to_dtype::<f32>().to_vec())
}

type Unit<E, D> = (Conv<usize, usize, DynWindow, E, D>, BatchNorm<usize, E, D>);

#[derive(Module)]
struct Residual<E: Float, D: Device> {
    first: Unit<E, D>,
    second: Unit<E, D>,
    shortcut: Option<Unit<E, D>>,
}

#[derive(Module)]
struct ResNet<E: Float, D: Device> {
    stem: (Unit<E, D>, Relu, MaxPool<Pooling>),
    blocks: Vec<Residual<E, D>>,
    head: Linear<usize, usize, E, D>,
}

fn resnet18<E: Float, D: Device>(dev: &D) -> ResNet<E, D> {
    let unit = |inputs: usize, outputs: usize, kernel: usize, stride: usize| {
        let window = Window::new((kernel, kernel), (stride, stride)).padding((kernel / 2, kernel / 2));
        let conv = Conv::try_typed(dev, inputs, outputs, window.to_dyn()).unwrap().without_bias();
        (conv, BatchNorm::typed(dev, outputs))
    };
    let block = |&[inputs, outputs]: &[usize; 2]| Residual {
        first: unit(inputs, outputs, 3, outputs / inputs),
        second: unit(outputs, outputs, 3, 1),
        shortcut: (inputs != outputs).then(|| unit(inputs, outputs, 1, 2)),
    };
    let blocks = [64, 64, 64, 128, 128, 256, 256, 512, 512].array_windows().map(block).collect();
    seeded(
        dev,
        ResNet { stem: (unit(3, 64, 7, 2), Relu, MaxPool::default()), blocks, head: Linear::typed(dev, 512, 1000) },
    )
}
