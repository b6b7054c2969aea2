//! `scan`, `while_loop` and `cond`, against plain Rust loops and closed forms.
use crate::{Dyn, assert_near, normal, steps};
use shapewise::nn::{BatchNorm, Dropout, Linear};
use shapewise::ops::try_grad;
use shapewise::prelude::*;
use shapewise::transform::{try_cond, try_scan, try_vmap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

dims!(Time, Batch);

type Scalar<T = NoTape> = Tensor<Rank0, f64, Cpu, T>;
type Vector<const N: usize, T = NoTape> = Tensor<Rank1<N>, f64, Cpu, T>;

/// `compile(function).call(arguments)`, which must run a plan.
macro_rules! planned {
    ($function:expr, $arguments:expr) => {{
        let compiled = compile($function);
        println!("{}", compiled.plan($arguments));
        compiled.call($arguments)
    }};
}

#[test]
fn outputs_gain_the_named_axis_of_the_inputs() {
    type Series = Tensor<(Time, Const<2>), f64>;
    fn running(x: Series) -> (Vector<2>, (Series, Tensor<(Time,), bool>)) {
        scan(&x.device().zeros::<Rank1<2>, f64>(), &x, |sum, x| (&sum + &x, (sum + &x, x.sum().greater(0))))
    }
    let dev = Cpu::default();
    // None, one, and more than the eager loop stacks at once.
    for len in [0, 1, 2500] {
        let x: Series = dev.normal_of((Time(len), Const));
        for (last, (sums, signs)) in [running(x.clone()), planned!(running, &x)] {
            assert_near(&last, &x.sum_over(Time), 1e-12);
            assert_near(&sums, &x.cumsum_over(Time), 1e-12);
            assert_eq!(signs, x.sum_over(At::<1>).greater(0));
        }
    }
    let (_, powers): (_, Tensor<(Time,), f64>) = scan(&dev.tensor(1.0), Time(3), |x, ()| (&x * 2.0, x));
    assert_eq!(powers.to_vec(), [1.0, 2.0, 4.0]);
}

#[test]
fn the_state_is_replaced_all_at_once() {
    // Each next value is a view of another old one.
    let rotate = |(a, b, c): (Vector<2>, Vector<2>, Vector<2>)| {
        scan((&a, &b, &c), 4, |(a, b, c), ()| ((b.flip::<0>(), c, a), ())).0
    };
    let [a, b, c] = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]].map(|x| Cpu::default().tensor(x));
    let (a, b, c) = planned!(rotate, (&a, &b, &c));
    assert_eq!([a.array(), b.array(), c.array()], [[3.0, 4.0], [6.0, 5.0], [2.0, 1.0]]);
}

#[test]
fn recording_does_not_depend_on_the_number_of_steps() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let cost = |count: usize| {
        let slope = compile(move |rate: Scalar| {
            grad(&rate, |rate| {
                let step = |x: Scalar<Traced>, ()| {
                    CALLS.fetch_add(1, Relaxed);
                    ((x * &rate).sin(), ())
                };
                scan(&rate.ones_like().with_tape(), count, step).0
            })
        });
        (steps(&slope.plan(&Cpu::default().tensor(1.5))).len(), CALLS.swap(0, Relaxed))
    };
    assert_eq!(cost(10), cost(1_000_000_000));
}

/// A pendulum under feedback. `select`, `chunk`, `stack`, `mean`, a mask and a `cond` are all in its body.
fn swing(gains: Vector<4, Traced>, forces: Tensor<(Time,), f64, Cpu, Traced>, unrolled: bool) -> Scalar<Traced> {
    let step = |state: Vector<2, Traced>, force: Scalar<Traced>| {
        let (angle, [_, speed]) = (state.select::<0>(0), state.chunk(At::<0>, Const::<2>));
        let speed = speed.sum();
        let push = gains.select::<0>(0) * &angle + gains.select::<0>(3) * &speed + force;
        let drag = cond(&speed.greater(0), || speed.sqrt() * gains.select::<0>(1), || speed.tanh());
        let speed = speed + (push.less(2).choose(&push, 2.0) - angle.sin() - drag) * 0.1;
        let next = Tensor::stack_array(At::<0>, [&(angle + &speed * 0.1), &speed]);
        (next.clone(), next.square().mean())
    };
    let start = gains.device().tensor([0.5, -0.2]).with_tape();
    if !unrolled {
        return scan(&start, &forces, step).1.sum();
    }
    let add_step = |(state, total), at| {
        let (next, cost) = step(state, forces.select::<0>(at));
        (next, cost + total)
    };
    (0..forces.len()).fold((start, gains.device().tensor(0.0).with_tape()), add_step).1
}

#[test]
fn a_small_body_and_its_gradient_are_each_one_sequence() {
    type Inputs = (Vector<4>, Tensor<(Time,), f64>);
    let slopes = |(gains, forces): Inputs, unrolled| grad((&gains, &forces), |(g, f)| swing(g, f, unrolled));
    let dev = Cpu::default();
    let inputs: Inputs = (dev.tensor([-0.5, 0.1, 7.0, -0.3]), dev.normal_of((Time(60),)));
    let compiled = compile(move |inputs| slopes(inputs, false));
    let plan = compiled.plan(&inputs).to_string();
    assert_eq!((plan.matches("scan(").count(), plan.matches("as one sequence").count()), (2, 2), "{plan}");
    let want = slopes(inputs.clone(), true);
    for got in [compiled.call(&inputs), slopes(inputs.clone(), false)] {
        assert_near(&got.0, &want.0, 1e-12);
        assert_near(&got.1, &want.1, 1e-12);
    }
}

#[test]
fn derivatives_of_every_order_match_a_closed_form() {
    // x^6, as nested loops whose state starts as a constant.
    fn power(x: Scalar<Traced>) -> Scalar<Traced> {
        let times = |y: Scalar<Traced>| scan(&y, 3, |y, ()| (y * &x, ())).0;
        scan(&x.ones_like().with_tape(), 2, |y, ()| (cond(&y.less(1e9), || times(y.clone()), || y.clone()), ())).0
    }
    let orders = |x: Scalar| {
        let third = grad(&x, |x| grad(&x, |x| grad(&x, power)));
        (grad(&x, power), jvp(&x, &x.ones_like(), power).1, hessian(&x, power), third)
    };
    let x = Cpu::default().tensor(2.0);
    for (first, pushed, second, third) in [orders(x.clone()), planned!(orders, &x)] {
        assert_eq!([first.item(), pushed.item(), second.item(), third.item()], [192.0, 192.0, 480.0, 960.0]);
    }
}

#[test]
fn a_body_captures_parameters_and_takes_gradients() {
    type Cell = (Linear<usize, usize, f64>, Dropout);
    fn loss(cell: &Cell, x: &Tensor<(Time, usize, usize), f64>) -> Scalar {
        let step = |h: Tensor<(usize, usize), f64>, x: Tensor<(usize, usize), f64>| {
            let h = cell.1.forward(cell.0.forward(h + x).tanh());
            // A step of gradient descent on an energy, which the outer gradient goes through.
            let h = &h - grad(&h, |h| cell.0.forward(h).square().sum()) * 0.1;
            (h.clone(), h.sum())
        };
        scan(&x.select::<0>(0).zeros_like(), x, step).1.square().sum()
    }
    let dev = Cpu::default();
    // A sequence, and a plan for each step.
    for (rows, width) in [(2, 9), (3, 70)] {
        let cell = compile_module((Linear::typed(&dev, width, width), Dropout::new(0.3)));
        let x = dev.normal_of((Time(4), rows, width));
        let _ = cell.plan(&x, |cell, x| cell.value_and_grad(|cell| loss(cell, &x)));
        dev.seed(1);
        let (got, after) = (cell.call(&x, |cell, x| cell.value_and_grad(|cell| loss(cell, &x))), dev.random_state());
        dev.seed(1);
        let want = (*cell).value_and_grad(|cell| loss(cell, &x));
        assert_eq!(after, dev.random_state());
        assert_near(&got.0, &want.0, 1e-12);
        assert_near(&cell.0.weight.gradient(&got.1).unwrap(), &cell.0.weight.gradient(&want.1).unwrap(), 1e-12);
    }
}

/// Draws in a loop, in a loop within that, and in one side of a branch.
fn noisy(x: Vector<3, Traced>) -> Scalar<Traced> {
    let noise = || x.device().normal::<Rank1<3>, f64>();
    let step = |y: Vector<3, Traced>, ()| {
        let y = scan(&(y * noise()), 2, |y, ()| ((y + noise() * &x).sin(), ())).0;
        (cond(&y.sum().greater(0), || &y * noise(), || &y + &x), ())
    };
    scan(&x, 5, step).0.sum()
}

#[test]
fn a_gradient_meets_the_random_numbers_of_its_forward_pass() {
    type Function = fn(Vector<3>) -> Vector<3>;
    let functions: [Function; 3] =
        [|x| grad(&x, noisy), |x| hvp(&x, &x, noisy), |x| grad(&x, |x| checkpoint(&x, noisy).square())];
    let dev = Cpu::default();
    let x = dev.tensor([0.3, -0.7, 1.1]);
    for function in functions {
        dev.seed(3);
        let (got, after) = (planned!(function, &x), dev.random_state());
        dev.seed(3);
        assert_near(&got, &function(x.clone()), 1e-12);
        assert_eq!(after, dev.random_state());
    }
    // The function is linear, so each sample's value is its slope, whatever it drew.
    let each = |x: Tensor<Rank1<4>, f64>| {
        vmap(&x, |x| value_and_grad(&x, |x| scan(&x, 3, |y, ()| (y * x.device().normal::<Rank0, f64>(), ())).0))
    };
    for (values, slopes) in [each(dev.ones()), planned!(each, &dev.ones())] {
        assert_near(&values, &slopes, 1e-14);
        assert_ne!(values.get([0]), values.get([1]));
    }
}

#[test]
fn a_long_loop_sums_a_weights_gradient_accurately() {
    let slope = |w: Tensor<Rank0>| {
        let start = (w.zeros_like().with_tape::<Traced>(), w.device().tensor(0.1f32));
        grad(&w, |w| scan(&start, 200_000, |(x, tenth), ()| ((x + &w * &tenth, tenth), ())).0.0)
    };
    let w = Cpu::default().tensor(1.0);
    let got = planned!(slope, &w).item();
    assert!((got - 20_000.0).abs() < 0.01, "{got}");
    let halves = |w: Tensor<Rank0, bf16>| grad(&w, |w| scan(&w.zeros_like().with_tape(), 1024, |x, ()| (x + &w, ())).0);
    assert_eq!(planned!(halves, &w.to_dtype()).item().to_f32(), 1024.0);
}

#[test]
fn a_state_that_the_loss_ignores_gives_no_nan() {
    let slope = |x: Scalar| grad(&x, |x| scan((&x, &(&x - &x)), 3, |(y, z), ()| ((y * &x, (z * &x).sqrt()), ())).0.0);
    assert_eq!(planned!(slope, &Cpu::default().tensor(2.0)).item(), 32.0);
}

#[test]
fn a_state_that_changes_its_shape_names_the_step_and_both_shapes() {
    let dev = Cpu::default();
    let grows_late = |x: Dyn, ()| if x.get(&[0][..]) < 2.0 { (x + 1.0, ()) } else { (x.pad(&[[0, 1]], 0.0), ()) };
    let error = try_scan(&dev.zeros_of(DynShape::new(&[3])), 5, grows_late).unwrap_err().to_string();
    assert!(["scan", "step 2", "[3]", "[4]"].iter().all(|part| error.contains(part)), "{error}");

    let grows = compile(|x: Dyn| try_scan(&x, 5, |x, ()| (x.pad(&[[0, 1]], 0.0), ())));
    let error = grows.try_call(&normal(&dev, &[3])).unwrap_err().to_string();
    assert!(["step 0", "[3]", "[4]"].iter().all(|part| error.contains(part)), "{error}");

    let longer = try_scan(&vec![dev.tensor(1.0)], 2, |all, ()| ([all.clone(), all].concat(), ()));
    assert!(longer.unwrap_err().to_string().contains("the same lengths"));
    let uneven = try_scan((), (&normal::<f32>(&dev, &[3]), &normal::<f32>(&dev, &[4])), |(), _| ((), ()));
    assert!(uneven.unwrap_err().to_string().contains("as many steps"));
    let sides = compile(|x: Dyn| try_cond(&x.sum().greater(0), || x.clone(), || x.pad(&[[0, 1]], 0.0)));
    assert!(sides.try_call(&normal(&dev, &[3])).unwrap_err().to_string().contains("both branches"));
    let many = try_cond(&normal::<f32>(&dev, &[3]).greater(0), || (), || ());
    assert!(many.unwrap_err().to_string().contains("needs one element"));
}

/// Newton's method for a square root, and its number of rounds.
fn newton<T: Tape>(x: &Scalar<T>, limit: usize) -> (Scalar<T>, Scalar) {
    let is_rough = |(y, _): &(Scalar<T>, Scalar)| (y.square() - x).abs().greater(1e-13);
    while_loop(limit, (x, &x.zeros_like()), is_rough, |(y, rounds)| ((x / &y + y) / 2.0, rounds + 1.0))
}

#[test]
fn while_loop_stops_by_its_condition_or_its_limit() {
    let dev = Cpu::default();
    for (x, limit, rounds) in [(1.0, 50, 0.0), (2.0, 50, 5.0), (100.0, 3, 3.0), (100.0, 0, 0.0)] {
        let x = dev.tensor(x);
        let got = planned!(move |x: Scalar| newton(&x, limit), &x);
        assert_eq!((got.1.item(), &got), (rounds, &newton(&x, limit)));
    }
    let x = dev.tensor([1.0, 2.0, 100.0]);
    let each = |x: Vector<3>| vmap(&x, |x| newton(&x, usize::MAX));
    for (roots, rounds) in [each(x.clone()), planned!(each, &x)] {
        assert_near(&roots, &x.sqrt(), 1e-13);
        assert_eq!(rounds.array(), [0, 1, 2].map(|i| newton(&x.select::<0>(i), 50).1.item()));
    }
    let slopes = |x: Scalar| (grad(&x, |x| newton(&x, 20).0), hessian(&x, |x| newton(&x, 20).0));
    let (first, second) = planned!(slopes, &dev.tensor(4.0));
    assert!((first.item() - 0.25).abs() < 1e-9 && (second.item() + 1.0 / 32.0).abs() < 1e-9, "{first} {second}");
}

#[test]
fn a_sample_that_has_finished_reads_nothing_out_of_range() {
    // The sum of a table from a start to its end.
    let sums = |(table, starts): (Vector<4>, Tensor<Rank1<3>, i64>)| {
        vmap(&starts, |start| {
            let step = |(at, sum): (Tensor<Rank0, i64>, Scalar)| {
                (&at + 1, sum + table.index_select::<0, _>(&at.unsqueeze::<0>()).sum())
            };
            while_loop(9, (&start, &table.device().tensor(0.0)), |(at, _)| at.less(4), step).1
        })
    };
    let dev = Cpu::default();
    let inputs = (dev.tensor([1.0, 2.0, 4.0, 8.0]), dev.tensor([3, 0, 4]));
    assert_eq!([sums(inputs.clone()).array(), planned!(sums, &inputs).array()], [[8.0, 15.0, 0.0]; 2]);
}

#[test]
fn the_branch_that_is_not_taken_gives_no_error_and_no_nan() {
    fn root(x: Scalar<Traced>, w: &Scalar<Traced>) -> Scalar<Traced> {
        cond(&x.greater(0), || (&x * w).sqrt(), || &x * w)
    }
    let dev = Cpu::default();
    let (x, w) = (dev.tensor([4.0, -3.0]), dev.tensor(1.0));
    let single = |(x, w): (Scalar, Scalar)| grad((&x, &w), |(x, w)| root(x, &w));
    assert_eq!(planned!(single, (&x.select::<0>(1), &w)), (dev.tensor(1.0), dev.tensor(-3.0)));
    let outside = |(x, w): (Vector<2>, Scalar)| grad((&x, &w), |(x, w)| vmap(&x, |x| root(x, &w)).sum());
    for (of_x, of_w) in [outside((x.clone(), w.clone())), planned!(outside, (&x, &w))] {
        assert_eq!((of_x.array(), of_w.item()), ([0.25, 1.0], 1.0 - 3.0));
    }
    assert_eq!(vmap(&x, |x| single((x, w.clone())).1).array(), [1.0, -3.0]);

    let look_up = compile(|(table, at): (Vector<2>, Tensor<Rank1<1>, i64>)| {
        cond(&at.sum().less(2), || table.index_select::<0, _>(&at).sum(), || table.sum())
    });
    assert_eq!([1, 7].map(|at| look_up.call((&x, &dev.tensor([at]))).item()), [-3.0, 1.0]);
    assert!(look_up.try_call((&x, &dev.tensor([-9]))).is_err());
}

#[test]
fn an_op_on_captured_values_alone_stays_in_its_branch() {
    fn shifted(x: Scalar, w: &Scalar<Traced>) -> Scalar<Traced> {
        cond(&x.greater(0), || w.sqrt() + &x, || w * &x)
    }
    let dev = Cpu::default();
    let (x, w) = (dev.tensor([-2.0, -3.0]), dev.tensor(-1.0));
    assert_eq!(grad(&w, |w| vmap(&x, |x| shifted(x, &w)).sum()).item(), -5.0);
    assert_eq!(hessian(&w, |w| vmap(&x, |x| shifted(x, &w)).sum().square()).item(), 50.0);
    // Only the sample that takes the root gets its infinite slope.
    let each = vmap(&dev.tensor([2.0, -3.0]), |x| grad(&w.zeros_like(), |w| shifted(x, &w)));
    assert_eq!(each.array(), [f64::INFINITY, -3.0]);
    let of_a_constant = |x: Scalar| grad(&x.device().tensor(-1.0), |w| shifted(x.clone(), &w));
    assert_eq!(planned!(of_a_constant, &dev.tensor(-2.0)).item(), -2.0);
}

#[test]
fn a_while_loop_that_runs_no_round_gives_no_nan() {
    // The root has an infinite slope at 0, where the loop does not start.
    fn shrunk(x: Scalar<Traced>) -> Scalar<Traced> {
        while_loop(3, &x, |y| y.greater(3), |y| y / x.sqrt())
    }
    let x = Cpu::default().tensor([0.0, 4.0]);
    assert_eq!([0, 1].map(|at| planned!(|x: Scalar| grad(&x, shrunk), &x.select::<0>(at)).item()), [1.0, 0.25]);
    assert_eq!(vmap(&x, |x| grad(&x, shrunk)).array(), [1.0, 0.25]);
    assert_eq!(grad(&x, |x| vmap(&x, shrunk).sum()).array(), [1.0, 0.25]);
    let by_shared =
        |y: Scalar| grad(&x.select::<0>(0), |w| while_loop(3, &(&y * w.exp()), |y| y.greater(9), |y| y * w.sqrt()));
    assert_eq!(vmap(&x, by_shared), x);

    let endless = compile(|x: Scalar| try_grad(&x, |x| newton(&x, usize::MAX).0));
    assert!(endless.try_call(&x.sum()).unwrap_err().to_string().contains("each of `limit` rounds"));
}

#[test]
fn a_loop_of_no_steps_needs_its_closure_only_for_the_shapes_of_outputs() {
    let x = Cpu::default().tensor(3.0);
    assert_eq!(scan(&x, 0, |y, ()| (&y * y.item(), ())).0, x);
    assert_eq!(while_loop(0, &x, |y| y.greater(0), |y| &y * y.item()), x);
    let error = try_scan(&x, 0, |y, ()| (&y * y.item(), y)).unwrap_err().to_string();
    assert!(error.contains("with no steps") && error.contains("`item`"), "{error}");
}

#[test]
fn a_batch_of_loops_is_a_loop_over_each_sample() {
    type Series<T = NoTape> = Tensor<(Time,), f64, Cpu, T>;
    type All = Tensor<(Batch, Time), f64>;
    let each = |(gains, forces): (Vector<4>, All)| {
        vmap(&forces, |forces: Series| grad((&gains, &forces), |(g, f)| swing(g, f, false)))
    };
    let total = |(gains, forces): (Vector<4>, All)| {
        grad((&gains, &forces), |(g, f)| vmap(&f, |f| swing(g.clone(), f, false)).sum())
    };
    let dev = Cpu::default();
    let inputs = (dev.tensor([-0.5, 0.1, 7.0, -0.3]), dev.normal_of::<_, f64>((Batch(3), Time(12))) * 3.0);
    let (of_gains, of_forces) = each(inputs.clone());
    for at in 0..3 {
        let want = grad((&inputs.0, &inputs.1.select::<0>(at)), |(g, f)| swing(g, f, true));
        assert_near(&of_gains.select::<0>(at), &want.0, 1e-12);
        assert_near(&of_forces.select::<0>(at), &want.1, 1e-12);
    }
    assert_near(&planned!(each, &inputs).0, &of_gains, 1e-12);
    for got in [total(inputs.clone()), planned!(total, &inputs)] {
        assert_near(&got.0, &of_gains.sum_over(Batch), 1e-12);
        assert_near(&got.1, &of_forces, 1e-12);
    }
}

#[test]
fn values_beyond_a_quick_formula_are_noticed_inside_a_loop() {
    let means = |x: Tensor<Rank2<3, 2>>| scan((), &x, |(), row| ((), row.mean())).1;
    let x = Cpu::default().tensor([[1.0, 3.0], [3e38, 3e38], [0.0, 1.0]]);
    assert_eq!(planned!(means, &x).array(), [2.0, 3e38, 0.5]);
}

#[test]
fn a_large_state_is_written_in_place_and_the_start_is_not() {
    let spread = |x: Tensor<Rank1<5000>, f64>| {
        let step = |mut x: Tensor<Rank1<5000>, f64>, ()| {
            let shifted = x.slice((..4,)) + 1.0;
            x.assign((1..5,), shifted);
            (x, ())
        };
        scan(&x, 3, step).0
    };
    let x = Cpu::default().zeros();
    assert_eq!(planned!(spread, &x).slice((..6,)).to_vec(), [0.0, 1.0, 2.0, 3.0, 3.0, 0.0]);
    assert_eq!(x.sum().item(), 0.0);
}

#[test]
fn a_recorded_body_cannot_change_a_module() {
    let dev = Cpu::default();
    let (norm, x) = (compile_module(BatchNorm::new(&dev, Const::<2>)), dev.normal::<Rank2<4, 2>, f32>());
    let outcome = norm.try_call(&x, |norm, x| try_scan(&x, 3, |x, ()| Ok((norm.try_forward(x)?, ()))));
    assert!(outcome.unwrap_err().to_string().contains("cannot change inside a `scan`"));
    let reads = try_vmap(&x, |x| try_scan(&x, 3, |x, ()| Ok((&x * x.sum().try_item()?, ()))));
    assert!(matches!(reads, Err(Error::NeedsValues { .. })));
}

#[test]
fn a_tall_matrix_in_any_layout_is_multiplied_from_both_sides() {
    type Tall = Tensor<Rank2<900, 5>, f64>;
    // Gradient descent on least squares.
    let fit = |(x, y): (Tall, Vector<900>)| {
        let step = |w: Vector<5>, ()| (&w - grad(&w, |w| (x.matmul(&w) - &y).square().mean()) * 0.3, ());
        scan(&x.device().zeros(), 10, step).0
    };
    let dev = Cpu::default();
    let (x, y): (Tall, _) = (dev.normal(), dev.normal());
    for x in [x.flip::<0>(), x.t().contiguous().t(), x] {
        assert_near(&planned!(fit, (&x, &y)), &fit((x, y.clone())), 1e-13);
    }
}
