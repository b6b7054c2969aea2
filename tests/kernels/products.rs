//! Matrix products, against three loops.
use crate::draw::{BF16, Draw, F32, F64, Operand, cases, check, with_gradients};
use shapewise::nn::{Linear, QuantizedLinear};
use shapewise::prelude::*;

/// Rows, terms and columns: tiny, skinny either way, blocked, and with sums that are cut into slabs or halves.
fn sizes(draw: &mut Draw) -> [usize; 3] {
    let [rows, terms, cols] = draw.one_of::<[&[usize]; 3]>(&[
        [&[2, 3, 5], &[2, 3, 5], &[2, 3, 5]],
        [&[1, 4, 8], &[32, 64, 256, 700], &[12, 16, 64, 200]],
        [&[12, 64, 200], &[32, 128, 256], &[1, 4, 8]],
        [&[6, 12, 48, 96], &[1, 16, 128], &[16, 34, 48, 64, 130]],
        [&[6, 17], &[1152, 2400], &[16, 19]],
        [&[1, 6], &[8192], &[3, 9]],
        [&[6, 12], &[40], &[1024]],
    ]);
    [rows, terms, cols].map(|edges| draw.near(edges))
}

/// `a b`, and the gradients of `a` and `b`. A `b` of one matrix serves every batch.
fn by_loops(a: &Operand, b: &Operand, incoming: &Operand, [rows, terms, cols]: [usize; 3]) -> Vec<Vec<f64>> {
    let [mut out, mut of_a, mut of_b] = [incoming, a, b].map(|like| vec![0.0; like.values.len()]);
    for (at, gradient) in incoming.values.iter().enumerate() {
        let (row, first) = (at / cols, at / cols / rows * terms * cols % b.values.len() + at % cols);
        for term in 0..terms {
            let (left, right) = (row * terms + term, first + term * cols);
            out[at] += a.values[left] * b.values[right];
            of_a[left] += gradient * b.values[right];
            of_b[right] += gradient * a.values[left];
        }
    }
    vec![out, of_a, of_b]
}

fn matmul<E: Float>(draw: &mut Draw, tolerance: f64) {
    let sizes @ [rows, terms, cols] = sizes(draw);
    let batch = if rows * terms * cols < 50_000 { draw.one_of(&[1, 3, 5]) } else { 1 };
    let batch_of_b = draw.one_of(&[1, batch]);
    let [mut a, mut b, mut incoming] =
        [[batch, rows, terms], [batch_of_b, terms, cols], [batch, rows, cols]].map(|dims| draw.operand::<E>(&dims));
    draw.poison(&mut [&mut a, &mut b, &mut incoming]);
    check(&by_loops(&a, &b, &incoming, sizes), tolerance, |dev| {
        let (a, b) = (a.on::<E, _>(dev), b.on::<E, _>(dev));
        with_gradients(&a.matmul(&b), &incoming, &[&a, &b])
    });
}

#[test]
fn matmul_and_its_gradients() {
    cases(40, |draw| matmul::<f32>(draw, F32));
    cases(12, |draw| matmul::<f64>(draw, F64));
    cases(6, |draw| matmul::<bf16>(draw, 1e-2));
}

/// A layer's operands. Its weight is kept as the right factor, with a column per output.
struct Layer {
    sizes: [usize; 3],
    x: Operand,
    weight: Operand,
    bias: Operand,
    incoming: Operand,
}

impl Layer {
    fn draw<W: Float>(draw: &mut Draw) -> Self {
        let sizes @ [rows, terms, cols] = sizes(draw);
        let [x, incoming] = [terms, cols].map(|cols| draw.operand::<f32>(&[rows, cols]));
        Self { sizes, x, weight: draw.operand::<W>(&[terms, cols]), bias: draw.operand::<W>(&[cols]), incoming }
    }

    fn on<W: Float, D: Device>(&self, dev: &D) -> Linear<usize, usize, W, D> {
        let (weight, bias) = (self.weight.on::<W, _>(dev).detach().t(), self.bias.on::<W, _>(dev).detach());
        Linear { weight: weight.with_shape().into(), bias: Some(bias.with_shape().into()) }
    }

    /// The result, and the gradient of the input.
    fn by_loops(&self) -> Vec<Vec<f64>> {
        let mut all = by_loops(&self.x, &self.weight, &self.incoming, self.sizes);
        all[0].iter_mut().zip(self.bias.values.iter().cycle()).for_each(|(sum, bias)| *sum += bias);
        all[..2].to_vec()
    }
}

fn linear<W: Float>(draw: &mut Draw) {
    let mut layer = Layer::draw::<W>(draw);
    draw.poison(&mut [&mut layer.x, &mut layer.weight, &mut layer.bias]);
    check(&layer.by_loops(), F32, |dev| {
        let x = layer.x.on::<f32, _>(dev);
        with_gradients(&layer.on::<W, _>(dev).forward(&x), &layer.incoming, &[&x])
    });
}

#[test]
fn linear_with_weights_as_they_are_stored() {
    cases(20, linear::<f32>);
    cases(14, linear::<bf16>);
    cases(14, linear::<f16>);
}

#[test]
fn linear_in_a_half_type() {
    cases(10, |draw| {
        let mut layer = Layer::draw::<bf16>(draw);
        [layer.x, layer.incoming] = [&layer.x, &layer.incoming].map(|like| draw.operand::<bf16>(&like.dims));
        check(&layer.by_loops(), BF16, |dev| {
            let x = layer.x.on::<bf16, _>(dev);
            with_gradients(&layer.on::<bf16, _>(dev).forward(&x), &layer.incoming, &[&x])
        });
    });
}

#[test]
fn quantized_linear_is_the_product_with_its_rounded_weights() {
    cases(24, |draw| {
        let mut layer = Layer::draw::<f32>(draw);
        draw.poison(&mut [&mut layer.x]);
        let (dev, [_, terms, cols]) = (Cpu::default(), layer.sizes);
        let small = QuantizedLinear::of(&layer.on::<f32, _>(&dev));
        let (weights, scales) = (small.weight.tensor().to_vec(), small.scale.tensor().to_vec());
        for (at, exact) in layer.weight.values.iter_mut().enumerate() {
            let (term, col) = (at / cols, at % cols);
            let rounded =
                f64::from(weights[col * terms + term]) * f64::from(scales[col * terms.div_ceil(64) + term / 64]);
            assert!((rounded - *exact).abs() <= 1.0001 / 254.0, "{exact} became {rounded}");
            *exact = rounded;
        }
        check(&layer.by_loops(), F32, |dev| {
            let x = layer.x.on::<f32, _>(dev);
            with_gradients(&small.to_device(dev).forward(&x), &layer.incoming, &[&x])
        });
    });
}
