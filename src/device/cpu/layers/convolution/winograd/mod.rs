//! Winograd's F(2 x 2, 3 x 3): 16 products for a tile of four results, in place of 36.
//!
//! Tiles this small keep each result a function of its own window alone, and lose about a bit. Infinities would cancel
//! to NaN, so a result that is not finite sends the work back to the direct kernel. Channels go last while it runs, so
//! that the transforms are whole vectors at any image size.
mod transforms;

use super::{Convolution, Partials, Planned};
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::tile::{Extent, Shared, Tile};
use crate::device::cpu::memory::Scratch;
use crate::device::cpu::simd::vector::prefetch_far;
use crate::device::cpu::team;
use crate::dtype::Kind;
use crate::error::Result;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use transforms::{Points, Tiles};

/// The channels of a unit of work.
const CHANNELS: usize = 64;

/// Channels in a multiple of this fill whole vectors at every level.
pub(super) const WHOLE_VECTORS: usize = 16;

/// Whether the products that it saves outweigh the transforms.
pub(super) fn suits(job: &Convolution) -> bool {
    let geometry = &job.geometry;
    (geometry.kernel_size, geometry.stride, geometry.dilation, job.groups, job.micro.kind)
        == ([3, 3], [1, 1], [1, 1], 1, Kind::F32)
        && job.inputs.min(job.outputs) >= 16
        && geometry.output.iter().all(|&size| size >= 4)
        && Tiles::of(job).count >= 12
}

/// Images with a row per pixel, and whole vectors of channels in it.
struct ChannelsLast {
    scratch: Scratch,
    channels: usize,
    pixels: usize,
}

impl ChannelsLast {
    fn new(job: &Convolution, channels: usize, pixels: usize) -> Result<Self> {
        let bytes = (job.batch * pixels).saturating_mul(channels.next_multiple_of(WHOLE_VECTORS) * size_of::<f32>());
        Ok(Self { scratch: Scratch::new(bytes)?, channels, pixels })
    }

    fn tile(&self) -> Tile {
        Tile::dense(self.scratch.address(), Kind::F32, self.channels.next_multiple_of(WHOLE_VECTORS))
    }

    /// Copies from dense `planes`, or to them.
    /// # Safety
    /// `planes` has these sizes. The source is initialized, and the target is ours to write.
    unsafe fn exchange(&self, job: &Convolution, planes: Tile, from_planes: bool) {
        // Long bands cross memory in long runs, but there must be enough for every thread.
        let bands = (self.pixels / 384).max((2 * job.threads).div_ceil(job.batch)).min(self.pixels / 64).max(1);
        // SAFETY: tasks have different pixels.
        let shared = unsafe { Shared::new((self.tile(), planes)) };
        let (channels, len, level) = (self.channels, self.pixels, job.micro.level);
        team::split(job.threads, job.batch * bands, 2 * len / bands * channels, &|units| {
            for (image, pixels) in units.map(|unit| (unit / bands, team::part(len, bands, unit % bands))) {
                let (own, planes) = *shared.get();
                let own = own.from(image * len + pixels.start, 0);
                let planes = planes.from(image * channels, pixels.start);
                let extent = Extent { rows: pixels.len(), cols: channels };
                // SAFETY: both have these pixels, and a row here has space up to whole vectors.
                unsafe {
                    if from_planes {
                        copy(level, planes.transposed(), own, extent);
                        own.from(0, channels).zero(Extent { cols: own.row as usize - channels, ..extent });
                    } else {
                        copy(level, own.transposed(), planes, extent.transposed());
                    }
                }
            }
        });
    }

    /// # Safety
    /// `planes` has these sizes.
    unsafe fn of(job: &Convolution, planes: Tile, channels: usize, pixels: usize) -> Result<Self> {
        let own = Self::new(job, channels, pixels)?;
        // SAFETY: the caller upholds the contract.
        unsafe { own.exchange(job, planes, true) };
        Ok(own)
    }
}

/// The `index`th run of `per_run` in `0..len`.
fn run_of(len: usize, per_run: usize, index: usize) -> Range<usize> {
    index * per_run..len.min((index + 1) * per_run)
}

/// Prefetches a 16th of the filters that are transformed next. They are too scattered for the hardware prefetcher.
fn fetch_filters(job: &Convolution, first_output: usize, first_input: usize) {
    let (output, input) =
        if first_input < job.inputs { (first_output, first_input) } else { (first_output + CHANNELS, 0) };
    for output in output..output + CHANNELS / 16 {
        let row = job.filters.at::<f32>(output, 9 * input);
        (0..9 * CHANNELS).step_by(16).for_each(|at| prefetch_far(row.wrapping_add(at)));
    }
}

/// Returns whether all results are finite. If not, they are not to be used.
/// # Safety
/// As for [`Convolution::write_results`], and it [suits]. An array with channels last has them in whole vectors.
pub(super) unsafe fn write_results(job: &Convolution, planned: Planned) -> Result<bool> {
    let (micro, tiles, inputs) = (job.micro, Tiles::of(job), job.inputs);
    // SAFETY: the images have these sizes.
    let staged_images = (!planned.reads_channels_last)
        .then(|| unsafe { ChannelsLast::of(job, job.images, inputs, job.geometry.input_len()) });
    let staged_results =
        (!planned.writes_channels_last).then(|| ChannelsLast::new(job, job.outputs, job.geometry.output_len()));
    let (staged_images, staged_results) = (staged_images.transpose()?, staged_results.transpose()?);
    let images = staged_images.as_ref().map_or(Tile::dense(job.images.address, Kind::F32, inputs), ChannelsLast::tile);
    let results =
        staged_results.as_ref().map_or(Tile::dense(job.results.address, Kind::F32, job.outputs), ChannelsLast::tile);
    let (panels, chunks) = (job.outputs.div_ceil(CHANNELS), inputs.div_ceil(CHANNELS));
    // Each block of tiles reads all the filters, and its own points should stay in the cache meanwhile.
    let per_block = match (tiles.count, inputs) {
        (..=64, _) => tiles.count,
        (_, ..=128) => 24,
        _ => 48,
    };
    let blocks = tiles.count.div_ceil(per_block);

    // Filters that several blocks need are transformed ahead. Otherwise they never leave the cache.
    let filter_bytes = Points::bytes(CHANNELS.min(inputs), CHANNELS);
    let ahead = Scratch::new(if blocks > 1 { (panels * chunks).saturating_mul(filter_bytes) } else { 0 })?;
    // SAFETY: tasks write different filters, and then different tiles or channels of the results.
    let shared = unsafe { Shared::new((job, images, results, ahead.address(), planned.epilogue)) };
    let filters_at = |scratch: *mut u8, panel: usize| {
        let cols = run_of(job.outputs, CHANNELS, panel).len().next_multiple_of(micro.lanes);
        Points::new(scratch, CHANNELS.min(inputs), cols)
    };
    // SAFETY: the closure only reads.
    let filters_at = unsafe { Shared::new(filters_at) };
    let (threads, outputs) = (job.threads, job.outputs);
    if blocks > 1 {
        team::split(threads, panels * chunks, filter_bytes / 2, &|units| {
            let (job, _, _, ahead, _) = *shared.get();
            for (unit, panel, chunk) in units.map(|unit| (unit, unit / chunks, unit % chunks)) {
                let points = filters_at.get()(ahead.wrapping_add(unit * filter_bytes), panel);
                // SAFETY: these channels exist, and the scratch has their space.
                unsafe {
                    transforms::filters(job, run_of(outputs, CHANNELS, panel), run_of(inputs, CHANNELS, chunk), points)
                };
            }
        });
    }

    let wide = inputs.next_multiple_of(WHOLE_VECTORS);
    let [patch_bytes, sum_bytes] = [wide, CHANNELS].map(|channels| Points::bytes(per_block, channels));
    let (finite, units) = (AtomicBool::new(true), blocks * panels);
    let tasks = team::task_count(tiles.count.saturating_mul(inputs * outputs)).min(units);
    team::share_with_scratch(threads, tasks, patch_bytes + sum_bytes + filter_bytes, &|mine, scratch| {
        let ((job, images, results, ahead, epilogue), mut transformed_block) = (*shared.get(), None);
        let patches = Points::new(scratch, per_block, wide);
        let sums = Points::new(scratch.wrapping_add(patch_bytes), per_block, CHANNELS);
        for unit in mine.flat_map(|task| team::part(units, tasks, task)) {
            let (block, panel) = (unit / panels, unit % panels);
            let (some, channels) = (run_of(tiles.count, per_block, block), run_of(outputs, CHANNELS, panel));
            let extent = Extent { rows: some.len(), cols: channels.len().next_multiple_of(micro.lanes) };
            // SAFETY: these tiles and channels exist, each scratch buffer was made for the most, and chunk 0 writes the
            // sums.
            unsafe {
                if transformed_block.replace(block) != Some(block) {
                    tiles.patches(some.clone(), images, wide, patches);
                }
                for chunk in 0..chunks {
                    let terms = run_of(inputs, CHANNELS, chunk);
                    let own = if blocks > 1 {
                        ahead.add((panel * chunks + chunk) * filter_bytes)
                    } else {
                        scratch.add(patch_bytes + sum_bytes)
                    };
                    let filters = filters_at.get()(own, panel);
                    if blocks == 1 {
                        transforms::filters(job, channels.clone(), terms.clone(), filters);
                    }
                    for point in 0..16 {
                        if blocks == 1 {
                            fetch_filters(job, channels.start + point * CHANNELS / 16, terms.end);
                        }
                        let a = patches.at(point).from(0, terms.start);
                        let b = micro.unpacked(filters.at(point), extent.cols);
                        let out = sums.at(point);
                        micro.multiply(a, b, out, (chunk > 0).then_some(out), extent, terms.len());
                    }
                }
                let mut bias = [0.0; CHANNELS];
                for (own, channel) in bias.iter_mut().zip(channels.clone()) {
                    *own = job.bias.map_or(0.0, |bias| *bias.at::<f32>(channel, 0));
                }
                if !tiles.results(some.clone(), sums, &bias[..extent.cols], results.from(0, channels.start)) {
                    finite.store(false, Relaxed);
                }
                let Some(epilogue) = epilogue else { continue };
                tiles.each_run_of_pixels(some, |image, pixels| {
                    let sums = results.from(image * job.geometry.output_len() + pixels.start, channels.start);
                    let extent = Extent { rows: channels.len(), cols: pixels.len() };
                    epilogue.finish(image, [channels.start, pixels.start], sums.transposed(), extent);
                });
            }
        }
    })?;
    if let Some(staged) = staged_results {
        // SAFETY: every result is written, and has its place.
        unsafe { staged.exchange(job, job.results, false) };
    }
    Ok(finite.into_inner())
}

/// Returns whether all of the gradient is finite. If not, nothing is written.
/// # Safety
/// As for [`Convolution::write_filters`], and it [suits].
pub(super) unsafe fn write_filters(job: &Convolution) -> Result<bool> {
    const TILES: usize = 64;
    let (micro, tiles, inputs, outputs) = (job.micro, Tiles::of(job), job.inputs, job.outputs);
    // SAFETY: both have these sizes.
    let (images, gradient) = unsafe {
        (
            ChannelsLast::of(job, job.images, inputs, job.geometry.input_len())?,
            ChannelsLast::of(job, job.results, outputs, job.geometry.output_len())?,
        )
    };
    let partials = Partials::new(job, tiles.count, 4 * TILES)?;
    let (panels, chunks, parts) = (outputs.div_ceil(CHANNELS), inputs.div_ceil(CHANNELS), partials.parts);
    // SAFETY: tasks write different channels, or different parts.
    let shared = unsafe { Shared::new((job, images.tile(), gradient.tile(), &partials)) };
    let (bytes, finite) = (Points::bytes(TILES.max(CHANNELS), CHANNELS), AtomicBool::new(true));
    let cost = tiles.count / parts * inputs.min(CHANNELS) * outputs.min(CHANNELS);
    team::split_with_scratch(job.threads, parts * chunks * panels, cost, 3 * bytes, &|units, scratch| {
        let (job, images, gradient, partials) = *shared.get();
        for unit in units {
            let part = unit / panels / chunks;
            let ins = run_of(inputs, CHANNELS, unit / panels % chunks);
            let outs = run_of(outputs, CHANNELS, unit % panels);
            let [in_width, out_width] = [&ins, &outs].map(|channels| channels.len().next_multiple_of(micro.lanes));
            let patches = Points::new(scratch, TILES, in_width);
            let spread = Points::new(scratch.wrapping_add(bytes), TILES, out_width);
            let sums = Points::new(scratch.wrapping_add(2 * bytes), ins.len(), out_width);
            let own = team::part(tiles.count, parts, part);
            let blocks = own.len().div_ceil(TILES);
            // SAFETY: these tiles and channels exist, each scratch buffer holds the most, and block 0 writes the
            // sums.
            unsafe {
                for block in 0..blocks {
                    let some = team::part(own.len(), blocks, block);
                    let some = own.start + some.start..own.start + some.end;
                    tiles.patches(some.clone(), images.from(0, ins.start), in_width, patches);
                    tiles.gradients(some.clone(), gradient.from(0, outs.start), out_width, spread);
                    for point in 0..16 {
                        let (b, out) = (micro.unpacked(spread.at(point), out_width), sums.at(point));
                        let (a, extent) = (patches.at(point).transposed(), Extent { rows: ins.len(), cols: out_width });
                        micro.multiply(a, b, out, (block > 0).then_some(out), extent, some.len());
                    }
                }
                let to = partials.of(job, part, 0).from(9 * ins.start, outs.start);
                let extent = Extent { rows: ins.len(), cols: outs.len() };
                if !transforms::filter_gradients(micro.level, sums, extent, to) {
                    finite.store(false, Relaxed);
                }
            }
        }
    })?;
    let finite = finite.into_inner();
    if finite {
        // SAFETY: every part is written.
        unsafe { partials.finish(job) };
    }
    Ok(finite)
}
