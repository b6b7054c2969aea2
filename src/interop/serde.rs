//! A tensor as a struct of its `dtype`, its `shape` and its row-major `data`.
use super::serde_element::Element;
use crate::device::{Array, Cpu, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::ops::Elements;
use crate::shape::{Shape, dims};
use crate::tape::Tape;
use crate::tensor::Tensor;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

#[derive(Serialize, Deserialize)]
#[serde(rename = "Tensor")]
struct Stored<Data> {
    dtype: String,
    shape: Vec<usize>,
    data: Data,
}

struct Sequence<E>(Elements<E>);

impl<E: Dtype + Serialize> Serialize for Sequence<E> {
    fn serialize<Z: Serializer>(&self, serializer: Z) -> Result<Z::Ok, Z::Error> {
        serializer.collect_seq(self.0.clone().map(Element))
    }
}

/// The history of a traced tensor is not kept.
impl<S: Shape, E: Dtype + Serialize, D: Device, T: Tape> Serialize for Tensor<S, E, D, T> {
    fn serialize<Z: Serializer>(&self, serializer: Z) -> Result<Z::Ok, Z::Error> {
        let data = Sequence(self.try_iter().map_err(ser::Error::custom)?);
        Stored { dtype: E::KIND.name().into(), shape: self.dims().into(), data }.serialize(serializer)
    }
}

impl<E: Dtype> Stored<Vec<E>> {
    fn checked<S: Shape>(self) -> Result<Tensor<S, E>> {
        let (op, expected) = ("deserialize", E::KIND);
        if self.dtype != expected.name() {
            return Err(Error::argument(op, format!("the elements are {:?}, not {expected}", self.dtype)));
        }
        let sizes = dims::checked(op, &self.shape)?;
        dims::require_sizes(op, &sizes, S::SIZES)?;
        Ok(Tensor::new(Array::from_vec(op, Cpu::implicit()?.backend(), &sizes, self.data)?.into()))
    }
}

/// The element type and the sizes must be those of the type, and the data as long as the sizes say.
impl<'de, S: Shape, E: Dtype + Deserialize<'de>> Deserialize<'de> for Tensor<S, E> {
    fn deserialize<Z: Deserializer<'de>>(deserializer: Z) -> Result<Self, Z::Error> {
        let Stored { dtype, shape, data } = Stored::<Vec<Element<E>>>::deserialize(deserializer)?;
        let data = Vec::from_iter(data.into_iter().map(|element| element.0));
        Stored { dtype, shape, data }.checked().map_err(de::Error::custom)
    }
}
