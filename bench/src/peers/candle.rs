use crate::case::{Case, numbers};
use candle_core::{DType, Device, Result, Tensor, Var};

fn elements(x: &Tensor) -> Vec<f32> {
    x.to_dtype(DType::F32).and_then(|x| x.flatten_all()?.to_vec1()).unwrap()
}

fn read(result: Result<Tensor>) -> Vec<f32> {
    elements(&result.unwrap())
}

fn chain([a, b, c, d]: [&Tensor; 4]) -> Result<Tensor> {
    a.mul(b)?.add(c)?.div(d)
}

pub fn setup(workload: &str, (rows, cols): (usize, usize)) -> Option<Case> {
    let matrix = |rows, cols, salt| Tensor::from_vec(numbers(rows * cols, salt), (rows, cols), &Device::Cpu).unwrap();
    let inputs = [0, 1, 2, 3].map(|salt| move || matrix(rows, cols, salt));
    let [a, b, ..] = inputs;
    let half = |x: Tensor| x.to_dtype(DType::F16).unwrap();
    Some(match workload {
        "mul_16" | "mul_4k" | "mul_64k" | "mul_1m" | "mul_16m" => case!(read; a = a(), b = b() => &a * &b),
        "div_1m" => case!(read; a = a(), b = b() => &a / &b),
        "mul_row" => case!(read; a = a(), b = matrix(1, cols, 1) => a.broadcast_mul(&b)),
        "div_col" => case!(read; a = a(), b = matrix(rows, 1, 1) => a.broadcast_div(&b)),
        "mul_transposed" => case!(read; a = a(), b = matrix(cols, rows, 1) => &a * b.t().unwrap()),
        "mul_f16" => case!(read; a = half(a()), b = half(b()) => &a * &b),
        "exp" => case!(read; a = a() => a.exp()),
        "tanh" => case!(read; a = a() => a.tanh()),
        "softmax" => case!(read; a = a() => candle_nn::ops::softmax_last_dim(&a)),
        "sum_axis0" => case!(read; a = a() => a.sum(0)),
        "sum_axis1" => case!(read; a = a() => a.sum(1)),
        "matmul" => case!(read; a = a(), b = matrix(cols, rows, 1) => a.matmul(&b)),
        "chain" | "chain_fused" => case!(read; all = inputs.map(|input| input()) => chain(all.each_ref())),
        "chain_grad" | "chain_grad_16" => {
            let leaves = inputs.map(|input| Var::from_tensor(&input()).unwrap());
            let run = move || {
                let leaves = leaves.each_ref().map(Var::as_tensor);
                let mut gradients = chain(leaves).and_then(|y| y.sum_all()?.backward()).unwrap();
                leaves.map(|leaf| gradients.remove(leaf).unwrap())
            };
            Case::new(run, |all| all.iter().flat_map(elements).collect())
        }
        "gelu" => case!(read; a = a().affine(8.0, -8.0).unwrap() => a.gelu_erf()),
        "linear_1" | "linear_4" | "linear_16" | "linear_200" => {
            let centered = |rows, cols, salt, scale: f64| matrix(rows, cols, salt).affine(scale, -scale).unwrap();
            let layer =
                candle_nn::Linear::new(centered(4096, 1024, 1, 0.125), centered(1, 4096, 2, 0.125).squeeze(0).ok());
            case!(read; x = centered(workload["linear_".len()..].parse().ok()?, 1024, 0, 1.0) => x.apply(&layer))
        }
        _ => return None,
    })
}
