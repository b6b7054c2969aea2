use crate::{assert_refused, values};
use shapewise::nn::*;
use shapewise::prelude::*;
use shapewise::testing::{assert_close, gradcheck};

#[test]
fn a_fully_masked_query_gives_zeros_and_spares_the_other_gradients() {
    let dev = Cpu::default();
    let queries = dev.zeros::<Rank2<2, 2>, f32>().traced();
    let (keys, values) = (dev.eye(Const::<2>).with_tape(), dev.tensor([[2.0], [6.0]]).with_tape());
    let mask = dev.tensor([[true, true], [false, false]]);
    let y = queries.attention(&keys, &values, &AttentionOptions::default().mask(&mask).scale(1.0));
    assert_eq!(y.array(), [[4.0], [0.0]]);
    assert_eq!(y.sum().backward().get(&queries).array(), [[-1.0, 1.0], [0.0, 0.0]]);
}

#[test]
fn a_loss_on_logits_takes_no_logarithm_of_a_saturated_probability() {
    let dev = Cpu::default();
    let logits = dev.tensor([200.0f32, -200.0]).traced();
    let total = logits.bce_with_logits(&logits.zeros_like()) * 2;
    assert_eq!((total.item(), total.backward().get(&logits).array()), (200.0, [1.0, 0.0]));
}

#[test]
fn convolution_and_pooling_have_second_derivatives() {
    let dev = Cpu::seeded(1);
    let (x, weight) = (dev.normal::<Rank4<1, 2, 4, 5>, f64>(), dev.normal::<Rank4<2, 1, 2, 2>, f64>());
    let window = Window::new((2, 2), (1, 2)).padding((1, 1)).dilation((2, 1)).groups(2);
    let overlapping = Window::new((3, 2), (1, 1)).padding((1, 0));
    let network = |(x, weight): (Tensor<_, _, _, _>, _)| {
        x.conv(&weight, None, window).tanh().max_pool(overlapping).avg_pool(overlapping, true)
    };
    gradcheck((&x, &weight), network).unwrap();
}

#[test]
fn the_first_of_a_tie_gets_the_gradient_of_a_pooling_and_padding_never_does() {
    let dev = Cpu::default();
    let x = dev
        .tensor([[[
            [1.0, 3.0, f32::NEG_INFINITY, f32::NEG_INFINITY],
            [3.0, 3.0, f32::NEG_INFINITY, f32::NEG_INFINITY],
        ]]])
        .traced();
    let slopes = |padding: (usize, usize)| {
        x.max_pool(Window::new((2, 2), (2, 2)).padding(padding)).sum().backward().get(&x).to_vec()
    };
    assert_eq!(slopes((0, 0)), [0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(slopes((0, 1)), [0.0, 1.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn bad_settings_and_sizes_are_named() {
    let dev = Cpu::default();
    let images = dev.ones_of::<_, f32>((1, 2, 3, 3));
    let conv = |window: DynWindow, groups: usize| {
        Conv::<_, _, _>::try_typed(&dev, 2, 2, window.groups(groups))?.try_forward(images.clone())
    };
    let strided = |stride: (usize, usize)| Window::new((2, 2), stride);
    let plain = strided((1, 1));
    assert_refused(conv(plain.to_dyn(), 3), &["3 groups"]);
    assert_refused(conv(strided((0, 1)).to_dyn(), 1), &["Conv", "[0, 1]"]);
    assert_refused(conv(plain.dilation((usize::MAX, 1)).to_dyn(), 1), &["conv", "spans"]);
    assert_refused(conv(plain.padding((usize::MAX, usize::MAX)).to_dyn(), 1), &["overflows"]);
    assert_eq!(conv(strided((usize::MAX, usize::MAX)).to_dyn(), 1).unwrap().dims(), [1, 2, 1, 1]);
    assert_refused(images.try_max_pool(Window2::<2, 2, 2>::default()), &["only padding"]);
    assert_refused(Linear::new(&dev, 4, 2).try_forward(images.clone()), &["Linear", "[1, 2, 3, 3]", "[2, 4]"]);
    assert_refused(Linear::new(&dev, 3, usize::MAX).try_forward(images.clone()), &["overflows"]);
    assert_refused(BatchNorm::new(&dev, 2).try_forward(dev.ones_of::<_, f32>((1, 2))), &["two or more values"]);
    assert_refused(Dropout::new(1.5).try_forward(images.clone()), &["1.5"]);
    assert_refused(MultiHeadAttention::<_>::try_typed(&dev, 6, 4), &["4 heads"]);
    assert_refused(Embedding::new(&dev, 3, 2).try_lookup(&dev.tensor([3i64]), NoTape), &["embedding", "index 3"]);
    assert_refused(Batches::try_new((&images, &dev.tensor([1, 2])), 1).map(drop), &["[1, 2, 3, 3]", "[2]"]);
}

#[test]
fn parameters_start_as_pytorchs_do_and_follow_the_seed() {
    let layer = |seed| Linear::new(&Cpu::seeded(seed), 400, 50);
    let weight = layer(1).weight.tensor();
    assert!(weight.abs().max().item() <= 0.05 && (weight.std(0).item() - 0.05 / 3f32.sqrt()).abs() < 1e-3);
    assert_eq!(values(&layer(1)), values(&layer(1)));
    assert_ne!(values(&layer(1)), values(&layer(2)));
}

#[test]
fn names_follow_nested_containers() {
    #[derive(Module)]
    struct Pair<A>(A, #[module(skip)] std::ops::Range<usize>);
    #[derive(Module)]
    struct Model {
        r#in: Pair<(Relu, [RmsNorm<usize>; 2])>,
        absent: Option<LayerNorm<usize>>,
        norm: Box<BatchNorm<usize>>,
        width: usize,
    }
    let dev = Cpu::default();
    let stage = Pair((Relu, [(); 2].map(|()| RmsNorm::new(&dev, 1))), 0..1);
    let model = Model { r#in: stage, absent: None, norm: Box::new(BatchNorm::new(&dev, 1)), width: 1 };
    assert_eq!(model.parameter_names(), ["in.0.1.0.weight", "in.0.1.1.weight", "norm.weight", "norm.bias"]);
    assert_eq!((values(&model).len(), model.r#in.1.len()), (7, 1));
}

#[test]
fn modes_reach_every_layer_and_inference_has_no_tape() {
    let dev = Cpu::default();
    let mut model = (Linear::new(&dev, 3, 50), vec![Dropout::new(0.5)]);
    let x = dev.ones_of::<_, f32>((3,));
    assert_ne!(model.forward(x.clone()), model.forward(x.clone()));
    model.eval();
    let y: Tensor<(usize,), f32, Cpu, NoTape> = model.forward(x.clone());
    assert_eq!(y, model.0.forward(x.clone()));
    model.train();
    assert_ne!(model.forward(x), y);
}

#[test]
fn a_cache_gives_what_the_whole_sequence_does() {
    let dev = Cpu::seeded(2);
    let (layer, x) = (MultiHeadAttention::new(&dev, Const::<6>, 3), dev.normal::<Rank3<2, 7, 6>, f32>());
    let (mut cache, causal) = (KvCache::new(), AttentionOptions::causal());
    let pieces = [0..3, 3..4, 4..7].map(|range| layer.attend_cached(&x.slice((0..2, range, ..)), &mut cache, &causal));
    assert_close!(Tensor::concat_all::<1>(&pieces).with_shape::<Rank3<2, 7, 6>>(), layer.attend(&x, &causal));
    assert!(layer.try_attend_cached(&x.slice((..1, ..1, ..)), &mut cache, &causal).is_err() && cache.len() == 7);
    assert_close!(layer.attend_to(&x, &x, &Default::default()), layer.forward(x));
}

#[test]
fn a_cache_that_grows_in_place_is_still_a_value() {
    let (dev, causal) = (Cpu::seeded(3), AttentionOptions::causal());
    let (layer, x) = (MultiHeadAttention::new(&dev, Const::<6>, 3), dev.normal::<Rank3<2, 40, 6>, f32>());
    let (whole, mut cache) = (layer.attend(&x, &causal), KvCache::new());
    let misfit = AttentionOptions::causal().mask(&dev.tensor([true; 50]));
    for at in 0..40 {
        let (position, mut fork) = (x.slice((.., at..=at, ..)), (at % 7 == 3).then(|| cache.clone()));
        assert!(layer.try_attend_cached(&-&position, &mut cache, &misfit).is_err() && cache.len() == at);
        assert_close!(layer.attend_cached(&position, &mut cache, &causal), whole.slice((.., at..=at, ..)));
        if let Some(fork) = &mut fork {
            let _ = layer.attend_cached(&-&position, fork, &causal);
        }
    }
}

#[test]
fn gradients_reach_earlier_positions_through_a_cache() {
    let (dev, causal) = (Cpu::seeded(4), AttentionOptions::causal());
    let (layer, x) = (MultiHeadAttention::new(&dev, Const::<6>, 3), dev.normal::<Rank2<5, 6>, f32>().traced());
    let mut cache = KvCache::new();
    let [.., last] = [0..2, 2..4, 4..5].map(|range| layer.attend_cached(&x.slice((range, ..)), &mut cache, &causal));
    let whole = layer.attend(&x, &causal).slice((4.., ..));
    assert_close!(last.sum().backward().get(&x), whole.sum().backward().get(&x));
}

#[test]
fn a_cache_appends_truncates_and_leaves_earlier_views_alone() {
    let (dev, mut cache) = (Cpu::default(), KvCache::new());
    let append =
        |cache: &mut KvCache<_>, x: f32| cache.append(&dev.tensor([[x]]).to_dyn(), &dev.tensor([[-x]]).to_dyn());
    let views: Vec<_> = [1.0, 2.0, 3.0].map(|x| append(&mut cache, x)).into();
    cache.truncate(1);
    let (keys, values) = append(&mut cache, 9.0);
    assert_eq!((keys.to_vec(), values.to_vec()), (vec![1.0, 9.0], vec![-1.0, -9.0]));
    assert_eq!(views[2].0.to_vec(), [1.0, 2.0, 3.0]);
    assert!(cache.try_append(&dev.tensor([[1.0f32, 2.0]]).to_dyn(), &dev.tensor([[1.0]]).to_dyn()).is_err());
    assert_eq!(cache.len(), 2);
}
