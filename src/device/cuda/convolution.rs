//! A convolution and its two gradients, each described as the gathered product of `convolution.cu`.
use super::gpu::{Args, Gpu, Grid, is_wide, words};
use super::map;
use super::source::{Kernel, THREADS, TILE_THREADS};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::sliding::{Role, Sliding};

/// A tile of the product. Its rows are one per thread.
const COLS: usize = 64;
const TERMS: usize = 32;
/// The rows that share a block where a group has few columns: one 3 x 3 filter.
const TAPS: usize = 9;
const FEW_COLS: usize = 2;
/// Each phase of a strided convolution's gradient is a launch.
const MAX_PHASES: usize = 64;

pub(super) fn constants() -> String {
    format!("constexpr int COLS = {COLS}, TERMS = {TERMS}, TAPS = {TAPS};\n")
}

/// Enough for `Room`, whose places take at most 48 bytes.
pub(super) fn shared_bytes(kind: Kind) -> usize {
    (TILE_THREADS + COLS) * (TERMS * kind.size() + 16) + (TILE_THREADS + COLS + TERMS) * 48
}

/// A move in each of the three arrays, and within a plane of the gathered one.
#[derive(Clone, Copy, Default)]
struct Step {
    gathered: isize,
    y: isize,
    x: isize,
    dense: isize,
    out: isize,
}

impl Step {
    fn words(self) -> [u64; 5] {
        words![self.gathered, self.y, self.x, self.dense, self.out]
    }
}

/// Three axes, fastest first, each a size and its step.
type Space = [(isize, Step); 3];

fn count(space: &Space) -> usize {
    space.iter().map(|&(size, _)| size as usize).product()
}

struct Product {
    rows: Space,
    cols: (isize, Step),
    terms: Space,
    origin: Step,
    group: Step,
}

/// The sizes of a convolution. `inputs` and `outputs` are the channels of one group.
struct Sizes {
    batch: isize,
    groups: isize,
    inputs: isize,
    outputs: isize,
    image: [isize; 2],
    places: [isize; 2],
    kernel: [isize; 2],
    stride: [isize; 2],
    padding: [isize; 2],
    dilation: [isize; 2],
}

/// Along one side, the pixels whose positions agree modulo the stride. The same taps reach all of them.
#[derive(Clone, Copy)]
struct Phase {
    first_pixel: isize,
    pixels: isize,
    first_tap: isize,
    taps: isize,
    tap_step: isize,
    /// The place from which the first tap reaches the first pixel, and how far back that of each further tap lies.
    first_place: isize,
    place_step: isize,
}

impl Sizes {
    fn new(sliding: Sliding, arrays: [&Array; 3]) -> Self {
        let [images, filters, outputs] = arrays.map(|x| [0, 1, 2, 3].map(|axis| x.dims()[axis] as isize));
        let [kernel, stride, padding, dilation] =
            [sliding.kernel, sliding.stride, sliding.padding, sliding.dilation].map(|pair| pair.map(|x| x as isize));
        let (groups, image, places) = (images[1] / filters[1], [images[2], images[3]], [outputs[2], outputs[3]]);
        let (batch, inputs, outputs) = (images[0], filters[1], filters[0] / groups);
        Self { batch, groups, inputs, outputs, image, places, kernel, stride, padding, dilation }
    }

    /// The outputs, or else the gradient of the filters. Both gather from the images, and swap their rows and terms.
    fn over_images(&self, wanted: Role) -> Product {
        let Self { batch, groups, inputs, outputs, image: [h, w], places, kernel, stride, padding, dilation } = *self;
        let (plane, taps) = (places[0] * places[1], kernel[0] * kernel[1]);
        let in_images = |planes: isize, y, x| Step { gathered: (planes * h + y) * w + x, y, x, ..Step::default() };
        let step = |images: Step, in_filters, in_outputs| match wanted {
            Role::Outputs => Step { dense: in_filters, out: in_outputs, ..images },
            _ => Step { dense: in_outputs, out: in_filters, ..images },
        };
        let windows = [
            (places[1], step(in_images(0, 0, stride[1]), 0, 1)),
            (places[0], step(in_images(0, stride[0], 0), 0, places[1])),
            (batch, step(in_images(groups * inputs, 0, 0), 0, groups * outputs * plane)),
        ];
        let patch = [
            (kernel[1], step(in_images(0, 0, dilation[1]), 1, 0)),
            (kernel[0], step(in_images(0, dilation[0], 0), kernel[1], 0)),
            (inputs, step(in_images(1, 0, 0), taps, 0)),
        ];
        let (rows, terms) = if wanted == Role::Outputs { (windows, patch) } else { (patch, windows) };
        Product {
            rows,
            cols: (outputs, step(Step::default(), inputs * taps, plane)),
            terms,
            origin: in_images(0, -padding[0], -padding[1]),
            group: step(in_images(inputs, 0, 0), outputs * inputs * taps, outputs * plane),
        }
    }

    fn phases(&self, side: usize) -> impl Iterator<Item = Phase> {
        let [size, kernel, stride, padding, dilation] =
            [self.image, self.kernel, self.stride, self.padding, self.dilation].map(|pair| pair[side]);
        (0..stride.min(size)).map(move |first_pixel| {
            let taps: Vec<_> = (0..kernel).filter(|tap| (first_pixel + padding - tap * dilation) % stride == 0).collect();
            let (first_tap, tap_step) = match taps[..] {
                [first, second, ..] => (first, second - first),
                _ => (taps.first().copied().unwrap_or(0), 0),
            };
            Phase {
                first_pixel,
                pixels: (size - first_pixel + stride - 1) / stride,
                first_tap,
                taps: taps.len() as isize,
                tap_step,
                first_place: (first_pixel + padding - first_tap * dilation) / stride,
                place_step: tap_step * dilation / stride,
            }
        })
    }

    /// The gradient of the pixels of one phase, which gathers from that of the outputs.
    fn over_outputs(&self, down: Phase, across: Phase) -> Product {
        let Self { batch, groups, inputs, outputs, image: [h, w], places, kernel, stride, .. } = *self;
        let taps = kernel[0] * kernel[1];
        let step = |planes: isize, y, x, dense, out| Step { gathered: (planes * places[0] + y) * places[1] + x, y, x, dense, out };
        let (first_tap, first_pixel) =
            (down.first_tap * kernel[1] + across.first_tap, down.first_pixel * w + across.first_pixel);
        Product {
            rows: [
                (across.pixels, step(0, 0, 1, 0, stride[1])),
                (down.pixels, step(0, 1, 0, 0, stride[0] * w)),
                (batch, step(groups * outputs, 0, 0, 0, groups * inputs * h * w)),
            ],
            cols: (inputs, step(0, 0, 0, taps, h * w)),
            terms: [
                (across.taps, step(0, 0, -across.place_step, across.tap_step, 0)),
                (down.taps, step(0, -down.place_step, 0, down.tap_step * kernel[1], 0)),
                (outputs, step(1, 0, 0, inputs * taps, 0)),
            ],
            origin: step(0, down.first_place, across.first_place, first_tap, first_pixel),
            group: step(outputs, 0, 0, outputs * inputs * taps, inputs * h * w),
        }
    }
}

/// Which kernel takes a product, as its position in `Kernel::entries`.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    Tiles,
    Threads,
    Blocks,
}

/// # Safety
/// That of [`LayerKernels::convolve`](crate::device::layers::LayerKernels::convolve).
pub(super) unsafe fn run(
    gpu: &Gpu,
    sliding: Sliding,
    arrays @ [images, filters, outputs]: [&Array; 3],
    bias: Option<&Array>,
    wanted: Role,
) -> Result<bool> {
    let (sizes, kind) = (Sizes::new(sliding, arrays), images.kind());
    let phases: isize = (0..2).map(|side| sizes.stride[side].min(sizes.image[side])).product();
    if (wanted == Role::Images && phases as usize > MAX_PHASES) || shared_bytes(kind) > gpu.dynamic_shared_bytes {
        return Ok(false);
    }
    let ([gathered, dense, out], products) = match wanted {
        Role::Outputs => (arrays, vec![sizes.over_images(wanted)]),
        Role::Filters => ([images, outputs, filters], vec![sizes.over_images(wanted)]),
        Role::Images => {
            let pairs = sizes.phases(0).flat_map(|down| sizes.phases(1).map(move |across| (down, across)));
            ([outputs, filters, images], pairs.map(|(down, across)| sizes.over_outputs(down, across)).collect())
        }
    };
    let (groups, cols) = (sizes.groups as usize, products[0].cols.0 as usize);
    let method = match (cols <= FEW_COLS, wanted) {
        (false, _) => Method::Tiles,
        (true, Role::Filters) => Method::Blocks,
        (true, _) => Method::Threads,
    };
    let grid = |product: &Product| match (method, count(&product.rows)) {
        (Method::Tiles, rows) => {
            let grid = Grid::exactly(groups * rows.div_ceil(TILE_THREADS) * cols.div_ceil(COLS), TILE_THREADS);
            Grid { shared_bytes: shared_bytes(kind), ..grid }
        }
        (Method::Threads, rows) => gpu.grid(groups * rows * cols),
        (Method::Blocks, rows) => Grid::exactly(groups * rows.div_ceil(TAPS) * cols, THREADS),
    };
    // Where there are too few results to fill the GPU, as for filters, their sums are cut into parts.
    let (blocks, terms) = (grid(&products[0]).blocks, count(&products[0].terms));
    let parts = match method {
        Method::Tiles => gpu.parts(blocks, terms / (8 * TERMS)),
        Method::Threads => 1,
        Method::Blocks => gpu.parts(blocks.div_ceil(2), terms / (8 * THREADS)),
    };
    let partial = (parts > 1).then(|| Array::uninit("conv2d", out.backend(), &[parts, out.len()][..].into(), kind.compute()));
    let partial = partial.transpose()?;

    // A position outside every plane is marked by a quarter of the range of an index.
    let longest_side = sizes.image.into_iter().chain(sizes.places).fold(0, isize::max) as usize;
    let function = gpu.load(Kernel::Convolution(kind), is_wide(8 * longest_side, &arrays))?[method as usize];
    for product @ Product { rows, cols, terms, origin, group } in &products {
        let arrays = [Some(gathered), Some(dense), bias, Some(out), partial.as_ref()];
        let mut args = arrays.into_iter().map(|x| gpu.address_or_null(x)).collect::<Result<Args>>()?;
        for space in [rows, &[*cols, (1, Step::default()), (1, Step::default())], terms] {
            args.push(count(space) as u64);
            space.iter().for_each(|&(size, step)| args.extend([size as u64].into_iter().chain(step.words())));
        }
        args.extend([origin, group].into_iter().flat_map(|step| step.words()));
        let span = count(terms).div_ceil(parts).next_multiple_of(TERMS);
        args.extend(words![groups, gathered.dims()[2], gathered.dims()[3], span, out.len()]);
        args.extend(words![wanted == Role::Filters, wanted == Role::Images]);
        // SAFETY: `args` is a `ConvolutionArgs`. The kernels gather only within a plane, the products' results are
        // distinct and cover `out`, and `partial` has a row for each row of the grid.
        unsafe { gpu.launch(function, Grid { rows: parts, ..grid(product) }, &args)? };
    }
    // SAFETY: `partial` has rows as long as `out`, all written.
    partial.map_or(Ok(()), |partial| unsafe { map::combine_rows(gpu, &partial, crate::device::ReduceOp::Sum, out) })?;
    Ok(true)
}
