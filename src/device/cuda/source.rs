//! Every kind of kernel, and the CUDA source of each.
use super::formula::Formula;
use super::matmul::SKINNY_ROWS;
use super::{attention, convolution, images, sort};
use crate::device::{QUANTIZED_GROUP, ReduceOp};
use crate::dtype::Kind;
use std::ffi::CStr;

/// The most threads of a block. A block is always a power of two of whole warps.
pub(super) const THREADS: usize = 256;
pub(super) const WARP: usize = 32;
/// The threads of a block that works on tiles.
pub(super) const TILE_THREADS: usize = 4 * WARP;

/// One unit of compilation, with the element types that it is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    Map(Formula),
    Reduce(Formula, ReduceOp),
    Softmax(Kind),
    Position(Kind),
    Cumsum(Kind),
    Gather,
    Recurrence(Kind),
    Scatter(Kind, ReduceOp),
    Sort,
    Argsort(Kind),
    Matmul(Kind),
    Sparse(Kind),
    Images(Kind),
    Uniform(Kind),
    Skinny { x: Kind, weights: Kind, out: Kind },
    Normalize { x: Kind, parameters: Kind },
    Attention(attention::Variant),
    Convolution(convolution::Variant),
}

macro_rules! files {
    ($($name:literal)*) => { concat!($(include_str!(concat!("kernels/", $name, ".cu"))),*) };
}

impl Kernel {
    pub(super) fn entries(&self) -> &'static [&'static CStr] {
        match self {
            Self::Map(_) => &[c"map"],
            Self::Reduce(..) => &[c"reduce"],
            Self::Softmax(_) => &[c"softmax"],
            Self::Position(_) => &[c"position"],
            Self::Cumsum(_) => &[c"cumsum"],
            Self::Gather => &[c"gather"],
            Self::Recurrence(_) => &[c"recurrence"],
            Self::Argsort(_) => &[c"make_keys", c"argsort", c"first_keys"],
            Self::Scatter(..) => &[c"scatter_columns", c"scatter_keys", c"scatter_runs"],
            Self::Sort => &[c"sort"],
            Self::Matmul(_) => &[c"matmul"],
            Self::Sparse(_) => &[c"sparse"],
            Self::Images(_) => &[c"max_pool", c"max_pool_gradient", c"col2im"],
            Self::Uniform(_) => &[c"uniform"],
            Self::Skinny { .. } => &[c"skinny"],
            Self::Normalize { .. } => &[c"forward", c"backward", c"parameter_sums"],
            Self::Attention(_) => &[c"by_rows", c"by_tiles"],
            Self::Convolution(variant) if variant.packed => &[c"by_tiles", c"repack"],
            Self::Convolution(_) => &[c"by_tiles", c"by_threads", c"by_blocks"],
        }
    }

    /// The size of its `shared_scratch`.
    pub(super) fn shared_bytes(&self) -> usize {
        match self {
            Self::Attention(variant) => variant.shared_bytes(),
            Self::Convolution(variant) => variant.shared_bytes(),
            _ => 0,
        }
    }

    /// With 64-bit indices if `wide`, or else with 32-bit ones.
    pub(super) fn source(&self, wide: bool) -> String {
        let typed = |kind: &Kind, rest: &str| format!("typedef {kind:?} C;\n{rest}");
        let lanes = |lanes: usize| format!("constexpr int LANES = {lanes};\n{}", files!("common/packs"));
        let evaluation = |formula: &Formula, reduced| {
            let operands = formula.counts() + files!("common/prims" "common/operands");
            typed(&formula.compute, &(lanes(formula.lanes(reduced)) + &operands + &formula.evaluation()))
        };
        // For arrays of `T`, which may be a half type.
        let stored = |kind: &Kind| {
            typed(&kind.compute(), &format!("typedef {kind:?} T;\n{}", files!("common/prims" "common/totals")))
                + &lanes(16 / kind.size())
        };
        let tiled = |kind: &Kind, bands: usize, resident: usize| {
            let (is_half, bytes) = (u8::from(*kind != kind.compute()), self.shared_bytes());
            let constants = format!(
                "#define TENSOR_CORES {is_half}\nconstexpr int BANDS = {bands}, RESIDENT = {resident}, SHARED_BYTES = {bytes};\n"
            );
            stored(kind) + &constants + files!("common/tiles")
        };
        let network = || format!("constexpr int CHUNK = {};\n{}", sort::CHUNK, files!("common/network"));
        let body = match self {
            Self::Map(formula) => evaluation(formula, false) + &formula.writing() + files!("map"),
            Self::Reduce(formula, reduce_op) => format!(
                "{}{}typedef {:?} Out;\ntemplate <class T> using Reducer = {reduce_op:?}<T>;\n{}",
                evaluation(formula, true),
                files!("common/totals"),
                formula.first_output(),
                files!("reduce")
            ),
            Self::Softmax(kind) => {
                lanes(16 / kind.size()) + &typed(kind, files!("common/prims" "common/totals" "softmax"))
            }
            Self::Position(kind) => typed(kind, files!("common/prims" "common/totals" "position")),
            Self::Cumsum(kind) => typed(kind, files!("common/prims" "common/totals" "cumsum")),
            Self::Gather => files!("common/picks" "gather").into(),
            Self::Recurrence(kind) => typed(kind, files!("common/prims" "recurrence")),
            Self::Scatter(kind, reduce_op) => {
                let reducer = format!("template <class T> using Reducer = {reduce_op:?}<T>;\n");
                typed(kind, files!("common/prims" "common/totals" "common/picks")) + &reducer + files!("scatter")
            }
            Self::Argsort(kind) => network() + &typed(kind, files!("argsort")),
            Self::Sort => network() + files!("sort"),
            Self::Matmul(kind) => typed(kind, files!("common/prims" "common/totals" "matmul")),
            Self::Sparse(kind) => typed(kind, files!("common/prims" "common/totals" "sparse")),
            Self::Images(kind) => {
                stored(kind) + &format!("constexpr int PLANES = {};\n", images::PLANES) + files!("layers/images")
            }
            Self::Skinny { x, weights, out } => format!(
                "{}typedef {x:?} A;\ntypedef {out:?} Out;\n\
                 constexpr int MAX_ROWS = {SKINNY_ROWS}, GROUP = {QUANTIZED_GROUP};\n{}",
                stored(weights),
                files!("skinny")
            ),
            Self::Normalize { x, parameters } => {
                stored(x) + &format!("typedef {parameters:?} P;\n") + files!("layers/normalize")
            }
            Self::Attention(variant) => {
                tiled(&variant.kind, variant.bands, 2)
                    + &variant.constants()
                    + files!("layers/attention" "layers/attention_rows" "layers/attention_tiles")
            }
            Self::Convolution(variant) => {
                let resident = if variant.kind == Kind::F64 { 2 } else { 3 };
                let kernels = if variant.packed {
                    files!("layers/convolution_packed")
                } else {
                    files!("layers/convolution_direct")
                };
                tiled(&variant.kind, super::convolution::BANDS, resident)
                    + &variant.constants()
                    + files!("layers/convolution")
                    + kernels
            }
            Self::Uniform(kind) => typed(&kind.compute(), &format!("typedef {kind:?} Out;\n{}", files!("uniform"))),
        };
        let offset = if wide { "long long" } else { "int" };
        let indices = format!("typedef {offset} Offset;\ntypedef unsigned {offset} Index;\n");
        format!("{indices}constexpr int THREADS = {THREADS};\n{}{body}", files!("common/element"))
    }
}
