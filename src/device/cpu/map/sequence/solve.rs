//! Gaussian elimination with partial pivoting, for a system of a few rows.
use super::Element;
use crate::dtype::Kind;

/// Replaces `b` with the `x` of `a x = b`. Both are row-major, with `size` rows. Returns whether both were finite, and
/// no step can have overflowed or underflowed. The op's own kernel takes the other systems.
#[inline(never)]
pub(super) fn in_place<C: Element>(a: &mut [C], b: &mut [C], size: usize, cols: usize) -> bool {
    let least = C::from_f64(if C::KIND == Kind::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE });
    for k in 0..size {
        // Generated code has no branches, so it too swaps with each larger row in turn.
        for row in k + 1..size {
            if a[k * size + k].abs() < a[row * size + k].abs() {
                (k..size).for_each(|col| a.swap(k * size + col, row * size + col));
                (0..cols).for_each(|col| b.swap(k * cols + col, row * cols + col));
            }
        }
        let pivot = a[k * size + k];
        let square = pivot.mul(pivot);
        if !(square.is_finite() && least <= square) {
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
            let known = (k + 1..size).rev().map(|row| a[k * size + row].mul(b[row * cols + col]));
            b[k * cols + col] = known.fold(b[k * cols + col], C::sub) / a[k * size + k];
        }
    }
    // An element of `a` or `b` that was not finite has reached a pivot or a solution by now.
    b.iter().fold(true, |all, x| all & x.is_finite())
}
