//! Large matrices and large batches: their values, their threads and their allocations.
use crate::counting::{allocations_on_this_thread, bytes_on_this_thread};
use crate::{Plain, Taped, assert_near, normal, positive_definite};
use shapewise::complex::ComplexTensor;
use shapewise::linalg::Triangle;
use shapewise::prelude::*;

type Call = fn(&Plain) -> Plain;

const OPS: [(&str, Call); 13] = [
    ("solve", |a| a.flip_over(-2).solve(a)),
    ("solve_triangular", |a| a.solve_triangular(Triangle::Upper, a)),
    ("det", |a| a.det()),
    ("cholesky", |a| a.cholesky()),
    ("rfft", |a| a.rfft_along(-1, None).im().clone()),
    ("fft2", |a| ComplexTensor::new(a, &a.flip_over(-1)).fft2().im().clone()),
    ("irfft", |a| ComplexTensor::new(a, a).irfft_along(-1, None)),
    ("lstsq", |a| a.lstsq(a)),
    ("qr", |a| a.qr().0),
    ("eigh", |a| a.eigh().1),
    ("svd", |a| a.svd().0),
    ("pinv", |a| a.pinv()),
    ("matrix_exp", |a| a.matrix_exp()),
];

#[test]
fn results_do_not_depend_on_the_thread_count() {
    // Only the first ops cut one matrix into tasks.
    for (dims, ops) in [(&[150, 5, 5][..], &OPS[..]), (&[200, 200], &OPS[..7])] {
        let a = positive_definite(&Cpu::seeded(1), dims);
        for (op, call) in ops {
            let [one, two, three] = [1, 2, 3].map(|threads| {
                let result = call(&a.to_device(&Cpu::builder().threads(threads).build().unwrap()));
                result.to_vec().into_iter().map(f64::to_bits).collect::<Vec<_>>()
            });
            assert!(one == two && one == three, "{op} of {dims:?}");
        }
    }
}

#[test]
fn a_batch_allocates_nothing_per_matrix() {
    const COUNT: usize = 1000;
    // Generating code allocates once for each formula, and only for the large batch.
    let dev = Cpu::builder().threads(1).codegen(false).build().unwrap();
    let batch = positive_definite(&Cpu::seeded(2), &[COUNT, 3, 3]).to_device(&dev);
    let one = batch.slice_over(0, 0..1);
    for (op, call) in OPS {
        let [_, few, many] = [&one, &one, &batch].map(|a| allocations_on_this_thread(|| drop(call(a))));
        assert!(many < few + COUNT / 10, "{op}: {few} for one matrix, and {many} for {COUNT}");
    }
}

#[test]
fn a_shared_matrix_gets_no_gradient_for_each_use() {
    const USES: usize = 200;
    const SIZE: usize = 64;
    let dev = Cpu::builder().threads(1).build().unwrap();
    let a = positive_definite(&Cpu::seeded(6), &[SIZE, SIZE]).to_device(&dev);
    let b = normal(&dev, &[USES, SIZE, 1]);
    type Use = fn(&Taped, &Plain) -> Taped;
    let uses: [(&str, Use); _] = [
        ("solve", |a, b| a.solve(b)),
        ("solve_triangular", |a, b| a.solve_triangular(Triangle::Upper, b)),
        ("cholesky_solve", |a, b| a.cholesky().cholesky_solve(b)),
        ("lstsq", |a, b| a.lstsq(b)),
        ("matmul", |a, b| a.matmul(b)),
        ("solve under vmap", |a, b| shapewise::transform::vmap(b, |b| a.solve(&b))),
    ];
    for (op, apply) in uses {
        // The first run takes the scratch memory that the thread keeps.
        let [_, bytes] = [&b.slice_over(0, 0..2), &b]
            .map(|b| bytes_on_this_thread(|| drop(grad(&a, |a| apply(&a, b).square().sum()))));
        assert!(bytes < USES * SIZE * SIZE * size_of::<f64>() / 2, "{op}: {bytes} bytes");
    }
}

#[test]
fn factors_multiply_back_at_each_size_where_the_method_changes() {
    let dev = Cpu::seeded(3);
    for size in [2, 3, 4, 5, 6, 16, 17, 24, 25, 96, 97, 195] {
        let (a, good, case) =
            (normal(&dev, &[size, size]), positive_definite(&dev, &[size, size]), format!("size {size}"));
        let (b, traced) = (normal(&dev, &[size, 2]), normal(&dev, &[size, 2]).traced());
        let lu = a.lu();
        assert_near(&a.matmul(&lu.solve(&b)), &b, &case);
        // The gradient solves with the transpose.
        assert_near(&a.t().matmul(&lu.solve(&traced).backward_with(&b).get(&traced)), &b, &case);
        let factor = good.cholesky();
        assert_near(&factor.matmul(&factor.t()), &good, &case);
        assert_near(&good.matmul(&factor.cholesky_solve(&b)), &b, &case);
        // Moving the last row to the top is `size - 1` exchanges.
        let sign = if size % 2 == 0 { -1.0 } else { 1.0 };
        assert_near(&good.roll::<0>(1).det(), &(factor.diagonal(0).prod().square() * sign), &case);
    }
}

#[test]
fn a_large_symmetric_matrix_is_its_eigenvalues_and_vectors() {
    let a = positive_definite(&Cpu::seeded(4), &[140, 140]);
    let (values, vectors) = a.eigh();
    assert_near(&(&vectors * &values).matmul(&vectors.t()), &a, "eigh");
    assert_near(&a.eigvalsh(), &values, "eigvalsh");
}

#[test]
fn half_types_compute_in_f32() {
    let a = positive_definite(&Cpu::seeded(5), &[4, 4]).to_dtype::<bf16>();
    let wide = a.to_dtype::<f32>();
    assert_eq!(a.solve(&a.flip_over(0)), wide.solve(&wide.flip_over(0)).to_dtype::<bf16>());
    assert_eq!(a.cholesky(), wide.cholesky().to_dtype::<bf16>());
    assert_eq!(a.det(), wide.det().to_dtype::<bf16>());
    assert_eq!(*a.rfft_along(0, None).im(), wide.rfft_along(0, None).im().to_dtype::<bf16>());
}
