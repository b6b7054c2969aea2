//! One method takes its axis as a name, a position or a number, and names survive the ops that change a size.
use crate::assert_refused;
use shapewise::ops::{Order, PadMode};
use shapewise::prelude::*;
use shapewise::shape::{HasAxis, Stepped};

dims!(Batch, Time, Beam, Pair = 2);

/// `[[0, 1, 2], [3, 4, 5]]`.
fn counted() -> Tensor<(Batch, Time)> {
    Cpu::default().arange_of((Batch(2), Time(3)), 0.0, 1.0)
}

#[test]
fn a_name_a_position_and_a_number_pick_the_same_axis() {
    let (x, dev) = (counted(), Cpu::default());
    let (vector, per_element) = (dev.tensor([2i64, 0]), dev.tensor_from_vec(vec![2i64, 0], (2, 1)));
    let source = dev.full_of((2, 1), 9.0f32);
    macro_rules! cases {
        ($axis:ident: $($op:expr => $want:expr;)*) => {$(
            let want: &[f32] = &$want;
            let all = [
                { let $axis = Time; $op.to_vec() },
                { let $axis = At::<1>; $op.to_vec() },
                { let $axis = 1; $op.to_vec() },
                { let $axis = -1; $op.to_vec() },
            ];
            assert!(all.iter().all(|got| got == want), "{} gives {all:?}", stringify!($op));
        )*};
    }
    cases! { axis:
        x.sum_over(axis) => [3.0, 12.0];
        x.max_over(Keep(axis)) => [2.0, 5.0];
        x.median_over(axis) => [1.0, 4.0];
        x.argmax_over(axis).to_dtype::<f32>() => [2.0, 2.0];
        (&x * 1e4).softmax_over(axis) => [0.0, 0.0, 1.0, 0.0, 0.0, 1.0];
        x.cumsum_over(axis) => [0.0, 1.0, 3.0, 3.0, 7.0, 12.0];
        x.flip_over(axis) => [2.0, 1.0, 0.0, 5.0, 4.0, 3.0];
        x.roll_over(axis, 1) => [2.0, 0.0, 1.0, 5.0, 3.0, 4.0];
        x.sort(axis, Order::Descending) => [2.0, 1.0, 0.0, 5.0, 4.0, 3.0];
        x.topk(axis, 1, Order::Descending).0 => [2.0, 5.0];
        x.select_over(axis, 1) => [1.0, 4.0];
        x.narrow(axis, 1, Const::<1>) => [1.0, 4.0];
        x.slice_over(axis, Stepped::new(.., 2)) => [0.0, 2.0, 3.0, 5.0];
        x.slice_over(axis, 2..).squeeze_over(axis) => [2.0, 5.0];
        x.split(axis, &[2, 1])[1] => [2.0, 5.0];
        x.chunk(axis, Const::<3>)[0] => [0.0, 3.0];
        x.unbind(axis)[2] => [2.0, 5.0];
        x.pad_over(axis, 1, 0, 7.0) => [7.0, 0.0, 1.0, 2.0, 7.0, 3.0, 4.0, 5.0];
        x.pad_over(axis, 1, 0, PadMode::Reflect) => [1.0, 0.0, 1.0, 2.0, 4.0, 3.0, 4.0, 5.0];
        x.cat(axis, &source) => [0.0, 1.0, 2.0, 9.0, 3.0, 4.0, 5.0, 9.0];
        Tensor::concat_all_over(axis, [&x, &x]).select::<0>(1) => [3.0, 4.0, 5.0, 3.0, 4.0, 5.0];
        x.index_select_over(axis, &vector) => [2.0, 0.0, 5.0, 3.0];
        x.gather_over(axis, &per_element) => [2.0, 3.0];
        x.scatter_add(axis, &per_element, &source) => [0.0, 1.0, 11.0, 12.0, 4.0, 5.0];
    }
}

#[test]
fn a_number_keeps_as_much_of_the_shape_as_is_known() {
    let x = counted();
    let _: Tensor<(Batch, Time)> = x.softmax_over(-1).roll_over(0, 1).flip_over(&[0, 1]);
    let _: Tensor<(usize, usize)> = x.slice_over(1, 1..).pad_over(0, 1, 1, 0.0);
    let results: [(Tensor<DynShape>, &[usize]); 6] = [
        (x.sum_over(&[0, -1]), &[]),
        (x.sum_over(&[]), &[2, 3]),
        (x.mean_over(Keep(&vec![1])), &[2, 1]),
        (x.unsqueeze_over(0).flatten_over(1..), &[1, 6]),
        (x.unflatten(-1, (1, ..)), &[2, 1, 3]),
        (Tensor::stack_over(-1, [&x; 4]), &[2, 3, 4]),
    ];
    for (result, dims) in results {
        assert_eq!(result.dims(), dims);
    }
}

#[test]
fn a_bad_number_is_an_error() {
    let x = counted();
    assert_refused(x.try_sum_over(2), &["sum", "axis 2", "[2, 3]"]);
    assert_refused(x.try_sum_over(2..), &["sum", "axis 2", "[2, 3]"]);
    assert_refused(x.try_sum_over(&[0; 20]), &["sum", "[2, 3]"]);
    assert_refused(x.try_softmax_over(&[1, -1]), &["softmax", "[2, 3]"]);
    assert_refused(x.try_flatten_over(&[0; 20]), &["flatten", "[2, 3]"]);
    assert_refused(x.try_select_over(&[0, 1][..], vec![0]), &["one index for each"]);
    assert_refused(x.try_slice_over(isize::MIN, ..), &["slice", "out of range"]);
    assert_refused(x.try_cat(0, &x.sum_over(Time)), &["cat", "[2, 3]", "[2]"]);
    assert_refused(x.try_unsqueeze_over(3), &["unsqueeze", "axis 3"]);
}

#[test]
fn names_survive_a_change_of_size() {
    let (x, dev) = (counted(), Cpu::default());
    let shifted: Tensor<(Batch, Time)> = x.slice_over(Time, 1..).pad_over(Time, 0, 2, PadMode::Edge);
    let longer: Tensor<(Batch, Time)> = Tensor::concat_all_over(Time, &[x.clone(), shifted]);
    assert_eq!(longer.shape(), (Batch(2), Time(7)));

    let by_plain_index: Tensor<(Batch, Time)> = x.index_select_over(Batch, &dev.arange(1, -1, -1));
    let by_named_index: Tensor<(Beam, Time)> = x.index_select_over(Batch, &dev.arange_of((Beam(2),), 1, -1));
    assert_eq!(by_plain_index.to_vec(), [3.0, 4.0, 5.0, 0.0, 1.0, 2.0]);
    assert_eq!(by_plain_index.to_vec(), by_named_index.to_vec());

    let steps = x.unbind(Time);
    assert_eq!(Tensor::stack_over((At::<1>, Time), &steps), x);
    assert_eq!(Tensor::stack_over(Time, &steps), x.t());
    assert_eq!(x.unsqueeze_over(Beam).shape(), (Beam(1), Batch(2), Time(3)));
}

#[test]
fn a_constant_name_must_fit_the_new_axis() {
    let x = counted();
    assert_eq!(Tensor::stack_over(Pair, [&x, &x]).shape(), (Pair, Batch(2), Time(3)));
    assert_refused(Tensor::try_stack_over(Pair, [&x, &x, &x]), &["stack", "[3, 2, 3]"]);
    assert_refused(x.try_unsqueeze_over(Pair), &["unsqueeze", "[1, 2, 3]"]);
}

#[test]
fn generic_code_needs_no_bound_for_a_number() {
    fn total<S: HasAxis<Time, A>, const A: isize>(x: &Tensor<S>) -> f32 {
        x.cumsum_over(Time).cumsum_over(0).max_over(&[0, 1]).item()
    }
    assert_eq!(total(&counted()), 15.0);
}

#[test]
fn a_range_that_leaves_its_element_type_is_refused() {
    let dev = Cpu::default();
    assert_eq!(dev.arange_of((3,), 251u8, 2).to_vec(), [251, 253, 255]);
    assert_refused(dev.try_arange_of((4,), 251u8, 2), &["257", "u8"]);
    assert_refused(dev.try_arange_of((3,), 0, i64::MAX), &["does not fit"]);
    assert_refused(dev.try_arange_of((3,), 0.0, f32::NAN), &["finite"]);
}
