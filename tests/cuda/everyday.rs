//! Sorting, scans and writes at sizes that cross blocks.
use crate::{gpu, same, scrambled, whole};
use shapewise::ops::Order;
use shapewise::prelude::*;

#[test]
fn sorts_are_stable_across_blocks() {
    for (dims, order) in [([70, 5], Order::Ascending), ([3, 513], Order::Descending), ([2, 8300], Order::Ascending)] {
        same!(dims, |dev| whole::<f32, _>(dev, &dims, 1).argsort(1, order));
        same!(dims, |dev| whole::<i64, _>(dev, &dims, 2).sort(0, order));
        same!(dims, |dev| whole::<f16, _>(dev, &dims, 3).topk(1, 3, order).1);
        same!(dims, |dev| whole::<f64, _>(dev, &dims, 4).topk(1, 3, order).1);
        same!(dims, |dev| whole::<i32, _>(dev, &dims, 5).topk(1, dims[1] / 40, order).1);
    }
    let special = [f32::NAN, 0.0, f32::INFINITY, -0.0, -f32::NAN, -1e-40, f32::NEG_INFINITY, 0.0, 1e-40];
    for order in [Order::Ascending, Order::Descending] {
        same!("zeros and NaNs tie", |dev| dev.tensor(special).argsort(0, order));
    }
}

#[test]
fn long_scatters_and_running_products_match_the_cpu() {
    same!("scatter", |dev| {
        let index = dev.tensor_from_vec(scrambled(900, 50, 1), DynShape::new(&[300, 3]));
        let (x, source) = (whole::<f32, _>(dev, &[50, 3], 2), whole(dev, &[300, 3], 3));
        x.scatter(0, &index, &source) + x.scatter_max(0, &index, &source) * 100
    });
    same!("cumprod", |dev| (whole::<i32, _>(dev, &[3, 70, 130], 1) | 1).cumprod_over(1));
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

#[test]
fn a_bad_index_is_an_error_however_it_came_about() {
    let dev = gpu();
    let (table, good) = (dev.tensor([10, 20, 30]), dev.tensor_from_slice(&[0i64, 2, 1], (3,)));
    let mut written = good.clone() + 0;
    written.assign((1..2,), &dev.tensor([3i64]));
    let cases = [
        ("uploaded", dev.tensor_from_slice(&[0i64, 3], (2,)), 3),
        ("shifted", &good + 1, 3),
        ("negated", -&good, -2),
        ("wrapped", (&good * 100).to_dtype::<i8>().to_dtype(), -56),
        ("from floats", (good.to_dtype::<f32>() * 1.5).to_dtype(), 3),
        ("written over", written, 3),
        ("scattered into", (good.clone() + 0).scatter_add(0, &good, &good), 3),
        ("summed", good.cumsum::<0>(), 3),
        ("gathered", (&good * 2).index_select::<0, _>(&good), 4),
    ];
    for (case, index, bad) in cases {
        // The second time, the host knows the bounds.
        for _ in 0..2 {
            let error = table.try_index_select::<0, _>(&index).unwrap_err();
            assert!(matches!(error.cause(), Error::IndexOutOfRange { index, .. } if *index == bad), "{case}: {error}");
        }
    }
    let (all, doubled) = (dev.tensor_from_slice(&[7i64, 1, 0], (3,)), &good * 2);
    assert_eq!(table.index_select::<0, _>(&all.narrow(At::<0>, 1, 2)).to_vec(), [20, 10]);
    assert_eq!(table.index_select::<0, _>(&(doubled - &good)).to_vec(), [10, 30, 20]);
}
