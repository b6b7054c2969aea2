//! Normalization and its gradients, which `normalize.cu` computes for any values.
use super::context::{Args, Gpu, Grid, is_wide, words};
use super::source::{Kernel, THREADS, WARP};
use crate::device::layers::{Normalization, NormalizationGradients};
use crate::device::{Array, Parameters};
use crate::dtype::Kind;
use crate::error::Result;
use cudarc::driver::sys::CUfunction;

const OP: &str = "normalize";

/// The arrays of a `NormalizeArgs`.
#[derive(Clone, Copy, Default)]
struct Arrays<'a> {
    gradient: Option<&'a Array>,
    weight: Option<&'a Array>,
    bias: Option<&'a Array>,
    out: Option<&'a Array>,
    moments: Option<&'a Array>,
    standardizers: Option<&'a Array>,
    sums: Option<&'a Array>,
}

/// How the sets of `x` are shared out.
struct Job<'a> {
    gpu: &'a Gpu,
    how: Normalization,
    x: &'a Array,
    arrays: Arrays<'a>,
    functions: &'static [CUfunction],
    team: usize,
    parts: usize,
    /// The packs of a part.
    span: usize,
    partial: Option<Array>,
}

impl<'a> Job<'a> {
    fn new(gpu: &'a Gpu, how: Normalization, x: &'a Array, arrays: Arrays<'a>) -> Result<Self> {
        let parameters = arrays.weight.or(arrays.bias).unwrap_or(x).kind();
        let functions = gpu.load(Kernel::Normalize { x: x.kind(), parameters }, is_wide(x.len(), &[]))?;
        let packs = how.runs * (how.len * x.kind().size()).div_ceil(16);
        // A warp needs no barriers, and has enough to do if there are many sets.
        let team = if packs <= WARP || (packs <= 8 * WARP && how.sets >= 64) { WARP } else { THREADS };
        // Parts fill the GPU, and keep each thread's plain sum short.
        let wanted = gpu.parts(how.sets.div_ceil(2), packs / (8 * THREADS)).max(packs / (64 * THREADS));
        let span = packs.div_ceil(wanted.min(THREADS));
        let parts = packs.div_ceil(span);
        let partial = (parts > 1).then(|| Array::uninit(OP, x.backend(), &[how.sets, parts, 2][..].into(), Kind::F64));
        Ok(Self { gpu, how, x, arrays, functions, team, parts, span, partial: partial.transpose()? })
    }

    fn args(&self, is_first_launch: bool) -> Result<Args> {
        let Normalization { runs, sets, len, centered, eps, parameters } = self.how;
        let Arrays { gradient, weight, bias, out, moments, standardizers, sums } = self.arrays;
        let arrays = [Some(self.x), gradient, weight, bias, out, moments, self.partial.as_ref(), standardizers, sums];
        let mut args = arrays.into_iter().map(|x| self.gpu.address_or_null(x)).collect::<Result<Args>>()?;
        let (per_set, row_parts) = (parameters == Parameters::PerSet, sums.map_or(0, |sums| sums.dims()[0]));
        args.extend(words![
            runs,
            sets,
            len,
            self.parts,
            self.span,
            self.team,
            centered,
            per_set,
            is_first_launch,
            row_parts
        ]);
        args.extend([eps, ((runs * len) as f64).recip()].map(f64::to_bits));
        Ok(args)
    }

    /// # Safety
    /// `function` is `forward` or `backward`, and has the arrays that it uses.
    unsafe fn run(&self, function: CUfunction) -> Result<()> {
        let threads = if self.team == WARP { THREADS / 2 } else { THREADS };
        let grid = Grid::exactly((self.how.sets * self.parts).div_ceil(threads / self.team), threads);
        // SAFETY: these are `NormalizeArgs`, and `partial` has space for each part.
        unsafe {
            if self.parts > 1 {
                self.gpu.launch(function, grid, &self.args(true)?)?;
            }
            self.gpu.launch(function, grid, &self.args(false)?)
        }
    }
}

/// # Safety
/// As for [`LayerKernels::normalize`](crate::device::layers::LayerKernels::normalize).
pub(super) unsafe fn forward(
    gpu: &Gpu,
    how: Normalization,
    x: &Array,
    [weight, bias]: [Option<&Array>; 2],
    moments: &Array,
    out: Option<&Array>,
) -> Result<bool> {
    let job = Job::new(gpu, how, x, Arrays { weight, bias, out, moments: Some(moments), ..Arrays::default() })?;
    // SAFETY: the caller vouches for the arrays.
    unsafe { job.run(job.functions[0]) }.map(|()| true)
}

/// # Safety
/// As for [`LayerKernels::normalization_gradients`](crate::device::layers::LayerKernels::normalization_gradients).
pub(super) unsafe fn backward(gpu: &Gpu, how: Normalization, all: NormalizationGradients) -> Result<bool> {
    let NormalizationGradients { x, weight, moments, gradient, share, sums } = all;
    let per_element = how.parameters == Parameters::PerElement;
    let standardizers = per_element.then(|| Array::uninit(OP, x.backend(), &[how.sets, 4][..].into(), Kind::F32));
    let standardizers = standardizers.transpose()?;
    let [gradient, out, moments, sums] = [gradient, share, moments, sums].map(Some);
    let arrays = Arrays { gradient, weight, bias: None, out, moments, standardizers: standardizers.as_ref(), sums };
    let job = Job::new(gpu, how, x, arrays)?;
    // SAFETY: the caller vouches for the arrays, and the first kernel leaves a standardizer for each set.
    unsafe {
        job.run(job.functions[1])?;
        if per_element {
            let threads = all.sums.dims()[0] * (how.len * x.kind().size()).div_ceil(16);
            gpu.launch(job.functions[2], gpu.blocks(threads.div_ceil(2 * WARP), 2 * WARP), &job.args(false)?)?;
        }
    }
    Ok(true)
}
