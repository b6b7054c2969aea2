//! The gradient of the filters of a depthwise convolution, by [bands](super::bands).
use super::Convolution;
use super::bands::{BAND, each_row, for_window, row_in_band, rows_from, takes_vectors_of};
use super::in_place::{Padded, Reader, load};
use crate::device::cpu::layers::planes::Geometry;
use crate::device::cpu::map::tile::Shared;
use crate::device::cpu::product::micro::Micro;
use crate::device::cpu::simd::registers::{Register, Registers, with_registers};
use crate::device::cpu::team;
use crate::error::Result;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The vectors of bands that are summed in `f32`, before their sums are added in `f64`.
const RUN: usize = 32;

#[derive(Clone, Copy)]
struct Planes {
    image: Padded,
    gradient: Padded,
    geometry: Geometry,
}

type Kernel = unsafe fn(&Micro, &Planes, &mut [f64]);

/// Returns whether all of the gradient is finite. If not, it is not to be used: the zeros beyond the results' edges may
/// have met an infinite pixel.
/// # Safety
/// As for [`Convolution::write_filters`], and it [suits](super::bands::suits).
pub(super) unsafe fn write_filters(job: &Convolution) -> Result<bool> {
    let (geometry, planes, finite) = (job.geometry, job.batch * job.groups, AtomicBool::new(true));
    let (taps, [of_images, of_results]) = (geometry.taps(), [geometry.input, geometry.output].map(Reader::bytes));
    let cost = (job.batch * job.outputs * geometry.output_len()).saturating_mul(taps) / 4 + job.batch * 64;
    let correlate = for_window!(geometry, correlate as Kernel).expect("it suits");
    // SAFETY: tasks write the filters of different groups.
    let shared = unsafe { Shared::new(job) };
    // SAFETY: the scratch was made for both readers, and each channel has its planes and its filter.
    team::split_with_scratch(job.threads, job.groups, cost, of_images + of_results, &|groups, scratch| unsafe {
        let (job, mut totals) = (*shared.get(), vec![0.0; taps]);
        let images = Reader::new(scratch, geometry.input);
        let results = Reader::new(scratch.add(of_images), geometry.output);
        for channel in groups.start * job.outputs..groups.end * job.outputs {
            totals.fill(0.0);
            for first in (0..planes).step_by(job.groups) {
                let image = images.read(job.images, first + channel / job.outputs, planes);
                let gradient = results.read(job.results, first * job.outputs + channel, planes * job.outputs);
                correlate(&job.micro, &Planes { image, gradient, geometry }, &mut totals);
            }
            totals.iter().enumerate().for_each(|(tap, &total)| job.filters.at::<f32>(channel, tap).write(total as f32));
            if !totals.iter().all(|total| total.is_finite()) {
                finite.store(false, Relaxed);
            }
        }
    })?;
    Ok(finite.into_inner())
}

/// Adds to the total of each tap the products of the gradient with the pixels under that tap.
/// # Safety
/// `planes` have the sizes of their geometry, which suits bands and has this window.
unsafe fn correlate<const SIZE: usize, const STRIDE: usize>(micro: &Micro, planes: &Planes, totals: &mut [f64]) {
    // SAFETY: the caller upholds the contract.
    with_registers!(micro, simd => unsafe { each_band::<_, SIZE, STRIDE>(simd, *planes, totals) })
}

/// # Safety
/// As for [`correlate`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "these loops are unrolled into registers")]
unsafe fn each_band<S: Registers, const SIZE: usize, const STRIDE: usize>(simd: S, planes: Planes, totals: &mut [f64]) {
    if const { !takes_vectors_of(S::BYTES) } {
        unreachable!("bands do not suit this level");
    }
    let Planes { image, gradient, geometry: Geometry { origin, output: [rows, cols], .. } } = planes;
    let (zero, lanes) = (simd.splat(0.0f32), S::Of::<f32>::LEN);
    let (mut sums, mut added) = ([[zero; SIZE]; SIZE], 0);
    for row in (0..rows).step_by(BAND) {
        let sources = rows_from::<SIZE, STRIDE>(&image, origin[0] + (row * STRIDE) as isize);
        for col in (0..cols).step_by(lanes) {
            // SAFETY: each load starts at a result that exists, or at a tap of its window.
            unsafe {
                let (mask, mut slopes) = (gradient.mask::<S, 1>(simd, col as isize), [zero; BAND]);
                for y in 0..BAND {
                    slopes[y] = load::<S, 1>(simd, gradient.row(row + y), col as isize).bit_and(mask);
                }
                for across in 0..SIZE {
                    let x = origin[1] + (col * STRIDE + across) as isize;
                    let (mask, mut column) = (image.mask::<S, STRIDE>(simd, x), sums[across]);
                    each_row!(y < (BAND - 1) * STRIDE + SIZE => {
                        let input = load::<S, STRIDE>(simd, sources[y], x).bit_and(mask);
                        add_row::<S, SIZE, STRIDE>(&mut column, &slopes, input, y);
                    });
                    sums[across] = column;
                }
            }
            added += 1;
            if added % RUN == 0 || (row + BAND >= rows && col + lanes >= cols) {
                for (tap, total) in totals.iter_mut().enumerate() {
                    *total += f64::from(std::mem::replace(&mut sums[tap % SIZE][tap / SIZE], zero).sum());
                }
            }
        }
    }
}

/// Adds a vector from row `y` of the input to the sum of each tap in a column that reads it.
#[inline(always)]
fn add_row<S: Registers, const SIZE: usize, const STRIDE: usize>(
    sums: &mut [S::Of<f32>; SIZE],
    slopes: &[S::Of<f32>; BAND],
    input: S::Of<f32>,
    y: usize,
) {
    for (down, sum) in sums.iter_mut().enumerate() {
        if let Some(row) = row_in_band::<STRIDE>(y, down) {
            *sum = input.mul_add(slopes[row], *sum);
        }
    }
}
