//! `col2im` (fold), which sums patches back into images, a plane at a time. Its rows are too short for the tiles of a
//! map to pay.
use super::pool;
use crate::device::Array;
use crate::device::cpu::map::tile::LANES;
use crate::device::cpu::simd::arith::{Arith, with_compute};
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::{Kernels, team};
use crate::device::primitives::{ImagePrimitives, forward};
use crate::error::Result;
use crate::shape::sliding::Sliding;
use std::hint::select_unpredictable;
use std::slice;

impl ImagePrimitives for Kernels {
    forward! {
        max_pool(x: &Array, sliding: Sliding, maxima: &Array, places: &Array) -> Result<()> = pool::max_pool;
        max_pool_gradient(gradient: &Array, sliding: Sliding, places: &Array, images: &Array) -> Result<bool> =
            pool::max_pool_gradient;
        col2im(patches: &Array, sliding: Sliding, images: &Array) -> Result<()> = col2im;
    }
}

fn last_two(array: &Array) -> [usize; 2] {
    let rank = array.dims().len();
    [array.dims()[rank - 2], array.dims()[rank - 1]]
}

/// # Safety
/// As for [`ImagePrimitives::col2im`].
unsafe fn col2im(cpu: &Kernels, patches: &Array, sliding: Sliding, images: &Array) -> Result<()> {
    let (image, places) = (last_two(images), last_two(patches));
    let (per_image, per_plane) =
        (image[0] * image[1], sliding.kernel_size[0] * sliding.kernel_size[1] * places[0] * places[1]);
    team::split(cpu.threads(), images.len() / per_image, 2 * per_plane + per_image, &|planes| {
        with_compute!(images.kind(), C => dispatch_floats!(C, cpu.level, _simd => for plane in planes {
            // SAFETY: both arrays are dense, and this task alone has this plane, which is zeroed before it is borrowed.
            let (patches, sums) = unsafe {
                let sums = images.address().cast::<C>().add(plane * per_image);
                sums.write_bytes(0, per_image);
                (patches.elements::<C>(), slice::from_raw_parts_mut(sums, per_image))
            };
            col2im_plane(patches, plane * per_plane, sliding, places, sums, image[1]);
        }))
    });
    Ok(())
}

/// col2im for one plane: adds each element of its patches, which begin at `start`, to its pixel in `sums`, whose rows
/// are `w` long.
#[inline(always)]
fn col2im_plane<C: Arith>(patches: &[C], start: usize, sliding: Sliding, places: [usize; 2], sums: &mut [C], w: usize) {
    let terms = |side: usize| sliding.kernel_size[side].min(places[side]);
    if const { C::KIND.is_float() } && terms(0) * terms(1) > MAX_PLAIN_TERMS {
        compensated_plane(&patches[start..], sliding, places, sums, w);
    } else if const { C::KIND.is_float() } && sliding.stride == [1, 1] {
        collect_plane(patches, start, sliding, places, sums, w);
    } else {
        let len = sliding.kernel_size[0] * sliding.kernel_size[1] * places[0] * places[1];
        spread_plane(&patches[start..][..len], sliding, places, sums, w);
    }
}

/// With more terms than this on one pixel, plain additions would drift.
const MAX_PLAIN_TERMS: usize = 256;

/// A piece of a row at a time, so that its rounding errors fit on the stack.
#[inline(never)]
fn compensated_plane<C: Arith>(patches: &[C], sliding: Sliding, [rows, cols]: [usize; 2], sums: &mut [C], w: usize) {
    const PIECE: usize = 256;
    let Sliding { kernel_size, stride, dilation, .. } = sliding;
    for (y, sums) in sums.chunks_mut(w).take((rows - 1) * stride[0] + sliding.span(0)).enumerate() {
        let row_at = |down: usize| {
            let top = y.checked_sub(down * dilation[0])?;
            (top % stride[0] == 0 && top / stride[0] < rows).then(|| (down, top / stride[0]))
        };
        for (x, sums) in (0..).step_by(PIECE).zip(sums.chunks_mut(PIECE)) {
            let mut lost = [C::ZERO; PIECE];
            for (down, row) in (0..kernel_size[0]).filter_map(row_at) {
                for across in 0..kernel_size[1] {
                    let shift = across * dilation[1];
                    let first_col_from = |x: usize| x.saturating_sub(shift).div_ceil(stride[1]).min(cols);
                    let values = &patches[((down * kernel_size[1] + across) * rows + row) * cols..];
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
    let Sliding { kernel_size, stride, dilation, .. } = sliding;
    for (position, values) in patches.chunks_exact(rows * cols).enumerate() {
        let corner = position / kernel_size[1] * dilation[0] * w + position % kernel_size[1] * dilation[1];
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
    let Sliding { kernel_size, dilation, .. } = sliding;
    for y in 0..rows + sliding.span(0) - 1 {
        for x in (0..w).step_by(LANES) {
            let mut block = [C::ZERO; LANES];
            for down in 0..kernel_size[0] {
                let Some(row) = y.checked_sub(down * dilation[0]).filter(|&row| row < rows) else { continue };
                for across in 0..kernel_size[1] {
                    let first = start + ((down * kernel_size[1] + across) * rows + row) * cols;
                    let shift = across * dilation[1];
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
