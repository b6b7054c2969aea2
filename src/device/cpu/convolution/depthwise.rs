//! Convolution in which each output reads one channel. A plane is staged, and used while it is in the cache.
use super::Convolution;
use crate::device::cpu::math::Real;
use crate::device::cpu::planes::Staging;
use crate::device::cpu::team;
use crate::device::cpu::tile::{LANES, Shared};
use crate::device::cpu::vector::{Vector, load, splat, store_within, with_real};
use crate::error::Result;
use fearless_simd::{Select, Simd, SimdBase, SimdFloat, dispatch};
use std::slice;

/// The most terms that are summed one by one.
const RUN: usize = 64;

/// # Safety
/// That of [`Convolution::write_results`], with one input channel in a group.
pub(super) unsafe fn write_results(job: &Convolution) -> Result<()> {
    let (staging, len, taps) = (Staging::new(job.geometry), job.geometry.output_len(), job.geometry.taps());
    let cost = (job.outputs * len).saturating_mul(taps) / 4 + staging.len / 2 + 64;
    // SAFETY: tasks write different planes.
    let shared = unsafe { Shared::new(job) };
    with_real!(job.micro.kind, C => team::split_with_rooms(job.threads, job.batch * job.groups, cost, staging.bytes::<C>(1), |planes, room| {
        let (job, staged) = (*shared.get(), room.cast::<C>());
        // SAFETY: the room holds a plane and the slack, and each plane has its filters and results.
        dispatch!(job.micro.level, simd => unsafe {
            staged.add(staging.len).write_bytes(0, Staging::SLACK);
            for plane in planes {
                staging.stage(job.images.at::<C>(plane, 0), staged, 0.0);
                for output in 0..job.outputs {
                    let channel = plane % job.groups * job.outputs + output;
                    let filter = slice::from_raw_parts(job.filters.at::<C>(channel, 0), taps);
                    let bias = job.bias.map_or(0.0, |bias| *bias.at::<C>(channel, 0));
                    convolve_plane(simd, &staging, staged, filter, bias, job.results.at(plane * job.outputs + output, 0));
                }
            }
        })
    }))
}

/// # Safety
/// `staged` is a plane of `staging` with its slack, `filter` has its taps, and `out` is a plane to write.
#[inline(always)]
unsafe fn convolve_plane<S: Simd, C: Real>(
    simd: S,
    staging: &Staging,
    staged: *const C,
    filter: &[C],
    bias: C,
    out: *mut C,
) {
    const AT_ONCE: usize = 4;
    let ([rows, cols], lanes) = (staging.geometry.output, Vector::<S, C>::LEN);
    let (mut row, mut col) = (0, 0);
    while row < rows {
        // Several vectors, along a row or down the rows, so that each sum need not wait for its last term.
        let (mut from, mut to) = ([0; AT_ONCE], [0; AT_ONCE]);
        for i in 0..AT_ONCE {
            let last = i.saturating_sub(1);
            (from[i], to[i]) =
                if row < rows { (row * staging.row_step + col, row * cols + col) } else { (from[last], to[last]) };
            (row, col) = if col + lanes < cols { (row, col + lanes) } else { (row + 1, 0) };
        }
        let mut totals = [splat(simd, bias); AT_ONCE];
        // SAFETY: each vector starts within a row. What it stores past the row's end, a later one overwrites.
        unsafe {
            for (taps, weights) in staging.taps.chunks(RUN).zip(filter.chunks(RUN)) {
                let mut sums = [splat(simd, C::ZERO); AT_ONCE];
                for (&tap, &weight) in taps.iter().zip(weights) {
                    for i in 0..AT_ONCE {
                        sums[i] = load(simd, staged.add(tap + from[i])).mul_add(splat(simd, weight), sums[i]);
                    }
                }
                for i in 0..AT_ONCE {
                    totals[i] += sums[i];
                }
            }
            for i in 0..AT_ONCE {
                store_within::<S, C>(totals[i], out.add(to[i]), rows * cols - to[i]);
            }
        }
    }
}

/// # Safety
/// That of [`Convolution::write_filters`], with one input channel in a group.
pub(super) unsafe fn write_filters(job: &Convolution) -> Result<()> {
    let (staging, len, taps) = (Staging::new(job.geometry), job.geometry.output_len(), job.geometry.taps());
    let cost = (job.batch * job.outputs * len).saturating_mul(taps) / 4 + job.batch * 64;
    // SAFETY: tasks write the filters of different groups.
    let shared = unsafe { Shared::new(job) };
    with_real!(job.micro.kind, C => {
        let bytes = staging.bytes::<C>(1).saturating_add((len + LANES) * size_of::<C>());
        team::split_with_rooms(job.threads, job.groups, cost, bytes, |groups, room| {
            let (job, staged) = (*shared.get(), room.cast::<C>());
            let mut totals = vec![0.0; job.outputs * taps];
            // SAFETY: the room holds a staged plane and a plane of the gradient, each with its slack.
            dispatch!(job.micro.level, simd => unsafe {
                let gradient = staged.add(staging.len + Staging::SLACK);
                staged.add(staging.len).write_bytes(0, Staging::SLACK);
                gradient.add(len).write_bytes(0, LANES);
                for group in groups {
                    totals.fill(0.0);
                    for plane in (0..job.batch).map(|image| image * job.groups + group) {
                        staging.stage(job.images.at::<C>(plane, 0), staged, 0.0);
                        for (output, totals) in totals.chunks_exact_mut(taps).enumerate() {
                            gradient.copy_from_nonoverlapping(job.results.at(plane * job.outputs + output, 0), len);
                            for (total, &tap) in totals.iter_mut().zip(&staging.taps) {
                                *total += correlate(simd, &staging, staged.add(tap), gradient);
                            }
                        }
                    }
                    let filters = job.filters.at::<C>(group * job.outputs, 0);
                    totals.iter().enumerate().for_each(|(i, &total)| filters.add(i).write(total as C));
                }
            })
        })
    })
}

/// The sum of the products of a plane of outputs with what one tap reads for them.
/// # Safety
/// `tap` is that of the first window in a staged plane, and `outputs` is dense. Both have their slack.
#[inline(always)]
unsafe fn correlate<S: Simd, C: Real>(simd: S, staging: &Staging, tap: *const C, outputs: *const C) -> f64 {
    let ([rows, cols], lanes, zero) = (staging.geometry.output, Vector::<S, C>::LEN, splat(simd, C::ZERO));
    let lane = Vector::<S, C>::from_fn(simd, |lane| C::from_f64(lane as f64));
    let mut total = 0.0;
    for band in (0..rows).step_by(RUN) {
        for col in (0..cols).step_by(lanes) {
            let (mut sum, mut other) = (zero, zero);
            for row in band..rows.min(band + RUN) {
                // SAFETY: both vectors start within their rows.
                let (x, y) = unsafe {
                    (load(simd, tap.add(row * staging.row_step + col)), load(simd, outputs.add(row * cols + col)))
                };
                (sum, other) = (other, x.mul_add(y, sum));
            }
            let inside = lane.simd_lt(splat(simd, C::from_f64((cols - col) as f64)));
            total += inside.select(sum + other, zero).reduce_sum().cast::<f64>();
        }
    }
    total
}
