//! Attention: its derivatives across blocks, what masks and modes keep out, its names, and its cache.
use crate::assert_refused;
use shapewise::nn::{
    AttentionOptions, KvCache, MultiHeadAttention, Param, Rotary, TransformerDecoderLayer, TransformerEncoderLayer,
    TransformerOptions,
};
use shapewise::prelude::*;
use shapewise::shape::Matrices;
use shapewise::testing::{GradCheck, assert_close};

dims!(Batch, Heads, Shared, Time, Source, Width = 4);

type Dyn<T = NoTape> = Tensor<DynShape, f64, Cpu, T>;

fn normal(dev: &Cpu, dims: &[usize]) -> Dyn {
    dev.normal_of(DynShape::new(dims))
}

#[track_caller]
fn assert_same(got: &[f64], want: &[f64], case: &str) {
    assert_eq!(got.len(), want.len(), "{case}");
    for (got, want) in got.iter().zip(want) {
        assert!((got - want).abs() <= 1e-9 * want.abs().max(1.0), "{case}: {got}, where {want} is right");
    }
}

/// Causal attention with a bias and `dropout` as factors on the weights, by the formula that stores the scores.
fn by_formula([q, k, v, bias]: [&Dyn<Traced>; 4], dropout: &Dyn) -> Dyn<Traced> {
    let (dev, rows, cols) = (q.device(), q.dims()[2], k.dims()[2]);
    let causal = (0..rows * cols).map(|at| if at % cols <= at / cols + 3 { 0.0 } else { f64::NEG_INFINITY });
    let scores = q.matmul(&k.t()) / 2.0 + bias + dev.tensor_from_vec(causal.collect(), DynShape::new(&[rows, cols]));
    (scores.softmax::<-1>() * dropout).matmul(v)
}

#[test]
fn derivatives_that_are_summed_over_blocks_are_those_of_the_formula() {
    // (case, queries, keys and values, bias, dropout)
    let cases = [
        ("blocks within a head", [1, 2, 270, 4], [1, 2, 260, 4], &[270, 260][..], 0.0),
        ("blocks within a head, with dropout", [1, 2, 270, 4], [1, 2, 260, 4], &[2, 1, 260], 0.25),
        ("blocks of heads that share keys", [2, 30, 3, 4], [1, 1, 400, 4], &[2, 1, 3, 1], 0.25),
        ("one block", [2, 2, 5, 4], [2, 1, 7, 4], &[7], 0.25),
    ];
    for (case, queries, keys, bias, dropout) in cases {
        let dev = Cpu::seeded(1);
        let [x, tangents] = [(); 2].map(|()| [&queries[..], &keys, &keys, bias].map(|dims| normal(&dev, dims)));
        let (x, tangents) = (<(_, _, _, _)>::from(x.each_ref()), <(_, _, _, _)>::from(tangents.each_ref()));
        let start = dev.random_state();
        let options = || {
            dev.set_random_state(start);
            AttentionOptions::default().dropout(dropout)
        };
        // Equal weights, mixed from the rows of an identity, show what dropout multiplies each by.
        let identity = (0..keys[2] * keys[2]).map(|at| if at % (keys[2] + 1) == 0 { keys[2] as f64 } else { 0.0 });
        let identity = dev.tensor_from_vec(identity.collect(), DynShape::new(&[keys[2]; 2]));
        let factors = (x.0 * 0.0).attention(x.1, &identity, &options());

        type Operands = (Dyn<Traced>, Dyn<Traced>, Dyn<Traced>, Dyn<Traced>);
        let ours = |(q, k, v, bias): Operands| {
            let mut options = options().offset(3);
            options.causal = true;
            q.attention_biased(&k, &v, &bias, &options).sin().sum()
        };
        let plain = |(q, k, v, bias): Operands| by_formula([&q, &k, &v, &bias], &factors).sin().sum();
        let flat = |(a, b, c, d): (Dyn, Dyn, Dyn, Dyn)| [a, b, c, d].map(|x| x.to_vec()).concat();
        assert_same(&flat(grad(x, ours)), &flat(grad(x, plain)), case);
        assert_same(&flat(hvp(x, tangents, ours)), &flat(hvp(x, tangents, plain)), case);
        assert_same(&jvp(x, tangents, ours).1.to_vec(), &jvp(x, tangents, plain).1.to_vec(), case);
    }
}

#[test]
fn attention_has_a_third_derivative() {
    let dev = Cpu::seeded(2);
    let [q, k, v, bias] = [&[2, 2, 2][..], &[1, 3, 2], &[3, 1], &[3]].map(|dims| normal(&dev, dims));
    let options = AttentionOptions::causal().offset(1).mask(&dev.tensor([true, false, true]));
    let attend = |(q, k, v, bias): (Dyn<Traced>, Dyn<Traced>, Dyn<Traced>, Dyn<Traced>)| {
        q.attention_biased(&k, &v, &bias, &options)
    };
    GradCheck::default().order(3).run((&q, &k, &v, &bias), attend).unwrap();
}

#[test]
fn transforms_give_the_eager_derivatives() {
    fn derivatives(x: Dyn) -> Dyn {
        let loss =
            |x: Dyn<Traced>| x.attention(&x.cos(), &x.sin(), &AttentionOptions::causal().dropout(0.25)).sin().sum();
        grad(&x, loss) + hvp(&x, &x, loss)
    }
    fn curvature(x: Dyn) -> Dyn {
        hvp(&x, &x, |x| x.attention(&x.cos(), &x.select::<0>(0), &AttentionOptions::causal()).sin().sum())
    }
    let dev = Cpu::seeded(3);
    let (x, compiled) = (normal(&dev, &[3, 2, 5, 4]), compile(derivatives));
    assert!(compiled.try_plan(&x).is_ok());
    let start = dev.random_state();
    let got = [compiled.call(&x), compiled.call(&x)];
    dev.set_random_state(start);
    got.iter().for_each(|got| assert_same(&got.to_vec(), &derivatives(x.clone()).to_vec(), "compile"));

    let one_by_one: Vec<_> = (0..3).flat_map(|at| curvature(x.select::<0>(at)).to_vec()).collect();
    assert_same(&vmap(&x, curvature).to_vec(), &one_by_one, "vmap");

    let copies = x.select::<0>(0).broadcast_to(DynShape::new(&[2, 2, 5, 4]));
    let dropped = vmap(&copies, derivatives);
    assert_ne!(dropped.select::<0>(0), dropped.select::<0>(1), "each sample has a dropout of its own");
}

/// The result of `run`, and then the gradient of each parameter.
fn outcome<M: Module>(model: &M, run: impl Fn(&M) -> Dyn) -> Vec<f64> {
    let gradients = model.grad(|model| run(model).sin().sum()).by_name(model);
    let gradients = gradients.iter().flat_map(|(_, gradient)| gradient.converted::<DynShape, f64>().unwrap().to_vec());
    run(model).to_vec().into_iter().chain(gradients).collect()
}

#[test]
fn a_masked_position_counts_as_zeros_whatever_it_holds() {
    let dev = Cpu::seeded(4);
    let block = TransformerOptions::default().feedforward(8).dropout(0.0);
    let attention = MultiHeadAttention::<_, f64>::try_typed(&dev, 4, 2).unwrap();
    let encoders = [block, block.norm_first()]
        .map(|block| TransformerEncoderLayer::<_, f64>::try_typed(&dev, 4, 2, block).unwrap());
    let decoder = TransformerDecoderLayer::<_, f64>::try_typed(&dev, 4, 2, block.norm_first()).unwrap();
    let (x, sequences) = (normal(&dev, &[2, 2, 4]), normal(&dev, &[2, 3, 4]));
    let is_real = dev.tensor([[true, true, false], [true, false, false]]).to_dyn();
    let padded = |filler: f64| is_real.unsqueeze::<2>().choose(&sequences, &dev.tensor(filler));
    let (causal, keys) = (AttentionOptions::causal(), is_real.reshape_to(DynShape::new(&[2, 1, 1, 3])));
    let (masked, queries) = (AttentionOptions::default().mask(&keys), AttentionOptions::default().mask(&keys.t()));
    let per_sample = |layer: &MultiHeadAttention<usize, f64>, memory: &Dyn| {
        vmap((&x, memory, &is_real), |(x, memory, mask)| {
            layer.attend_to(&x, &memory, &AttentionOptions::default().mask(&mask))
        })
    };
    let compiled = compile_module(attention.fork());
    let in_a_plan = |memory: &Dyn| {
        let gradient = compiled.call((&x, memory, &keys), |layer, (x, memory, mask)| {
            let options = AttentionOptions::default().mask(&mask);
            let gradients = layer.grad(|layer| layer.attend_to(&x, &memory, &options).sin().sum());
            layer.in_proj_weight.gradient(&gradients).unwrap()
        });
        gradient.to_vec()
    };
    type Run<'a> = &'a dyn Fn(&Dyn) -> Vec<f64>;
    let cases: [(&str, Run); 10] = [
        ("memory", &|padded| outcome(&attention, |layer| layer.attend_to(&x, padded, &masked))),
        ("memory under vmap", &|padded| outcome(&attention, |layer| per_sample(layer, padded))),
        ("memory in a plan", &in_a_plan),
        ("memory past a causal diagonal", &|padded| {
            outcome(&attention, |layer| layer.attend_to(&x, &padded.select::<0>(0), &causal))
        }),
        ("queries that see nothing", &|padded| outcome(&attention, |layer| layer.attend_to(padded, &x, &queries))),
        ("self-attention", &|padded| outcome(&attention, |layer| layer.attend(padded, &masked))),
        ("encoder", &|padded| outcome(&encoders[0], |layer| layer.attend(padded, &masked))),
        ("encoder, norm first", &|padded| outcome(&encoders[1], |layer| layer.attend(padded, &masked))),
        ("decoder", &|padded| outcome(&decoder, |layer| layer.attend(padded, &masked, padded, &masked))),
        ("second derivative", &|padded| {
            let loss = |memory: Dyn<Traced>| attention.attend_to(&x.with_tape(), &memory, &masked).sin().sum();
            hvp(padded, &sequences, loss).to_vec()
        }),
    ];
    for (case, run) in cases {
        for filler in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            assert_same(&run(&padded(filler)), &run(&padded(0.0)), &format!("{case}, padded with {filler}"));
        }
    }
    let seen = outcome(&attention, |layer| layer.attend_to(&x, &padded(f64::NAN), &Default::default()));
    assert!(seen[0].is_nan(), "a NaN that is not masked must show");
}

#[test]
fn evaluation_turns_off_the_dropout_of_the_options() {
    fn check<M: Module>(case: &str, mut layer: M, run: impl Fn(&M, &AttentionOptions) -> Tensor<Rank2<6, 4>>) {
        let (plain, dropping) = (AttentionOptions::causal(), AttentionOptions::causal().dropout(0.5));
        assert_ne!(run(&layer, &dropping), run(&layer, &plain), "{case}");
        layer.eval();
        assert_eq!(run(&layer, &dropping), run(&layer, &plain), "{case}");
    }
    let (dev, block) = (Cpu::seeded(5), TransformerOptions::default().feedforward(8).dropout(0.0));
    let (x, attention) = (dev.normal::<Rank2<6, 4>, f32>(), || MultiHeadAttention::new(&dev, 4, 2));
    check("self-attention", attention(), |layer, options| layer.attend(&x, options));
    check("cached", attention(), |layer, options| layer.attend_cached(&x, &mut KvCache::new(), options));
    check("cross-attention", attention(), |layer, options| layer.attend_to(&x, &x, options));
    check("encoder", TransformerEncoderLayer::new(&dev, 4, 2, block), |layer, options| layer.attend(&x, options));
    check("decoder", TransformerDecoderLayer::new(&dev, 4, 2, block), |layer, options| {
        layer.attend(&x, options, &x, options)
    });
}

#[test]
fn shapes_that_fit_are_inferred() {
    fn within<S: Matrices>(x: &Tensor<S>) -> impl Sized + use<S> {
        x.attention(x, x, &Default::default())
    }
    fn padded<B: Dim, H: Dim, L: Dim, W: Dim>(
        x: &Tensor<(B, H, L, W)>,
        is_real: &Tensor<(B, One, One, L), bool>,
    ) -> Tensor<(B, H, L, W)> {
        x.attention(x, x, &AttentionOptions::causal().mask(is_real))
    }
    let dev = Cpu::default();
    let queries: Tensor<(Batch, Heads, Time, Width)> = dev.ones_of((Batch(2), Heads(4), Time(3), Width));
    let keys: Tensor<(Batch, Shared, Source, Width)> = dev.ones_of((Batch(2), Shared(2), Source(5), Width));
    let options = AttentionOptions::default().grouped_heads().mask(&dev.ones_of((Batch(2), One, One, Source(5))));
    let bias = dev.zeros_of((Heads(4), Time(3), Source(5)));
    assert_close!(queries.attention_biased(&keys, &keys, &bias, &options), queries);
    assert_close!(padded(&queries, &dev.ones_of((Batch(2), One, One, Time(3)))), queries);
    let _ = within(&queries);

    let (mut cache, step) = (KvCache::new(), queries.narrow(Time, 0, Time(1)));
    let _ = cache.append(&queries, &queries);
    let (keys, _) = cache.append(&step, &step);
    assert_eq!(keys.shape(), (Batch(2), Heads(4), Time(4), Width));
}

#[test]
fn no_name_stretches_in_attention() {
    let (dev, plain) = (Cpu::default(), AttentionOptions::default());
    let heads = |batch, heads| dev.ones_of::<_, f32>((Batch(batch), Heads(heads), Time(3), Width));
    let mask = |batch, len| plain.clone().mask(&dev.ones_of((Batch(batch), One, One, Time(len))));
    let (x, stretches) = (heads(2, 2), |name| [name, "never stretches"]);
    assert_refused(x.try_attention(&heads(1, 2), &x, &plain), &stretches("Batch"));
    assert_refused(x.try_attention(&x, &heads(2, 1), &plain), &stretches("Heads"));
    assert_refused(heads(1, 2).try_attention(&x, &x, &plain), &stretches("Batch"));
    assert_refused(x.try_attention(&x, &x, &mask(1, 3)), &stretches("Batch"));
    assert_refused(x.try_attention_biased(&x, &x, &dev.zeros_of((Time(1),)), &plain), &stretches("Time"));
    assert_refused(x.try_rope(&Rotary::from_angles(&dev.ones_of::<_, f32>((Heads(1), 3, 2)))), &stretches("Heads"));
    assert!(x.try_attention(&heads(2, 1), &heads(2, 1), &plain.clone().grouped_heads()).is_ok());

    let sequences = |batch| dev.ones_of::<_, f32>((Batch(batch), Time(3), Width));
    assert_refused(x.try_attention(&sequences(2), &sequences(2), &plain), &["`Batch` is a batch axis", "unsqueeze"]);
    let (x, block) =
        (sequences(2), TransformerDecoderLayer::new(&dev, Width, 2, TransformerOptions::default().feedforward(8)));
    assert_refused(block.self_attn.try_attend(&x, &mask(2, 1)), &stretches("Time"));
    assert_refused(block.self_attn.try_attend_to(&x, &sequences(1), &plain), &stretches("Batch"));
    assert_refused(block.try_attend(&x, &plain, &x, &mask(1, 3)), &stretches("Batch"));
}

/// Causal self-attention of `[.., length, width]`, a position at a time. Some steps are tried first and taken back.
fn step_by_step<T: Tape>(x: &Dyn<T>) -> Dyn<T> {
    let mut cache = KvCache::new();
    let step = |at: usize| {
        let position = x.narrow(At::<-2>, at, 1);
        if at % 7 == 3 {
            let _ = cache.clone().append(&-&position, &position);
        } else if at % 7 == 5 {
            let _ = cache.append(&-&position, &position);
            cache.truncate(at);
        }
        let (keys, values) = cache.append(&position, &position.cos());
        position.attention(&keys, &values, &Default::default())
    };
    Tensor::concat_all::<-2>(&(0..x.dims()[x.dims().len() - 2]).map(step).collect::<Vec<_>>())
}

#[test]
fn a_traced_cache_has_the_derivatives_of_the_whole_sequence() {
    fn cached(x: Dyn<Traced>) -> Tensor<Rank0, f64, Cpu, Traced> {
        step_by_step(&x).sin().sum()
    }
    let whole = |x: Dyn<Traced>| x.attention(&x, &x.cos(), &AttentionOptions::causal()).sin().sum();
    let x = normal(&Cpu::seeded(6), &[2, 3, 24, 2]);
    let cases = [
        ("eager", grad(&x, cached)),
        ("around vmap", grad(&x, |x| vmap(&x, cached).sum())),
        ("inside vmap", vmap(&x, |x| grad(&x, cached))),
        ("in a plan", compile(|x: Dyn| grad(&x, cached)).call(&x)),
    ];
    for (case, gradient) in cases {
        assert_same(&gradient.to_vec(), &grad(&x, whole).to_vec(), case);
    }
    assert_same(&hvp(&x, &x, cached).to_vec(), &hvp(&x, &x, whole).to_vec(), "second derivative");
    assert_close!(vmap(&x, |x| step_by_step(&x)), step_by_step(&x));
}

#[test]
fn views_of_a_cache_never_change() {
    let (dev, mut cache) = (Cpu::default(), KvCache::new());
    let mut append = |x: f32| cache.append(&dev.tensor([[[x]], [[-x]]]), &dev.tensor([[x]])).0;
    let views: Vec<_> = (0..40u8).map(|x| append(x.into())).collect();
    for (last, view) in (0..40u8).zip(views) {
        let want: Vec<_> =
            [1.0, -1.0].into_iter().flat_map(|sign| (0..=last).map(move |x| sign * f32::from(x))).collect();
        assert_eq!(view.to_vec(), want);
    }
}

#[test]
fn a_cached_decoder_counts_earlier_positions_toward_its_memory() {
    let (dev, causal) = (Cpu::seeded(7), AttentionOptions::causal());
    let block = TransformerDecoderLayer::new(&dev, 4, 2, TransformerOptions::default().feedforward(8).dropout(0.0));
    let ([x, memory], mut cache) = ([(); 2].map(|()| dev.normal::<Rank2<5, 4>, f32>()), KvCache::new());
    let [_, rest] =
        [0..3, 3..5].map(|at| block.attend_cached(&x.slice((at, ..)), &mut cache, &causal, &memory, &causal));
    assert_close!(rest, block.attend(&x, &causal, &memory, &causal).slice((3.., ..)));
}

#[test]
fn a_cached_layer_refuses_to_count_its_positions_twice() {
    let (dev, causal) = (Cpu::seeded(8), AttentionOptions::causal());
    let block = TransformerEncoderLayer::new(&dev, 4, 2, TransformerOptions::default().feedforward(8).dropout(0.0));
    let (x, mut cache) = (dev.normal::<Rank2<5, 4>, f32>(), KvCache::new());
    let (whole, part) = (block.attend(&x, &causal), |at| x.slice((at, ..)));
    let _ = block.attend_cached(&part(0..2), &mut cache, &causal);

    let (twice, words) = (causal.clone().offset(2), ["the 2 cached positions", "leave the offset out"]);
    assert_refused(block.try_attend_cached(&part(2..4), &mut cache, &twice), &words);
    assert_refused(block.self_attn.try_attend_cached(&part(2..4), &mut cache, &twice), &words);
    assert_close!(block.attend_cached(&part(2..4), &mut cache, &causal), whole.slice((2..4, ..)));
    assert_close!(block.attend_cached(&part(4..5), &mut cache, &causal.offset(4)), whole.slice((4.., ..)));
}

#[test]
fn a_second_mask_never_drops_the_first() {
    let dev = Cpu::default();
    let (x, values) = (dev.zeros::<Rank2<3, 4>, f32>(), dev.tensor([[1.0f32], [2.0], [4.0]]));
    let (a, b) = (dev.tensor([true, true, false]), dev.tensor([false, true, true]));
    let (first, layer) = (AttentionOptions::default().mask(&a), MultiHeadAttention::new(&dev, 4, 2));
    for second in [Some(&b), None] {
        let options = first.clone().optional_mask(second);
        assert_refused(x.try_attention(&x, &values, &options), &["second mask", "&a & &b"]);
        assert_refused(layer.try_attend(&x, &options.to_dyn()), &["second mask"]);
    }
    let both = AttentionOptions::default().mask(&(&a & &b));
    assert_eq!(x.attention(&x, &values, &both.to_dyn()).to_vec(), [2.0; 3]);
}

#[test]
fn a_cache_takes_constant_and_traced_positions_in_any_order() {
    let dev = Cpu::seeded(9);
    let (x, weights) = (normal(&dev, &[3, 2]), normal(&dev, &[3, 2]));
    for traced in 0..3 {
        let (mut cache, leaf) = (KvCache::new(), x.narrow(At::<0>, traced, 1).traced());
        let [.., keys] = [0, 1, 2].map(|at| {
            let position = if at == traced { leaf.clone() } else { x.narrow(At::<0>, at, 1).with_tape() };
            cache.append(&position, &position).0
        });
        let gradient = (keys * &weights).sum().backward().get(&leaf);
        assert_eq!(gradient, weights.narrow(At::<0>, traced, 1), "position {traced}");
    }
}

#[test]
fn a_layer_trains_after_a_prompt_that_was_cached_with_no_gradient() {
    let (dev, causal) = (Cpu::seeded(10), AttentionOptions::causal());
    let layer = MultiHeadAttention::<_, f64>::try_typed(&dev, 4, 2).unwrap();
    let ([prompt, reply], mut cache) = ([(); 2].map(|()| dev.normal::<Rank2<2, 4>, f64>()), KvCache::new());
    let _ = layer.attend_cached(&prompt, &mut cache, &causal);
    let loss =
        |layer: &MultiHeadAttention<usize, f64>| layer.attend_cached(&reply, &mut cache.clone(), &causal).sin().sum();

    let direction = dev.normal_of::<_, f64>((12, 4));
    let [ahead, behind] = [1e-6, -1e-6].map(|step| {
        let mut moved = layer.fork();
        moved.in_proj_weight.set(&(layer.in_proj_weight.tensor() + &direction * step)).unwrap();
        loss(&moved).item()
    });
    let slope = (layer.in_proj_weight.gradient(&layer.grad(loss)).unwrap() * direction).sum().item();
    assert!((slope - (ahead - behind) / 2e-6).abs() < 1e-6, "{slope}");
}

#[test]
fn learned_angles_get_their_gradient() {
    let dev = Cpu::default();
    let angle = Param::from(dev.tensor([[0.5f64]]));
    // [1, 0] turns to [cos, sin].
    let turned = |angle: &Param<_, f64>| dev.tensor([[1.0f64, 0.0]]).rope(&Rotary::from_angles(&angle.tensor()));
    let gradients = angle.grad(|angle| turned(angle).sum());
    assert_same(&angle.gradient(&gradients).unwrap().to_vec(), &[0.5f64.cos() - 0.5f64.sin()], "angle");
}
