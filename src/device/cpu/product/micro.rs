//! The micro-kernel: a few rows by a few vectors of a product, kept in registers over all the terms.
//!
//! The left factor is read an element at a time, so it can stay where and as it is. Only the right one needs rows of
//! whole vectors.
use crate::device::cpu::Kernels;
#[cfg(target_arch = "x86_64")]
use crate::device::cpu::SimdLevel;
use crate::device::cpu::map::tile::{Extent, Tile};
use crate::device::cpu::simd::level::dispatch;
use crate::device::cpu::simd::math::Real;
#[cfg(target_arch = "x86_64")]
use crate::device::cpu::simd::registers::Avx512F;
use crate::device::cpu::simd::registers::{Register, Registers, with_registers};
use crate::device::cpu::simd::vector::{LINE, prefetch_far, with_real};
use crate::dtype::Kind;
use fearless_simd::Level;
use std::mem::MaybeUninit;

/// With more rows, a power-of-two stride would overfill a set of the first-level cache.
pub(crate) const ROWS: usize = 6;
const MAX_VECTORS: usize = 4;
/// The terms between prefetches. The compiler would unroll fewer whole, and then spill the sums.
const STRETCH: usize = 16;

/// The width of a tile in vectors: 4 on a processor with 32 SIMD registers, and 2 with 16.
const fn vectors_for(vector_bytes: usize) -> usize {
    if vector_bytes == 64 || cfg!(target_arch = "aarch64") { MAX_VECTORS } else { 2 }
}

/// A right factor, in strips of columns. Each row is contiguous, and readable up to a whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub(super) first: Tile,
    /// The columns of each, in whole vectors and at most [`Micro::width`].
    pub(super) width: usize,
    /// From one to the next, in elements.
    pub(super) step: usize,
}

/// The GEMM micro-kernel of one SIMD level, for `f32` or `f64`.
#[derive(Clone, Copy)]
pub(crate) struct Micro {
    pub(crate) level: Level,
    #[cfg(target_arch = "x86_64")]
    pub(crate) avx512: Option<Avx512F>,
    pub(crate) kind: Kind,
    pub(crate) lanes: usize,
    /// The columns of a whole tile.
    pub(crate) width: usize,
}

/// One tile of `out = a b + addend`.
struct Step {
    a: Tile,
    b: Tile,
    out: Tile,
    addend: Option<Tile>,
    terms: usize,
    /// From an element of `a` to one that will be needed soon.
    ahead: isize,
}

impl Micro {
    pub(crate) fn new(cpu: &Kernels, kind: Kind) -> Self {
        fn bytes_of<R: Registers>(_: R) -> usize {
            R::BYTES
        }
        let without_sizes = Self {
            level: cpu.level,
            #[cfg(target_arch = "x86_64")]
            avx512: Avx512F::detect().filter(|_| cpu.simd == SimdLevel::Avx512),
            kind,
            lanes: 0,
            width: 0,
        };
        let bytes = with_registers!(without_sizes, registers => bytes_of(registers));
        let lanes = bytes / kind.size();
        Self { lanes, width: lanes * vectors_for(bytes), ..without_sizes }
    }

    /// The width of equal panels that cover `cols`.
    pub(crate) fn panel_width(&self, cols: usize) -> usize {
        cols.div_ceil(cols.div_ceil(self.width)).next_multiple_of(self.lanes)
    }

    /// A row-major matrix of `cols` columns as a right factor.
    pub(crate) fn unpacked(&self, matrix: Tile, cols: usize) -> Panels {
        let width = self.panel_width(cols);
        Panels { first: matrix, width, step: width }
    }

    /// `out = a b + addend`. Each element is the sum of its terms in order, however the work is cut.
    /// # Safety
    /// All have this type, and the sizes of `extent` and `terms`. `out` has contiguous rows, is ours to write,
    /// and is apart from `a` and `b`. `addend` has a column stride of 0 or 1, and is `out` or apart from it.
    pub(crate) unsafe fn multiply(
        &self,
        a: Tile,
        b: Panels,
        out: Tile,
        addend: Option<Tile>,
        extent: Extent,
        terms: usize,
    ) {
        // SAFETY: the caller upholds the contract.
        with_real!(self.kind, C => unsafe { self.multiply_as::<C>(a, b, out, addend, extent, terms) })
    }

    /// # Safety
    /// As for [`multiply`](Self::multiply), and `C` is this type.
    unsafe fn multiply_as<C: Real>(
        &self,
        a: Tile,
        b: Panels,
        out: Tile,
        addend: Option<Tile>,
        extent: Extent,
        terms: usize,
    ) {
        let mut edge = MaybeUninit::<[[u64; MAX_VECTORS * LINE / 8]; ROWS]>::uninit();
        let edge = Tile::dense(edge.as_mut_ptr().cast(), self.kind, self.width);
        // As `Tile::from`, with the size of an element known. Over few terms this loop shows in the time.
        let from = |tile: Tile, row, col| Tile { address: tile.at::<C>(row, col).cast(), ..tile };
        // SAFETY: the caller upholds the contract.
        let done = unsafe { self.multiply_narrow::<C>(a, b, out, addend, extent, terms) };
        for row in (done..extent.rows).step_by(ROWS) {
            let (rows, mut panel, mut col) = (ROWS.min(extent.rows - row), b.first, 0);
            while col < extent.cols {
                let cols = b.width.min(extent.cols - col);
                let run = tiles::<C>()[rows - 1][(cols - 1) >> self.lanes.trailing_zeros()];
                let (out, addend) = (from(out, row, col), addend.map(|addend| from(addend, row, col)));
                let ahead = if col == 0 && a.col == 1 { ROWS as isize * a.row } else { 0 };
                let step = Step { a: from(a, row, 0), b: panel, out, addend, terms, ahead };
                // SAFETY: the tile lies within the extent. If its last vector does not, it goes to `edge` first.
                unsafe {
                    if cols & (self.lanes - 1) == 0 {
                        run(self, &step);
                    } else {
                        run(self, &Step { out: edge, addend: None, ..step });
                        finish_edge::<C>(self.level, edge, out, addend, Extent { rows, cols });
                    }
                }
                (panel, col) = (from(panel, 0, b.step), col + cols);
            }
        }
    }

    /// Computes the first rows of a result that is one panel wide and has no gaps, and returns how many.
    ///
    /// Copying each row's partial vector would take longer than a short row's products. So the whole vector is stored,
    /// and its extra lanes land on later rows, which then overwrite them. The last rows have no such space.
    /// # Safety
    /// As for [`multiply_as`](Self::multiply_as).
    #[inline]
    unsafe fn multiply_narrow<C: Real>(
        &self,
        a: Tile,
        b: Panels,
        out: Tile,
        addend: Option<Tile>,
        Extent { rows, cols }: Extent,
        terms: usize,
    ) -> usize {
        let is_bias = addend.is_none_or(|addend| addend.row == 0);
        if rows <= ROWS || cols == 0 || cols > b.width || out.row != cols as isize || !is_bias {
            return 0;
        }
        let extra_lanes = cols.next_multiple_of(self.lanes) - cols;
        let done = rows.saturating_sub(extra_lanes.div_ceil(cols)) / ROWS * ROWS;
        let mut padded_bias = [[0u64; LINE / 8]; MAX_VECTORS];
        let padded_bias = Tile { row: 0, ..Tile::dense(padded_bias.as_mut_ptr().cast(), self.kind, self.width) };
        let run = tiles::<C>()[ROWS - 1][(cols - 1) >> self.lanes.trailing_zeros()];
        let ahead = if a.col == 1 { ROWS as isize * a.row } else { 0 };
        // SAFETY: `padded_bias` holds a whole panel. The extra lanes of row `done - 1` end within the extent. A tile
        // stores its rows in order, and the caller writes the remaining rows afterwards.
        unsafe {
            let addend = addend.map(|bias| {
                (0..cols).for_each(|col| *padded_bias.at::<C>(0, col) = *bias.at::<C>(0, col));
                padded_bias
            });
            for row in (0..done).step_by(ROWS) {
                let [a, out] = [a, out].map(|tile| Tile { address: tile.at::<C>(row, 0).cast(), ..tile });
                run(self, &Step { a, b: b.first, out, addend, terms, ahead });
            }
        }
        done
    }
}

/// # Safety
/// All three span `extent` with type `C`, as for [`Micro::multiply`].
unsafe fn finish_edge<C: Real>(level: Level, sums: Tile, out: Tile, addend: Option<Tile>, extent: Extent) {
    // SAFETY: the caller upholds the contract.
    dispatch!(level, _simd => unsafe {
        for row in 0..extent.rows {
            let (sums, out) = (sums.at::<C>(row, 0), out.at::<C>(row, 0));
            match addend.map(|addend| (addend.at::<C>(row, 0), addend.col)) {
                None => out.copy_from_nonoverlapping(sums, extent.cols),
                Some((same, 0)) => (0..extent.cols).for_each(|col| *out.add(col) = *sums.add(col) + *same),
                Some((each, _)) => (0..extent.cols).for_each(|col| *out.add(col) = *sums.add(col) + *each.add(col)),
            }
        }
    })
}

/// The kernel of each tile size, indexed by `[rows - 1][vectors - 1]`.
fn tiles<C: Real>() -> &'static [[unsafe fn(&Micro, &Step); MAX_VECTORS]; ROWS] {
    macro_rules! table {
        ($($rows:literal)*) => { [$([tile::<C, $rows, 1>, tile::<C, $rows, 2>, tile::<C, $rows, 3>, tile::<C, $rows, 4>]),*] };
    }
    &const { table!(1 2 3 4 5 6) }
}

/// # Safety
/// As for [`Micro::multiply`], for `R` rows of `V` whole vectors.
unsafe fn tile<C: Real, const R: usize, const V: usize>(micro: &Micro, step: &Step) {
    // SAFETY: the caller upholds the contract.
    with_registers!(micro, registers => unsafe { tile_at::<_, C, R, V>(registers, step) })
}

/// # Safety
/// As for [`tile`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "these loops are unrolled into registers")]
unsafe fn tile_at<S: Registers, C: Real, const R: usize, const V: usize>(simd: S, step: &Step) {
    if const { V > vectors_for(S::BYTES) } {
        unreachable!("no panel is this wide at this level");
    }
    let (Step { a, b, out, addend, terms, ahead }, lanes) = (step, S::Of::<C>::LEN);
    let mut sums = [[simd.splat(C::ZERO); V]; R];
    let (mut a_at, mut b_at, mut left) = (a.at::<C>(0, 0), b.at::<C>(0, 0), *terms);
    // SAFETY: every access is to one of the `R` rows, `terms` terms and `V` vectors that the caller vouches for.
    unsafe {
        // Stepping addresses would take as long as the products. With a stride of 1 they are constants in the code.
        if R == ROWS && a.col == 1 {
            while left >= STRETCH {
                for r in 0..R {
                    for term in (0..STRETCH).step_by(LINE / size_of::<C>()) {
                        prefetch_far(a_at.wrapping_add(term).wrapping_offset(r as isize * a.row + ahead));
                    }
                }
                for _ in 0..STRETCH / 4 {
                    for i in 0..4 {
                        add_term(simd, &mut sums, a_at.add(i), a.row, b_at);
                        b_at = b_at.wrapping_offset(b.row);
                    }
                    a_at = a_at.add(4);
                }
                left -= STRETCH;
            }
        } else if R == ROWS && a.row == 1 {
            for _ in 0..std::mem::take(&mut left) {
                add_term(simd, &mut sums, a_at, 1, b_at);
                (a_at, b_at) = (a_at.wrapping_offset(a.col), b_at.wrapping_offset(b.row));
            }
        }
        for _ in 0..left {
            add_term(simd, &mut sums, a_at, a.row, b_at);
            (a_at, b_at) = (a_at.wrapping_offset(a.col), b_at.wrapping_offset(b.row));
        }
        for r in 0..R {
            for v in 0..V {
                let sum = match addend {
                    None => sums[r][v],
                    Some(same) if same.col == 0 => sums[r][v].add(simd.splat(*same.at::<C>(r, 0))),
                    Some(each) => sums[r][v].add(simd.load(each.at::<C>(r, 0).add(v * lanes))),
                };
                sum.store(out.at::<C>(r, 0).add(v * lanes));
            }
        }
    }
}

/// # Safety
/// `column` has `R` elements, `stride` apart, and `row` has `V` vectors.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "these loops are unrolled into registers")]
unsafe fn add_term<S: Registers, C: Real, const R: usize, const V: usize>(
    simd: S,
    sums: &mut [[S::Of<C>; V]; R],
    column: *const C,
    stride: isize,
    row: *const C,
) {
    let mut right = sums[0];
    // SAFETY: the caller upholds the contract.
    unsafe {
        for v in 0..V {
            right[v] = simd.load(row.add(v * S::Of::<C>::LEN));
        }
        for r in 0..R {
            let factor = simd.splat(*column.offset(r as isize * stride));
            for v in 0..V {
                sums[r][v] = factor.mul_add(right[v], sums[r][v]);
            }
        }
    }
}
