//! Sizes and layouts that reach every launch geometry, held to the CPU's results.
use crate::{gpu, same, scrambled, whole};
use shapewise::prelude::*;
use shapewise::shape::Stepped;

#[test]
fn maps_take_any_length_alignment_and_layout() {
    for len in [1, 3, 4, 31, 257, 70_001] {
        for start in [0, 1] {
            let case = (len, start);
            macro_rules! each_type {
                ($($e:ty)*) => {$(same!(case, |dev| {
                    whole::<$e, _>(dev, &[len + start], 1).slice_over(0, start..) * whole::<$e, _>(dev, &[len], 2)
                });)*};
            }
            each_type!(u8 f16 f32 f64);
        }
    }
    same!("transposed", |dev| whole::<f32, _>(dev, &[67, 130], 1) * whole::<f32, _>(dev, &[130, 67], 2).t());
    same!("odd rows", |dev| whole::<f32, _>(dev, &[300, 67], 1) * whole::<f32, _>(dev, &[300, 1], 2));
    same!("flipped", |dev| whole::<f32, _>(dev, &[9, 64], 1).flip_over(&[0, 1]) * whole::<f32, _>(dev, &[64], 2));
    same!("eight axes", |dev| {
        whole::<f32, _>(dev, &[2, 1, 3, 1, 2, 1, 3, 5], 1) * whole::<f32, _>(dev, &[1, 3, 1, 2, 1, 3, 1, 5], 2)
    });
    same!("in place", |dev| {
        let mut x = whole::<f32, _>(dev, &[50, 50], 1);
        x += &x.t();
        x *= 2.0;
        x
    });
}

#[test]
fn reductions_take_any_split_of_the_axes() {
    let cases: [(&[usize], &[isize]); 11] = [
        (&[70_001], &[0]),
        (&[3, 20_001], &[1]),
        (&[20_001, 3], &[0]),
        (&[20_001, 3], &[1]),
        (&[2, 70_001], &[0]),
        (&[300, 130], &[0]),
        (&[300, 130], &[1]),
        (&[40, 5, 333], &[0, 2]),
        (&[7, 600, 9], &[1]),
        (&[5, 4, 3, 6, 7], &[1, 3]),
        (&[17, 1], &[0]),
    ];
    for case @ (dims, axes) in cases {
        same!(case, |dev| whole::<f32, _>(dev, dims, 1).sum_over(axes));
        same!(case, |dev| whole::<u8, _>(dev, dims, 1).flip_over(0).sum_over(axes));
        same!(case, |dev| {
            dev.tensor_from_vec(scrambled(dims.iter().product(), 1 << 30, 2), DynShape::new(dims)).max_over(axes)
        });
    }
    same!("half sum in two launches", |dev| whole::<f16, _>(dev, &[90_001], 1).sum());
    for broadcast in [0, 1] {
        same!("gradients of three shapes", |dev| {
            let [a, b, c] = [[200, 150], [200, 1], [1, 150]].map(|dims| whole::<f32, _>(dev, &dims, 3).traced());
            fuse((&a, &b, &c), |(a, b, c)| a * b * c).sum().backward().get([&b, &c][broadcast])
        });
    }
}

#[test]
fn a_long_sum_loses_nothing() {
    let (tenths, want) = (gpu().full_of((400_000,), 0.1f32), (400_000.0 * f64::from(0.1f32)) as f32);
    for got in [tenths.sum().item(), tenths.cumsum_over(0).to_vec()[399_999]] {
        assert!((got - want).abs() <= want * 2.0 * f32::EPSILON, "{got} is not {want}");
    }
}

#[test]
fn running_sums_take_any_length() {
    let cases: [(&[usize], isize); 7] = [
        (&[70_001], 0),
        (&[3, 5000], 1),
        (&[5000, 3], 0),
        (&[2, 999, 5], 1),
        (&[20_000, 2], 1),
        (&[900, 33], 1),
        (&[9, 5000], 0),
    ];
    for case @ (dims, axis) in cases {
        same!(case, |dev| whole::<f32, _>(dev, dims, 1).cumsum_over(axis));
        same!(case, |dev| whole::<i32, _>(dev, dims, 1).cumsum_over(axis));
    }
}

#[test]
fn the_first_extreme_wins_across_blocks() {
    for dims in [[1, 70_001], [3, 9000], [700, 45], [20_000, 2]] {
        same!(dims, |dev| whole::<f32, _>(dev, &dims, 1).argmax_over(1));
        same!(dims, |dev| {
            dev.tensor_from_vec(scrambled(dims[0] * dims[1], 5000, 2), DynShape::new(&dims)).argmin_over(1)
        });
    }
    let mut values = vec![1.0f32; 50_000];
    (values[7], values[30_001], values[44_000]) = (f32::INFINITY, f32::NAN, f32::NAN);
    assert_eq!(gpu().tensor_from_vec(values, (50_000,)).argmax().item(), 30_001);
}

#[test]
fn softmax_takes_any_row() {
    for dims in [[1, 50_257], [5, 1023], [300, 130], [9000, 3]] {
        let (x, on_gpu) = (whole::<f64, _>(&Cpu::default(), &dims, 1), whole::<f32, _>(&gpu(), &dims, 1));
        let pairs =
            [(on_gpu.softmax_over(1), x.softmax_over(1)), (on_gpu.log_softmax_over(1).exp(), x.softmax_over(1))];
        for (got, want) in pairs {
            let close = |(got, want): (f32, f64)| (f64::from(got) - want).abs() <= 1e-5 * want;
            assert!(got.to_vec().into_iter().zip(want.to_vec()).all(close), "{dims:?}");
        }
    }
}

#[test]
fn gathers_move_rows_of_any_width() {
    for width in [1, 2, 3, 4, 6, 8, 48] {
        for start in [0, 1] {
            same!((width, start), |dev| {
                let table = whole::<f16, _>(dev, &[3 * 50 * width + start], 1).slice_over(0, start..);
                let index = dev.tensor_from_vec(scrambled(333, 50, 2), (333,));
                table.reshape_to(DynShape::new(&[3, 50, width])).index_select_over(1, &index)
            });
        }
    }
}

/// The terms are not whole, so any other order of adding would round differently.
#[test]
fn scatters_add_in_the_order_of_the_index() {
    for case @ [outer, len, count, inner] in
        [[1, 40, 5000, 1], [2, 7, 513, 3], [1, 900, 65, 5], [3, 5, 64, 2], [1, 3, 70, 1100]]
    {
        same!(case, |dev| {
            let dims = [outer, count, inner];
            let index = dev.tensor_from_vec(scrambled(outer * count * inner, len, 1), DynShape::new(&dims));
            whole::<f32, _>(dev, &[outer, len, inner], 2).scatter_add(
                1,
                &index,
                &(whole::<f32, _>(dev, &dims, 3) / 7.0),
            )
        });
        same!(case, |dev| {
            let table = whole::<f32, _>(dev, &[outer, len, inner], 2).traced();
            let picked = table.index_select_over(1, &dev.tensor_from_vec(scrambled(count, len, 1), (count,)));
            picked.backward_with(&(whole::<f32, _>(dev, &[outer, count, inner], 3) / 7.0)).get(&table)
        });
    }
}

#[test]
fn products_take_any_view() {
    macro_rules! each_type {
        ($($e:ty)*) => {$(
            for [m, k, n] in [[1, 1, 1], [1, 19, 33], [33, 1, 19], [19, 33, 1], [35, 18, 17]] {
                for views in 0..7 {
                    same!((m, k, n, views), |dev| {
                        let view = |rows, cols, how| match how % 7 {
                            0 => whole::<$e, _>(dev, &[2, 3, rows, cols], 1),
                            1 => whole::<$e, _>(dev, &[2, 3, cols, rows], 2).t(),
                            2 => whole::<$e, _>(dev, &[2, 3, rows, cols + 3], 3).slice_over(3, 1..cols + 1),
                            3 => whole::<$e, _>(dev, &[2, 3, rows, cols], 4).flip_over(&[0, 1]),
                            4 => whole::<$e, _>(dev, &[1, 1, rows, cols], 5),
                            5 => whole::<$e, _>(dev, &[3, 1, cols], 6).broadcast_to(DynShape::new(&[3, rows, cols])),
                            _ => whole::<$e, _>(dev, &[rows, cols], 7).flip_over(0),
                        };
                        view(m, k, views).matmul(&view(k, n, views + 1))
                    });
                }
            }
        )*};
    }
    each_type!(f32 f64 i32);
    same!("more batches than one call takes", |dev| {
        whole::<f32, _>(dev, &[65_536, 1, 2], 1).matmul(&whole::<f32, _>(dev, &[65_536, 2, 2], 2))
    });
}

#[test]
fn sparse_products_take_any_row_length_and_width() {
    for case @ [rows, entries, n] in [[3000, 5000, 1], [3, 9000, 1], [40, 3000, 5], [200, 300, 70], [2, 700, 33]] {
        same!(case, |dev| {
            let indices = [scrambled(entries, rows, 1), scrambled(entries, 500, 2)].concat();
            let indices = dev.tensor_from_vec(indices, (Const::<2>, entries));
            let values = whole::<f32, _>(dev, &[entries], 3).with_shape::<(usize,)>();
            shapewise::sparse::Coo::new(&indices, &values, (rows, 500)).matmul(&whole::<f32, _>(dev, &[500, n], 4))
        });
    }
}

#[test]
fn images_take_any_window() {
    for case @ (kernel, stride, padding) in
        [((2, 2), (2, 2), (0, 0)), ((3, 2), (1, 3), (1, 1)), ((3, 3), (2, 1 << 32), (1, 0))]
    {
        same!(case, |dev| {
            let x = whole::<f32, _>(dev, &[3, 4, 41, 38], 1).traced();
            let weight = whole::<f32, _>(dev, &[2, 4, kernel.0, kernel.1], 2);
            let window = Window::new(kernel, stride).padding(padding);
            let (pooled, convolved) = (x.max_pool(window), x.conv(&weight, None, window.dilation((2, 1))));
            (pooled.square().sum() + convolved.square().sum()).backward().get(&x)
        });
    }
}

/// Each has enough channels and images that all three of its products work on packs.
#[test]
fn convolutions_fill_their_last_pack_with_zeros() {
    macro_rules! each_type {
        ($($e:ty)*) => {$(
            for case @ (groups, stride, side) in [(1, 1, 5), (2, 2, 4)] {
                same!((stringify!($e), case), |dev| {
                    let x = whole::<$e, _>(dev, &[7, groups * 17, side, side], 1).traced();
                    let weight = whole::<$e, _>(dev, &[groups * 19, 17, 3, 2], 2).traced();
                    let y = x.conv(&weight, None, Window::new((3, 2), (stride, stride)).padding((1, 1)).groups(groups));
                    let gradients = y.backward_with(&whole::<$e, _>(dev, y.dims(), 3));
                    let all = [y.detach(), gradients.get(&x), gradients.get(&weight)].map(|x| x.to_vec()).concat();
                    dev.tensor_from_slice(&all, (all.len(),))
                });
            }
        )*};
    }
    each_type!(bf16 f32 f64);
}

#[test]
fn casts_saturate_and_round_once() {
    let tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
    let floats = [
        f64::NAN,
        f64::INFINITY,
        -1e300,
        3e9,
        -3e9,
        255.9,
        -0.9,
        1e19,
        tie,
        1.0 + 2f64.powi(-8) + 2f64.powi(-40),
        1e-50,
    ];
    macro_rules! each_type {
        ($values:expr; $($e:ty)*) => {$(same!(stringify!($e), |dev| dev.tensor($values).to_dtype::<$e>());)*};
    }
    each_type!(floats; bool u8 i32 i64);
    each_type!(floats.map(|x| x as f32); u8 i32 i64);
    each_type!(floats.map(|x| if x.is_nan() { 0.0 } else { x }); f16 bf16 f32);
    each_type!([i64::MIN, i64::MAX, (1 << 40) + (1 << 32) + 1, -2049, 65_520]; u8 i32 f16 bf16 f32);
    same!("integer powers", |dev| dev.tensor([3, -1, 0, 2, i32::MIN, 7]).pow(&dev.tensor([21, -3, 0, 32, 2, 0])));
}

#[test]
fn offsets_beyond_31_bits_reach_the_right_elements() {
    const ROW: usize = 1 << 30;
    let mut bytes = vec![0u8; 2 * ROW + 2];
    (bytes[0], bytes[ROW], bytes[2 * ROW], bytes[2 * ROW + 1]) = (1, 2, 3, 4);
    let x = gpu().tensor_from_vec(bytes, (2 * ROW + 2,));
    let ends = x.slice_over(0, Stepped::new(.., ROW));
    assert_eq!((&ends * ends.flip_over(0)).to_vec(), [3, 4, 3]);
    assert_eq!(ends.sum().item(), 6);
    assert_eq!(x.index_select_over(0, &gpu().tensor([2 * ROW as i64 + 1, 0])).to_vec(), [4, 1]);
}
