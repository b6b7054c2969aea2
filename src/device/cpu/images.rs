//! Kernels on one plane of an image at a time. Its rows are too short for the tiles of a map to pay.
use super::arith::{Arith, with_compute};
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
        with_compute!(x.kind(), C => dispatch!(cpu.level, _simd => for plane in planes {
            // SAFETY: `x` is dense, and has this plane.
            let image = unsafe { slice::from_raw_parts(x.address().cast::<C>().add(plane * h * w), h * w) };
            for row in 0..rows {
                let (down, first) = (covered(0, row, h), (plane * rows + row) * cols);
                // SAFETY: both outputs are dense, and this task alone has this plane of them.
                let write = |col: usize, (max, place): (C, usize)| unsafe {
                    maxima.address().cast::<C>().add(first + col).write(max);
                    places.address().cast::<i64>().add(first + col).write(place as i64);
                };
                if halves {
                    let start = down.start * w;
                    let [upper, lower] = [start, start + w].map(|start| image[start..start + 2 * cols].as_chunks::<2>().0);
                    for (col, (&[a, b], &[c, d])) in upper.iter().zip(lower).enumerate() {
                        let (max, offset) = later_if_larger(later_if_larger((a, 0), (b, 1)), later_if_larger((c, w), (d, w + 1)));
                        write(col, (max, start + 2 * col + offset));
                    }
                } else {
                    for col in 0..cols {
                        let across = covered(1, col, w);
                        let window = down.clone().flat_map(|row| across.clone().map(move |col| row * w + col));
                        write(col, window.map(|place| (image[place], place)).reduce(later_if_larger).expect("it is not all padding"));
                    }
                }
            }
        }))
    });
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
            for (position, values) in patches.chunks_exact(rows * cols).enumerate() {
                let corner = position / kernel[1] * dilation[0] * w + position % kernel[1] * dilation[1];
                for (row, values) in values.chunks_exact(cols).enumerate() {
                    add_row(&mut image[corner + row * stride[0] * w..], values, stride[1]);
                }
            }
        }))
    });
}

#[inline(always)]
fn add_row<C: Arith>(sums: &mut [C], values: &[C], step: usize) {
    if step == 1 {
        for (sum, &value) in sums.iter_mut().zip(values) {
            *sum = sum.add(value);
        }
    } else {
        sums.iter_mut().step_by(step).zip(values).for_each(|(sum, &value)| *sum = sum.add(value));
    }
}
