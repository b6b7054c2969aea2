//! Derivatives against finite differences, and the functions built on them.
use crate::{Dyn, assert_refused, seeded};
use proptest::prelude::*;
use shapewise::prelude::*;
use shapewise::shape::Stepped;
use shapewise::testing::{GradCheck, GradCheckError, gradcheck};

type X = Dyn<f64, Traced>;

fn index(x: &X, values: [[i64; 2]; 2]) -> Tensor<Rank2<2, 2>, i64> {
    x.device().tensor(values)
}

/// Of a `[2, 3]` and a `[3]`.
type Op = fn(X, X) -> X;

const OPS: &[(&str, Op)] = &[
    ("arithmetic", |a, b| (&a * &b - 2.0 / (b.square() + 1.0)) / a.exp()),
    ("pow", |a, b| (a.abs() + 0.5).pow(b)),
    ("extremes", |a, b| a.maximum(&b) * a.minimum(&b).max_over(Keep(1)) * a.min()),
    ("choose", |a, b| a.greater(&b).choose(a.sin(), b.cos())),
    ("activations", |a, b| a.gelu() * b.silu() + a.softplus() * b.tanh() + a.gelu_tanh() * b.erf()),
    ("moments", |a, b| (a * b).var_over(1, 1).sqrt().mean_over(0)),
    ("norms", |a, b| a.std_over(0, 0) * b.norm() * a.logsumexp_over(0)),
    ("products", |a, b| (a.prod_over(0) * b.prod()).cumsum::<0>()),
    ("views", |a, b| {
        a.t().flip::<0>().slice_over(At::<0>, Stepped::new(.., 2)).reshape_to(DynShape::new(&[4])).pow(3)
            * b.select::<0>(1)
    }),
    ("joins", |a, b| {
        Tensor::concat_all_over(1, [&a, &Tensor::stack_over(0, [&b, &b])]).pad(&[[1, 0], [0, 1]], 2.0).tril(3).sin()
    }),
    ("indexing", |a, b| {
        let picked = (&a * &b).gather_over(1, &index(&a, [[2, 2], [0, 1]]));
        a.scatter_add(1, &index(&a, [[0, 0], [1, 2]]), &picked)
            .index_select_over(0, &a.device().tensor([1i64, 1]))
            .square()
    }),
    ("matmul", |a, b| a.t().matmul(&a).matmul(&b) * b.dot(&b)),
    ("batched matmul", |a, b| a.unsqueeze::<1>().matmul(&b.outer(&b).unsqueeze::<0>())),
    ("kron", |a, b| a.kron(b.unsqueeze::<1>()).square()),
    ("softmax", |a, b| (&a * &b).softmax::<0>() * a.log_softmax::<1>()),
    ("normalization", |a, b| a.layer_norm_affine(&b, &b.sin(), 1e-2) * a.rms_norm_affine(&b, 1e-2)),
    ("losses", |a, b| {
        (a.cross_entropy(&a.device().tensor([2i64, 0])) * a.select::<0>(0).mse(&b) * b.bce_with_logits(&b.sigmoid()))
            .to_dyn()
    }),
    ("checkpoint", |a, b| checkpoint(&a, move |a| checkpoint(&(a * &b), |product| product.tanh()) * &b)),
    ("custom", |a, b| {
        custom_gradient("product", (&a, &b), |(a, b)| a * b, |(a, b), _, g| (&g * b, (g * a).sum_over(0)))
    }),
];

proptest! {
    #![proptest_config(seeded(3))]

    #[test]
    fn first_and_second_derivatives_match_finite_differences(seed: u64) {
        let dev = Cpu::seeded(seed);
        let (a, b) = (dev.normal_of::<_, f64>(DynShape::new(&[2, 3])), dev.normal_of::<_, f64>(DynShape::new(&[3])));
        for (name, op) in OPS {
            let outcome = gradcheck((&a, &b), |(a, b)| op(a, b));
            prop_assert!(outcome.is_ok(), "{name}: {}", outcome.unwrap_err());
        }
    }
}

#[test]
fn third_derivatives_hold_at_zero_too() {
    let check = GradCheck::default().order(3);
    let x = Cpu::default().tensor([0.0, 0.7]);
    check.run(&x, |x| x.tanh() * x.softplus() + x.sigmoid() * x.softmax::<0>() + x.prod() * x.pow(2)).unwrap();
}

#[test]
fn gradcheck_names_the_worst_element_of_the_lowest_wrong_order() {
    type Square = Tensor<Rank2<2, 2>, f64, Cpu, Traced>;
    let x = Cpu::default().tensor([[1.0, 2.0], [3.0, 0.5]]);
    let right_only_once = |x: Square| custom_gradient("square", &x, |x| x.square(), |x, _, g| g * (x.detach() * 2.0));
    let Err(GradCheckError::Mismatch(second)) = gradcheck(&x, right_only_once) else { panic!("it passed") };
    assert_eq!((second.order, second.analytic), (2, 0.0));
    let wrong = |x: Square| custom_gradient("square", &x, |x| x.square(), |x, _, g| g * x.pow(3));
    let Err(GradCheckError::Mismatch(first)) = gradcheck(&x, wrong) else { panic!("it passed") };
    assert_eq!((first.order, &first.element[..], first.analytic), (1, &[1, 0][..], 27.0));
    assert!(gradcheck(&x.to_dtype::<f32>(), |x| x.to_dtype()).unwrap_err().to_string().contains("f64"));
}

#[test]
fn a_derivative_that_a_rule_does_not_give_is_an_error() {
    let x = Cpu::default().tensor([1.0, 2.0]);
    let opaque = |x: Tensor<Rank1<2>, f64, Cpu, Traced>| {
        custom_gradient("opaque", &x, |x| x.square(), |x, _, g| g.detach() * x.detach() * 2.0).sum()
    };
    assert_eq!(grad(&x, opaque).array(), [2.0, 4.0]);
    assert_refused(shapewise::ops::try_hessian(&x, opaque), &["opaque", "no derivative"]);
    assert_refused(shapewise::ops::try_jvp(&x, &x, opaque), &["opaque", "no derivative"]);
    let misshapen = custom_gradient("misshapen", &x.to_dyn().traced(), |x| x, |_, _, g| g.sum().to_dyn());
    assert_refused(misshapen.sum().try_backward(), &["misshapen", "[2]", "[]"]);
}

#[test]
fn nested_derivatives_keep_their_variables_apart() {
    // d/dx (x * d/dy (x + y)) is 1, even where y stands at x.
    let x = Cpu::default().tensor(3.0);
    assert_eq!(grad(&x, |x| &x * grad(&x, |y| &x + y)).item(), 1.0);
    assert_eq!(grad(&x, |x| jvp(&x, &x, |y| y.square()).1).item(), 12.0);
}

#[test]
fn a_checkpoint_replays_its_random_numbers_and_leaves_the_stream_alone() {
    let dev = Cpu::seeded(5);
    let x = dev.ones::<Rank1<8>, f32>().traced();
    let y = checkpoint(&x, |x| &x * x.device().normal::<Rank1<8>, f32>());
    drop(dev.permutation(4));
    let before = dev.random_state();
    assert_eq!(y.sum().backward().get(&x), y);
    assert_eq!(dev.random_state(), before);
}

#[test]
fn a_checkpoint_reaches_held_weights_from_an_untraced_input() {
    let dev = Cpu::default();
    let w = dev.tensor(3.0).traced();
    let doubled = &w * 2.0;
    assert_eq!(checkpoint(&dev.tensor(5.0), move |x| x * &doubled).backward().get(&w).item(), 10.0);
}
