//! Layers that load PyTorch's weights by their names, and give its outputs. `stored/write_layers.py` made the file.
use crate::stored;
use shapewise::io::{Checkpoint, NamedTensors};
use shapewise::nn::{
    Activation, AttentionOptions, GroupNorm, Gru, KvCache, Lstm, PRelu, RecurrentOptions, ResizeOptions,
};
use shapewise::nn::{TransformerDecoderLayer, TransformerEncoderLayer, TransformerOptions};
use shapewise::prelude::*;

fn under(prefix: &str) -> Checkpoint {
    let file = Checkpoint::open(stored("pytorch-layers.safetensors")).unwrap();
    file.renamed(|name| Some(name.strip_prefix(prefix)?.strip_prefix('.')?.into())).unwrap()
}

fn loaded<M: Module>(mut layer: M, prefix: &str) -> M {
    assert_eq!(layer.load_checkpoint(&under(prefix)).unwrap(), [""; 0]);
    layer.eval();
    layer
}

fn data() -> (Cpu, NamedTensors, Tensor<Rank3<2, 5, 4>>) {
    let dev = Cpu::default();
    let data = under("data").read(&dev).unwrap();
    let x = data.get("x").unwrap();
    (dev, data, x)
}

#[track_caller]
fn assert_is<S: Shape>(got: Tensor<S>, data: &NamedTensors, name: &str) {
    let error = (got - data.get::<S, f32>(name).unwrap()).abs().max().item();
    assert!(error < 1e-5, "{name} is off by {error}");
}

#[test]
fn stacked_recurrent_layers() {
    let (dev, data, x) = data();
    let two = RecurrentOptions::default().layers(2).dropout(0.5);
    let lstm = loaded(Lstm::with_options(&dev, Const::<4>, Const::<3>, two.bidirectional()), "lstm");
    let (outputs, (h, c)) = lstm.run(&x, Some(&(data.get("h").unwrap(), data.get("c").unwrap())));
    assert_is::<Rank3<2, 5, 6>>(outputs, &data, "lstm");
    assert_is(h, &data, "last_h");
    assert_is(c, &data, "last_c");

    let mut gru = loaded(Gru::with_options(&dev, Const::<4>, Const::<3>, two.without_bias()), "gru");
    assert_is(gru.forward(&x), &data, "gru");
    gru.train();
    assert_ne!(gru.forward(&x), gru.forward(&x));
}

#[test]
fn transformer_blocks() {
    let ((dev, data, x), causal, unmasked) = (data(), AttentionOptions::causal(), AttentionOptions::default());
    let options = TransformerOptions::default().feedforward(6);
    let encoder = TransformerEncoderLayer::new(&dev, Const::<4>, 2, options.activation(Activation::Gelu).norm_first());
    let mut encoder = loaded(encoder, "encoder");
    assert_is(encoder.attend(&x, &causal), &data, "encoder");
    encoder.train();
    assert_ne!(encoder.forward(&x), encoder.forward(&x));

    let decoder = loaded(TransformerDecoderLayer::new(&dev, Const::<4>, 2, options), "decoder");
    let memory: Tensor<(usize, usize, usize)> = data.get("memory").unwrap();
    assert_is(decoder.attend(&x, &causal, &memory, &unmasked), &data, "decoder");

    let (mut cache, (start, rest)) = (KvCache::new(), (x.slice((.., ..3, ..)), x.slice((.., 3.., ..))));
    let start = decoder.attend_cached(&start, &mut cache, &causal, &memory, &unmasked);
    let too_narrow = memory.narrow(At::<2>, 0, 3);
    assert!(decoder.try_attend_cached(&rest, &mut cache, &causal, &too_narrow, &unmasked).is_err());
    assert_is(
        start.cat(At::<1>, &decoder.attend_cached(&rest, &mut cache, &causal, &memory, &unmasked)),
        &data,
        "decoder",
    );
}

#[test]
fn channels_and_spatial_axes() {
    let (dev, data, x) = data();
    let layers = (loaded(GroupNorm::new(&dev, 5, Const::<5>), "norm"), loaded(PRelu::new(&dev, Const::<5>), "prelu"));
    assert_is(layers.forward(&x), &data, "norm");
    let image = x.unsqueeze::<0>();
    assert_is(image.adaptive_max_pool((3, 3)), &data, "adaptive_max");
    assert_is(image.unsqueeze::<0>().resize((3, 4, 7), ResizeOptions::linear()), &data, "trilinear");

    let tied = dev.ones::<Rank4<1, 1, 2, 2>, f32>().traced();
    assert_eq!(tied.adaptive_max_pool((1, 1)).sum().backward().get(&tied).to_vec(), [1.0, 0.0, 0.0, 0.0]);
}
