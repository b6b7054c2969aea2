//! Functions that are generic over shape, element type, device and tape, with only the bounds that they are about.
use shapewise::nn::{Embedding, Linear};
use shapewise::prelude::*;
use shapewise::testing::assert_close;

fn huber<S: Shape, E: Float, D: Device, T: Tape>(
    x: &Tensor<S, E, D, T>,
    target: &Tensor<S, E, D>,
) -> Tensor<Rank0, E, D, T> {
    let gap = (target - x).abs();
    gap.less(1).choose(0.5 * gap.square(), &gap - 0.5).mean()
}

fn fused_huber<S: Shape, E: Float, D: Device, T: Tape>(
    x: &Tensor<S, E, D, T>,
    target: &Tensor<S, E, D>,
) -> Tensor<Rank0, E, D, T> {
    fuse((x, target), |(x, target)| {
        (x - target).abs().less(1).choose((x - target).square() / 2, (x - target).abs() - 0.5)
    })
    .mean()
}

fn standardized<S: Axis<-1>, E: Float, D: Device, T: Tape>(x: &Tensor<S, E, D, T>) -> Tensor<S, E, D, T> {
    let mut wide = x.to_dtype::<f64>();
    wide -= wide.mean_keep::<-1>();
    (&wide / wide.std_keep::<-1>(0).clamp_min(1e-12)).to_dtype()
}

fn descended<S: Shape, E: Float, D: Device>(target: &Tensor<S, E, D>, steps: usize) -> Tensor<S, E, D> {
    (0..steps).fold(target.zeros_like(), |x, _| &x - grad(&x, |x| huber(&x, target)) * x.len())
}

fn surprise<S: Axis<-1>, E: Float, D: Device, T: Tape>(logits: &Tensor<S, E, D, T>) -> Tensor<Rank0, E, D, T> {
    logits.cross_entropy(&logits.argmax_axis::<-1>())
}

/// The tape is only a type here, so its value has to come from that.
fn scores<N: Dim, W: Dim, E: Float, D: Device, T: Tape>(
    table: &Embedding<usize, W, E, D>,
    head: &Linear<W, One, E, D>,
    tokens: &Tensor<(N,), i64, D>,
) -> Tensor<(N,), E, D, T> {
    head.forward(table.lookup(tokens, T::default())).squeeze::<1>()
}

fn check<E: Float>() {
    let dev = Cpu::default();
    let target = dev.tensor([[0.5, -3.0], [0.0, 2.0]]).to_dtype::<E>();
    let x = target.zeros_like().traced();
    for loss in [huber(&x, &target), fused_huber(&x, &target)] {
        assert_eq!(loss.to_dtype::<f64>().item(), 4.125 / 4.0);
        assert_eq!(loss.backward().get(&x).to_dtype::<f64>().array(), [[-0.125, 0.25], [0.0, -0.25]]);
    }
    assert_eq!(huber(&target.to_dyn(), &target.to_dyn()).to_dtype::<f64>().item(), 0.0);
    assert_eq!(standardized(&target).to_dtype::<f64>().array(), [[1.0, -1.0], [-1.0, 1.0]]);
    assert_eq!(descended(&target, 3), target);
    assert_close!(surprise(&x).detach(), dev.tensor(std::f64::consts::LN_2).to_dtype::<E>());

    let model = (Embedding::<_, _, E>::typed(&dev, 3, Const::<4>), Linear::typed(&dev, Const, One));
    let traced: Tensor<_, _, _, Traced> = scores(&model.0, &model.1, &dev.tensor([2, 0]));
    let gradients = model.grad(|(words, head)| scores::<_, _, _, _, Traced>(words, head, &dev.tensor([2, 0])).sum());
    let bias = model.1.bias.as_ref().unwrap().gradient(&gradients).unwrap();
    assert_eq!(bias.to_dtype::<f64>().array(), [2.0]);
    assert_eq!(traced.detach(), scores::<_, _, _, _, NoTape>(&model.0, &model.1, &dev.tensor([2, 0])));
}

#[test]
fn one_text_serves_every_float_type_shape_and_tape() {
    check::<f16>();
    check::<bf16>();
    check::<f32>();
    check::<f64>();
}
