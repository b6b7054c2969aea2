//! The identities of each decomposition, solver and transform, on inputs with structure, at sizes on both sides of each
//! change of method in faer, in rustfft and here.
use crate::{Plain, normal};
use shapewise::complex::{Complex, ComplexTensor};
use shapewise::linalg::Triangle;
use shapewise::ops::conjugate_gradient;
use shapewise::prelude::*;

type Family = (&'static str, fn(usize, usize) -> Plain);

fn entries(rows: usize, cols: usize, entry: impl Fn(usize, usize) -> f64) -> Plain {
    let all = (0..rows * cols).map(|at| entry(at / cols, at % cols));
    Cpu::default().tensor_from_vec(all.collect(), DynShape::new(&[rows, cols]))
}

fn random(rows: usize, cols: usize) -> Plain {
    normal(&Cpu::seeded((rows * cols) as u64), &[rows, cols]).to_device(&Cpu::default())
}

/// A dense matrix with these singular values, by a reflection on each side. If it is square, it is symmetric.
fn with_values(rows: usize, cols: usize, value: impl Fn(usize) -> f64) -> Plain {
    let reflected = |a: Plain| {
        let mirror = random(a.dims()[0], 1);
        &a - mirror.matmul(&mirror.t().matmul(&a)) * (2.0 / mirror.square().sum().item())
    };
    reflected(reflected(entries(rows, cols, |i, j| if i == j { value(i) } else { 0.0 })).t()).t()
}

const FAMILIES: [Family; 10] = [
    ("checkerboard", |m, n| entries(m, n, |i, j| ((i + j) % 2) as f64)),
    ("sparse 0/1", |m, n| {
        let draws = random(m, n).to_vec();
        entries(m, n, |i, j| (draws[i * n + j] > 2.2).into())
    }),
    ("blocks", |m, n| entries(m, n, |i, j| (i / 7 == j / 7).into())),
    ("ones", |m, n| entries(m, n, |_, _| 1.0)),
    ("rank 3", |m, n| random(m, 3).matmul(&random(3, n))),
    ("repeated values", |m, n| with_values(m, n, |i| (i % 3) as f64)),
    ("graded values", |m, n| with_values(m, n, |i| 0.5f64.powi(i as i32))),
    ("a ring", |m, n| entries(m, n, |i, j| ((i + 1) % n == j).into())),
    ("zeros", |m, n| entries(m, n, |_, _| 0.0)),
    ("random", random),
];

/// Runs `check` on each of the `families` at each of the `shapes`.
fn for_each(families: &[Family], shapes: impl IntoIterator<Item = (usize, usize)>, check: impl Fn(&Plain, &str)) {
    for (rows, cols) in shapes {
        families.iter().for_each(|(name, make)| check(&make(rows, cols), &format!("{name}, {rows} by {cols}")));
    }
}

fn squares<const N: usize>(sizes: [usize; N]) -> [(usize, usize); N] {
    sizes.map(|size| (size, size))
}

fn size_of(a: &Plain) -> f64 {
    a.norm().item()
}

/// Requires a difference of no more than a few hundred roundings of `scale`.
#[track_caller]
fn assert_same(got: &Plain, want: &Plain, scale: f64, case: &str) {
    let error = size_of(&(got - want));
    assert!(got.dims() == want.dims() && error <= 1e-13 * scale, "{case}: an error of {error:e} beside {scale:e}");
}

#[track_caller]
fn assert_orthonormal(columns: &Plain, case: &str) {
    let count = columns.dims()[1];
    assert_same(
        &columns.t().matmul(columns),
        &entries(count, count, |i, j| (i == j).into()),
        (count as f64).sqrt(),
        case,
    );
}

/// faer's reflections are applied in blocks past 16^2, 32^2 and 128^2 elements.
const SMALL: [usize; 7] = [1, 2, 3, 16, 17, 32, 33];
/// Our own QR decomposition comes first above 64 rows and twice the columns, and has bands from 256 rows, and bands of
/// bands from 256 rows of their triangles.
const OBLONG: [(usize, usize); 8] = [(64, 5), (65, 5), (5, 65), (66, 33), (67, 33), (255, 9), (256, 9), (4100, 8)];

fn check_svd(a: &Plain, case: &str) {
    let (u, s, vt) = a.svd();
    assert!(s.to_vec().iter().chain([&0.0]).is_sorted_by(|a, b| a >= b), "{case}: {s:?}");
    assert_same(&(&u * &s).matmul(&vt), a, size_of(a), case);
    assert_orthonormal(&u, case);
    assert_orthonormal(&vt.t(), case);
}

#[test]
fn svd_multiplies_back() {
    for_each(&FAMILIES, squares(SMALL).into_iter().chain(OBLONG), check_svd);
}

/// faer divides and conquers from size 128.
#[test]
fn a_large_svd_multiplies_back() {
    for_each(&FAMILIES[..1], squares([127, 128]), check_svd);
    for_each(&FAMILIES, squares([131]), check_svd);
    // The values are those of its two blocks of ones, which are 65 by 66.
    let values = FAMILIES[0].1(131, 131).svd().1.to_vec();
    assert!(values[..2].iter().all(|x| (x - (65.0f64 * 66.0).sqrt()).abs() < 1e-11) && values[2] < 1e-11, "{values:?}");
}

fn check_eigh(a: &Plain, case: &str) {
    let a = a + a.t();
    let (values, vectors) = a.eigh();
    assert!(values.to_vec().is_sorted(), "{case}: {values:?}");
    assert_same(&(&vectors * &values).matmul(&vectors.t()), &a, size_of(&a), case);
    assert_orthonormal(&vectors, case);
    assert_same(&a.eigvalsh(), &values, size_of(&a), case);
}

#[test]
fn eigh_multiplies_back() {
    for_each(&FAMILIES[..1], squares([127, 128]), check_eigh);
    for_each(&FAMILIES, squares(SMALL).into_iter().chain([(131, 131)]), check_eigh);
}

#[test]
fn pinv_meets_the_conditions_of_penrose() {
    let check = |a: &Plain, case: &str| {
        let inverse = a.pinv();
        let (projection, condition) = (inverse.matmul(a), size_of(a) * size_of(&inverse));
        // A value that is only rounding would make this huge, and so every bound below.
        assert!(condition < 1e6 || case.starts_with("graded"), "{case}: a condition of {condition:e}");
        assert_same(&a.matmul(&projection), a, size_of(a) * condition, case);
        assert_same(&projection.matmul(&inverse), &inverse, size_of(&inverse) * condition, case);
        assert_same(&projection.t(), &projection, condition, case);
        assert_same(&a.t().matmul(a).matmul(&inverse), &a.t(), size_of(a) * condition, case);
    };
    for_each(&FAMILIES, squares([2, 3, 33]).into_iter().chain(OBLONG), check);
    for_each(&FAMILIES[..4], squares([140]), check);
}

#[test]
fn qr_multiplies_back() {
    for_each(&FAMILIES, squares(SMALL).into_iter().chain(OBLONG).chain([(129, 129)]), |a, case| {
        let (q, r) = a.qr();
        assert_same(&q.matmul(&r), a, size_of(a), case);
        assert_orthonormal(&q, case);
        assert!(r == r.triu(0) && r.diagonal(0).min().item() >= 0.0, "{case}");
    });
}

#[test]
fn the_residual_of_least_squares_is_orthogonal_to_the_columns() {
    for_each(&FAMILIES, OBLONG.into_iter().filter(|(rows, cols)| rows > cols), |a, case| {
        let &[rows, cols] = a.dims() else { unreachable!() };
        let b = random(rows, 2);
        let is_independent = a.svd().1.min().item() > 1e-12 * size_of(a);
        assert_eq!(a.try_lstsq(&b).is_ok(), is_independent, "{case}");
        // As in ridge regression, which makes any columns independent.
        let a = Tensor::concat_all_over(0, &[a.clone(), entries(cols, cols, |i, j| (i == j).into())]);
        let b = random(rows + cols, 2);
        assert_same(&a.t().matmul(&a.matmul(&a.lstsq(&b))), &a.t().matmul(&b), size_of(&a).powi(2) * size_of(&b), case);
    });
}

/// faer substitutes directly up to 4 rows, and recurses in LU past 16 columns and in Cholesky past 64, with blocks of
/// 128. Our own loops end at 16 and at 24, and our LU has blocks of 96.
const ELIMINATED: [usize; 13] = [1, 2, 4, 5, 16, 17, 24, 25, 64, 65, 96, 97, 129];

#[test]
fn solves_leave_no_residual() {
    for_each(&FAMILIES, squares(ELIMINATED), |a, case| {
        let size = a.dims()[0];
        let (b, ones) = (random(size, 2), entries(size, size, |i, j| (i == j).into()));
        let assert_solves = |a: &Plain, x: Plain| assert_same(&a.matmul(&x), &b, size_of(a) * size_of(&x), case);

        // The shift is no eigenvalue of any family, and the roll makes the rows change places.
        let square = (a + &ones * 0.37).roll::<0>(1);
        let (lu, traced) = (square.lu(), b.traced());
        assert_solves(&square, lu.solve(&b));
        assert_solves(&square.t(), lu.solve(&traced).backward_with(&b).get(&traced));

        let positive = a + a.t() + &ones * (2.0 * size_of(a) + 0.5);
        let factor = positive.cholesky();
        assert_same(&factor.matmul(&factor.t()), &positive, size_of(&positive), case);
        assert_solves(&positive, factor.cholesky_solve(&b));
        assert_solves(&positive.triu(0), positive.solve_triangular(Triangle::Upper, &b));
        let log_det = factor.diagonal(0).ln().sum().to_dyn() * 2.0;
        assert_same(&positive.slogdet().1, &log_det, size as f64 + size_of(&log_det), case);
        if size < 20 {
            let x = conjugate_gradient(&positive, |a, x| a.matmul(&x), &b, Default::default());
            assert!(size_of(&(positive.matmul(&x) - &b)) <= 1e-10 * size_of(&b), "{case}");
        }
    });
}

/// Past 128 columns, the right sides are shared among threads.
#[test]
fn an_inverse_is_one() {
    for_each(&FAMILIES[..2], squares([128, 129]), |a, case| {
        let ones = entries(a.dims()[0], a.dims()[0], |i, j| (i == j).into());
        let a = a + &ones * 0.37;
        let inverse = a.inverse();
        assert_same(&a.matmul(&inverse), &ones, size_of(&a) * size_of(&inverse), case);
    });
}

#[test]
fn the_exponential_is_that_of_the_eigenvalues() {
    for_each(&FAMILIES, squares([1, 2, 5, 33]), |a, case| {
        let symmetric = a + a.t();
        let (values, vectors) = symmetric.eigh();
        let want = (&vectors * values.exp()).matmul(&vectors.t());
        assert_same(&symmetric.matrix_exp(), &want, size_of(&want) * (1.0 + size_of(a)), case);
        assert_orthonormal(&(a - a.t()).matrix_exp(), case);
    });
}

/// Some bins of the transform, by its definition.
fn check_bins<E: Float>(signal: &[Complex<f64>], spectrum: &ComplexTensor<(usize,), E>, allowed: f64, case: &str) {
    let (len, spectrum) = (signal.len(), spectrum.map_parts(|part| part.to_dtype::<f64>()).to_vec());
    for bin in [0, 1, len / 3, len / 2, len - 1].into_iter().filter(|&bin| bin < spectrum.len()) {
        let turn = |at: usize| Complex::cis(-std::f64::consts::TAU * (at * bin % len) as f64 / len as f64);
        // In two levels, since one long sum would be less accurate than the transform.
        let terms: Vec<_> = signal.iter().enumerate().map(|(at, x)| x * turn(at)).collect();
        let want: Complex<f64> = terms.chunks(64).map(|chunk| chunk.iter().sum::<Complex<f64>>()).sum();
        assert!((spectrum[bin] - want).norm() <= allowed, "{case}: bin {bin} is {}, not {want}", spectrum[bin]);
    }
}

/// rustfft plans each type apart. It has fixed butterflies up to 512, mixed radices for factors up to 11, and for other
/// primes Rader's method or, if one less has a large factor, Bluestein's. Its scalar planner changes at 992.
fn check_transforms<E: Float>(epsilon: f64) {
    let longer = [59, 64, 72, 83, 97, 108, 121, 128, 166, 243, 256, 257, 512, 972, 992, 993, 1024, 1517, 2187, 4096];
    type Signal = (&'static str, fn(usize) -> Complex<f64>);
    let signals: [Signal; _] = [
        ("0/1", |at| Complex::new((at % 2) as f64, (at % 3 == 0).into())),
        ("graded", |at| Complex::new(0.5f64.powi(at as i32 % 40), -1.0)),
        ("a chirp", |at| Complex::cis((at * at % 64) as f64)),
    ];
    for (len, (name, sample)) in (1..=54).chain(longer).flat_map(|len| signals.map(|signal| (len, signal))) {
        let (signal, case): (Vec<_>, _) = ((0..len).map(sample).collect(), format!("{name}, length {len}"));
        let z = ComplexTensor::from_slice(&Cpu::default(), &signal, (len,)).map_parts(|part| part.to_dtype::<E>());
        let (spectrum, half) = (z.fft(At::<0>), z.re().rfft(At::<0>));
        let allowed = 16.0 * epsilon * len as f64;
        check_bins(&signal, &spectrum, allowed, &case);
        check_bins(&signal.iter().map(|z| z.re.into()).collect::<Vec<_>>(), &half, allowed, &case);
        for error in [(spectrum.ifft(At::<0>) - &z).abs(), (half.irfft(At::<0>, len) - z.re()).abs()] {
            let share = error.to_dtype::<f64>().norm().item() / z.abs().to_dtype::<f64>().norm().item();
            assert!(share <= 16.0 * epsilon, "{case}: the inverse is off by {share:e}");
        }
    }
}

#[test]
fn transforms_meet_their_definition_at_each_kind_of_length() {
    check_transforms::<f32>(f32::EPSILON.into());
    check_transforms::<f64>(f64::EPSILON);
}
