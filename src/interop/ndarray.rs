//! To and from `ndarray`. A tensor takes over an owned array's memory, whatever its strides, and a view borrows.
use crate::autodiff::Because;
use crate::device::{Array, Cpu, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::shape::dims::{self, Dims};
use crate::shape::layout::Layout;
use crate::shape::{Dim, DynShape, Shape};
use crate::tensor::Tensor;
use ndarray::{ArrayView, Dimension, Ix0, Ix1, Ix2, Ix3, Ix4, Ix5, Ix6, IxDyn, ShapeBuilder};

const OP: &str = "from ndarray";
const FITS: &str = "a tensor's layout fits its memory";

fn from_owned<S, E: Dtype, R: Dimension>(array: ndarray::Array<E, R>) -> Result<Tensor<S, E>> {
    let (dims, strides) = (dims::checked(OP, array.shape())?, array.strides().iter().copied().collect());
    dims::count(OP, &dims)?;
    let (data, offset) = array.into_raw_vec_and_offset();
    let buffer = Array::from_vec(OP, Cpu::implicit()?.backend(), &Dims::filled(1, data.len()), data)?;
    let layout = offset.map_or(Layout::dense(&dims), |offset| Layout { dims, strides, offset });
    Ok(Tensor::new(buffer.view(layout).into()))
}

fn dimension<R: Dimension>(sizes: impl ExactSizeIterator<Item = usize>) -> R {
    let mut all = R::zeros(sizes.len());
    all.slice_mut().iter_mut().zip(sizes).for_each(|(axis, size)| *axis = size);
    all
}

#[track_caller]
fn into_owned<S: Shape, E: Dtype, D: Device, R: Dimension>(tensor: Tensor<S, E, D>) -> ndarray::Array<E, R> {
    let sizes: R = dimension(tensor.dims().iter().copied());
    ndarray::Array::from_shape_vec(sizes, tensor.into_vec()).expect(FITS)
}

fn as_view<E: Dtype, R: Dimension>(array: &Array) -> ArrayView<'_, E, R> {
    let Layout { dims, strides, offset } = array.layout();
    let sizes: R = dimension(dims.iter().copied());
    if array.is_empty() {
        return ArrayView::from_shape(sizes, &[]).expect(FITS);
    }
    // ndarray starts from the lowest address, and takes a negative stride as its two's complement.
    let back: isize = dims.iter().zip(strides.iter()).map(|(&size, &stride)| (size - 1) as isize * stride.min(0)).sum();
    let strides = dimension(strides.iter().map(|stride| stride.cast_unsigned()));
    ArrayView::from_shape(sizes.strides(strides), &array.buffer()[offset.wrapping_add_signed(back)..]).expect(FITS)
}

macro_rules! conversions {
    (@out $Ix:ty, [$($X:ident)*] $Shape:ty) => {
        impl<$($X: Dim,)* E: Dtype, D: Device> From<Tensor<$Shape, E, D>> for ndarray::Array<E, $Ix> {
            #[track_caller]
            fn from(tensor: Tensor<$Shape, E, D>) -> Self {
                into_owned(tensor)
            }
        }

        impl<'a, $($X: Dim,)* E: Dtype, T> From<&'a Tensor<$Shape, E, Cpu, T>> for ArrayView<'a, E, $Ix> {
            fn from(tensor: &'a Tensor<$Shape, E, Cpu, T>) -> Self {
                as_view(tensor.value.array(Because::ReadOut))
            }
        }
    };
    (@usize $X:ident) => { usize };
    ($($Ix:ty: $($X:ident)*;)*) => {$(
        conversions!(@out $Ix, [$($X)*] ($($X,)*));

        impl<E: Dtype> From<ndarray::Array<E, $Ix>> for Tensor<($(conversions!(@usize $X),)*), E> {
            #[track_caller]
            fn from(array: ndarray::Array<E, $Ix>) -> Self {
                or_panic(from_owned(array))
            }
        }
    )*};
}
conversions! {
    Ix0: ; Ix1: X0; Ix2: X0 X1; Ix3: X0 X1 X2; Ix4: X0 X1 X2 X3; Ix5: X0 X1 X2 X3 X4; Ix6: X0 X1 X2 X3 X4 X5;
}
conversions!(@out IxDyn, [] DynShape);

/// It fails past [`MAX_RANK`](crate::shape::MAX_RANK) axes.
impl<E: Dtype> TryFrom<ndarray::ArrayD<E>> for Tensor<DynShape, E> {
    type Error = Error;
    fn try_from(array: ndarray::ArrayD<E>) -> Result<Self> {
        from_owned(array)
    }
}
