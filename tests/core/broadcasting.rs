//! Which axes stretch. A name never does, and a kept axis does only to the name that it had.
use shapewise::complex::ComplexTensor;
use shapewise::nn::PRelu;
use shapewise::prelude::*;
use shapewise::try_einsum;
use std::panic::{AssertUnwindSafe, catch_unwind};

dims!(Batch, Time, Width = 3, Single = 1);

type Rows = Tensor<(Time, Width)>;
type Squares = Tensor<(Time, Width, Width)>;
type Outcome = Result<(), Error>;
type Case<X> = (&'static str, fn(&X, &X) -> Outcome);

fn rows(time: usize) -> Rows {
    Cpu::default().ones_of((Time(time), Width))
}

fn complex<S: Shape>(x: &Tensor<S>) -> ComplexTensor<S> {
    ComplexTensor::new(x, x)
}

#[track_caller]
fn assert_names_time(message: &str, case: &str) {
    let names_it = message.contains("`Time` has size 1") && message.contains("a name never stretches to 4");
    assert!(names_it, "{case}: {message}");
}

/// Each case must take two operands of one `Time`, and refuse a `Time(1)` on either side of a `Time(4)`.
#[track_caller]
fn assert_refuses_to_stretch<X>(cases: &[Case<X>], of_time: fn(usize) -> X) {
    let (short, long) = (of_time(1), of_time(4));
    for (case, op) in cases {
        op(&short, &short).expect(case);
        op(&long, &long).expect(case);
        assert_names_time(&op(&short, &long).expect_err(case).to_string(), case);
        assert_names_time(&op(&long, &short).expect_err(case).to_string(), case);
    }
}

#[test]
fn no_elementwise_op_stretches_a_name() {
    let cases: &[Case<Rows>] = &[
        ("add", |a, b| a.try_add(b).map(drop)),
        ("sub of an owned tensor", |a, b| a.try_sub(b.clone()).map(drop)),
        ("mul", |a, b| a.try_mul(b).map(drop)),
        ("div", |a, b| a.try_div(b).map(drop)),
        ("rem", |a, b| a.try_rem(b).map(drop)),
        ("pow", |a, b| a.try_pow(b).map(drop)),
        ("pow as a function", |a, b| try_pow(a, b).map(drop)),
        ("floor_div", |a, b| a.try_floor_div(b).map(drop)),
        ("atan2", |a, b| a.try_atan2(b).map(drop)),
        ("hypot", |a, b| a.try_hypot(b).map(drop)),
        ("logaddexp", |a, b| a.try_logaddexp(b).map(drop)),
        ("maximum", |a, b| a.try_maximum(b).map(drop)),
        ("minimum", |a, b| a.try_minimum(b).map(drop)),
        ("a kernel op", |a, b| a.try_apply_with(b, shapewise::kernel::SubOp).map(drop)),
        ("in place", |a, b| a.clone().try_add_assign(b)),
        ("into", |a, b| a.try_mul_into(b, &mut rows(a.dims()[0].max(b.dims()[0])))),
        ("bits", |a, b| a.to_dtype::<i32>().try_bit_and(b.to_dtype::<i32>()).map(drop)),
        ("comparison", |a, b| a.try_less(b).map(drop)),
        ("comparison of masks", |a, b| a.greater(0).try_equal(b.greater(0)).map(drop)),
        ("logic", |a, b| a.greater(0).try_logical_or(b.greater(0)).map(drop)),
        ("choose, by its mask", |a, b| a.greater(0).try_choose(b, 0.0).map(drop)),
        ("choose, between its sides", |a, b| Cpu::default().tensor(true).try_choose(a, b).map(drop)),
        ("fuse", |a, b| try_fuse((a, b), |(a, b)| a + b).map(drop)),
        ("cross", |a, b| a.try_cross(b).map(drop)),
        ("cosine_similarity", |a, b| a.try_cosine_similarity(b, 1e-8).map(drop)),
        ("broadcast_to", |a, b| a.try_broadcast_to(b.shape()).map(drop)),
        ("mask_select", |a, b| a.try_mask_select(&b.greater(0)).map(drop)),
        ("sparse by dense", |a, b| a.to_sparse().try_mul(b).map(drop)),
        ("dense by sparse", |a, b| a.try_mul(b.to_sparse()).map(drop)),
        ("complex", |a, b| complex(a).try_div(complex(b)).map(drop)),
        ("complex and real", |a, b| complex(a).try_add(b).map(drop)),
    ];
    assert_refuses_to_stretch(cases, rows);
}

#[test]
fn no_product_or_solve_stretches_a_named_batch() {
    let cases: &[Case<Squares>] = &[
        ("matmul", |a, b| a.try_matmul(b).map(drop)),
        ("einsum!", |a, b| try_einsum!("... i j, ... j k -> ... i k", a, b).map(drop)),
        ("an ellipsis between labels", |a, b| {
            try_einsum!("i ... j, ... i j -> ...", a.permute::<1, 0, 2>(), b).map(drop)
        }),
        ("einsum as a function", |a, b| shapewise::ops::try_einsum("...ij,...jk->...ik", (a, b)).map(drop)),
        ("complex matmul", |a, b| complex(a).try_matmul(b).map(drop)),
        #[cfg(feature = "linalg")]
        ("solve", |a, b| a.try_solve(b).map(drop)),
        #[cfg(feature = "linalg")]
        ("solve by factors", |a, b| a.lu().try_solve(b).map(drop)),
        #[cfg(feature = "linalg")]
        ("cholesky_solve", |a, b| a.try_cholesky_solve(b).map(drop)),
        #[cfg(feature = "linalg")]
        ("solve_triangular", |a, b| a.try_solve_triangular(shapewise::linalg::Triangle::Lower, b).map(drop)),
        #[cfg(feature = "linalg")]
        ("lstsq", |a, b| a.try_lstsq(b).map(drop)),
    ];
    assert_refuses_to_stretch(cases, |time| {
        Cpu::default().eye::<_, f32>(Width).broadcast_to((Time(time), Width, Width))
    });
}

#[test]
fn no_write_stretches_a_name_and_a_refused_one_changes_nothing() {
    type Write = fn(&mut Rows, &Rows) -> Outcome;
    let cases: [(&str, Write); 6] = [
        ("source of the whole", |x, part| x.try_assign((.., ..), part)),
        ("source of a slice, which has no name", |x, part| x.try_assign((0..4, ..), part)),
        ("added source", |x, part| x.try_add_at((.., ..), part)),
        ("source under a mask", |x, part| x.try_assign(Cpu::default().tensor(true), part)),
        ("mask", |x, part| x.try_assign(part.greater(0), 1)),
        ("mask of a sum", |x, part| x.try_add_at(part.greater(0), 1)),
    ];
    for (case, write) in cases {
        let mut x: Rows = Cpu::default().zeros_of((Time(4), Width));
        assert_names_time(&write(&mut x, &rows(1)).expect_err(case).to_string(), case);
        assert_eq!(x.to_vec(), [0.0; 12], "{case}");
        write(&mut x, &rows(4)).expect(case);
        assert_eq!(x.to_vec(), [1.0; 12], "{case}");
    }
}

#[test]
fn one_position_is_written_to_a_slice_of_one() {
    let mut x: Rows = Cpu::default().zeros_of((Time(2), Width));
    x.assign((1..2, ..), rows(1));
    assert_eq!(x.to_vec(), [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
}

#[test]
fn no_form_that_panics_stretches_a_name() {
    fn generic<S: Shape>(a: &Tensor<S>, b: &Tensor<S>) -> Tensor<S> {
        a + b
    }
    let (short, long) = (rows(1), rows(4));
    let samples = Cpu::default().ones_of::<_, f32>((Batch(2), Time(1), Width));
    let cases: [(&str, &dyn Fn()); 6] = [
        ("a lower rank", &|| drop(&samples + &long)),
        ("owned", &|| drop(short.clone() * long.clone())),
        ("generic code", &|| drop(generic(&short, &long))),
        ("a sum of many", &|| drop([&long, &short].into_iter().sum::<Rows>())),
        ("vmap", &|| drop(vmap(&samples, |sample| sample + &long))),
        ("compile", &|| drop(compile(|(a, b): (Rows, Rows)| a + b).call((&short, &long)))),
    ];
    for (case, run) in cases {
        let panic = catch_unwind(AssertUnwindSafe(run)).expect_err(case);
        assert_names_time(panic.downcast_ref::<String>().expect(case), case);
    }
}

#[test]
fn a_name_does_not_stretch_to_a_size_that_has_none() {
    let dev = Cpu::default();
    let cases = [
        ("usize", rows(1).try_add(dev.ones_of::<_, f32>((4, Width))).map(drop)),
        ("DynShape", rows(4).to_dyn().try_add(rows(1)).map(drop)),
        ("channels", dev.ones_of::<_, f32>((2, 4)).try_prelu(&dev.ones_of::<_, f32>((Time(1),))).map(drop)),
        ("channels of a layer", PRelu::new(&dev, Time(1)).try_forward(dev.ones_of::<_, f32>((2, 4))).map(drop)),
    ];
    for (case, outcome) in cases {
        assert_names_time(&outcome.expect_err(case).to_string(), case);
    }
    let constant = dev.ones::<(Single,), f32>().try_add(dev.ones_of::<_, f32>((4,)));
    assert!(constant.unwrap_err().to_string().contains("`Single` has size 1"));
    assert!(rows(1).try_add(rows(0)).unwrap_err().to_string().contains("never stretches to 0"));
}

#[test]
fn axes_without_a_name_still_stretch() {
    let (first, long) = (rows(1) * 2.0, rows(4));
    let cases = [
        ("One", (&long + first.with_shape::<(One, Width)>()).to_vec()),
        ("usize", (&long + first.with_shape::<(usize, Width)>()).to_vec()),
        ("DynShape", (&long + first.to_dyn()).to_vec()),
        ("a missing axis", (&long + first.select_over(Time, 0)).to_vec()),
        ("a kept axis", (&long + first.sum_over(Keep(Time))).to_vec()),
    ];
    for (case, sums) in cases {
        assert_eq!(sums, [3.0; 12], "{case}");
    }
}

#[test]
fn a_kept_axis_stretches_back_and_a_new_one_to_any_name() {
    let x = Cpu::default().tensor([[1.0f32, 3.0], [2.0, 6.0]]).with_shape::<(Batch, Time)>();
    let (kept, sums) = (x.sum_over(Keep(Time)), x.sum_over(Time));
    let shares: Tensor<(Batch, Time)> = &x / &kept;
    assert_eq!(shares.to_vec(), [0.25, 0.75, 0.25, 0.75]);
    let of_both: Tensor<(Batch, Time)> = &kept * x.sum_over(Keep(Batch));
    assert_eq!(of_both.to_vec(), [12.0, 36.0, 24.0, 72.0]);
    let with_a_new_axis: Tensor<(Batch, One<Time>)> = sums.unsqueeze::<1>() + &kept;
    assert_eq!(with_a_new_axis.to_vec(), [8.0, 16.0]);
    let pairs: Tensor<(Batch, Batch)> = sums.unsqueeze::<1>() - &sums;
    assert_eq!(pairs.to_vec(), [0.0, -4.0, 4.0, 0.0]);
    assert_eq!(kept.with_shape::<(Batch, One)>() - &sums, pairs);
    assert_eq!(kept.squeeze::<1>(), sums);
}

#[test]
fn generic_code_needs_no_bound_for_a_kept_axis_or_a_loss() {
    fn standardized<B: Dim, W: Dim>(x: &Tensor<(B, W)>) -> Tensor<(B, W)> {
        let mean = x.mean_keep::<1>();
        let variance = x.square().mean_keep::<1>() - &mean * &mean;
        variance.rsqrt() * (x - mean)
    }
    fn loss<S: Shape>(x: &Tensor<S>, target: &Tensor<S>) -> f32 {
        x.mse(target).item()
    }
    let x = Cpu::default().tensor([[1.0f32, 5.0]]).with_shape::<(Batch, Time)>();
    assert_eq!(standardized(&x).to_vec(), [-1.0, 1.0]);
    assert_eq!(loss(&standardized(&x), &x), 10.0);
}

#[test]
fn generic_code_needs_no_bound_to_index_or_write_by_a_kept_axis() {
    fn without_largest<S: Axis<-1>>(x: &Tensor<S>) -> (Tensor<S>, Tensor<S::Kept>) {
        let (largest, mut rest) = (x.gather::<-1, _>(&x.argmax_keep::<-1>()), x.clone());
        rest.assign(x.equal(&largest), x.min_keep::<-1>());
        (rest, largest)
    }
    let (rest, largest) = without_largest(&Cpu::default().tensor([[1.0f32, 5.0, 2.0]]).with_shape::<(Batch, Time)>());
    assert_eq!((rest.to_vec(), largest.to_vec()), (vec![1.0, 1.0, 2.0], vec![5.0]));
}

#[test]
fn a_view_does_not_trade_size_between_names() {
    let x: Tensor<(Batch, Time, Const<4>)> = Cpu::default().zeros_of((Batch(2), Time(3), Const));
    assert_eq!(x.view((Batch(2), Time(3), Const::<2>, ..)).dims(), [2, 3, 2, 2]);
    let refusal = x.try_view((Batch(3), Time(2), Const::<4>)).unwrap_err().to_string();
    assert!(refusal.contains("`Batch` has size 2 in one and 3 in the other"), "{refusal}");
}
