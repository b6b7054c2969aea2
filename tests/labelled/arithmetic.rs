//! First-order arithmetic, its errors, training through it, and comparison.
use crate::build::*;
use shapewise::labelled::{Along, Labels, TensorBlock, TensorMap};
use shapewise::prelude::*;
use shapewise::testing::{assert_close, check_close, gradcheck};

/// Values 2 and 4, of which the second has the gradient 3.
fn pair() -> TensorBlock {
    plain(&[2.0, 4.0]).with_gradient("p", rows(&[1], &[3.0]))
}

#[test]
fn a_scalar_stands_on_either_side() {
    let x = keyed([1], [&pair()]);
    let cases = [
        // (case, result, values, gradient)
        ("x + 1", &x + 1, [3.0, 5.0], 3.0),
        ("1 + x", 1.0 + &x, [3.0, 5.0], 3.0),
        ("x - 1", &x - 1f32, [1.0, 3.0], 3.0),
        ("1 - x", 1 - &x, [-1.0, -3.0], -3.0),
        ("2 x", 2.0 * x.clone(), [4.0, 8.0], 6.0),
        ("x / 2", x.clone() / 2u8, [1.0, 2.0], 1.5),
        ("8 / x", 8.0.try_div(&x).unwrap(), [4.0, 2.0], -1.5),
        ("-x", -&x, [-2.0, -4.0], -3.0),
        ("x^-1", x.pow(-1), [0.5, 0.25], -0.1875),
        ("0^0", (&x - 4).pow(0), [1.0, 1.0], 0.0),
        ("0^1", (&x - 4).pow(1), [-2.0, 0.0], 3.0),
        ("x / 0", &x / 0, [f64::INFINITY; 2], f64::INFINITY),
    ];
    for (case, result, values, gradient) in cases {
        assert_eq!(result.block(0).values().to_vec(), values, "{case}");
        assert_eq!(at(&result.block(0), "p").values().to_vec(), [gradient], "{case}");
    }
}

#[test]
fn the_quotient_rule_does_not_square_the_divisor() {
    for scale in [1e-200, 1e200] {
        let (a, b) = (pair() * scale, (pair() + 4) * scale);
        assert_close!(&a / &b, pair() / (pair() + 4), rtol = 1e-14, atol = 0.0);
    }
}

#[test]
fn element_types_and_tapes_combine_as_those_of_tensors() {
    let product: TensorBlock<f32, Cpu, Traced> = pair().to_dtype::<f16>() * pair().to_dtype::<bf16>().traced();
    assert_eq!(product, pair().pow(2).to_dtype::<f32>());
    // 1 / 2^-16 is past the largest f16, and the gradient is not.
    let tiny = (pair() / 262_144).to_dtype::<f16>();
    assert_eq!(at(&(&tiny / &tiny), "p").values().to_vec(), [f16::ZERO]);
}

#[test]
fn a_mismatch_names_the_op_the_key_the_axis_and_the_entry() {
    let samples = |values| block(column("s", values), &[], &[1.0, 2.0]).with_gradient("p", rows(&[1], &[3.0]));
    let wide = block(column("s", &[0, 1]), &[], &[0.0; 4]);
    let cases = [
        (samples(&[0, 5]), "the samples differ: entry 1 is (s=1) against (s=5)"),
        (plain(&[1.0]), "the samples differ: entry 1 is (s=1) against none"),
        (block(column("t", &[0]), &[], &[1.0]), "the samples differ: the names are [\"s\"] against [\"t\"]"),
        (wide, "the properties differ: entry 1 is none against (n=1)"),
        (
            block(column("s", &[0, 1]), &[column("m", &[0])], &[0.0; 2]),
            "the components differ: the names are [] against [\"m\"]",
        ),
        (plain(&[1.0, 2.0]), "the gradients differ: the parameters are [\"p\"] against []"),
        (
            plain(&[1.0, 2.0]).with_gradient("p", rows(&[0], &[3.0])),
            "the samples of gradient \"p\" differ: entry 0 is (sample=1) against (sample=0)",
        ),
    ];
    let one = keyed([6], [&pair()]);
    for (other, message) in cases {
        let error = one.try_div(keyed([6], [&other])).unwrap_err();
        assert_eq!(error.to_string(), format!("div: in block (z=6), {message}"));
        assert_eq!(pair().try_add(&other).unwrap_err().to_string(), format!("add: {message}"));
    }
    let two = keyed([1, 6], [&pair(), &pair()]);
    assert_refused(one.try_sub(&two), "sub: the keys differ: only the second map has (z=1)");
    assert_refused(two.try_mul(&one), "mul: the keys differ: only the first map has (z=1)");
    assert_refused(one.try_mul(TensorMap::from(pair())), "the keys differ: the names are [\"z\"] against [\"_\"]");
}

#[test]
fn empty_maps_and_blocks_go_through() {
    let none = keyed([], []);
    assert_eq!(&none / &none, none);
    assert!(none.keys_to_properties(&["z"], true).is_empty());
    let empty = plain(&[]).with_gradient("p", rows(&[], &[]).with_gradient("p", rows(&[], &[])));
    assert_eq!((&empty / &empty).pow(2).sort(), empty);
    assert_eq!(empty.sum_over_samples(&["s"]).values().to_vec(), [0.0]);
    let narrow = pair().slice(Along::Properties, &Labels::empty(["n"]));
    assert_eq!((&narrow * &narrow).mean_over_samples(&["s"]).values().dims(), [1, 0]);
}

#[test]
fn a_loss_over_values_and_gradient_blocks_has_the_right_gradient() {
    let dev = Cpu::default();
    let inputs = (dev.tensor([[1.5], [0.7], [2.0]]), dev.tensor([[[0.3], [1.0]], [[-1.0], [0.2]], [[0.5], [0.8]]]));
    gradcheck((&inputs.0, &inputs.1), |(values, slopes)| {
        let (n, atoms) = (Labels::range("n", 1), Labels::new(["system", "atom"], [[1, 0], [0, 0], [0, 1]]));
        let rows = Labels::new(["sample", "atom"], [[2, 0], [1, 0], [2, 1]]);
        let gradient = TensorBlock::new(slopes, rows, [Labels::range("xy", 2)], n.clone());
        let x = TensorBlock::new(values, atoms, [], n).with_gradient("positions", gradient);
        let fewer = x.slice(Along::Samples, &column("system", &[0]));
        let x = TensorMap::new(Labels::range("z", 2), [x, fewer]);
        let y = (x.pow(3) / (&x * &x + 1)).keys_to_properties(&["z"], true).mean_over_samples(&["atom"]).block(0);
        y.values().square().sum() + at(&y, "positions").values().square().sum()
    })
    .unwrap();
}

#[test]
fn assert_close_pairs_blocks_by_key_and_says_where_they_differ() {
    let (a, b) = (pair(), pair() * 2);
    assert_close!(keyed([1, 6], [&a, &b]), keyed([6, 1], [&(&b + 1e-9), &a]).traced());
    let off = plain(&[2.0, 4.0]).with_gradient("p", rows(&[1], &[3.1]));
    let failure = check_close(&keyed([1, 6], [&b, &off]), &keyed([6, 1], [&a, &b])).unwrap_err();
    assert_eq!(failure.place(), Some("block (z=6), gradient \"p\""));
    let failure = check_close(&keyed([1], [&a]), &keyed([1], [&a.without_gradients()])).unwrap_err();
    assert!(failure.to_string().starts_with("in block (z=1): the metadata differs: in the gradients"), "{failure}");
    assert!(check_close(&keyed([1], [&a]), &keyed([2], [&a])).is_err());
    assert_ne!(a, off);
}
