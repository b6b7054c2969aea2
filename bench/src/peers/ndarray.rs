use crate::case::{Case, numbers};
use half::f16;
use ndarray::{Array, Array2, ArrayView2, Axis, Dimension, Zip};

fn read<X: Copy + Into<f32>, D: Dimension>(result: Array<X, D>) -> Vec<f32> {
    result.iter().map(|&x| x.into()).collect()
}

fn matrix(rows: usize, cols: usize, salt: u32) -> Array2<f32> {
    Array2::from_shape_vec((rows, cols), numbers(rows * cols, salt)).unwrap()
}

pub fn serial(workload: &str, (rows, cols): (usize, usize)) -> Option<Case> {
    let [a, b, c, d] = [0, 1, 2, 3].map(|salt| move || matrix(rows, cols, salt));
    Some(match workload {
        "mul_16" | "mul_4k" | "mul_64k" | "mul_1m" | "mul_16m" => case!(read; a = a(), b = b() => &a * &b),
        "div_1m" => case!(read; a = a(), b = b() => &a / &b),
        "mul_row" => case!(read; a = a(), b = matrix(1, cols, 1) => &a * &b),
        "div_col" => case!(read; a = a(), b = matrix(rows, 1, 1) => &a / &b),
        "mul_transposed" => case!(read; a = a(), b = matrix(cols, rows, 1) => &a * &b.t()),
        "mul_f16" => case!(read; a = a().mapv(f16::from_f32), b = b().mapv(f16::from_f32) => &a * &b),
        "exp" => case!(read; a = a() => a.exp()),
        "tanh" => case!(read; a = a() => a.tanh()),
        "sum_axis0" => case!(read; a = a() => a.sum_axis(Axis(0))),
        "sum_axis1" => case!(read; a = a() => a.sum_axis(Axis(1))),
        "matmul" => case!(read; a = a(), b = matrix(cols, rows, 1) => a.dot(&b)),
        "chain" => case!(read; a = a(), b = b(), c = c(), d = d() => (&a * &b + &c) / &d),
        "chain_fused" => case!(read; a = a(), b = b(), c = c(), d = d() => {
            Zip::from(&a).and(&b).and(&c).and(&d).map_collect(|a, b, c, d| (a * b + c) / d)
        }),
        _ => return None,
    })
}

fn zip(a: &Array2<f32>, b: ArrayView2<f32>, op: impl Fn(f32, f32) -> f32 + Send + Sync) -> Array2<f32> {
    Zip::from(a).and_broadcast(b).par_map_collect(|&a, &b| op(a, b))
}

pub fn parallel(workload: &str, (rows, cols): (usize, usize)) -> Option<Case> {
    let [a, b, c, d] = [0, 1, 2, 3].map(|salt| move || matrix(rows, cols, salt));
    Some(match workload {
        "mul_64k" | "mul_1m" | "mul_16m" => case!(read; a = a(), b = b() => zip(&a, b.view(), |a, b| a * b)),
        "div_1m" => case!(read; a = a(), b = b() => zip(&a, b.view(), |a, b| a / b)),
        "mul_row" => case!(read; a = a(), b = matrix(1, cols, 1) => zip(&a, b.view(), |a, b| a * b)),
        "div_col" => case!(read; a = a(), b = matrix(rows, 1, 1) => zip(&a, b.view(), |a, b| a / b)),
        "mul_transposed" => case!(read; a = a(), b = matrix(cols, rows, 1) => zip(&a, b.t(), |a, b| a * b)),
        "exp" => case!(read; a = a() => Zip::from(&a).par_map_collect(|x| x.exp())),
        "tanh" => case!(read; a = a() => Zip::from(&a).par_map_collect(|x| x.tanh())),
        "sum_axis1" => case!(read; a = a() => Zip::from(a.rows()).par_map_collect(|row| row.sum())),
        "softmax" => case!(read; a = a() => {
            let mut y = a.clone();
            Zip::from(y.rows_mut()).par_for_each(|mut row| {
                let max = row.fold(f32::NEG_INFINITY, |max, &x| max.max(x));
                row.mapv_inplace(|x| (x - max).exp());
                row /= row.sum();
            });
            y
        }),
        "chain_fused" => case!(read; a = a(), b = b(), c = c(), d = d() => {
            Zip::from(&a).and(&b).and(&c).and(&d).par_map_collect(|a, b, c, d| (a * b + c) / d)
        }),
        "chain" => case!(read; a = a(), b = b(), c = c(), d = d() => {
            let mut y = zip(&a, b.view(), |a, b| a * b);
            Zip::from(&mut y).and(&c).par_for_each(|y, c| *y += c);
            Zip::from(&mut y).and(&d).par_for_each(|y, d| *y /= d);
            y
        }),
        _ => return None,
    })
}
