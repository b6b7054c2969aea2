//! The kernels for whole layers. None of them declines a value, since the host would have to wait to learn of it.
use super::{Kernels, attention, convolution, matmul, normalize};
use crate::device::Array;
use crate::device::layers::{
    Affine, Attended, Attention, AttentionGradients, LayerKernels, Normalization, NormalizationGradients,
};
use crate::device::primitives::forward;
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

    forward! {
        affine(product: Affine) -> Result<bool> = matmul::affine;
        convolve(sliding: Sliding, arrays: [&Array; 3], bias: Option<&Array>, wanted: Role) -> Result<bool> =
            convolution::run;
        attend(attention: &Attention, results: Attended) -> Result<bool> = attention::forward;
        attention_gradients(attention: &Attention, arrays: AttentionGradients) -> Result<bool> = attention::backward;
        normalize(how: Normalization, x: &Array, parameters: [Option<&Array>; 2], moments: &Array, out: Option<&Array>)
            -> Result<bool> = normalize::forward;
        normalization_gradients(how: Normalization, arrays: NormalizationGradients) -> Result<bool> =
            normalize::backward;
    }
}
