//! To and from `nalgebra`, whose fixed sizes are our `Const`. Its matrices are column-major, so one on the heap becomes
//! a transposed view of the same memory.
use crate::device::{Cpu, Device};
use crate::dtype::Dtype;
use crate::error::or_panic;
use crate::shape::{Const, Shape};
use crate::tensor::{Create, Tensor};
use nalgebra::{ArrayStorage, Const as Fixed, DVector, Dyn, Matrix, SMatrix, SVector, VecStorage};

#[track_caller]
fn from_columns<S: Shape, E: Dtype>(data: Vec<E>, (rows, cols): (usize, usize)) -> Tensor<S, E> {
    or_panic(Cpu::implicit()).tensor_from_vec(data, (cols, rows)).t().with_shape()
}

impl<E: Dtype, const R: usize, const C: usize> From<SMatrix<E, R, C>> for Tensor<(Const<R>, Const<C>), E> {
    #[track_caller]
    fn from(matrix: SMatrix<E, R, C>) -> Self {
        or_panic(Cpu::implicit()).tensor(matrix.data.0).t()
    }
}

impl<E: Dtype, D: Device, const R: usize, const C: usize> From<Tensor<(Const<R>, Const<C>), E, D>>
    for SMatrix<E, R, C>
{
    #[track_caller]
    fn from(tensor: Tensor<(Const<R>, Const<C>), E, D>) -> Self {
        Self::from_data(ArrayStorage(tensor.t().array()))
    }
}

impl<E: Dtype, const N: usize> From<SVector<E, N>> for Tensor<(Const<N>,), E> {
    #[track_caller]
    fn from(vector: SVector<E, N>) -> Self {
        or_panic(Cpu::implicit()).tensor(vector.data.0[0])
    }
}

impl<E: Dtype, D: Device, const N: usize> From<Tensor<(Const<N>,), E, D>> for SVector<E, N> {
    #[track_caller]
    fn from(tensor: Tensor<(Const<N>,), E, D>) -> Self {
        Self::from_data(ArrayStorage([tensor.array()]))
    }
}

impl<E: Dtype> From<DVector<E>> for Tensor<(usize,), E> {
    #[track_caller]
    fn from(vector: DVector<E>) -> Self {
        Vec::from(vector.data).into()
    }
}

impl<E: Dtype, D: Device> From<Tensor<(usize,), E, D>> for DVector<E> {
    #[track_caller]
    fn from(tensor: Tensor<(usize,), E, D>) -> Self {
        Self::from_vec(tensor.into_vec())
    }
}

macro_rules! on_the_heap {
    ($([$($N:ident)?] $Rows:ty, $Cols:ty as $Shape:ty;)*) => {$(
        impl<E: Dtype, $(const $N: usize)?> From<Matrix<E, $Rows, $Cols, VecStorage<E, $Rows, $Cols>>> for Tensor<$Shape, E> {
            #[track_caller]
            fn from(matrix: Matrix<E, $Rows, $Cols, VecStorage<E, $Rows, $Cols>>) -> Self {
                let sizes = matrix.shape();
                from_columns(matrix.data.into(), sizes)
            }
        }

        impl<E: Dtype, D: Device, $(const $N: usize)?> From<Tensor<$Shape, E, D>> for Matrix<E, $Rows, $Cols, VecStorage<E, $Rows, $Cols>> {
            #[track_caller]
            fn from(tensor: Tensor<$Shape, E, D>) -> Self {
                let (rows, cols) = (nalgebra::Dim::from_usize(tensor.dims()[0]), nalgebra::Dim::from_usize(tensor.dims()[1]));
                // The tensor is dropped first, so that `into_vec` finds the memory unshared and does not copy.
                let columns = { tensor }.t();
                Self::from_data(VecStorage::new(rows, cols, columns.into_vec()))
            }
        }
    )*};
}
on_the_heap! {
    [] Dyn, Dyn as (usize, usize);
    [N] Dyn, Fixed<N> as (usize, Const<N>);
    [N] Fixed<N>, Dyn as (Const<N>, usize);
}
