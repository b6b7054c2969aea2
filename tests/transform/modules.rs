//! Compiled modules. Each test holds one to a fork of it that runs op by op.
use crate::{assert_near, steps};
use shapewise::nn::{BatchNorm, Conv, Dropout, Embedding, LayerNorm, Linear, MaxPool, MultiHeadAttention, Relu};
use shapewise::optim::{Adam, Sgd};
use shapewise::prelude::*;

type Rows = Tensor<(usize, usize), f64>;
type Dense = Linear<usize, usize, f64>;
type Net = (Dense, BatchNorm<usize, f64>, Relu, Dropout, Dense);

fn net(dev: &Cpu) -> Net {
    (Linear::typed(dev, 5, 20), BatchNorm::typed(dev, 20), Relu, Dropout::new(0.25), Linear::typed(dev, 20, 3))
}

fn step(net: &Net, (x, y): (Rows, Rows)) -> (Tensor<Rank0, f64>, Gradients) {
    net.value_and_grad(|net| net.forward(x).mse(&y))
}

#[track_caller]
fn assert_same_state(got: &impl Module, want: &impl Module, tolerance: f64) {
    let (got, want) = (got.state().unwrap(), want.state().unwrap());
    assert_eq!(got.len(), want.len());
    for (name, want) in want.iter() {
        assert_near(&got.get_converted::<DynShape, f64>(name).unwrap(), &want.converted().unwrap(), tolerance);
    }
}

/// Both from the same random numbers.
fn alike<A, B>(dev: &Cpu, a: impl FnOnce() -> A, b: impl FnOnce() -> B) -> (A, B) {
    let (start, a) = (dev.random_state(), a());
    dev.set_random_state(start);
    (a, b())
}

#[test]
fn a_plan_follows_steps_modes_freezing_and_fields() {
    let dev = Cpu::default();
    let mut eager = net(&dev);
    let mut compiled = compile_module(eager.fork());
    let (mut first, mut second) = (Sgd::new(0.1).momentum(0.9), Sgd::new(0.1).momentum(0.9));
    for round in 0..12 {
        match round {
            3 => (compiled.eval(), eager.eval()),
            5 => (compiled.train(), eager.train()),
            7 => (compiled.4.freeze(), eager.4.freeze()),
            9 => (compiled.3.probability = 0.6, eager.3.probability = 0.6),
            _ => ((), ()),
        };
        let (x, y) = (dev.normal_of((16, 5)), dev.normal_of((16, 3)));
        assert!(compiled.try_plan((&x, &y), step).is_ok());
        let (got, want) = alike(&dev, || compiled.call((&x, &y), step), || step(&eager, (x.clone(), y.clone())));
        assert_near(&got.0, &want.0, 1e-12);
        first.step(&mut compiled, &got.1);
        second.step(&mut eager, &want.1);
        assert_same_state(&compiled, &eager, 1e-12);
        let (got, want) = alike(&dev, || compiled.forward(&x), || eager.forward(&x));
        assert_near(&got, &want, 1e-12);
    }
    let other = net(&dev);
    compiled.load_state(&other.state().unwrap()).unwrap();
    eager.load_state(&other.state().unwrap()).unwrap();
    let x = dev.normal_of((16, 5)) as Rows;
    let (got, want) = alike(&dev, || compiled.forward(&x), || eager.forward(&x));
    assert_near(&got, &want, 1e-12);
}

#[test]
fn a_gradient_from_outside_reaches_the_parameters() {
    let dev = Cpu::default();
    let eager = (Dense::typed(&dev, 5, 4), Relu);
    let (compiled, x) = (compile_module(eager.fork()), dev.normal_of((3, 5)) as Rows);
    let _ = compiled.forward(&x);
    let got = compiled.grad(|model| model.forward(&x).square().sum());
    let want = eager.grad(|model| model.forward(&x).square().sum());
    assert_eq!(compiled.0.weight.gradient(&got).unwrap(), eager.0.weight.gradient(&want).unwrap());
    // So does one of a traced result.
    let loss = |model: &(Dense, Relu), x: Rows| model.forward(x.with_tape::<Traced>()).square().sum();
    let got = compiled.grad(|model| model.call(&x, loss));
    assert_eq!(compiled.0.weight.gradient(&got).unwrap(), eager.0.weight.gradient(&want).unwrap());
}

#[test]
fn tied_weights_get_one_gradient_and_stay_tied() {
    let dev = Cpu::default();
    let layer = Dense::typed(&dev, 4, 4);
    let mut eager = (layer.share(), layer);
    let (mut compiled, x) = (compile_module(eager.fork()), dev.normal_of((3, 4)) as Rows);
    let gradients = |model: &(Dense, Dense), x: Rows| model.grad(|model| model.forward(x).square().sum());
    let (mut first, mut second) = (Adam::new(0.1), Adam::new(0.1));
    for _ in 0..3 {
        let (got, want) = (compiled.call(&x, gradients), gradients(&eager, x.clone()));
        first.step(&mut compiled, &got);
        second.step(&mut eager, &want);
    }
    assert_same_state(&compiled, &eager, 1e-9);
    assert_eq!(compiled.parameter_count(), 20);
}

#[test]
fn half_buffers_keep_their_small_changes() {
    let dev = Cpu::default();
    let eager = BatchNorm::<_, bf16>::typed(&dev, 2);
    let (compiled, x) = (compile_module(eager.fork()), (dev.normal_of::<_, f32>((8, 2)) + 3.0).to_dtype::<bf16>());
    for _ in 0..100 {
        assert_eq!(compiled.forward(&x), eager.forward(&x));
    }
    assert_same_state(&compiled, &eager, 0.0);
}

#[test]
fn a_checkpoint_changes_buffers_once() {
    let dev = Cpu::default();
    let eager = net(&dev);
    let (compiled, x) = (compile_module(eager.fork()), dev.normal_of((16, 5)) as Rows);
    let gradients = |net: &Net, x: Rows| {
        let own = net.share();
        net.grad(|_| checkpoint(&x, move |x| own.forward(x)).square().sum())
    };
    for _ in 0..2 {
        let (got, want) = alike(&dev, || compiled.call(&x, gradients), || gradients(&eager, x.clone()));
        assert_near(&compiled.0.weight.gradient(&got).unwrap(), &eager.0.weight.gradient(&want).unwrap(), 1e-10);
    }
    assert_same_state(&compiled, &eager, 1e-12);
}

#[test]
fn work_on_another_thread_is_not_frozen() {
    let dev = Cpu::default();
    let (mut compiled, x) = (compile_module(Dense::typed(&dev, 2, 2)), dev.ones_of((1, 2)) as Rows);
    let gradients = |layer: &Dense, x: Rows| {
        layer.grad(|layer| std::thread::scope(|scope| scope.spawn(|| layer.forward(x)).join().unwrap()).square().sum())
    };
    for _ in 0..2 {
        let (got, want) = (compiled.call(&x, gradients), gradients(&compiled, x.clone()));
        assert_eq!(compiled.weight.gradient(&got).unwrap(), compiled.weight.gradient(&want).unwrap());
        Sgd::new(0.1).step(&mut compiled, &got);
    }
}

#[test]
fn a_failed_recording_leaves_the_module_whole() {
    let dev = Cpu::default();
    let (compiled, x) = (compile_module(net(&dev)), dev.normal_of((16, 5)) as Rows);
    let before = compiled.fork();
    assert!(compiled.try_call(&x, |net, x| net.forward(&x).try_to_vec().map(|_| x)).is_err());
    let panics = || compiled.call(&x, |net, x| &x * net.forward(&x).sum().item());
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    assert_same_state(&compiled, &before, 0.0);
}

#[derive(Clone, Module)]
struct Reader {
    words: Embedding<usize, usize, f64>,
    norm: LayerNorm<usize, f64>,
    attention: MultiHeadAttention<usize, f64>,
    conv: Conv<usize, usize, Window2<3, 1>, f64>,
    head: Dense,
}

impl Reader {
    fn new(dev: &Cpu) -> Self {
        Self {
            words: Embedding::typed(dev, 11, 32),
            norm: LayerNorm::typed(dev, 32),
            attention: MultiHeadAttention::try_typed(dev, 32, 2).unwrap(),
            conv: Conv::try_typed(dev, 1, 2, Default::default()).unwrap(),
            head: Linear::typed(dev, 60, 11),
        }
    }

    fn gradients(&self, words: Tensor<(usize, usize), i64>) -> Gradients {
        self.grad(|model| {
            let x = model.words.forward(&words);
            let image = (model.attention.forward(model.norm.forward(&x)) + x).unsqueeze::<1>();
            let features = MaxPool(Window2::<2, 2>::default()).forward(model.conv.forward(image).gelu());
            model.head.forward(features.reshape_to((words.dims()[0], 60))).cross_entropy(&words.select::<1>(0))
        })
    }
}

#[test]
fn layers_with_kernels_for_their_gradients_compile_and_batch() {
    let dev = Cpu::default();
    let (model, words) = (compile_module(Reader::new(&dev)), dev.randint_of((3, 6), 0..11i64));
    assert!(steps(&model.plan(&words, Reader::gradients)).iter().any(|step| step.contains("gradient(")));
    let want = model.gradients(words.clone()).by_name(&model);
    let compiled = model.call(&words, Reader::gradients).by_name(&model);
    let per_sample = |model: &Reader, words: Tensor<(usize, usize), i64>| {
        vmap(&words, |own| model.gradients(own.unsqueeze::<0>().with_shape()).by_name(model))
    };
    let (batched, both) = (per_sample(&model, words.clone()), model.call(&words, per_sample));
    for (name, want) in want.iter() {
        let want = want.downcast::<DynShape, f64>().unwrap();
        assert_near(&compiled.get(name).unwrap(), &want, 1e-10);
        for each in [&batched, &both] {
            assert_near(&each.get::<DynShape, f64>(name).unwrap().mean_axis::<0>(), &want, 1e-10);
        }
    }
}
