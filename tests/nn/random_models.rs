//! Gradients of random small models, against finite differences.
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use shapewise::io::NamedTensors;
use shapewise::nn::*;
use shapewise::prelude::*;
use std::thread;

type Width = Const<3>;
type Rows<T> = Tensor<(usize, Width), f64, Cpu, T>;

#[derive(Clone, Module)]
struct Layers {
    linear: Vec<Linear<Width, Width, f64>>,
    norm: BatchNorm<Width, f64>,
    dropout: Dropout,
}

/// How a model uses its layers. Any layer may come up several times.
#[derive(Clone, Debug)]
enum Plan {
    Linear(usize),
    BatchNorm,
    Dropout,
    Sequence(Box<[Plan; 2]>),
    Residual(Box<Plan>),
    /// Multiplies by what the plan makes of an untraced input of its own.
    Tower(Box<Plan>),
    Checkpoint(Box<Plan>),
    /// The gradient of the plan by its input, as in a physics network.
    Slope(Box<Plan>),
    OnAnotherThread(Box<Plan>),
}

impl Plan {
    fn random(random: &mut Pcg64, depth: u32) -> Self {
        let choice = if depth == 0 { random.random_range(0..4) } else { random.random_range(3..12) };
        let mut inner = || Box::new(Self::random(random, depth - 1));
        match choice {
            0 => Self::BatchNorm,
            1 => Self::Dropout,
            2 | 3 => Self::Linear(random.random_range(0..3)),
            4..=6 => Self::Sequence(Box::new([*inner(), *inner()])),
            7 => Self::Residual(inner()),
            8 => Self::Tower(inner()),
            9 => Self::Checkpoint(inner()),
            10 => Self::Slope(inner()),
            _ => Self::OnAnotherThread(inner()),
        }
    }

    fn run<T: Tape>(&self, layers: &Layers, x: &Rows<T>) -> Rows<T> {
        match self {
            Self::Linear(at) => layers.linear[*at].forward(x).tanh(),
            Self::BatchNorm => layers.norm.forward(x),
            Self::Dropout => layers.dropout.forward(x),
            Self::Sequence(both) => both[1].run(layers, &both[0].run(layers, x)),
            Self::Residual(plan) => x + plan.run(layers, x),
            Self::Tower(plan) => x * plan.run(layers, &x.device().normal_of((x.dims()[0], Const))),
            Self::Checkpoint(plan) => {
                let (plan, layers) = (plan.clone(), layers.share());
                checkpoint(x, move |x| plan.run(&layers, &x))
            }
            Self::Slope(plan) => grad(x, |x| plan.run(layers, &x).sin().sum()),
            Self::OnAnotherThread(plan) => thread::scope(|scope| scope.spawn(|| plan.run(layers, x)).join().unwrap()),
        }
    }
}

#[test]
fn gradients_match_finite_differences() {
    const STEP: f64 = 1e-6;
    for seed in 0..400 {
        let (dev, mut random) = (Cpu::seeded(seed), Pcg64::seed_from_u64(seed));
        let plan = Plan::Sequence(Box::new([Plan::Linear(0), Plan::random(&mut random, 4)]));
        let mut linear: Vec<_> = (0..3).map(|_| Linear::typed(&dev, Const, Const)).collect();
        if random.random() {
            linear[2].weight = linear[0].weight.share();
        }
        let mut layers = Layers { linear, norm: BatchNorm::typed(&dev, Const), dropout: Dropout::new(0.25) };
        layers.norm.eps = 0.5;
        let (x, traced) = (dev.normal_of((4, Const)), random.random_bool(0.3));
        let loss = |layers: &Layers| {
            dev.seed(seed);
            let y = if traced { plan.run(layers, &x.with_tape::<Traced>()) } else { plan.run(layers, &x).with_tape() };
            y.sin().sum()
        };
        let (gradients, state) = (layers.grad(loss).by_name(&layers), layers.state().unwrap());
        for name in layers.parameter_names() {
            let values = state.get::<DynShape, f64>(&name).unwrap();
            let direction = Cpu::seeded(random.random()).normal_of::<_, f64>(values.shape());
            let [ahead, behind] = [STEP, -STEP].map(|step| {
                let (mut moved, mut change) = (layers.fork(), NamedTensors::new());
                change.insert(&name, &(&values + &direction * step));
                assert!(moved.load_state_partial(&change).unwrap().extra.is_empty());
                loss(&moved).item()
            });
            let got =
                gradients.get::<DynShape, f64>(&name).map_or(0.0, |gradient| (gradient * &direction).sum().item());
            let wanted = (ahead - behind) / (2.0 * STEP);
            assert!(
                (got - wanted).abs() <= 1e-6 * (1.0 + wanted.abs()),
                "{name}: {got}, not {wanted}; {seed}, {plan:?}"
            );
        }
    }
}
