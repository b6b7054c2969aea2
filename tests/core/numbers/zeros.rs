//! The sign of a zero, which a division turns into that of an infinity.
use super::{Dyn, constant, device, numbers};
use shapewise::prelude::*;

type Plain = Dyn<f32, NoTape>;

fn signs(x: &Plain) -> Vec<bool> {
    numbers(x).into_iter().map(f64::is_sign_negative).collect()
}

#[test]
fn a_compiled_zero_has_the_sign_of_the_eager_one() {
    type Function = fn(Plain) -> Plain;
    let cases: [(&str, Function); 16] = [
        ("sum", |x| x.sum().to_dyn()),
        ("sum of rows", |x| x.sum_over(1)),
        ("sum of columns", |x| x.sum_over(0)),
        ("sum of a formula", |x| (x * 2.0).sum_over(1)),
        ("mean", |x| x.mean_over(1)),
        ("max", |x| x.max_over(1)),
        ("max of columns", |x| x.max_over(0)),
        ("min", |x| (-x).min_over(1)),
        ("product", |x| x.matmul(&(x.t() + 1.0))),
        ("product and relu", |x| (-x.t().matmul(&(&x + 1.0))).relu()),
        ("running sum", |x| x.cumsum_over(1)),
        ("adding zero", |x| x + 0.0),
        ("gradient", |x| grad(&x, |y| (y * &x).sum())),
        ("gradient of a row", |x| grad(&x.sum_over(Keep(0)), |y| (y * &x).sum())),
        ("gradient of two factors", |x| grad((&x, &x), |(a, b)| (a * b).sum()).0),
        ("pads that differ in sign", |x| x.pad(&[[0, 0], [1, 0]], -0.0) - x.pad(&[[0, 0], [1, 0]], 0.0)),
    ];
    let dev = device();
    let mut differing = Vec::new();
    for (case, function) in cases {
        let compiled = compile(function);
        for dims in [[1, 1], [1, 100], [100, 1], [2, 3], [3, 64], [130, 3], [3, 130], [300, 1]] {
            // With `period` 1 all are -0.
            for period in [1, 2, 3] {
                let zeros: Vec<_> =
                    (0..dims[0] * dims[1]).map(|at| if at % period == 0 { -0.0 } else { 0.0 }).collect();
                let x = constant(&dev, &zeros, &dims);
                if signs(&compiled.call(&x)) != signs(&function(x)) {
                    differing.push((case, dims, period));
                }
            }
        }
    }
    assert_eq!(differing, []);
    let inverse = compile(|x: Plain| x.sum().recip());
    assert_eq!(inverse.call(&constant(&dev, &[-0.0; 100], &[100])).item(), f32::INFINITY);
}
