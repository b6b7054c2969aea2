//! Faults that other libraries have had, and the edges of what is stored.
use crate::{Matrix, matrix};
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use shapewise::testing::{Difference, assert_close, check_close};

#[test]
fn a_comparison_says_when_only_duplicates_and_order_differ() {
    let a = matrix(&[([0, 1], 2.0), ([0, 1], 3.0), ([1, 0], 4.0)], 2, 2);
    let b = matrix(&[([1, 0], 4.0), ([0, 1], 5.0)], 2, 2);
    assert_eq!(
        check_close(&a, &b).unwrap_err().to_string(),
        "the numbers of stored entries differ: 3 against the expected 2\n\
         the two agree once coalesced: call `coalesce()` on both"
    );
    assert_eq!(a.to_dense().to_vec(), [0.0, 5.0, 4.0, 0.0]);
    assert_eq!(a.coalesce().nnz(), 2);
    assert_eq!((&a * &a).to_dense().to_vec(), [0.0, 25.0, 16.0, 0.0]);
    assert_close!(a.coalesce(), b.coalesce());

    let reordered = check_close(&a.coalesce(), &b).unwrap_err();
    assert!(reordered.close_once_coalesced());
    assert!(reordered.to_string().starts_with(
        "the indices differ in 2 of 2 stored entries; the first is entry 0, at [0, 1] against the expected [1, 0]"
    ));
}

#[test]
fn a_difference_of_values_is_located_in_the_dense_form() {
    let [a, b] = [4.0, 4.5].map(|x| matrix(&[([0, 1], 2.0), ([7, 3], x)], 9, 9));
    let failure = check_close(&a, &b).unwrap_err();
    let Difference::Values(values) = failure.difference() else { panic!("{failure}") };
    assert_eq!((values.differing, values.total, &values.absolute.index[..]), (1, 2, &[7, 3][..]));
    assert!(!failure.close_once_coalesced());
}

#[test]
fn broadcasting_the_sparse_side_fills_every_slice() {
    let dev = Cpu::default();
    let (a, x) = (dev.tensor([[2], [0], [5]]).to_sparse(), dev.tensor([[1, 10]]));
    assert_eq!((&a * &x).to_dense().array(), [[2, 20], [0, 0], [5, 50]]);
    assert_eq!((&x * &a).to_dense().array(), [[2, 20], [0, 0], [5, 50]]);
}

#[test]
fn indices_of_a_kronecker_product_pass_32_bits() {
    let a = matrix(&[([0, 99_999], 3.0)], 1, 100_000);
    let k: Matrix = a.kron(&a);
    assert_eq!(k.dims(), [1, 10_000_000_000]);
    assert_eq!((k.indices().to_vec(), k.values().to_vec()), (vec![0, 9_999_999_999], vec![9.0]));
}

#[test]
fn a_kronecker_product_takes_transposed_operands() {
    let dev = Cpu::default();
    let (a, b, want) = (dev.tensor([[1, 10]]), dev.tensor([[1, 2], [3, 4]]), [[1, 3, 10, 30], [2, 4, 20, 40]]);
    assert_eq!(a.kron(b.t()).array(), want);
    for b in [b.t().to_sparse(), b.to_sparse().t()] {
        assert_eq!(a.to_sparse().kron(b).to_dense().array(), want);
    }
}

#[test]
fn only_stored_zeros_meet_infinity() {
    let (dev, inf) = (Cpu::default(), f64::INFINITY);
    let a = matrix(&[([0, 0], 0.0)], 2, 1);
    let cases = [
        ("scalar", (&a * inf).to_dense()),
        ("dense", (&a * dev.full_of((2, 1), inf)).to_dense()),
        ("sparse", (&a * matrix(&[([0, 0], inf), ([1, 0], inf)], 2, 1)).to_dense()),
        ("divisor", (&a / 0.0).to_dense()),
        ("matmul", a.matmul(&dev.full_of((1, 1), inf))),
        ("kron", a.kron(matrix(&[([0, 0], inf)], 1, 1)).to_dense()),
    ];
    for (case, result) in cases {
        assert!(matches!(result.to_vec()[..], [stored, 0.0] if f64::is_nan(stored)), "{case}: {result}");
    }
}

#[test]
fn duplicates_sum_before_anything_else() {
    let dev = Cpu::default();
    let a = matrix(&[([0, 0], 2.0), ([0, 0], -1.0)], 1, 1);
    assert_eq!((&a / 0.0).values().to_vec(), [f64::INFINITY]);
    assert_eq!(a.matmul(&dev.tensor([f64::INFINITY])).to_vec(), [f64::INFINITY]);
    assert_eq!(matrix(&[([0, 0], 0.5); 2], 1, 1).to_dtype::<i32>().values().to_vec(), [1]);
    let bytes = matrix(&[([0, 0], 200u8); 2], 1, 1);
    assert_eq!((bytes.sum().item(), (&bytes * 0.5).sum().item()), (144, 72.0));
    let flags = matrix(&[([0, 0], true); 256], 1, 2);
    assert_eq!((flags.to_dense().to_vec(), flags.sum().item()), (vec![true, false], 1));
}

#[test]
fn half_types_accumulate_in_f32() {
    let dev = Cpu::default();
    let (one, total) = (f16::ONE, f16::from_f32(4096.0));
    assert_eq!(matrix(&[([0, 0], one); 4096], 1, 1).to_dense().to_vec(), [total]);
    let row = dev.ones::<Rank2<1, 4096>, f16>().to_sparse();
    assert_eq!([row.sum().item(), row.sum_axis::<1>().array()[0]], [total; 2]);
    assert_eq!(row.matmul(&dev.ones::<Rank1<4096>, f16>()).array(), [total]);
    let scale = dev.tensor(one).traced();
    assert_eq!((&row * &scale).sum().backward().get(&scale).item(), total);
}

#[test]
fn operators_promote_and_take_either_side_owned_or_borrowed() {
    let dev = Cpu::default();
    let a = dev.tensor([0i32, 3]).to_sparse();
    let half: Coo<Rank1<2>, f32> = 0.5 * &a;
    let wide: Coo<Rank1<2>, f64> = dev.tensor([9.0f64, 2.0]) * half.clone() + &a;
    assert_eq!(wide.to_dense().array(), [0.0, 6.0]);
    assert_eq!(((2 * a.clone()) / 4).to_dense().array(), [0.0f32, 1.5]);
    let mut b = -&half;
    b -= &half;
    b *= dev.tensor([1.0f32, 4.0]);
    b /= 2;
    b += a;
    assert_eq!((b.to_dense().array(), half.values().to_vec()), ([0.0, -3.0], vec![1.5]));
}

#[test]
fn entries_in_any_order_take_new_values_under_compile_and_vmap() {
    type Values = Tensor<(usize,), f64>;
    // The matrix is [[0, a + c], [b, 0]].
    fn value_and_slope(values: Values) -> (Tensor<Rank0, f64>, Values) {
        let pattern = matrix(&[([0, 1], 0.0), ([1, 0], 0.0), ([0, 1], 0.0)], 2, 2);
        value_and_grad(&values, |values| {
            let (m, x) = (pattern.with_values(&values), values.device().tensor([1.0, 10.0]));
            ((&m * &m).matmul(&x) + m.t().matmul(&x) + m.sum_axis::<0>()).sum()
        })
    }
    let samples = Cpu::default().tensor_from_vec(vec![1.0, 2.0, 3.0, -4.0, 5.0, 7.0], (2, 3));
    let (compiled, (values, slopes)) = (compile(value_and_slope), vmap(&samples, value_and_slope));
    assert!(compiled.try_plan(&samples.select::<0>(0)).is_ok());
    for (at, sample) in samples.iter_over(At::<0>).enumerate() {
        let (upper, lower) = (sample[[0]] + sample[[2]], sample[[1]]);
        let value = 10.0 * upper * upper + lower * lower + 2.0 * upper + 11.0 * lower;
        let slope = vec![20.0 * upper + 2.0, 2.0 * lower + 11.0, 20.0 * upper + 2.0];
        for got in [compiled.call(&sample.copy()), (values.select::<0>(at), slopes.select::<0>(at))] {
            assert_eq!((got.0.item(), &got.1.to_vec()), (value, &slope));
        }
    }
}
