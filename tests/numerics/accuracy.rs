//! Results that are right although the entries are far apart in size, or near an end of their type's range.
use crate::{assert_near, normal, positive_definite};
use shapewise::complex::ComplexTensor;
use shapewise::linalg::Triangle;
use shapewise::prelude::*;
use std::f64::consts::E;

/// Requires each element to be within `tolerance` of its own size.
#[track_caller]
fn assert_each<S: Shape, F: Float>(got: &Tensor<S, F>, want: &[f64], tolerance: f64, case: &str) {
    let got = got.to_dtype::<f64>().to_vec();
    let is_near = |(got, want): (&f64, &f64)| got == want || (got - want).abs() <= tolerance * want.abs();
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_near), "{case}: {got:?} is not {want:?}");
}

#[test]
fn cutoffs_do_not_grow_with_the_rows() {
    const ROWS: usize = 100_000;
    let dev = Cpu::default();
    let design = |spread: f64| {
        dev.tensor_from_fn((ROWS, 2), move |[row, col]| if col == 0 { 1.0 } else { [spread, -spread][row % 2] })
    };
    let a = design(1.0 / 128.0).to_dtype::<f32>();
    let b = a.matmul(&dev.tensor([3.0f32, 128.0]));
    assert_each(&a.pinv().to_dtype::<f64>().matmul(&b.to_dtype::<f64>()), &[3.0, 128.0], 1e-6, "pinv");

    // The columns are 1 and 1 + 2^-36 or 1 - 2^-36.
    let a = design(0.5f64.powi(36)).matmul(&dev.tensor([[1.0, 1.0], [0.0, 1.0]]));
    assert_each(&a.lstsq(&a.matmul(&dev.tensor([1.0, 2.0]))), &[1.0, 2.0], 1e-3, "lstsq");

    let repeated = dev.tensor_from_fn((ROWS, 2), |[_, col]| [0.1, 0.3][col]);
    assert!(matches!(repeated.try_lstsq(&b.to_dtype::<f64>()), Err(Error::Singular { .. })));
    assert_each(&repeated.pinv().sum_axis::<1>(), &[1.0, 3.0], 1e-9, "dependent columns are still seen");
}

#[test]
fn the_exponential_keeps_small_entries_beside_large_ones() {
    let dev = Cpu::default();
    let cases = [
        ("upper", [[1.0, 1e18], [0.0, -1.0]], [E, 1e18 * 1f64.sinh(), 0.0, 1.0 / E]),
        ("lower", [[1.0, 0.0], [1e100, -1.0]], [E, 0.0, 1e100 * 1f64.sinh(), 1.0 / E]),
        ("stiff", [[-1e18, 0.0], [1e18, -1.0]], [0.0, 0.0, 1.0 / E, 1.0 / E]),
        ("unbalanced", [[0.0, 1e18], [-1e-18, 0.0]], [1f64.cos(), 1e18 * 1f64.sin(), -1e-18 * 1f64.sin(), 1f64.cos()]),
        ("a tiny result", [[-100.0, 0.0], [0.0, 2.0]], [(-100f64).exp(), 0.0, 0.0, E * E]),
    ];
    for (case, a, want) in cases {
        assert_each(&dev.tensor(a).matrix_exp(), &want, 1e-13, case);
    }
    let slopes = grad(&dev.tensor([[1.0, 1e18], [0.0, -1.0]]), |a| a.matrix_exp().diagonal(0).sum());
    assert_each(&slopes, &[E, 0.0, 1e18 * 1f64.sinh(), 1.0 / E], 1e-13, "the gradient of the trace is the transpose");
    assert_each(&dev.tensor([[1.0, 1.0], [1.0, 1e18]]).eigvalsh(), &[1.0, 1e18], 1e-15, "eigvalsh of two rows");
}

/// Solves at each end of the range of `F`, whose numbers go up to `2^top`.
fn solves_at_the_ends<F: Float>(top: i32, tolerance: f64) {
    let dev = Cpu::default();
    let (huge, subnormal) = (1.75 * 2f64.powi(top - 1), 2f64.powi(3 - top) / 256.0);
    // The sizes are those of the plain loops, of faer's, and of ours by blocks.
    for size in [2, 26, 98] {
        for (name, scale) in [("huge", huge), ("subnormal", subnormal)] {
            let case = format!("{name}, size {size}");
            let typed = |x: Tensor<DynShape, f64>| (x * scale).to_dtype::<F>();
            // Blocks of [[1, 1], [-1, 1]], whose second pivot is twice the largest entry.
            let entry = |[i, j]: [usize; 2]| {
                if i / 2 != j / 2 {
                    0.0
                } else if i > j {
                    -1.0
                } else {
                    1.0
                }
            };
            let a = typed(dev.tensor_from_fn((size, size), entry).to_dyn());
            let b = typed(dev.ones_of(DynShape::new(&[size])));
            let repeated = |pair: [f64; 2]| pair.repeat(size / 2);
            assert_each(&a.solve(&b), &repeated([0.0, 1.0]), tolerance, &case);
            assert_each(&a.t().lu().solve(&b), &repeated([1.0, 0.0]), tolerance, &case);
            assert_each(&a.solve_triangular(Triangle::Lower, &b), &repeated([1.0, 2.0]), tolerance, &case);
            assert_each(&a.solve_triangular(Triangle::Upper, &b), &repeated([0.0, 1.0]), tolerance, &case);
            assert_each(&a.slogdet().1, &[size as f64 * (scale.ln() + 2f64.ln() / 2.0)], tolerance, &case);
            let diagonal = typed(dev.eye(size).to_dyn());
            assert_each(&diagonal.cholesky().cholesky_solve(&b), &repeated([1.0; 2]), tolerance, &case);
            let traced = b.traced();
            assert_each(&a.solve(&traced).backward_with(&b).get(&traced), &repeated([1.0, 0.0]), tolerance, &case);
            if size == 2 {
                assert_each(&(a.lstsq(&b) + 1.0), &[1.0, 2.0], tolerance, &case);
                let compiled =
                    shapewise::transform::compile(|(a, b): (Tensor<DynShape, F>, Tensor<DynShape, F>)| a.solve(&b));
                assert_each(&compiled.call((&a, &b)), &[0.0, 1.0], tolerance, &case);
            }
        }
    }
    let matrix = |rows: [[f64; 2]; 2]| dev.tensor(rows).to_dtype::<F>();
    let vector = |elements: [f64; 2]| dev.tensor(elements).to_dtype::<F>();
    let (far, near) = (2f64.powi(top * 3 / 4), 2f64.powi(-top * 3 / 4));
    let cases = [
        ("one subnormal pivot", [[1.0, 0.0], [0.0, subnormal]], [1.0, subnormal], [1.0, 1.0]),
        ("only the right side is huge", [[1.0, 1.0], [-1.0, 1.0]], [huge, huge], [0.0, huge]),
        ("a multiplier underflows", [[far, far], [near, 2.0 * near]], [2.0 * far, 3.0 * near], [1.0, 1.0]),
        ("a pivot underflows", [[1.0, near], [near, 0.0]], [2.0 * near, 0.0], [0.0, 2.0]),
    ];
    for (case, a, b, want) in cases {
        assert_each(&matrix(a).solve(&vector(b)), &want, tolerance, case);
    }
    let a = matrix([[huge, huge], [-huge, huge]]);
    let inverse = [0.5, -0.5, 0.5, 0.5].map(|x| x / huge);
    assert_each(&a.inverse(), &inverse, 32.0 * tolerance, "inverse");
    assert_each(&a.pinv(), &inverse, 32.0 * tolerance, "pinv");
    assert_each(&matrix([[huge / 2.0, 0.0], [huge / 2.0, 1.0]]).qr().0.abs(), &[0.5f64.sqrt(); 4], tolerance, "qr");
    assert_each(&matrix([[far, far], [near, 2.0 * near]]).det(), &[1.0], tolerance, "det");
}

#[test]
fn solves_overflow_only_with_their_results() {
    solves_at_the_ends::<f32>(f32::MAX_EXP, 1e-6);
    solves_at_the_ends::<f64>(f64::MAX_EXP, 1e-14);
}

#[test]
fn transforms_overflow_only_with_their_results() {
    for len in [37, 59, 64, 257] {
        let impulse = Cpu::default().tensor_from_fn((len,), |[at]| if at == 1 { 3e38f32 } else { 0.0 });
        for spectrum in [ComplexTensor::from(&impulse).fft(At::<0>), impulse.rfft(At::<0>)] {
            assert_each(&spectrum.abs(), &vec![3e38; spectrum.dims()[0]], 1e-5, &format!("length {len}"));
        }
    }
}

#[test]
fn the_gradient_of_a_shared_matrix_is_the_sum_over_its_uses() {
    let dev = Cpu::seeded(1);
    let (a, b) = (positive_definite(&dev, &[2, 1, 3, 3]), normal(&dev, &[4, 2, 5, 3, 2]));
    let copies = DynShape::new(&[4, 2, 5, 3, 3]);
    type Solve = fn(&crate::Taped, &crate::Plain) -> crate::Taped;
    let solves: [Solve; _] = [|a, b| a.solve(b), |a, b| a.solve_triangular(Triangle::Upper, b), |a, b| a.lstsq(b)];
    for solve in solves {
        let want = grad(&a, |a| solve(&(a + dev.zeros_of::<_, f64>(copies)), &b).sin().sum());
        assert_near(&grad(&a, |a| solve(&a, &b).sin().sum()), &want, "shared along two axes");
    }
}
