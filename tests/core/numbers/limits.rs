//! Infinite inputs with a finite limit, tails that cancel, and what a mask hides.
use super::{Dyn, INF, NAN, assert_within, constant, each_float, numbers, slope, vector};
use crate::Dev;
use shapewise::ops::AttentionOptions;
use shapewise::prelude::*;
use std::f64::consts::LN_2;

#[test]
fn binary_cross_entropy_reaches_its_limits_and_keeps_its_tails() {
    fn check<E: Float>(dev: &Dev) {
        let tail = (-8f64).exp();
        let cases = [
            // (logit, target, loss, slope)
            (-INF, 0.0, 0.0, 0.0),
            (INF, 1.0, 0.0, 0.0),
            (INF, 0.0, INF, 1.0),
            (-INF, 0.5, INF, -0.5),
            (0.0, 1.0, LN_2, -0.5),
            (8.0, 1.0, tail.ln_1p(), -tail / (1.0 + tail)),
            (NAN, 0.0, NAN, NAN),
        ];
        for (logit, target, loss, gradient) in cases {
            let (case, x) = (format!("{logit} against {target}"), vector::<E>(dev, &[logit]));
            let y = x.bce_with_logits(&constant::<E>(dev, &[target], &[1])).to_dyn();
            assert_within(&case, &y, &[loss], 4.0);
            assert_within(&case, &slope(&y, &x), &[gradient], 4.0);
        }
    }
    each_float!(check);
}

#[test]
fn logsumexp_and_softmax_reach_their_limits_and_keep_their_tails() {
    fn check<E: Float>(dev: &Dev) {
        let tail = (-8f64).exp();
        let cases = [
            // (elements, logsumexp, softmax)
            ([INF, 1.0], INF, [1.0, 0.0]),
            ([-INF, 1.0], 1.0, [0.0, 1.0]),
            ([0.0, -8.0], tail.ln_1p(), [1.0 / (1.0 + tail), tail / (1.0 + tail)]),
            ([0.0, 0.0], LN_2, [0.5, 0.5]),
        ];
        for (elements, total, shares) in cases {
            let (case, x) = (format!("{elements:?}"), vector::<E>(dev, &elements));
            let y = x.logsumexp().to_dyn();
            assert_within(&case, &y, &[total], 4.0);
            assert_within(&case, &slope(&y, &x), &shares, 4.0);
            assert_within(&case, &x.softmax::<0>(), &shares, 4.0);
        }
        // A row that is masked out whole, and then not used.
        let x = constant::<E>(dev, &[-INF, -INF, 0.0, 0.0], &[2, 2]).traced();
        assert_within("unused row", &slope(&x.logsumexp_over(1).select::<0>(1), &x), &[0.0, 0.0, 0.5, 0.5], 1.0);
    }
    each_float!(check);
}

fn column<E: Float>(dev: &Dev, values: &[f64]) -> Dyn<E> {
    constant(dev, values, &[values.len(), 1]).traced()
}

#[test]
fn what_attention_masks_out_does_not_leak() {
    fn check<E: Float>(dev: &Dev) {
        for hidden in [NAN, INF, -INF, super::format::<E>().largest] {
            let case = format!("{hidden}");
            let (keys, values) = (column::<E>(dev, &[0.0, 1.0, hidden]), column::<E>(dev, &[2.0, 6.0, hidden]));
            // The second query sees nothing, and so is hidden too.
            let (queries, mask) = (column::<E>(dev, &[0.0, hidden]), dev.tensor([[true, true, false], [false; 3]]));
            let y = queries.attention(&keys, &values, &AttentionOptions::default().mask(&mask).scale(1.0)).to_dyn();
            assert_within(&case, &y, &[4.0, 0.0], 1.0);
            assert_within(&case, &slope(&y, &queries), &[1.0, 0.0], 1.0);
            assert_within(&case, &slope(&y, &keys), &[0.0; 3], 0.0);
            assert_within(&case, &slope(&y, &values), &[0.5, 0.5, 0.0], 1.0);
        }
    }
    each_float!(check);
}

#[test]
fn a_bad_value_reaches_just_the_queries_that_see_it() {
    fn check<E: Float>(dev: &Dev) {
        let (zeros, causal) = (column::<E>(dev, &[0.0; 4]), AttentionOptions::causal());
        let y = zeros.attention(&zeros, &column(dev, &[2.0, 6.0, INF, -INF]), &causal).to_dyn();
        assert_within("values", &y, &[2.0, 4.0, INF, NAN], 1.0);
        let y = zeros.attention(&column(dev, &[0.0, 0.0, NAN, 0.0]), &column(dev, &[2.0; 4]), &causal).to_dyn();
        assert_within("keys", &y, &[2.0, 2.0, NAN, NAN], 1.0);
        assert_eq!(numbers(&slope(&y, &zeros))[..2], [0.0; 2]);
    }
    each_float!(check);
}
