//! Newton's method with exact Hessians: a logistic regression that tells a handwritten 3 from an 8.
//! `data/README.md` credits the digits.
use shapewise::io::NamedTensors;
use shapewise::prelude::*;
use std::io::Cursor;

/// 64 pixels and a constant.
const N: usize = 65;

fn main() -> Result<(), Error> {
    let dev = Cpu::default();
    let file = NamedTensors::read_npz(&dev, Cursor::new(include_bytes!("data/digits.npz")))?;
    let images: Tensor<(usize, Const<8>, Const<8>), f64> = file.get_converted("images")?;
    let labels: Tensor<(usize,), u8> = file.get("labels")?;

    let rows: Vec<i64> =
        (0..).zip(labels.to_vec()).filter(|(_, label)| [3, 8].contains(label)).map(|(row, _)| row).collect();
    let rows = dev.tensor_from_slice(&rows, (rows.len(),));
    let pixels = images.index_select::<0, _>(&rows).reshape_to((rows.len(), Const::<64>)) / 16;
    let features: Tensor<(usize, Const<N>), f64> = pixels.pad(&[[0, 0], [0, 1]], 1.0).with_shape();
    let is_eight = labels.index_select::<0, _>(&rows).equal(8).to_dtype::<f64>();

    // The two classes can be told apart perfectly, so without the penalty the weights would grow for ever.
    let loss = |w: Tensor<Rank1<N>, f64, Cpu, Traced>| {
        features.matmul(&w).bce_with_logits(&is_eight) + 1e-3 * w.square().sum()
    };

    let mut w: Tensor<Rank1<N>, f64> = dev.zeros();
    for step in 0..20 {
        let (value, gradient) = value_and_grad(&w, loss);
        println!("step {step}: loss {value:.6}, gradient norm {:.3e}", gradient.norm().item());
        if gradient.norm().item() < 1e-12 {
            break;
        }
        w -= solve(&hessian(&w, loss), &gradient);
    }
    let right = features.matmul(&w).greater(0).equal(is_eight.greater(0)).sum();
    println!("{right} of {} images are on the right side", rows.len());
    Ok(())
}

/// Solves `a x = b` for a positive definite `a`, by conjugate gradients.
fn solve(a: &Tensor<Rank2<N, N>, f64>, b: &Tensor<Rank1<N>, f64>) -> Tensor<Rank1<N>, f64> {
    let (mut x, mut residual, mut direction) = (b.zeros_like(), b.clone(), b.clone());
    while residual.norm().item() > 1e-12 * b.norm().item() {
        let (image, before) = (a.matmul(&direction), residual.dot(&residual));
        let length = &before / direction.dot(&image);
        x += &direction * &length;
        residual -= image * length;
        direction = &residual + direction * residual.dot(&residual) / before;
    }
    x
}
