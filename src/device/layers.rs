//! Kernels that a device may have for whole layers. Where it has none, the op runs its definition.
use super::{Array, Source};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::Program;
use crate::shape::dims::Dims;
use crate::shape::sliding::{Role, Sliding};

/// The 8-bit weights of one output that share a scale.
pub(crate) const QUANTIZED_GROUP: usize = 64;

/// `out = a b + bias`, for `a` of `[batch.., m, k]` and `b` of `[batch.., k, n]`.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    /// Of a float type with the compute type of `out`.
    pub(super) a: &'a Array,
    /// The same, or else a matrix of `i8` with contiguous columns.
    pub(super) b: &'a Array,
    /// For `i8`, `[n, groups]` of `f32`. Then `out` is `f32`.
    pub(super) scales: Option<&'a Array>,
    /// Dense `[n]`, of the type of `out`.
    pub(super) bias: Option<&'a Array>,
    /// Dense, of that compute type, or of the storage type of both factors.
    pub(super) out: &'a Array,
}

/// An elementwise formula, such as an activation, that is fused onto the result of a matmul or a convolution.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub(crate) program: &'a Program,
    /// The arrays have the type of the result. For a kernel they have its sizes too, with the pixels of a convolution
    /// as one axis.
    pub(crate) inputs: &'a [Source<'a>],
    /// The index of the input that is the product's result.
    pub(crate) sums: usize,
}

/// The arrays of a convolution in a plan. They have sizes that fit together, and one compute type.
#[derive(Clone, Copy)]
pub struct Convolved<'a> {
    /// No stride, padding or dilation is above 2^24.
    pub(super) sliding: Sliding,
    /// Dense, or with channels last if the device [reads that](LayerKernels::reads_channels_last).
    pub(super) images: &'a Array,
    pub(super) filters: &'a Array,
    pub(super) bias: Option<&'a Array>,
    /// Dense, or with channels last.
    pub(super) results: &'a Array,
}

/// Dropout on attention weights. The mask is a hash of their positions, so no mask is stored for the gradient.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dropping {
    pub(crate) probability: f64,
    pub(crate) seed: u64,
}

impl Dropping {
    const ROW_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

    /// The same dropout, for weights that lack the first `rows`.
    pub(crate) fn skipping(self, rows: usize) -> Self {
        Self { seed: self.seed.wrapping_add((rows as u64).wrapping_mul(Self::ROW_STEP)), ..self }
    }

    /// The key of a row of weights, counted over all batches. This is SplitMix64.
    #[inline(always)]
    pub(crate) fn row_key(self, row: usize) -> u32 {
        let z = self.skipping(row).seed;
        let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as u32
    }

    /// Whether a weight stays. The mixing is MurmurHash3's last step, which runs in vectors.
    #[inline(always)]
    pub(crate) fn keeps(self, row_key: u32, col: usize) -> bool {
        let z = row_key ^ (col as u32).wrapping_mul(0x9e37_79b9);
        let z = (z ^ z >> 16).wrapping_mul(0x85eb_ca6b);
        (z ^ z >> 13).wrapping_mul(0xc2b2_ae35) >> 8 >= self.threshold()
    }

    /// The least hash of a weight that stays.
    #[inline(always)]
    pub(super) fn threshold(self) -> u32 {
        (self.probability * f64::from(1 << 24)) as u32
    }

    /// What a weight that stays is multiplied by.
    pub(crate) fn factor(self) -> f64 {
        if self.probability < 1.0 { (1.0 - self.probability).recip() } else { 0.0 }
    }
}

/// `softmax(scale queries keys^T + bias) values`. For a kernel, all have the same batch axes, and the floats one
/// storage type.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// `[batch.., l, d]`.
    pub(crate) queries: &'a Array,
    /// `[batch.., s, d]`.
    pub(crate) keys: &'a Array,
    /// `[batch.., s, e]`.
    pub(crate) values: &'a Array,
    /// `[batch.., l, s]` of `bool`.
    pub(crate) mask: Option<&'a Array>,
    /// `[batch.., l, s]`.
    pub(crate) bias: Option<&'a Array>,
    /// Query `i` sees keys `j <= i + diagonal`. It is from `-l` to `s`.
    pub(crate) diagonal: Option<isize>,
    pub(crate) scale: f64,
    pub(crate) dropping: Option<Dropping>,
}

/// The results of attention, both dense.
#[derive(Clone, Copy)]
pub struct Attended<'a> {
    /// The output, `[batch.., l, e]`.
    pub(super) mixed: &'a Array,
    /// `[batch.., l, 2]` of the compute type: for each query its largest score, and 1 over its softmax's denominator.
    pub(super) softmax: &'a Array,
}

/// The arrays of attention's backward pass.
pub struct AttentionGradients<'a> {
    pub(super) results: Attended<'a>,
    /// The gradient of the output, in any layout.
    pub(super) gradient: &'a Array,
    /// These receive the gradients of the queries, the keys and the values.
    pub(super) shares: [&'a Array; 3],
    /// This receives the gradient of the scores. It has the compute type, and starts as zeros.
    pub(super) scores: Option<&'a Array>,
}

/// Whether a normalization has a weight and a bias for each element of a run, or for each set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameters {
    PerElement,
    PerSet,
}

/// The layout of a normalization, as a dense `[runs, sets, len]` with one mean and variance for each set. Layer norm
/// has one run, and a set per row. Batch norm has a run per sample, a set per channel, and parameters per set. Only
/// with parameters per set may there be several runs.
#[derive(Clone, Copy, Debug)]
pub struct Normalization {
    pub(crate) runs: usize,
    pub(crate) sets: usize,
    /// At least [`Self::MIN_LEN`].
    pub(crate) len: usize,
    /// Whether the mean is subtracted. For RMS norm it is not.
    pub(crate) centered: bool,
    pub(crate) eps: f64,
    pub(crate) parameters: Parameters,
}

impl Normalization {
    /// The kernels need one whole vector, at any SIMD level.
    pub(crate) const MIN_LEN: usize = 16;
}

/// The arrays of a normalization's backward pass.
#[derive(Clone, Copy)]
pub struct NormalizationGradients<'a> {
    pub(super) x: &'a Array,
    pub(super) weight: Option<&'a Array>,
    /// What [`LayerKernels::normalize`] wrote, unless it declined. A device whose kernel may do so must not read them.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub(super) moments: &'a Array,
    pub(super) gradient: &'a Array,
    /// Receives the gradient of `x`.
    pub(super) share: &'a Array,
    /// `[parts, 2, parameters]` of the compute type, whose parts add up to the gradients of the weight and the bias.
    /// There are at most as many parts as sets, and with parameters per set there is one.
    pub(super) sums: &'a Array,
}

/// Arrays are dense and of one float type that is its own [`storage`](super::primitives::Primitives::storage), unless
/// they say otherwise. A method that gives `false` has met sizes or values that only the definition handles, and its
/// outputs are not to be used.
///
/// # Safety
/// As for [`Primitives`](super::primitives::Primitives).
pub trait LayerKernels {
    /// Whether it has kernels for an attention of these widths and options, once its operands have the type `kind`.
    fn attends(&self, _attention: &Attention, _kind: Kind) -> bool {
        true
    }

    /// Whether it has kernels that normalize this type.
    fn normalizes(&self, _kind: Kind) -> bool {
        true
    }

    unsafe fn affine(&self, product: Affine) -> Result<bool>;

    /// Writes the array in the role `wanted` from the other two: the outputs, or the gradient that the outputs give.
    /// The arrays are in the order of [`Role`], with sizes that fit together. Only the outputs take a `bias`. No
    /// stride, padding or dilation is above 2^24.
    unsafe fn convolve(
        &self,
        sliding: Sliding,
        arrays: [&Array; 3],
        bias: Option<&Array>,
        wanted: Role,
    ) -> Result<bool>;

    /// [`affine`](Self::affine) with an epilogue, for an `out` of a compute type.
    unsafe fn affine_then(&self, _product: Affine, _epilogue: Epilogue) -> Result<bool> {
        Ok(false)
    }

    /// Whether a convolution of these sizes, by [`Role`], is faster on images whose channels are last in memory.
    fn reads_channels_last(&self, _sliding: Sliding, _dims: &[Dims; 3], _kind: Kind) -> bool {
        false
    }

    /// Writes the outputs of a convolution, through the epilogue if there is one.
    unsafe fn convolve_then(&self, _arrays: Convolved, _epilogue: Option<Epilogue>) -> Result<bool> {
        Ok(false)
    }

    unsafe fn attend(&self, attention: &Attention, results: Attended) -> Result<bool>;

    unsafe fn attention_gradients(&self, attention: &Attention, arrays: AttentionGradients) -> Result<bool>;

    /// Writes `moments`, which is `[2, sets]` of `f64`: the means, and the sums of squared deviations. With `out`,
    /// it also writes the normalized `x`, times the weight and plus the bias. These two may share another storage type.
    unsafe fn normalize(
        &self,
        how: Normalization,
        x: &Array,
        parameters: [Option<&Array>; 2],
        moments: &Array,
        out: Option<&Array>,
    ) -> Result<bool>;

    unsafe fn normalization_gradients(&self, how: Normalization, arrays: NormalizationGradients) -> Result<bool>;
}
