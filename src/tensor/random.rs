//! Arrays of random floats. A seed gives the same ones on every device.
use crate::device::{Array, Backend, Generator};
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, with_kind};
use crate::error::Result;
use crate::shape::dims::Dims;
use rand_distr::{Distribution, StandardNormal};

pub(crate) fn normal(generator: &mut Generator, backend: &Backend, dims: &Dims, kind: Kind) -> Result<Array> {
    with_kind!(kind, E => Array::from_fn("normal", backend, dims, || E::from_f64(StandardNormal.sample(generator))))
}

pub(crate) fn uniform(generator: &mut Generator, backend: &Backend, dims: &Dims, kind: Kind) -> Result<Array> {
    // As many random bits as the type holds exactly, since rounding more could give 1.
    Array::uniform("uniform", backend, generator, dims, kind, ((2.0 / kind.epsilon()) as u64).ilog2())
}
