//! Running sums and linear recurrences. Each step depends on the one before, so SIMD lanes hold independent sequences.
use super::map::copy::copy;
use super::map::tile::{Extent, LANES, Tile};
use super::simd::arith::{Arith, with_compute};
use super::simd::level::dispatch_floats;
use super::{Kernels, team};
use crate::device::Array;
use crate::device::primitives::Around;
use crate::error::Result;
use fearless_simd::Level;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

/// The columns, or the terms, that are worked on at a time.
const STRIP: usize = 256;

/// # Safety
/// As for [`Primitives::cumsum`](crate::device::primitives::Primitives::cumsum).
pub(super) unsafe fn cumsum(cpu: &Kernels, x: &Array, around: Around, out: &Array) -> Result<()> {
    let Around { outer, len, inner } = around;
    let tiles = |cols| [x, out].map(|array| Tile::dense(array.address(), x.kind(), cols));
    if inner == 1 {
        team::split(cpu.threads(), outer.div_ceil(LANES), len * outer.min(LANES) * 4, &|bands| {
            with_compute!(x.kind(), C => dispatch_floats!(C, cpu.level, _simd => for row in bands.map(|band| band * LANES) {
                let extent = Extent { rows: LANES.min(outer - row), cols: len };
                // SAFETY: these rows lie within both arrays, and no other task writes them.
                unsafe { along_rows::<C>(cpu.level, tiles(len).map(|tile| tile.from(row, 0)), extent) };
            }))
        });
        return Ok(());
    }
    let strips = inner.div_ceil(STRIP);
    team::split(cpu.threads(), outer * strips, len * (inner.min(STRIP) + 8), &|tasks| {
        with_compute!(x.kind(), C => dispatch_floats!(C, cpu.level, _simd => {
            let (mut sums, mut lost) = ([C::ZERO; STRIP], [C::ZERO; STRIP]);
            for (row, col) in tasks.map(|task| (task / strips * len, task % strips * STRIP)) {
                let (sums, lost) = (&mut sums[..STRIP.min(inner - col)], &mut lost[..STRIP.min(inner - col)]);
                sums.fill(C::ZERO);
                lost.fill(C::ZERO);
                let [x, out] = tiles(inner).map(|tile| tile.at::<C>(row, col));
                // SAFETY: this strip lies within both arrays, and no other task writes it.
                unsafe { down_columns(x, out, 0..len, inner, sums, lost) };
            }
        }))
    });
    Ok(())
}

/// # Safety
/// Both tiles have `extent`, of [`LANES`] contiguous rows at most, and type `C`. `out` is ours to write.
#[inline(always)]
unsafe fn along_rows<C: Arith>(level: Level, [x, out]: [Tile; 2], extent: Extent) {
    let mut scratch = MaybeUninit::<[[[C; LANES]; STRIP]; 2]>::uninit();
    let terms = Tile::dense(scratch.as_mut_ptr().cast(), C::KIND, LANES);
    let (results, mut sums, mut lost) = (terms.from(STRIP, 0), [C::ZERO; LANES], [C::ZERO; LANES]);
    // SAFETY: the caller upholds the contract, and each scratch buffer holds a strip of all the lanes.
    unsafe {
        if extent.rows.min(extent.cols) < 8 {
            return (0..extent.rows).for_each(
                #[inline(always)]
                |row| down_columns(x.at(row, 0), out.at(row, 0), 0..extent.cols, 1, &mut [C::ZERO], &mut [C::ZERO]),
            );
        }
        terms.from(0, extent.rows).zero(Extent { rows: STRIP.min(extent.cols), cols: LANES - extent.rows });
        for col in (0..extent.cols).step_by(STRIP) {
            let strip = Extent { cols: STRIP.min(extent.cols - col), ..extent };
            copy(level, x.from(0, col).transposed(), terms, strip.transposed());
            down_columns(terms.at(0, 0), results.at(0, 0), col..col + strip.cols, LANES, &mut sums, &mut lost);
            copy(level, results.transposed(), out.from(0, col), strip);
        }
    }
}

/// Continues the running `sums` over the rows at `positions`. `lost` holds their rounding errors.
/// # Safety
/// `x` and `out` have a row for each position, `stride` apart and as long as `sums`. `out` is ours to write.
#[inline(always)]
unsafe fn down_columns<C: Arith>(
    x: *const C,
    out: *mut C,
    positions: Range<usize>,
    stride: usize,
    sums: &mut [C],
    lost: &mut [C],
) {
    for (row, position) in positions.enumerate() {
        // SAFETY: the caller upholds the contract, and any bytes are a valid `MaybeUninit`.
        let (x, out) = unsafe {
            let out = out.add(row * stride).cast::<MaybeUninit<C>>();
            (slice::from_raw_parts(x.add(row * stride), sums.len()), slice::from_raw_parts_mut(out, sums.len()))
        };
        add_row(x, out, sums, lost);
        // Moving the error back keeps it small, or over millions of terms it would round in its turn.
        if position % 1024 == 1023 {
            for (sum, lost) in sums.iter_mut().zip(lost.iter_mut()) {
                let error = if lost.is_finite() { std::mem::replace(lost, C::ZERO) } else { C::ZERO };
                sum.add_exactly(lost, error);
            }
        }
    }
}

#[inline(always)]
fn add_row<C: Arith>(x: &[C], out: &mut [MaybeUninit<C>], sums: &mut [C], lost: &mut [C]) {
    for ((&x, out), (sum, lost)) in x.iter().zip(out).zip(sums.iter_mut().zip(lost)) {
        sum.add_exactly(lost, x);
        out.write(sum.restore(*lost));
    }
}

/// # Safety
/// As for [`Primitives::recurrence`](crate::device::primitives::Primitives::recurrence).
pub(super) unsafe fn recurrence(
    cpu: &Kernels,
    factors: &Array,
    terms: &Array,
    around: Around,
    out: &Array,
) -> Result<()> {
    let (Around { outer, len, inner }, strips) = (around, around.inner.div_ceil(STRIP));
    team::split(cpu.threads(), outer * strips, len * (inner.min(STRIP) + 8), &|tasks| {
        with_compute!(@ out.kind(), C, dispatch_floats!(C, cpu.level, _simd => for task in tasks {
            let (start, cols) = (task / strips * len * inner + task % strips * STRIP, STRIP.min(inner - task % strips * STRIP));
            let [factors, terms, out] = [factors, terms, out].map(|array| array.address().cast::<C>().wrapping_add(start));
            // SAFETY: this strip lies within all three, no other task writes it, and a row is written before it is
            // read.
            unsafe {
                out.copy_from_nonoverlapping(terms, cols);
                let next = |before: C, at: usize| before.mul(*factors.add(at)).add(*terms.add(at));
                if inner == 1 {
                    (1..len).fold(*out, |before, at| {
                        out.add(at).write(next(before, at));
                        *out.add(at)
                    });
                    continue;
                }
                for first in (1..len).map(|row| row * inner) {
                    (first..first + cols).for_each(|at| out.add(at).write(next(*out.add(at - inner), at)));
                }
            }
        }); I64 i64, F32 f32, F64 f64)
    });
    Ok(())
}
