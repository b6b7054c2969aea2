//! Any depthwise convolution. A plane is staged, and used while it is in the cache.
use super::{Convolution, RUN};
use crate::device::cpu::layers::planes::Staging;
use crate::device::cpu::map::tile::{LANES, Shared};
use crate::device::cpu::product::micro::Micro;
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::simd::math::Real;
use crate::device::cpu::simd::registers::{Register, Registers, with_registers};
use crate::device::cpu::simd::vector::{store_within, with_real};
use crate::device::cpu::team;
use crate::error::Result;
use std::ops::Range;
use std::slice;

/// One plane of results.
struct Plane<'a, C> {
    staging: &'a Staging,
    /// With its slack.
    staged: *const C,
    filter: &'a [C],
    bias: C,
    out: *mut C,
}

/// # Safety
/// As for [`Convolution::write_results`], with one input channel in a group.
pub(super) unsafe fn write_results(job: &Convolution) -> Result<()> {
    let (staging, len, taps) = (&Staging::new(job.geometry), job.geometry.output_len(), job.geometry.taps());
    let cost = (job.outputs * len).saturating_mul(taps) / 4 + staging.len / 2 + 64;
    // SAFETY: tasks write different planes.
    let shared = unsafe { Shared::new(job) };
    with_real!(job.micro.kind, C => {
        team::split_with_scratch(job.threads, job.batch * job.groups, cost, staging.bytes::<C>(1), &|planes, scratch| {
            let (job, staged) = (*shared.get(), scratch.cast::<C>());
            // SAFETY: the scratch holds a plane and the slack, and each plane has its filters and results.
            dispatch_floats!(C, job.micro.level, _simd => unsafe {
                staging.pad(staged, Staging::SLACK, 0.0);
                for plane in planes {
                    staging.stage(job.images.at::<C>(plane, 0), staged);
                    for output in 0..job.outputs {
                        let channel = plane % job.groups * job.outputs + output;
                        let filter = slice::from_raw_parts(job.filters.at::<C>(channel, 0), taps);
                        let bias = job.bias.map_or(0.0, |bias| *bias.at::<C>(channel, 0));
                        let out = job.results.at(plane * job.outputs + output, 0);
                        tap_by_tap(&job.micro, &Plane { staging, staged, filter, bias, out });
                    }
                }
            })
        })
    })
}

/// # Safety
/// `plane` has the sizes of its staging, and its results are ours to write.
unsafe fn tap_by_tap<C: Real>(micro: &Micro, plane: &Plane<C>) {
    const AT_ONCE: usize = 4;
    let (staging, [rows, cols], lanes) = (plane.staging, plane.staging.geometry.output, micro.lanes);
    let (mut row, mut col) = (0, 0);
    with_registers!(micro, simd => while row < rows {
        // Several vectors, along a row or down the rows, so that each sum need not wait for its last term.
        let (mut from, mut to) = ([0; AT_ONCE], [0; AT_ONCE]);
        for i in 0..AT_ONCE {
            let last = i.saturating_sub(1);
            (from[i], to[i]) =
                if row < rows { (row * staging.row_step + col, row * cols + col) } else { (from[last], to[last]) };
            (row, col) = if col + lanes < cols { (row, col + lanes) } else { (row + 1, 0) };
        }
        // SAFETY: each vector starts within a row. What it stores past the row's end, a later one overwrites.
        unsafe {
            let sums = match staging.taps.len() {
                taps @ ..=RUN => sum_taps(simd, plane, from, 0..taps, plane.bias),
                _ => sum_many_taps(simd, plane, from),
            };
            for i in 0..AT_ONCE {
                store_within(sums[i], plane.out.add(to[i]), rows * cols - to[i]);
            }
        }
    })
}

/// `start`, and the terms of some `taps`, for the vectors of windows that begin at `from`.
/// # Safety
/// As for [`tap_by_tap`], and the first window of each vector exists.
#[inline(always)]
unsafe fn sum_taps<S: Registers, C: Real, const N: usize>(
    simd: S,
    plane: &Plane<C>,
    from: [usize; N],
    taps: Range<usize>,
    start: C,
) -> [S::Of<C>; N] {
    let mut sums = [simd.splat(start); N];
    for (&tap, &weight) in plane.staging.taps[taps.clone()].iter().zip(&plane.filter[taps]) {
        for i in 0..N {
            // SAFETY: the vector starts within the plane, and so ends within its slack.
            sums[i] = unsafe { simd.load(plane.staged.add(tap + from[i])) }.mul_add(simd.splat(weight), sums[i]);
        }
    }
    sums
}

/// Short runs are added up in `f64`, so that a long filter loses no small term.
/// # Safety
/// As for [`sum_taps`].
#[inline(always)]
unsafe fn sum_many_taps<S: Registers, C: Real, const N: usize>(
    simd: S,
    plane: &Plane<C>,
    from: [usize; N],
) -> [S::Of<C>; N] {
    const SHORT_RUN: usize = 16;
    let (mut totals, mut lanes) = ([[plane.bias.cast::<f64>(); LANES]; N], [C::ZERO; LANES]);
    let (mut sums, taps) = ([simd.splat(C::ZERO); N], plane.filter.len());
    // SAFETY: the caller upholds the contract, and no vector has more lanes than the array.
    unsafe {
        for first in (0..taps).step_by(SHORT_RUN) {
            sums = sum_taps(simd, plane, from, first..taps.min(first + SHORT_RUN), C::ZERO);
            for i in 0..N {
                sums[i].store(lanes.as_mut_ptr());
                (0..S::Of::<C>::LEN).for_each(|lane| totals[i][lane] += lanes[lane].cast::<f64>());
            }
        }
        for i in 0..N {
            sums[i] = simd.load(totals[i].map(C::from_f64).as_ptr());
        }
    }
    sums
}
