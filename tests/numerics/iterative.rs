//! Conjugate gradients and L-BFGS.
use crate::{Plain, Taped, assert_near, message, normal, positive_definite};
use shapewise::nn::Param;
use shapewise::ops::{ConjugateGradientOptions, try_conjugate_gradient};
use shapewise::optim::Lbfgs;
use shapewise::prelude::*;
use shapewise::testing::gradcheck;

fn tight() -> ConjugateGradientOptions {
    ConjugateGradientOptions::default().tolerance(1e-14)
}

fn by_closure(a: &Plain, b: &Plain, options: ConjugateGradientOptions) -> Result<Plain, Error> {
    try_conjugate_gradient(a, |a, x| a.matmul(&x), b, options)
}

#[test]
fn conjugate_gradients_give_what_a_direct_solve_does() {
    let dev = Cpu::seeded(1);
    let a = positive_definite(&dev, &[12, 12]);
    for (case, b) in
        [("vector", normal(&dev, &[12])), ("columns", normal(&dev, &[12, 3])), ("huge", normal(&dev, &[12]) * 1e200)]
    {
        assert_near(&by_closure(&a, &b, tight()).unwrap(), &a.solve(&b), case);
        assert_near(&a.to_sparse().conjugate_gradient(&b, tight()), &a.solve(&b), case);
    }
    let zeros = normal(&dev, &[12]) * 0.0;
    assert_eq!(by_closure(&a, &zeros, tight()).unwrap(), zeros);
}

#[test]
fn conjugate_gradients_have_two_derivatives() {
    let dev = Cpu::seeded(2);
    let (root, b) = (normal(&dev, &[3, 3]), normal(&dev, &[3]));
    let operator = |root: Taped, x: Taped| root.matmul(&root.t().matmul(&x)) + x;
    gradcheck((&root, &b), |(root, b)| try_conjugate_gradient(&root, operator, &b, tight()).unwrap().sin()).unwrap();
    let a = positive_definite(&dev, &[3, 3]);
    gradcheck((&a, &b), |(a, b)| (&a + a.t()).to_sparse().conjugate_gradient(&b, tight()).sin()).unwrap();
}

#[test]
fn conjugate_gradients_say_why_they_fail() {
    let dev = Cpu::seeded(3);
    let (a, b) = (positive_definite(&dev, &[6, 6]), normal(&dev, &[6]));
    let cases = [
        (by_closure(&a, &b, tight().max_iterations(2)), "no convergence; after 2 iterations"),
        (by_closure(&-&a, &b, tight()), "the matrix is not positive definite"),
        (by_closure(&(&a * 0.0), &b, tight()), "the matrix is not positive definite"),
        (by_closure(&(&a * f64::NAN), &b, tight()), "the matrix holds NaN"),
        (by_closure(&a, &(&b * f64::INFINITY), tight()), "the right side holds NaN"),
        (by_closure(&a, &b, tight().tolerance(f64::NAN)), "tolerance"),
        (by_closure(&normal(&dev, &[5, 6]), &b, tight()), "must keep the shape"),
        (a.to_sparse().try_conjugate_gradient(&normal(&dev, &[5]), tight()), "as many rows"),
    ];
    for (result, want) in cases {
        let said = message(result);
        assert!(said.starts_with("conjugate_gradient: ") && said.contains(want), "{said}");
    }
    let held = a.traced();
    assert!(
        message(try_conjugate_gradient(&b, move |_, x| held.matmul(&x), &b, tight())).contains("pass that as an input")
    );

    let (skewed, b) = (&a + normal(&dev, &[6, 6]) * 0.01, b.traced());
    let x = try_conjugate_gradient(&skewed, |a, x| a.matmul(&x), &b, Default::default()).unwrap();
    assert!(message(x.sum().try_backward()).contains("not symmetric"));
}

#[test]
fn conjugate_gradients_are_judged_by_the_true_residual() {
    let dev = Cpu::seeded(5);
    let (a, b) = (dev.tensor([[1.0f32, 0.9999], [0.9999, 1.0]]), dev.tensor([0.3f32, -0.7]));
    let solve = |options| try_conjugate_gradient(&a, |a, x| a.matmul(&x), &b, options);
    assert!(matches!(solve(Default::default()), Err(Error::NotConverged { .. })));
    assert!(matches!(a.to_sparse().try_conjugate_gradient(&b, Default::default()), Err(Error::NotConverged { .. })));
    let x = solve(ConjugateGradientOptions::default().tolerance(2e-3)).unwrap();
    assert!((a.matmul(&x) - &b).norm().item() <= 2e-3 * b.norm().item());

    let diagonal = dev.tensor([2.0f32, 4.0]);
    for (case, size) in [("the norm overflows", 3e38), ("subnormal", 2f32.powi(-126) / 1024.0)] {
        let x = try_conjugate_gradient(&diagonal, |d, x| d * x, &dev.tensor([size; 2]), Default::default());
        assert!(((x.unwrap() * &diagonal / size) - 1.0).abs().max().item() < 1e-5, "{case}");
    }
    let (a, b) = (positive_definite(&dev, &[20, 20]).to_dtype::<f16>(), normal(&dev, &[20]).to_dtype::<f16>());
    let x = try_conjugate_gradient(&a, |a, x| a.matmul(&x), &b, Default::default()).unwrap().to_dtype::<f64>();
    assert!((x - a.to_dtype::<f64>().solve(&b.to_dtype::<f64>())).abs().max().item() < 5e-3, "a half type");
}

#[test]
fn what_an_operator_holds_never_loses_its_gradient() {
    let dev = Cpu::default();
    let (weight, ones) = (Param::from(dev.tensor([2.0, 4.0])), dev.tensor([1.0, 1.0]));
    type Vector = Tensor<Rank1<2>, f64>;
    let solve = |weight: &Param<Rank1<2>, f64>, b: &Vector| {
        let held = weight.share();
        try_conjugate_gradient(b, move |_, x| x * held.tensor(), b, Default::default())
    };
    assert_near(&solve(&weight, &ones).unwrap(), &dev.tensor([0.5, 0.25]), "outside a gradient it is a constant");
    let refused = |weight: &Param<Rank1<2>, f64>, b: &Vector| {
        assert!(message(solve(weight, b)).contains("pass that as an input"));
        (weight.tensor() * b).sum()
    };
    let _ = weight.grad(|weight| refused(weight, &ones) + refused(weight, &(&ones * 0.0)));
    let _ = weight.grad(|weight| {
        let held = weight.share();
        shapewise::transform::vmap(&ones.unsqueeze::<0>(), move |b| refused(&held, &b)).sum()
    });
}

type Point = Param<DynShape, f64>;

fn rosenbrock(point: &Point) -> Tensor<(), f64> {
    let (all, len) = (point.tensor(), point.dims()[0]);
    let (x, next) = (all.slice_over(0, 0..len - 1), all.slice_over(0, 1..len));
    ((1.0 - &x).square() + (next - x.square()).square() * 100.0).sum()
}

#[test]
fn lbfgs_finds_known_minima() {
    let dev = Cpu::seeded(4);
    let mut point = Point::from(dev.zeros_of(DynShape::new(&[6])));
    let found = Lbfgs::default().minimize(&mut point, rosenbrock);
    assert!(found.iterations < 80 && found.gradient <= 1e-7, "{found:?}");
    assert!((point.tensor() - 1.0).abs().max().item() < 1e-6);

    // The loss is NaN below 0, where a whole first step would land.
    let mut point = Point::from(dev.tensor([0.5]).to_dyn());
    let _ = Lbfgs::default().minimize(&mut point, |x| (x.tensor() * 10.0 - x.tensor().ln()).sum());
    assert!((point.tensor().sum().item() - 0.1).abs() < 1e-7);

    // In `f32`, rounding ends the descent before the tolerance does.
    let (x, y) = (dev.normal::<Rank2<20, 3>, f32>(), dev.normal::<Rank1<20>, f32>());
    let mut weights = Param::from(dev.zeros::<Rank1<3>, f32>());
    let _ = Lbfgs::default().minimize(&mut weights, |w| x.matmul(&w.tensor()).mse(&y));
    assert!((weights.tensor() - x.lstsq(&y)).abs().max().item() < 1e-3);
}

#[test]
fn lbfgs_stops_soon_once_rounding_hides_the_descent() {
    let (mut point, mut calls) = (Point::from(Cpu::default().zeros_of(DynShape::new(&[6]))), 0);
    let found = Lbfgs::default().tolerance(0.0).minimize(&mut point, |point| {
        calls += 1;
        rosenbrock(point) + 1e4
    });
    assert!(found.loss - 1e4 < 1e-9 && calls < found.iterations * 3 / 2 + 10, "{calls} calls for {found:?}");
}

#[test]
fn lbfgs_does_not_take_rounding_for_a_minimum() {
    type Vector = Tensor<Rank1<2>>;
    type Case = (&'static str, [f32; 2], fn(Vector) -> Vector, [f32; 2]);
    let cases: [Case; _] = [
        ("a step of 1 moves nothing", [1e8; 2], |x| (x - 2e8).square(), [2e8; 2]),
        ("a step of 1 changes no digit of the loss", [0.0; 2], |x| (x - 3e9).square(), [3e9; 2]),
        ("a constant hides the loss", [0.0; 2], |x| (x - 3.0).square() + 1e12, [3.0; 2]),
        ("a loss of a small scale", [1e8; 2], |x| (x / 1e8 - 2.0).square(), [2e8; 2]),
        (
            "one parameter is between two floats",
            [2e8, 0.0],
            |x| (&x - Vector::from([2e8, 5.0]) - Vector::from([4.0, 0.0])).square() * Vector::from([1.0, 1e-3]),
            [2e8, 5.0],
        ),
    ];
    for (case, start, terms, want) in cases {
        let mut point = Param::from(Tensor::from(start));
        let found = Lbfgs::default().try_minimize(&mut point, |x| terms(x.tensor()).sum());
        let got = point.tensor().array();
        let is_near = |(got, want): (f32, f32)| (got / want - 1.0).abs() < 1e-4;
        assert!(found.is_ok() && got.into_iter().zip(want).all(is_near), "{case}: {got:?}, {found:?}");
    }
    let mut point = Point::from(Cpu::default().tensor([1.0]).to_dyn());
    let _ = Lbfgs::default().minimize(&mut point, |x| ((x.tensor() - 3.0).square() * 1e200).sum());
    assert_near(&point.tensor().sum(), &Cpu::default().tensor(3.0), "the square of the gradient overflows");
}

#[test]
fn lbfgs_refuses_a_gradient_that_leads_uphill() {
    let mut point = Point::from(Cpu::default().tensor([1.0]).to_dyn());
    let uphill = |x: &Point| (x.tensor().detach() * 2.0 - x.tensor()).sum();
    assert!(message(Lbfgs::default().try_minimize(&mut point, uphill)).contains("no step down it lowers the loss"));
}

#[test]
fn lbfgs_says_why_it_fails_and_can_go_on() {
    let dev = Cpu::default();
    let mut point = Point::from(dev.tensor([-1.2, 1.0]).to_dyn());
    let start = rosenbrock(&point).item();
    assert!(
        message(Lbfgs::default().max_iterations(3).try_minimize(&mut point, rosenbrock))
            .contains("no convergence; after 3")
    );
    assert!(rosenbrock(&point).item() < start);
    assert!(Lbfgs::default().minimize(&mut point, rosenbrock).loss < 1e-12);

    assert!(message(Lbfgs::default().try_minimize(&mut point, |x| rosenbrock(x) * f64::NAN)).contains("NaN"));
    assert!(
        message(Lbfgs::default().try_minimize(&mut point, |_| dev.tensor(1.0))).contains("no parameter has a gradient")
    );
    let unbounded = Lbfgs::default().max_iterations(20).try_minimize(&mut point, |x| x.tensor().sum());
    assert!(matches!(unbounded, Err(Error::NotConverged { .. })), "{unbounded:?}");
}
