//! Every `try_` form gives an error that names the cause, and none panics.
use crate::assert_refused;
use shapewise::prelude::*;
use shapewise::shape::Stepped;
use std::sync::{Arc, Mutex};

const HUGE: usize = 1 << 58;

#[test]
fn sizes_that_overflow_are_refused() {
    let dev = Cpu::default();
    let (one, long) = (dev.ones_of::<_, f32>((1, 1)), dev.ones_of::<_, f32>((1, 1)).broadcast_to((1 << 40, 1)));
    let cases = [
        dev.try_zeros_of((usize::MAX, 2)),
        dev.try_zeros_of((1 << 62, 1)),
        dev.try_zeros_of((0, usize::MAX)),
        dev.try_eye(usize::MAX),
        dev.try_normal_of((1 << 40, 1 << 40)),
        dev.try_tensor_from_vec(vec![], (1 << 32, 1 << 32)),
        one.try_broadcast_to((usize::MAX, 2)),
        one.try_reshape_to((usize::MAX, usize::MAX)),
        one.try_pad(&[[usize::MAX, usize::MAX], [0, 0]], 0.0),
        long.try_mul(long.t()),
        long.try_matmul(&long.t()),
        long.try_kron(&long),
        Tensor::try_concat_all::<0>([&one.broadcast_to((1 << 62, 1)); 4]),
    ];
    cases.into_iter().for_each(|result| assert_refused(result, &["overflows"]));
}

#[test]
fn tensors_too_large_to_allocate_are_refused() {
    let dev = Cpu::default();
    let wide = dev.ones_of::<_, f32>((1, 1)).broadcast_to((2, HUGE));
    let cases = [
        dev.try_ones_of((HUGE, 1)),
        dev.try_uniform_of((HUGE, 1)),
        wide.try_exp(),
        wide.try_contiguous(),
        wide.try_softmax::<1>(),
        wide.try_cumsum::<0>(),
        wide.try_tril(0),
        wide.try_ones_like(),
        wide.try_sum_keep::<0>().map(|sums| sums.with_shape()),
    ];
    cases.into_iter().for_each(|result| assert_refused(result, &["out of memory", "bytes"]));
    assert_refused(wide.try_to_vec(), &["out of memory"]);
    assert_refused(dev.try_arange(0i64, 1 << 58, 1), &["out of memory"]);
    assert_refused(shapewise::ops::try_jacobian(&dev.ones_of::<_, f32>((1 << 22,)), |x| x), &["out of memory"]);
}

#[test]
fn empty_tensors_with_huge_sizes_cost_nothing() {
    let empty = Cpu::default().zeros_of::<_, f32>((0, HUGE));
    assert_eq!(empty.tril(0).softmax::<1>().cumsum::<1>().t().exp().dims(), [HUGE, 0]);
    assert_eq!((empty.sum().item(), empty.prod().item()), (0.0, 1.0));
    assert_eq!(empty.to_string(), "[]");
}

#[test]
fn bad_axes_and_indices_are_named() {
    let dev = Cpu::default();
    let x = dev.ones_of::<_, f32>((2, 3)).to_dyn();
    assert_refused(x.try_sum_over(2), &["sum", "axis 2", "[2, 3]"]);
    assert_refused(x.try_mean_over(&[isize::MIN]), &["mean", "out of range"]);
    assert_refused(x.try_max_over(&[1, -1]), &["max", "twice"]);
    assert_refused(x.try_softmax::<5>(), &["softmax", "axis 5"]);
    assert_refused(x.sum().to_dyn().try_softmax_over(0), &["softmax", "axis 0"]);
    assert_refused(x.try_slice((.., 2..=usize::MAX)), &["slice", "axis 1"]);
    assert_refused(x.try_slice((..,)), &["one range per axis"]);
    assert_refused(x.try_select::<0>(2), &["select", "index 2"]);
    assert_refused(x.try_index_select::<1, _>(&dev.tensor([0i64, -1])), &["index -1", "axis 1"]);
    assert_refused(x.try_cross_entropy(&dev.tensor([0i64, 3])), &["cross_entropy", "index 3"]);
    assert_refused(x.flatten().to_dyn().try_t(), &["two or more axes"]);
    assert_refused(x.try_item(), &["item", "one element"]);
    assert_refused(x.traced().try_backward(), &["backward", "one element"]);
    assert_refused(x.traced().try_backward_with(&x.t()), &["[2, 3]", "[3, 2]"]);
    assert_refused(x.try_layer_norm(3, 0.0), &["layer_norm", "3 axes"]);
    assert_refused(Tensor::<DynShape>::try_concat_all_over(0, []), &["at least one"]);
    assert_refused(dev.try_arange(0.0, 1.0, 0.0), &["arange", "step"]);
    assert_eq!(x.slice_over(At::<1>, Stepped::new(1.., usize::MAX)).dims(), [2, 1]);
    assert_eq!((x.tril(isize::MAX).sum().item(), x.triu(isize::MIN).sum().item()), (6.0, 6.0));
}

#[test]
fn the_highest_rank_works_and_no_op_passes_it() {
    let x = Cpu::default().ones_of::<_, f32>(DynShape::new(&[2; 8]));
    assert_eq!(x.matmul(&x).sum().item(), 512.0);
    assert_eq!(x.kron(&x).len(), 1024);
    assert_eq!(x.prod_over(&[0, 7]).argmax_over(0).len(), 32);
    assert_refused(x.try_unsqueeze::<0>(), &["at most 8 axes"]);
    assert_refused(Tensor::try_stack::<0>([&x, &x]), &["at most 8 axes"]);
}

#[test]
fn a_failed_write_leaves_its_target_whole() {
    let dev = Cpu::default();
    let (mut target, other) = (dev.full_of((1,), 5.0), dev.full_of((3,), 1.0));
    assert_refused(target.try_mul_assign(&other), &["mul", "[1]", "[3]"]);
    assert_refused(other.try_add_into(&other, &mut target), &["add", "[3]", "[1]"]);
    assert_refused(other.try_square_into(&mut target), &["square"]);
    assert_eq!(target.to_vec(), [5.0]);
}

#[test]
fn device_settings_are_checked() {
    assert_refused(Cpu::builder().threads(0).build(), &["0 threads"]);
    assert_refused("avx3".parse::<shapewise::device::SimdLevel>(), &["avx2"]);
}

#[test]
fn a_plain_form_panics_at_the_callers_line_with_the_errors_message() {
    let dev = Cpu::default();
    let (a, b) = (dev.ones_of::<_, f32>((2, 3)), dev.ones_of::<_, f32>((2, 4)));
    let (seen, this_thread) = (Arc::new(Mutex::new(Vec::new())), std::thread::current().id());
    let (record, others) = (seen.clone(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| match panic.location() {
        Some(at) if std::thread::current().id() == this_thread && record.lock().unwrap().len() < 3 => {
            record.lock().unwrap().push((at.file().to_owned(), panic.payload_as_str().map(String::from)));
        }
        _ => others(panic),
    }));
    assert!(std::panic::catch_unwind(|| &a * &b).is_err());
    assert!(std::panic::catch_unwind(|| a.sum_over(2)).is_err());
    assert!(std::panic::catch_unwind(|| fuse((&a, &b), |(a, b)| a + b)).is_err());
    let seen = seen.lock().unwrap().clone();
    assert!(seen.iter().all(|(file, _)| file == file!()), "{seen:?}");
    let message = "mul: shapes [2, 3] and [2, 4] differ on axis 1; sizes must be equal, or one of them 1";
    assert_eq!(seen[0].1.as_deref(), Some(message));
}
