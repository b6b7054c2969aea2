//! Matrix products.
use super::arith::{Arith, with_compute};
use super::copy::copy;
use super::memory::Scratch;
use super::reduce::{Sum, reduce_columns};
use super::tile::{Extent, Shared, Tile};
use super::{Kernels, team};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use fearless_simd::{Level, dispatch};

/// Multiply-adds that take as long as one element of the cheapest map.
pub(super) const PRODUCTS_PER_ELEMENT: usize = 16;

/// The most terms that are left to `gemm`, which may add them one by one.
const MAX_TERMS: usize = 4096;

/// A long inner axis is summed pairwise, so that the error does not grow with its length.
/// # Safety
/// That of [`Primitives::matmul`](crate::device::primitives::Primitives::matmul).
pub(super) unsafe fn run(cpu: &Kernels, a: &Array, b: &Array, out: &Array) -> Result<()> {
    let (rank, k) = (out.dims().len(), a.dims()[a.dims().len() - 1]);
    if k <= MAX_TERMS || !out.kind().is_float() {
        // SAFETY: the contract is this function's own.
        return unsafe { by_blocks(cpu, a, b, out) };
    }
    let second = out.uninit_like("matmul", out.backend())?;
    for (terms, sums) in [(0..k / 2, out), (k / 2..k, &second)] {
        let part = |x: &Array, axis| x.view(x.layout().sliced(axis, terms.start, terms.len(), 1));
        // SAFETY: the parts have the same terms, of which there are some, and `second` is a new array like `out`.
        unsafe { run(cpu, &part(a, rank - 1), &part(b, rank - 2), sums)? };
    }
    team::split(cpu.threads(), out.len(), 1, |range| {
        with_compute!(out.kind(), C => {
            let (sum, more) = (out.address().cast::<C>(), second.address().cast::<C>());
            // SAFETY: both arrays are dense and written, and no other task has this range.
            range.for_each(|i| unsafe { *sum.add(i) = Arith::add(*sum.add(i), *more.add(i)) });
        })
    });
    Ok(())
}

/// # Safety
/// That of [`run`].
unsafe fn by_blocks(cpu: &Kernels, a: &Array, b: &Array, out: &Array) -> Result<()> {
    let rank = out.dims().len();
    let (whole, k) = (Extent { rows: out.dims()[rank - 2], cols: out.dims()[rank - 1] }, a.dims()[rank - 1]);
    let batches = out.len() / whole.len();
    if batches == 1 && out.kind().is_float() && k >= 2 * MIN_TERMS && whole.len().saturating_mul(k) >= 8 * team::GRAIN {
        let (a, b) = (matrix(a, 0), matrix(b, 0));
        let (weights, rows) = if whole.rows == 1 { (a, b) } else { (b.transposed(), a.transposed()) };
        if whole.rows.min(whole.cols) == 1 && whole.len() <= MAX_WIDTH && rows.col == 1 {
            // SAFETY: these are a row of `k` and a matrix of `k` rows, as wide as `out` is long.
            return unsafe { sum_of_rows(cpu, weights, rows, k, out) };
        }
    }
    let block = block_extent(whole, k, batches);
    let (down, across) = (whole.rows.div_ceil(block.rows), whole.cols.div_ceil(block.cols));
    let cost = (block.len().saturating_mul(k) / PRODUCTS_PER_ELEMENT).max((block.rows + block.cols) * k).max(256);
    let blocks = batches * down * across;
    let tasks = team::task_count(blocks.saturating_mul(cost)).min(blocks);
    let b_tile = matrix(b, 0);
    let transposes =
        out.kind() == Kind::F32 && b_tile.row == 1 && b_tile.col != 1 && block.rows.min(block.cols).min(k) >= 16;
    let room = if transposes { (block.cols * k.min(SLAB) * size_of::<f32>()).next_multiple_of(64) } else { 0 };
    let scratch = transposes.then(|| Scratch::new(room * cpu.threads().min(tasks))).transpose()?;
    // SAFETY: each seat has its own room in the scratch.
    let rooms = unsafe { Shared::new(scratch.as_ref().map(Scratch::address)) };
    team::share(cpu.threads(), tasks, &|mine| {
        let room = rooms.get().map(|start| start.wrapping_add(room * mine.seat()));
        for index in mine.flat_map(|task| team::part(blocks, tasks, task)) {
            let (batch, row, col) =
                (index / (down * across), index / across % down * block.rows, index % across * block.cols);
            let extent = Extent { rows: block.rows.min(whole.rows - row), cols: block.cols.min(whole.cols - col) };
            let tiles =
                [matrix(a, batch).from(row, 0), matrix(b, batch).from(0, col), matrix(out, batch).from(row, col)];
            // SAFETY: the three tiles lie within their arrays, and no other task writes this block of `out`.
            unsafe {
                match (out.kind(), room) {
                    (Kind::F32, Some(room)) => transposed_block(cpu.level, tiles, extent, k, room),
                    (Kind::F32, None) => float_block::<f32>(tiles, extent, k, false),
                    (Kind::F64, _) => float_block::<f64>(tiles, extent, k, false),
                    (kind, _) => with_compute!(kind, C => integer_block::<C>(cpu.level, tiles, extent, k)),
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
/// # Safety
/// `weights` is a row of `k` and `rows` a matrix of `k` rows as long as `out`, which is dense and ours to write. All
/// have one type, `f32` or `f64`.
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
            unsafe { block(tiles, Extent::row(width), terms.len(), false) };
        }
    });
    // SAFETY: every row of the room is written, and `out` is one such row.
    with_compute!(kind, C => unsafe { reduce_columns::<C, Sum>(partials, Extent { rows: parts, cols: width }, out.address().cast()) });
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

/// The most rows of the right operand that are transposed at a time.
const SLAB: usize = 256;

/// For a right operand that runs down its columns, which `gemm` would transpose an element at a time.
/// # Safety
/// That of [`float_block`] for `f32`, and `room` has space for `k.min(SLAB)` rows of the extent.
unsafe fn transposed_block(level: Level, [a, b, out]: [Tile; 3], extent: Extent, k: usize, room: *mut u8) {
    let (slab, slabs) = (Tile::dense(room, Kind::F32, extent.cols), k.div_ceil(SLAB));
    for terms in (0..slabs).map(|index| team::part(k, slabs, index)) {
        // SAFETY: these terms lie within both operands, the room holds a slab, and the first slab writes `out`.
        unsafe {
            copy(level, b.from(terms.start, 0), slab, Extent { rows: terms.len(), cols: extent.cols });
            float_block::<f32>([a.from(0, terms.start), slab, out], extent, terms.len(), terms.start > 0);
        }
    }
}

/// `out = a b`, or `out += a b` if it `adds`.
/// # Safety
/// `a` is `rows` by `k`, `b` is `k` by `cols` and `out` is `rows` by `cols`, all of type `C`, which is `f32` or `f64`.
/// `out` is ours to write, lies apart from the others, and is already written if the call `adds`.
pub(super) unsafe fn float_block<C: Arith>(
    [a, b, out]: [Tile; 3],
    Extent { rows, cols }: Extent,
    k: usize,
    adds: bool,
) {
    // SAFETY: the tiles are `rows` by `k`, `k` by `cols` and `rows` by `cols`. Unless it adds, `gemm` never reads `out`.
    unsafe {
        #[rustfmt::skip]
        gemm::gemm::<C>(
            rows, cols, k,
            out.at(0, 0), out.col, out.row, adds,
            a.at(0, 0), a.col, a.row,
            b.at(0, 0), b.col, b.row,
            C::ONE, C::ONE, false, false, false, gemm::Parallelism::None,
        );
    }
}

/// # Safety
/// `a` is `rows` by `k`, `b` is `k` by `cols` and `out` is `rows` by `cols`, all of type `C`. `out` is ours to write,
/// lies apart from the others, and has a column stride of 1.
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
