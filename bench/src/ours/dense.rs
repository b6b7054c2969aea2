use crate::case::{Case, Square, numbers};
use shapewise::prelude::*;

pub fn setup<D: Device>(dev: &D, workload: &str, square: Square) -> Option<Case> {
    let (rows, cols) = square.of(workload);
    let matrix = |rows, cols, salt| dev.tensor_from_vec(numbers(rows * cols, salt), (rows, cols));
    let [a, b, c, d] = [0, 1, 2, 3].map(|salt| move || matrix(rows, cols, salt));
    macro_rules! case {
        ($($x:ident = $input:expr),* => $result:expr) => {{
            $(let $x = $input;)*
            Case::new(move || $result, |result| result.to_dtype::<f32>().to_vec())
        }};
    }
    macro_rules! gradients {
        (|$($x:ident),*| $chain:expr) => {{
            $(let $x = $x().traced();)*
            let run = move || {
                let gradients = $chain.sum().backward();
                [$(gradients.get(&$x)),*]
            };
            Case::new(run, |all| all.iter().flat_map(|gradient| gradient.to_vec()).collect())
        }};
    }
    Some(match workload {
        "mul_16" | "mul_4k" | "mul_64k" | "mul_1m" | "mul_16m" => case!(a = a(), b = b() => &a * &b),
        "div_1m" => case!(a = a(), b = b() => &a / &b),
        "mul_row" => case!(a = a(), b = dev.tensor_from_vec(numbers(cols, 1), (cols,)) => &a * &b),
        "div_col" => case!(a = a(), b = matrix(rows, 1, 1) => &a / &b),
        "mul_transposed" => case!(a = a(), b = matrix(cols, rows, 1) => &a * b.t()),
        "mul_f16" => case!(a = a().to_dtype::<f16>(), b = b().to_dtype::<f16>() => &a * &b),
        "exp" => case!(a = a() => a.exp()),
        "tanh" => case!(a = a() => a.tanh()),
        "softmax" => case!(a = a() => a.softmax::<1>()),
        "sum_axis0" => case!(a = a() => a.sum_axis::<0>()),
        "sum_axis1" => case!(a = a() => a.sum_axis::<1>()),
        "matmul" => case!(a = a(), b = matrix(cols, rows, 1) => a.matmul(&b)),
        "chain" => case!(a = a(), b = b(), c = c(), d = d() => (&a * &b + &c) / &d),
        "chain_fused" => {
            case!(a = a(), b = b(), c = c(), d = d() => fuse((&a, &b, &c, &d), |(a, b, c, d)| (a * b + c) / d))
        }
        "chain_grad" => gradients!(|a, b, c, d| fuse((&a, &b, &c, &d), |(a, b, c, d)| (a * b + c) / d)),
        "chain_grad_16" => gradients!(|a, b, c, d| ((&a * &b + &c) / &d)),
        _ => return None,
    })
}
