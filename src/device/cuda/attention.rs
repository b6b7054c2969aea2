//! Attention and its gradients, which store no scores and are right for any values.
use super::context::{Args, Gpu, Grid, is_wide, words};
use super::source::{Kernel, THREADS, TILE_THREADS};
use crate::device::Array;
use crate::device::layers::{Attended, Attention, AttentionGradients};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::MAX_RANK;

/// The widest rows whose sums fit in a thread's registers.
const MAX_WIDTH: usize = 128;
/// With no more queries than this, as in decoding, a tile would be nearly empty.
const FEW_QUERIES: usize = 4;

/// What one launch computes. The numbers are those of `attention.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pass {
    Forward,
    OfQueries,
    OfKeys,
}

/// What the kernels of one pass are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub(super) kind: Kind,
    pass: Pass,
    /// The width of the keys and of the values, rounded up to a multiple of 32.
    width: usize,
    /// Whether there is a mask, a bias or dropout.
    extras: bool,
    /// The bands of 16 rows that each warp keeps.
    pub(super) bands: usize,
    /// The rows of the other operand that are streamed past those bands at a time.
    streamed: usize,
}

impl Variant {
    /// The best tiles that fit in the GPU's shared memory, if any do.
    fn new(gpu: &Gpu, attention: &Attention, kind: Kind, pass: Pass) -> Option<Self> {
        let width = last(attention.keys, 0).max(last(attention.values, 0)).next_multiple_of(32);
        let extras = attention.mask.or(attention.bias).is_some() || attention.dropping.is_some();
        // More rows share each load from shared memory, until the sums outgrow the registers.
        let (bands, streamed) = match (pass, width <= 64, kind == Kind::F32) {
            (Pass::Forward, true, false) => (2, 64),
            (Pass::OfKeys, true, false) => (1, 64),
            (_, true, _) | (Pass::Forward, ..) => (2, 32),
            (_, false, _) => (1, 32),
        };
        let choices = [(bands, streamed), (1, 32), (1, 16)].into_iter().filter(|_| width <= MAX_WIDTH);
        choices
            .map(|(bands, streamed)| Self { kind, pass, width, extras, bands, streamed })
            .find(|variant| variant.shared_bytes() <= gpu.dynamic_shared_bytes)
    }

    fn block_rows(&self) -> usize {
        TILE_THREADS / 2 * self.bands
    }

    /// The size of `Scratch`.
    pub(super) fn shared_bytes(&self) -> usize {
        let own = self.block_rows() * if self.pass == Pass::Forward { 1 } else { 2 };
        (own + 4 * self.streamed) * (self.width * self.kind.size() + 16) + 2 * self.streamed * 16
    }

    pub(super) fn constants(&self) -> String {
        let Self { pass, width, extras, streamed, .. } = *self;
        format!(
            "constexpr int PASS = {}, WIDTH = {width}, STREAMED = {streamed}, MAX_RANK = {MAX_RANK};\n\
             constexpr bool EXTRAS = {extras};\n",
            pass as u8
        )
    }
}

/// The size of the axis that is `back` from the last.
fn last(x: &Array, back: usize) -> usize {
    x.dims()[x.dims().len() - 1 - back]
}

/// Whether there are kernels for this attention, in all passes, with its operands stored as `kind`.
pub(super) fn has_kernels(gpu: &Gpu, attention: &Attention, kind: Kind) -> bool {
    kind.compute() == Kind::F32 && Variant::new(gpu, attention, kind, Pass::OfKeys).is_some()
}

/// What only the backward pass has.
#[derive(Clone, Copy)]
struct Gradients<'a> {
    of_mixed: &'a Array,
    known: &'a Array,
    shares: [&'a Array; 3],
    of_scores: Option<&'a Array>,
}

/// An `AttentionArgs`.
fn args(gpu: &Gpu, attention: &Attention, results: Attended, gradients: Option<Gradients>) -> Result<Args> {
    let Attention { queries, keys, values, mask, bias, diagonal, scale, dropping } = *attention;
    let (rank, mut args) = (queries.dims().len(), Args::new());
    let batch_axes = || (0..rank - 2).rev().filter(|&axis| queries.dims()[axis] > 1);
    let per_batch_axis = |args: &mut Args, word: &dyn Fn(usize) -> u64| {
        args.extend(batch_axes().map(word).chain(std::iter::repeat(0)).take(MAX_RANK));
    };
    for x in [Some(queries), Some(keys), Some(values), mask, bias, gradients.map(|all| all.of_mixed)] {
        let (address, stride) = (gpu.address_or_null(x)?, |axis| x.map_or(0, |x| x.layout().stride_within(rank, axis)));
        let size = x.map_or(1, |x| x.kind().size() as isize);
        let is_packed =
            stride(rank - 1) == 1 && address % 16 == 0 && (0..rank - 1).all(|axis| stride(axis) * size % 16 == 0);
        args.extend(words![address, stride(rank - 2), stride(rank - 1), is_packed]);
        per_batch_axis(&mut args, &|axis| stride(axis) as u64);
    }
    let [of_queries, of_keys, of_values] = [0, 1, 2].map(|i| gradients.map(|all| all.shares[i]));
    let (known, of_scores) = (gradients.map(|all| all.known), gradients.and_then(|all| all.of_scores));
    for x in [Some(results.mixed), Some(results.softmax), known, of_queries, of_keys, of_values, of_scores] {
        args.push(gpu.address_or_null(x)?);
    }
    args.push(batch_axes().count() as u64);
    per_batch_axis(&mut args, &|axis| queries.dims()[axis] as u64);
    let cols = last(keys, 1);
    args.extend(words![last(queries, 1), cols, last(keys, 0), last(values, 0), diagonal.unwrap_or(cols as isize)]);
    let (seed, threshold, kept) = dropping.map_or((0, 0, 1.0), |all| (all.seed, all.threshold(), all.factor()));
    args.extend(words![seed, threshold, (scale as f32).to_bits(), (kept as f32).to_bits()]);
    Ok(args)
}

/// Launches `passes`. Returns whether a grid holds their blocks.
/// # Safety
/// [`has_kernels`] holds, and the arrays are as `LayerKernels` describes.
unsafe fn run(
    gpu: &Gpu,
    attention: &Attention,
    results: Attended,
    gradients: Option<Gradients>,
    passes: &[Pass],
) -> Result<bool> {
    let Attention { queries, keys, values, mask, bias, .. } = *attention;
    let batches = queries.len() / (last(queries, 1) * last(queries, 0));
    let args = args(gpu, attention, results, gradients)?;
    if batches * last(queries, 1).max(last(keys, 1)) > i32::MAX as usize {
        return Ok(false);
    }
    let of_backward = [gradients.map(|all| all.of_mixed), gradients.and_then(|all| all.of_scores)];
    let arrays = [queries, keys, values, results.mixed, results.softmax].map(Some).into_iter().chain([mask, bias]);
    let wide =
        is_wide(keys.len().max(values.len()).max(queries.len()), &Vec::from_iter(arrays.chain(of_backward).flatten()));
    for &pass in passes {
        let variant = Variant::new(gpu, attention, queries.kind(), pass).expect("there are kernels");
        let &[by_rows, by_tiles] = gpu.load(Kernel::Attention(variant), wide)? else { unreachable!() };
        let own = last(if pass == Pass::OfKeys { keys } else { queries }, 1);
        let (function, grid) = if last(queries, 1) <= FEW_QUERIES {
            let others = last(if pass == Pass::OfKeys { queries } else { keys }, 1);
            // A thread writes each element of a row.
            (by_rows, Grid::exactly(batches * own, others.max(variant.width).min(THREADS).next_power_of_two()))
        } else {
            let grid = Grid::exactly(batches * own.div_ceil(variant.block_rows()), TILE_THREADS);
            (by_tiles, Grid { shared_bytes: variant.shared_bytes(), ..grid })
        };
        // SAFETY: `args` is an `AttentionArgs` with what this pass uses, and there is a block for each of its tasks.
        unsafe { gpu.launch(function, grid, &args)? };
    }
    Ok(true)
}

/// # Safety
/// As for [`LayerKernels::attend`](crate::device::layers::LayerKernels::attend).
pub(super) unsafe fn forward(gpu: &Gpu, attention: &Attention, results: Attended) -> Result<bool> {
    // SAFETY: the caller upholds the contract.
    unsafe { run(gpu, attention, results, None, &[Pass::Forward]) }
}

/// # Safety
/// As for [`LayerKernels::attention_gradients`](crate::device::layers::LayerKernels::attention_gradients).
pub(super) unsafe fn backward(gpu: &Gpu, attention: &Attention, arrays: AttentionGradients) -> Result<bool> {
    let AttentionGradients { results, gradient: of_mixed, shares, scores: of_scores } = arrays;
    let known = Array::uninit("attention", of_mixed.backend(), &[results.softmax.len() * 2][..].into(), Kind::F32)?;
    let gradients = Gradients { of_mixed, known: &known, shares, of_scores };
    // SAFETY: the caller upholds the contract. The first pass writes `known`, and the second reads it.
    unsafe { run(gpu, attention, results, Some(gradients), &[Pass::OfQueries, Pass::OfKeys]) }
}
