//! What ops allocate, seen through a counting allocator. One test runs them in turn, since the counts are global.
mod counting;

use counting::{ALL, LIVE, large_allocations, peak_growth};
use shapewise::nn::{Gru, KvCache, Linear, Param, QuantizedLinear, TransformerEncoderLayer, TransformerOptions};
use shapewise::ops::AttentionOptions;
use shapewise::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

const LEN: usize = 1 << 20;

#[test]
fn memory_is_what_the_job_needs() {
    let dev = Cpu::default();
    a_growing_tensor_leaves_little_in_the_pool(&dev);
    a_loop_over_many_sizes_soon_stops_allocating(&dev);
    the_pool_reuses_buffers_within_its_limit(&dev);
    training_stays_flat(&dev);
    // From here on every buffer comes from the allocator, and is counted.
    Cpu::set_pool_limit(0);
    a_fused_chain_allocates_only_its_results(&dev);
    owned_operands_give_up_their_buffers(&dev);
    checkpoints_cut_the_peak(&dev);
    a_state_kept_from_a_closure_keeps_no_graph(&dev);
    a_total_keeps_no_gradient_of_a_dead_leaf(&dev);
    a_grad_in_each_step_costs_its_own_step(&dev);
    shuffled_batches_copy_a_strided_view_once(&dev);
    a_loop_over_parts_has_one_whole_gradient(&dev);
    // Each thread has scratch memory of its own.
    let dev = Cpu::builder().threads(2).build().unwrap();
    attention_stores_no_scores(&dev);
    a_traced_cache_takes_linear_memory(&dev);
    windows_are_not_stored(&dev);
    a_broadcast_factor_has_one_gradient(&dev);
    narrow_weights_are_never_widened_whole(&dev);
    mixed_precision_halves_what_a_pass_keeps(&dev);
    loading_converts_as_it_reads(&dev);
    a_vec_goes_in_and_out_with_no_copy(&dev);
    a_write_costs_its_part(&dev);
    a_write_that_reads_its_target_costs_its_part(&dev);
    a_lookup_in_each_step_costs_its_rows(&dev);
    a_small_plan_allocates_nothing(&dev);
    a_compiled_step_peaks_no_higher(&dev);
    a_loop_allocates_only_its_results(&dev);
    dropped_plans_leave_nothing(&dev);
    a_shared_weight_has_one_gradient_under_vmap(&dev);
}

fn a_state_kept_from_a_closure_keeps_no_graph(dev: &Cpu) {
    let (gru, x) = (Gru::new(dev, Const::<8>, Const::<8>), dev.normal_of::<_, f32>((1, 1, Const::<8>)));
    let mut state = None;
    let mut run = |steps| {
        for _ in 0..steps {
            let _ = gru.grad(|gru| {
                let (y, next) = gru.run(&x, state.as_ref());
                state = Some(next);
                y.sum()
            });
        }
    };
    run(3);
    assert_peak_below(32 * 1024, || run(300));
}

fn a_total_keeps_no_gradient_of_a_dead_leaf(dev: &Cpu) {
    const INPUT: usize = 4096;
    let (w, mut total) = (dev.tensor(1.0f32).traced(), TensorGradients::default());
    let (model, mut of_model) = (Param::from(dev.tensor(1.0f32)), Gradients::default());
    assert_peak_below(10 * 4 * INPUT, || {
        for _ in 0..300 {
            let x = dev.ones_of::<_, f32>((INPUT,)).traced();
            total.accumulate((&x * &w).sum().backward());
            of_model.accumulate(model.grad(|w| (&x * w.tensor()).sum()));
        }
    });
    assert_eq!([total.get(&w), model.gradient(&of_model).unwrap()].map(|total| total.item()), [300.0 * 4096.0; 2]);
}

/// Allocations stand in for work here: a search of the graph so far would need them too.
fn a_grad_in_each_step_costs_its_own_step(dev: &Cpu) {
    let stiffness = Param::from(dev.tensor(0.001f32));
    let allocations = |steps| {
        let before = ALL.load(Relaxed);
        let _ = stiffness.grad(|stiffness| {
            let force = |x: &Tensor<Rank0>| grad(x, |x| x.square() * stiffness.tensor());
            (0..steps).fold(dev.tensor(1.0f32), |x, _| &x - force(&x))
        });
        ALL.load(Relaxed) - before
    };
    assert!(allocations(1000) <= 11 * allocations(100));
}

fn a_growing_tensor_leaves_little_in_the_pool(dev: &Cpu) {
    let grow = || (1..=64).for_each(|step| drop(dev.ones_of::<_, u8>((step * LEN / 8,))));
    assert!(peak_growth(grow) < 3 * 8 * LEN);
}

fn a_loop_over_many_sizes_soon_stops_allocating(dev: &Cpu) {
    let round = || (10..20).for_each(|size| drop(dev.ones_of::<_, u8>((size * LEN,))));
    (0..3).for_each(|_| round());
    assert_eq!(large_allocations(round).0, 0);
}

fn the_pool_reuses_buffers_within_its_limit(dev: &Cpu) {
    let x = dev.ones_of::<_, f32>((LEN,));
    drop(-&x);
    assert_eq!(large_allocations(|| drop(-&x)).0, 0);
    Cpu::set_pool_limit(6 * LEN);
    drop([-&x, -&x, -&x]);
    assert!((4 * LEN..=6 * LEN).contains(&Cpu::pooled_bytes()));
    Cpu::empty_pool();
    assert_eq!((Cpu::pooled_bytes(), large_allocations(|| -&x).0), (0, 1));
}

fn training_stays_flat(dev: &Cpu) {
    let (x, classes) = (dev.normal::<Rank2<2, 4>, f32>(), dev.tensor([0i64, 2]));
    let mut w = dev.normal::<Rank2<4, 3>, f32>().traced();
    let mut live_after = |steps| {
        for _ in 0..steps {
            drop(x.matmul(&w));
            let gradient = x.matmul(&w).cross_entropy(&classes).backward().get(&w);
            w = (w.detach() - gradient * 0.1).traced();
        }
        LIVE.load(Relaxed)
    };
    let (early, late) = (live_after(100), live_after(9_900));
    assert!(late <= early, "{early} bytes after 100 steps, and {late} after 10,000");
}

fn a_fused_chain_allocates_only_its_results(dev: &Cpu) {
    let [a, b, c, d] = [(); 4].map(|()| dev.ones_of::<_, f32>((1024, LEN / 1024)).traced());
    let (forward, y) = large_allocations(|| fuse((&a, &b, &c, &d), |(a, b, c, d)| (a * b + c) / d));
    assert_eq!((forward, large_allocations(|| y.sum().backward()).0), (1, 4));

    let row = dev.ones_of::<_, f32>((LEN / 1024,)).traced();
    let loss = fuse((&a.detach(), &row), |(a, row)| (a * row).square()).sum();
    assert_eq!(large_allocations(|| loss.backward()).0, 0, "a broadcast gradient is reduced as it is produced");
}

fn owned_operands_give_up_their_buffers(dev: &Cpu) {
    let (a, mut out) = (dev.ones_of::<_, f32>((LEN,)), dev.ones_of::<_, f32>((LEN,)));
    assert_eq!(large_allocations(|| -(2.0 - (&a * &a + &a) / &a)).0, 1);
    assert_eq!(large_allocations(|| (out *= &a, a.add_into(&a, &mut out))).0, 0);
    let x = a.traced();
    assert_eq!(large_allocations(|| (&x + 1.0) * 2.0 + &x).0, 1, "these gradients need no operand");
}

fn checkpoints_cut_the_peak(dev: &Cpu) {
    type Activations = Tensor<(usize,), f32, Cpu, Traced>;
    let (x, w) = (dev.ones_of::<_, f32>((1 << 14,)).traced(), dev.tensor(0.9f32).traced());
    let weight = w.clone();
    let block = move |x: Activations| (0..8).fold(x, |x, _| (x * &weight).tanh());
    let mut gradients = Vec::new();
    let mut peak_with = |block: &dyn Fn(Activations) -> Activations| {
        peak_growth(|| gradients.push((0..8).fold(x.clone(), |x, _| block(x)).sum().backward().get(&w)))
    };
    let (plain, checkpointed) = (peak_with(&block), peak_with(&|x| checkpoint(&x, block.clone())));
    assert!(plain >= 3 * checkpointed, "{plain} bytes without checkpoints, and {checkpointed} with");
    shapewise::approx::assert_relative_eq!(gradients[0], gradients[1], max_relative = 1e-5);
}

fn shuffled_batches_copy_a_strided_view_once(dev: &Cpu) {
    let samples = dev.ones_of::<_, f32>((1024, 512)).t();
    assert_eq!(large_allocations(|| shapewise::nn::Batches::shuffled(&samples, 16).count()), (1, 32));
}

fn a_loop_over_parts_has_one_whole_gradient(dev: &Cpu) {
    let table = dev.ones_of::<_, f32>((200, LEN / 512)).traced();
    let rows = (0..200).map(|row| table.select::<0>(row).sum());
    let lookups = (0..200).map(|row| table.index_select::<0, _>(&dev.tensor([row as i64])).sum());
    let loss = rows.chain(lookups).reduce(|a, b| a + b).unwrap();
    let (allocations, gradient) = large_allocations(|| loss.backward().get(&table));
    // It is widened once, when its shares become many, and rounded once.
    assert_eq!((allocations, gradient.min().item(), gradient.max().item()), (3, 2.0, 2.0));
}

fn filled(dev: &Cpu, dims: &[usize]) -> Tensor<DynShape, f32, Cpu, Traced> {
    dev.ones_of(DynShape::new(dims)).traced()
}

#[track_caller]
fn a_loop_allocates_only_its_results(dev: &Cpu) {
    let (rate, state_bytes) = (dev.tensor([0.9f32, 1.1, 1.2, 1.3]), 16);
    let allocations = |steps: usize| {
        let slope = compile(move |rate: Tensor<Rank1<4>>| {
            let step = |rate: &Tensor<Rank1<4>, f32, Cpu, Traced>, x: Tensor<Rank1<4>, f32, Cpu, Traced>| {
                (x.select::<0>(1) * rate + x).sin()
            };
            grad(&rate, |rate| scan(&rate, steps, |x, ()| (step(&rate, x), ())).0.sum())
        });
        // The first call records, and the gradient keeps the state of each step.
        assert_peak_below((1 << 20) + 2 * steps * state_bytes, || drop(slope.call(&rate)));
        counting::allocations_on_this_thread(|| drop(slope.call(&rate)))
    };
    assert!([2000, 40_000].map(allocations).iter().all(|&count| count < 20));
}

fn dropped_plans_leave_nothing(dev: &Cpu) {
    let x = dev.tensor([1.0f32, 2.0]).traced();
    let make_and_drop = |plans: usize| {
        for steps in 1..=plans {
            let function = compile(move |x: Tensor<Rank1<2>, f32, Cpu, Traced>| match steps % 50 {
                0 => scan(&x, 2, |y, ()| (cond(&y.sum().less(steps as f64), || &y * &x, || y.clone()), ())).0,
                _ => (x.detach() * steps as f64).with_tape(),
            });
            let y = function.call(&x);
            if steps % 50 == 0 {
                assert_eq!(y.sum().backward().get(&x).array(), [3.0, 12.0]);
            }
        }
        LIVE.load(Relaxed)
    };
    let (before, after) = (make_and_drop(100), make_and_drop(10_000));
    assert!(after <= before + 4096, "{before} bytes grew to {after}");
}

fn assert_peak_below(bytes: usize, run: impl FnOnce()) {
    let peak = peak_growth(run);
    assert!(peak < bytes, "{peak} bytes, where {bytes} should do");
}

fn attention_stores_no_scores(dev: &Cpu) {
    type Sequences<T = NoTape> = Tensor<DynShape, f32, Cpu, T>;
    fn loss(x: Sequences<Traced>) -> Tensor<Rank0, f32, Cpu, Traced> {
        let mask = x.device().ones::<Rank1<1024>, bool>();
        x.attention(&x, &x, &AttentionOptions::causal().dropout(0.1).mask(&mask)).square().sum()
    }
    let (traced, scores) = (filled(dev, &[2, 1024, 4]), 2 * 1024 * 1024 * 4);
    let (x, plain) = (traced.detach(), AttentionOptions::default());
    let (nan, bias) = (&traced * f32::NAN, filled(dev, &[2, 1, 1024]));
    let block = compile_module(TransformerEncoderLayer::new(dev, 4, 2, TransformerOptions::default().feedforward(4)));
    // The kernel for gradients works on one block, and the definition keeps several steps of one.
    let (kernel, definition) = (scores / 8, scores / 2);
    let cases: [(&str, usize, &dyn Fn()); 9] = [
        ("eager", kernel, &|| drop(loss(traced.clone()).backward())),
        ("compiled", kernel, &|| drop(compile(|x: Sequences| grad(&x, loss)).call(&x))),
        ("a compiled block", kernel, &|| drop(block.forward(&x))),
        ("inside vmap", kernel, &|| drop(vmap(&x, |x| grad(&x, loss)))),
        ("around vmap", kernel, &|| drop(vmap(&traced, loss).sum().backward())),
        ("a bias", kernel, &|| drop(traced.attention_biased(&traced, &traced, &bias, &plain).sum().backward())),
        ("NaN", definition, &|| drop(loss(nan.clone()).backward())),
        ("a second derivative", definition, &|| drop(hvp(&x, &x, loss))),
        ("compiled jvp", definition, &|| drop(compile(|x: Sequences| jvp(&x, &x, loss)).call(&x))),
    ];
    for (case, most, run) in cases {
        let peak = peak_growth(run);
        assert!(peak < most, "{case}: {peak} bytes, where the scores have {scores}");
    }

    let (queries, keys) = (filled(dev, &[256, 1, 8]), filled(dev, &[1024, 8]));
    let shared_keys = || drop(queries.attention(&keys, &keys, &plain).sum().backward());
    assert_peak_below(256 * 4 * keys.len() / 4, shared_keys);
}

fn a_traced_cache_takes_linear_memory(dev: &Cpu) {
    type Positions = Tensor<DynShape, f32, Cpu, Traced>;
    fn decoded(queries: &Positions, x: &Positions) -> Tensor<Rank0, f32, Cpu, Traced> {
        let mut cache = KvCache::new();
        let step = |at| {
            let [query, position] = [queries, x].map(|all| all.narrow(At::<-2>, at, 1));
            let (keys, values) = cache.append(&position, &position);
            query.attention(&keys, &values, &Default::default()).sum()
        };
        (0..256).map(step).reduce(|a, b| a + b).unwrap()
    }
    // A copy for each step would take 256 times the bytes of `x`.
    let (x, most) = (filled(dev, &[2, 256, 256]), 24 * 4 * 2 * 256 * 256);
    assert_peak_below(most, || drop(decoded(&x, &x).backward()));
    assert_peak_below(most, || drop(decoded(&x, &x.detach().with_tape()).backward()));
    assert_peak_below(most, || drop(vmap(&x, |x| decoded(&x, &x)).sum().backward()));
}

fn windows_are_not_stored(dev: &Cpu) {
    let (image, pooling) = (filled(dev, &[1, 3, 128, 128]), Window2::<15, 1>::default());
    assert_peak_below(8 * 4 * image.len(), || drop(image.avg_pool(pooling, true).sum().backward()));
    assert_peak_below(8 * 4 * image.len(), || drop(image.max_pool(pooling).sum().backward()));
    for channels in [1, 2] {
        let (signal, filter) = (filled(dev, &[1, channels, 1, 100_000]), filled(dev, &[1, channels, 1, 64]));
        let run = || {
            drop(signal.conv(&filter, None, Window::new((filter.dims()[2], filter.dims()[3]), (1, 1))).sum().backward())
        };
        assert_peak_below(8 * 4 * signal.len(), run);
    }
}

fn a_broadcast_factor_has_one_gradient(dev: &Cpu) {
    let (rows, weight) = (filled(dev, &[64, 1, 256]).detach(), filled(dev, &[1, 256, 256]));
    assert_peak_below(5 * 4 * weight.len(), || drop(rows.matmul(&weight).sum().backward()));
    assert_peak_below(5 * 4 * weight.len(), || drop(weight.matmul(&rows.t()).sum().backward()));
}

fn narrow_weights_are_never_widened_whole(dev: &Cpu) {
    let mut half = Linear::<_, _, bf16>::typed(dev, 2048, 1024);
    half.freeze();
    let small = QuantizedLinear::of(&half);
    for rows in [1, 9] {
        let x = filled(dev, &[rows, 2048]);
        assert_peak_below(2 * 2048 * 1024, || drop(half.forward(&x).sum().backward()));
        assert_peak_below(2 * 2048 * 1024, || drop(small.forward(&x).sum().backward()));
    }
}

fn mixed_precision_halves_what_a_pass_keeps(dev: &Cpu) {
    fn kept<E: Float>(dev: &Cpu) -> usize {
        let block = |_| (shapewise::nn::LayerNorm::new(dev, 64), Linear::new(dev, 64, 64), shapewise::nn::Gelu);
        let (model, x) =
            ((0..4).map(block).collect::<Vec<_>>(), dev.normal_of::<_, f32>((1024, 64)).to_dtype::<E>().traced());
        let before = LIVE.load(Relaxed);
        let _result = model.forward(x);
        LIVE.load(Relaxed) - before
    }
    let (full, mixed) = (kept::<f32>(dev), kept::<bf16>(dev));
    assert!(10 * mixed < 6 * full, "{mixed} bytes in bf16, and {full} in f32");
}

fn loading_converts_as_it_reads(dev: &Cpu) {
    let file = tempfile::NamedTempFile::with_suffix(".safetensors").unwrap();
    Linear::<_, _, bf16>::typed(dev, 2048, 2048).save(file.path()).unwrap();
    assert_peak_below(4 * 2048 * 2048 * 115 / 100, || Linear::new(dev, 2048, 2048).load(file.path()).unwrap());
}

fn a_vec_goes_in_and_out_with_no_copy(dev: &Cpu) {
    let data = vec![1.0f32; LEN];
    let address = data.as_ptr();
    let (copies, back) = large_allocations(|| {
        let square = dev.tensor_from_vec(data, (LEN,)).view((1024, ..));
        (square * 2.0).into_vec()
    });
    assert_eq!((copies, back.as_ptr(), back[LEN - 1]), (0, address, 2.0));

    let shared = Tensor::from(back);
    assert_eq!((large_allocations(|| shared.clone().into_vec()).0, shared[0]), (1, 2.0));
}

fn a_write_costs_its_part(dev: &Cpu) {
    let mut x = dev.zeros_of::<_, f64>((100, 1000));
    let before = ALL.load(Relaxed);
    x.set([3, 4], 1.0);
    x[[5, 6]] += x[[3, 4]];
    assert_eq!((ALL.load(Relaxed) - before, x.sum().item()), (0, 2.0));

    let (mut table, row) = (filled(dev, &[200, LEN / 512]), filled(dev, &[LEN / 512]));
    let (forward, ()) = large_allocations(|| {
        for at in 1..200 {
            table.assign((at..=at, ..), table.slice((at - 1..at, ..)));
            table.add_at((at..=at, ..), &row);
        }
    });
    let (backward, gradient) = large_allocations(|| table.sum().backward().get(&row));
    assert_eq!((forward, gradient.max().item()), (0, 199.0 * 100.0));
    assert!(backward <= 3, "{backward} copies of the whole gradient");
}

/// Requires that a loop of many steps, on a tensor of 1 MiB, allocates that much only a few times.
#[track_caller]
fn assert_linear(case: &str, run: impl Fn(usize)) {
    // Enough that a gradient is widened.
    const STEPS: usize = 300;
    let (copies, peak) = large_allocations(|| peak_growth(|| run(STEPS)));
    assert!(copies < 16 && peak < 24 * LEN, "{case}: {copies} whole tensors, and a peak of {peak} bytes");
}

fn a_write_that_reads_its_target_costs_its_part(dev: &Cpu) {
    type Matrix<T = NoTape> = Tensor<Rank2<512, 512>, f32, Cpu, T>;
    fn rows<T: Tape>(mut x: Matrix<T>, steps: usize) -> Matrix<T> {
        (1..steps).for_each(|at| x.assign((at..=at, ..), x.select::<0>(at - 1).sin()));
        x
    }
    fn columns<T: Tape>(mut x: Matrix<T>, steps: usize) -> Matrix<T> {
        for at in 1..steps {
            let before = x.slice((.., at - 1..at));
            x.add_at((.., at..=at), before.sin() * &before);
        }
        x
    }
    let (x, batch): (Matrix, Tensor<Rank3<2, 512, 512>>) = (dev.ones(), dev.ones());
    assert_linear("rows", |steps| drop(rows(x.clone(), steps)));
    assert_linear("columns", |steps| drop(columns(x.clone(), steps)));
    assert_linear("the gradient of rows", |steps| drop(grad(&x, |x| rows(x, steps).sum())));
    assert_linear("the gradient of columns", |steps| drop(grad(&x, |x| columns(x, steps).sum())));
    assert_linear("a second derivative", |steps| drop(hvp(&x, &x, |x| rows(x, steps).sum())));
    assert_linear("under vmap", |steps| drop(vmap(&batch, |x| rows(x, steps))));
    assert_linear("a gradient under vmap", |steps| drop(vmap(&batch, |x| grad(&x, |x| rows(x, steps).sum()))));
    assert_linear("a gradient of vmap", |steps| drop(grad(&batch, |all| vmap(&all, |x| rows(x, steps)).sum())));
    assert_linear("compiled", |steps| drop(compile(move |x: Matrix| rows(x, steps)).call(&x)));
    assert_linear("a compiled gradient", |steps| {
        drop(compile(move |x: Matrix| grad(&x, |x| rows(x, steps).sum())).call(&x))
    });
    assert_linear("elements", |steps| {
        let mut y = x.traced();
        (1..steps).for_each(|at| y.assign((at..=at, ..1), y.select::<0>(at - 1).select::<0>(0).sin()));
        drop(y.sum().backward());
    });
}

fn a_lookup_in_each_step_costs_its_rows(dev: &Cpu) {
    type Table = shapewise::nn::Embedding<usize, usize>;
    type Words = Tensor<(usize,), i64>;
    fn read(table: &Table, words: &Words, steps: usize) -> Tensor<Rank0> {
        (0..steps).map(|at| table.forward(words.select::<0>(at)).sin().sum()).sum()
    }
    let (table, texts) = (Table::new(dev, 4096, 64), dev.randint_of((2, 300), 0..4096i64));
    let (words, weight) = (texts.select::<0>(0), table.weight.tensor());
    assert_linear("a gradient", |steps| drop(table.grad(|table| read(table, &words, steps))));
    assert_linear("a gradient of vmap", |steps| {
        drop(table.grad(|table| vmap(&texts, |words| read(table, &words, steps)).sum()))
    });
    assert_linear("a gradient under vmap", |steps| {
        drop(vmap(&texts, |words| table.weight.gradient(&table.grad(|table| read(table, &words, steps))).unwrap()))
    });
    assert_linear("a gather under vmap", |steps| {
        let picks = |weight: &Tensor<(usize, usize), f32, Cpu, Traced>, words: Words| {
            let pick = |at| weight.gather::<0, _>(&words.select::<0>(at).broadcast_to((1, 64))).sum();
            (0..steps).map(pick).sum::<Tensor<Rank0, f32, Cpu, Traced>>()
        };
        drop(grad(&weight, |weight| vmap(&texts, |words| picks(&weight, words)).sum()))
    });
    assert_linear("slices of a parameter", |steps| {
        let column = |table: &Table, at| table.weight.tensor().t().select::<1>(at).sum();
        drop(table.grad(|table| (0..steps).map(|at| column(table, at)).sum::<Tensor<Rank0>>()))
    });
    assert_linear("a transposed table", |steps| {
        let lookups = |turned: Tensor<(usize, usize), f32, Cpu, Traced>| {
            let column = |at| turned.index_select::<1, _>(&words.slice((at..=at,))).sum();
            (0..steps).map(column).sum::<Tensor<Rank0, f32, Cpu, Traced>>()
        };
        drop(grad(&weight, |weight| lookups(weight.t())))
    });
}

fn a_small_plan_allocates_nothing(dev: &Cpu) {
    let model = compile_module((Linear::new(dev, 4, 16), shapewise::nn::Tanh, Linear::new(dev, 16, 2)));
    let step = compile(|(f, p): (Tensor<Rank2<4, 4>>, Tensor<Rank2<4, 4>>)| {
        (f.matmul(&p).matmul(&f.t()) + p * 0.5).softplus()
    });
    let (x, f) = (dev.ones_of::<_, f32>((4,)), dev.ones());
    let calls = |count| (0..count).for_each(|_| drop((model.forward(&x), step.call((&f, &f)))));
    calls(2);
    let before = ALL.load(Relaxed);
    calls(100);
    // Even a result takes over the memory of the one before it.
    assert_eq!(ALL.load(Relaxed), before);
}

fn a_compiled_step_peaks_no_higher(dev: &Cpu) {
    use shapewise::nn::{Embedding, Gelu, LayerNorm, MultiHeadAttention, Residual};
    let block = |()| {
        let mlp = (LayerNorm::new(dev, 96), Linear::new(dev, 96, 384), Gelu, Linear::new(dev, 384, 96));
        (Residual((LayerNorm::new(dev, 96), MultiHeadAttention::new(dev, 96, 3))), Residual(mlp))
    };
    let model = compile_module((Embedding::new(dev, 512, 96), [(); 2].map(block), Linear::new(dev, 96, 512)));
    let words = dev.randint_of((4, 64), 0..512i64);
    let eager = || drop(model.grad(|model| (**model).forward(words.clone()).cross_entropy(&words)));
    let compiled = || {
        drop(model.call(&words, |model, words| model.grad(|model| model.forward(words.clone()).cross_entropy(&words))))
    };
    compiled();
    assert!(peak_growth(compiled) <= peak_growth(eager));
}

fn a_shared_weight_has_one_gradient_under_vmap(dev: &Cpu) {
    let (weight, rows) = (dev.ones_of::<_, f32>((256, 256)), dev.ones_of::<_, f32>((64, 256)));
    let gradient = || drop(grad(&weight, |weight| vmap(&rows, |row| weight.matmul(&row).square().sum()).sum()));
    assert!(peak_growth(gradient) < 8 * 4 * weight.len());
}
