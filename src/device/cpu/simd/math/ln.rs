//! `ln`, and the functions built on it.
use super::{Real, Tables, Vector, exp};
use fearless_simd::{Select, Simd, SimdBase, SimdFloat, SimdMask, SimdNarrow, SimdWiden};
use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, LOG10_E};

#[derive(Clone, Copy)]
enum Base {
    E,
    Two,
    Ten,
}

/// The logarithm of `x / 2^shift`, for positive normal `x`.
#[inline(always)]
fn log_of_normal<S: Simd, V: Vector<S>>(x: V, shift: V, base: Base) -> V {
    // x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    let (one, bits) = (x.of(1.0), V::Element::FRACTION_BITS);
    let biased = (x.to_bits() + (one.to_bits() - x.of(FRAC_1_SQRT_2).to_bits())) >> bits;
    let f = V::from_bits(x.to_bits() + one.to_bits() - (biased << bits)) - one;
    let n = V::from_bits(biased | x.rounder().to_bits()) - (x.rounder() + x.of(V::Element::BIAS.into())) - shift;
    // ln(1 + f) = 2 atanh(s), and 2 s = f - s f. Written so, the leading term is exact.
    let s = f / (f + x.of(2.0));
    let z = s * s;
    let correction = s * z.mul_add(z.polynomial(V::Element::LN), -f);
    let [high, low] = [0, 1].map(|part| V::Element::LN_2_PARTS[part]);
    // The first part of the logarithm of 2 is short, so its multiples are exact, and so are the powers of the base.
    match base {
        Base::E => n * high + (f + (n * low + correction)),
        Base::Two => (f + correction).mul_add(x.of(LOG2_E), n),
        Base::Ten => n * x.of(0.301025390625) + (f + correction).mul_add(x.of(LOG10_E), n * x.of(4.605038981195214e-6)),
    }
}

#[inline(always)]
pub(crate) fn ln<S: Simd, V: Vector<S>>(x: V) -> V {
    log(x, Base::E)
}

#[inline(always)]
pub(crate) fn log2<S: Simd, V: Vector<S>>(x: V) -> V {
    log(x, Base::Two)
}

#[inline(always)]
pub(crate) fn log10<S: Simd, V: Vector<S>>(x: V) -> V {
    log(x, Base::Ten)
}

#[inline(always)]
fn log<S: Simd, V: Vector<S>>(x: V, base: Base) -> V {
    let (zero, infinity) = (x.of(0.0), x.of(f64::INFINITY));
    let normal = x.simd_ge(x.of(V::Element::pick(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)));
    if (normal & x.simd_lt(infinity)).all_true() {
        return log_of_normal(x, zero, base);
    }
    let shift = normal.select(zero, x.of(60.0));
    let y = log_of_normal(x * shift.power_of_two(), shift, base);
    let y = x.simd_lt(infinity).select(y, x);
    x.simd_le(zero).select(x.simd_eq(zero).select(-infinity, x.of(f64::NAN)), y)
}

#[inline(always)]
pub(crate) fn ln_1p<S: Simd, V: Vector<S>>(x: V) -> V {
    let (one, sum) = (x.of(1.0), x + x.of(1.0));
    // What the sum rounded away, times the slope of the logarithm. At the ends of the range it is 0 / 0 or NaN.
    let correction = (x - (sum - one)) / sum;
    let y = ln(sum) + correction.simd_eq(correction).select(correction, x.of(0.0));
    sum.simd_eq(one).select(x, y)
}

/// In `f64`, whose spare digits absorb the error that the exponent magnifies. Special values are those of C.
#[inline(always)]
pub(super) fn pow_f32<S: Simd>(base: S::f32s, exponent: S::f32s) -> S::f32s {
    let ((size_low, size_high), (low, high)) = (base.abs().widen(), exponent.widen());
    let size: S::f32s = exp(low * ln(size_low)).narrow(exp(high * ln(size_high)));
    let (one, infinity) = (base.of(1.0), base.of(f64::INFINITY));
    let whole = exponent.floor().simd_eq(exponent);
    let odd = whole & !((exponent * 0.5).floor() * 2.0).simd_eq(exponent);
    let y = odd.select(size.copysign(base), size);
    let y = (base.simd_lt(base.of(0.0)) & base.simd_gt(-infinity) & !whole).select(base.of(f64::NAN), y);
    let is_one =
        exponent.simd_eq(base.of(0.0)) | base.simd_eq(one) | (base.simd_eq(-one) & exponent.abs().simd_eq(infinity));
    is_one.select(one, y)
}
