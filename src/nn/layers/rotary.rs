//! Rotary position embeddings as a layer.
use crate::device::Device;
use crate::dtype::Float;
use crate::error::Result;
use crate::nn::{Converter, Forward, Module, Mover, Parts, Rotary, ToDevice, ToDtype};
use crate::shape::{Matrices, SameDim, StretchesTo};
use crate::tape::Tape;
use crate::tensor::Tensor;

impl<D, W, B> Module for Rotary<D, W, B> {
    fn visit<'m>(&'m self, _: &mut Parts<'m>) {}
}

#[diagnostic::do_not_recommend]
impl<S, E: Float, D: Device, T: Tape, W, B> Forward<Tensor<S, E, D, T>> for Rotary<D, W, B>
where
    S: Matrices<Cols: SameDim<W>>,
    B: StretchesTo<S::Batch>,
{
    type Output = Tensor<S, E, D, T>;
    fn try_forward(&self, x: Tensor<S, E, D, T>) -> Result<Self::Output> {
        x.try_rope(self)
    }
}

impl<D: Device, W, B, To: Device> ToDevice<To> for Rotary<D, W, B> {
    type Output = Rotary<To, W, B>;
    fn moved(&self, mover: &mut Mover<To>) -> Result<Self::Output> {
        self.sent_to(mover.device())
    }
}

/// The tables work for every float type, so nothing is converted.
impl<D: Device, W: Clone, B: Clone, To: Float> ToDtype<To> for Rotary<D, W, B> {
    type Output = Self;
    fn converted(&self, _: &mut Converter<To>) -> Result<Self> {
        Ok(self.clone())
    }
}
