//! The kernels for whole layers. None of them declines a value, since the host would have to wait to learn of it.
use super::{Kernels, attention, convolution, matmul, normalize};
use crate::device::Array;
use crate::device::layers::{Affine, Attended, Attention, LayerKernels, Normalization, NormalizationGradients};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::sliding::{Role, Sliding};

impl LayerKernels for Kernels {
    fn attends(&self, attention: &Attention, kind: Kind) -> bool {
        attention::has_kernels(self.0, attention, kind)
    }

    fn normalizes(&self, kind: Kind) -> bool {
        kind.compute() == Kind::F32
    }

    unsafe fn affine(&self, product: Affine) -> Result<bool> {
        // SAFETY: the contract is this method's own.
        unsafe { matmul::affine(self.0, product) }
    }

    unsafe fn convolve(
        &self,
        sliding: Sliding,
        arrays: [&Array; 3],
        bias: Option<&Array>,
        wanted: Role,
    ) -> Result<bool> {
        // SAFETY: the contract is this method's own.
        unsafe { convolution::run(self.0, sliding, arrays, bias, wanted) }
    }

    unsafe fn attend(&self, attention: &Attention, results: Attended) -> Result<bool> {
        // SAFETY: the contract is this method's own.
        unsafe { attention::forward(self.0, attention, results) }
    }

    unsafe fn attention_gradients(
        &self,
        attention: &Attention,
        results: Attended,
        gradient: &Array,
        shares: [&Array; 3],
        scores: Option<&Array>,
    ) -> Result<bool> {
        // SAFETY: the contract is this method's own.
        unsafe { attention::backward(self.0, attention, results, gradient, shares, scores) }
    }

    unsafe fn normalize(
        &self,
        how: Normalization,
        x: &Array,
        parameters: [Option<&Array>; 2],
        moments: &Array,
        out: Option<&Array>,
    ) -> Result<bool> {
        // SAFETY: the contract is this method's own.
        unsafe { normalize::forward(self.0, how, x, parameters, moments, out) }.map(|()| true)
    }

    unsafe fn normalization_gradients(&self, how: Normalization, arrays: NormalizationGradients) -> Result<bool> {
        // SAFETY: the contract is this method's own.
        unsafe { normalize::backward(self.0, how, arrays) }.map(|()| true)
    }
}
