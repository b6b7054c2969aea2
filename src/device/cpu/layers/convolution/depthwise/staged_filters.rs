//! The gradient of the filters of any depthwise convolution, from staged planes.
use super::{Convolution, RUN};
use crate::device::cpu::layers::planes::Staging;
use crate::device::cpu::map::tile::{LANES, Shared};
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::simd::math::Real;
use crate::device::cpu::simd::vector::{Vector, load, splat, with_real};
use crate::device::cpu::team;
use crate::error::Result;
use fearless_simd::{Select, Simd, SimdBase, SimdFloat};

/// # Safety
/// As for [`Convolution::write_filters`], with one input channel in a group.
pub(super) unsafe fn write_filters(job: &Convolution) -> Result<()> {
    let (staging, len, taps) = (&Staging::new(job.geometry), job.geometry.output_len(), job.geometry.taps());
    let cost = (job.batch * job.outputs * len).saturating_mul(taps) / 4 + job.batch * 64;
    // SAFETY: tasks write the filters of different groups.
    let shared = unsafe { Shared::new(job) };
    with_real!(job.micro.kind, C => {
        let bytes = staging.bytes::<C>(1).saturating_add((len + LANES) * size_of::<C>());
        team::split_with_scratch(job.threads, job.groups, cost, bytes, &|groups, scratch| {
            let (job, staged) = (*shared.get(), scratch.cast::<C>());
            let mut totals = vec![0.0; job.outputs * taps];
            // SAFETY: the scratch holds a staged plane and a plane of the gradient, each with its slack.
            dispatch_floats!(C, job.micro.level, simd => unsafe {
                let gradient = staged.add(staging.len + Staging::SLACK);
                staging.pad(staged, Staging::SLACK, 0.0);
                gradient.add(len).write_bytes(0, LANES);
                for group in groups {
                    totals.fill(0.0);
                    for plane in (0..job.batch).map(|image| image * job.groups + group) {
                        staging.stage(job.images.at::<C>(plane, 0), staged);
                        for (output, totals) in totals.chunks_exact_mut(taps).enumerate() {
                            gradient.copy_from_nonoverlapping(job.results.at(plane * job.outputs + output, 0), len);
                            for (total, &tap) in totals.iter_mut().zip(&staging.taps) {
                                *total += correlate(simd, staging, staged.add(tap), gradient);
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
