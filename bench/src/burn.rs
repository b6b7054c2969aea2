//! The dense workloads in burn, on its CPU backend `flex`. It has a build of its own, since that is slow.
use crate::case::{Case, Square, numbers};
use burn_tensor::{Device, FloatDType, Tensor, TensorData, activation};

fn read(result: Tensor<2>) -> Vec<f32> {
    result.try_into_vec_as().unwrap()
}

fn chain([a, b, c, d]: [Tensor<2>; 4]) -> Tensor<2> {
    (a * b + c) / d
}

pub fn setup(workload: &str, square: Square) -> Option<Case> {
    let (rows, cols) = square.of(workload);
    let device = &if workload.starts_with("chain_grad") { Device::flex().autodiff() } else { Device::flex() };
    let matrix =
        |rows, cols, salt| Tensor::<2>::from_data(TensorData::new(numbers(rows * cols, salt), [rows, cols]), device);
    let inputs = [0, 1, 2, 3].map(|salt| move || matrix(rows, cols, salt));
    let [a, b, ..] = inputs;
    // burn takes its operands by value, and a clone shares their storage.
    let unary = |a: Tensor<2>, op: fn(Tensor<2>) -> Tensor<2>| Case::new(move || op(a.clone()), read);
    let binary =
        |a: Tensor<2>, b: Tensor<2>, op: fn(_, _) -> Tensor<2>| Case::new(move || op(a.clone(), b.clone()), read);
    Some(match workload {
        "mul_16" | "mul_4k" | "mul_64k" | "mul_1m" | "mul_16m" => binary(a(), b(), Tensor::mul),
        "div_1m" => binary(a(), b(), Tensor::div),
        "mul_row" => binary(a(), matrix(1, cols, 1), Tensor::mul),
        "div_col" => binary(a(), matrix(rows, 1, 1), Tensor::div),
        "mul_transposed" => binary(a(), matrix(cols, rows, 1).transpose(), Tensor::mul),
        "mul_f16" => binary(a().cast(FloatDType::F16), b().cast(FloatDType::F16), Tensor::mul),
        "exp" => unary(a(), |a| a.exp()),
        "tanh" => unary(a(), |a| a.tanh()),
        "softmax" => unary(a(), |a| activation::softmax(a, 1)),
        "sum_axis0" => unary(a(), |a| a.sum_dim(0)),
        "sum_axis1" => unary(a(), |a| a.sum_dim(1)),
        "matmul" => binary(a(), matrix(cols, rows, 1), Tensor::matmul),
        "chain" | "chain_fused" => {
            let all = inputs.map(|input| input());
            Case::new(move || chain(all.clone()), read)
        }
        "chain_grad" | "chain_grad_16" => {
            let leaves = inputs.map(|input| input().require_grad());
            let run = move || {
                let mut gradients = chain(leaves.clone()).sum().backward();
                leaves.each_ref().map(|leaf| leaf.grad_remove(&mut gradients).unwrap())
            };
            Case::new(run, |all| all.into_iter().flat_map(read).collect())
        }
        _ => return None,
    })
}
