//! Elementwise functions in their tails, at infinity, and behind a mask.
use super::*;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

/// A function with the closed forms of its value, slope and curvature.
type Function<E> = (&'static str, fn(&Dyn<E>) -> Dyn<E>, fn(f64) -> [f64; 3]);

fn functions<E: Float>() -> [Function<E>; 7] {
    fn sigmoid(x: f64) -> [f64; 3] {
        let slope = (x / 2.0).cosh().powi(-2) / 4.0;
        [1.0 / (1.0 + (-x).exp()), slope, -slope * (x / 2.0).tanh()]
    }
    /// Of `x * sigmoid(u)`, from `u` and its two derivatives.
    fn gated(x: f64, [u, du, ddu]: [f64; 3]) -> [f64; 3] {
        let [s, ds, dds] = sigmoid(u);
        [x * s, s + x * ds * du, 2.0 * ds * du + x * (dds * du * du + ds * ddu)]
    }
    [
        ("sigmoid", Tensor::sigmoid, sigmoid),
        ("tanh", Tensor::tanh, |x| [x.tanh(), x.cosh().powi(-2), -2.0 * x.tanh() * x.cosh().powi(-2)]),
        ("softplus", Tensor::softplus, |x| [x.exp().ln_1p(), sigmoid(x)[0], sigmoid(x)[1]]),
        ("silu", Tensor::silu, |x| gated(x, [x, 1.0, 0.0])),
        ("gelu_tanh", Tensor::gelu_tanh, |x| {
            gated(x, [x + 0.044715 * x.powi(3), 1.0 + 0.134145 * x * x, 0.26829 * x].map(|u| u * (8.0 / PI).sqrt()))
        }),
        ("gelu", Tensor::gelu, |x| {
            let (cdf, density) = (libm::erfc(-x * FRAC_1_SQRT_2) / 2.0, (-x * x / 2.0).exp() / (2.0 * PI).sqrt());
            [x * cdf, cdf + x * density, (2.0 - x * x) * density]
        }),
        ("erf", Tensor::erf, |x| {
            let slope = FRAC_2_SQRT_PI * (-x * x).exp();
            [libm::erf(x), slope, -2.0 * x * slope]
        }),
    ]
}

/// The value, slope and curvature.
fn orders<E: Float>(x: &Dyn<E>, f: impl Fn(&Dyn<E>) -> Dyn<E>) -> [Dyn<E>; 3] {
    let first = slope(&f(x), x);
    [f(x), first.clone(), slope(&first, x)]
}

#[test]
fn tails_and_their_derivatives_do_not_cancel() {
    fn check<E: Float>(dev: &Dev) {
        let inputs = [2f64.powi(-13), 0.25, 3.5, 5.25, 7.0, 9.0, 12.0, 20.0, 36.0].map(|x| [x, -x]);
        let x = vector::<E>(dev, inputs.as_flattened());
        // An exponential magnifies the rounding of its argument, here by up to 600. Half types compute in `f32`.
        let ulps = match E::KIND.size() {
            2 => 4.0,
            4 => 128.0,
            _ => 1024.0,
        };
        for (name, ours, exact) in functions::<E>() {
            for (order, got) in orders(&x, ours).iter().enumerate() {
                let want: Vec<_> = numbers(&x).into_iter().map(|x| exact(x)[order]).collect();
                assert_within(&format!("{name}, order {order}"), got, &want, ulps);
            }
        }
    }
    each_float!(check);
}

#[test]
fn gelu_keeps_its_digits_down_to_the_smallest_floats() {
    for dev in every_device() {
        let x = vector::<f32>(&dev, &(0..22_000).map(|i| 9.0 - f64::from(i) * 0.000995).collect::<Vec<_>>());
        let want: Vec<_> = numbers(&x).into_iter().map(|x| x * libm::erfc(-x * FRAC_1_SQRT_2) / 2.0).collect();
        assert_within("gelu", &x.gelu(), &want, 6.0);
        // From mpmath, since `x / sqrt(2)` rounded to `f64` would be too coarse.
        let x = vector::<f64>(&dev, &[-37.3, -29.1, -20.7, -13.3, -8.9, -5.25, -2.6, -1.1, -0.3, 0.4]);
        assert_within(
            "gelu",
            &x.gelu(),
            &[
                -3.060649577159178e-303,
                -5.2232835381441746e-185,
                -3.5849333895708573e-94,
                -1.5392643657308136e-39,
                -2.4851775936962856e-18,
                -3.992604271156575e-07,
                -0.012119088861668749,
                -0.14923266704102092,
                -0.1146265733433142,
                0.2621686966441297,
            ],
            6.0,
        );
    }
}

#[test]
fn activations_and_their_derivatives_reach_their_limits() {
    fn check<E: Float>(dev: &Dev) {
        let big = format::<E>().largest;
        let x = vector::<E>(dev, &[-INF, -big, big, INF, NAN]);
        for (name, ours, _) in functions::<E>() {
            let (value, end_slope) = match name {
                "sigmoid" => ([0.0, 0.0, 1.0, 1.0, NAN], 0.0),
                "tanh" | "erf" => ([-1.0, -1.0, 1.0, 1.0, NAN], 0.0),
                _ => ([0.0, 0.0, big, INF, NAN], 1.0),
            };
            let ([y, first, second], flat) = (orders(&x, ours), [0.0, 0.0, 0.0, 0.0, NAN]);
            assert_within(name, &y, &value, 0.0);
            assert_within(name, &first, &[0.0, 0.0, end_slope, end_slope, NAN], 0.0);
            assert_within(name, &second, &flat, 0.0);
            assert_within(name, &slope(&second, &x), &flat, 0.0);
        }
        assert_within("leaky_relu", &x.leaky_relu(0.0), &[0.0, 0.0, big, INF, NAN], 0.0);
    }
    each_float!(check);
}

#[test]
fn a_power_that_vanishes_at_infinity_has_no_slope() {
    fn check<E: Float>(dev: &Dev) {
        let (a, b) = (vector::<E>(dev, &[INF, 0.5, 2.0, 0.0, INF]), vector::<E>(dev, &[-1.0, INF, -INF, INF, -INF]));
        let y = fuse((&a, &b), |(a, b)| a.pow(b)).to_dtype::<E>();
        for first in [slope(&y, &a), slope(&y, &b)] {
            for got in [slope(&first, &a), slope(&first, &b), first] {
                assert_within("pow", &got, &[0.0; 5], 0.0);
            }
        }
    }
    check::<f32>(&device());
}

#[test]
fn the_side_that_a_formula_does_not_choose_adds_nothing_to_its_gradient() {
    let x = vector::<f64>(&device(), &[-4.0, 0.0, 4.0]);
    type Case = (&'static str, fn(&Dyn<f64>) -> Dyn<f64>, [f64; 3], [f64; 3]);
    let cases: [Case; 4] = [
        ("one side", |x| fuse(x, |x| x.greater(0).choose(x.sqrt(), 0)), [0.0, 0.0, 0.25], [0.0, 0.0, -0.03125]),
        (
            "nested",
            |x| fuse(x, |x| x.equal(0).choose(x, x.less(0).choose((-x).sqrt(), x.sqrt()))),
            [-0.25, 1.0, 0.25],
            [-0.03125, 0.0, -0.03125],
        ),
        (
            "under two masks",
            |x| fuse(x, |x| x.greater(0).choose(x.sqrt(), 0) + x.greater(1).choose(x.sqrt(), 0)),
            [0.0, 0.0, 0.5],
            [0.0, 0.0, -0.0625],
        ),
        ("clamped", |x| fuse(x, |x| x.abs().ln().clamp_min(-100)), [-0.25, 0.0, 0.25], [-0.0625, 0.0, -0.0625]),
    ];
    for (case, f, first, second) in cases {
        let [_, got_first, got_second] = orders(&x, f);
        assert_within(case, &got_first, &first, 0.0);
        assert_within(case, &got_second, &second, 0.0);
    }
}
