//! Matrix products.
use super::arith::{Arith, with_compute};
use super::tile::{Extent, Tile};
use super::{Kernels, team};
use crate::device::Array;
use crate::dtype::Kind;
use fearless_simd::{Level, dispatch};

/// Multiply-adds that take as long as one element of the cheapest map.
const PRODUCTS_PER_ELEMENT: usize = 16;

/// # Safety
/// That of [`Primitives::matmul`](crate::device::primitives::Primitives::matmul).
pub(super) unsafe fn run(cpu: &Kernels, a: &Array, b: &Array, out: &Array) {
    let rank = out.dims().len();
    let (whole, k) = (Extent { rows: out.dims()[rank - 2], cols: out.dims()[rank - 1] }, a.dims()[rank - 1]);
    let batches = out.len() / whole.len();
    let block = block_extent(whole, k, batches);
    let (down, across) = (whole.rows.div_ceil(block.rows), whole.cols.div_ceil(block.cols));
    let cost = (block.len().saturating_mul(k) / PRODUCTS_PER_ELEMENT).max((block.rows + block.cols) * k).max(256);
    team::split(cpu.threads, batches * down * across, cost, |blocks| {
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
        if *longer < 64 || work < 2 * team::GRAIN * blocks.saturating_pow(2) {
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
