//! Gaussian elimination with partial pivoting, for a system of a few rows.
use super::Element;

/// Replaces `b` with the `x` of `a x = b`. Both are row-major, with `size` rows. Returns whether both were finite, and
/// no step can have overflowed or underflowed. The op's own kernel takes the other systems.
#[inline(never)]
pub(super) fn in_place<C: Element>(a: &mut [C], b: &mut [C], size: usize, cols: usize) -> bool {
    if !a.iter().chain(&*b).fold(true, |all, x| all & x.is_finite()) {
        return false;
    }
    for k in 0..size {
        let magnitude = |row: usize| a[row * size + k].abs();
        let best = (k + 1..size).fold(k, |best, row| if magnitude(row) > magnitude(best) { row } else { best });
        if best != k {
            (k..size).for_each(|col| a.swap(k * size + col, best * size + col));
            (0..cols).for_each(|col| b.swap(k * cols + col, best * cols + col));
        }
        let pivot = a[k * size + k];
        let square = pivot.mul(pivot);
        if !(square.is_finite() && (C::ONE / square).is_finite()) {
            return false;
        }
        for row in k + 1..size {
            // A division, and no reciprocal, so that equal rows cancel exactly.
            let factor = a[row * size + k] / pivot;
            (k + 1..size).for_each(|col| a[row * size + col] = a[row * size + col].sub(factor.mul(a[k * size + col])));
            (0..cols).for_each(|col| b[row * cols + col] = b[row * cols + col].sub(factor.mul(b[k * cols + col])));
        }
    }
    for k in (0..size).rev() {
        for col in 0..cols {
            let known = (k + 1..size).map(|row| a[k * size + row].mul(b[row * cols + col]));
            b[k * cols + col] = known.fold(b[k * cols + col], C::sub) / a[k * size + k];
        }
    }
    b.iter().fold(true, |all, x| all & x.is_finite())
}
