//! A network solves `u'' + u = 0` with `u(0) = 0` and `u'(0) = 1`, from the equation alone. The answer is the sine.
use shapewise::nn::{Linear, Tanh};
use shapewise::optim::{Adam, Schedule};
use shapewise::prelude::*;

type Network = (Linear<Const<1>, Const<8>, f64>, Tanh, Linear<Const<8>, Const<1>, f64>);
type Column = Tensor<(usize, Const<1>), f64, Cpu, Traced>;

fn network(dev: &Cpu) -> Network {
    (Linear::typed(dev, Const, Const), Tanh, Linear::typed(dev, Const, Const))
}

fn points(dev: &Cpu, count: usize) -> Column {
    dev.linspace(0.0, 2.0, count).reshape_to((count, Const)).traced()
}

fn loss(network: &Network, x: &Column) -> Tensor<Rank0, f64, Cpu, Traced> {
    // Each output depends on its own point alone, so the gradient of the sum holds every slope.
    let slope = |x: &Column| grad(x, |x| network.forward(x).sum());
    let (u, curvature) = (network.forward(x.clone()), grad(x, |x| slope(&x).sum()));
    let start = u.select::<0>(0).square() + (slope(x).select::<0>(0) - 1.0).square();
    (curvature + &u).square().mean() + start.sum()
}

#[test]
fn the_gradient_through_second_derivatives_matches_finite_differences() {
    let dev = Cpu::builder().seed(2).build().unwrap();
    let (mut network, x) = (network(&dev), points(&dev, 5));
    let (weight, direction) = (network.0.weight.tensor(), dev.normal::<Rank2<8, 1>, f64>());
    let gradients = network.grad(|network| loss(network, &x));
    let slope = (network.0.weight.gradient(&gradients).unwrap() * &direction).sum().item();
    let [above, below] = [1e-5, -1e-5].map(|step| {
        network.0.weight.set(&(&weight + &direction * step)).unwrap();
        loss(&network, &x).item()
    });
    let measured = (above - below) / 2e-5;
    assert!(slope.abs() > 1e-3 && (slope - measured).abs() < 1e-8, "{slope} is not {measured}");
}

#[test]
fn training_on_the_equation_finds_the_sine() {
    const STEPS: u64 = 300;
    let dev = Cpu::builder().seed(2).build().unwrap();
    let (mut network, x) = (network(&dev), points(&dev, 12));
    let (mut adam, schedule) = (Adam::new(0.0).betas(0.9, 0.95), Schedule::cosine(0.05, 0.001, STEPS));
    for step in 0..STEPS {
        adam.set_rate(schedule.rate_at(step));
        let gradients = network.grad(|network| loss(network, &x));
        adam.step(&mut network, &gradients);
    }
    let unseen = points(&dev, 31).detach();
    let error = (network.forward(unseen.clone()) - unseen.sin()).abs().max().item();
    assert!(error < 0.02, "it is off by {error}");
}
