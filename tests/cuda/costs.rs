//! The launches, waits and memory of whole models, as the stand-in counts them.
use crate::counting::peak_growth;
use crate::trace::{counts, in_new_process, peak_bytes};
use crate::{gpu, scrambled};
use shapewise::nn::{AttentionOptions, BatchNorm, Conv, Embedding, FlattenFrom, KvCache, LayerNorm, Linear};
use shapewise::nn::{MaxPool, MultiHeadAttention, Relu};
use shapewise::ops::CrossEntropyOptions;
use shapewise::optim::{Adam, LossScaler, Sgd};
use shapewise::prelude::*;

const WORDS: usize = 96;
const WIDTH: usize = 32;

#[derive(Module)]
struct Block<E: Float, D: Device> {
    norms: [LayerNorm<usize, E, D>; 2],
    attention: MultiHeadAttention<usize, E, D>,
    up: Linear<usize, usize, E, D>,
    down: Linear<usize, usize, E, D>,
}

/// GPT-2, but for its sizes.
#[derive(Module)]
struct Gpt<E: Float, D: Device> {
    words: Embedding<usize, usize, E, D>,
    positions: Embedding<usize, usize, E, D>,
    blocks: Vec<Block<E, D>>,
    norm: LayerNorm<usize, E, D>,
}

impl<E: Float, D: Device> Gpt<E, D> {
    fn new(dev: &D, layers: usize) -> Self {
        let block = |_| Block {
            norms: [(); 2].map(|()| LayerNorm::typed(dev, WIDTH)),
            attention: MultiHeadAttention::try_typed(dev, WIDTH, 2).unwrap(),
            up: Linear::typed(dev, WIDTH, 4 * WIDTH),
            down: Linear::typed(dev, 4 * WIDTH, WIDTH),
        };
        let [words, positions] = [WORDS, 128].map(|count| Embedding::typed(dev, count, WIDTH));
        Self { words, positions, blocks: (0..layers).map(block).collect(), norm: LayerNorm::typed(dev, WIDTH) }
    }

    fn logits(&self, tokens: &Tensor<(usize,), i64, D>, caches: &mut [KvCache]) -> Tensor<(usize, usize), E, D> {
        let positions = tokens.device().arange(0, tokens.dims()[0] as i64, 1) + caches[0].len() as i64;
        let mut x = self.words.forward(tokens) + self.positions.forward(positions);
        for (block, cache) in self.blocks.iter().zip(caches) {
            x += block.attention.attend_cached(&block.norms[0].forward(&x), cache, &AttentionOptions::causal());
            x += block.down.forward(block.up.forward(block.norms[1].forward(&x)).gelu_tanh());
        }
        self.norm.forward(x).matmul(&self.words.weight.tensor().t())
    }

    fn gradients(&self, dev: &D, len: usize, scaler: &LossScaler) -> Gradients<D> {
        let text = dev.tensor_from_vec(scrambled(len + 1, WORDS, 1), (len + 1,));
        self.grad(|model| {
            let logits = model.logits(&text.narrow(At::<0>, 0, len), &mut vec![KvCache::new(); model.blocks.len()]);
            scaler.scale(&logits.cross_entropy(&text.narrow(At::<0>, 1, len)))
        })
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_decoded_token_takes_few_launches_and_one_wait() {
    in_new_process("", &[], || {
        let (model, mut caches) = (Gpt::<f32, _>::new(&gpu(), 12), vec![KvCache::new(); 12]);
        let mut next = gpu().tensor_from_slice(&[5i64], (1,));
        let mut decode = || {
            next = model.logits(&next, &mut caches).argmax_axis::<1>();
            next.to_vec()
        };
        // The first token waits for cuBLAS and the uploads, and the second makes room in the caches.
        let _ = (decode(), decode());
        let [launches, products, waits] = counts(["launch", "gemm", "wait"], || _ = decode());
        println!("a token: {} launches", launches + products);
        assert!(launches + products <= 200 && waits == 1, "{launches} + {products} launches, {waits} waits");
    });
}

fn convolutional_steps<D: Device>(dev: &D) -> impl FnMut() {
    let conv = |inputs: usize| Conv::new(dev, inputs, 16usize, Window2::<3, 1, 1>::default());
    let pool = MaxPool(Window2::<3, 2, 1>::default());
    let mut model =
        (conv(3), BatchNorm::new(dev, 16), Relu, conv(16), pool, FlattenFrom::<1>, Linear::new(dev, 1024, Const::<5>));
    let (images, mut sgd) = (dev.uniform_of::<_, f32>((8, 3, 16, 16)), Sgd::new(0.1).momentum(0.9));
    let labels = dev.tensor_from_vec(scrambled(8, 5, 1), (8,));
    move || {
        let gradients = model.grad(|model| model.forward(&images).cross_entropy(&labels));
        sgd.step(&mut model, &gradients);
    }
}

fn transformer_steps<E: Float, D: Device>(dev: &D, len: usize) -> impl FnMut() {
    let (mut model, mut adam) = (Gpt::<E, D>::new(dev, 2), Adam::new(1e-3));
    move || {
        let gradients = model.gradients(dev, len, &LossScaler::new(1.0, 1));
        adam.step(&mut model, &gradients);
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_training_step_waits_only_for_what_it_returns() {
    in_new_process("", &[], || {
        let dev = gpu();
        let waits = |step: &mut dyn FnMut()| {
            step();
            dev.synchronize().unwrap();
            counts(["wait"], step)
        };
        assert_eq!(waits(&mut convolutional_steps(&dev)), [0]);
        assert_eq!(waits(&mut transformer_steps::<bf16, _>(&dev, 8)), [0]);
        let (mut model, mut scaler) = (Gpt::<f32, _>::new(&dev, 2), LossScaler::default());
        let no_scaling = LossScaler::new(1.0, 1);
        assert_eq!(waits(&mut || _ = model.gradients(&dev, 8, &no_scaling).clip_norm(&model, 1.0)), [1]);
        let mut scaled_step = || {
            let gradients = model.gradients(&dev, 8, &scaler);
            assert!(scaler.step(&mut Sgd::new(0.1), &mut model, gradients));
        };
        assert_eq!(waits(&mut scaled_step), [1]);

        let layer = Linear::new(&dev, 3, Const::<5>);
        let padded = CrossEntropyOptions::default().ignore_index(-100).weight(&dev.ones::<Rank1<5>, f32>());
        for options in [padded.clone(), padded.label_smoothing(0.1)] {
            let (x, classes) = (dev.ones::<Rank2<4, 3>, f32>(), dev.tensor([4, -100, 0, -100]));
            let mut padded_step = || _ = layer.grad(|layer| layer.forward(&x).cross_entropy_with(&classes, &options));
            assert_eq!(waits(&mut padded_step), [0]);
        }
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn no_step_needs_much_more_memory_than_on_the_cpu() {
    in_new_process("", &[], || {
        Cpu::set_pool_limit(0);
        let (cpu, gpu) = (Cpu::builder().threads(1).build().unwrap(), gpu());
        let compare = |name: &str, on_cpu: &mut dyn FnMut(), on_gpu: &mut dyn FnMut()| {
            on_cpu();
            on_gpu();
            let (cpu, gpu) = (peak_growth(on_cpu), peak_bytes(on_gpu));
            println!("{name}: {gpu} bytes on the GPU, and {cpu} on the CPU");
            assert!(2 * gpu <= 3 * cpu && 4 * gpu >= cpu, "{name}: {gpu} bytes on the GPU, and {cpu} on the CPU");
        };
        compare("convolutions", &mut convolutional_steps(&cpu), &mut convolutional_steps(&gpu));
        compare("f32", &mut transformer_steps::<f32, _>(&cpu, 128), &mut transformer_steps::<f32, _>(&gpu, 128));
        compare("bf16", &mut transformer_steps::<bf16, _>(&cpu, 128), &mut transformer_steps::<bf16, _>(&gpu, 128));
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn a_half_product_is_one_call_with_no_copies() {
    in_new_process("", &[], || {
        let (layer, x) = (Linear::<_, _, bf16, _>::typed(&gpu(), 64, 48), gpu().ones_of::<_, bf16>((20, 64)));
        let _ = layer.forward(&x);
        assert_eq!(counts(["launch", "gemm"], || _ = layer.forward(&x)), [0, 1]);
        assert_eq!(peak_bytes(|| _ = layer.forward(&x)), 20 * 48 * 2);
    });
}
