//! Large products, a block of columns at a time. A thread packs the block so that it stays in its second-level cache,
//! and runs the rows of the left factor past it. Matrix products and convolutions differ only in their [`Factors`].
use super::micro::{Micro, Panels, ROWS};
use super::skinny::{FEW, Skinny};
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::tile::{Extent, Shared, Tile};
use crate::device::cpu::simd::vector::LINE;
use crate::device::cpu::team;
use crate::error::Result;
use std::ops::Range;

/// Multiply-adds that take as long as one element of the cheapest map.
pub(crate) const PRODUCTS_PER_ELEMENT: usize = 16;
/// The block size along the inner axis. It sets the order of the additions, and no other size here affects the result.
const SLAB: usize = 1152;
/// The rows of a unit of work. Short rows get up to 8 times as many, so that setting up a unit stays cheap beside it.
const CHUNK: usize = 8 * ROWS;

/// A batch of products `out = left right + bias`.
pub(crate) trait Factors {
    /// The terms of each sum in this product. It is within 1 of [`Sizes::terms`], and no more.
    fn terms(&self, batch: usize) -> usize;

    /// A part of the left factor in the compute type: where it is, or else copied to `scratch`.
    /// # Safety
    /// The part exists. `scratch` has space for it, with a cache line to spare for each row.
    unsafe fn left(&self, batch: usize, rows: Range<usize>, terms: Range<usize>, scratch: *mut u8) -> Tile;

    /// Copies a part of the right factor to `panel`.
    /// # Safety
    /// The part exists. `panel` has contiguous rows for it, in order, and a cache line to spare after the last.
    unsafe fn pack(&self, batch: usize, terms: Range<usize>, cols: Range<usize>, panel: Tile);

    fn out(&self, batch: usize) -> Tile;

    /// One of its strides is 0, and the other 0 or 1.
    fn bias(&self, batch: usize) -> Option<Tile>;

    /// Runs the epilogue, if there is one, on the part of the output that starts `at` a row and a column.
    /// # Safety
    /// The part exists, its sums are whole, and it is this thread's alone.
    unsafe fn finish(&self, _batch: usize, _at: [usize; 2], _extent: Extent) {}
}

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(crate) batches: usize,
    pub(crate) out: Extent,
    pub(crate) terms: usize,
}

struct Job<'a> {
    micro: Micro,
    factors: &'a dyn Factors,
    out: Extent,
    slabs: usize,
    /// The largest unit. The units of one block of columns are consecutive.
    unit: Extent,
    panel_width: usize,
    /// The last columns, if they are too few to be worth a vector. They are computed as dot products.
    leftover: usize,
}

/// One thread's memory.
struct Buffers {
    packed: *mut u8,
    /// A row for each of the [`Job::leftover`] columns.
    leftover: *mut u8,
    left: *mut u8,
    out: *mut u8,
}

/// # Safety
/// `factors` has these sizes, none 0, and the type of `micro`. Its outputs are ours to write, and apart from the rest.
pub(crate) unsafe fn run(micro: Micro, threads: usize, sizes: Sizes, factors: &dyn Factors) -> Result<()> {
    let (Sizes { batches, out, terms }, size) = (sizes, micro.kind.size());
    let slabs = terms.div_ceil(SLAB);
    let slab = terms.div_ceil(slabs);
    let per_batch =
        (out.len().saturating_mul(slab) / PRODUCTS_PER_ELEMENT).max((out.rows + out.cols) * slab / 4).max(256);
    let tasks = team::task_count(per_batch.saturating_mul(batches));
    let threads = threads.min(tasks);
    let cols = block_width(micro, threads, sizes, slab);
    let blocks = out.cols.div_ceil(cols);
    let chunk = CHUNK * (512 / (slab + cols)).clamp(1, 8);
    let rows = out.rows.div_ceil((4 * threads).div_ceil(batches * blocks)).next_multiple_of(2 * ROWS).min(chunk);
    let leftover = Some(out.cols % micro.lanes).filter(|&cols| cols <= micro.lanes / 4 && slab >= 128).unwrap_or(0);
    let (unit, panel_width) = (Extent { rows, cols }, micro.panel_width(cols));
    let job = Job { micro, factors, out, slabs, unit, panel_width, leftover };
    let chunks = out.rows.div_ceil(rows);
    let (units, padded) = (batches * blocks * chunks, cols.next_multiple_of(job.panel_width));
    let tasks = tasks.min(units);

    let row_bytes = slab * size + LINE;
    let [packed, left, staged, dots] =
        [slab * padded * size + LINE, rows * row_bytes, rows * padded * size, FEW * row_bytes]
            .map(|bytes| bytes.next_multiple_of(LINE));
    // SAFETY: units write disjoint parts of the outputs.
    let shared = unsafe { Shared::new(&job) };
    for slab in 0..slabs {
        team::share_with_scratch(threads, tasks, packed + left + staged + dots, &|mine, own| {
            let job = *shared.get();
            let [left, out, leftover] = [packed, packed + left, packed + left + staged].map(|at| own.wrapping_add(at));
            let buffers = Buffers { packed: own, leftover, left, out };
            let mut packed_block = None;
            for unit in mine.flat_map(|task| team::part(units, tasks, task)) {
                let (block, row) = (unit / chunks, unit % chunks * rows);
                let is_packed = packed_block.replace(block) == Some(block);
                // SAFETY: the unit lies within the sizes, and the scratch buffers were made for the largest. Slab 0 has
                // run.
                unsafe { job.run_unit(block / blocks, slab, [row, block % blocks * cols], &buffers, is_packed) };
            }
        })?;
    }
    Ok(())
}

/// The columns of a block, in whole vectors.
fn block_width(micro: Micro, threads: usize, Sizes { batches, out, .. }: Sizes, slab: usize) -> usize {
    // Half of the second-level cache of the processors that have such vectors. Few rows gain little from it.
    let budget = if micro.lanes * micro.kind.size() == LINE { 512 << 10 } else { 256 << 10 };
    let budget = budget.min(out.rows.saturating_mul(4 << 10));
    let widest = (budget / (slab * micro.kind.size())).min(1024).max(micro.width) / micro.width * micro.width;
    let mut blocks = out.cols.div_ceil(widest);
    // Threads that share a block each pack it, and threads that share rows each read them.
    if batches == 1 && (blocks > 1 || out.cols > out.rows) {
        blocks = blocks.next_multiple_of(threads);
    }
    match out.cols.div_ceil(blocks) {
        cols if blocks == 1 => cols.next_multiple_of(micro.lanes),
        cols if cols >= 4 * micro.width => cols.next_multiple_of(micro.width),
        cols => cols.next_multiple_of(micro.lanes).max(micro.width.min(3 * micro.lanes)),
    }
}

impl Job<'_> {
    /// # Safety
    /// As for [`run`], for the unit at `[row, col]`. If `is_packed`, its block is in the scratch. Earlier slabs have
    /// run.
    unsafe fn run_unit(&self, batch: usize, slab: usize, [row, col]: [usize; 2], buffers: &Buffers, is_packed: bool) {
        let Self { micro, factors, panel_width: width, .. } = *self;
        let terms = team::part(factors.terms(batch), self.slabs, slab);
        let extent =
            Extent { rows: self.unit.rows.min(self.out.rows - row), cols: self.unit.cols.min(self.out.cols - col) };
        let panels = Panels { first: Tile::dense(buffers.packed, micro.kind, width), width, step: terms.len() * width };
        let (out, bias) = (factors.out(batch).from(row, col), factors.bias(batch).map(|bias| bias.from(row, col)));
        let leftover = if col + extent.cols == self.out.cols { self.leftover } else { 0 };
        let few = Tile::dense(buffers.leftover, micro.kind, terms.len().next_multiple_of(micro.lanes));
        let in_vectors = extent.cols - leftover;
        // SAFETY: the parts exist, and each scratch buffer has space for what goes in it.
        unsafe {
            if !is_packed {
                self.pack(batch, &terms, col..col + extent.cols, panels);
                let last = panels.first.from(0, in_vectors / width * panels.step + in_vectors % width);
                copy(micro.level, last.transposed(), few, Extent { rows: leftover, cols: terms.len() });
            }
            let left = factors.left(batch, row..row + extent.rows, terms.clone(), buffers.left);
            let by_dots = leftover > 0 && left.col == 1;
            let addend = if slab == 0 { bias } else { Some(out) };
            let part = Extent { cols: if by_dots { in_vectors } else { extent.cols }, ..extent };
            if out.col == 1 {
                micro.multiply(left, panels, out, addend, part, terms.len());
            } else {
                // In a scratch buffer with whole vectors there is no edge, unless an addend ends there.
                let whole = Extent { cols: part.cols.next_multiple_of(micro.lanes), ..part };
                let staged = Tile::dense(buffers.out, micro.kind, whole.cols);
                if slab == 0 {
                    let extent = if bias.is_some_and(|bias| bias.col != 0) { part } else { whole };
                    micro.multiply(left, panels, staged, bias, extent, terms.len());
                } else {
                    copy(micro.level, out, staged, part);
                    micro.multiply(left, panels, staged, Some(staged), part, terms.len());
                }
                copy(micro.level, staged.transposed(), out.transposed(), part.transposed());
            }
            if by_dots {
                let turned = |tile: Tile| tile.from(0, in_vectors).transposed();
                let (bias, out) = (addend.map(turned), turned(out));
                let extent = Extent { rows: leftover, cols: extent.rows };
                Skinny { few, many: left.transposed(), scales: None, bias, out, extent, terms: terms.len() }
                    .by_columns(&micro);
            }
            if slab + 1 == self.slabs {
                factors.finish(batch, [row, col], extent);
            }
        }
    }

    /// # Safety
    /// The part exists, and `panels` is a scratch buffer for it.
    unsafe fn pack(&self, batch: usize, terms: &Range<usize>, cols: Range<usize>, panels: Panels) {
        let mut panel = panels.first;
        for start in cols.clone().step_by(panels.width) {
            let len = panels.width.min(cols.end - start);
            // SAFETY: the part exists, and each row of a panel is whole vectors.
            unsafe {
                self.factors.pack(batch, terms.clone(), start..start + len, panel);
                panel
                    .from(0, len)
                    .zero(Extent { rows: terms.len(), cols: len.next_multiple_of(self.micro.lanes) - len });
            }
            panel = panel.from(0, panels.step);
        }
    }
}
