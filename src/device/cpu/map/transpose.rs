//! Copies a tile whose columns are contiguous to one whose rows are.
use super::tile::{Extent, Tile};
use crate::device::cpu::simd::level::has_avx512;
use fearless_simd::Level;

/// # Safety
/// As for [`copy`](super::copy::copy), for elements as wide as `W`. The row stride of `from` and the column stride of
/// `to` are 1, and each side is 8 or more.
pub(super) unsafe fn transpose<W: Copy>(level: Level, from: Tile, to: Tile, Extent { rows, cols }: Extent) {
    // Bands of rows keep half-written lines in the cache. Whole lines need not stay, and long bands read faster.
    let in_lines = size_of::<W>() == 4 && cols >= 16 && has_avx512(level);
    let (width, band) = match () {
        _ if in_lines => (16, 256),
        _ if to.row.unsigned_abs() * size_of::<W>() > 256 => (8, 16),
        _ => (8, 64),
    };
    for (row, rows) in spans(rows, 8, band) {
        for (col, cols) in spans(cols, width, cols) {
            let (from, to, extent) = (from.from(row, col), to.from(row, col), Extent { rows, cols });
            // SAFETY: these blocks lie within the extent, and `in_lines` has checked the level.
            unsafe {
                match in_lines {
                    #[cfg(target_arch = "x86_64")]
                    true => x86::transpose_lines(from, to, extent),
                    _ => transpose_squares::<W>(level, from, to, extent),
                }
            }
        }
    }
}

/// The starts and lengths of runs of whole blocks that cover `len`. A last block may overlap the rest.
fn spans(len: usize, block: usize, longest: usize) -> impl Iterator<Item = (usize, usize)> {
    let whole = len & !(block - 1);
    (0..whole)
        .step_by(longest)
        .map(move |start| (start, longest.min(whole - start)))
        .chain((whole < len).then(|| (len - block, block)))
}

/// # Safety
/// As for [`transpose`], and both sides of `extent` are multiples of 8.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
unsafe fn transpose_squares<W: Copy>(level: Level, from: Tile, to: Tile, extent: Extent) {
    #[cfg(target_arch = "x86_64")]
    if size_of::<W>() == 4 && level.as_avx2().is_some() {
        // SAFETY: the level proves AVX2, and the elements are as wide as `f32`.
        return unsafe { x86::transpose_squares(from, to, extent) };
    }
    for c in (0..extent.cols).step_by(8) {
        for r in (0..extent.rows).step_by(8) {
            // SAFETY: the extent is whole squares, and a column of `from` and a row of `to` are contiguous.
            unsafe {
                let square: [[W; 8]; 8] = std::array::from_fn(|j| from.at::<W>(r, c + j).cast::<[W; 8]>().read());
                (0..8).for_each(|i| to.at::<W>(r + i, c).cast::<[W; 8]>().write(square.map(|column| column[i])));
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Extent, Tile};
    use std::arch::x86_64::*;

    /// # Safety
    /// As for [`transpose_squares`](super::transpose_squares) for elements of four bytes, on a processor with AVX2.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn transpose_squares(from: Tile, to: Tile, extent: Extent) {
        for c in (0..extent.cols).step_by(8) {
            for r in (0..extent.rows).step_by(4) {
                // SAFETY: four rows by eight columns lie within the extent, and no access here needs alignment.
                unsafe {
                    let [a, b, d, e] =
                        [0, 1, 2, 3].map(|j| _mm256_loadu2_m128(from.at(r, c + j + 4), from.at(r, c + j)));
                    let (low_ab, high_ab) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                    let (low_de, high_de) = (_mm256_unpacklo_ps(d, e), _mm256_unpackhi_ps(d, e));
                    _mm256_storeu_ps(to.at(r, c), _mm256_shuffle_ps::<0x44>(low_ab, low_de));
                    _mm256_storeu_ps(to.at(r + 1, c), _mm256_shuffle_ps::<0xee>(low_ab, low_de));
                    _mm256_storeu_ps(to.at(r + 2, c), _mm256_shuffle_ps::<0x44>(high_ab, high_de));
                    _mm256_storeu_ps(to.at(r + 3, c), _mm256_shuffle_ps::<0xee>(high_ab, high_de));
                }
            }
        }
    }

    /// Each store is a whole cache line.
    /// # Safety
    /// As for [`transpose_squares`], with a multiple of 16 columns, on a processor with AVX-512.
    #[target_feature(enable = "avx512f,avx512dq")]
    pub(super) unsafe fn transpose_lines(from: Tile, to: Tile, extent: Extent) {
        // Of two vectors, these take the even quarters in turn, or the odd ones.
        let quarters = [_mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15)];
        for c in (0..extent.cols).step_by(16) {
            for r in (0..extent.rows).step_by(8) {
                // SAFETY: eight rows by 16 columns lie within the extent, and no access here needs alignment.
                unsafe {
                    let column = |col: usize| _mm256_loadu_ps(from.at::<f32>(0, col).add(r));
                    let pair = |col| _mm512_insertf32x8::<1>(_mm512_castps256_ps512(column(col)), column(col + 8));
                    let four = |col| within_quarters([pair(col), pair(col + 1), pair(col + 2), pair(col + 3)]);
                    let (left, right) = (four(c), four(c + 4));
                    for row in 0..8 {
                        let line = _mm512_permutex2var_pd(left[row % 4], quarters[row / 4], right[row % 4]);
                        _mm512_storeu_ps(to.at::<f32>(r + row, 0).add(c), _mm512_castpd_ps(line));
                    }
                }
            }
        }
    }

    /// Transposes the square of four by four that each quarter of the vectors makes.
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn within_quarters([a, b, c, d]: [__m512; 4]) -> [__m512d; 4] {
        let low = |x, y| _mm512_castps_pd(_mm512_unpacklo_ps(x, y));
        let high = |x, y| _mm512_castps_pd(_mm512_unpackhi_ps(x, y));
        [
            _mm512_unpacklo_pd(low(a, b), low(c, d)),
            _mm512_unpackhi_pd(low(a, b), low(c, d)),
            _mm512_unpacklo_pd(high(a, b), high(c, d)),
            _mm512_unpackhi_pd(high(a, b), high(c, d)),
        ]
    }
}
