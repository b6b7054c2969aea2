//! What is masked out reaches no gradient.
use super::{Dyn, INF, NAN, assert_within, constant, each_float, numbers, slope};
use crate::Dev;
use shapewise::ops::CrossEntropyOptions;
use shapewise::prelude::*;

#[test]
fn an_ignored_row_is_as_if_it_were_zeros() {
    fn check<E: Float>(dev: &Dev) {
        let (classes, weight) = (dev.tensor([1i64, -100]).to_dyn(), constant::<E>(dev, &[0.5, 2.0], &[2]));
        let ignoring = || CrossEntropyOptions::default().ignore_index(-100);
        let derivatives = |row: [f64; 2], variant: usize| {
            let x = constant::<E>(dev, &[1.0, 2.0, row[0], row[1]], &[2, 2]).traced();
            let loss: Dyn<E> = match variant {
                0 => x.cross_entropy_with(&classes, &ignoring()).to_dyn(),
                1 => x.cross_entropy_with(&classes, &ignoring().label_smoothing(0.25)).to_dyn(),
                2 => x.cross_entropy_with(&classes, &ignoring().weight(&weight).sum()).to_dyn(),
                _ => x.cross_entropy_with(&classes, &ignoring().per_row()).to_dyn(),
            };
            let first = slope(&loss, &x);
            let unrecorded = numbers(&loss.sum().backward().get(&x));
            [numbers(&loss), unrecorded, numbers(&first), numbers(&slope(&first.square(), &x))]
        };
        for (variant, row) in
            (0..4).flat_map(|variant| [[-INF, -INF], [NAN, 0.0], [INF, INF]].map(|row| (variant, row)))
        {
            assert_eq!(derivatives(row, variant), derivatives([0.0; 2], variant), "{variant}, {row:?} in {}", E::KIND);
        }
    }
    each_float!(check: bf16, f32, f64);
}

#[test]
fn a_class_with_no_weight_may_have_no_probability() {
    fn check<E: Float>(dev: &Dev) {
        let x = constant::<E>(dev, &[0.0, 0.0, -INF, 0.0, 0.0, -INF], &[2, 3]).traced();
        let options = CrossEntropyOptions::default().weight(&constant::<E>(dev, &[1.0, 1.0, 0.0], &[3]));
        let loss = x.cross_entropy_with(&dev.tensor([0i64, 2]).to_dyn(), &options).to_dyn();
        assert_within("loss", &loss, &[std::f64::consts::LN_2], 2.0);
        assert_within("gradient", &slope(&loss, &x), &[-0.5, 0.5, 0.0, 0.0, 0.0, 0.0], 2.0);
    }
    each_float!(check: f32, f64);
}
