//! Rotary position embeddings as a layer.
use super::{Converter, Forward, Module, Mover, Parts, Rotary, ToDevice, ToDtype};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::Result;
use crate::shape::Matrices;
use crate::tape::Tape;
use crate::tensor::Tensor;

impl<D> Module for Rotary<D> {
    fn visit<'m>(&'m self, _: &mut Parts<'m>) {}
}

impl<S: Matrices, E: Float, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for Rotary<D> {
    type Output = Tensor<S, E, D, T>;
    fn try_forward(&self, x: Tensor<S, E, D, T>) -> Result<Self::Output> {
        x.try_rope(self)
    }
}

impl<D: Device, To: Device> ToDevice<To> for Rotary<D> {
    type Output = Rotary<To>;
    fn moved(&self, mover: &mut Mover<To>) -> Result<Self::Output> {
        self.sent_to(mover.device())
    }
}

/// It serves every float type as it is.
impl<D: Device, To: Float> ToDtype<To> for Rotary<D> {
    type Output = Self;
    fn converted(&self, _: &mut Converter<To>) -> Result<Self> {
        Ok(self.clone())
    }
}
