//! Each op against finite differences.
use crate::{Plain, Taped, assert_near, normal, positive_definite};
use shapewise::complex::{Complex, ComplexTensor, StftOptions};
use shapewise::linalg::Triangle;
use shapewise::prelude::*;
use shapewise::testing::{GradCheck, gradcheck};

type Pair = ComplexTensor<DynShape, f64, Cpu, Traced>;
/// A name, the inputs, and the function of them.
type Case = (&'static str, Vec<Plain>, fn(&[Taped]) -> Taped);

/// All the results, as one vector.
fn joined<const N: usize>(results: [&Taped; N]) -> Taped {
    Tensor::concat_all_over(0, &results.map(|x| x.reshape_to(DynShape::new(&[x.dims().iter().product()]))))
}

fn pair(x: &[Taped]) -> Pair {
    Pair::new(&x[0], &x[1])
}

fn parts(z: Pair) -> Taped {
    joined([z.re(), z.im()])
}

fn check(cases: impl IntoIterator<Item = Case>) {
    for (name, inputs, f) in cases {
        // The sine keeps the second derivative of a linear op from being 0.
        gradcheck(&inputs[..], |x| f(&x).sin()).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

#[test]
fn solves_have_two_derivatives() {
    let dev = Cpu::seeded(1);
    let (any, good) = (|dims: &[usize]| normal(&dev, dims), |dims: &[usize]| positive_definite(&dev, dims));
    let exchanged = || good(&[3, 3]).roll::<0>(1) + any(&[3, 3]) * 0.2;
    let cases: [Case; _] = [
        ("solve", vec![exchanged(), any(&[3, 2])], |x| x[0].solve(&x[1])),
        ("solve, one vector for a batch", vec![good(&[2, 2, 2]), any(&[2])], |x| x[0].solve(&x[1])),
        ("solve, one matrix for a batch", vec![good(&[2, 2]), any(&[2, 2, 1])], |x| x[0].solve(&x[1])),
        ("a kept factorization", vec![exchanged(), any(&[3])], |x| {
            let lu = x[0].lu();
            joined([&lu.solve(&lu.solve(&x[1])), &lu.inverse(), &lu.det(), &lu.slogdet().1])
        }),
        ("lower", vec![good(&[3, 3]), any(&[3, 2])], |x| x[0].solve_triangular(Triangle::Lower, &x[1])),
        ("upper", vec![good(&[3, 3]), any(&[3])], |x| x[0].solve_triangular(Triangle::Upper, &x[1])),
        ("cholesky_solve", vec![good(&[3, 3]), any(&[3])], |x| x[0].cholesky_solve(&x[1])),
        ("lstsq", vec![any(&[4, 2]), any(&[4, 2])], |x| x[0].lstsq(&x[1])),
        ("inverse", vec![exchanged()], |x| x[0].inverse()),
        ("pinv, tall", vec![any(&[3, 2])], |x| x[0].pinv()),
        ("pinv, wide", vec![any(&[2, 3])], |x| x[0].pinv()),
        ("pinv, equal singular values", vec![dev.eye(2).to_dyn()], |x| x[0].pinv()),
    ];
    check(cases);
}

#[test]
fn decompositions_have_two_derivatives() {
    let dev = Cpu::seeded(2);
    let any = |dims: &[usize]| normal(&dev, dims);
    fn qr(x: &[Taped]) -> Taped {
        let (q, r) = x[0].qr();
        joined([&q, &r])
    }
    fn svd(x: &[Taped]) -> Taped {
        let (u, s, vt) = x[0].svd();
        joined([&u, &s, &vt])
    }
    let cases: [Case; _] = [
        ("det", vec![any(&[2, 3, 3])], |x| x[0].det()),
        ("det, rank 2 of 3", vec![dev.tensor([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.0, 1.0]]).to_dyn()], |x| {
            x[0].det()
        }),
        ("det, rank 1 of 3", vec![dev.ones_of(DynShape::new(&[3, 3]))], |x| x[0].det()),
        ("slogdet", vec![any(&[3, 3])], |x| x[0].slogdet().1),
        ("cholesky", vec![positive_definite(&dev, &[2, 3, 3])], |x| x[0].cholesky()),
        ("qr, tall", vec![any(&[4, 2])], qr),
        ("qr, wide", vec![any(&[2, 3])], qr),
        ("eigh", vec![any(&[3, 3])], |x| {
            let (values, vectors) = x[0].eigh();
            joined([&values, &vectors])
        }),
        ("eigvalsh", vec![any(&[2, 2, 2])], |x| x[0].eigvalsh()),
        ("svd, square", vec![any(&[3, 3])], svd),
        ("svd, tall", vec![any(&[3, 2])], svd),
        ("svd, wide", vec![any(&[2, 3])], svd),
        ("matrix_exp", vec![any(&[2, 2, 2]) * 0.5], |x| x[0].matrix_exp()),
        ("matrix_exp, with squarings", vec![dev.tensor([[-1.0, 9.0], [-8.0, 0.5]]).to_dyn()], |x| x[0].matrix_exp()),
    ];
    check(cases);
}

#[test]
fn rules_that_change_with_the_order_have_a_third_derivative() {
    let (a, third) = (normal(&Cpu::seeded(3), &[3, 3]), GradCheck::default().order(3));
    third.run(&a, |a| a.det()).unwrap();
    third.run(&normal(&Cpu::seeded(3), &[2, 2]), |a| a.matrix_exp()).unwrap();
}

#[test]
fn complex_arithmetic_has_two_derivatives() {
    let dev = Cpu::seeded(4);
    let many = |count: usize, dims: &[usize]| (0..count).map(|_| normal(&dev, dims)).collect::<Vec<_>>();
    let cases: [Case; _] = [
        ("add, sub, neg, conj", many(4, &[2]), |x| parts(-(pair(x) + pair(&x[2..]).conj()) - &x[0])),
        ("mul", many(4, &[2]), |x| parts(pair(x) * pair(&x[2..]) * &x[0] * Complex::new(0.5, -1.0))),
        ("div", many(4, &[2]), |x| parts(pair(x) / (pair(&x[2..]) + 3.0))),
        ("a number over it", many(2, &[2]), |x| parts(2.0 / (3.0 - pair(x)))),
        ("abs", many(2, &[3]), |x| pair(x).abs()),
        ("angle", many(2, &[3]), |x| pair(x).angle()),
        ("exp", many(2, &[3]), |x| parts(pair(x).exp())),
        ("sum", many(2, &[3]), |x| parts(pair(x).sum().map_parts(|part| part.to_dyn()))),
        ("matmul", many(4, &[2, 2]), |x| parts(pair(x).matmul(pair(&x[2..])))),
    ];
    check(cases);
}

#[test]
fn transforms_have_two_derivatives() {
    let dev = Cpu::seeded(5);
    let any = |dims: &[usize]| normal(&dev, dims);
    let two = |dims: &[usize]| vec![any(dims), any(dims)];
    let window = dev.tensor([0.3, 1.0, 0.8, 0.4]).to_dyn();
    let cases: [Case; _] = [
        ("fft, padded", two(&[3, 2]), |x| parts(pair(x).fft_along(0, Some(5)))),
        ("ifft, cut", two(&[4]), |x| parts(pair(x).ifft_along(0, Some(3)))),
        ("fft2", two(&[2, 3]), |x| parts(pair(x).fft2())),
        ("ifft2", two(&[2, 3]), |x| parts(pair(x).ifft2())),
        ("rfft, even", vec![any(&[6])], |x| parts(x[0].rfft_along(0, None))),
        ("rfft, odd", vec![any(&[5])], |x| parts(x[0].rfft_along(0, None))),
        ("irfft, even", two(&[3]), |x| pair(x).irfft_along(0, None)),
        ("irfft, odd", two(&[3]), |x| pair(x).irfft_along(0, Some(5))),
        ("stft", vec![any(&[7]), window.clone()], |x| parts(x[0].stft(&x[1], StftOptions::new(3)))),
        ("istft", [two(&[3, 2]), vec![window]].concat(), |x| pair(x).istft(&x[2], StftOptions::new(2), 5)),
    ];
    check(cases);
}

#[test]
fn a_loss_that_treats_equal_values_alike_keeps_its_gradient() {
    let ones = Cpu::default().eye::<_, f64>(3);
    assert_near(&grad(&ones, |a| a.eigvalsh().square().sum()), &(&ones * 2.0), "eigenvalues");
    assert_near(&grad(&ones, |a| a.svd().1.sum()), &ones, "the nuclear norm");
}
