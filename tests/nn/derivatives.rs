//! Derivatives by a module's parameters.
use crate::{assert_refused, gradient, plain, scalar};
use shapewise::io::{AnyTensor, NamedTensors};
use shapewise::nn::*;
use shapewise::optim::{Lbfgs, Sgd};
use shapewise::prelude::*;
use shapewise::testing::assert_close;
use std::sync::Barrier;
use std::thread;

#[test]
fn both_towers_count_whatever_the_tapes_of_their_inputs() {
    let (dev, weight) = (Cpu::default(), Param::from(Cpu::default().tensor([[1.0f32]])));
    let (f, a, b) = (Linear { weight, bias: None }, dev.tensor([3.0f32]).traced(), dev.tensor([2.0f32]));
    let loss = |f: &Linear<Const<1>, Const<1>>| (f.forward(&a) - f.forward(&b)).square().sum();
    assert_eq!(f.weight.gradient(&f.grad(loss)).unwrap().to_vec(), [2.0]);
    // To `backward` the weight is a constant.
    assert_eq!(loss(&f).backward().get(&a).to_vec(), [2.0]);
    assert_refused(loss(&f).backward().try_get(&f.weight.tensor().with_tape::<Traced>()), &["constant", "model.grad"]);
}

#[test]
fn what_is_rebuilt_inside_the_closure_keeps_its_history() {
    type First = fn(&Param<Rank0>) -> Tensor<Rank0>;
    let cases: [(&str, First, f32); 13] = [
        // (case, the output of the first weight, its gradient)
        ("to_dtype", |w| w.to_dtype::<bf16>().tensor().to_dtype(), 3.0),
        ("to_device", |w| plain(&w.to_device(&Cpu::default())), 3.0),
        ("Param::from", |w| plain(&Param::from(plain(w) * 5.0)), 15.0),
        ("Buffer::from", |w| Buffer::from(plain(w) * 5.0).tensor(), 15.0),
        ("state", |w| w.state().unwrap().get("").unwrap(), 3.0),
        ("AnyTensor", |w| AnyTensor::from(&plain(w).with_tape::<Traced>()).downcast().unwrap(), 3.0),
        (
            "load_state",
            |w| {
                let mut other = Param::<Rank0, f64>::from(Cpu::default().tensor(0.0));
                other.load_state(&w.state().unwrap()).unwrap();
                other.tensor().to_dtype()
            },
            3.0,
        ),
        ("collate", |w| Collate::collate(&Cpu::default(), vec![plain(w), plain(w)]).unwrap().sum(), 6.0),
        ("share", |w| plain(&w.share()), 3.0),
        (
            "set",
            |w| {
                let mut other = scalar(0.0);
                other.set(&(plain(w) * 5.0)).unwrap();
                plain(&other)
            },
            15.0,
        ),
        (
            "set on a clone",
            |w| {
                let mut other = w.clone();
                other.set(&(plain(w) * 5.0)).unwrap();
                plain(&other)
            },
            15.0,
        ),
        (
            "a frozen layer of computed weights",
            |w| {
                let mut other = Param::from(plain(w) * 5.0);
                other.freeze();
                plain(&other)
            },
            15.0,
        ),
        (
            "a buffer that is set",
            |w| {
                let buffer = Buffer::from(Cpu::default().tensor(0.0f32));
                buffer.set(&(plain(w) * 5.0)).unwrap();
                buffer.tensor()
            },
            15.0,
        ),
    ];
    let model = (scalar(2.0), scalar(3.0));
    for (case, first, expected) in cases {
        let gradients = model.grad(|(a, b)| first(a) * plain(b));
        assert_eq!(gradient(&model.0, &gradients), Some(expected), "{case}");
    }
}

#[test]
fn a_layer_that_is_made_from_another_passes_the_gradient_on_or_says_why_not() {
    let dev = Cpu::seeded(1);
    let (linear, x) = (Linear::new(&dev, 64, 2), dev.normal_of::<_, f32>((3, 64)));
    assert_refused(linear.try_grad(|linear| QuantizedLinear::of(linear).forward(&x).sum()), &["rounding", "fork"]);

    let lora = Lora::new(linear, 1, 2.0);
    let [apart, merged] = [lora.grad(|lora| lora.forward(&x).sum()), lora.grad(|lora| lora.merged().forward(&x).sum())];
    assert_close!(lora.lora_b.weight.gradient(&merged).unwrap(), lora.lora_b.weight.gradient(&apart).unwrap());
}

#[test]
fn gradients_by_name_are_differentiated_in_turn() {
    let w = scalar(2.0);
    let slope = |w: &Param<Rank0>| w.grad(|w| plain(w).pow(3)).by_name(w).get::<Rank0, f32>("").unwrap();
    assert_eq!(gradient(&w, &w.grad(slope)), Some(12.0));
}

#[test]
fn what_has_no_tape_in_its_type_holds_no_leaf() {
    let (x, mut named, mut w) = (Cpu::default().tensor(2.0f32).traced(), NamedTensors::new(), scalar(1.0));
    named.insert("start", &x);
    assert_eq!((&x * named.get::<Rank0, f32>("start").unwrap()).backward().get(&x).item(), 2.0);
    // Otherwise each update by hand would lengthen a chain of histories.
    let step = w.gradient(&w.grad(|w| plain(w) * &x)).unwrap();
    w.set(&(plain(&w) - step)).unwrap();
    assert_eq!(plain(&w).graph().to_string(), "%0: f32[] = constant");
}

#[test]
fn a_new_leaf_in_the_closure_cuts_nothing_off_silently() {
    let model = (scalar(2.0), scalar(3.0));
    assert_refused(
        model.try_grad(|(a, b)| plain(a).traced() * plain(b)),
        &["traced", "with_tape", "detach().traced()"],
    );
    let both = |gradients| [&model.0, &model.1].map(|w| gradient(w, &gradients));
    assert_eq!(both(model.grad(|(a, b)| plain(a).with_tape::<Traced>() * plain(b))), [Some(3.0), Some(2.0)]);
    assert_eq!(both(model.grad(|(a, b)| plain(a).detach().traced() * plain(b))), [None, Some(2.0)]);

    let x = Cpu::default().tensor(2.0f32);
    assert_refused(shapewise::ops::try_grad(&x, |x| x.square().traced() * x), &["traced", "with_tape"]);
}

#[test]
fn an_inner_derivative_keeps_what_its_closure_holds() {
    // Each gives the slope of w x^2 at x = 2, which is 4 w.
    let (dev, w) = (Cpu::default(), Cpu::default().tensor(3.0f32).traced());
    let (x, one) = (dev.tensor(2.0f32), dev.tensor(1.0f32));
    let f = |x: Tensor<Rank0, f32, Cpu, Traced>| x.square() * &w;
    let cases = [
        ("grad", grad(&x, f)),
        ("value_and_grad", value_and_grad(&x, f).0 / 3.0 + value_and_grad(&x, f).1 * (2.0 / 3.0)),
        ("vjp", vjp(&x, &one, f).1),
        ("jvp", jvp(&x, &one, f).1),
        ("hvp", hvp(&x, &x, f)),
        ("jacobian", jacobian(&x, f).sum()),
        ("hessian", hessian(&x, f).sum() * 2.0),
    ];
    for (case, slope) in cases {
        assert!(((&w + slope).backward().get(&w).item() - 5.0).abs() < 1e-6, "{case}");
    }
}

#[test]
fn only_detach_and_freezing_cut_the_graph() {
    let mut model = (scalar(2.0), scalar(3.0), scalar(5.0), scalar(7.0));
    model.2.freeze();
    let gradients = model.grad(|(a, b, c, _)| plain(a) * plain(b).detach() * plain(c));
    assert_eq!(
        [&model.0, &model.1, &model.2, &model.3].map(|w| gradient(w, &gradients)),
        [Some(15.0), None, None, None]
    );
}

#[test]
fn a_tensor_kept_from_an_earlier_closure_is_a_constant() {
    let (w, mut kept) = (scalar(3.0), None);
    let _ = w.grad(|w| kept.insert(plain(w).square()).clone());
    let kept = kept.unwrap();
    assert_eq!(gradient(&w, &w.grad(|w| plain(w) * &kept)), Some(9.0));
    assert_eq!(kept.graph().to_string(), "%0: f32[] = constant");
}

#[test]
fn a_closure_that_panics_leaves_inference_unrecorded() {
    let w = scalar(3.0);
    assert!(std::panic::catch_unwind(|| w.grad(|_| -> Tensor<Rank0> { panic!("in the loss") })).is_err());
    assert_eq!(plain(&w).graph().to_string(), "%0: f32[] = constant");
}

#[test]
fn threads_differentiate_one_model_side_by_side() {
    let (w, barrier) = (scalar(3.0), Barrier::new(4));
    let work = |factor: f32| {
        let loss = |w: &Param<Rank0>| {
            barrier.wait();
            plain(w).square() * factor
        };
        (0..50).for_each(|_| assert_eq!(gradient(&w, &w.grad(loss)), Some(6.0 * factor)));
    };
    thread::scope(|scope| (1..=4).for_each(|factor| drop(scope.spawn(move || work(factor as f32)))));
}

#[test]
fn derivatives_inside_the_closure_are_differentiated() {
    // Each gives the slope of w^2 x^2 at x = 5, which is 10 w^2, or else a multiple of it.
    let (w, x, one) = (scalar(3.0), Cpu::default().tensor(5.0f32), Cpu::default().tensor(1.0f32));
    let f = |x: Tensor<Rank0, f32, Cpu, Traced>| (x * plain(&w)).square();
    let leaf = x.traced();
    let cases: [(&str, &dyn Fn() -> Tensor<Rank0>); 7] = [
        ("grad", &|| grad(&x, f)),
        ("vjp", &|| vjp(&x, &one, f).1),
        ("jvp", &|| jvp(&x, &one, f).1),
        ("hvp", &|| hvp(&x, &x, f)),
        ("jacobian", &|| jacobian(&x, f).sum()),
        ("hessian", &|| hessian(&x, f).sum() * 5.0),
        ("backward", &|| f(leaf.clone()).backward().get(&leaf)),
    ];
    for (case, slope) in cases {
        let (value, gradients) = w.value_and_grad(|_| slope());
        assert_eq!((value.item(), gradient(&w, &gradients)), (90.0, Some(60.0)), "{case}");
    }
    let by_direction = w.grad(|w| jvp(&x, &plain(w), |x| x.square()).1);
    assert_eq!(gradient(&w, &by_direction), Some(10.0));
}

#[test]
fn a_models_own_gradient_can_be_part_of_its_loss() {
    let w = scalar(2.0);
    let slope = |w: &Param<Rank0>| w.gradient(&w.grad(|w| plain(w).pow(3))).unwrap();
    assert_eq!(gradient(&w, &w.grad(slope)), Some(12.0));
    let elsewhere = w.try_grad(|w| thread::scope(|scope| scope.spawn(|| slope(w)).join().unwrap()));
    assert_refused(elsewhere, &["another thread", "detach"]);
}

#[test]
fn a_custom_gradient_cannot_hide_a_parameter() {
    let (w, x) = (scalar(2.0), Cpu::default().tensor(5.0f32));
    let hidden = |w: &Param<Rank0>| custom_gradient("scaled", &x, |x| x * plain(w), |_, _, cotangent| cotangent);
    assert_refused(w.try_grad(hidden), &["scaled", "pass the parameter as an input"]);
    let passed = w.grad(|w| custom_gradient("doubled", &plain(w), |w| w.round(), |_, _, cotangent| cotangent * 2.0));
    assert_eq!(gradient(&w, &passed), Some(2.0));
}

#[test]
fn writes_in_place_keep_the_history() {
    let w = scalar(3.0);
    let gradients = w.grad(|w| {
        let (mut total, mut product) = (Cpu::default().tensor(1.0f32), Cpu::default().tensor(0.0f32));
        total *= plain(w);
        total.mul_into(&plain(w), &mut product);
        product += &total;
        product
    });
    assert_eq!(gradient(&w, &gradients), Some(7.0));
}

#[test]
fn a_cache_passes_gradients_to_earlier_positions() {
    let dev = Cpu::seeded(3);
    let (layer, x) = (MultiHeadAttention::new(&dev, Const::<4>, 2), dev.normal_of::<_, f32>((5, Const::<4>)));
    let causal = AttentionOptions::causal();
    let whole = layer.grad(|layer| layer.attend(&x, &causal).square().sum());
    let stepwise = layer.grad(|layer| {
        let mut cache = KvCache::new();
        let step = |at| layer.attend_cached(&x.slice((at..at + 1, ..)), &mut cache, &causal).square().sum();
        (0..5).map(step).reduce(|a, b| a + b).unwrap()
    });
    assert_close!(layer.in_proj_weight.gradient(&stepwise).unwrap(), layer.in_proj_weight.gradient(&whole).unwrap());
}

#[test]
fn products_with_the_jacobian_and_the_hessian_have_their_closed_forms() {
    let (dev, model) = (Cpu::default(), (scalar(2.0), scalar(3.0), scalar(9.0)));
    let f = |(a, b, _): &(Param<Rank0>, Param<Rank0>, Param<Rank0>)| plain(a).square() * plain(b);
    let mut named = NamedTensors::new();
    named.insert("0", &dev.tensor(1.0f32));
    named.insert("1", &dev.tensor(10.0f64));
    let tangents = Gradients::from_named(&model, &named).unwrap();
    assert_eq!(model.jvp(&tangents, f).1.item(), 52.0);
    let product = model.hvp(&tangents, f);
    assert_eq!([&model.0, &model.1, &model.2].map(|w| gradient(w, &product)), [Some(46.0), Some(4.0), Some(0.0)]);
    assert_eq!(gradient(&model.1, &model.vjp(&dev.tensor(2.0), f).1), Some(8.0));
    assert_eq!(model.jacobian(f).values().map(|block| block.item()).collect::<Vec<_>>(), [12.0, 4.0, 0.0]);

    assert_refused(scalar(0.0).try_jvp(&tangents, plain), &["no parameter"]);
    named.insert("0", &dev.tensor([1.0f32]));
    named.insert("3", &dev.tensor(1.0f32));
    assert_refused(Gradients::from_named(&model, &named), &["extra: 3", "0 is f32 [1]"]);
}

#[test]
fn several_models_train_together() {
    let (mut a, mut b) = (scalar(2.0), scalar(3.0));
    let mut both = (&mut a, &mut b);
    let gradients = both.grad(|(a, b)| plain(a) * plain(b));
    Sgd::new(1.0).step(&mut both, &gradients);
    assert_eq!((plain(&a).item(), plain(&b).item()), (-1.0, 1.0));
}

#[test]
fn layers_and_tuples_of_them_take_a_borrowed_input() {
    let dev = Cpu::default();
    let (x, layer) = (dev.normal_of::<_, f32>((2, Const::<3>)), Linear::new(&dev, Const::<3>, Const::<3>));
    let expected = &x + layer.forward(x.clone());
    assert_eq!(&x + layer.forward(&x), expected);
    assert_eq!(&x + (layer.clone(), None::<Relu>).forward(&x), expected);
    assert_eq!(&x + Box::new(layer).forward(&x), expected);
}

#[test]
fn a_hand_written_update_is_told_the_remedy() {
    let mut w = Cpu::default().tensor(1.0f32).traced();
    w -= w.square().backward().get(&w) * 0.1;
    assert_refused(w.square().backward().try_get(&w), &["w = w.traced()", "Param"]);
}

#[test]
fn a_setting_that_makes_no_sense_is_named() {
    let (dev, x) = (Cpu::default(), Cpu::default().tensor([[8.0f32], [12.0]]));
    for (momentum, eps, named) in [(-1.0, 1e-5, "momentum is -1"), (1.5, 1e-5, "momentum"), (0.1, -1.0, "eps is -1")] {
        let mut norm = BatchNorm::new(&dev, 1);
        (norm.momentum, norm.eps) = (momentum, eps);
        assert_refused(norm.try_forward(&x), &[named]);
        assert_eq!(norm.running_var.tensor().to_vec(), [1.0]);
    }
    assert_refused(x.try_layer_norm(1, -1.0), &["layer_norm", "eps is -1"]);
    assert_refused(x.try_rms_norm(1, f64::NAN), &["rms_norm", "eps is NaN"]);
    assert_refused(x.try_attention(&x, &x, &AttentionOptions::default().scale(f64::NAN)), &["scale is NaN"]);
    assert_refused(LeakyRelu(f64::INFINITY).try_forward(&x), &["slope is inf"]);
    assert_refused(Param::<_>::new(&dev, (2,), Init::Normal(-1.0)).try_tensor(), &["deviation is -1"]);
    assert_refused(Gradients::<Cpu>::default().try_scale(f64::NAN), &["factor is NaN"]);
}

#[test]
fn learned_class_weights_get_their_gradient() {
    let dev = Cpu::default();
    let (weight, logits) = (shapewise::nn::Param::from(dev.tensor([1.0f64, 2.0])), dev.zeros::<Rank2<3, 2>, f64>());
    let gradients = weight.grad(|weight| {
        let options = shapewise::ops::CrossEntropyOptions::default().weight(&weight.tensor()).sum();
        logits.cross_entropy_with(&dev.tensor([0, 1, 1]), &options)
    });
    // Each row costs ln 2 times the weight of its class.
    shapewise::testing::assert_close!(weight.gradient(&gradients).unwrap(), dev.tensor([1.0f64, 2.0]) * 2f64.ln());
}

#[test]
fn a_checkpoint_runs_again_in_the_mode_of_its_first_run() {
    let mut dropout = Dropout::new(0.5);
    let (x, shared) = (Cpu::seeded(1).ones::<Rank1<32>, f32>().traced(), dropout.share());
    let y = checkpoint(&x, move |x| shared.forward(x));
    dropout.eval();
    assert!(y.to_vec().contains(&0.0));
    assert_eq!(y.sum().backward().get(&x).to_vec(), y.to_vec());
}

#[test]
fn an_outer_derivative_passes_through_the_norm_of_clipped_gradients() {
    let model = (scalar(3.0), scalar(4.0));
    let gradients = model.grad(|model| {
        let mut inner = model.grad(|(a, b)| plain(a).square() + plain(b).square());
        inner.clip_norm(model, 5.0);
        model.0.gradient(&inner).unwrap()
    });
    // Those of 5 a / sqrt(a^2 + b^2).
    for (param, expected) in [(&model.0, 0.64), (&model.1, -0.48)] {
        assert!((gradient(param, &gradients).unwrap() - expected).abs() < 1e-6);
    }
}

#[test]
fn a_minimum_from_lbfgs_is_no_silent_constant() {
    let w = scalar(2.0);
    let minimum = |w: &Param<Rank0>| {
        let mut point = scalar(1.0);
        Lbfgs::default().minimize(&mut point, |point| (plain(point) - plain(w)).square());
        plain(&point)
    };
    assert_refused(w.try_grad(|w| minimum(w) + plain(w)), &["Lbfgs", "Newton step"]);

    let gradients = w.grad(|w| {
        let start = minimum(w).detach();
        &start - grad(&start, |point| (point - plain(w)).square()) / 2.0 + plain(w)
    });
    assert_eq!(gradient(&w, &gradients), Some(2.0));
}

#[test]
fn generated_weights_that_are_frozen_pass_the_gradient_through_a_compiled_module() {
    let w = scalar(3.0);
    let gradients = w.grad(|w| {
        let mut generated = Param::from(plain(w).square());
        generated.freeze();
        compile_module(generated).call(&Cpu::default().tensor(1.0f32), |generated, x| plain(generated) * x) + plain(w)
    });
    assert_eq!(gradient(&w, &gradients), Some(7.0));
}
