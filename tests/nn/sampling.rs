//! Drawing from the likeliest classes.
use crate::assert_refused;
use shapewise::ops::SamplingOptions;
use shapewise::prelude::*;

#[test]
fn draws_follow_the_probabilities_that_are_left() {
    const DRAWS: usize = 4000;
    let (dev, plain) = (Cpu::default(), SamplingOptions::default());
    let logits = dev.tensor([[0.1f32, 0.4, 0.0, 0.2, 0.3]]).ln().tile(&[DRAWS, 1]);
    let cases = [
        // (case, options, the weight of each class)
        ("all", plain, [1.0, 4.0, 0.0, 2.0, 3.0]),
        ("more than there are", plain.top_k(9), [1.0, 4.0, 0.0, 2.0, 3.0]),
        ("top 2", plain.top_k(2), [0.0, 4.0, 0.0, 0.0, 3.0]),
        ("the class that crosses p stays", plain.top_p(0.75), [0.0, 4.0, 0.0, 2.0, 3.0]),
        ("p is of what k leaves", plain.top_k(3).top_p(0.75), [0.0, 4.0, 0.0, 0.0, 3.0]),
        ("p is after the temperature", plain.temperature(0.5).top_p(0.75), [0.0, 16.0, 0.0, 0.0, 9.0]),
        ("p of 0", plain.top_p(0.0), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ("greedy", plain.temperature(0.0), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ("nearly greedy", plain.temperature(1e-310).top_p(0.9), [0.0, 1.0, 0.0, 0.0, 0.0]),
    ];
    for (case, options, weights) in cases {
        let drawn = logits.categorical_with(options).to_vec();
        for (class, weight) in (0..).zip(weights) {
            let share = drawn.iter().filter(|&&each| each == class).count() as f64 / DRAWS as f64;
            let allowed = if weight == 0.0 { 0.0 } else { 0.03 };
            assert!((share - weight / weights.iter().sum::<f64>()).abs() <= allowed, "{case}: {class} has {share}");
        }
    }
}

#[test]
fn bad_settings_and_logits_are_refused() {
    let (dev, plain) = (Cpu::default(), SamplingOptions::default());
    let logits = dev.tensor([0.0f32, 1.0]);
    assert_refused(logits.try_categorical_with(plain.top_k(0)), &["top_k is 0"]);
    assert_refused(logits.try_categorical_with(plain.top_p(1.5)), &["top_p is 1.5"]);
    assert_refused(logits.try_categorical_with(plain.temperature(-1.0)), &["temperature", "-1"]);
    assert_refused(dev.tensor([0.0, f32::NAN, 1.0]).try_categorical_with(plain.top_k(2).top_p(0.5)), &["NaN"]);
}
