//! What is masked out reaches no gradient.
use super::{Dyn, INF, NAN, assert_within, constant, device, each_float, numbers, slope};
use crate::Dev;
use shapewise::ops::CrossEntropyOptions;
use shapewise::prelude::*;
use shapewise::testing::gradcheck;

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

type Function = fn(Dyn<f64>, Dyn<f64>, Mask) -> Dyn<f64>;
type Plain = Dyn<f64, NoTape>;
type Mask = Dyn<bool, NoTape>;

/// The first and second derivatives of `function` by the data and by the weights.
fn derivatives(function: Function, (x, w, rows): (Plain, Plain, Mask)) -> Vec<Plain> {
    let loss = |(x, w)| function(x, w, rows.clone()).sum();
    let (first, second) = (grad((&x, &w), loss), hvp((&x, &w), (&(&w * 0.5), &w), loss));
    vec![first.0, first.1, second.0, second.1]
}

#[test]
fn what_a_mask_leaves_out_reaches_no_gradient() {
    // Each has data and weights of `[2, 2]`, and a mask of `[2, 1]` that hides the second row.
    let cases: [(&str, Function); 12] = [
        ("a root", |x, w, rows| rows.choose(&(x * w).sqrt(), 0.0)),
        ("the other side", |x, w, rows| (!rows).choose(1.0, &(w / x))),
        ("a broadcast weight", |x, w, rows| rows.choose(&(x.ln() * w.sum()), 0.0)),
        ("a value used twice", |x, w, rows| {
            [x.ln() * w].map(|y| rows.choose(&y, 0.0) * rows.choose(&y.exp(), 1.0))[0].clone()
        }),
        ("a sum of rows", |x, w, rows| rows.choose(&(x * w).sqrt().sum_over(1).unsqueeze_over(1), 0.0)),
        ("a norm", |x, w, rows| rows.choose(&(x.ln() - w).norm_over(Keep(1)), 0.0)),
        ("a transpose", |x, w, rows| rows.t().choose(&(x * w).ln().t(), 0.0)),
        ("a conversion", |x, w, rows| rows.choose(&(x * w).ln().to_dtype::<f32>(), 0.0).to_dtype()),
        ("a layer", |x, w, rows| rows.choose(&x.ln().matmul(&w).tanh().matmul(&w), 0.0)),
        ("columns of a product", |x, w, rows| rows.t().choose(&w.matmul(&x.ln().t()).square(), 0.0)),
        ("two masks", |x, w, rows| rows.choose(&x.not_equal(9).choose(&(x.ln() * w), 0.0), 0.0)),
        ("ignored rows", |x, w, rows| {
            let classes = rows.to_dtype::<i64>().sum_over(1) - 1;
            let options = CrossEntropyOptions::default().ignore_index(-1);
            x.ln().matmul(&w).cross_entropy_with(&classes, &options).to_dyn()
        }),
    ];
    let dev = device();
    let (w, rows) = (constant::<f64>(&dev, &[0.5, 1.5, 2.0, 0.25], &[2, 2]), dev.tensor([[true], [false]]).to_dyn());
    let data = |hidden: f64| constant::<f64>(&dev, &[1.0, 2.0, hidden, hidden], &[2, 2]);
    for (case, function) in cases {
        // With an ordinary row there, finite differences are the reference.
        if case != "a conversion" {
            gradcheck((&data(3.0), &w), |(x, w)| function(x, w, rows.clone())).expect(case);
        }
        let want = derivatives(function, (data(3.0), w.clone(), rows.clone()));
        let compiled = compile(move |arguments| derivatives(function, arguments));
        for hidden in [0.0, -1.0, INF, NAN] {
            let x = data(hidden);
            let batch = vmap(&x.unsqueeze_over(0), |x| derivatives(function, (x, w.clone(), rows.clone())));
            let eager = derivatives(function, (x.clone(), w.clone(), rows.clone()));
            for (how, got) in [("eager", eager), ("compiled", compiled.call((&x, &w, &rows))), ("vmap", batch)] {
                for (got, want) in got.iter().zip(&want) {
                    assert_within(&format!("{case}, {how}, with {hidden}"), got, &numbers(want), 1e3);
                }
            }
        }
    }
}

#[test]
fn each_op_that_leaves_elements_out_hides_their_slopes() {
    let x = constant::<f64>(&device(), &[4.0, 16.0, -1.0, 1.0], &[2, 2]).traced();
    let cases = [
        ("mask_select", x.sqrt().mask_select(&x.greater(0)).to_dyn()),
        ("nan_to_num", x.sqrt().nan_to_num(0, 0, 0)),
        ("triu", x.sqrt().triu(0)),
        ("tril", x.t().sqrt().tril(0)),
    ];
    for (case, y) in cases {
        assert_within(case, &slope(&y, &x), &[0.25, 0.125, 0.0, 0.5], 0.0);
    }
}

#[test]
fn a_mask_hides_nothing_from_another_use() {
    let dev = device();
    let (x, first) = (dev.tensor([4.0, 16.0]), dev.tensor([true, false]));
    let twice = grad(&x, |x| {
        let root = x.sqrt();
        first.choose(&root, 0.0).sum() + (!&first).choose(&root, 0.0).sum() * 2.0
    });
    assert_eq!(twice.array(), [0.25, 0.25]);
    let once_in_full = grad(&x, |x| {
        let root = x.sqrt();
        root.sum() + first.choose(&root, 0.0).sum()
    });
    assert_eq!(once_in_full.array(), [0.5, 0.125]);
    // No mask made this 0, so it does not hide the infinite slope that it meets.
    assert!(grad(&dev.tensor(0.0f64), |x| x.sqrt().square()).item().is_nan());
}
