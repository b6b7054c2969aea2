//! Gradients that are taken from outside a compiled function.
use crate::assert_near;
use shapewise::nn::{BatchNorm, Dropout, LayerNorm, Linear, Relu};
use shapewise::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Vector<T = Traced> = Tensor<Rank1<3>, f64, Cpu, T>;

#[test]
fn the_closure_is_recorded_once_and_the_graph_has_one_node() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let function = compile(|(x, y): (Vector, Vector)| {
        CALLS.fetch_add(1, Relaxed);
        ((&x * &y).sin().exp(), y.sqrt(), x.detach() * 2.0)
    });
    let dev = Cpu::default();
    for scale in [1.0, 2.0, 3.0] {
        let (x, y) = ((dev.tensor([1.0, 2.0, 3.0]) * scale).traced(), dev.tensor([0.0, 0.5, 1.0]).traced());
        // The root has an infinite slope at 0, and is not used.
        let (used, root, constant) = function.call((&x, &y));
        let graph = used.graph().to_string();
        assert!(graph.contains("compiled") && !graph.contains("sin"), "{graph}");
        let (gradients, slope) = (used.sum().backward(), ((&x * &y).sin().exp() * (&x * &y).cos()).detach());
        assert_near(&gradients.get(&x), &(&slope * &y), 1e-15);
        assert_near(&gradients.get(&y), &(&slope * &x), 1e-15);
        assert!(root.sum().backward().try_get(&x).is_err());
        assert_eq!(constant, x.detach() * 2.0);
    }
    assert_eq!(CALLS.load(Relaxed), 1);
}

#[test]
fn a_model_gets_the_eager_gradients_statistics_and_random_numbers() {
    let dev = Cpu::default();
    let body = (
        Linear::<_, _, f64>::typed(&dev, 6, 20),
        BatchNorm::<_, f64>::typed(&dev, 20),
        Relu,
        Dropout::new(0.4),
        LayerNorm::<_, f64>::typed(&dev, 20),
    );
    let eager = (body, Linear::<_, _, f64>::typed(&dev, 3, 3));
    let compiled = compile_module(eager.fork());
    for seed in 0..3 {
        let x = dev.normal_of::<_, f64>((30, 6));
        dev.seed(seed);
        let got = compiled.grad(|model| {
            let y = model.call(&x, |model, x| model.0.forward(x));
            assert!(y.graph().to_string().contains("compiled"));
            y.sin().sum()
        });
        dev.seed(seed);
        let want = eager.grad(|model| model.0.forward(x.clone()).sin().sum());
        assert_near(&compiled.0.0.weight.gradient(&got).unwrap(), &eager.0.0.weight.gradient(&want).unwrap(), 1e-11);
        assert_near(&compiled.0.1.running_mean.tensor(), &eager.0.1.running_mean.tensor(), 1e-14);
        assert!(compiled.1.weight.gradient(&got).is_none());
    }
}

#[test]
fn higher_derivatives_meet_the_same_loops_and_random_numbers() {
    fn noisy(x: Vector) -> Vector {
        let drift = scan(&x.zeros_like(), 2, |y, ()| (&y + y.normal_like(), ())).0;
        scan(&(&x * x.normal_like() + drift), 3, |y, ()| ((&y * &x + y.normal_like()).sin(), ())).0
    }
    let (dev, compiled) = (Cpu::default(), compile(noisy));
    let x = dev.tensor([0.3, -0.7, 1.1]);
    let _ = compiled.plan(&x.traced());
    let all = |f: &dyn Fn(Vector) -> Vector| {
        dev.seed(2);
        [grad(&x, |x| f(x).sum()).to_dyn(), jacobian(&x, f).to_dyn(), hessian(&x, |x| f(x).square().sum()).to_dyn()]
    };
    all(&|x| compiled.call(&x)).iter().zip(all(&noisy)).for_each(|(got, want)| assert_near(got, &want, 1e-12));
}

#[test]
fn what_has_no_gradient_op_by_op_has_none_by_a_plan() {
    let x = Cpu::default().tensor([1.0, 2.0, 3.0]);
    let cut = compile(|x: Vector| x.traced() * 2.0);
    assert!(matches!(shapewise::ops::try_grad(&x, |x| cut.call(&x).sum()), Err(Error::NoDerivative { .. })));
    // A parameter is a constant to `backward()`.
    let through_a_parameter =
        compile(|x: Vector| shapewise::nn::Param::from(grad(&x.detach(), |y| (y * &x).sum())).tensor() * &x);
    let leaf = x.traced();
    assert_eq!(through_a_parameter.call(&leaf).sum().backward().get(&leaf), x);
}
