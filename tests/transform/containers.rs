//! What goes into and comes out of `compile`, `vmap`, `scan`, `checkpoint` and `grad`, besides plain tensors.
use crate::{assert_near, steps};
use shapewise::nn::{AttentionOptions, KvCache, Linear, MultiHeadAttention};
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use shapewise::transform::{Stack, try_scan, try_vmap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Scalar<T = Traced> = Tensor<Rank0, f64, Cpu, T>;

#[derive(Clone, Tensors)]
struct Body<const N: usize, T: Tape = NoTape> {
    position: Tensor<Rank1<N>, f64, Cpu, T>,
    extras: (Option<Tensor<Rank0, i64>>, Vec<Scalar<T>>),
}

fn moved<T: Tape>(Body { position, extras: (count, speeds) }: Body<2, T>) -> Body<2, T> {
    Body { position: position * &speeds[0] + &speeds[1], extras: (count.map(|count| count + 1), speeds) }
}

#[test]
fn structs_and_nested_containers_go_through_every_transform() {
    let dev = Cpu::default();
    let start = Body {
        position: dev.tensor([1.0, 2.0]),
        extras: (Some(dev.tensor(0)), vec![dev.tensor(2.0), dev.tensor(1.0)]),
    };
    let path = compile(|start: Body<2>| scan(&start, Const::<3>, |body, ()| (moved(body.clone()), body)));
    let (last, all): (_, Stack<Const<3>, Body<2>>) = path.call(&start);
    assert_eq!((last.position.array(), last.extras.0.unwrap().item()), ([15.0, 23.0], 3));
    assert_eq!((all.len(), all.get(2).position.array(), all.get(2).extras.1[0].item()), (3, [7.0, 11.0], 2.0));
    assert!(matches!(all.try_get(3), Err(Error::IndexOutOfRange { .. })));
    assert_eq!(vmap(&all, |body| moved(body).position).array(), [[3.0, 5.0], [7.0, 11.0], [15.0, 23.0]]);
    assert_eq!(scan(&dev.tensor(0.0), &all, |sum, body| (sum + body.position.sum(), ())).0.item(), 29.0);

    // Another length of a list is another plan.
    let total = compile(|all: Vec<(Body<2>, [Tensor<Rank0, f64>; 2])>| {
        all.iter().map(|(body, [a, b])| body.position.sum() * a + b).reduce(|a, b| a + b)
    });
    let pairs = vec![(start, [dev.tensor(10.0), dev.tensor(1.0)]); 2];
    assert_eq!(
        [&pairs[..], &pairs[..1], &[]].map(|some| total.call(some).map(|sum| sum.item())),
        [Some(62.0), Some(31.0), None]
    );
}

#[test]
fn a_sparse_matrix_has_one_plan_for_each_pattern() {
    static RECORDINGS: AtomicUsize = AtomicUsize::new(0);
    let power = compile(|(a, x): (Coo<Rank2<2, 2>>, Tensor<Rank1<2>>)| {
        RECORDINGS.fetch_add(1, Relaxed);
        (scan(&x, 2, |x, ()| (a.matmul(&x), ())).0, a)
    });
    let dev = Cpu::default();
    let (a, x) = (Coo::from_dense(&dev.tensor([[0.0f32, 2.0], [3.0, 0.0]])), dev.tensor([1.0, 1.0]));
    let (y, same) = power.call((&a, &x));
    assert_eq!((y.array(), same.to_dense()), ([6.0, 6.0], a.to_dense()));
    assert_eq!(power.call((&a.with_values(&dev.tensor([5.0f32, 1.0])), &x)).0.array(), [5.0, 5.0]);
    assert_eq!(RECORDINGS.load(Relaxed), 1);
    assert_eq!(power.call((&Coo::from_dense(&dev.tensor([[2.0f32, 0.0], [0.0, 3.0]])), &x)).0.array(), [4.0, 9.0]);
}

type Attention = MultiHeadAttention<Const<8>, f64>;
type Tokens = Tensor<(usize, usize, Const<8>), f64>;
type Cache = KvCache<(usize, usize, usize, usize)>;

fn decode(layer: &Attention, (x, mut cache): (Tokens, Cache)) -> (Tokens, Cache) {
    (layer.attend_cached(&x, &mut cache, &AttentionOptions::causal()).tanh(), cache)
}

#[test]
fn a_growing_cache_records_no_new_plans() {
    static RECORDINGS: AtomicUsize = AtomicUsize::new(0);
    fn counted(layer: &Attention, inputs: (Tokens, Cache)) -> (Tokens, Cache) {
        RECORDINGS.fetch_add(1, Relaxed);
        decode(layer, inputs)
    }
    let dev = Cpu::default();
    let layer = compile_module(Attention::try_typed(&dev, Const, 2).unwrap());
    let x: Tokens = dev.normal_of((2, 40, Const));
    let want = layer.attend(&x, &AttentionOptions::causal()).tanh();
    let (_, mut cache) = layer.call((&x.slice((.., ..3, ..)), &Cache::new()), counted);
    let prompt = cache.clone();
    for at in 3..40 {
        let y;
        (y, cache) = layer.call((&x.slice((.., at..at + 1, ..)), &cache), counted);
        assert_near(&y, &want.slice((.., at..at + 1, ..)), 1e-12);
    }
    // One for the prompt, and one for a token.
    assert_eq!((RECORDINGS.load(Relaxed), cache.len(), prompt.len()), (2, 40, 3));

    // A cache is a value, so the earlier one can go on in another way. Here it is the state of a loop.
    fn generate(layer: &Attention, (x, cache): (Tokens, Cache)) -> (Tokens, Cache) {
        let swap = x.device().tensor([1, 0]);
        let step = |(x, mut cache): (Tokens, Cache), ()| {
            cache.reorder(&swap);
            (decode(layer, (x, cache)), ())
        };
        scan((&x, &cache), 5, step).0
    }
    let token = x.slice((.., 9..10, ..));
    assert_eq!(steps(&layer.plan((&token, &prompt), generate)).iter().filter(|step| step.contains("scan(")).count(), 1);
    let (got, want) = (layer.call((&token, &prompt), generate), generate(&layer, (token.clone(), prompt.clone())));
    assert_near(&got.0, &want.0, 1e-12);
    assert_eq!(got.1.len(), 8);
}

#[test]
fn a_function_that_needs_a_caches_length_or_history_runs_op_by_op() {
    let dev = Cpu::default();
    let layer = compile_module(Attention::try_typed(&dev, Const, 2).unwrap());
    let x: Tokens = dev.normal_of((1, 1, Const));
    let mut cache = decode(&layer, (x.clone(), Cache::new())).1;
    for len in 1..4 {
        assert_eq!(layer.call((&x, &cache), |_, (x, cache)| x * cache.len() as f64), &x * f64::from(len));
        cache = decode(&layer, (x.clone(), cache)).1;
    }
    assert!(layer.try_plan((&x, &cache), |_, (x, cache)| x * cache.len() as f64).is_err());

    let twice = |step: &dyn Fn(&Tokens, &Cache) -> (Tokens, Cache)| {
        let (y, cache) = step(&x, &Cache::new());
        step(&y, &cache).0.sum()
    };
    let got = layer.grad(|layer| twice(&|x, cache| layer.call((x, cache), decode)));
    let want = layer.grad(|layer| twice(&|x, cache| decode(layer, (x.clone(), cache.clone()))));
    assert_near(&layer.in_proj_weight.gradient(&got).unwrap(), &layer.in_proj_weight.gradient(&want).unwrap(), 1e-12);
}

#[test]
fn a_cache_that_a_loop_cannot_carry_or_stack_is_named_in_the_error() {
    #[derive(Tensors)]
    struct Kept(Cache);
    let dev = Cpu::default();
    let layer = Attention::try_typed(&dev, Const, 2).unwrap();
    let x: Tokens = dev.normal_of((1, 1, Const));
    let state = decode(&layer, (x.clone(), Cache::new()));
    let errors = [
        (try_scan((&x, &Cache::new()), 2, |state, ()| (decode(&layer, state), ())).err(), "first token"),
        (try_scan(&state, 2, |state, ()| (state.clone(), Kept(state.1))).err(), "stacked"),
        (try_vmap(&x, |_| Kept(state.1.clone())).err(), "stacked"),
    ];
    for (error, cause) in errors {
        let error = error.unwrap().to_string();
        assert!(error.contains("`KvCache`") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_reordered_cache_goes_on_from_the_chosen_beams() {
    let dev = Cpu::default();
    let (x, causal) = (dev.normal_of::<_, f64>((3, 5, Const::<4>)), AttentionOptions::causal());
    let (first, last, sources) = (x.slice((.., ..4, ..)), x.slice((.., 4.., ..)), dev.tensor([2, 2, 0]));
    let mut cache = KvCache::new();
    let _ = cache.attend(&first, &first, &first, &causal);
    assert!(matches!(cache.try_reorder(&dev.tensor([0, 1, 3])), Err(Error::IndexOutOfRange { .. })));
    cache.reorder(&sources);
    let all = first.index_select::<0, _>(&sources).to_dyn().cat(At::<1>, &last.to_dyn());
    let want = all.attention(&all, &all, &causal).slice_over(1, 4..);
    assert_near(&cache.attend(&last, &last, &last, &causal).to_dyn(), &want, 1e-12);
}

#[test]
fn a_loss_comes_with_further_values() {
    let dev = Cpu::default();
    let x = dev.tensor([1.0, 2.0]);
    let (slope, label) = grad(&x, |x| (x.square().sum(), "any type"));
    assert_eq!((slope.array(), label), ([2.0, 4.0], "any type"));
    let compiled = compile(|x: Tensor<Rank1<2>, f64>| value_and_grad(&x, |x| (x.square().sum(), x.exp().ln())));
    let _ = compiled.plan(&x);
    let ((loss, same), slope) = compiled.call(&x);
    assert_eq!((loss.item(), slope.array()), (5.0, [2.0, 4.0]));
    assert_near(&same, &x, 1e-15);

    let layer = compile_module(Linear::<_, _, f64>::typed(&dev, Const::<2>, Const::<3>));
    let ((loss, y), gradients) =
        layer.call(&x, |layer, x| layer.value_and_grad(|layer| (layer.forward(&x).sum(), layer.forward(&x))));
    assert_near(&loss, &y.sum(), 1e-15);
    assert_eq!(layer.weight.gradient(&gradients).unwrap().array(), [[1.0, 2.0]; 3]);
}

#[test]
fn a_checkpoint_with_several_results_runs_again_once() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    fn parts(x: Scalar) -> (Scalar, Vec<Scalar>, Tensor<Rank0, bool>) {
        RUNS.fetch_add(1, Relaxed);
        (x.square(), vec![x.pow(3), (&x - &x).sqrt(), x.clone()], x.greater(0))
    }
    // The root, whose slope is infinite, is not used.
    let loss = |x: Scalar| {
        let (square, rest, is_positive) = checkpoint(&x, parts);
        is_positive.choose(&(square * &rest[0] + &rest[2]), 0.0)
    };
    let x = Cpu::default().tensor(2.0);
    assert_eq!((grad(&x, loss).item(), RUNS.load(Relaxed)), (81.0, 2));
    assert_eq!(hessian(&x, loss).item(), 160.0);
    assert_eq!(compile(move |x: Tensor<Rank0, f64>| grad(&x, loss)).call(&x).item(), 81.0);
}

#[test]
fn normal_like_draws_what_normal_does() {
    let dev = Cpu::default();
    let (x, noise) = (dev.zeros::<Rank2<2, 3>, f64>(), compile(|x: Tensor<Rank2<2, 3>, f64>| x.normal_like()));
    dev.seed(5);
    let got = [x.normal_like(), noise.call(&x), noise.call(&x)];
    dev.seed(5);
    assert_eq!(got, [dev.normal(), dev.normal(), dev.normal()]);
}
