//! The commonest depthwise convolutions, a band of rows at a time, whose results share their loads.
use super::Convolution;
use super::in_place::{MAX_PADDING, Padded, Reader, load};
use crate::device::cpu::layers::planes::Geometry;
use crate::device::cpu::map::tile::{Shared, Tile};
use crate::device::cpu::product::micro::Micro;
use crate::device::cpu::simd::registers::{Register, Registers, with_registers};
use crate::device::cpu::simd::vector::prefetch;
use crate::device::cpu::team;
use crate::dtype::Kind;
use crate::error::Result;

/// The rows of results in a band. The planes of most image models have a multiple of it.
pub(super) const BAND: usize = 7;
/// The most rows of the input under a band.
pub(super) const MAX_ROWS: usize = 17;

/// `$function::<SIZE, STRIDE>` for the square window of `$geometry`, if bands take that.
macro_rules! for_window {
    ($geometry:expr, $function:ident as $Pointer:ty) => {
        match ($geometry.kernel_size, $geometry.stride) {
            ([2, 2], [1, 1]) => Some($function::<2, 1> as $Pointer),
            ([3, 3], [1, 1]) => Some($function::<3, 1> as $Pointer),
            ([5, 5], [1, 1]) => Some($function::<5, 1> as $Pointer),
            ([7, 7], [1, 1]) => Some($function::<7, 1> as $Pointer),
            ([2, 2], [2, 2]) => Some($function::<2, 2> as $Pointer),
            ([3, 3], [2, 2]) => Some($function::<3, 2> as $Pointer),
            ([5, 5], [2, 2]) => Some($function::<5, 2> as $Pointer),
            _ => None,
        }
    };
}
pub(super) use for_window;

/// Runs `$body` for each row `$y` of the input under a band. A loop this long would not be unrolled, and the sums would
/// then leave the registers.
macro_rules! each_row {
    ($y:ident < $rows:expr => $body:block) => {
        each_row!($y < $rows => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    };
    ($y:ident < $rows:expr => $body:block; $($each:literal)*) => {$(
        if const { $each < $rows } {
            let $y: usize = $each;
            $body
        }
    )*};
}
pub(super) use each_row;

/// The row of a band whose window has row `y` of the input at `down`, if there is one.
#[inline(always)]
pub(super) fn row_in_band<const STRIDE: usize>(y: usize, down: usize) -> Option<usize> {
    if y >= down && (y - down).is_multiple_of(STRIDE) && (y - down) / STRIDE < BAND {
        Some((y - down) / STRIDE)
    } else {
        None
    }
}

/// The rows of `image` from `top` on.
#[inline(always)]
pub(super) fn rows_from<const SIZE: usize, const STRIDE: usize>(image: &Padded, top: isize) -> [*const f32; MAX_ROWS] {
    let mut rows = [std::ptr::null(); MAX_ROWS];
    for (down, row) in rows[..(BAND - 1) * STRIDE + SIZE].iter_mut().enumerate() {
        *row = image.row(down.wrapping_add_signed(top));
    }
    rows
}

/// One plane of results.
#[derive(Clone, Copy)]
struct Plane {
    image: Padded,
    geometry: Geometry,
    filter: *const f32,
    bias: f32,
    out: *mut f32,
}

type Kernel = unsafe fn(&Micro, &Plane);

/// SSE2 has no multiply-add, so bands would gain too little there to be worth compiling.
pub(super) const fn takes_vectors_of(bytes: usize) -> bool {
    bytes > 16 || !cfg!(target_arch = "x86_64")
}

pub(crate) fn suits(job: &Convolution) -> bool {
    let Geometry { kernel_size, stride, dilation, origin, input, output } = job.geometry;
    for_window!(job.geometry, convolve as Kernel).is_some()
        && (job.micro.kind, job.inputs, dilation) == (Kind::F32, 1, [1, 1])
        && takes_vectors_of(job.micro.lanes * size_of::<f32>())
        && output[0] >= BAND
        && origin[1] >= -(MAX_PADDING as isize)
        && ((output[1] - 1) * stride[1] + kernel_size[1]).saturating_add_signed(origin[1]) <= input[1] + MAX_PADDING
}

/// With `halved`, which has a row for each plane, the images are those planes [spread](Reader::spread).
/// # Safety
/// As for [`Convolution::write_results`], and it [suits]. `halved` has half the height and width, rounded up.
pub(crate) unsafe fn write_results(job: &Convolution, halved: Option<Tile>) -> Result<()> {
    let (geometry, planes) = (job.geometry, job.batch * job.groups);
    let cost = (job.outputs * geometry.output_len()).saturating_mul(geometry.taps() * geometry.stride[1]) / 8 + 64;
    let convolve = for_window!(geometry, convolve as Kernel).expect("it suits");
    // SAFETY: tasks write different planes.
    let shared = unsafe { Shared::new((job, halved)) };
    // SAFETY: the scratch was made for the reader, and each plane has its filters and results.
    team::split_with_scratch(job.threads, planes, cost, Reader::bytes(geometry.input), &|own, scratch| unsafe {
        let ((job, halved), reader) = (*shared.get(), Reader::new(scratch, geometry.input));
        for plane in own.clone() {
            let image = match halved {
                Some(halved) => reader.spread(halved.at(plane, 0), plane == own.start),
                None => reader.read(job.images, plane, planes),
            };
            for output in 0..job.outputs {
                let channel = plane % job.groups * job.outputs + output;
                let (filter, out) = (job.filters.at(channel, 0), job.results.at(plane * job.outputs + output, 0));
                let bias = job.bias.map_or(0.0, |bias| *bias.at(channel, 0));
                convolve(&job.micro, &Plane { image, geometry, filter, bias, out });
            }
        }
    })
}

/// # Safety
/// `plane` has the sizes of its geometry, which [suits] and has this window. Its results are ours to write.
unsafe fn convolve<const SIZE: usize, const STRIDE: usize>(micro: &Micro, plane: &Plane) {
    // SAFETY: the caller upholds the contract.
    with_registers!(micro, simd => unsafe { each_band::<_, SIZE, STRIDE>(simd, *plane) })
}

/// # Safety
/// As for [`convolve`].
#[inline(always)]
unsafe fn each_band<S: Registers, const SIZE: usize, const STRIDE: usize>(simd: S, plane: Plane) {
    if const { !takes_vectors_of(S::BYTES) } {
        unreachable!("bands do not suit this level");
    }
    let (Geometry { origin, output: [rows, cols], .. }, lanes) = (plane.geometry, S::Of::<f32>::LEN);
    let vectors = cols.div_ceil(lanes);
    for index in 0..rows.div_ceil(BAND) {
        // The last band overlaps the one before.
        let row = (index * BAND).min(rows - BAND);
        let sources = rows_from::<SIZE, STRIDE>(&plane.image, origin[0] + (row * STRIDE) as isize);
        // The last vector goes first, so that what it stores past the end of a row is overwritten.
        for vector in 0..vectors {
            let col = vector.checked_sub(1).unwrap_or(vectors - 1) * lanes;
            // SAFETY: these rows and this column exist.
            unsafe { band::<_, SIZE, STRIDE>(simd, &plane, &sources, row, col) };
        }
    }
}

/// A vector of results in each of [`BAND`] rows.
/// # Safety
/// As for [`convolve`]. These rows and this column exist, and `sources` are the rows of the input under them.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "these loops are unrolled into registers")]
unsafe fn band<S: Registers, const SIZE: usize, const STRIDE: usize>(
    simd: S,
    plane: &Plane,
    sources: &[*const f32; MAX_ROWS],
    row: usize,
    col: usize,
) {
    let Geometry { origin, input: [_, width], output: [rows, cols], .. } = plane.geometry;
    let (mut sums, lanes) = ([simd.splat(plane.bias); BAND], S::Of::<f32>::LEN);
    // SAFETY: each load starts at a tap of a window that exists, and each store ends within the plane.
    unsafe {
        for across in 0..SIZE {
            let x = origin[1] + (col * STRIDE + across) as isize;
            let (mask, mut weights) = (plane.image.mask::<S, STRIDE>(simd, x), [sums[0]; SIZE]);
            for down in 0..SIZE {
                weights[down] = simd.splat(*plane.filter.add(down * SIZE + across));
            }
            each_row!(y < (BAND - 1) * STRIDE + SIZE => {
                add_row::<S, SIZE, STRIDE>(&mut sums, &weights, load::<S, STRIDE>(simd, sources[y], x).bit_and(mask), y);
            });
        }
        let at = row * cols + col;
        if at + (BAND - 1) * cols + lanes > rows * cols {
            let spilled = sums;
            return store_last((&raw const spilled).cast(), lanes, plane.out.add(at), cols, rows * cols - at);
        }
        for y in 0..BAND {
            let out = plane.out.add(at + y * cols);
            prefetch(sources[y * STRIDE + SIZE - 1].wrapping_add((BAND * width + col) * STRIDE));
            prefetch(out.wrapping_add(BAND * cols));
            sums[y].store(out);
        }
    }
}

/// Adds a vector from row `y` of the input to each sum whose window has it.
#[inline(always)]
fn add_row<S: Registers, const SIZE: usize, const STRIDE: usize>(
    sums: &mut [S::Of<f32>; BAND],
    weights: &[S::Of<f32>; SIZE],
    input: S::Of<f32>,
    y: usize,
) {
    for (down, &weight) in weights.iter().enumerate() {
        if let Some(row) = row_in_band::<STRIDE>(y, down) {
            sums[row] = input.mul_add(weight, sums[row]);
        }
    }
}

/// Stores the vectors of a band, `stride` apart, where the last would pass the end of the plane.
/// # Safety
/// `sums` is [`BAND`] vectors of `lanes`. `capacity` elements are writable at `out`, and each vector starts within
/// them.
#[inline(never)]
unsafe fn store_last(sums: *const f32, lanes: usize, out: *mut f32, stride: usize, capacity: usize) {
    for y in 0..BAND {
        // SAFETY: the caller upholds the contract.
        unsafe { out.add(y * stride).copy_from_nonoverlapping(sums.add(y * lanes), lanes.min(capacity - y * stride)) };
    }
}
