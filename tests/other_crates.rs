//! The features `ndarray`, `nalgebra` and `serde`.
use nalgebra::{DMatrix, DVector, Matrix2x3, MatrixXx3, Vector3};
use ndarray::{Array2, ArrayD, ArrayView2, ArrayViewD, array, s};
use shapewise::prelude::*;

#[test]
fn an_ndarray_of_any_strides_goes_in_with_no_copy() {
    let whole = || array![[1, 2, 3], [4, 5, 6i32]];
    for array in [whole(), whole().reversed_axes(), whole().slice_move(s![..;-1, 1..]), whole().slice_move(s![..0, ..])]
    {
        let (want, address) = (array.clone(), array.as_ptr());
        let tensor = Tensor::from(array);
        let view = ArrayView2::from(&tensor);
        assert_eq!((view, tensor.to_vec()), (want.view(), want.iter().copied().collect()));
        assert!(want.is_empty() || view.as_ptr() == address);
        assert_eq!(Array2::from(tensor), want);
    }
    let array = whole();
    let address = array.as_ptr();
    assert_eq!(Array2::from(Tensor::from(array) + 1).as_ptr(), address);
}

#[test]
fn views_lend_broadcasts_and_ranks_are_checked() {
    let rows = Tensor::from([1.0f32, 2.0]).broadcast_to((3, 2)).to_dyn();
    assert_eq!(ArrayViewD::from(&rows), array![[1.0, 2.0], [1.0, 2.0], [1.0, 2.0]].into_dyn());
    assert_eq!(Tensor::<DynShape>::try_from(ArrayD::from(rows.clone())).unwrap(), rows);
    let error = Tensor::<DynShape>::try_from(ArrayD::<f32>::zeros(vec![1; 9])).unwrap_err();
    assert!(error.to_string().contains("at most 8 axes"), "{error}");
}

#[test]
fn nalgebra_keeps_fixed_sizes_and_heap_memory() {
    let (matrix, vector) = (Matrix2x3::new(1.0, 2.0, 3.0, 4.0, 5.0, 6.0), Vector3::new(1.0, 0.0, -2.0));
    let (a, b): (Tensor<Rank2<2, 3>, f64>, Tensor<Rank1<3>, f64>) = (matrix.into(), vector.into());
    assert_eq!(a.array(), [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    assert_eq!((nalgebra::Vector2::from(a.matmul(&b)), Matrix2x3::from(a)), (matrix * vector, matrix));

    let heap = DMatrix::from_row_slice(2, 3, &[1, 2, 3, 4, 5, 6]);
    let (want, address) = (heap.clone(), heap.as_ptr());
    let tensor: Tensor<(usize, usize), i32> = heap.into();
    assert_eq!(MatrixXx3::from(tensor.with_shape::<(usize, Const<3>)>().contiguous()), want);
    assert_eq!(DVector::from(tensor.select::<0>(1)), DVector::from_vec(vec![4, 5, 6]));
    let back = DMatrix::from(tensor);
    assert_eq!((back.as_ptr(), back), (address, want));
}

#[test]
fn serde_keeps_values_and_checks_what_it_reads() {
    let x = Tensor::from([[1.5f32, 2.0], [3.0, 4.0]]).t();
    let text = serde_json::to_string(&x).unwrap();
    assert_eq!(text, r#"{"dtype":"f32","shape":[2,2],"data":[1.5,3.0,2.0,4.0]}"#);
    assert_eq!(serde_json::from_str::<Tensor<Rank2<2, 2>>>(&text).unwrap(), x);
    let half = x.to_dtype::<bf16>().to_dyn();
    assert_eq!(serde_json::from_str::<Tensor<DynShape, bf16>>(&serde_json::to_string(&half).unwrap()).unwrap(), half);

    for (old, new, cause) in [
        ("[2,2]", "[1,4]", "[1, 4]"),
        ("[2,2]", "[3,2]", "it has 6 elements, and the data has 4"),
        ("[2,2]", "[18446744073709551615,2]", "too large"),
        ("1.5", "1e39", "a number that fits in f32"),
        ("f32", "f64", "the elements are \"f64\", not f32"),
    ] {
        let error = serde_json::from_str::<Tensor<(usize, Const<2>)>>(&text.replace(old, new)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn json_keeps_floats_that_are_not_finite() {
    let x = Tensor::from([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0, f32::MAX, 7.038531e-26]);
    let text = serde_json::to_string(&x).unwrap();
    assert!(text.contains(r#"["NaN","inf","-inf",-0.0,"#), "{text}");
    let read: Tensor<Rank1<6>> = serde_json::from_str(&text).unwrap();
    assert_eq!(format!("{:?}", read.array()), format!("{:?}", x.array()));
}
