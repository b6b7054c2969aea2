//! Matrix products.
use super::arith::{Arith, with_compute};
use super::fold::{Sum, fold_columns};
use super::memory::Scratch;
use super::tile::{Extent, Shared, Tile};
use super::{Kernels, team};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use fearless_simd::{Level, dispatch};

/// Multiply-adds that take as long as one element of the cheapest map.
const PRODUCTS_PER_ELEMENT: usize = 16;

/// # Safety
/// That of [`Primitives::matmul`](crate::device::primitives::Primitives::matmul).
pub(super) unsafe fn run(cpu: &Kernels, a: &Array, b: &Array, out: &Array) -> Result<()> {
    let rank = out.dims().len();
    let (whole, k) = (Extent { rows: out.dims()[rank - 2], cols: out.dims()[rank - 1] }, a.dims()[rank - 1]);
    let batches = out.len() / whole.len();
    if batches == 1 && out.kind().is_float() && k >= 2 * MIN_TERMS && whole.len().saturating_mul(k) >= 8 * team::GRAIN {
        let (a, b) = (matrix(a, 0), matrix(b, 0));
        let flip = |tile: Tile| Tile { row: tile.col, col: tile.row, ..tile };
        let (weights, rows) = if whole.rows == 1 { (a, b) } else { (flip(b), flip(a)) };
        if whole.rows.min(whole.cols) == 1 && whole.len() <= MAX_WIDTH && rows.col == 1 {
            // SAFETY: these are a row of `k` and a matrix of `k` rows, as wide as `out` is long.
            return unsafe { sum_of_rows(cpu, weights, rows, k, out) };
        }
    }
    let block = block_extent(whole, k, batches);
    let (down, across) = (whole.rows.div_ceil(block.rows), whole.cols.div_ceil(block.cols));
    let cost = (block.len().saturating_mul(k) / PRODUCTS_PER_ELEMENT).max((block.rows + block.cols) * k).max(256);
    team::split(cpu.threads(), batches * down * across, cost, |blocks| {
        for index in blocks {
            let (batch, row, col) =
                (index / (down * across), index / across % down * block.rows, index % across * block.cols);
            let extent = Extent { rows: block.rows.min(whole.rows - row), cols: block.cols.min(whole.cols - col) };
            let tiles =
                [matrix(a, batch).from(row, 0), matrix(b, batch).from(0, col), matrix(out, batch).from(row, col)];
            // SAFETY: the three tiles lie within their arrays, and no other task writes this block of `out`.
            unsafe {
                match out.kind() {
                    Kind::F32 => float_block::<f32>(tiles, extent, k),
                    Kind::F64 => float_block::<f64>(tiles, extent, k),
                    kind => with_compute!(kind, C => integer_block::<C>(cpu.level, tiles, extent, k)),
                }
            }
        }
    });
    Ok(())
}

/// The fewest rows in a partial sum, so that adding those up stays a small share of the work.
const MIN_TERMS: usize = 64;
/// Past this, a strip of columns is long enough to stream well.
const MAX_WIDTH: usize = 1 << 14;

/// A vector times a matrix with contiguous rows. It is bound by memory, which a strip of columns would cross in short
/// hops; so each task sums whole rows, and their partial sums are added in order.
unsafe fn sum_of_rows(cpu: &Kernels, weights: Tile, rows: Tile, k: usize, out: &Array) -> Result<()> {
    let (width, kind) = (out.len(), out.kind());
    let parts = team::task_count(width * k).min(k / MIN_TERMS).min(32);
    let room = Scratch::new(parts * width * kind.size())?;
    let partials = Tile::dense(room.address(), kind, width);
    // SAFETY: each task writes its own row of the partial sums.
    let shared = unsafe { Shared::new([weights, rows, partials]) };
    team::share(cpu.threads(), parts, &|tasks| {
        for part in tasks {
            let ([weights, rows, partials], terms) = (shared.get(), team::part(k, parts, part));
            let tiles = [weights.from(0, terms.start), rows.from(terms.start, 0), partials.from(part, 0)];
            let block = if kind == Kind::F32 { float_block::<f32> } else { float_block::<f64> };
            // SAFETY: these terms lie within both operands, and the room has this row.
            unsafe { block(tiles, Extent::row(width), terms.len()) };
        }
    });
    // SAFETY: every row of the room is written, and `out` is one such row.
    with_compute!(kind, C => unsafe { fold_columns::<C, Sum>(partials, Extent { rows: parts, cols: width }, out.address().cast()) });
    Ok(())
}

/// The share of the output that one call computes. `gemm` orders its sums by the sizes that it is given, so they
/// must not depend on the number of threads. Each block packs its operands again, so blocks stay few and square.
fn block_extent(whole: Extent, k: usize, batches: usize) -> Extent {
    let mut block = whole;
    let mut blocks = batches;
    loop {
        let work = (block.len().saturating_mul(k) / PRODUCTS_PER_ELEMENT).max((block.rows + block.cols) * k);
        let longer = if block.rows > block.cols { &mut block.rows } else { &mut block.cols };
        // The first cuts pay for themselves soonest; later ones only serve machines with many cores.
        if *longer < 64 || work < blocks.saturating_pow(2).saturating_mul(2 * team::GRAIN) {
            return block;
        }
        (*longer, blocks) = (longer.div_ceil(2).next_multiple_of(16), blocks * 2);
    }
}

fn matrix(array: &Array, mut batch: usize) -> Tile {
    let (layout, rank) = (array.layout(), array.dims().len());
    let mut elements = 0;
    for axis in (0..rank - 2).rev() {
        elements += (batch % layout.dims[axis]) as isize * layout.strides[axis];
        batch /= layout.dims[axis];
    }
    let address = array.address().wrapping_offset(elements * array.kind().size() as isize);
    Tile { address, kind: array.kind(), row: layout.strides[rank - 2], col: layout.strides[rank - 1] }
}

unsafe fn float_block<C: Arith>([a, b, out]: [Tile; 3], Extent { rows, cols }: Extent, k: usize) {
    // SAFETY: the tiles are `rows` by `k`, `k` by `cols` and `rows` by `cols`. Told not to, `gemm` never reads `out`.
    unsafe {
        #[rustfmt::skip]
        gemm::gemm::<C>(
            rows, cols, k,
            out.at(0, 0), out.col, out.row, false,
            a.at(0, 0), a.col, a.row,
            b.at(0, 0), b.col, b.row,
            C::ZERO, C::ONE, false, false, false, gemm::Parallelism::None,
        );
    }
}

unsafe fn integer_block<C: Arith>(level: Level, [a, b, out]: [Tile; 3], Extent { rows, cols }: Extent, k: usize) {
    // SAFETY: the tiles are `rows` by `k`, `k` by `cols` and `rows` by `cols`; a row of `out` is contiguous.
    dispatch!(level, _simd => unsafe {
        for r in 0..rows {
            out.at::<C>(r, 0).write_bytes(0, cols);
            let sums = std::slice::from_raw_parts_mut(out.at::<C>(r, 0), cols);
            for i in 0..k {
                let factor = *a.at::<C>(r, i);
                for (c, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.add(factor.mul(*b.at(i, c)));
                }
            }
        }
    })
}
