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

type Sequences = Tensor<(usize, usize, usize), f64>;

/// Four sequences of up to five steps, whose padding is NaN.
fn padded(dev: &Cpu) -> (Sequences, Tensor<(usize,), i64>) {
    let lengths = dev.tensor_from_vec(vec![2i64, 5, 0, 3], (4,));
    let mut x = dev.normal_of::<_, f64>((4, 5, 2)).to_vec();
    for (row, length) in x.chunks_mut(10).zip(lengths.to_vec()) {
        row[2 * length as usize..].fill(f64::NAN);
    }
    (dev.tensor_from_vec(x, (4, 5, 2)), lengths)
}

#[test]
fn a_padded_sequence_gives_what_it_gives_alone() {
    macro_rules! check {
        ($Layer:ident, |$state:pat_param| $total:expr) => {
            let (dev, options) = (Cpu::seeded(2), RecurrentOptions::default().layers(2).bidirectional());
            let layer = $Layer::<_, _, _, f64>::try_typed(&dev, 2, 19, options).unwrap();
            let (x, lengths) = padded(&dev);
            let alone = |row: usize| x.slice((row..row + 1, ..lengths.to_vec()[row] as usize, ..));
            let total = |$state| -> Sequences { $total };
            let loss = |(outputs, state): (Tensor<_, f64>, _)| outputs.sin().sum() + total(state).sin().sum();

            let (outputs, state) = layer.run_padded(&x, &lengths, None);
            let state = total(state);
            for (row, length) in lengths.to_vec().into_iter().map(|length| length as usize).enumerate() {
                let (expected, its_state) = layer.run(&alone(row), None);
                assert_close!(outputs.slice((row..row + 1, ..length, ..)), expected);
                assert_close!(state.slice((.., row..row + 1, ..)), total(its_state));
                assert!(outputs.slice((row..row + 1, length.., ..)).to_vec().iter().all(|&output| output == 0.0));
            }
            let together = layer.grad(|layer| loss(layer.run_padded(&x, &lengths, None)));
            let apart = layer.grad(|layer| (0..4).map(|row| loss(layer.run(&alone(row), None))).sum::<Tensor<_, _>>());
            for own in layer.weights() {
                for weight in [&own.weight_ih, &own.weight_hh] {
                    assert_close!(weight.gradient(&together).unwrap(), weight.gradient(&apart).unwrap());
                }
                for bias in own.bias_ih.iter().chain(&own.bias_hh) {
                    assert_close!(bias.gradient(&together).unwrap(), bias.gradient(&apart).unwrap());
                }
            }
        };
    }
    check!(Lstm, |(h, c)| h + c);
    check!(Gru, |h| h);
}

#[test]
fn padded_sequences_have_second_derivatives() {
    let dev = Cpu::seeded(3);
    let (x, state) = (dev.normal::<Rank3<3, 3, 1>, f64>(), dev.normal::<Rank2<3, 2>, f64>());
    let (w_ih, w_hh) = (dev.normal::<Rank2<8, 1>, f64>(), dev.normal::<Rank2<8, 2>, f64>());
    let lengths = dev.tensor([1i64, 3, 0]);
    for reading in [(Direction::Forward, &lengths), (Direction::Reverse, &lengths)] {
        gradcheck((&x, &state, &w_hh), |(x, state, w_hh)| {
            let (outputs, (h, c)) = x.lstm((&state, &state), (&w_ih.with_tape(), &w_hh), None, reading);
            outputs.sum_axis::<1>() * h + c
        })
        .unwrap();
        gradcheck((&x, &state, &w_hh.slice((..6, ..))), |(x, state, w_hh)| {
            let (outputs, h) = x.gru(&state, (&w_ih.slice((..6, ..)).with_tape(), &w_hh), None, reading);
            outputs.sum_axis::<1>() * h
        })
        .unwrap();
    }
}

#[test]
fn lengths_are_read_anew_by_a_plan_and_for_each_sample_of_a_batch() {
    type Sample = (Tensor<Rank2<3, 1>>, Tensor<Rank0, i64>, Tensor<Rank2<6, 3>>);
    fn last_state((x, length, weights): Sample) -> Tensor<Rank1<2>> {
        let (w_ih, w_hh) = (weights.slice((.., ..1)), weights.slice((.., 1..)));
        x.gru(&x.device().ones::<Rank1<2>, f32>(), (&w_ih, &w_hh), None, (Direction::Forward, &length)).1
    }
    let dev = Cpu::seeded(4);
    let (x, weights) = (dev.normal::<Rank3<3, 3, 1>, f32>(), dev.normal::<Rank3<3, 6, 3>, f32>());
    let lengths = dev.tensor([1i64, 3, 0]);
    let (batched, compiled) = (vmap((&x, &lengths, &weights), last_state), compile(last_state));
    for row in 0..3 {
        let sample = (x.select::<0>(row), lengths.select::<0>(row), weights.select::<0>(row));
        assert_close!(batched.select::<0>(row), last_state(sample.clone()));
        assert_close!(compiled.call((&sample.0, &sample.1, &sample.2)), last_state(sample));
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
    let with_lengths = |all: &[i64]| gru.try_run_padded(&x, &dev.tensor_from_vec(all.to_vec(), (all.len(),)), None);
    assert_refused(with_lengths(&[5, 5, 5]), &["[3]", "one for each sequence"]);
    assert_refused(with_lengths(&[5, 6, 5, 5]), &["sequence [1]", "more than"]);
    assert_refused(with_lengths(&[5, 5, -1, 5]), &["sequence [2]", "negative"]);
    assert_refused(Gru::<_, _>::try_typed(&dev, 2, 3, RecurrentOptions::default().layers(0)), &["at least one layer"]);
    assert_refused(x.try_rope(&Rotary::new(&dev, 0..4, 2, 1e4)), &["rope", "up to 4 positions"]);
    assert_refused(Rotary::try_new(&dev, 0..4, 2, 0.0), &["base is 0"]);
}
