//! The standard library's conversions, `Default`, `Sum` and `FromIterator`.
use crate::autodiff::Arg;
use crate::device::{Cpu, Device};
use crate::dtype::{Dtype, Num};
use crate::error::{Error, or_panic};
use crate::ops::formulas;
use crate::shape::{Dim, DynShape, Shape, check_names};
use crate::tape::Tape;
use crate::tensor::{Create, Nested, Tensor};
use std::any::Any;
use std::iter::Sum;

/// As [`tensor`](Create::tensor), on a CPU that draws from the calling thread's generator: see [`Device::seed`].
impl<A: Nested> From<A> for Tensor<A::Shape, A::Elem> {
    #[track_caller]
    fn from(data: A) -> Self {
        or_panic(Cpu::implicit()).tensor(data)
    }
}

/// It takes over the memory.
impl<E: Dtype> From<Vec<E>> for Tensor<(usize,), E> {
    #[track_caller]
    fn from(data: Vec<E>) -> Self {
        let len = data.len();
        or_panic(Cpu::implicit()).tensor_from_vec(data, (len,))
    }
}

impl<E: Dtype> FromIterator<E> for Tensor<(usize,), E> {
    #[track_caller]
    fn from_iter<I: IntoIterator<Item = E>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

/// As [`into_vec`](Tensor::into_vec).
impl<S: Shape, E: Dtype, D: Device, T: Tape> From<Tensor<S, E, D, T>> for Vec<E> {
    #[track_caller]
    fn from(tensor: Tensor<S, E, D, T>) -> Self {
        tensor.into_vec()
    }
}

macro_rules! ranks {
    ($([$($X:ident)*])*) => {$(
        impl<$($X: Dim,)* E: Dtype, D: Device, T: Tape> From<Tensor<($($X,)*), E, D, T>> for Tensor<DynShape, E, D, T> {
            fn from(tensor: Tensor<($($X,)*), E, D, T>) -> Self {
                Tensor::new(tensor.value)
            }
        }

        /// As [`with_shape`](Tensor::with_shape).
        impl<$($X: Dim,)* E: Dtype, D: Device, T: Tape> TryFrom<Tensor<DynShape, E, D, T>> for Tensor<($($X,)*), E, D, T> {
            type Error = Error;
            fn try_from(tensor: Tensor<DynShape, E, D, T>) -> Result<Self, Error> {
                tensor.try_with_shape()
            }
        }
    )*};
}
ranks!([] [X0] [X0 X1] [X0 X1 X2] [X0 X1 X2 X3] [X0 X1 X2 X3 X4] [X0 X1 X2 X3 X4 X5]);

/// Zeros, with `unknown` for each size that the type leaves open.
#[track_caller]
fn zeros<S: Shape, E: Dtype, T>(dev: &impl Device, unknown: usize) -> Tensor<S, E, Cpu, T> {
    let sizes: Vec<_> = S::SIZES.unwrap_or(&[None][..1 - unknown]).iter().map(|size| size.unwrap_or(unknown)).collect();
    Tensor::new(dev.zeros_of::<_, E>(DynShape::new(&sizes)).value)
}

/// Zeros. A size that is known only at run time is 0, so such a tensor is empty.
impl<S: Shape, E: Dtype> Default for Tensor<S, E> {
    #[track_caller]
    fn default() -> Self {
        zeros(or_panic(Cpu::implicit()), 0)
    }
}

/// Adds them in order, as `+` does. The sum of none is zeros that broadcast, with 1 for each size that the type leaves
/// open. It panics on a GPU, since no tensor says which.
impl<S: Shape, E: Num, D: Device, T: Tape> Sum for Tensor<S, E, D, T> {
    #[track_caller]
    fn sum<I: Iterator<Item = Self>>(mut tensors: I) -> Self {
        let Some(mut total) = tensors.next() else {
            let dev = (or_panic(Cpu::implicit()) as &dyn Any)
                .downcast_ref::<D>()
                .expect("sum: there are no tensors, and so no GPU to put zeros on");
            return Tensor::new(zeros::<S, E, T>(dev, 1).value);
        };
        for tensor in tensors {
            or_panic(check_names("sum", &[total.named_dims(), tensor.named_dims()]));
            total.value =
                or_panic(formulas::add(E::KIND).run(&mut [Arg::Spare(&mut total.value), Arg::Shared(&tensor.value)]));
        }
        total
    }
}

impl<'a, S: Shape, E: Num, D: Device, T: Tape> Sum<&'a Self> for Tensor<S, E, D, T> {
    #[track_caller]
    fn sum<I: Iterator<Item = &'a Self>>(tensors: I) -> Self {
        tensors.cloned().sum()
    }
}
