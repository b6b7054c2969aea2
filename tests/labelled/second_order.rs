//! Gradients of gradients.
use crate::build::*;
use shapewise::labelled::{Labels, TensorBlock};
use shapewise::prelude::*;
use shapewise::testing::assert_close;

type Point<T = NoTape> = Tensor<Rank2<2, 3>, f64, Cpu, T>;
type Function = fn(Point<Traced>) -> Tensor<Rank0, f64, Cpu, Traced>;

/// One sample holding `f` of two atoms' positions, with the derivatives that `grad` and `hessian` give.
fn expanded(x: &Point, f: Function) -> TensorBlock {
    let xyz = |name| Labels::range(name, 3);
    // From [atom, xyz, atom_2, xyz_2] to rows (atom, atom_2) of [xyz_2, xyz].
    let second = hessian(x, f).view((Const::<2>, Const::<3>, Const::<2>, Const::<3>)).to_vec();
    let second = Vec::from_iter((0..36).map(|i| second[i / 18 * 18 + i % 3 * 6 + i / 9 % 2 * 3 + i / 3 % 3]));
    let pairs = Labels::new(["sample", "atom_2"], [[0, 0], [0, 1], [1, 0], [1, 1]]);
    let first = block(Labels::new(["sample", "atom"], [[0, 0], [0, 1]]), &[xyz("xyz")], &grad(x, f).to_vec());
    let first = first.with_gradient("positions", block(pairs, &[xyz("xyz_2"), xyz("xyz")], &second));
    plain(&[f(x.traced()).item()]).with_gradient("positions", first)
}

#[test]
fn nested_gradients_agree_with_hessian() {
    const A: Function = |x| (x.sin() * x.sum()).sum() + 3.0;
    const B: Function = |x| x.square().sum().sqrt() + x.prod();
    let x = Cpu::default().tensor([[0.3, -0.8, 1.1], [0.9, 0.5, -0.4]]);
    let (a, b) = (expanded(&x, A), expanded(&x, B));
    let cases: [(&str, TensorBlock, Function); 7] = [
        ("a + b", &a + &b, |x| A(x.clone()) + B(x)),
        ("2 - a", 2.0 - &a, |x| 2.0 - A(x)),
        ("a * b", &a * &b, |x| A(x.clone()) * B(x)),
        ("a / b", &a / &b, |x| A(x.clone()) / B(x)),
        ("3 / b", 3.0 / &b, |x| 3.0 / B(x)),
        ("a^2.5", a.pow(2.5), |x| A(x).pow(2.5)),
        ("a / (b^2 + a)", &a / (&b * &b + &a), |x| A(x.clone()) / (B(x.clone()).square() + A(x))),
    ];
    for (case, got, f) in cases {
        assert_close!(got, expanded(&x, f), rtol = 1e-12, atol = 1e-13, message_with = |why| format!("{case}: {why}"));
    }
}

/// A value and its derivatives by `t`, each nested in the one before.
fn tower(derivatives: &[f64]) -> TensorBlock {
    let nested = derivatives[1..].iter().rev().map(|&d| rows(&[0], &[d])).reduce(|d, up| up.with_gradient("t", d));
    plain(&derivatives[..1]).with_gradient("t", nested.unwrap())
}

#[test]
fn the_chain_rule_reaches_the_fourth_order() {
    // At t = 2.
    let (square, cube) = (tower(&[4.0, 4.0, 2.0, 0.0, 0.0]), tower(&[8.0, 12.0, 12.0, 6.0, 0.0]));
    assert_eq!(&square * &cube, tower(&[32.0, 80.0, 160.0, 240.0, 240.0]));
    assert_close!(&square / &cube, tower(&[0.5, -0.25, 0.25, -0.375, 0.75]), rtol = 1e-13, atol = 0.0);
    assert_close!(square.pow(1.5), cube, rtol = 1e-13, atol = 1e-13);

    let deep = tower(&[1.0; 6]);
    assert_refused(deep.try_mul(&deep), "at most 4 deep");
    assert_eq!(&deep + &deep * 2, tower(&[3.0; 6]));
}

#[test]
fn a_missing_first_order_block_is_named_where_the_rule_needs_it() {
    let positions = rows(&[0], &[3.0]).with_gradient("strain", rows(&[0], &[5.0]));
    let x = keyed([8], [&plain(&[2.0]).with_gradient("positions", positions)]);
    let message = "in block (z=8), the gradient \"positions/strain\" needs the gradient \"strain\", which is missing";
    for result in [x.try_mul(&x), x.try_div(&x), x.try_pow(2), 1.0.try_div(&x)] {
        assert_refused(result, message);
    }
    assert_eq!(at(&((&x + &x) * 3 - &x / 2 + 1).block(0), "positions/strain").values().to_vec(), [27.5]);
}

#[test]
fn a_first_order_block_that_does_not_pair_is_refused() {
    let with = |first: TensorBlock| {
        let x = plain(&[2.0]).with_gradient("p", rows(&[0], &[3.0]).with_gradient("q", rows(&[0], &[5.0])));
        x.with_gradient("q", first).try_pow(2)
    };
    assert_refused(with(block(Labels::new(["sample", "atom"], [[0, 0]]), &[], &[1.0])), "do not pair");
    assert_refused(with(block(column("sample", &[0]), &[column("xyz", &[0])], &[1.0])), "whose own components");
}

#[test]
fn sample_columns_pair_by_name_where_they_can() {
    let first = block(Labels::new(["sample", "i", "j"], [[0, 1, 2], [0, 2, 1]]), &[], &[5.0, 7.0]);
    let nested = block(Labels::new(["sample", "j", "i"], [[0, 1, 2]]), &[], &[0.0]);
    let x = plain(&[1.0]).with_gradient("q", first).with_gradient("p", rows(&[0], &[1.0]).with_gradient("q", nested));
    let got = at(&(&x * &x), "p/q");
    assert_eq!((got.samples().values(), got.values().to_vec()), (&[0, 1, 2, 0, 2, 1][..], vec![14.0, 10.0]));
}

#[test]
fn a_product_has_second_derivatives_where_its_factors_store_none() {
    // x = 2 + 3 t, whose second derivative is stored as no row at all.
    let x = plain(&[2.0]).with_gradient("t", rows(&[0], &[3.0]).with_gradient("t", rows(&[], &[])));
    assert_eq!(&x * &x, tower(&[4.0, 12.0, 18.0]));
    assert_refused((&x * &x).try_add(&x), "the samples of gradient \"t\" of gradient \"t\" differ");
    assert_eq!(&x * &x + x.complete_gradients(), tower(&[6.0, 15.0, 18.0]));
}
