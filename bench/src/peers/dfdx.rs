use crate::case::{Case, numbers};
use dfdx::prelude::*;

fn read<S: Shape>(result: Tensor<S, f32, Cpu>) -> Vec<f32> {
    result.as_vec()
}

pub fn setup(workload: &str, (rows, cols): (usize, usize)) -> Option<Case> {
    let dev = Cpu::default();
    // Its cache saves page faults, and costs a lock, which is most of a tiny op.
    if rows * cols > 1024 {
        dev.enable_cache();
    }
    let dev = &dev;
    let matrix = |rows, cols, salt| dev.tensor_from_vec(numbers(rows * cols, salt), (rows, cols));
    let vector = |len| dev.tensor_from_vec(numbers(len, 1), (len,));
    let [a, b, c, d] = [0, 1, 2, 3].map(|salt| move || matrix(rows, cols, salt));
    Some(match workload {
        "mul_16" | "mul_4k" | "mul_64k" | "mul_1m" | "mul_16m" => {
            case!(read; a = a(), b = b() => a.clone() * b.clone())
        }
        "div_1m" => case!(read; a = a(), b = b() => a.clone() / b.clone()),
        "mul_row" => {
            case!(read; a = a(), b = vector(cols) => a.clone() * b.clone().broadcast_like::<_, Axis<0>>(&(rows, cols)))
        }
        "div_col" => {
            case!(read; a = a(), b = vector(rows) => a.clone() / b.clone().broadcast_like::<_, Axis<1>>(&(rows, cols)))
        }
        "mul_transposed" => {
            case!(read; a = a(), b = matrix(cols, rows, 1) => a.clone() * b.clone().permute::<_, Axes2<1, 0>>())
        }
        "mul_f16" => {
            let read = |result: Tensor<_, half::f16, _>| result.to_dtype::<f32>().as_vec();
            case!(read; a = a().to_dtype::<half::f16>(), b = b().to_dtype::<half::f16>() => a.clone() * b.clone())
        }
        "exp" => case!(read; a = a() => a.clone().exp()),
        "tanh" => case!(read; a = a() => a.clone().tanh()),
        "softmax" => case!(read; a = a() => a.clone().softmax::<Axis<1>>()),
        "sum_axis0" => case!(read; a = a() => a.clone().sum::<_, Axis<0>>()),
        "sum_axis1" => case!(read; a = a() => a.clone().sum::<_, Axis<1>>()),
        "matmul" => case!(read; a = a(), b = matrix(cols, rows, 1) => a.clone().matmul(b.clone())),
        "chain" | "chain_fused" => {
            case!(read; a = a(), b = b(), c = c(), d = d() => (a.clone() * b.clone() + c.clone()) / d.clone())
        }
        "chain_grad" | "chain_grad_16" => {
            let (a, b, c, d) = (a(), b(), c(), d());
            let leaves = [a.clone(), b.clone(), c.clone(), d.clone()];
            // `get` copies, so the gradients stay in their store.
            let run = move || ((a.leaky_trace() * b.clone() + c.clone()) / d.clone()).sum::<Rank0, _>().backward();
            Case::new(run, |gradients| leaves.iter().flat_map(|leaf| gradients.get(leaf).as_vec()).collect())
        }
        _ => return None,
    })
}
