//! Random formulas, fused and op by op; and kernel ops of a user's own.
use crate::{Dyn, assert_near, assert_refused, seeded};
use proptest::collection::vec;
use proptest::prelude::*;
use shapewise::prelude::*;
use shapewise::testing::gradcheck;

const OPS: usize = 20;

/// One text for both kinds of value. Each op keeps its result small and in its domain.
macro_rules! evaluate {
    ($inputs:expr, $steps:expr) => {{
        let mut values = Vec::from($inputs);
        for &(op, a, b) in $steps {
            let [a, b] = [a, b].map(|i: usize| values[i % values.len()].clone());
            let bounded = || b.clone().tanh();
            values.push(match op {
                0 => a + bounded(),
                1 => 0.5 - a,
                2 => a * bounded(),
                3 => a / (b.square() + 1.0),
                4 => (a.abs() + 0.5).pow(bounded()),
                5 => a.maximum(bounded()),
                6 => a.minimum(0.3),
                7 => a.greater(0.1).choose(bounded(), -a),
                8 => a.sin().exp(),
                9 => a.cos().expm1(),
                10 => (a.square() + 0.1).ln(),
                11 => a.softplus().ln_1p(),
                12 => (a.sigmoid() + 0.1).rsqrt(),
                13 => a.erf(),
                14 => a.gelu() - b.gelu_tanh(),
                15 => a.silu(),
                16 => a.relu() + b.leaky_relu(0.2),
                17 => a.clamp(-0.5, 0.7),
                18 => (a.square() + 1.0).sqrt().recip(),
                _ => pow(2.0, bounded()) * a.sign(),
            });
        }
        values.into_iter().rev().reduce(|sum, value| sum + value).unwrap()
    }};
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    #[allow(clippy::clone_on_copy, reason = "the same text runs on tensors")]
    fn fused_and_unfused_agree(steps in vec((0..OPS, 0..99usize, 0..99usize), 1..12), seed: u64) {
        let dev = Cpu::seeded(seed);
        let [a, b, c] = [&[5, 19][..], &[19], &[5, 1]].map(|dims| dev.normal_of::<_, f64>(DynShape::new(dims)).traced());
        let fused = fuse((&a, &b, &c), |(a, b, c)| evaluate!([a, b, c], &steps));
        let plain: Dyn<f64, Traced> = evaluate!([a.clone(), b.clone(), c.clone()], &steps);
        assert_near(&fused.to_vec(), &plain.to_vec(), 1e-13);
        let cotangent = dev.normal_of(fused.shape());
        let (fused, plain) = (fused.backward_with(&cotangent), plain.backward_with(&cotangent));
        [a, b, c].iter().for_each(|x| assert_near(&fused.get(x).to_vec(), &plain.get(x).to_vec(), 1e-11));
    }
}

#[test]
fn eight_inputs_of_mixed_types_and_tapes_fuse() {
    let dev = Cpu::default();
    let (x, half, mask) =
        (dev.tensor([1.0f32, 2.0]).traced(), dev.tensor(f16::ONE).traced(), dev.tensor([true, false]));
    let (int, byte, wide) = (dev.tensor([[3i32], [4]]), dev.tensor(2u8), dev.tensor(0.5f64));
    let y: Tensor<Rank2<2, 2>, f64, Cpu, Traced> =
        fuse((&mask, &x, &half, &int, &byte, &wide, &mask, &x), |(m, x, h, i, b, w, n, z)| {
            (m & n).choose(x * h, i * b) + w * z
        });
    assert_eq!(y.array(), [[1.5, 7.0], [1.5, 9.0]]);
    let gradients = y.sum().backward();
    assert_eq!((gradients.get(&x).array(), gradients.get(&half).item()), ([3.0, 1.0], f16::from_f32(2.0)));
    assert_eq!(fuse(&mask, |mask| (!mask).choose(1, 0)).array(), [0.0f32, 1.0]);
}

#[test]
fn formulas_that_compute_nothing_still_broadcast() {
    let dev = Cpu::default();
    let (a, b) = (dev.tensor([1.0, 2.0]).traced(), dev.tensor([[0.0], [0.0]]).traced());
    let first = fuse((&a, &b), |(a, _)| a);
    let gradients = first.sum().backward();
    assert_eq!(
        (first.array(), gradients.get(&a).array(), gradients.get(&b).array()),
        ([[1.0, 2.0]; 2], [2.0; 2], [[0.0]; 2])
    );
    assert_eq!(fuse(&a, |a| a.constant(7)).array(), [7.0; 2]);
}

#[test]
fn a_formula_of_many_steps_has_its_gradient() {
    let x = Cpu::default().full_of((1000,), 0.3f64).traced();
    let (value, slope) = (0..200).fold((0.3f64, 1.0), |(value, slope), _| (value.sin(), slope * value.cos()));
    let y = fuse(&x, |x| (0..200).fold(x, |x, _| x.sin()));
    assert_near(&[y.max().item(), y.sum().backward().get(&x).min().item()], &[value, slope], 1e-13);
}

/// `sinh` or `cosh`. Each states the other as its derivative.
struct Hyperbolic {
    sign: f64,
}

impl UnaryOp for Hyperbolic {
    const NAME: &str = "hyperbolic";
    fn formula<'g>(&self, x: Var<'g>) -> Var<'g> {
        (x.exp() + (-x).exp() * self.sign) / 2
    }
    fn derivative<'g>(&self, x: Var<'g>, _: Var<'g>) -> Var<'g> {
        x.apply(Self { sign: -self.sign })
    }
}

/// `e^2x` times a factor. Each states a new op as its derivative.
struct Endless(f64);

impl UnaryOp for Endless {
    const NAME: &str = "endless";
    fn formula<'g>(&self, x: Var<'g>) -> Var<'g> {
        (x * 2).exp() * self.0
    }
    fn derivative<'g>(&self, x: Var<'g>, _: Var<'g>) -> Var<'g> {
        x.apply(Self(self.0 * 2.0))
    }
}

fn derivative(op: impl UnaryOp, order: usize) -> Result<f64, Error> {
    let x = Cpu::default().tensor(0.0).traced();
    (0..order).try_fold(x.apply(op), |y, _| y.try_backward_traced()?.try_get(&x)).map(|y| y.item())
}

#[test]
fn a_users_op_has_derivatives_of_any_order_or_an_error() {
    assert_eq!([1, 2, 11].map(|order| derivative(Hyperbolic { sign: -1.0 }, order).unwrap()), [1.0, 0.0, 1.0]);
    assert_eq!(derivative(Endless(1.0), 8).unwrap(), 256.0);
    assert_refused(derivative(Endless(1.0), 9), &["endless", "no derivative"]);
    gradcheck(&Cpu::default().tensor([-1.0, 0.3]), |x| x.apply(Hyperbolic { sign: 1.0 })).unwrap();
}
