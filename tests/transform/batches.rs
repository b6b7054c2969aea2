//! `vmap`: its types, its gradients, and what it refuses.
use crate::{Dyn, assert_near, normal};
use shapewise::nn::{BatchNorm, Dropout, Linear, Tanh};
use shapewise::prelude::*;
use shapewise::transform::try_vmap;

dims!(Batch, Points);

#[test]
fn it_nests_and_keeps_named_sizes() {
    let dev = Cpu::default();
    let (a, b) = (dev.normal_of::<_, f64>((Batch(4), Const::<3>)), dev.normal_of::<_, f64>((Points(5), Const::<3>)));
    let products: Tensor<(Batch, Points), f64> = vmap(&a, |a| vmap(&b, |b| a.dot(&b)));
    assert_near(&products, &a.matmul(&b.t()), 1e-14);
    let (same, shared): (_, Tensor<(Batch, Points, Const<3>), f64>) = vmap(&a, |a| (a, b.clone()));
    assert_eq!((same, shared.select::<0>(3)), (a, b));
}

/// Each of the two operands is in turn shared or per sample.
#[test]
fn rules_take_any_mix_of_shared_operands() {
    type Function = fn(Dyn<f64>, Dyn<f64>) -> Dyn<f64>;
    fn positions(x: &Dyn<f64>, len: i64) -> Dyn<i64> {
        (x.abs() * 100.0).to_dtype::<i64>() % len
    }
    let cases: [(&[usize], &[usize], Function); 14] = [
        (&[4, 5], &[5], |a, b| a.matmul(&b)),
        (&[5], &[2, 5, 4], |a, b| a.matmul(&b)),
        (&[2, 1, 4, 5], &[3, 5, 2], |a, b| a.matmul(&b)),
        (&[4, 5], &[6], |a, b| a.index_select_over(1, &positions(&b, 5))),
        (&[4, 5], &[4, 2], |a, b| a.gather_over(1, &positions(&b, 5))),
        (&[4, 5], &[2, 3], |a, b| grad(&a, |a| a.embedding(&positions(&b, 4)).sin().sum())),
        (&[4, 5], &[4, 2], |a, b| grad(&a, |a| a.gather_over(1, &positions(&b, 5)).sin().sum())),
        (&[4, 5], &[5], |a, b| {
            let mut a = a.copy();
            a.assign((1..3, ..), &b);
            a
        }),
        (&[4, 5], &[2, 5], |a, b| Tensor::concat_all_over(0, &[a, b])),
        (&[2, 4, 5, 5], &[6, 4, 3, 3], |a, b| a.conv(&b, None, Window2::<3, 1>::default())),
        (&[2, 4, 5, 5], &[6, 4, 3, 3], |a, b| grad(&b, |b| a.conv(&b, None, Window2::<3, 1>::default()).sin().sum())),
        (&[2, 4, 5, 5], &[6, 4, 3, 3], |a, b| grad(&a, |a| a.conv(&b, None, Window2::<3, 1>::default()).sin().sum())),
        (&[3, 20], &[20], |a, b| a.layer_norm_affine(&b, &b.cos(), 1e-5)),
        (&[4, 8], &[2, 6, 8], |a, b| a.attention(&b, &b.cos(), &Default::default())),
    ];
    let dev = Cpu::default();
    for (case, (a, b, function)) in cases.into_iter().enumerate() {
        println!("case {case}");
        let [a, b] = [a, b].map(|sizes| normal::<f64>(&dev, &[&[3], sizes].concat()));
        let at = |x: &Dyn<f64>, at| x.select::<0>(at);
        let first = vmap(&a, |a| function(a, at(&b, 0)));
        let second = vmap(&b, |b| function(at(&a, 0), b));
        let both = vmap((&a, &b), |(a, b)| function(a, b));
        for i in 0..3 {
            assert_near(&at(&first, i), &function(at(&a, i), at(&b, 0)), 1e-12);
            assert_near(&at(&second, i), &function(at(&a, 0), at(&b, i)), 1e-12);
            assert_near(&at(&both, i), &function(at(&a, i), at(&b, i)), 1e-12);
        }
        let none = a.slice_over(0, 0..0);
        assert_eq!(vmap(&none, |a| function(a, at(&b, 0))).dims(), [&[0], &first.dims()[1..]].concat());
    }
}

#[test]
fn a_model_has_per_sample_gradients_and_one_through_the_batch() {
    let dev = Cpu::default();
    let model = (
        Linear::<_, _, f64>::typed(&dev, Const::<3>, Const::<4>),
        Tanh,
        Linear::<_, _, f64>::typed(&dev, Const::<4>, Const::<1>),
    );
    let x: Tensor<Rank2<5, 3>, f64> = dev.normal();
    let weight = |gradients: Gradients| model.0.weight.gradient(&gradients).unwrap();
    // A physics loss: it has a derivative by the input inside.
    let loss = |x: &Tensor<Rank1<3>, f64>| {
        grad(x, |x| model.forward(x).sum()).square().sum() + model.forward(x).sum().detach()
    };
    let each: Tensor<Rank3<5, 4, 3>, f64> = vmap(&x, |x| weight(model.grad(|_| loss(&x))));
    for at in 0..5 {
        assert_near(&each.select::<0>(at), &weight(model.grad(|_| loss(&x.select::<0>(at)))), 1e-12);
    }
    assert_near(&weight(model.grad(|_| vmap(&x, |x| loss(&x)).sum())), &each.sum_axis::<0>(), 1e-12);
}

#[test]
fn custom_rules_and_checkpoints_keep_their_gradients() {
    let dev = Cpu::default();
    let (x, w) = (dev.tensor([[0.4, 1.6], [2.2, -0.7]]), dev.tensor([3.0, 5.0]));
    let (dx, dw) = grad((&x, &w), |(x, w)| {
        let rule = |row| {
            let rounded = custom_gradient("scaled", (&row, &w), |(x, _)| x.round(), |(x, w), _, g| (&g * w, g * x));
            checkpoint(&rounded, |x| x * 2.0)
        };
        vmap(&x, rule).sum()
    });
    assert_eq!(dx.array(), [[6.0, 10.0]; 2]);
    assert_near(&dw, &(x.sum_axis::<0>() * 2.0), 1e-15);
}

#[test]
fn a_jacobian_takes_rules_that_read_values() {
    let x = Cpu::default().tensor([1.0, 2.0]);
    let doubled = |x| custom_gradient("doubled", &x, |x| x * 2.0, |_, _, g| g.detach().map(|g: f64| g * 2.0));
    assert_eq!(jacobian(&x, doubled).array(), [[2.0, 0.0], [0.0, 2.0]]);
}

#[test]
fn a_jacobian_of_many_bands_is_whole() {
    let x = Cpu::default().normal_of::<_, f32>((1500,));
    let slopes = jacobian(&x, |x| x.flip::<0>().sin());
    assert_eq!((slopes.flip::<0>().diagonal(0).to_vec(), slopes.not_equal(0).sum().item()), (x.cos().to_vec(), 1500));
}

#[test]
fn each_sample_has_random_numbers_of_its_own() {
    let dev = Cpu::default();
    let x = dev.ones::<Rank2<2, 64>, f32>();
    let (dropped, orders) = vmap(&x, |x| (Dropout::new(0.5).forward(x), dev.permutation(20)));
    assert_ne!(dropped.select::<0>(0), dropped.select::<0>(1));
    assert_ne!(orders.select::<0>(0), orders.select::<0>(1));
    assert_eq!(orders.sum_axis::<1>().array(), [190; 2]);
}

#[test]
fn misuse_is_an_error_that_changes_nothing() {
    let dev = Cpu::default();
    let (x, y) = (normal::<f32>(&dev, &[3, 4, 2]), normal::<f32>(&dev, &[4]));
    let message = |error: Error| error.to_string();
    assert!(message(try_vmap((&x, &y), |(x, _)| x).unwrap_err()).contains("as many samples"));
    assert!(message(try_vmap(&y.sum().to_dyn(), |x| x).unwrap_err()).contains("first axis"));
    assert!(
        message(try_vmap(&normal::<f32>(&dev, &[1; 8]), |x| x.unsqueeze::<0>()).unwrap_err())
            .contains("at most 8 axes")
    );
    let norm = BatchNorm::new(&dev, 2);
    assert!(message(try_vmap(&x, |x| norm.try_forward(x)).unwrap_err()).contains("eval()"));
    assert_eq!(norm.running_mean.tensor().to_vec(), [0.0; 2]);
    let reaches_out = |x: Dyn<f32, Traced>| x.sum().try_backward().map(|_| x);
    assert!(message(try_vmap(&x.traced(), reaches_out).unwrap_err()).contains("use `grad`"));
}

#[test]
fn named_tensors_keep_their_complex_members() {
    use shapewise::complex::ComplexTensor;
    use shapewise::io::NamedTensors;
    let dev = Cpu::default();
    let z = ComplexTensor::new(&dev.tensor([1.0f32, 2.0, 3.0]), &dev.tensor([4.0, 5.0, 6.0]));
    let mut all = NamedTensors::new();
    all.insert("x", &dev.tensor([7.0f32, 8.0, 9.0]));
    all.insert_complex("z", &z).unwrap();

    let imaginary = compile(|all: NamedTensors| (all.get_complex::<Rank1<3>, f32>("z").unwrap().im() * 2.0, all));
    let (doubled, from_plan) = imaginary.call(&all);
    assert_eq!(doubled.array(), [8.0, 10.0, 12.0]);
    let (real, from_batch) = vmap(&all, |all| (all.get_complex::<Rank0, f32>("z").unwrap().re().clone(), all));
    assert_eq!(real.to_vec(), [1.0, 2.0, 3.0]);
    for same in [from_plan, from_batch] {
        assert_eq!(same.get_complex::<Rank1<3>, f32>("z").unwrap().to_vec(), z.to_vec());
        assert_eq!(same.get::<Rank1<3>, f32>("x").unwrap().array(), [7.0, 8.0, 9.0]);
    }

    let mut scalar = NamedTensors::new();
    scalar.insert_complex("z", &ComplexTensor::new(&dev.tensor(1.0f32), &dev.tensor(2.0))).unwrap();
    assert!(try_vmap(&scalar, |scalar| scalar).unwrap_err().to_string().contains("it needs a first axis"));
}

#[test]
fn a_shared_value_that_is_written_to_each_sample_gets_the_sum_of_their_gradients() {
    let dev = Cpu::default();
    let (rows, w) = (dev.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]), dev.tensor([1.0, 2.0]));
    for (adds, want) in [(true, [18.0, 26.0]), (false, [4.0, 8.0])] {
        let slope = grad(&w, |w| {
            let written = vmap(&rows, |row| {
                let mut row = row.with_tape::<Traced>().copy();
                if adds {
                    row.add_at((1..,), &w)
                } else {
                    row.assign((1..,), &w)
                }
                row
            });
            written.square().sum()
        });
        assert_eq!(slope.array(), want);
    }
}
