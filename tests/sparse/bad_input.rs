//! Each mistake gives an error that names its cause.
use crate::{Matrix, assert_refused, matrix};
use shapewise::prelude::*;
use shapewise::sparse::Coo;

#[test]
fn construction_names_the_entry_or_the_sizes() {
    let dev = Cpu::default();
    let new =
        |indices: [[i64; 2]; 2], values| Coo::try_new(&dev.tensor(indices), &dev.ones_of::<_, f32>((values,)), (2, 3));
    let outside = "entry 1 has index [1, 3], which is out of range for axis 1 of shape [2, 3]";
    assert_refused(new([[0, 1], [2, 3]], 2), outside);
    assert_refused(new([[-1, 1], [2, 0]], 2), "entry 0 has index [-1, 2]");
    assert_refused(new([[0, 1], [2, 0]], 3), "there are 2 indices and 3 values");
    assert_refused(Coo::try_from_entries(&dev, &[([0], 1)], (2, 3)), "the indices must be [2, nnz]");
    assert_refused(Coo::try_from_entries(&dev, &[([usize::MAX], 1)], (2,)), "entry 0");
    assert_refused(Coo::<_, f32>::try_zeros(&dev, (usize::MAX,)), "too large");
    assert_refused(Coo::<_, f32>::try_eye(&dev, usize::MAX), "too large");
    assert_refused(matrix(&[([0, 0], 1.0)], 1, 1).try_with_values(&dev.tensor([1, 2])), "1 indices and 2 values");
}

#[test]
fn ops_name_the_shapes() {
    let (dev, a) = (Cpu::default(), matrix(&[([0, 0], 1.0)], 2, 1));
    assert_refused(a.try_add(a.t()), "add: shapes [2, 1] and [1, 2] do not fit; two sparse tensors need equal shapes");
    assert_refused(a.try_mul(dev.ones_of::<_, f64>((3, 1))), "mul: shapes [2, 1] and [3, 1] differ on axis 0");
    assert_refused(a.try_matmul(&dev.ones_of::<_, f64>((2,))), "the left has 1 columns, and the right has 2 rows");
    assert_refused(a.try_sum_over(&[0, 0]), "no axis may appear twice");
    assert_refused(a.try_transpose(0, 2), "axis 2 is out of range for shape [2, 1]");
    assert_refused(a.kron(&a).try_with_shape::<Rank2<4, 2>>(), "the type asks for [4, 2]");
    let mut b = a.clone();
    assert_refused(b.try_mul_assign(dev.ones_of::<_, f64>((2, 5))), "in place");
    assert_eq!(b.dims(), [2, 1]);
}

#[test]
fn results_too_large_are_errors() {
    let (dev, big) = (Cpu::default(), 1 << 56);
    let (a, column) = (matrix(&[([0, 0], 1.0)], big, big), matrix(&[([0, 0], 1.0)], big, 1));
    let product: Result<Matrix, _> = a.try_kron(&a);
    assert_refused(
        product,
        &format!("shapes [{big}, {big}] and [{big}, {big}] do not fit; a size of their product overflows"),
    );
    assert_refused(a.try_to_dense(), "its size overflows");
    assert_refused(column.try_to_dense(), &format!("for shape [{big}, 1]"));
    assert_refused(a.try_sum_axis::<0>(), "out of memory");
    assert_refused(column.try_matmul(&dev.tensor([1.0])), "out of memory");
    assert_refused(column.try_mul(dev.tensor(1.0).broadcast_to((big,))), "out of memory");
}
