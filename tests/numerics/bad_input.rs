//! What has no result is an error, and what has no derivative is an error or NaN.
use crate::{Plain, Taped, assert_near, message, normal, positive_definite};
use shapewise::linalg::Triangle;
use shapewise::prelude::*;

type Call = fn(&Plain) -> Result<Plain, Error>;

fn ones_for(a: &Plain) -> Plain {
    a.device().ones_of(DynShape::new(&[a.dims().iter().rev().nth(1).copied().unwrap_or(1)]))
}

const OPS: [(&str, Call); 15] = [
    ("solve", |a| a.try_solve(&ones_for(a))),
    ("solve_triangular", |a| a.try_solve_triangular(Triangle::Lower, &ones_for(a))),
    ("cholesky_solve", |a| a.try_cholesky_solve(&ones_for(a))),
    ("lstsq", |a| a.try_lstsq(&ones_for(a))),
    ("inverse", |a| a.try_inverse()),
    ("cholesky", |a| a.try_cholesky()),
    ("lu", |a| a.try_lu()?.try_det()),
    ("det", |a| a.try_det()),
    ("slogdet", |a| Ok(a.try_slogdet()?.1)),
    ("qr", |a| Ok(a.try_qr()?.1)),
    ("eigh", |a| Ok(a.try_eigh()?.1)),
    ("eigvalsh", |a| a.try_eigvalsh()),
    ("svd", |a| Ok(a.try_svd()?.1)),
    ("pinv", |a| a.try_pinv()),
    ("matrix_exp", |a| a.try_matrix_exp()),
];

/// A batch of `[2, 3]` good matrices, but for those at `[1, 0]` and `[1, 2]`, whose last row is all `value`.
fn spoiled(size: usize, value: f64) -> Plain {
    let mut all = positive_definite(&Cpu::seeded(1), &[2, 3, size, size]).to_vec();
    [4, 6].into_iter().for_each(|end| all[end * size * size - size..][..size].fill(value));
    Cpu::default().tensor_from_vec(all, DynShape::new(&[2, 3, size, size]))
}

#[test]
fn nan_and_infinity_are_refused_with_the_first_such_matrix() {
    for (size, value) in [(1, f64::NAN), (3, f64::INFINITY), (30, f64::NAN), (30, f64::NEG_INFINITY)] {
        for (op, call) in OPS {
            let want = format!("{op}: the matrix at [1, 0] of the batch holds NaN or an infinity");
            assert_eq!(message(call(&spoiled(size, value))), want, "size {size}");
        }
    }
    let dev = Cpu::default();
    let (a, b) = (dev.eye::<_, f64>(2), dev.tensor([[[1.0], [2.0]], [[f64::NAN], [0.0]]]));
    assert_eq!(message(a.try_solve(&b)), "solve: the right side at [1] of the batch holds NaN or an infinity");
    assert_eq!(message(dev.tensor([[1.0, f64::NAN]]).try_qr()), "qr: the matrix holds NaN or an infinity");
}

#[test]
fn a_singular_matrix_is_refused_with_its_place() {
    let reasons = [
        "is singular",
        "is singular, with a 0",
        "is singular",
        "has columns that",
        "is singular",
        "is not positive definite",
    ];
    for size in [1, 3, 30] {
        for ((op, call), reason) in OPS.into_iter().zip(reasons) {
            let said = message(call(&spoiled(size, 0.0)));
            assert!(
                said.starts_with(&format!("{op}: the matrix at [1, 0] of the batch {reason}")),
                "size {size}: {said}"
            );
        }
    }
    let dev = Cpu::default();
    let (a, b) = (dev.tensor([[[1.0]], [[0.0]]]), dev.ones::<Rank4<3, 2, 1, 1>, f64>());
    assert!(matches!(a.try_solve(&b), Err(Error::Singular { index, .. }) if index == [1]), "the index is into `a`");
    assert_eq!(
        message(dev.tensor([[1.0, 2.0], [2.0, 1.0]]).try_cholesky()),
        "cholesky: the matrix is not positive definite"
    );
}

#[test]
fn a_singular_matrix_of_several_blocks_has_a_determinant_of_zero() {
    let mut a = normal(&Cpu::seeded(2), &[100, 100]).with_shape::<(usize, usize)>();
    a.assign((.., 40..41), 0.0);
    assert_eq!((a.det().item(), a.slogdet().0.item(), a.slogdet().1.item()), (0.0, 0.0, f64::NEG_INFINITY));
    assert_eq!(message(a.try_inverse()), "inverse: the matrix is singular");
}

#[test]
fn wrong_sizes_are_errors() {
    let dev = Cpu::seeded(3);
    for (op, call) in OPS {
        assert!(message(call(&normal(&dev, &[3]))).starts_with(op), "{op} of a vector");
        assert_eq!(call(&normal(&dev, &[2, 3])).is_ok(), ["qr", "svd", "pinv"].contains(&op), "{op} of a wide matrix");
    }
    assert!(message(normal(&dev, &[2, 2]).try_solve(&normal(&dev, &[3]))).contains("must have 2 rows"));
    assert!(message(normal(&dev, &[2, 1, 1]).try_solve(&normal(&dev, &[3, 1, 1]))).contains("must broadcast"));
}

#[test]
fn empty_matrices_and_batches_have_results_and_gradients() {
    let dev = Cpu::seeded(4);
    for dims in [&[0, 0][..], &[2, 0, 0], &[0, 3, 3]] {
        let a = normal(&dev, dims);
        for (op, call) in OPS {
            let want = if ["lu", "det"].contains(&op) { 1.0 } else { 0.0 };
            assert!(call(&a).unwrap().to_vec().iter().all(|&x| x == want), "{op} of {dims:?}");
        }
        let b = ones_for(&a);
        let all = |a: Taped| {
            let solves =
                a.solve(&b).sum() + a.lstsq(&b).sum() + a.cholesky().sum() + a.pinv().sum() + a.matrix_exp().sum();
            solves + a.det().sum() + a.slogdet().1.sum() + a.qr().0.sum() + a.eigh().1.sum() + a.svd().0.sum()
        };
        assert_eq!(grad(&a, all).dims(), dims);
    }
    for (dims, of_q, of_r) in [([3, 0], [3, 0], [0, 0]), ([0, 3], [0, 0], [0, 3])] {
        let a = normal(&dev, &dims);
        let ((q, r), (u, _, vt)) = (a.qr(), a.svd());
        assert_eq!([q.dims(), r.dims(), u.dims(), vt.dims()], [of_q, of_r, of_q, of_r]);
    }
}

#[test]
fn a_matrix_of_one_element_is_a_number() {
    let a = Cpu::default().tensor([[4.0]]).to_dyn();
    let wanted = [0.25, 0.25, 0.0625, 0.25, 0.25, 2.0, 4.0, 4.0, 4f64.ln(), 4.0, 1.0, 4.0, 4.0, 0.25, 4f64.exp()];
    for ((op, call), want) in OPS.into_iter().zip(wanted) {
        assert_near(&call(&a).unwrap().sum(), &a.device().tensor(want), op);
    }
}

#[test]
fn where_there_is_no_derivative_there_is_no_finite_gradient() {
    let dev = Cpu::seeded(5);
    let (left, right) = (normal(&dev, &[3, 3]).qr().0, normal(&dev, &[3, 3]).qr().0);
    // Equal only up to rounding.
    let with_values = |values: [f64; 3], right: &Plain| (&left * dev.tensor(values)).matmul(&right.t());
    let (tied, tied_singular, flat) = (
        with_values([1.0, 1.0, 3.0], &left),
        with_values([2.0, 2.0, 1.0], &right),
        with_values([2.0, 1.0, 0.0], &right),
    );
    type Case<'a> = (&'a str, &'a Plain, fn(&Taped) -> Taped);
    let cases: [Case; _] = [
        ("eigenvectors of equal values", &tied, |a| a.eigh().1),
        ("one of two equal eigenvalues", &tied, |a| a.eigvalsh().slice_over(0, 0..1)),
        ("left vectors of equal values", &tied_singular, |a| a.svd().0),
        ("right vectors of equal values", &tied_singular, |a| a.svd().2),
        ("one of two equal singular values", &tied_singular, |a| a.svd().1.slice_over(0, 0..1)),
        ("a singular value of 0", &flat, |a| a.svd().1),
        ("the vectors of a value of 0", &flat, |a| a.svd().0),
        ("qr of dependent columns", &flat, |a| a.qr().0),
        ("pinv below full rank", &flat, |a| a.pinv()),
        ("slogdet of a singular matrix", &(&flat * dev.tensor([1.0, 1.0, 0.0])), |a| a.slogdet().1),
    ];
    for (case, a, f) in cases {
        let a = a.traced();
        let y = f(&a);
        match y.try_backward_with(&normal(&dev, y.dims())) {
            Ok(gradients) => {
                assert!(gradients.get(&a).to_vec().iter().all(|x| x.is_nan()), "{case}: {:?}", gradients.get(&a))
            }
            Err(error) => assert!(matches!(error.cause(), Error::Singular { .. }), "{case}: {error}"),
        }
    }
}

#[test]
fn matrices_below_full_rank_still_decompose() {
    let dev = Cpu::seeded(6);
    for (rows, cols, rank) in [(3, 3, 1), (5, 4, 2), (4, 6, 2), (70, 60, 7)] {
        let mut a = normal(&dev, &[rows, rank]).matmul(&normal(&dev, &[rank, cols])).with_shape::<(usize, usize)>();
        a.assign((.., ..1), 0.0);
        let (case, ones) = (format!("{rows} by {cols}"), dev.eye::<_, f64>(rows.min(cols)));
        let ((q, r), (u, s, vt)) = (a.qr(), a.svd());
        assert_near(&q.matmul(&r), &a, &case);
        assert_near(&q.t().matmul(&q), &ones, &case);
        assert_near(&(&u * &s).matmul(&vt), &a, &case);
        assert_near(&u.t().matmul(&u), &ones, &case);
        assert_near(&a.matmul(&a.pinv()).matmul(&a), &a, &case);
    }
}

#[test]
fn the_ends_of_the_range_neither_overflow_nor_hang() {
    let dev = Cpu::seeded(7);
    let a = positive_definite(&dev, &[5, 5]);
    for scale in [1e-300f64, 1e300] {
        let scaled = &a * scale;
        assert_near(&(scaled.eigvalsh() / scale), &a.eigvalsh(), "eigvalsh");
        assert_near(&(scaled.svd().1 / scale), &a.svd().1, "svd");
        assert_near(&(scaled.qr().1 / scale), &a.qr().1, "qr");
        assert_near(&(scaled.inverse() * scale), &a.inverse(), "inverse");
        assert_near(&(scaled.cholesky() / scale.sqrt()), &a.cholesky(), "cholesky");
        assert_near(&scaled.slogdet().1, &(a.slogdet().1 + 5.0 * scale.ln()), "slogdet");
    }
    assert_eq!((&a * -1e300).matrix_exp().to_vec(), [0.0; 25]);
}

#[test]
fn nan_in_a_gradient_passes_through() {
    let a = positive_definite(&Cpu::seeded(8), &[2, 2]).traced();
    for y in [a.inverse(), a.cholesky(), a.matrix_exp()] {
        let gradients = y.backward_with(&(a.detach() * f64::NAN));
        assert!(gradients.get(&a).to_vec().iter().all(|x| x.is_nan()));
    }
}
