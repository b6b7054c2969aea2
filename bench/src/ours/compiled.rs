//! Plain operators inside `compile`, and `vmap`.
use super::{centered, whole, with_weights};
use crate::case::{Case, Square};
use shapewise::nn::{Linear, Relu};
use shapewise::prelude::*;

type Grid<D> = Tensor<(usize, usize), f32, D>;

pub fn setup<D: Device>(dev: &D, workload: &str, square: Square) -> Option<Case> {
    let of_grid = |function: fn(Grid<D>) -> Grid<D>, x: Tensor<DynShape, f32, D>| {
        let (compiled, x) = (compile(function), x.with_shape());
        Case::new(move || compiled.call(&x), |y| y.to_vec())
    };
    Some(match workload {
        "compiled_gelu" => of_grid(gelu, centered(dev, &[square.rows, square.cols], 0) * 6.0),
        "compiled_stencil" => of_grid(stencil, centered(dev, &[square.rows, square.cols], 0)),
        "compiled_forces" => of_grid(forces, centered(dev, &[1500, 3], 0) * 12.0),
        #[cfg(feature = "numerics")]
        "compiled_kalman" => kalman(dev),
        "per_sample_grads" => per_sample_grads(dev),
        _ => return None,
    })
}

fn gelu<D: Device>(x: Grid<D>) -> Grid<D> {
    &x * 0.5 * (((&x + &x * &x * &x * 0.044715) * 0.7978845608).tanh() + 1.0)
}

fn stencil<D: Device>(u: Grid<D>) -> Grid<D> {
    let (rows, cols) = u.shape();
    let at = |i: usize, j: usize| u.slice((i..rows - 2 + i, j..cols - 2 + j));
    (at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2)) * 4.0 + (at(0, 0) + at(0, 2) + at(2, 0) + at(2, 2)) - at(1, 1) * 20.0
}

fn forces<D: Device>(points: Grid<D>) -> Grid<D> {
    grad(&points, |points| {
        let gaps = points.unsqueeze::<1>() - points.unsqueeze::<0>();
        let distances = (gaps.square().sum_axis::<2>() + 1e-6).sqrt();
        (1.0 - ((distances - 1.2) * -1.5).exp()).square().sum()
    })
}

#[cfg(feature = "numerics")]
fn kalman<D: Device>(dev: &D) -> Case {
    type Matrix<const M: usize, const N: usize, D> = Tensor<Rank2<M, N>, f64, D>;
    type Vector<const N: usize, D> = Tensor<Rank1<N>, f64, D>;
    type System<D> = (Matrix<6, 6, D>, Matrix<6, 6, D>, Matrix<3, 6, D>, Matrix<3, 3, D>);
    let step = compile(|((f, q, h, r), x, p, z): (System<D>, Vector<6, D>, Matrix<6, 6, D>, Vector<3, D>)| {
        let (x, p) = (f.matmul(&x), f.matmul(&p).matmul(&f.t()) + q);
        let shared = h.matmul(&p);
        let gain = shared.t().matmul(&(shared.matmul(&h.t()) + r).inverse());
        (&x + gain.matmul(&(z - h.matmul(&x))), p - gain.matmul(&shared))
    });
    let wide = |dims: &[usize], salt| centered(dev, dims, salt).to_dtype::<f64>();
    let (f, h, x, z) = (
        wide(&[6, 6], 0).with_shape(),
        wide(&[3, 6], 1).with_shape(),
        wide(&[6], 2).with_shape(),
        wide(&[3], 3).with_shape(),
    );
    let (q, r, p) = (dev.eye(Const), dev.eye(Const), dev.eye(Const));
    Case::new(
        move || step.call(((&f, &q, &h, &r), &x, &p, &z)),
        |(x, p)| [x.to_dtype().to_vec(), p.to_dtype().to_vec()].concat(),
    )
}

fn per_sample_grads<D: Device>(dev: &D) -> Case {
    let model = (Linear::new(dev, Const::<784>, Const::<256>), Relu, Linear::new(dev, Const::<256>, Const::<10>));
    let names = model.parameter_names();
    let model = with_weights(dev, model, names.clone());
    let (x, labels) = (centered(dev, &[64, 784], 0).with_shape::<(usize, Const<784>)>(), whole(dev, (64,), 10, 0));
    Case::new(
        move || {
            vmap((&x, &labels), |(x, label)| model.grad(|model| model.forward(x).cross_entropy(&label)).by_name(&model))
        },
        |all| names.iter().flat_map(|name| all.get::<DynShape, f32>(name).unwrap().to_vec()).collect(),
    )
}
