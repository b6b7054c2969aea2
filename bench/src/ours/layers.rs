//! Single layers. `python/layers.py` has the same inputs.
use super::{centered, with_weights};
use crate::case::{Case, Square};
use shapewise::nn::{AttentionOptions, Conv, Linear};
use shapewise::ops::{Direction, Order};
use shapewise::prelude::*;

pub fn setup<D: Device>(dev: &D, workload: &str, square: Square) -> Option<Case> {
    macro_rules! case {
        ($($x:pat = $input:expr),* => $result:expr) => {{
            $(let $x = $input;)*
            Case::new(move || $result, |result| result.to_dtype::<f32>().to_vec())
        }};
    }
    macro_rules! gradients {
        ($inputs:expr, $seed:expr, |$all:pat_param| $result:expr) => {{
            let (inputs, seed) = ($inputs.map(|input| input.traced()), $seed);
            let run = move || {
                let $all = &inputs;
                let gradients = $result.backward_with(&seed);
                inputs.each_ref().map(|input| gradients.get(input))
            };
            Case::new(run, |all| all.iter().flat_map(|gradient| gradient.to_vec()).collect())
        }};
    }
    let filled = |dims: &[usize], salt| centered(dev, dims, salt);
    let names = || vec!["weight".into(), "bias".into()];
    let conv = |[channels, side, outputs, kernel, stride, groups]: [usize; 6]| {
        let window = Window::new((kernel, kernel), (stride, stride)).padding((kernel / 2, kernel / 2)).groups(groups);
        let layer = with_weights(dev, Conv::new(dev, channels, outputs, window), names());
        case!(x = filled(&[1, channels, side, side], 0) => layer.forward(&x))
    };
    let heads = || [0, 1, 2].map(|salt| filled(&[1, 8, 1536, 64], salt));
    let normed = || [filled(&[4096, 512], 0), filled(&[512], 1), filled(&[512], 2)];
    let a_square = || filled(&[square.rows, square.cols], 0);
    Some(match workload {
        "linear_bf16" => {
            let layer = with_weights(dev, Linear::<_, _, bf16, D>::typed(dev, 768, 32000), names());
            case!(x = filled(&[1, 768], 0).to_dtype::<bf16>() => layer.forward(&x))
        }
        _ if let Some(rows) = workload.strip_prefix("linear_") => {
            let layer = with_weights(dev, Linear::new(dev, 1024, 4096), names());
            case!(x = filled(&[rows.parse().ok()?, 1024], 0) => layer.forward(&x))
        }
        "matmul_f64" => case!([a, b] = [0, 1].map(|salt| filled(&[768, 768], salt).to_dtype::<f64>()) => a.matmul(&b)),
        "matmul_tiny" => case!([a, b] = [0, 1].map(|salt| filled(&[20_000, 3, 3], salt)) => a.matmul(&b)),
        "conv_3x3" => conv([128, 28, 128, 3, 1, 1]),
        "conv_3x3_deep" => conv([256, 14, 512, 3, 2, 1]),
        "conv_1x1" => conv([512, 28, 128, 1, 1, 1]),
        "conv_depthwise" => conv([96, 112, 96, 3, 1, 96]),
        "attention" => case!([q, k, v] = heads() => q.attention(&k, &v, &AttentionOptions::causal())),
        "attention_grad" => gradients!(heads(), filled(&[1, 8, 1536, 64], 3), |[q, k, v]| q.attention(
            k,
            v,
            &AttentionOptions::causal()
        )),
        "layer_norm" => case!([x, weight, bias] = normed() => x.layer_norm_affine(&weight, &bias, 1e-5)),
        "layer_norm_grad" => {
            gradients!(normed(), filled(&[4096, 512], 3), |[x, weight, bias]| x.layer_norm_affine(weight, bias, 1e-5))
        }
        "lstm_step" => {
            let weight = |dims: &[usize], salt| filled(dims, salt) * 0.125;
            let ([w_ih, w_hh], [b_ih, b_hh]) =
                ([1, 2].map(|salt| weight(&[1024, 256], salt)), [3, 4].map(|salt| weight(&[1024], salt)));
            let zeros = dev.zeros_of::<_, f32>((32, 256)).to_dyn().with_tape::<Traced>();
            gradients!(
                [filled(&[32, 100, 256], 0), w_ih, w_hh, b_ih, b_hh],
                filled(&[32, 100, 256], 3),
                |[x, w_ih, w_hh, b_ih, b_hh]| {
                    x.lstm(
                        (&zeros, &zeros),
                        (w_ih, w_hh),
                        Some((&b_ih.with_shape(), &b_hh.with_shape())),
                        Direction::Forward,
                    )
                    .0
                }
            )
        }
        "gelu" => case!(x = a_square() * 8.0 => x.gelu()),
        "var_axis1" => case!(x = a_square() => x.var_axis::<1>(1)),
        "cumsum_axis1" => case!(x = a_square() => x.cumsum::<1>()),
        "sort" => case!(x = a_square() => x.sort(At::<1>, Order::Ascending)),
        "topk" => case!(x = filled(&[64, 50_000], 0) => x.topk(At::<1>, 50, Order::Descending).0),
        "einsum_attention" => {
            case!([q, k, v] = [0, 1, 2].map(|salt| filled(&[4, 8, 256, 64], salt).with_shape::<Rank4<4, 8, 256, 64>>()) => {
                einsum!("bhqk,bhkd->bhqd", einsum!("bhqd,bhkd->bhqk", q, k), v)
            })
        }
        "matmul_attention" => {
            case!([q, k, v] = [0, 1, 2].map(|salt| filled(&[4, 8, 256, 64], salt)) => q.matmul(&k.t()).matmul(&v))
        }
        _ => return None,
    })
}
