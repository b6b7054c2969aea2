//! Convolution as an implicit GEMM: patches are gathered while the product packs its blocks, so the whole im2col matrix
//! never exists.
use super::{Convolution, Partials, Planned};
use crate::device::cpu::layers::planes::Staging;
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::tile::{Extent, Shared, Tile};
use crate::device::cpu::memory::Scratch;
use crate::device::cpu::product::blocked::{self, Factors, Sizes};
use crate::device::cpu::simd::math::Real;
use crate::device::cpu::simd::registers::{Register, Registers, with_registers};
use crate::device::cpu::simd::vector::{LINE, with_real};
use crate::device::cpu::team;
use crate::error::Result;
use smallvec::SmallVec;
use std::ops::Range;

/// The patches of all the images: a row per term, and a column per output position, image after image.
struct Patches<'a> {
    job: &'a Convolution,
    /// `None` where the patches are the planes themselves.
    staged: Option<(Staging, Scratch)>,
}

/// The first of a vector of positions that are neighbours in a row of outputs.
struct Start {
    /// In the first plane of its group, from the first tap.
    from: usize,
    to: usize,
}

impl<'a> Patches<'a> {
    /// # Safety
    /// The images have the sizes of `job`, none 0.
    unsafe fn new(job: &'a Convolution) -> Result<Self> {
        let geometry = job.geometry;
        if geometry.taps() == 1
            && geometry.stride == [1, 1]
            && geometry.origin == [0, 0]
            && geometry.input == geometry.output
        {
            return Ok(Self { job, staged: None });
        }
        let (staging, planes) = (Staging::new(geometry), job.batch * job.groups * job.inputs);
        with_real!(job.micro.kind, C => {
            let scratch = Scratch::new(staging.bytes::<C>(planes))?;
            let all = scratch.address().cast::<C>();
            // SAFETY: tasks write different planes.
            let shared = unsafe { Shared::new((job, all)) };
            team::split(job.threads, planes, 2 * staging.len + 64, &|planes| {
                let ((job, all), staging) = (*shared.get(), &staging);
                // SAFETY: the scratch has space for each plane.
                with_registers!(job.micro, simd => unsafe {
                    for plane in planes {
                        let staged = all.add(plane * staging.len);
                        staging.pad(staged, 0, 0.0);
                        staging.stage_among_zeros(simd, job.images.at::<C>(plane, 0), staged);
                    }
                })
            });
            // SAFETY: the scratch ends with the slack.
            unsafe { all.add(planes * staging.len).write_bytes(0, Staging::SLACK) };
            Ok(Self { job, staged: Some((staging, scratch)) })
        })
    }

    /// Copies a part of the patches of a group to `to`.
    /// # Safety
    /// The part exists. `to` has contiguous rows for it, in order, and a cache line to spare after the last.
    unsafe fn gather(&self, group: usize, terms: Range<usize>, positions: Range<usize>, to: Tile) {
        let Convolution { micro, geometry, groups, inputs, images, .. } = *self.job;
        let Some((staging, scratch)) = &self.staged else {
            // SAFETY: the caller upholds the contract.
            return unsafe { gather_planes(self.job, images, inputs, group, terms, positions, to) };
        };
        let (mut starts, mut at) = (SmallVec::<[Start; 32]>::new(), positions.start);
        while at < positions.end {
            let (image, within) = (at / geometry.output_len(), at % geometry.output_len());
            let (row, col) = (within / geometry.output[1], within % geometry.output[1]);
            let len = (geometry.output[1] - col).min(positions.end - at);
            let from = (image * groups + group) * inputs * staging.len + row * staging.row_step + col;
            starts
                .extend((0..len).step_by(micro.lanes).map(|i| Start { from: from + i, to: at - positions.start + i }));
            at += len;
        }
        // SAFETY: the vectors are those of the part.
        with_real!(micro.kind, C => with_registers!(micro, simd => unsafe { copy_vectors::<_, C>(simd, staging, scratch.address().cast(), terms, &starts, to) }))
    }
}

/// Copies whole vectors. What passes the end of a row of outputs is overwritten by the next, or falls on the spare
/// line.
/// # Safety
/// As for [`Patches::gather`], and `staged` is the planes with their slack.
#[inline(always)]
unsafe fn copy_vectors<S: Registers, C: Real>(
    simd: S,
    staging: &Staging,
    staged: *const C,
    terms: Range<usize>,
    starts: &[Start],
    to: Tile,
) {
    let (mut channel, mut tap) = (terms.start / staging.taps.len(), terms.start % staging.taps.len());
    for row in 0..terms.len() {
        let (source, target) = (staged.wrapping_add(channel * staging.len + staging.taps[tap]), to.at::<C>(row, 0));
        for start in starts {
            // SAFETY: the vector starts within a row, so it ends within the slack on either side.
            unsafe { simd.load(source.add(start.from)).store(target.add(start.to)) };
        }
        (channel, tap) = if tap + 1 == staging.taps.len() { (channel + 1, 0) } else { (channel, tap + 1) };
    }
}

/// Copies some `channels` of a group, at `positions` that may span images, to a row each of `to`.
/// # Safety
/// `planes` has `per_group` planes of the output's size for each group of each image. `to` has space for the part.
unsafe fn gather_planes(
    job: &Convolution,
    planes: Tile,
    per_group: usize,
    group: usize,
    channels: Range<usize>,
    positions: Range<usize>,
    to: Tile,
) {
    let (len, mut at) = (job.geometry.output_len(), positions.start);
    while at < positions.end {
        let from = planes.from((at / len * job.groups + group) * per_group + channels.start, at % len);
        let to = to.from(0, at - positions.start);
        let extent = Extent { rows: channels.len(), cols: (len - at % len).min(positions.end - at) };
        // SAFETY: this is the part within one image.
        unsafe {
            match to.col {
                1 => copy(job.micro.level, from, to, extent),
                _ => copy(job.micro.level, from.transposed(), to.transposed(), extent.transposed()),
            }
        }
        at += extent.cols;
    }
}

/// For each group, its filters times the patches of a run of images.
struct Forward<'a> {
    patches: Patches<'a>,
    /// The images in a run. In `out`, which has a row per channel, their positions follow each other.
    images: usize,
    out: Tile,
    planned: Planned<'a>,
}

impl Factors for Forward<'_> {
    fn terms(&self, _: usize) -> usize {
        self.patches.job.terms()
    }

    unsafe fn left(&self, batch: usize, rows: Range<usize>, terms: Range<usize>, _: *mut u8) -> Tile {
        let job = self.patches.job;
        job.filters.from(batch % job.groups * job.outputs + rows.start, terms.start)
    }

    unsafe fn pack(&self, batch: usize, terms: Range<usize>, cols: Range<usize>, panel: Tile) {
        let job = self.patches.job;
        let first = batch / job.groups * self.images * job.geometry.output_len();
        // SAFETY: the caller upholds the contract.
        unsafe { self.patches.gather(batch % job.groups, terms, first + cols.start..first + cols.end, panel) }
    }

    fn out(&self, batch: usize) -> Tile {
        let job = self.patches.job;
        if self.planned.writes_channels_last {
            self.out.from(0, batch * job.geometry.output_len())
        } else {
            self.out.from(batch * job.outputs, 0)
        }
    }

    fn bias(&self, batch: usize) -> Option<Tile> {
        let job = self.patches.job;
        job.bias.map(|bias| bias.from(batch % job.groups * job.outputs, 0))
    }

    unsafe fn finish(&self, batch: usize, [row, col]: [usize; 2], extent: Extent) {
        let Some(epilogue) = self.planned.epilogue else { return };
        let job = self.patches.job;
        let (len, channel, mut at) = (job.geometry.output_len(), batch % job.groups * job.outputs + row, col);
        while at < col + extent.cols {
            let image = batch / job.groups * self.images + at / len;
            let cols = (len - at % len).min(col + extent.cols - at);
            // SAFETY: this is the part within one image.
            unsafe {
                epilogue.finish(image, [channel, at % len], self.out(batch).from(row, at), Extent { cols, ..extent })
            };
            at += cols;
        }
    }
}

/// # Safety
/// As for [`Convolution::write_results`]. The images are planes, and results with channels last have one group.
pub(super) unsafe fn write_results(job: &Convolution, planned: Planned) -> Result<()> {
    let (micro, len, channels) = (job.micro, job.geometry.output_len(), job.groups * job.outputs);
    // Small planes would each waste part of a vector, and each read all the filters.
    let images = if len < 128 { job.batch } else { 1 };
    let is_staged = images > 1 && !planned.writes_channels_last;
    let scratch =
        is_staged.then(|| Scratch::new((channels * images * len).saturating_mul(micro.kind.size()))).transpose()?;
    let out = match &scratch {
        Some(scratch) => Tile::dense(scratch.address(), micro.kind, images * len),
        None if planned.writes_channels_last => Tile::dense(job.results.address, micro.kind, channels).transposed(),
        None => job.results,
    };
    let sizes = Sizes {
        batches: job.batch / images * job.groups,
        out: Extent { rows: job.outputs, cols: images * len },
        terms: job.terms(),
    };
    // SAFETY: the factors have these sizes, and the scratch has all the results.
    unsafe {
        blocked::run(micro, job.threads, sizes, &Forward { patches: Patches::new(job)?, images, out, planned })?;
        for image in 0..if is_staged { images } else { 0 } {
            let (from, to) = (out.from(0, image * len), job.results.from(image * channels, 0));
            copy(micro.level, from, to, Extent { rows: channels, cols: len });
        }
    }
    Ok(())
}

/// For each group and each part of the positions, the patches times the transposed gradient of the results.
struct FilterGradient<'a> {
    patches: Patches<'a>,
    partials: &'a Partials,
}

impl FilterGradient<'_> {
    fn positions(&self, batch: usize) -> Range<usize> {
        let job = self.patches.job;
        team::part(job.batch * job.geometry.output_len(), self.partials.parts, batch / job.groups)
    }

    fn within(&self, batch: usize, terms: Range<usize>) -> Range<usize> {
        let first = self.positions(batch).start;
        first + terms.start..first + terms.end
    }
}

impl Factors for FilterGradient<'_> {
    fn terms(&self, batch: usize) -> usize {
        self.positions(batch).len()
    }

    unsafe fn left(&self, batch: usize, rows: Range<usize>, terms: Range<usize>, scratch: *mut u8) -> Tile {
        let (job, kind) = (self.patches.job, self.patches.job.micro.kind);
        let staged = Tile::dense(scratch, kind, terms.len() + LINE / kind.size());
        // SAFETY: the caller upholds the contract.
        unsafe { self.patches.gather(batch % job.groups, rows, self.within(batch, terms), staged) };
        staged
    }

    unsafe fn pack(&self, batch: usize, terms: Range<usize>, cols: Range<usize>, panel: Tile) {
        let (job, positions) = (self.patches.job, self.within(batch, terms));
        // SAFETY: the caller upholds the contract.
        unsafe { gather_planes(job, job.results, job.outputs, batch % job.groups, cols, positions, panel.transposed()) }
    }

    fn out(&self, batch: usize) -> Tile {
        let job = self.patches.job;
        self.partials.of(job, batch / job.groups, batch % job.groups)
    }

    fn bias(&self, _: usize) -> Option<Tile> {
        None
    }
}

/// # Safety
/// As for [`Convolution::write_filters`].
pub(super) unsafe fn write_filters(job: &Convolution) -> Result<()> {
    let positions = job.batch * job.geometry.output_len();
    let partials = Partials::new(job, positions, 512)?;
    let (out, terms) = (Extent { rows: job.terms(), cols: job.outputs }, positions.div_ceil(partials.parts));
    // SAFETY: the factors have these sizes, and the product writes every part.
    unsafe {
        let factors = FilterGradient { patches: Patches::new(job)?, partials: &partials };
        blocked::run(job.micro, job.threads, Sizes { batches: partials.parts * job.groups, out, terms }, &factors)?;
        partials.finish(job);
    }
    Ok(())
}
