//! Sorting, scans and writes at sizes that cross blocks.
use crate::{gpu, same, scrambled, whole};
use shapewise::ops::Order;
use shapewise::prelude::*;

#[test]
fn sorts_are_stable_across_blocks() {
    for (dims, order) in [([70, 5], Order::Ascending), ([3, 513], Order::Descending), ([1, 2100], Order::Ascending)] {
        same!(dims, |dev| whole::<f32, _>(dev, &dims, 1).argsort_along(1, order));
        same!(dims, |dev| whole::<i64, _>(dev, &dims, 2).sort_along(0, order));
        same!(dims, |dev| whole::<f16, _>(dev, &dims, 3).topk_along(1, 3, order).1);
    }
}

#[test]
fn long_scatters_and_running_products_match_the_cpu() {
    same!("scatter", |dev| {
        let index = dev.tensor_from_vec(scrambled(900, 50, 1), DynShape::new(&[300, 3]));
        let (x, source) = (whole::<f32, _>(dev, &[50, 3], 2), whole(dev, &[300, 3], 3));
        x.scatter_along(0, &index, &source) + x.scatter_max_along(0, &index, &source) * 100
    });
    same!("cumprod", |dev| (whole::<i32, _>(dev, &[3, 70, 130], 1) | 1).cumprod_along(1));
}

#[test]
fn elements_are_read_and_written_on_the_gpu() {
    let mut x = gpu().tensor_from_fn((2, 3), |[row, col]| (10 * row + col) as i32);
    let before = x.clone();
    x.set([1, 2], 7);
    x.add_at((..1, 1..), 100);
    assert_eq!((x.get([1, 2]), before.get([1, 2])), (7, 12));
    assert_eq!(x.t().map(|x| -x).iter().collect::<Vec<_>>(), [0, -10, -101, -11, -102, -7]);
    assert_eq!(x.into_vec(), [0, 101, 102, 10, 11, 7]);
}
