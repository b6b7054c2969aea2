//! The commonest [depthwise](super::depthwise) convolutions, which read each plane where it lies.
//!
//! A load at the edge of a row takes pixels of the next one too, and a mask turns those into the padding's zeros.
use super::Convolution;
use crate::device::cpu::math::Real;
use crate::device::cpu::planes::Geometry;
use crate::device::cpu::product::micro::Micro;
use crate::device::cpu::registers::{Register, Registers, with_registers};
use crate::device::cpu::team;
use crate::device::cpu::tile::{LANES, Shared};
use crate::device::cpu::vector::{prefetch, with_real};
use crate::error::Result;

/// The rows of results that share their loads. The planes of most image models have a multiple of it.
const BAND: usize = 7;
/// The rows of the input under a band, for the largest filter.
const MAX_ROWS: usize = BAND + 7 - 1;
/// On the left, and on the right.
const MAX_PADDING: usize = 8;
/// How far beyond either end of a row a load may reach.
const MARGIN: usize = MAX_PADDING + LANES;

/// One plane of results. Its first three pointers are each readable for [`MARGIN`] elements beyond both ends.
#[derive(Clone, Copy)]
struct Plane<C> {
    image: *const C,
    /// A row of the padding.
    zeros: *const C,
    /// The mask: a row with every bit set, and zeros beyond it.
    inside: *const C,
    geometry: Geometry,
    filter: *const C,
    bias: C,
    out: *mut C,
}

pub(super) fn suits(geometry: &Geometry) -> bool {
    let Geometry { kernel, stride, dilation, origin, input, output } = *geometry;
    matches!(kernel, [3, 3] | [5, 5] | [7, 7])
        && (stride, dilation) == ([1, 1], [1, 1])
        && output[0] >= BAND
        && origin[1] >= -(MAX_PADDING as isize)
        && (output[1] + kernel[1] - 1).saturating_add_signed(origin[1]) <= input[1] + MAX_PADDING
}

/// # Safety
/// That of [`Convolution::write_results`], with one input channel in a group, and a geometry that [suits].
pub(super) unsafe fn write_results(job: &Convolution) -> Result<()> {
    // SAFETY: the contract is this function's own.
    with_real!(job.micro.kind, C => unsafe { write_as::<C>(job) })
}

/// # Safety
/// That of [`write_results`], for arrays of type `C`.
unsafe fn write_as<C: Real>(job: &Convolution) -> Result<()> {
    let (geometry, planes) = (job.geometry, job.batch * job.groups);
    let (width, len) = (geometry.input[1], geometry.input_len());
    let cost = (job.outputs * geometry.output_len()).saturating_mul(geometry.taps()) / 8 + 64;
    let convolve = [in_bands::<C, 3>, in_bands::<C, 5>, in_bands::<C, 7>][geometry.kernel[0] / 2 - 1];
    // Two rows and a plane, with a margin before, between and after them.
    let bytes = (2 * width + len + 4 * MARGIN) * size_of::<C>();
    // SAFETY: tasks write different planes.
    let shared = unsafe { Shared::new(job) };
    team::split_with_rooms(job.threads, planes, cost, bytes, |own, room| {
        let (job, room) = (*shared.get(), room.cast::<C>());
        // SAFETY: the room has space for all three. Each plane has its filters and results, and the margins of one that
        // is read in place are other planes.
        unsafe {
            let [zeros, inside, copied] = [0, 1, 2].map(|i| room.add(MARGIN + i * (width + MARGIN)));
            room.write_bytes(0, 2 * width + 3 * MARGIN);
            inside.write_bytes(u8::MAX, width);
            for plane in own {
                let mut image = job.images.at::<C>(plane, 0);
                if plane.min(planes - 1 - plane) * len < MARGIN {
                    copied.copy_from_nonoverlapping(image, len);
                    copied.add(len).write_bytes(0, MARGIN);
                    image = copied;
                }
                for output in 0..job.outputs {
                    let channel = plane % job.groups * job.outputs + output;
                    let (filter, out) = (job.filters.at(channel, 0), job.results.at(plane * job.outputs + output, 0));
                    let bias = job.bias.map_or(C::ZERO, |bias| *bias.at(channel, 0));
                    convolve(&job.micro, &Plane { image, zeros, inside, geometry, filter, bias, out });
                }
            }
        }
    })
}

/// # Safety
/// `plane` has the sizes of its geometry, which [suits] and has a filter of this `SIZE`. Its results are ours to write.
unsafe fn in_bands<C: Real, const SIZE: usize>(micro: &Micro, plane: &Plane<C>) {
    // SAFETY: the contract is this function's own.
    with_registers!(micro, simd => unsafe { each_band::<_, C, SIZE>(simd, *plane) })
}

/// # Safety
/// That of [`in_bands`].
#[inline(always)]
unsafe fn each_band<S: Registers, C: Real, const SIZE: usize>(simd: S, plane: Plane<C>) {
    let Geometry { origin, input: [height, width], output: [rows, cols], .. } = plane.geometry;
    let vectors = cols.div_ceil(S::Of::<C>::LEN);
    for band_index in 0..rows.div_ceil(BAND) {
        // The last band overlaps the one before.
        let (row, mut sources) = ((band_index * BAND).min(rows - BAND), [plane.zeros; MAX_ROWS]);
        for (down, source) in sources[..BAND + SIZE - 1].iter_mut().enumerate() {
            let y = (row + down).wrapping_add_signed(origin[0]);
            *source = if y < height { plane.image.wrapping_add(y * width) } else { plane.zeros };
        }
        // The last vector goes first, so that what it stores past the end of a row is overwritten.
        for vector in 0..vectors {
            let col = vector.checked_sub(1).unwrap_or(vectors - 1) * S::Of::<C>::LEN;
            // SAFETY: these rows and this column exist.
            unsafe { band::<_, C, SIZE>(simd, &plane, &sources, row, col) };
        }
    }
}

/// A vector of results in each of [`BAND`] rows.
/// # Safety
/// That of [`in_bands`]. These rows and this column exist, and `sources` are the rows of the input under them.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "these loops are unrolled into registers")]
unsafe fn band<S: Registers, C: Real, const SIZE: usize>(
    simd: S,
    plane: &Plane<C>,
    sources: &[*const C; MAX_ROWS],
    row: usize,
    col: usize,
) {
    let Geometry { origin, input: [_, width], output: [rows, cols], .. } = plane.geometry;
    let mut sums = [simd.splat(plane.bias); BAND];
    // SAFETY: each load lies within a row and its margins, and each store within the plane.
    unsafe {
        for across in 0..SIZE {
            let x = origin[1] + (col + across) as isize;
            let (inside, mut weights) = (simd.load(plane.inside.offset(x)), [sums[0]; SIZE]);
            for down in 0..SIZE {
                weights[down] = simd.splat(*plane.filter.add(down * SIZE + across));
            }
            for y in 0..BAND + SIZE - 1 {
                let input = simd.load(sources[y].offset(x)).bit_and(inside);
                for down in 0..SIZE {
                    if y.wrapping_sub(down) < BAND {
                        sums[y - down] = input.mul_add(weights[down], sums[y - down]);
                    }
                }
            }
        }
        let (at, ahead) = (row * cols + col, BAND * cols);
        if at + (BAND - 1) * cols + S::Of::<C>::LEN > rows * cols {
            let spilled = sums;
            return store_last((&raw const spilled).cast(), S::Of::<C>::LEN, plane.out.add(at), cols, rows * cols - at);
        }
        for y in 0..BAND {
            let out = plane.out.add(at + y * cols);
            prefetch(sources[y + SIZE - 1].wrapping_add(BAND * width + col));
            prefetch(out.wrapping_add(ahead));
            sums[y].store(out);
        }
    }
}

/// Stores the vectors of a band, `stride` apart, where the last would pass the end of the plane.
/// # Safety
/// `sums` is [`BAND`] vectors of `lanes`. `room` elements are writable at `out`, and each vector starts within them.
#[inline(never)]
unsafe fn store_last<C>(sums: *const C, lanes: usize, out: *mut C, stride: usize, room: usize) {
    for y in 0..BAND {
        // SAFETY: the contract is this function's own.
        unsafe { out.add(y * stride).copy_from_nonoverlapping(sums.add(y * lanes), lanes.min(room - y * stride)) };
    }
}
