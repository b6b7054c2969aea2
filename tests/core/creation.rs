use shapewise::approx::{assert_abs_diff_eq, assert_relative_ne, assert_ulps_eq, assert_ulps_ne};
use shapewise::prelude::*;

#[test]
fn ranges_have_numpys_lengths_and_exact_ends() {
    let dev = Cpu::default();
    assert_eq!(dev.arange(0.0, 1.0, 0.25).to_vec(), [0.0, 0.25, 0.5, 0.75]);
    assert_eq!(dev.arange(3, 3, 1).len() + dev.arange(3, 0, 1).len() + dev.arange(0, 3, -1).len(), 0);
    assert_eq!(dev.arange(i64::MAX - 3, i64::MAX, 2).to_vec(), [i64::MAX - 3, i64::MAX - 1]);
    assert_eq!(dev.arange(i64::MIN, i64::MAX, i64::MAX).to_vec(), [i64::MIN, -1, i64::MAX - 1]);
    assert_eq!(dev.linspace(-f64::MAX, f64::MAX, 3).to_vec(), [-f64::MAX, 0.0, f64::MAX]);
    assert_eq!([0, 1].map(|count| dev.linspace(2.0, 3.0, count).to_vec()), [vec![], vec![2.0]]);
    assert_eq!(dev.linspace(0.1, 0.7, 1000).select::<0>(999).item(), 0.7);
}

#[test]
fn draws_have_their_distributions_moments() {
    let dev = Cpu::seeded(3);
    let (normal, uniform) =
        (dev.normal_of::<_, f32>((50_000,)), dev.uniform_of::<_, bf16>((50_000,)).to_dtype::<f32>());
    assert_abs_diff_eq!(
        Tensor::stack::<0>(&[normal.mean(), normal.std(0)]),
        dev.tensor_from_vec(vec![0.0, 1.0], (2,)),
        epsilon = 0.02
    );
    assert_abs_diff_eq!(uniform.mean(), dev.tensor(0.5), epsilon = 0.01);
    assert_eq!((uniform.min().item(), uniform.max().item()), (0.0, 255.0 / 256.0));
}

#[test]
fn a_saved_random_state_resumes_the_stream() {
    let (dev, other) = (Cpu::seeded(1), Cpu::seeded(2));
    drop(dev.permutation(9));
    other.set_random_state(dev.random_state());
    assert_eq!(dev.permutation(50), other.permutation(50));
}

#[test]
fn approximate_equality_counts_in_the_elements_own_type() {
    let dev = Cpu::default();
    let steps_above_four = |steps: u16| dev.tensor([f16::from_bits(f16::from_f32(4.0).to_bits() + steps)]);
    assert_ulps_eq!(steps_above_four(0), steps_above_four(2), max_ulps = 2);
    assert_ulps_ne!(steps_above_four(0), steps_above_four(3), max_ulps = 2);
    assert_relative_ne!(dev.ones_of::<_, f32>((2, 1)), dev.ones_of::<_, f32>((1, 2)));
    assert_ulps_ne!(dev.tensor(f32::NAN), dev.tensor(f32::NAN));
}
