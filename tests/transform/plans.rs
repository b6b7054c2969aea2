//! Compiled functions of tensors: what is fused, what is read afresh, and what is refused.
use crate::{Dyn, assert_near, normal, steps};
use shapewise::Result;
use shapewise::nn::AttentionOptions;
use shapewise::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Square = Tensor<Rank2<40, 40>>;

#[test]
fn chains_fuse_across_views_and_into_sums() {
    let x: Square = Cpu::default().normal();
    type Function = fn(Square) -> Dyn;
    let cases: [(&str, Function, usize); 7] = [
        ("a chain", |x| ((&x * 2.0 + 1.0).tanh() * x).to_dyn(), 1),
        ("through a transpose and a slice", |x| ((x.exp() + 1.0).t().slice((1.., ..)).to_dyn() * 2.0).sin(), 1),
        ("into a sum", |x| (x.exp() * x).sum_axis::<0>().to_dyn(), 1),
        ("through a mask", |x| x.greater(0.5).choose(&x.exp(), 0.0).to_dyn(), 1),
        ("dead work", |x| (x.matmul(&x), x.exp()).1.to_dyn(), 1),
        (
            "repeated work, where a narrow product takes no epilogue",
            |x| (x.matmul(&x).exp() + x.matmul(&x).exp()).to_dyn(),
            2,
        ),
        ("a costly row that is broadcast is computed once", |x| (x.select::<0>(0).exp() + x).to_dyn(), 2),
    ];
    for (case, function, count) in cases {
        let compiled = compile(function);
        assert_eq!(steps(&compiled.plan(&x)).len(), count, "{case}:\n{}", compiled.plan(&x));
        assert_near(&compiled.call(&x), &function(x.clone()), 1e-5);
    }
}

#[test]
fn half_types_round_where_they_do_eagerly() {
    let function = |x: Square| ((x.to_dtype::<bf16>() * 3.3).exp() + 1.0).to_dtype::<f32>() * 0.7;
    let x: Square = Cpu::default().normal();
    assert_eq!(compile(function).call(&x), function(x));
}

#[test]
fn it_records_once_for_each_size_and_keeps_few_plans() {
    static RECORDINGS: AtomicUsize = AtomicUsize::new(0);
    let dev = Cpu::default();
    let total = compile(|x: Tensor<(usize,)>| {
        RECORDINGS.fetch_add(1, Relaxed);
        x.sum() / x.len() as f32
    });
    let recordings_after = |lens: &mut dyn Iterator<Item = usize>| {
        lens.for_each(|len| assert_eq!(total.call(&dev.full_of((len,), 2.0)).item(), 2.0));
        RECORDINGS.load(Relaxed)
    };
    assert_eq!(recordings_after(&mut [3, 4, 3, 4, 3].into_iter()), 2);
    assert_eq!(recordings_after(&mut (10..50).flat_map(|len| [len, 3])), 42);
    assert_eq!(recordings_after(&mut [4].into_iter()), 43);
}

#[test]
fn threads_share_a_function() {
    let dev = Cpu::default();
    let function = |(a, x): (Dyn, Dyn)| a.matmul(&x).tanh() + x;
    let compiled = compile(function);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (compiled, dev) = (&compiled, &dev);
            scope.spawn(move || {
                for side in (0..60).map(|call| [3, 30][(call + thread) % 2]) {
                    let (a, x) = (normal(dev, &[side, side]), normal(dev, &[side, 2]));
                    assert_near(&compiled.call((&a, &x)), &function((a, x)), 1e-5);
                }
            });
        }
    });
}

#[test]
fn inputs_and_constants_are_never_overwritten() {
    let x: Square = Cpu::default().ones();
    let compiled = compile(|mut x: Square| {
        let (kept, mut zeros) = (x.clone(), x.device().zeros::<Rank2<40, 40>, f32>());
        zeros.add_at((0..1, ..), x.slice((0..1, ..)));
        x += 1.0;
        (kept, x, zeros)
    });
    for _ in 0..2 {
        let (kept, more, mut zeros) = compiled.call(&x);
        assert_eq!([&x, &kept, &more, &zeros].map(|x| x.sum().item()), [1600.0, 1600.0, 3200.0, 40.0]);
        zeros += 5.0;
    }
}

fn noise(x: Tensor<Rank2<8, 16>>) -> Vec<Dyn> {
    let dev = x.device();
    let options = AttentionOptions::default().dropout(0.5);
    vec![
        (dev.normal::<Rank1<5>, f32>() - dev.normal::<Rank1<5>, f32>()).to_dyn(),
        (dev.uniform::<Rank1<5>, f32>(), dev.uniform::<Rank1<5>, f32>()).1.to_dyn(),
        dev.permutation(9).to_dtype().to_dyn(),
        dev.randint_of((9,), 0..100).to_dtype().to_dyn(),
        dev.bernoulli_of((20,), 0.5).to_dtype().to_dyn(),
        dev.zeros::<Rank2<9, 50>, f32>().categorical().to_dtype().to_dyn(),
        shapewise::nn::Dropout::new(0.5).forward(&x).to_dyn(),
        x.attention(&x, &x, &options).to_dyn(),
    ]
}

#[test]
fn random_numbers_are_those_of_eager_calls() {
    let (dev, compiled) = (Cpu::default(), compile(noise));
    let (x, start) = (dev.normal(), dev.random_state());
    let got = [compiled.call(&x), compiled.call(&x)];
    assert!(compiled.try_plan(&x).is_ok());
    dev.set_random_state(start);
    for (got, want) in got.concat().iter().zip([noise(x.clone()), noise(x)].concat()) {
        assert_near(got, &want, 1e-5);
    }
    assert!(got[0].iter().zip(&got[1]).all(|(first, second)| first != second));
}

#[test]
fn a_draw_on_another_thread_is_not_frozen() {
    let compiled = compile(|x: Tensor<Rank1<4>>| {
        let dev = x.device();
        &x + std::thread::scope(|scope| scope.spawn(|| dev.normal::<Rank1<4>, f32>()).join().unwrap())
    });
    let x = Cpu::default().zeros();
    assert_ne!(compiled.call(&x), compiled.call(&x));
}

#[test]
fn what_needs_values_is_refused_by_name() {
    type Vector = Tensor<(usize,)>;
    type Function = fn(Vector) -> Result<Vector>;
    let cases: [(&str, Function); 9] = [
        ("item", |x| Ok(&x * x.sum().try_item()?)),
        ("to_vec", |x| Ok(&x * x.try_to_vec()?[0])),
        ("get", |x| Ok(&x * x.try_get([0])?)),
        ("iter", |x| Ok(&x * x.try_iter()?.sum::<f32>())),
        ("map", |x| x.try_map(|x| x + 1.0)),
        ("as_mut_slice", |mut x| x.try_as_mut_slice().map(drop).map(|()| x)),
        ("mask_select", |x| x.try_mask_select(&x.greater(0))),
        ("nonzero", |x| x.try_nonzero().map(|_| x)),
        ("unique", |x| x.try_unique().map(|_| x)),
    ];
    let x = Cpu::default().ones_of((3,));
    for (name, function) in cases {
        let error = compile(function).try_call(&x).unwrap_err();
        assert!(matches!(error, Error::NeedsValues { op, .. } if op == name), "{name}: {error}");
    }
    let sampled = compile(|x: Vector| &x + x.device().sample_of((3,), shapewise::rand_distr::StandardNormal) as Vector);
    assert!(sampled.try_call(&x).unwrap_err().to_string().contains("`sample`"));
}

#[test]
fn a_tensor_that_escapes_has_no_values() {
    let (x, mut escaped) = (Cpu::default().ones::<Rank2<2, 3>, f32>(), None);
    let _ = vmap(&x, |row| escaped.insert(row * 2.0).clone());
    let escaped = escaped.unwrap();
    assert!(matches!(escaped.try_add(&escaped), Err(Error::NeedsValues { op: "add", .. })));
    assert!(escaped.try_to_vec().is_err() && escaped.as_slice().is_none() && escaped.to_string().contains("no values"));
}

#[test]
fn indices_are_checked_on_every_call() {
    let dev = Cpu::default();
    let lookup =
        compile(|(table, at): (Tensor<Rank2<3, 2>>, Tensor<Rank1<2>, i64>)| (table.embedding(&at), at.one_hot(2)));
    assert!(lookup.try_call((&dev.ones(), &dev.tensor([0, 1]))).is_ok());
    for (at, name) in [([0, 3], "embedding"), ([2, 0], "one_hot")] {
        let error = lookup.try_call((&dev.ones(), &dev.tensor(at))).unwrap_err();
        assert!(matches!(error, Error::IndexOutOfRange { op, .. } if op == name), "{error}");
    }
}

#[test]
fn values_beyond_a_quick_formula_still_get_the_careful_one() {
    let dev = Cpu::default();
    let statistics = compile(|x: Tensor<Rank1<2>>| (x.mean(), x.norm()));
    for (x, mean, norm) in [([3.0, 4.0], 3.5, 5.0), ([2e38, 2e38], 2e38, 2.828427e38), ([6.0, 8.0], 7.0, 10.0)] {
        let got = statistics.call(&dev.tensor(x));
        assert!(got.0.item() == mean && (got.1.item() / norm - 1.0).abs() < 1e-6, "{got:?}");
    }
}

#[test]
fn gradients_of_any_order_pass_through() {
    let x = Cpu::default().tensor(2.0);
    let power = compile(|x: Tensor<Rank0, f64, Cpu, Traced>| x.pow(5));
    assert_eq!(grad(&x, |x| grad(&x, |x| grad(&x, |x| power.call(&x)))).item(), 240.0);
    let third = compile(|x: Tensor<Rank0, f64>| grad(&x, |x| grad(&x, |x| grad(&x, |x| x.pow(5)))));
    assert_eq!(third.call(&x).item(), 240.0);
    // A leaf that is made inside belongs to one call.
    let leaf = compile(|x: Tensor<Rank0, f64>| {
        let leaf = x.traced();
        (leaf.square(), leaf)
    });
    let (y, own) = leaf.call(&x);
    assert_eq!(y.backward().get(&own).item(), 4.0);
}

#[test]
fn custom_rules_and_checkpoints_compile() {
    let function = |x: Square| {
        grad(&x, |x| {
            let rounded = custom_gradient("straight_through", &x, |x| x.round(), |_, _, cotangent| cotangent * 2.0);
            checkpoint(&rounded, |x| shapewise::nn::Dropout::new(0.5).forward(x.matmul(&x)).square()).square().sum()
        })
    };
    let (dev, compiled) = (Cpu::default(), compile(function));
    let (x, start) = (dev.normal(), dev.random_state());
    let got = compiled.call(&x);
    dev.set_random_state(start);
    assert_near(&got, &function(x.clone()), 1e-5);
    // The product, the same again for the checkpoint, and its two gradients.
    assert_eq!(steps(&compiled.plan(&x)).iter().filter(|step| step.contains("matmul(")).count(), 4);
}

#[test]
fn a_long_program_needs_no_deep_stack() {
    let function =
        |x: Tensor<Rank1<300>, f64>| grad(&x, |x| (0..5000).fold(x, |x, _| (x.flip::<0>() * 1.0001).sin()).sum());
    let x = Cpu::default().normal();
    assert_near(&compile(function).call(&x), &function(x), 1e-12);
}

#[cfg(feature = "linalg")]
#[test]
fn a_small_solve_joins_its_neighbours_and_still_names_a_singular_matrix() {
    type Matrix = Tensor<Rank2<3, 3>, f64>;
    let function = |(a, b): (Matrix, Matrix)| Ok((a.try_solve(&b.t())? + a.t().try_inverse()?).matmul(&b));
    let (dev, compiled) = (Cpu::default(), compile(function));
    for _ in 0..20 {
        let (a, b) = (dev.normal(), dev.normal());
        assert_eq!(steps(&compiled.plan((&a, &b))).len(), 1);
        assert_near(&compiled.call((&a, &b)), &function((a, b)).unwrap(), 1e-12);
    }
    assert!(matches!(compiled.try_call((&dev.ones(), &dev.ones())), Err(Error::Singular { .. })));
    assert!(matches!(compiled.try_call((&dev.eye(Const), &dev.full(f64::NAN))), Err(Error::NotFinite { .. })));
}
