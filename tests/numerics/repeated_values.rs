//! Derivatives of `eigh` and `svd` where values are equal, 0, or small beside another.
use crate::{Plain, Taped, assert_near, normal};
use shapewise::prelude::*;

type Loss = fn(Taped) -> Taped;

/// `left diag(values) right^T`, for orthonormal columns.
fn with_values(left: &Plain, values: &[f64], right: &Plain) -> Plain {
    (left * left.device().tensor_from_vec(values.to_vec(), (values.len(),))).matmul(&right.t())
}

fn basis(dev: &Cpu, rows: usize, cols: usize) -> Plain {
    normal(dev, &[rows, cols]).qr().0
}

fn total(x: Taped) -> Taped {
    x.sum().to_dyn()
}

/// Requires that `hvp`, `hessian` and `jvp` of `grad` are all the central difference of the gradient.
#[track_caller]
fn assert_second_derivative(a: &Plain, loss: Loss, case: &str) {
    let direction = normal(&Cpu::seeded(9), a.dims()).to_device(a.device());
    let at = |step: f64| grad(&(a + &direction * step), loss);
    let want = (at(1e-5) - at(-1e-5)) / 2e-5;
    let len = a.dims().iter().product::<usize>();
    let whole = hessian(a, loss).reshape_to(DynShape::new(&[len, len]));
    let by_hessian = whole.matmul(&direction.reshape_to(DynShape::new(&[len]))).reshape_to(DynShape::new(a.dims()));
    let forward = jvp(a, &direction, |a| grad(&a, loss)).1;
    for (way, got) in [("hvp", hvp(a, &direction, loss)), ("hessian", by_hessian), ("jvp", forward)] {
        let errors = (&got - &want).abs().to_vec();
        assert!(
            errors.iter().all(|&error| error < 1e-6 * (1.0 + want.abs().max().item())),
            "{case}, {way}: {got:?} is not {want:?}"
        );
    }
}

#[test]
fn small_values_are_distinct_beside_a_large_one() {
    let dev = Cpu::default();
    let first = dev.tensor([[1.0, 0.0, 0.0], [0.0; 3], [0.0; 3]]);
    let a = dev.tensor([[1.0f32, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 4e6]]);
    assert_eq!(grad(&a, |a| a.eigvalsh().select::<0>(0)), first.to_dtype::<f32>());
    assert_eq!(grad(&a, |a| a.svd().1.select::<0>(2)), first.to_dtype::<f32>());
    let a = dev.tensor([[1.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 4e18]]);
    assert_eq!(grad(&a, |a| a.eigvalsh().select::<0>(0)), first);
    assert_eq!(grad(&a, |a| a.svd().1.select::<0>(2)), first);
    // The first vector turns towards the second by the coupling over their gap, which is -1.
    let turned = dev.tensor([[0.0, -0.5, 0.0], [-0.5, 0.0, 0.0], [0.0; 3]]);
    assert_near(&grad(&a, |a| a.eigh().1.select::<0>(1).select::<0>(0)), &turned, "a vector");
}

#[test]
fn a_smooth_loss_has_two_derivatives_at_equal_eigenvalues() {
    let dev = Cpu::seeded(1);
    let losses: [(&str, Loss); _] = [
        ("squares", |a| total(a.eigvalsh().square())),
        ("the trace", |a| total(a.eigvalsh())),
        ("terms that interact", |a| total(a.eigvalsh().exp()).ln()),
        ("at its minimum", |a| total((a.eigvalsh() - 1.0).square())),
    ];
    let (turned, plain) = (basis(&dev, 4, 4), dev.eye(4).to_dyn());
    for values in [[1.0; 4], [0.0, 0.0, 0.0, 2.0], [-1.0, -1.0, 2.0, 2.0]] {
        for ((name, loss), vectors) in losses.into_iter().flat_map(|loss| [(loss, &turned), (loss, &plain)]) {
            assert_second_derivative(&with_values(vectors, &values, vectors), loss, &format!("{name} of {values:?}"));
        }
    }
    let a = with_values(&turned, &[1.0, 1.0, 1.0, 3.0], &turned);
    assert_second_derivative(&a, |a| total(a.eigh().1.slice_over(1, 3..4).sin()), "the vector of another value");
    let batch = Tensor::stack_over(0, &[a, normal(&dev, &[4, 4])]);
    assert_second_derivative(&batch, |a| total(a.eigvalsh().exp()).ln(), "a batch");
}

#[test]
fn a_smooth_loss_has_two_derivatives_at_equal_or_zero_singular_values() {
    let dev = Cpu::seeded(2);
    let first_vectors: Loss = |a| {
        let (u, _, vt) = a.svd();
        total(u.slice_over(1, 0..1).sin()) * total(vt.slice_over(0, 0..1).sin())
    };
    for (rows, cols) in [(3, 3), (5, 3), (3, 4)] {
        let (left, right) = (basis(&dev, rows, 3), basis(&dev, cols, 3));
        let cases: [(&str, [f64; 3], Loss); _] = [
            ("the nuclear norm", [2.0, 2.0, 1.0], |a| total(a.svd().1)),
            ("at its minimum", [1.0; 3], |a| total((a.svd().1 - 1.0).square())),
            ("one zero", [2.0, 2.0, 0.0], |a| total(a.svd().1.cosh()).ln()),
            ("two zeros", [2.0, 0.0, 0.0], |a| total(a.svd().1.cosh()).ln()),
            ("all zeros", [0.0; 3], |a| total(a.svd().1.square())),
            ("vectors beside a tie", [3.0, 1.0, 1.0], first_vectors),
            ("vectors beside zeros", [3.0, 0.0, 0.0], first_vectors),
        ];
        for (name, values, loss) in cases {
            assert_second_derivative(&with_values(&left, &values, &right), loss, &format!("{name}, {rows} by {cols}"));
        }
    }
}

#[test]
fn values_that_only_f32_has_parted_keep_their_second_derivative() {
    let dev = Cpu::seeded(3);
    let (vectors, direction) = (basis(&dev, 4, 4), normal(&dev, &[4, 4]));
    for values in [[0.0, 0.0, 0.0, 3.0], [1.0; 4]] {
        let (a, direction) = (with_values(&vectors, &values, &vectors), &direction + direction.t());
        // The loss is the trace of the exponential.
        let want = jvp(&a, &direction, |a| a.matrix_exp()).1;
        let got = hvp(&a.to_dtype::<f32>(), &direction.to_dtype::<f32>(), |a| a.eigvalsh().exp().sum());
        let errors = (got.to_dtype::<f64>() - &want).abs().to_vec();
        assert!(
            errors.iter().all(|&error| error < 1e-4 * want.abs().max().item()),
            "{values:?}: {got:?} is not {want:?}"
        );
    }
    let penalty = grad(&vectors.to_dtype::<f32>(), |a| (a.svd().1 - 1.0).square().sum());
    assert!(penalty.to_vec().iter().all(|x| x.abs() < 1e-5), "an orthogonal matrix: {penalty:?}");
}

#[test]
fn a_plan_has_the_same_second_derivative() {
    let dev = Cpu::seeded(4);
    let (tied, direction) = (dev.eye(3).to_dyn(), normal(&dev, &[3, 3]));
    let product = |(a, direction): (Plain, Plain)| hvp(&a, &direction, |a| a.eigvalsh().square().sum());
    let compiled = shapewise::transform::compile(product);
    for a in [normal(&dev, &[3, 3]), tied] {
        assert_near(&compiled.call((&a, &direction)), &(&direction + direction.t()), "compiled");
    }
}

#[test]
fn derivatives_that_are_unknown_at_equal_values_are_nan() {
    let dev = Cpu::seeded(5);
    let (a, direction) =
        (dev.tensor([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 3.0]]).to_dyn(), normal(&dev, &[3, 3]));
    let cubes: Loss = |a| total(a.eigvalsh().square() * a.eigvalsh());
    let third = grad(&a, |a| (hvp(&a, &direction.traced(), cubes) * &direction).sum());
    let of_one = hvp(&a, &direction, |a| (a.eigvalsh().slice_over(0, 0..1) - 1.0).square().sum());
    assert!(third.to_vec().iter().chain(&of_one.to_vec()).all(|x| x.is_nan()), "{third:?}, {of_one:?}");
    let turns = jvp(&a, &direction, |a| a.eigh().1).1.to_vec();
    assert!(
        turns.iter().enumerate().all(|(at, x)| x.is_nan() == (at % 3 < 2)),
        "only the last vector is unique: {turns:?}"
    );
}
