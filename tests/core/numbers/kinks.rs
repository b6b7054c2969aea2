//! Smooth functions that are written with an op that has a kink.
use super::{Dyn, assert_within, constant, device, each_float, numbers};
use crate::Dev;
use shapewise::complex::ComplexTensor;
use shapewise::prelude::*;

type Function = fn(Dyn<f64>) -> Dyn<f64>;

fn part(x: &Dyn<f64>, at: usize) -> Dyn<f64> {
    x.slice_over(0, at..at + 1)
}

#[test]
fn a_kink_hides_no_second_derivative() {
    const TWICE: [f64; 4] = [2.0, 0.0, 0.0, 2.0];
    let cases: [(&str, Function, [f64; 2], [f64; 4]); 14] = [
        ("norm", |x| x.norm().square().to_dyn(), [0.0; 2], TWICE),
        ("norm, away from the kink", |x| x.norm().square().to_dyn(), [3.0, 4.0], TWICE),
        ("norm as a power", |x| x.norm().pow(2).to_dyn(), [0.0; 2], TWICE),
        ("two norms", |x| (x.norm() * x.norm()).to_dyn(), [0.0; 2], TWICE),
        ("a function of the norm", |x| x.norm().cos().to_dyn(), [0.0; 2], [-1.0, 0.0, 0.0, -1.0]),
        ("a norm for each row", |x| x.unsqueeze_over(1).norm_over(1).square(), [0.0, 2.0], TWICE),
        ("abs", |x| x.abs().square(), [0.0, -3.0], TWICE),
        ("abs of a product", |x| (part(&x, 0) - part(&x, 1) * 2.0).abs().square(), [2.0, 1.0], [2.0, -4.0, -4.0, 8.0]),
        ("abs, cubed", |x| x.abs().pow(3), [0.0; 2], [0.0; 4]),
        ("abs in a formula", |x| fuse(&x, |x| x.abs().square()), [0.0, -3.0], TWICE),
        ("hypot", |x| part(&x, 0).hypot(part(&x, 1)).square(), [0.0; 2], TWICE),
        ("hypot in a formula", |x| fuse((&part(&x, 0), &part(&x, 1)), |(a, b)| a.hypot(b).square()), [0.0; 2], TWICE),
        ("a complex modulus", |x| ComplexTensor::new(&part(&x, 0), &part(&x, 1)).abs().square(), [0.0; 2], TWICE),
        ("std", |x| x.std(0).square().to_dyn(), [5.0; 2], [0.5, -0.5, -0.5, 0.5]),
    ];
    let dev = device();
    for (case, f, at, want) in cases {
        let (x, total) = (constant::<f64>(&dev, &at, &[2]), move |x| f(x).sum());
        let near = |how: &str, got: Vec<f64>, want: &[f64]| {
            let is_near = got.len() == want.len() && got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-12);
            assert!(is_near, "{case}, by {how}: {got:?} is not {want:?}");
        };
        near("hessian", hessian(&x, total).to_vec(), &want);
        let (v, product) = (constant(&dev, &[1.0, -3.0], &[2]), [want[0] - 3.0 * want[1], want[2] - 3.0 * want[3]]);
        near("hvp", hvp(&x, &v, total).to_vec(), &product);
        near("jvp of grad", jvp(&x, &v, |x| grad(&x, total)).1.to_vec(), &product);
        let compiled = compile(move |(x, v): (Dyn<f64, NoTape>, Dyn<f64, NoTape>)| hvp(&x, &v, total));
        near("a compiled hvp", compiled.call((&x, &v)).to_vec(), &product);
        let batch = vmap(&constant::<f64>(&dev, &[at, at].concat(), &[2, 2]), |x| hvp(&x, &v, total));
        near("hvp under vmap", batch.to_vec(), &[product, product].concat());
    }
}

#[test]
fn the_first_derivative_at_a_kink_is_zero_in_every_type() {
    fn check<E: Float>(dev: &Dev) {
        let (zero, ones) = (constant::<E>(dev, &[0.0; 2], &[2]), constant::<E>(dev, &[1.0; 2], &[2]));
        assert_eq!(numbers(&grad(&zero, |x| x.norm() + x.abs().sum() + x.std(0))), [0.0; 2]);
        assert_eq!(numbers(&jvp(&zero, &ones, |x| x.abs()).1), [0.0; 2]);
        assert_eq!(numbers(&hessian(&zero, |x| x.abs().sum()).to_dyn()), [0.0; 4]);
        assert_within("norm", &hessian(&zero, |x| x.norm().square()).to_dyn(), &[2.0, 0.0, 0.0, 2.0], 1.0);
    }
    each_float!(check);
}

#[test]
fn a_higher_derivative_through_a_kink_is_right_or_nan() {
    let zero = device().tensor(0.0f64);
    let fourth = grad(&zero, |x| grad(&x, |x| grad(&x, |x| grad(&x, |x| x.abs().cos())))).item();
    assert!(fourth == 1.0 || fourth.is_nan(), "{fourth}");
}
