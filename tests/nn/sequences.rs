//! Recurrent layers and rotary embeddings: higher derivatives, other types, and bad input.
use crate::assert_refused;
use shapewise::nn::{Gru, Lstm, RecurrentOptions, Rotary};
use shapewise::ops::Direction;
use shapewise::prelude::*;
use shapewise::testing::{assert_close, gradcheck};

#[test]
fn the_kernels_have_second_derivatives() {
    let dev = Cpu::default();
    let (x, state) = (dev.normal::<Rank2<4, 1>, f64>(), dev.normal::<Rank1<2>, f64>());
    let (w_ih, w_hh) = (dev.normal::<Rank2<8, 1>, f64>(), dev.normal::<Rank2<8, 2>, f64>());
    gradcheck((&x, &state, &w_hh), |(x, state, w_hh)| {
        let (outputs, (h, c)) = x.lstm((&state, &state), (&w_ih.with_tape(), &w_hh), None, Direction::Reverse);
        outputs * h + c
    })
    .unwrap();
    let w_ih = w_ih.slice((..6, ..));
    gradcheck((&x, &state, &w_hh.slice((..6, ..))), |(x, state, w_hh)| {
        x.gru(&state, (&w_ih.with_tape(), &w_hh), None, Direction::Forward).0
    })
    .unwrap();
}

#[test]
fn a_state_carries_a_sequence_and_its_gradient_on() {
    let dev = Cpu::default();
    let lstm =
        Lstm::<_, _, _, f64>::try_typed(&dev, Const::<2>, Const::<3>, RecurrentOptions::default().layers(2)).unwrap();
    let x = dev.normal::<Rank3<2, 7, 2>, f64>();
    let whole = lstm.grad(|lstm| lstm.forward(&x).select::<1>(6).sum());
    let in_parts = lstm.grad(|lstm| {
        let (_, state) = lstm.run(&x.slice((.., ..5, ..)), None);
        let (nothing, state) = lstm.run(&x.slice((.., 5..5, ..)), Some(&state));
        assert_eq!(nothing.dims(), [2, 0, 3]);
        lstm.run(&x.slice((.., 5.., ..)), Some(&state)).0.select::<1>(1).sum()
    });
    for weights in lstm.weights() {
        assert_close!(weights.weight_hh.gradient(&in_parts).unwrap(), weights.weight_hh.gradient(&whole).unwrap());
    }
}

#[test]
fn a_half_precision_input_leaves_the_weights_wide() {
    let dev = Cpu::default();
    let (gru, x) = (Gru::new(&dev, 2, 3), dev.normal::<Rank2<6, 2>, bf16>());
    assert_eq!(gru.forward(&x), gru.forward(x.to_dtype::<f32>()).to_dtype::<bf16>());
    assert!(
        gru.weights()[0].weight_ih.gradient(&gru.grad(|gru| gru.forward(&x).sum())).unwrap().abs().max().item() > 0f32
    );
}

#[test]
fn each_sequence_can_have_positions_of_its_own() {
    let dev = Cpu::default();
    let x = dev.normal::<Rank3<2, 1, 4>, f64>();
    let both = x.rope(&Rotary::from_angles(&dev.tensor([[[3.0, 0.3]], [[7.0, 0.7]]])));
    for (row, position) in [(0, 3), (1, 7)] {
        assert_close!(both.select::<0>(row), Rotary::new(&dev, position..99, 4, 100.0).forward(x.select::<0>(row)));
    }
}

#[test]
fn what_does_not_fit_is_named() {
    let dev = Cpu::default();
    let (gru, x) = (Gru::new(&dev, 2, 3), dev.zeros_of::<_, f32>((4, 5, 2)));
    assert_refused(gru.try_forward(x.t()), &["Gru", "[4, 2, 5]", "[9, 2]"]);
    assert_refused(gru.try_run(&x, Some(&dev.zeros_of((2, 4, 3)))), &["[2, 4, 3]", "must be [1, 4, 3]"]);
    assert_refused(Gru::<_, _>::try_typed(&dev, 2, 3, RecurrentOptions::default().layers(0)), &["at least one layer"]);
    assert_refused(x.try_rope(&Rotary::new(&dev, 0..4, 2, 1e4)), &["rope", "up to 4 positions"]);
    assert_refused(Rotary::try_new(&dev, 0..4, 2, 0.0), &["base is 0"]);
}
