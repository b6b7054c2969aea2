//! The order in which a map visits its positions: axes merged, cut into tiles, and tiles grouped into tasks.
//! Nothing here depends on the number of threads, so no result does.
use super::tile::{Extent, LANES, Tile};
use crate::device::Array;
use crate::device::cpu::team;
use crate::dtype::Kind;
use crate::shape::dims::{AxisSet, Dims, sort_axes};
use crate::shape::layout::Strides;
use std::cmp::Reverse;
use std::ops::Range;

/// An input or output, with a stride for each axis of the plan.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) address: *mut u8,
    pub(super) kind: Kind,
    pub(super) strides: Strides,
}

impl Operand {
    pub(super) fn new(array: &Array, dims: &Dims) -> Self {
        let strides = (0..dims.len()).map(|axis| array.layout().stride_within(dims.len(), axis)).collect();
        Self { address: array.address(), kind: array.kind(), strides }
    }

    /// The tile that starts at `position`. The last two axes are its rows and columns.
    #[inline]
    pub(super) fn tile(&self, position: &Dims) -> Tile {
        let elements: isize = position.iter().zip(self.strides.iter()).map(|(&at, &stride)| at as isize * stride).sum();
        let (row, col) = self.tile_strides();
        Tile { address: self.address.wrapping_offset(elements * self.kind.size() as isize), kind: self.kind, row, col }
    }

    #[inline]
    pub(super) fn tile_strides(&self) -> (isize, isize) {
        (self.strides[self.strides.len() - 2], self.strides[self.strides.len() - 1])
    }
}

/// Rewrites `operands` over the fewest axes, and at least two, that visit the same elements. `lead` is the operand
/// whose memory order the axes follow.
pub(super) fn merge_axes(dims: &Dims, operands: &mut [Operand], lead: usize) -> Dims {
    let mut order: Dims = (0..dims.len()).filter(|&axis| dims[axis] > 1).collect();
    sort_axes(&mut order, |&axis| Reverse(operands[lead].strides[axis].unsigned_abs().wrapping_sub(1)));
    let (mut axes, mut sizes) = (Dims::default(), Dims::default());
    for &axis in order.iter() {
        let continues =
            |outer: usize| operands.iter().all(|x| x.strides[outer] == x.strides[axis] * dims[axis] as isize);
        match (axes.last_mut(), sizes.last_mut()) {
            (Some(outer), Some(size)) if continues(*outer) => (*outer, *size) = (axis, *size * dims[axis]),
            _ => {
                axes.push(axis);
                sizes.push(dims[axis]);
            }
        }
    }
    if let Some(best) = best_row_axis(&axes, &sizes, operands) {
        let rows = axes.len() - 2;
        axes[best..=rows].rotate_left(1);
        sizes[best..=rows].rotate_left(1);
    }
    let padding = 2usize.saturating_sub(axes.len());
    for x in operands {
        x.strides = std::iter::repeat_n(0, padding).chain(axes.iter().map(|&axis| x.strides[axis])).collect();
    }
    std::iter::repeat_n(1, padding).chain(sizes.iter().copied()).collect()
}

/// The axis along which a transposed operand is contiguous; or, if tiles would be tiny, the longest.
fn best_row_axis(axes: &[usize], sizes: &[usize], operands: &[Operand]) -> Option<usize> {
    let (&cols, outer @ [_, _, ..]) = axes.split_last()? else { return None };
    let mut transposed = operands.iter().filter(|x| x.strides[cols].abs() > 1);
    let contiguous = transposed.find_map(|x| (0..outer.len()).find(|&i| x.strides[outer[i]] == 1 && sizes[i] >= 8));
    let tiny = sizes[outer.len() - 1] * sizes[outer.len()] < 4 * LANES;
    contiguous.or_else(|| (0..outer.len()).max_by_key(|&i| sizes[i]).filter(|_| tiny))
}

/// The tiles of a map. A task is a range of the tiles along the axes that every output keeps, crossed with a range
/// (a "part") of those along the axes that some output reduces. Only parts need their own partial results.
pub(super) struct Plan {
    sizes: Dims,
    tile: Extent,
    /// The number of tiles along each axis.
    grid: Dims,
    reduced: AxisSet,
    kept_tiles: usize,
    reduced_tiles: usize,
    ranges: usize,
    pub(super) parts: usize,
}

impl Plan {
    /// `work` estimates the time, in units of one elementwise addition.
    pub(super) fn new(sizes: Dims, tile: Extent, reduced: AxisSet, work: usize, max_parts: usize) -> Self {
        let (rows, cols) = (sizes.len() - 2, sizes.len() - 1);
        let grid = sizes.with(rows, sizes[rows].div_ceil(tile.rows)).with(cols, sizes[cols].div_ceil(tile.cols));
        let (kept_tiles, reduced_tiles) = (grid.reduced(reduced).elements(), grid.elements_along(reduced));
        let tasks = team::task_count(work);
        let ranges = tasks.min(kept_tiles);
        let parts = (tasks / ranges).min(reduced_tiles).min(max_parts).max(1);
        Self { sizes, tile, grid, reduced, kept_tiles, reduced_tiles, ranges, parts }
    }

    pub(super) fn tasks(&self) -> usize {
        self.ranges * self.parts
    }

    pub(super) fn part_of(&self, task: usize) -> usize {
        task / self.ranges
    }

    /// Calls `visit` with the first position and the extent of each tile of `task`.
    #[inline]
    pub(super) fn each_tile(&self, task: usize, mut visit: impl FnMut(&Dims, Extent)) {
        let kept = team::part(self.kept_tiles, self.ranges, task % self.ranges);
        let reduced = team::part(self.reduced_tiles, self.parts, self.part_of(task));
        let (rows, cols) = (self.sizes.len() - 2, self.sizes.len() - 1);
        let mut position = Dims::filled(self.sizes.len(), 0);
        self.walk(false, kept, &mut position, |position| {
            self.walk(true, reduced.clone(), position, |position| {
                let rows = self.tile.rows.min(self.sizes[rows] - position[rows]);
                visit(position, Extent { rows, cols: self.tile.cols.min(self.sizes[cols] - position[cols]) });
            });
        });
    }

    /// Steps `position` through a row-major range of the tiles along the reduced axes, or along the others.
    #[inline]
    fn walk(&self, reduced: bool, tiles: Range<usize>, position: &mut Dims, mut visit: impl FnMut(&mut Dims)) {
        let rank = self.sizes.len();
        let axes = || (0..rank).rev().filter(|&axis| self.reduced.contains(axis) == reduced);
        let step = |axis: usize| [self.tile.cols, self.tile.rows].get(rank - 1 - axis).copied().unwrap_or(1);
        let mut rest = tiles.start;
        for axis in axes() {
            (position[axis], rest) =
                if rest == 0 { (0, 0) } else { (rest % self.grid[axis] * step(axis), rest / self.grid[axis]) };
        }
        for _ in tiles {
            visit(position);
            for axis in axes() {
                position[axis] += step(axis);
                if position[axis] < self.sizes[axis] {
                    break;
                }
                position[axis] = 0;
            }
        }
    }
}
