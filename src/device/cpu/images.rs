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

    unsafe fn sum_patches(&self, patches: &Array, sliding: Sliding, images: &Array) -> Result<()> {
        // SAFETY: the contract is this method's own.
        unsafe { sum_patches(self, patches, sliding, images) };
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
/// That of [`ImagePrimitives::sum_patches`].
unsafe fn sum_patches(cpu: &Kernels, patches: &Array, sliding: Sliding, images: &Array) {
    let ([h, w], [rows, cols], Sliding { kernel, stride, dilation, .. }) =
        (last_two(images), last_two(patches), sliding);
    let per_plane = kernel[0] * kernel[1] * rows * cols;
    team::split(cpu.threads(), images.len() / (h * w), 2 * per_plane + h * w, |planes| {
        with_compute!(images.kind(), C => dispatch!(cpu.level, _simd => for plane in planes {
            // SAFETY: both arrays are dense, and this task alone has this plane, which is zeroed before it is borrowed.
            let (patches, image) = unsafe {
                let image = images.address().cast::<C>().add(plane * h * w);
                image.write_bytes(0, h * w);
                (slice::from_raw_parts(patches.address().cast::<C>().add(plane * per_plane), per_plane), slice::from_raw_parts_mut(image, h * w))
            };
            for position in 0..kernel[0] * kernel[1] {
                let corner = position / kernel[1] * dilation[0] * w + position % kernel[1] * dilation[1];
                for row in 0..rows {
                    let values = &patches[(position * rows + row) * cols..];
                    add_row(&mut image[corner + row * stride[0] * w..], values, cols, stride[1]);
                }
            }
        }))
    });
}

/// Adds the first `len` of `values` to every `step`th of `sums`.
#[inline(always)]
fn add_row<C: Arith>(sums: &mut [C], values: &[C], len: usize, step: usize) {
    let mut done = 0;
    // Whole blocks even at the row's end, since rows are often too short to fill one.
    while step == 1
        && done < len
        && let (Some(sums), Some(&values)) =
            (sums[done..].first_chunk_mut::<LANES>(), values[done..].first_chunk::<LANES>())
    {
        let (mut block, left) = (*sums, (len - done).min(LANES) as u32);
        for lane in 0..LANES {
            block[lane] = block[lane].add(if (lane as u32) < left { values[lane] } else { C::ZERO });
        }
        (*sums, done) = (block, done + left as usize);
    }
    for at in done..len {
        sums[at * step] = sums[at * step].add(values[at]);
    }
}
