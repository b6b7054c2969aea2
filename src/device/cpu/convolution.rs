//! Convolution and its two gradients, by im2col on a tile of patches at a time. A tile stays in the second-level
//! cache between being copied and being multiplied, where all the patches would be several times the images' size.
use super::arith::Arith;
use super::copy::copy;
use super::images::col2im_plane;
use super::matmul::{PRODUCTS_PER_ELEMENT, float_block};
use super::memory::Scratch;
use super::reduce::{Sum, reduce_columns};
use super::tile::{Extent, Shared, Tile};
use super::{Kernels, team};
use crate::device::Array;
use crate::device::primitives::Convolutions;
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::sliding::{Role, Sliding};
use fearless_simd::{Level, dispatch};
use std::ops::Range;
use std::slice;

/// A tile has about this many terms of each sum, and this many places.
const TILE: Extent = Extent { rows: 288, cols: 256 };
/// The most partial sums of the filters' gradient.
const MAX_PARTS: usize = 32;

impl Convolutions for Kernels {
    unsafe fn convolve(&self, sliding: Sliding, arrays: [&Array; 3], wanted: Role) -> Result<()> {
        let run = if arrays[0].kind() == Kind::F32 { run::<f32> } else { run::<f64> };
        // SAFETY: the contract is this method's own.
        unsafe { run(self, &Job::new(self.level, sliding, arrays), wanted) }
    }
}

struct Job<'a> {
    level: Level,
    sliding: Sliding,
    images: &'a Array,
    filters: &'a Array,
    outputs: &'a Array,
    groups: usize,
    /// The input channels and the output channels of a group.
    channels: [usize; 2],
    /// A group's input channels are cut into chunks, and the rows of an output into bands.
    chunks: usize,
    bands: usize,
}

/// The patches of some channels of one image, at some rows of the output.
#[derive(Clone, Copy)]
struct Place {
    image: usize,
    group: usize,
    chunk: usize,
    band: usize,
}

/// # Safety
/// That of [`Convolutions::convolve`], for the arrays of `job`, whose type is `C`.
unsafe fn run<C: Arith>(cpu: &Kernels, job: &Job, wanted: Role) -> Result<()> {
    let Job { groups, chunks, bands, channels: [_, outputs], .. } = *job;
    let (n, weights) = (job.images.dims()[0], job.filters.len());
    let tasks = team::task_count((job.outputs.len() / PRODUCTS_PER_ELEMENT).saturating_mul(weights / groups / outputs));
    let parts = (tasks / (groups * chunks)).clamp(1, MAX_PARTS).min(n * bands);
    // A unit is the tiles that add to one piece of the result.
    let units = match wanted {
        Role::Outputs => n * groups * bands,
        Role::Images => n * groups * chunks,
        Role::Filters => parts * groups * chunks,
    };
    let tasks = tasks.min(units);
    let largest = job.extent(Place { image: 0, group: 0, chunk: 0, band: 0 });
    let room = ((largest.rows + outputs) * largest.cols * size_of::<C>()).next_multiple_of(64);
    let rooms = Scratch::new(room.saturating_mul(cpu.threads().min(tasks)))?;
    let partials = Scratch::new(if wanted == Role::Filters { parts * weights * size_of::<C>() } else { 0 })?;
    // SAFETY: units write disjoint pieces of the result or of the partial sums, and each seat has its own room.
    let shared = unsafe { Shared::new((job, rooms.address(), partials.address())) };
    team::share(cpu.threads(), tasks, &|mine| {
        let (job, rooms, partials) = *shared.get();
        let room = rooms.wrapping_add(room * mine.seat());
        for unit in mine.flat_map(|task| team::part(units, tasks, task)) {
            let split = |inner: usize| (unit / inner / groups, unit / inner % groups, unit % inner);
            // SAFETY: each place lies within the arrays, and its tile fits the room.
            unsafe {
                match (wanted, split(bands), split(chunks)) {
                    (Role::Outputs, (image, group, band), _) => {
                        (0..chunks)
                            .for_each(|chunk| job.add_to_outputs::<C>(Place { image, group, chunk, band }, room));
                    }
                    (Role::Images, _, (image, group, chunk)) => {
                        (0..bands).for_each(|band| job.add_to_images::<C>(Place { image, group, chunk, band }, room));
                    }
                    (Role::Filters, _, (part, group, chunk)) => {
                        let sums = partials.add(part * weights * size_of::<C>());
                        for (earlier, at) in team::part(n * bands, parts, part).enumerate() {
                            let place = Place { image: at / bands, group, chunk, band: at % bands };
                            job.add_to_filters::<C>(place, room, sums, earlier > 0);
                        }
                    }
                }
            }
        }
    });
    if wanted == Role::Filters {
        // SAFETY: every part of the partial sums is written.
        unsafe { job.finish_filters::<C>(partials.address(), parts) };
    }
    Ok(())
}

impl<'a> Job<'a> {
    fn new(level: Level, sliding: Sliding, [images, filters, outputs]: [&'a Array; 3]) -> Self {
        let (inputs, [rows, cols]) = (filters.dims()[1], [outputs.dims()[2], outputs.dims()[3]]);
        let groups = images.dims()[1] / inputs;
        let chunks = inputs.div_ceil((TILE.rows / (sliding.kernel[0] * sliding.kernel[1])).max(1));
        let bands = rows.div_ceil(TILE.cols.div_ceil(cols));
        let channels = [inputs, filters.dims()[0] / groups];
        Self { level, sliding, images, filters, outputs, groups, channels, chunks, bands }
    }

    fn window(&self) -> usize {
        self.sliding.kernel[0] * self.sliding.kernel[1]
    }

    fn channels_of(&self, place: Place) -> Range<usize> {
        team::part(self.channels[0], self.chunks, place.chunk)
    }

    fn rows_of(&self, place: Place) -> Range<usize> {
        team::part(self.outputs.dims()[2], self.bands, place.band)
    }

    /// Terms by places. The first tile is the largest.
    fn extent(&self, place: Place) -> Extent {
        Extent {
            rows: self.channels_of(place).len() * self.window(),
            cols: self.rows_of(place).len() * self.outputs.dims()[3],
        }
    }

    /// A row per channel of the chunk.
    fn planes(&self, place: Place) -> Tile {
        let first = (place.image * self.groups + place.group) * self.channels[0] + self.channels_of(place).start;
        Tile::dense(self.images.address(), self.images.kind(), self.images.dims()[2..].iter().product()).from(first, 0)
    }

    /// Output channels by terms.
    fn weights(&self, place: Place) -> Tile {
        let all = Tile::dense(self.filters.address(), self.filters.kind(), self.channels[0] * self.window());
        all.from(place.group * self.channels[1], self.channels_of(place).start * self.window())
    }

    /// Output channels by places.
    fn results(&self, place: Place) -> Tile {
        let (rows, cols) = (self.outputs.dims()[2], self.outputs.dims()[3]);
        let all = Tile::dense(self.outputs.address(), self.outputs.kind(), rows * cols);
        all.from((place.image * self.groups + place.group) * self.channels[1], self.rows_of(place).start * cols)
    }

    /// Copies the patches of `place` into `room`, with a row per term and a column per output position.
    /// # Safety
    /// `place` lies within the arrays, and `room` has space for its [`extent`](Self::extent).
    unsafe fn im2col(&self, place: Place, room: *mut u8) -> Tile {
        let (Sliding { kernel, stride, dilation, .. }, w) = (self.sliding, self.images.dims()[3]);
        let (planes, rows, cols) = (self.planes(place), self.rows_of(place), self.outputs.dims()[3]);
        let patches = Tile::dense(room, planes.kind, rows.len() * cols);
        // A step that is never taken may be too large to compute.
        let steps = [stride[0].wrapping_mul(w), stride[1]].map(usize::cast_signed);
        let mut term = 0;
        for channel in 0..self.channels_of(place).len() {
            for (down, across) in (0..kernel[0]).flat_map(|down| (0..kernel[1]).map(move |across| (down, across))) {
                let corner = (rows.start * stride[0] + down * dilation[0]) * w + across * dilation[1];
                let from = Tile { row: steps[0], col: steps[1], ..planes.from(channel, corner) };
                let to = Tile::dense(patches.from(term, 0).address, planes.kind, cols);
                // SAFETY: each place of the kernel lies within the plane, and the room has a row per term.
                unsafe { copy(self.level, from, to, Extent { rows: rows.len(), cols }) };
                term += 1;
            }
        }
        patches
    }

    /// # Safety
    /// That of [`im2col`](Self::im2col), and the arrays have type `C`. No other thread uses these results, and a chunk
    /// after the first finds them written.
    unsafe fn add_to_outputs<C: Arith>(&self, place: Place, room: *mut u8) {
        let Extent { rows: terms, cols: places } = self.extent(place);
        // SAFETY: the tiles have the sizes of this product, and the first chunk writes the results.
        unsafe {
            let tiles = [self.weights(place), self.im2col(place, room), self.results(place)];
            float_block::<C>(tiles, Extent { rows: self.channels[1], cols: places }, terms, place.chunk > 0);
        }
    }

    /// # Safety
    /// That of [`im2col`](Self::im2col), and the arrays have type `C`. No other thread uses these planes, and a band
    /// after the first finds them written.
    unsafe fn add_to_images<C: Arith>(&self, place: Place, room: *mut u8) {
        let (extent, planes, rows) = (self.extent(place), self.planes(place), self.rows_of(place));
        let (w, cols, per_plane) = (self.images.dims()[3], self.outputs.dims()[3], self.window() * extent.cols);
        let top = rows.start * self.sliding.stride[0] * w;
        // SAFETY: the product writes the whole tile. The first band zeroes the planes, which this unit alone has.
        unsafe {
            let tiles =
                [self.weights(place).transposed(), self.results(place), Tile::dense(room, planes.kind, extent.cols)];
            float_block::<C>(tiles, extent, self.channels[1], false);
            let patches = slice::from_raw_parts(room.cast::<C>(), extent.len());
            dispatch!(self.level, _simd => for channel in 0..self.channels_of(place).len() {
                if place.band == 0 {
                    planes.at::<C>(channel, 0).write_bytes(0, planes.row as usize);
                }
                let sums = slice::from_raw_parts_mut(planes.at::<C>(channel, top), planes.row as usize - top);
                col2im_plane(patches, channel * per_plane, self.sliding, [rows.len(), cols], sums, w);
            });
        }
    }

    /// `sums` is terms by output channels, for each group. That way round, only the smaller operand is transposed.
    /// # Safety
    /// `place` lies within the arrays, whose type is `C`, and `room` has space for its patches and its results. `sums`
    /// is as large as the filters. No other thread uses this chunk of it, which is already written if the call `adds`.
    unsafe fn add_to_filters<C: Arith>(&self, place: Place, room: *mut u8, sums: *mut u8, adds: bool) {
        let (extent, kind, outputs) = (self.extent(place), self.filters.kind(), self.channels[1]);
        let first = (place.group * self.channels[0] + self.channels_of(place).start) * self.window();
        // SAFETY: the room holds the tile and then the transposed results. Unless it adds, the product only writes.
        unsafe {
            let results = Tile::dense(room.add(extent.len() * kind.size()), kind, outputs);
            copy(self.level, self.results(place).transposed(), results, Extent { rows: extent.cols, cols: outputs });
            let tiles = [self.im2col(place, room), results, Tile::dense(sums, kind, outputs).from(first, 0)];
            float_block::<C>(tiles, Extent { rows: extent.rows, cols: outputs }, extent.cols, adds);
        }
    }

    /// Adds up the partial sums of the filters' gradient, and writes it.
    /// # Safety
    /// `partials` is `parts` sets of sums of type `C`, all written. No other thread uses them or the filters.
    unsafe fn finish_filters<C: Arith>(&self, partials: *mut u8, parts: usize) {
        let (kind, weights) = (self.filters.kind(), self.filters.len());
        let extent = Extent { rows: self.channels[1], cols: self.channels[0] * self.window() };
        // SAFETY: a column is read before its total is written. Each group has `extent` of the totals and the filters.
        unsafe {
            reduce_columns::<C, Sum>(
                Tile::dense(partials, kind, weights),
                Extent { rows: parts, cols: weights },
                partials.cast(),
            );
            for group in 0..self.groups {
                let totals = Tile::dense(partials, kind, extent.rows).from(group * extent.cols, 0);
                copy(
                    self.level,
                    totals.transposed(),
                    self.weights(Place { image: 0, group, chunk: 0, band: 0 }),
                    extent,
                );
            }
        }
    }
}
