//! Normalization against its formula in plain ops, and running sums against a loop.
use crate::draw::{BF16, Draw, Dyn, F32, F64, cases, check, with_gradients};
use shapewise::nn::BatchNorm;
use shapewise::prelude::*;

const EPS: f64 = 1e-2;

fn mean(x: &Dyn<f64>, axes: &[isize]) -> Dyn<f64> {
    let kept: Vec<_> = (0..).zip(x.dims()).map(|(axis, &size)| if axes.contains(&axis) { 1 } else { size }).collect();
    x.mean_over(axes).reshape_to(DynShape::new(&kept))
}

fn standardized(x: &Dyn<f64>, axes: &[isize]) -> Dyn<f64> {
    let gaps = x - mean(x, axes);
    &gaps / (mean(&gaps.square(), axes) + EPS).sqrt()
}

fn rows<E: Float>(draw: &mut Draw, tolerance: f64) {
    let dims = [draw.near(&[2, 9, 40]), draw.near(&[3, 8, 16, 48, 512, 1024])];
    let [mut x, incoming] = [(); 2].map(|()| draw.operand::<E>(&dims));
    let [mut weight, bias] = [(); 2].map(|()| draw.operand::<E>(&dims[1..]));
    draw.poison(&mut [&mut x, &mut weight]);
    // Which of a gradient's terms meet an infinity first is a matter of their order.
    let compared = if x.values.iter().chain(&weight.values).any(|value| value.is_infinite()) { 1 } else { 4 };
    for is_rms in [false, true] {
        let [a, w, b] = [&x, &weight, &bias].map(|operand| operand.on::<f64, _>(&Cpu::default()));
        let want =
            if is_rms { &a / (mean(&a.square(), &[1]) + EPS).sqrt() * &w } else { standardized(&a, &[1]) * &w + &b };
        check(&with_gradients(&want, &incoming, &[&a, &w, &b])[..compared], tolerance, |dev| {
            let [a, w, b] = [&x, &weight, &bias].map(|operand| operand.on::<E, _>(dev));
            let result = if is_rms { a.rms_norm_affine(&w, EPS) } else { a.layer_norm_affine(&w, &b, EPS) };
            with_gradients(&result, &incoming, &[&a, &w, &b])[..compared].to_vec()
        });
    }
}

#[test]
fn of_rows() {
    cases(24, |draw| rows::<f32>(draw, F32));
    cases(8, |draw| rows::<f64>(draw, F64));
    cases(6, |draw| rows::<bf16>(draw, BF16));
}

#[test]
fn of_a_batch() {
    cases(20, |draw| {
        let mut dims = [draw.near(&[3, 6]), draw.near(&[2, 9]), draw.near(&[1, 4, 7]), draw.near(&[2, 16, 33])];
        if draw.one_in(5) {
            // Channels so large that they are cut into parts.
            dims = [draw.near(&[6]), 2, draw.near(&[60]), 60];
        }
        let [x, incoming] = [(); 2].map(|()| draw.operand::<f32>(&dims));
        let wide = x.on::<f64, _>(&Cpu::default());
        check(&with_gradients(&standardized(&wide, &[0, 2, 3]), &incoming, &[&wide]), F32, |dev| {
            let (x, mut layer) = (x.on::<f32, _>(dev), BatchNorm::new(dev, dims[1]));
            layer.eps = EPS;
            with_gradients(&layer.forward(&x), &incoming, &[&x])
        });
    });
}

#[test]
fn running_sums_along_rows() {
    cases(24, |draw| {
        let dims = [draw.near(&[1, 8, 16, 40]), draw.near(&[1, 8, 256, 1030])];
        let mut x = draw.operand::<f32>(&dims);
        draw.poison(&mut [&mut x]);
        let add = |sum: &mut f64, term: &f64| {
            *sum += term;
            Some(*sum)
        };
        let want = x.values.chunks(dims[1]).flat_map(|row| row.iter().scan(0.0, add)).collect();
        check(&[want], 1e-7, |dev| vec![x.on::<f32, _>(dev).cumsum::<1>().to_dtype().to_vec()]);
    });
}
