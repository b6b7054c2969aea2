//! The gradient of the images, which is a transposed convolution, by ordinary ones.
//!
//! The pixels that share a remainder by the stride are reached by the same taps. So each such phase is a convolution
//! of the results, with stride 1, by those taps reversed.
use super::Convolution;
use super::depthwise::bands;
use crate::device::cpu::finite::all_finite;
use crate::device::cpu::layers::planes::Geometry;
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::tile::{Extent, Shared, Tile};
use crate::device::cpu::memory::Scratch;
use crate::device::cpu::simd::vector::with_real;
use crate::device::cpu::team;
use crate::error::Result;

/// The pixels of one phase, along one side.
struct Phase {
    first: usize,
    len: usize,
    /// Those that reach it, last first.
    taps: Vec<usize>,
    dilation: usize,
    origin: isize,
}

/// The phases that some tap reaches.
fn phases(geometry: &Geometry, side: usize) -> Vec<Phase> {
    let (stride, size) = (geometry.stride[side] as isize, geometry.input[side]);
    let pixel = |tap: usize| geometry.origin[side] + (tap * geometry.dilation[side]) as isize;
    let mut by_first: Vec<(usize, Vec<usize>)> = Vec::new();
    for tap in (0..geometry.kernel_size[side]).rev() {
        let first = pixel(tap).rem_euclid(stride) as usize;
        // The remainders repeat with a fixed period, so a tap joins the phase of the tap one period later.
        let later = (geometry.kernel_size[side] - 1 - tap).checked_rem(by_first.len()).map(|at| &mut by_first[at]);
        match later {
            Some((same, taps)) if *same == first => taps.push(tap),
            _ => by_first.push((first, vec![tap])),
        }
    }
    let phase = |(first, taps): (usize, Vec<usize>)| Phase {
        first,
        len: (size - first).div_ceil(stride as usize),
        dilation: taps.get(1).map_or(1, |&next| ((pixel(taps[0]) - pixel(next)) / stride) as usize),
        origin: (first as isize - pixel(taps[0])) / stride,
        taps,
    };
    by_first.into_iter().filter(|(first, _)| *first < size).map(phase).collect()
}

/// Returns `false`, having written nothing, if a weight is not finite: it would spoil the zeros around the results.
/// # Safety
/// The arrays have the sizes of `job`, none 0. The images are ours to write, and apart from the others.
pub(super) unsafe fn write_images(job: &Convolution) -> Result<bool> {
    let Convolution { micro, geometry, batch, groups, inputs, outputs, .. } = *job;
    let (planes, weights, kind) = (batch * groups * inputs, groups * outputs * job.terms(), micro.kind);
    // SAFETY: the filters are dense.
    if !unsafe { all_finite(micro.level, kind, job.filters.address, weights) } {
        return Ok(false);
    }
    let filters = Scratch::new(weights * kind.size())?;
    if let Some(spread) = over_spread_results(job, filters.address()) {
        let taps: Vec<_> = (0..geometry.taps()).rev().collect();
        // SAFETY: the scratch has space for the filters, and `spread` suits and has the results at every other place.
        return unsafe {
            exchange_channels::<f32>(job, &taps, spread.filters);
            bands::write_results(&spread, Some(job.results)).map(|()| true)
        };
    }
    let [down, across] = [0, 1].map(|side| phases(&geometry, side));
    let covered = |phases: &[Phase]| phases.iter().map(|phase| phase.len).sum::<usize>();
    if [covered(&down), covered(&across)] != geometry.input {
        // SAFETY: the images are dense.
        unsafe { job.images.zero(Extent::row(planes * geometry.input_len())) };
    }
    let is_strided = geometry.stride != [1, 1];
    let largest = [0, 1].map(|side| geometry.input[side].div_ceil(geometry.stride[side]));
    let scratch = is_strided.then(|| Scratch::new(planes * largest[0] * largest[1] * kind.size())).transpose()?;
    let phase_results = scratch.as_ref().map_or(job.images.address, Scratch::address);
    for (down, across) in down.iter().flat_map(|down| across.iter().map(move |across| (down, across))) {
        let taps: Vec<_> =
            down.taps.iter().flat_map(|y| across.taps.iter().map(move |x| y * geometry.kernel_size[1] + x)).collect();
        let phase = Convolution {
            geometry: Geometry {
                kernel_size: [down.taps.len(), across.taps.len()],
                stride: [1, 1],
                dilation: [down.dilation, across.dilation],
                origin: [down.origin, across.origin],
                input: geometry.output,
                output: [down.len, across.len],
            },
            inputs: outputs,
            outputs: inputs,
            images: job.results,
            filters: Tile::dense(filters.address(), kind, outputs * taps.len()),
            results: Tile::dense(phase_results, kind, down.len * across.len),
            bias: None,
            ..*job
        };
        // SAFETY: the scratch has space for the filters and results of the phase, whose pixels lie within the images.
        unsafe {
            with_real!(kind, C => exchange_channels::<C>(job, &taps, phase.filters));
            phase.write_results()?;
            if is_strided {
                interleave(job, &phase, down.first * geometry.input[1] + across.first);
            }
        }
    }
    Ok(true)
}

/// With a stride of 2, the one convolution that gives the images from the results with zeros between them, if
/// [`bands`] take it. It has four times the products of the phases, but needs no interleaving.
fn over_spread_results(job: &Convolution, filters: *mut u8) -> Option<Convolution> {
    let Geometry { kernel_size, stride, origin, input, output, .. } = job.geometry;
    let geometry = Geometry {
        stride: [1, 1],
        origin: [0, 1].map(|side| 1 - kernel_size[side] as isize - origin[side]),
        input: output.map(|size| 2 * size - 1),
        output: input,
        ..job.geometry
    };
    let filters = Tile { address: filters, ..job.filters };
    let spread = Convolution { geometry, filters, results: job.images, bias: None, ..*job };
    ((stride, job.outputs) == ([2, 2], 1) && bands::suits(&spread)).then_some(spread)
}

/// Writes `taps` of the filters to `to`, with the input and output channels of each group exchanged.
/// # Safety
/// The filters have type `C`, and `to` has space.
unsafe fn exchange_channels<C: Copy>(job: &Convolution, taps: &[usize], to: Tile) {
    const BAND: usize = 8;
    let (bands, per_filter) = (job.inputs.div_ceil(BAND), job.geometry.taps());
    // SAFETY: tasks write different rows.
    let shared = unsafe { Shared::new((job, to)) };
    team::split(job.threads, job.groups * bands, 4 * BAND.min(job.inputs) * job.outputs * taps.len(), &|units| {
        let (&job, to) = *shared.get();
        // By far the commonest, and one shuffle.
        let is_whole_3x3 = taps == [8, 7, 6, 5, 4, 3, 2, 1, 0];
        for (group, first) in units.map(|unit| (unit / bands, unit % bands * BAND)) {
            for output in 0..job.outputs {
                for input in first..job.inputs.min(first + BAND) {
                    let from = job.filters.at::<C>(group * job.outputs + output, input * per_filter);
                    let to = to.at::<C>(group * job.inputs + input, output * taps.len());
                    // SAFETY: both filters exist, and have these taps.
                    unsafe {
                        if is_whole_3x3 {
                            let mut filter = from.cast::<[C; 9]>().read();
                            filter.reverse();
                            to.cast::<[C; 9]>().write(filter);
                        } else {
                            taps.iter().enumerate().for_each(|(i, &tap)| to.add(i).write(from.add(tap).read()));
                        }
                    }
                }
            }
        }
    });
}

/// Copies the results of `phase` to its pixels in the images, which begin at `first` in each plane.
/// # Safety
/// As for [`write_images`], and the results of the phase are written.
unsafe fn interleave(job: &Convolution, phase: &Convolution, first: usize) {
    let (Geometry { stride, input, .. }, [rows, cols]) = (job.geometry, phase.geometry.output);
    // SAFETY: tasks write different planes.
    let shared = unsafe { Shared::new((job, phase)) };
    team::split(job.threads, job.batch * job.groups * job.inputs, 4 * rows * cols + 32, &|planes| {
        let (job, phase) = *shared.get();
        for plane in planes {
            let from = Tile::dense(phase.results.from(plane, 0).address, job.micro.kind, cols);
            let to =
                Tile { row: (stride[0] * input[1]) as isize, col: stride[1] as isize, ..job.images.from(plane, first) };
            // SAFETY: the phase has these pixels.
            unsafe { copy(job.micro.level, from, to, Extent { rows, cols }) };
        }
    });
}
