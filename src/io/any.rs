//! A tensor whose types only a file knows.
use crate::autodiff::Value;
use crate::device::{Cpu, Device};
use crate::dtype::{Dtype, Kind};
use crate::error::Result;
use crate::shape::{Shape, dims};
use crate::tape::Tape;
use crate::tensor::{Origin, Tensor, example};
use std::fmt;
use std::marker::PhantomData;

/// A tensor whose shape and element type are known only at run time. Give it types to compute with it.
#[doc = example!(
    "let any = shapewise::io::AnyTensor::from(&dev.tensor([1u8, 2]));"
    "assert_eq!((any.kind(), any.dims()), (shapewise::dtype::Kind::U8, &[2][..]));"
    "assert!(any.downcast::<Rank1<2>, f32>().is_err());"
    "assert_eq!(any.converted::<Rank1<2>, f32>().unwrap().array(), [1.0, 2.0]);"
)]
#[derive(Clone)]
pub struct AnyTensor<D = Cpu> {
    pub(crate) value: Value,
    origin: Origin,
    device: PhantomData<D>,
}

impl<D: Device> AnyTensor<D> {
    pub(crate) fn new(value: impl Into<Value>) -> Self {
        Self { value: value.into(), origin: Origin::default(), device: PhantomData }
    }

    /// The element type.
    pub fn kind(&self) -> Kind {
        self.value.kind()
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.value.dims()
    }

    /// The tensor, if it has this shape and this element type.
    pub fn downcast<S: Shape, E: Dtype>(&self) -> Result<Tensor<S, E, D>> {
        self.kind().require("load", E::KIND)?;
        self.converted()
    }

    /// The tensor, if it has this shape, with its elements converted. Floats round, as in [`Tensor::to_dtype`].
    /// # Errors
    /// If a finite value would become infinite, or if `E` is an integer type that lacks a value, such as 3e9 or 0.5.
    pub fn converted<S: Shape, E: Dtype>(&self) -> Result<Tensor<S, E, D>> {
        dims::require_sizes("load", self.value.dims(), S::SIZES)?;
        Ok(self.origin.viewed(super::converted(&self.value, E::KIND)?))
    }
}

impl<S, E, D: Device, T: Tape> From<&Tensor<S, E, D, T>> for AnyTensor<D> {
    fn from(tensor: &Tensor<S, E, D, T>) -> Self {
        Self::new(if T::TRACED { tensor.value.clone().untraced() } else { tensor.value.clone() })
    }
}

impl<D> fmt::Debug for AnyTensor<D> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "AnyTensor<{:?}, {}>", self.value.dims(), self.value.kind())
    }
}
