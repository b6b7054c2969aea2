//! Choosing and launching the kernels of a convolution and of its two gradients.
use super::context::{Args, Gpu, Grid, is_wide, words};
use super::implicit_gemm::{Product, Sizes, Step, count};
use super::map;
use super::source::{Kernel, THREADS, TILE_THREADS};
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::sliding::{Role, Sliding};

/// The bands of 16 rows that each warp keeps.
pub(super) const BANDS: usize = 2;
const OP: &str = "conv";
/// The columns of a tile.
const COLS: usize = 64;
/// The rows that share a block where a group has few columns: one 3 x 3 filter.
const TAPS: usize = 9;
/// The images that share a thread there.
const IMAGES: usize = 8;
const FEW_COLS: usize = 2;
/// With fewer columns, too little is done with an element to pay for repacking it.
const PACKED_COLS: usize = 16;
/// Each phase of a strided convolution's gradient is a launch.
const MAX_PHASES: usize = 64;

/// What the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub(super) kind: Kind,
    /// Whether both factors are first copied, so that each term is a pack of 16 bytes.
    pub(super) packed: bool,
}

impl Variant {
    /// The elements that are packed into one term.
    fn lanes(self) -> usize {
        if self.packed { 16 / self.kind.size() } else { 1 }
    }

    /// The terms of a tile.
    fn terms(self) -> usize {
        if self.packed { 8 } else { 32 }
    }

    fn rows(self) -> usize {
        TILE_THREADS / 2 * BANDS
    }

    /// Enough for `Scratch`, whose places take at most 48 bytes.
    pub(super) fn shared_bytes(self) -> usize {
        let (stages, lines) = (if self.packed { 2 } else { 1 }, self.rows() + COLS);
        stages * lines * (self.terms() * self.lanes() * self.kind.size() + 16) + (lines + self.terms()) * 48
    }

    pub(super) fn constants(self) -> String {
        let direct = if self.packed { String::new() } else { format!(", TAPS = {TAPS}, IMAGES = {IMAGES}") };
        format!("constexpr int COLS = {COLS}, TERMS = {}, DEPTH = {}{direct};\n", self.terms(), self.lanes())
    }
}

/// Which kernel takes a product, as its position in `Kernel::entries`.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    Tiles,
    Threads,
    Blocks,
}

/// The dense `x`, seen as `[_, depth, inner]`, with packs along its middle axis.
fn repacked(gpu: &Gpu, variant: Variant, x: &Array, depth: usize, inner: usize) -> Result<Array> {
    let packs = depth.div_ceil(variant.lanes());
    let len = x.len() / depth * packs;
    let out = Array::uninit(OP, x.backend(), &[len, variant.lanes()][..].into(), x.kind())?;
    let function = gpu.load(Kernel::Convolution(variant), is_wide(out.len(), &[]))?[1];
    let args = words![gpu.address(x)?, gpu.address(&out)?, len, depth, packs, inner];
    // SAFETY: `args` is a `RepackArgs`, and `out` is new, so it is aligned.
    unsafe { gpu.launch(function, gpu.grid(len), &args) }.map(|()| out)
}

/// # Safety
/// As for [`LayerKernels::convolve`](crate::device::layers::LayerKernels::convolve).
pub(super) unsafe fn run(
    gpu: &Gpu,
    sliding: Sliding,
    arrays @ [images, filters, outputs]: [&Array; 3],
    bias: Option<&Array>,
    wanted: Role,
) -> Result<bool> {
    let (sizes, kind) = (Sizes::new(sliding, arrays), images.kind());
    let [gathered, dense, out] = match wanted {
        Role::Outputs => arrays,
        Role::Filters => [images, outputs, filters],
        Role::Images => [outputs, filters, images],
    };
    let (batch, groups, depth) = (images.dims()[0], sizes.groups as usize, sizes.depth(wanted));
    let cols = if wanted == Role::Images { images } else { outputs }.dims()[1] / groups;
    let packed = Variant { kind, packed: true };
    // The zeros that fill a pack cost memory. Three colours are small beside the next layer's channels, but a batch is
    // not.
    let most_depth = if wanted == Role::Filters { depth * 3 / 2 } else { depth * 3 };
    let pays = cols >= PACKED_COLS && depth.next_multiple_of(packed.lanes()) <= most_depth;
    let variant = Variant { kind, packed: pays && packed.shared_bytes() <= gpu.dynamic_shared_bytes };
    if (wanted == Role::Images && sizes.phase_count() > MAX_PHASES) || variant.shared_bytes() > gpu.dynamic_shared_bytes
    {
        return Ok(false);
    }
    let [height, width] = [gathered.dims()[2], gathered.dims()[3]];
    let [gathered, dense] = std::array::from_fn(|i| match ([gathered, dense][i], variant.packed) {
        (factor, true) => repacked(gpu, variant, factor, depth, sizes.depth_strides(wanted)[i]),
        (factor, false) => Ok(factor.clone()),
    });
    let (gathered, dense, products) = (&gathered?, &dense?, sizes.products(wanted, variant.lanes()));

    let method = match (cols <= FEW_COLS, wanted) {
        (false, _) => Method::Tiles,
        (true, Role::Filters) => Method::Blocks,
        (true, _) => Method::Threads,
    };
    let grid = |product: &Product| match (method, count(&product.rows)) {
        (Method::Tiles, rows) => {
            let grid = Grid::exactly(groups * rows.div_ceil(variant.rows()) * cols.div_ceil(COLS), TILE_THREADS);
            Grid { shared_bytes: variant.shared_bytes(), ..grid }
        }
        (Method::Threads, rows) => gpu.grid(groups * cols * (rows / batch) * batch.div_ceil(IMAGES)),
        (Method::Blocks, rows) => Grid::exactly(groups * rows.div_ceil(TAPS) * cols, THREADS),
    };
    // Where there are too few results to fill the GPU, as for filters, their sums are cut into parts.
    let (blocks, terms) = (grid(&products[0]).blocks, count(&products[0].terms));
    let parts = match method {
        // A processor holds three tiles at once, where it would hold eight other blocks. This makes two rounds.
        Method::Tiles if products.len() == 1 => gpu.parts((blocks * 4).div_ceil(3), terms / (8 * variant.terms())),
        Method::Tiles | Method::Threads => 1,
        Method::Blocks => gpu.parts(blocks.div_ceil(2), terms / (8 * THREADS)),
    };
    let partial = (parts > 1).then(|| Array::uninit(OP, out.backend(), &[parts, out.len()][..].into(), kind.compute()));
    let partial = partial.transpose()?;

    // A position outside every plane is marked by a quarter of the range of an index.
    let longest_side = images.dims()[2..].iter().chain(&outputs.dims()[2..]).fold(0, |most, &side| side.max(most));
    let function =
        gpu.load(Kernel::Convolution(variant), is_wide(8 * longest_side, &[gathered, dense, out]))?[method as usize];
    for product @ Product { rows, cols, terms, origin, group } in &products {
        let arrays = [Some(gathered), Some(dense), bias, Some(out), partial.as_ref()];
        let mut args = arrays.into_iter().map(|x| gpu.address_or_null(x)).collect::<Result<Args>>()?;
        for space in [rows, &[*cols, (1, Step::default()), (1, Step::default())], terms] {
            args.push(count(space) as u64);
            space.iter().for_each(|&(size, step)| args.extend([size as u64].into_iter().chain(step.words())));
        }
        args.extend([origin, group].into_iter().flat_map(|step| step.words()));
        let span = count(terms).div_ceil(parts).next_multiple_of(variant.terms());
        args.extend(words![groups, height, width, span, out.len(), wanted == Role::Filters, wanted == Role::Images]);
        // SAFETY: `args` is a `ConvolutionArgs`. The kernels gather only within a plane, the products' results are
        // distinct and cover `out`, and `partial` has a row for each row of the grid.
        unsafe { gpu.launch(function, Grid { rows: parts, ..grid(product) }, &args)? };
    }
    // SAFETY: `partial` has rows as long as `out`, all written.
    partial.map_or(Ok(()), |partial| unsafe { map::combine_rows(gpu, &partial, ReduceOp::Sum, out) })?;
    Ok(true)
}
