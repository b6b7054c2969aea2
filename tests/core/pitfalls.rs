//! Faults that other tensor libraries have had.
use crate::{assert_near, assert_refused};
use shapewise::prelude::*;
use shapewise::shape::Stepped;
use std::thread;

fn slope(at: f64, f: impl Fn(&Tensor<Rank0, f64, Cpu, Traced>) -> Tensor<Rank0, f64, Cpu, Traced>) -> f64 {
    let x = Cpu::default().tensor(at).traced();
    f(&x).backward().get(&x).item()
}

#[test]
fn a_clone_stays_in_the_graph() {
    assert_eq!(slope(2.0, |x| x * x.clone().square()), 12.0);
    assert_eq!(slope(2.0, |x| x * x.detach().square()), 4.0);
}

#[test]
fn a_tensor_may_be_both_operands() {
    assert_eq!(
        [slope(3.0, |x| x * x), slope(3.0, |x| x + x), slope(3.0, |x| x - x), slope(3.0, |x| x / x)],
        [6.0, 2.0, 0.0, 0.0]
    );
}

#[test]
fn a_fallible_op_returns_its_error() {
    let dev = Cpu::default();
    assert_refused(dev.ones_of::<_, f32>((2,)).try_add(dev.ones_of::<_, f32>((3,))), &["add", "[2]", "[3]", "axis 0"]);
}

#[test]
fn half_sums_do_not_stall() {
    let dev = Cpu::default();
    assert_eq!(dev.ones::<Rank1<4096>, f16>().sum().item(), f16::from_f32(4096.0));
    assert_eq!(dev.ones::<Rank1<4096>, bf16>().sum().item(), bf16::from_f32(4096.0));
    let (x, tall) = (dev.ones::<Rank1<1>, f16>().traced(), dev.ones_of::<_, f16>((4096, One)));
    assert_eq!((&x * &tall).sum().backward().get(&x).array(), [f16::from_f32(4096.0)]);
    assert_eq!(tall.t().matmul(&tall).to_vec(), [f16::from_f32(4096.0)]);
    assert_eq!(tall.cumsum::<0>().max().item(), f16::from_f32(4096.0));
}

#[test]
fn the_error_of_a_sum_does_not_grow_with_its_length() {
    let (dev, len) = (Cpu::default(), 1 << 20);
    let (tenths, want) = (dev.full_of((len, 2), 0.1f32), f64::from(0.1f32) * len as f64);
    let sums = [
        tenths.sum() / 2,
        tenths.sum_axis::<0>().max(),
        tenths.t().contiguous().sum_axis::<1>().max(),
        tenths.cumsum::<0>().max(),
    ];
    assert_near(&sums.map(|sum| sum.item().into()), &[want; 4], 1e-6);
}

#[test]
fn the_power_rule_forms_no_zero_times_infinity() {
    assert_eq!(Cpu::default().tensor(0.0).pow(0).item(), 1.0);
    assert_eq!([0.0, 5e-324].map(|at| slope(at, |x| x.pow(0))), [0.0; 2]);
    assert_eq!(slope(2.0, |y| pow(0.0, y)), 0.0);
}

#[test]
fn tied_extremes_share_the_gradient() {
    let x = Cpu::default().tensor([3.0, 3.0, 1.0]).traced();
    assert_eq!(x.max().backward().get(&x).array(), [0.5, 0.5, 0.0]);
    assert_eq!((-&x).min().backward().get(&x).array(), [-0.5, -0.5, 0.0]);
}

#[test]
fn empty_tensors_reduce() {
    let dev = Cpu::default();
    assert_eq!(dev.zeros::<Rank1<0>, f32>().sum().item(), 0.0);
    assert_eq!(dev.zeros::<Rank2<0, 3>, f32>().sum_axis::<0>().array(), [0.0; 3]);
}

#[test]
fn the_order_of_branches_does_not_matter() {
    let branches = |x: &Tensor<Rank0, f64, Cpu, Traced>| {
        let m = 2.0 * x;
        (&m * &m, 3.0 * &m)
    };
    assert_eq!(slope(1.5, |x| Some(branches(x)).map(|(a, b)| a + b).unwrap()), 18.0);
    assert_eq!(slope(1.5, |x| Some(branches(x)).map(|(a, b)| b + a).unwrap()), 18.0);
}

#[test]
fn gradients_sum_over_broadcast_axes() {
    let dev = Cpu::default();
    let (a, b) = (dev.tensor([[1.0], [2.0]]).traced(), dev.tensor([10.0, 20.0, 30.0]).traced());
    let gradients = (&a * &b).sum().backward();
    assert_eq!((gradients.get(&a).array(), gradients.get(&b).array()), ([[60.0], [60.0]], [3.0; 3]));
}

#[test]
fn the_gradient_of_a_division_does_not_square_the_divisor() {
    for value in [2f32.powi(-100), 2f32.powi(100)] {
        let b = Cpu::default().tensor(value).traced();
        for quotient in [b.detach() / &b, fuse((&b.detach(), &b), |(a, b)| a / b)] {
            assert_eq!(quotient.backward().get(&b).item(), -1.0 / value);
        }
    }
}

#[test]
fn a_float_scalar_makes_integers_float() {
    assert_eq!((Cpu::default().tensor([1i32, 2, 3]) * 0.5).array(), [0.5f32, 1.0, 1.5]);
}

#[test]
fn integer_arithmetic_never_traps() {
    let dev = Cpu::default();
    let lowest = dev.tensor([i32::MIN]);
    assert_eq!((&lowest / -1).array(), [2147483648.0]);
    let by_zero = (dev.tensor([1i32, 0, -1]) / 0).array();
    assert!(by_zero[0] == f32::INFINITY && by_zero[1].is_nan() && by_zero[2] == f32::NEG_INFINITY);
    assert_eq!([-&lowest, lowest.abs(), &lowest * -1].map(|x| x.array()), [[i32::MIN]; 3]);
    assert_eq!(dev.tensor([2i32, -1, 0, 3]).pow(dev.tensor([32, -3, 0, 4])).array(), [0, -1, 1, 81]);
}

#[test]
fn a_scalar_is_not_rounded_to_half_precision() {
    let half = |value: f32| Cpu::default().tensor([f16::from_f32(value)]);
    assert_eq!(half(0.125) * 131072.0, half(16384.0));
    assert_eq!(half(1024.0) / 131072.0, half(0.0078125));
}

#[test]
fn a_cast_to_a_half_type_rounds_once() {
    let dev = Cpu::default();
    let above_a_tie = |digits: i32| dev.tensor(1.0 + 2f64.powi(-digits) + 2f64.powi(-40));
    assert_eq!(above_a_tie(11).to_dtype::<f16>().item().to_f64(), 1.0 + 2f64.powi(-10));
    assert_eq!(above_a_tie(8).to_dtype::<bf16>().item().to_f64(), 1.0 + 2f64.powi(-7));
    assert_eq!(
        dev.tensor((1i64 << 40) + (1 << 32) + 1).to_dtype::<bf16>().item().to_f64(),
        2f64.powi(40) + 2f64.powi(33)
    );
}

#[test]
fn an_op_in_place_reads_nothing_that_it_has_overwritten() {
    let mut a = Cpu::default().tensor([[1, 2], [3, 4]]);
    a += a.t();
    assert_eq!(a.array(), [[2, 5], [5, 8]]);
    let view = a.flip::<0>();
    view.mul_into(&view, &mut a);
    assert_eq!((a.array(), view.array()), ([[25, 64], [4, 25]], [[5, 8], [2, 5]]));
}

#[test]
fn an_op_in_place_spares_what_a_gradient_needs() {
    let w = Cpu::default().tensor([3.0]).traced();
    let mut h = &w * 2.0;
    h *= &w;
    h *= &w;
    assert_eq!(h.sum().backward().get(&w).array(), [54.0]);
}

#[test]
fn empty_products_keep_their_checks_and_their_graph() {
    let dev = Cpu::default();
    let (a, b) = (dev.zeros::<Rank2<2, 0>, f32>().traced(), dev.zeros::<Rank2<0, 3>, f32>().traced());
    let gradients = a.matmul(&b).sum().backward();
    assert_eq!(a.matmul(&b).array(), [[0.0; 3]; 2]);
    assert_eq!([gradients.get(&a).dims(), gradients.get(&b).dims()], [[2, 0], [0, 3]]);
    assert_refused(dev.zeros_of::<_, f32>((0, 2)).try_matmul(&dev.zeros_of::<_, f32>((3, 4))), &["[0, 2]", "[3, 4]"]);
}

#[test]
fn a_chain_of_a_million_ops_runs_backward_and_drops_on_a_small_stack() {
    let run = || {
        let x = Cpu::default().tensor(0.0).traced();
        let chain = |len| (0..len).fold(x.clone(), |y, _| y + 1.0);
        drop(chain(200_000));
        let y = chain(1_000_000);
        assert_eq!((y.item(), y.backward().get(&x).item()), (1e6, 1.0));
        // A closure that holds the step before is another way to make a chain.
        drop((0..50_000).fold(x.clone(), |y, _| checkpoint(&x, move |x| x + &y)));
    };
    thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap().join().unwrap();
}

#[test]
fn threads_differentiate_through_shared_leaves() {
    let w = Cpu::default().tensor([1.0, 2.0]).traced();
    thread::scope(|scope| {
        for k in [1.0, 2.0, 3.0, 4.0] {
            let w = &w;
            scope.spawn(move || {
                (0..200).for_each(|_| assert_eq!((k * w * w).sum().backward().get(w).array(), [2.0 * k, 4.0 * k]))
            });
        }
    });
}

#[test]
fn a_seed_repeats_the_random_numbers() {
    let dev = Cpu::default();
    let pair = || {
        dev.seed(7);
        [dev.normal::<Rank1<4>, f32>(), dev.normal()]
    };
    let (first, second) = (pair(), pair());
    assert_eq!(first, second);
    assert_ne!(first[0], first[1]);
}

#[test]
fn layout_does_not_choose_a_path_without_a_gradient() {
    let dev = Cpu::default();
    for (stored, step) in
        [(dev.tensor_from_vec(vec![3.0, 4.0], (2,)), 1), (dev.tensor_from_vec(vec![3.0, 9.0, 4.0], (3,)), 2)]
    {
        let x = stored.traced();
        let first =
            x.slice_over(At::<0>, Stepped::new(.., step)).rms_norm_affine(&dev.tensor([1.0, 1.0]), 0.0).select::<0>(0);
        assert_near(&[first.item()], &[0.848528], 1e-6);
        assert_near(
            &first.backward().get(&x).slice_over(At::<0>, Stepped::new(.., step)).to_vec(),
            &[0.181019, -0.135765],
            1e-6,
        );
    }
}

#[test]
fn only_fuse_skips_the_rounding_of_intermediates() {
    for len in [1, 100_000] {
        let x = Cpu::default().full_of((len,), f16::from_f32(512.0));
        assert_eq!(((&x * &x) / &x).min().item(), f16::INFINITY);
        assert_eq!(fuse(&x, |x| x * x / x), x);
    }
}

#[test]
fn a_special_case_of_a_first_derivative_spares_the_second() {
    let dev = Cpu::default();
    let ((_, by_x_then_y), (by_y_then_x, _)) = hessian((&dev.tensor(4.0), &dev.tensor(0.0)), |(x, y)| x.pow(y));
    assert_eq!((by_x_then_y.item(), by_y_then_x.item()), (0.25, 0.25));
}
