//! Kernels on one plane of an image at a time. Its rows are too short for the tiles of a map to pay.
use super::arith::{Arith, with_compute};
use super::tile::LANES;
use super::{Kernels, team};
use crate::device::Array;
use crate::device::primitives::ImagePrimitives;
use crate::error::Result;
use crate::shape::sliding::Sliding;
use fearless_simd::dispatch;
use std::hint::select_unpredictable;
use std::slice;

impl ImagePrimitives for Kernels {
    unsafe fn max_pool(&self, x: &Array, sliding: Sliding, maxima: &Array, places: &Array) -> Result<()> {
        // SAFETY: the contract is this method's own.
        unsafe { max_pool(self, x, sliding, maxima, places) };
        Ok(())
    }

    unsafe fn col2im(&self, patches: &Array, sliding: Sliding, images: &Array) -> Result<()> {
        // SAFETY: the contract is this method's own.
        unsafe { col2im(self, patches, sliding, images) };
        Ok(())
    }
}

fn last_two(array: &Array) -> [usize; 2] {
    let rank = array.dims().len();
    [array.dims()[rank - 2], array.dims()[rank - 1]]
}

/// # Safety
/// That of [`ImagePrimitives::max_pool`].
unsafe fn max_pool(cpu: &Kernels, x: &Array, sliding: Sliding, maxima: &Array, places: &Array) {
    let ([h, w], [rows, cols]) = (last_two(x), last_two(maxima));
    let covered = |side: usize, at: usize, size: usize| {
        let start = at * sliding.stride[side];
        start.saturating_sub(sliding.padding[side])..size.min(start + sliding.kernel[side] - sliding.padding[side])
    };
    // By far the commonest pooling, and one whose windows are too small for a loop of their own.
    let halves = (sliding.kernel, sliding.stride[1], sliding.padding) == ([2, 2], 2, [0, 0]);
    let cost = (rows * cols).saturating_mul(4 * sliding.kernel[0].min(h) * sliding.kernel[1].min(w) + 4);
    team::split(cpu.threads(), x.len() / (h * w), cost, |planes| {
        with_compute!(x.kind(), C => dispatch!(cpu.level, _simd => for plane in planes.clone() {
            // SAFETY: `x` is dense.
            let image = unsafe { &slice::from_raw_parts(x.address().cast::<C>(), x.len())[plane * h * w..] };
            for row in 0..rows {
                let (down, first) = (covered(0, row, h), (plane * rows + row) * cols);
                // SAFETY: both outputs are dense, and this task alone has these planes of them.
                let write = |col: usize, found: &[C], at: &[i64]| unsafe {
                    maxima.address().cast::<C>().add(first + col).copy_from_nonoverlapping(found.as_ptr(), found.len());
                    places.address().cast::<i64>().add(first + col).copy_from_nonoverlapping(at.as_ptr(), at.len());
                };
                let mut col = 0;
                // A block may run on into the task's later rows, which are then written again.
                while halves
                    && col < cols
                    && first + col + LANES <= planes.end * rows * cols
                    && let Some((found, at)) = halve_block(image, down.start * w + 2 * col, w)
                {
                    write(col, &found, &at);
                    col += LANES;
                }
                for col in col..cols {
                    let across = covered(1, col, w);
                    let window = down.clone().flat_map(|row| across.clone().map(move |col| row * w + col));
                    let (max, place) = window.map(|place| (image[place], place)).reduce(later_if_larger).expect("it is not all padding");
                    write(col, &[max], &[place as i64]);
                }
            }
        }))
    });
}

/// The maxima of [`LANES`] squares of four from `start` on, and their places; unless they pass the end of `image`.
#[inline(always)]
fn halve_block<C: Arith>(image: &[C], start: usize, w: usize) -> Option<([C; LANES], [i64; LANES])> {
    let lower: [C; 2 * LANES] = *image.get(start + w..)?.first_chunk()?;
    let upper: [C; 2 * LANES] = *image[start..].first_chunk()?;
    let (mut maxima, mut places) = ([C::ZERO; LANES], [0; LANES]);
    for lane in 0..LANES {
        let pair = |row: &[C; 2 * LANES], at| later_if_larger((row[2 * lane], at), (row[2 * lane + 1], at + 1));
        let (max, offset) = later_if_larger(pair(&upper, 0), pair(&lower, w));
        (maxima[lane], places[lane]) = (max, (start + 2 * lane + offset) as i64);
    }
    Some((maxima, places))
}

#[inline(always)]
fn later_if_larger<C: Arith>(earlier: (C, usize), later: (C, usize)) -> (C, usize) {
    let keep = (earlier.0 >= later.0) | earlier.0.is_nan();
    (later.0.maximum(earlier.0), select_unpredictable(keep, earlier.1, later.1))
}

/// # Safety
/// That of [`ImagePrimitives::col2im`].
unsafe fn col2im(cpu: &Kernels, patches: &Array, sliding: Sliding, images: &Array) {
    let (image, places) = (last_two(images), last_two(patches));
    let (per_image, per_plane) = (image[0] * image[1], sliding.kernel[0] * sliding.kernel[1] * places[0] * places[1]);
    team::split(cpu.threads(), images.len() / per_image, 2 * per_plane + per_image, |planes| {
        with_compute!(images.kind(), C => dispatch!(cpu.level, _simd => for plane in planes {
            // SAFETY: both arrays are dense, and this task alone has this plane, which is zeroed before it is borrowed.
            let (patches, sums) = unsafe {
                let sums = images.address().cast::<C>().add(plane * per_image);
                sums.write_bytes(0, per_image);
                (slice::from_raw_parts(patches.address().cast::<C>(), patches.len()), slice::from_raw_parts_mut(sums, per_image))
            };
            col2im_plane(patches, plane * per_plane, sliding, places, sums, image[1]);
        }))
    });
}

/// col2im for one plane: adds each element of its patches, which begin at `start`, to its pixel in `sums`, whose rows
/// are `w` long.
#[inline(always)]
pub(super) fn col2im_plane<C: Arith>(
    patches: &[C],
    start: usize,
    sliding: Sliding,
    places: [usize; 2],
    sums: &mut [C],
    w: usize,
) {
    let terms = |side: usize| sliding.kernel[side].min(places[side]);
    if C::KIND.is_float() && terms(0) * terms(1) > MAX_PLAIN_TERMS {
        compensated_plane(&patches[start..], sliding, places, sums, w);
    } else if sliding.stride == [1, 1] {
        collect_plane(patches, start, sliding, places, sums, w);
    } else {
        spread_plane(
            &patches[start..][..sliding.kernel[0] * sliding.kernel[1] * places[0] * places[1]],
            sliding,
            places,
            sums,
            w,
        );
    }
}

/// With more terms than this on one pixel, plain additions would drift.
const MAX_PLAIN_TERMS: usize = 256;

/// A piece of a row at a time, so that its rounding errors fit on the stack.
#[inline(always)]
fn compensated_plane<C: Arith>(patches: &[C], sliding: Sliding, [rows, cols]: [usize; 2], sums: &mut [C], w: usize) {
    const PIECE: usize = 256;
    let Sliding { kernel, stride, dilation, .. } = sliding;
    for (y, sums) in sums.chunks_mut(w).take((rows - 1) * stride[0] + sliding.span(0)).enumerate() {
        let row_at = |down: usize| {
            let top = y.checked_sub(down * dilation[0])?;
            (top % stride[0] == 0 && top / stride[0] < rows).then(|| (down, top / stride[0]))
        };
        for (x, sums) in (0..).step_by(PIECE).zip(sums.chunks_mut(PIECE)) {
            let mut lost = [C::ZERO; PIECE];
            for (down, row) in (0..kernel[0]).filter_map(row_at) {
                for across in 0..kernel[1] {
                    let shift = across * dilation[1];
                    let first_col_from = |x: usize| x.saturating_sub(shift).div_ceil(stride[1]).min(cols);
                    let values = &patches[((down * kernel[1] + across) * rows + row) * cols..];
                    #[expect(clippy::needless_range_loop, reason = "the column gives a place in both slices")]
                    for col in first_col_from(x)..first_col_from(x + sums.len()) {
                        let at = col * stride[1] + shift - x;
                        sums[at].add_compensated(&mut lost[at], values[col]);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn spread_plane<C: Arith>(patches: &[C], sliding: Sliding, [rows, cols]: [usize; 2], sums: &mut [C], w: usize) {
    let Sliding { kernel, stride, dilation, .. } = sliding;
    for (position, values) in patches.chunks_exact(rows * cols).enumerate() {
        let corner = position / kernel[1] * dilation[0] * w + position % kernel[1] * dilation[1];
        for (row, values) in values.chunks_exact(cols).enumerate() {
            let sums = sums[corner + row * stride[0] * w..].iter_mut().step_by(stride[1]);
            sums.zip(values).for_each(|(sum, &value)| *sum = sum.add(value));
        }
    }
}

/// For a stride of 1, a block of places at a time.
#[inline(always)]
fn collect_plane<C: Arith>(
    patches: &[C],
    start: usize,
    sliding: Sliding,
    [rows, cols]: [usize; 2],
    sums: &mut [C],
    w: usize,
) {
    let Sliding { kernel, dilation, .. } = sliding;
    for y in 0..rows + sliding.span(0) - 1 {
        for x in (0..w).step_by(LANES) {
            let mut block = [C::ZERO; LANES];
            for down in 0..kernel[0] {
                let Some(row) = y.checked_sub(down * dilation[0]).filter(|&row| row < rows) else { continue };
                for across in 0..kernel[1] {
                    let (first, shift) =
                        (start + ((down * kernel[1] + across) * rows + row) * cols, across * dilation[1]);
                    let lane_of = |col: usize| (col + shift).saturating_sub(x).min(LANES) as u32;
                    let (from, to) = (lane_of(0), lane_of(cols));
                    let values = block_at(patches, (first + x).wrapping_sub(shift));
                    for lane in 0..LANES {
                        let inside = (lane as u32).wrapping_sub(from) < to - from;
                        block[lane] = block[lane].add(select_unpredictable(inside, values[lane], C::ZERO));
                    }
                }
            }
            // A block may run on into later rows, to which it adds zeros.
            let rest = &mut sums[y * w + x..];
            match rest.first_chunk_mut::<LANES>() {
                Some(whole) => *whole = std::array::from_fn::<C, LANES, _>(|lane| whole[lane].add(block[lane])),
                None => rest.iter_mut().zip(block).for_each(|(sum, more)| *sum = sum.add(more)),
            }
        }
    }
}

/// The elements from `start` on, with zeros for any outside `values`. A start below 0 is given wrapped.
#[inline(always)]
fn block_at<C: Arith>(values: &[C], start: usize) -> [C; LANES] {
    #[cold]
    fn padded<C: Arith>(values: &[C], start: usize) -> [C; LANES] {
        std::array::from_fn(|lane| values.get(start.wrapping_add(lane)).copied().unwrap_or(C::ZERO))
    }
    let edge;
    *match values.get(start..).and_then(<[C]>::first_chunk) {
        Some(block) => block,
        None => {
            edge = padded(values, start);
            &edge
        }
    }
}
