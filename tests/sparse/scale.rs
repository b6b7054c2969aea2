//! Shapes beyond memory, and entries enough for threads and for rounding to matter.
use crate::{Matrix, matrix};
use shapewise::device::SimdLevel;
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use shapewise::testing::assert_close;

const BILLION: usize = 1_000_000_000;

#[test]
fn the_dense_size_is_never_allocated() {
    let dev = Cpu::default();
    let entries: Vec<_> = (0..100).map(|i| ([BILLION - 1 - i, i * 7], 2.0)).collect();
    let a = matrix(&entries, BILLION, BILLION).traced();
    let threes = dev.tensor(3.0).broadcast_to((BILLION, BILLION));
    let b = (&a + a.t()) * &a * threes / 2.0 - &a;
    assert_eq!((b.nnz(), b.sum().item()), (100, 400.0));
    assert_eq!(b.sum().backward().get(&a.values()).to_vec(), [5.0; 100]);
    let k: Matrix = a.detach().kron(a.detach()).coalesce();
    assert_eq!((k.dims(), k.nnz(), k.sum().item()), (&[BILLION * BILLION; 2][..], 10_000, 40_000.0));
    let tall = matrix(&[([5, 0], 1.0)], 1 << 56, 1);
    assert_eq!(tall.matmul(&dev.zeros_of::<_, f64>((1, 0))).dims(), [1 << 56, 0]);
}

#[test]
fn entries_sort_when_their_positions_overflow_one_number() {
    let (dev, far) = (Cpu::default(), (1 << 62) - 1);
    let of = |entries: &[([usize; 3], i32)]| Coo::from_entries(&dev, entries, (far + 1, far + 1, far + 1));
    let a = of(&[([far, 0, 0], 1), ([1, far, 2], 2), ([1, far, 1], 4), ([1, 3, far], 8), ([1, far, 2], 16)]);
    assert_close!(a.coalesce(), of(&[([1, 3, far], 8), ([1, far, 1], 4), ([1, far, 2], 18), ([far, 0, 0], 1)]));
    assert_close!(a * of(&[([1, far, 1], 2), ([far, 0, 1], 2)]), of(&[([1, far, 1], 8)]));
}

#[test]
fn a_batched_kronecker_product_pairs_within_batches_alone() {
    // Across batches there would be 2.5 billion pairs.
    let entries: Vec<_> = (0..50_000).map(|i| ([i * 1000, 1, 0], 2)).collect();
    let a = Coo::from_entries(&Cpu::default(), &entries, (BILLION, 2, 2));
    let k: Coo<(usize, usize, usize), i32> = a.kron(&a);
    let want: Vec<_> = entries.iter().map(|([batch, ..], _)| ([*batch, 3, 0], 4)).collect();
    assert_close!(k, Coo::from_entries(k.device(), &want, (BILLION, 4, 4)));
}

#[test]
fn sums_of_long_rows_stay_accurate() {
    let (dev, len) = (Cpu::default(), 200_000);
    let row = dev.full_of((1, len), 0.1f32).to_sparse();
    let want = dev.tensor([20_000.0f32]);
    assert_close!(row.matmul(&dev.ones_of::<_, f32>((len,))), want, rtol = 2e-6);
    assert_close!(row.sum_axis::<1>(), want, rtol = 2e-6);
}

#[test]
fn a_product_has_the_same_bits_on_any_threads_and_instructions() {
    let dev = Cpu::default();
    // Rows of every length from full to empty, and a width that takes each size of strip.
    let dense = dev.normal_of::<_, f32>((300, 200)).triu(0);
    let (x, seed) = (dev.normal_of::<_, f32>((200, 95)), dev.normal_of::<_, f32>((300, 95)));
    let run = |dev: Cpu| {
        let (a, x) = (dense.to_device(&dev).to_sparse().traced(), x.to_device(&dev).traced());
        let y = a.matmul(&x);
        let grads = y.backward_with(&seed.to_device(&dev));
        [y.detach(), a.with_values(&grads.get(&a.values())).to_dense(), grads.get(&x)]
    };
    let serial = run(Cpu::builder().threads(1).build().unwrap());
    for (got, want) in serial.iter().zip([dense.matmul(&x), seed.matmul(&x.t()).triu(0), dense.t().matmul(&seed)]) {
        assert_close!(got, want, atol = 1e-4);
    }
    for level in SimdLevel::available() {
        let [y, _, by_x] = run(Cpu::builder().threads(3).simd(level).build().unwrap());
        assert!(y == serial[0] && by_x == serial[2], "{level}");
    }
}
