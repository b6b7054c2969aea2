//! Winograd's transforms, to the 16 points at which it multiplies and back. Each applies one rule down a tile and then
//! across it, on a vector of channels at a time.
use crate::device::cpu::layers::convolution::Convolution;
use crate::device::cpu::layers::planes::Geometry;
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::tile::{Extent, Tile};
use crate::device::cpu::simd::level::dispatch;
use crate::device::cpu::simd::vector::{LINE, load, splat, store, store_within};
use crate::dtype::Kind;
use fearless_simd::{Level, Simd, SimdBase, SimdFloat};
use std::mem::MaybeUninit;
use std::ops::Range;

/// A matrix of `f32` for each point.
#[derive(Clone, Copy)]
pub(super) struct Points {
    first: Tile,
    step: usize,
}

impl Points {
    /// The matrices are a line more than their size apart, or they would all fall in the same sets of the cache.
    pub(super) fn bytes(rows: usize, cols: usize) -> usize {
        16 * (rows * cols * size_of::<f32>() + LINE)
    }

    pub(super) fn new(scratch: *mut u8, rows: usize, cols: usize) -> Self {
        Self { first: Tile::dense(scratch, Kind::F32, cols), step: Self::bytes(rows, cols) / 16 / size_of::<f32>() }
    }

    pub(super) fn at(&self, point: usize) -> Tile {
        self.first.from(0, point * self.step)
    }

    /// # Safety
    /// Each matrix has a vector at this place.
    #[inline(always)]
    unsafe fn load<S: Simd>(&self, simd: S, row: usize, col: usize) -> [[S::f32s; 4]; 4] {
        let first = self.first.at::<f32>(row, col);
        // SAFETY: the caller upholds the contract.
        grid(
            simd,
            #[inline(always)]
            |y, x| unsafe { load::<S, f32>(simd, first.add((4 * y + x) * self.step)) },
        )
    }

    /// # Safety
    /// Each matrix has space for a vector at this place.
    #[inline(always)]
    unsafe fn store<S: Simd>(&self, values: [[S::f32s; 4]; 4], row: usize, col: usize) {
        let first = self.first.at::<f32>(row, col);
        for (point, &value) in values.as_flattened().iter().enumerate() {
            // SAFETY: the caller upholds the contract.
            unsafe { store::<S, f32>(value, first.add(point * self.step)) };
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "these loops are unrolled into registers")]
fn grid<S: Simd, const N: usize>(simd: S, at: impl Fn(usize, usize) -> S::f32s) -> [[S::f32s; N]; N] {
    let mut all = [[splat::<S, f32>(simd, 0.0); N]; N];
    for y in 0..N {
        for x in 0..N {
            all[y][x] = at(y, x);
        }
    }
    all
}

/// Applies `rule` to each column of `tile`, and then to each row.
#[inline(always)]
fn both_ways<V: Copy, const N: usize, const M: usize>(
    tile: [[V; N]; N],
    rule: impl Fn([V; N]) -> [V; M],
) -> [[V; M]; M] {
    let (mut halfway, mut done) = ([tile[0]; M], [[tile[0][0]; M]; M]);
    for x in 0..N {
        let mut column = tile[0];
        (0..N).for_each(|y| column[y] = tile[y][x]);
        let column = rule(column);
        (0..M).for_each(|y| halfway[y][x] = column[y]);
    }
    for y in 0..M {
        done[y] = rule(halfway[y]);
    }
    done
}

/// The squares of four results, row by row and image by image. Those at an odd edge overhang it.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    level: Level,
    geometry: Geometry,
    per_side: [usize; 2],
    pub(super) count: usize,
}

impl Tiles {
    pub(super) fn of(job: &Convolution) -> Self {
        let per_side = job.geometry.output.map(|size| size.div_ceil(2));
        Self { level: job.micro.level, geometry: job.geometry, per_side, count: job.batch * per_side[0] * per_side[1] }
    }

    /// Calls `visit` with an image and some neighbouring positions in it, until it has had all the results of `tiles`.
    pub(super) fn each_run_of_pixels(&self, mut tiles: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        let ([down, across], [height, width]) = (self.per_side, self.geometry.output);
        while !tiles.is_empty() {
            let (image, row, col) = (tiles.start / across / down, tiles.start / across % down, tiles.start % across);
            let whole_rows = if col == 0 { (tiles.len() / across).min(down - row) } else { 0 };
            if whole_rows > 0 {
                visit(image, 2 * row * width..height.min(2 * (row + whole_rows)) * width);
                tiles.start += whole_rows * across;
                continue;
            }
            let count = tiles.len().min(across - col);
            for y in 2 * row..height.min(2 * row + 2) {
                visit(image, y * width + 2 * col..y * width + width.min(2 * (col + count)));
            }
            tiles.start += count;
        }
    }

    /// The row of `pixels` for each pixel of a square, which is `origin` from the tile. It is null outside the image.
    #[inline(always)]
    fn square<const N: usize>(
        &self,
        tile: usize,
        pixels: Tile,
        [height, width]: [usize; 2],
        origin: [isize; 2],
    ) -> [[*mut f32; N]; N] {
        let (row, col) = (tile / self.per_side[1], tile % self.per_side[1]);
        let (image, row) = (row / self.per_side[0], row % self.per_side[0]);
        std::array::from_fn(|y| {
            std::array::from_fn(|x| {
                let y = (2 * row + y).wrapping_add_signed(origin[0]);
                let x = (2 * col + x).wrapping_add_signed(origin[1]);
                if y < height && x < width {
                    pixels.at((image * height + y) * width + x, 0)
                } else {
                    std::ptr::null_mut()
                }
            })
        })
    }

    /// Writes a row of `points` for the patch of each of `tiles`.
    /// # Safety
    /// `images` has a row per pixel, and `points` a row per tile, each of `channels` in whole vectors.
    pub(super) unsafe fn patches(&self, tiles: Range<usize>, images: Tile, channels: usize, points: Points) {
        // SAFETY: the caller upholds the contract.
        dispatch!(self.level, simd => unsafe {
            for (row, tile) in tiles.enumerate() {
                let square = self.square::<4>(tile, images, self.geometry.input, self.geometry.origin);
                spread(simd, square, channels, points, row, #[inline(always)] |[a, b, c, d]| [a - c, b + c, c - b, b - d]);
            }
        })
    }

    /// Writes a row of `points` for the gradient of each of `tiles`.
    /// # Safety
    /// As for [`patches`](Self::patches), with a row of `gradient` per result.
    pub(super) unsafe fn gradients(&self, tiles: Range<usize>, gradient: Tile, channels: usize, points: Points) {
        // SAFETY: the caller upholds the contract.
        dispatch!(self.level, simd => unsafe {
            for (row, tile) in tiles.enumerate() {
                let square = self.square::<2>(tile, gradient, self.geometry.output, [0, 0]);
                spread(simd, square, channels, points, row, #[inline(always)] |[a, b]| [a, a + b, a - b, -b]);
            }
        })
    }

    /// Writes the results of `tiles` from a row of `points` each. Returns whether all are finite.
    /// # Safety
    /// `results` has a row per pixel, and `points` a row per tile, each as long as `bias`, which is whole vectors.
    pub(super) unsafe fn results(&self, tiles: Range<usize>, points: Points, bias: &[f32], results: Tile) -> bool {
        /// # Safety
        /// As for the method.
        #[inline(always)]
        unsafe fn at<S: Simd>(
            simd: S,
            all: &Tiles,
            tiles: Range<usize>,
            points: Points,
            bias: &[f32],
            results: Tile,
        ) -> bool {
            let zero = splat::<S, f32>(simd, 0.0);
            let mut spoiled = zero;
            for (row, tile) in tiles.enumerate() {
                let square = all.square::<2>(tile, results, all.geometry.output, [0, 0]);
                for col in (0..bias.len()).step_by(S::f32s::LEN) {
                    // SAFETY: all three have this vector.
                    unsafe {
                        let sums = both_ways(
                            points.load(simd, row, col),
                            #[inline(always)]
                            |[a, b, c, d]| [a + b + c, b - c - d],
                        );
                        spoiled = ((sums[0][0] + sums[0][1]) + (sums[1][0] + sums[1][1])).mul_add(zero, spoiled);
                        for (&sum, &pixel) in sums.as_flattened().iter().zip(square.as_flattened()) {
                            if !pixel.is_null() {
                                store::<S, f32>(sum + load::<S, f32>(simd, bias.as_ptr().add(col)), pixel.add(col));
                            }
                        }
                    }
                }
            }
            spoiled.reduce_sum() == 0.0
        }
        // SAFETY: the caller upholds the contract.
        dispatch!(self.level, simd => unsafe { at(simd, self, tiles, points, bias, results) })
    }
}

/// Writes a row of `points` from a square of pixels, with zeros for those that are null.
/// # Safety
/// Each other pixel, and that row, has `channels` in whole vectors.
#[inline(always)]
unsafe fn spread<S: Simd, const N: usize>(
    simd: S,
    square: [[*mut f32; N]; N],
    channels: usize,
    points: Points,
    row: usize,
    rule: impl Fn([S::f32s; N]) -> [S::f32s; 4] + Copy,
) {
    static ZEROS: [f32; 16] = [0.0; 16];
    for col in (0..channels).step_by(S::f32s::LEN) {
        // SAFETY: the caller upholds the contract, and no vector is longer than the zeros.
        unsafe {
            let source = |pixel: *mut f32| if pixel.is_null() { ZEROS.as_ptr() } else { pixel.add(col).cast_const() };
            let tile = grid(
                simd,
                #[inline(always)]
                |y, x| load::<S, f32>(simd, source(square[y][x])),
            );
            points.store::<S>(both_ways(tile, rule), row, col);
        }
    }
}

/// Writes a row of `points` for each of `inputs`, with a column for each of `outputs` and zeros up to a whole vector.
/// # Safety
/// The filters have these channels, at most [`CHANNELS`](super::CHANNELS) of the outputs, and `points` has space.
pub(super) unsafe fn filters(job: &Convolution, outputs: Range<usize>, inputs: Range<usize>, points: Points) {
    const BAND: usize = 8;
    let (level, lanes) = (job.micro.level, job.micro.lanes);
    let mut scratch = MaybeUninit::<[[f32; super::CHANNELS]; 9 * BAND]>::uninit();
    let taps = Tile::dense(scratch.as_mut_ptr().cast(), Kind::F32, super::CHANNELS);
    let width = outputs.len().next_multiple_of(lanes);
    // SAFETY: the scratch has nine rows for each input of a band, and each is written up to `width`.
    unsafe {
        taps.from(0, outputs.len()).zero(Extent { rows: 9 * BAND, cols: width - outputs.len() });
        for first in inputs.clone().step_by(BAND) {
            let band = BAND.min(inputs.end - first);
            let filters = job.filters.from(outputs.start, 9 * first);
            copy(level, filters.transposed(), taps, Extent { rows: 9 * band, cols: outputs.len() });
            dispatch!(level, simd => for input in 0..band {
                filter(simd, taps.from(9 * input, 0), width, points, first - inputs.start + input);
            });
        }
    }
}

/// # Safety
/// `taps` has nine rows of `width` in whole vectors, and `points` has space for as much in this row.
#[inline(always)]
unsafe fn filter<S: Simd>(simd: S, taps: Tile, width: usize, points: Points, row: usize) {
    for col in (0..width).step_by(S::f32s::LEN) {
        // SAFETY: the caller upholds the contract.
        unsafe {
            let filter = grid::<S, 3>(
                simd,
                #[inline(always)]
                |y, x| load::<S, f32>(simd, taps.at(3 * y + x, col)),
            );
            let spread = both_ways(
                filter,
                #[inline(always)]
                |[a, b, c]| [a, (a + c + b) * 0.5, (a + c - b) * 0.5, c],
            );
            points.store::<S>(spread, row, col);
        }
    }
}

/// Writes nine rows of `to` for each row of `points`. Returns whether all is finite.
/// # Safety
/// `points` has `extent`, up to whole vectors, and `to` has space.
pub(super) unsafe fn filter_gradients(level: Level, points: Points, extent: Extent, to: Tile) -> bool {
    /// # Safety
    /// As for the outer function.
    #[inline(always)]
    unsafe fn at<S: Simd>(simd: S, points: Points, extent: Extent, to: Tile) -> bool {
        let zero = splat::<S, f32>(simd, 0.0);
        let mut spoiled = zero;
        for row in 0..extent.rows {
            for col in (0..extent.cols).step_by(S::f32s::LEN) {
                // SAFETY: the caller upholds the contract.
                unsafe {
                    let taps = both_ways(
                        points.load(simd, row, col),
                        #[inline(always)]
                        |[a, b, c, d]| [a + (b + c) * 0.5, (b - c) * 0.5, (b + c) * 0.5 + d],
                    );
                    let mut all = zero;
                    for (tap, &value) in taps.as_flattened().iter().enumerate() {
                        all += value;
                        store_within(value, to.at::<f32>(9 * row + tap, col), extent.cols - col);
                    }
                    spoiled = all.mul_add(zero, spoiled);
                }
            }
        }
        spoiled.reduce_sum() == 0.0
    }
    // SAFETY: the caller upholds the contract.
    dispatch!(level, simd => unsafe { at(simd, points, extent, to) })
}
