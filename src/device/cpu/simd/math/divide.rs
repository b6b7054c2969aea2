//! Division that rounds down, and its remainder, as in Python.
use super::{Real, Vector};
use crate::dtype::cast::Cast;
use fearless_simd::{Select, Simd, SimdMask};

/// C's `fmod`, which is exact and has the sign of `a`.
#[inline(always)]
fn truncated_rem<S: Simd, V: Vector<S>>(a: V, b: V) -> V {
    let (size, step) = (a.abs(), b.abs());
    // The quotient may have been rounded up to a whole number, and is then one too large.
    let count = (size / step).floor();
    let rest = (-count).mul_add_precise(step, size);
    let mut rest = rest.simd_lt(a.of(0.0)).select(rest + step, rest);
    let is_exact = count.simd_lt(a.of(V::Element::pick(4e6, 2e15))) & step.simd_lt(a.of(f64::INFINITY));
    if !is_exact.all_true() {
        for lane in (0..V::LEN).filter(|&lane| !is_exact.test(lane)) {
            rest[lane] = Cast::from_f64(size[lane].cast::<f64>() % step[lane].cast::<f64>());
        }
    }
    rest.copysign(a)
}

/// Where the floor of a quotient lies below its truncation.
#[inline(always)]
fn floor_is_lower<S: Simd, V: Vector<S>>(rest: V, b: V) -> V::Mask {
    let zero = b.of(0.0);
    (rest.simd_lt(zero) & b.simd_gt(zero)) | (rest.simd_gt(zero) & b.simd_lt(zero))
}

#[inline(always)]
pub(crate) fn rem<S: Simd, V: Vector<S>>(a: V, b: V) -> V {
    let rest = truncated_rem(a, b);
    floor_is_lower(rest, b).select(rest + b, rest).copysign(b)
}

#[inline(always)]
pub(crate) fn floor_div<S: Simd, V: Vector<S>>(a: V, b: V) -> V {
    let (rest, zero, one) = (truncated_rem(a, b), a.of(0.0), a.of(1.0));
    // It is a whole number but for rounding.
    let nearly = (a - rest) / b - floor_is_lower(rest, b).select(one, zero);
    let whole = nearly.floor() + (nearly - nearly.floor()).simd_gt(a.of(0.5)).select(one, zero);
    b.simd_eq(zero).select(a / b, whole.copysign(a / b))
}
