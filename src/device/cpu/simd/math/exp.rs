//! `exp`, and the functions built on it.
use super::{Real, Tables, Vector};
use fearless_simd::{Select, Simd, SimdMask};
use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

/// `(n, m)` with `e^x = 2^n (1 + m)`.
#[inline(always)]
fn split<S: Simd, V: Vector<S>>(x: V) -> (V, V) {
    let n = x.mul_add(x.of(LOG2_E), x.rounder()) - x.rounder();
    (n, small_expm1(x.minus_multiple(n, V::Element::LN_2_PARTS)))
}

/// `e^r - 1`, for `|r|` up to `ln(2) / 2`.
#[inline(always)]
fn small_expm1<S: Simd, V: Vector<S>>(r: V) -> V {
    (r * r).mul_add(r.polynomial(V::Element::EXP), r)
}

/// Keeps NaN, which the processor's own `min` and `max` may not.
#[inline(always)]
fn clamp<S: Simd, V: Vector<S>>(x: V, low: f64, high: f64) -> V {
    let x = x.simd_lt(x.of(low)).select(x.of(low), x);
    x.simd_gt(x.of(high)).select(x.of(high), x)
}

#[inline(always)]
pub(crate) fn exp<S: Simd, V: Vector<S>>(x: V) -> V {
    if x.abs().simd_lt(x.of(V::Element::pick(86.0, 707.0))).all_true() {
        let (n, m) = split(x);
        return (m + x.of(1.0)) * n.power_of_two();
    }
    // Two factors reach the subnormals and infinity. Lanes that are sure to be 0 are set aside first, because a
    // product that underflows is slow, and masked logits would make many.
    let vanishes = x.simd_lt(x.of(V::Element::pick(-104.0, -746.0)));
    let (n, m) = split(clamp(vanishes.select(x.of(0.0), x), f64::NEG_INFINITY, V::Element::pick(89.0, 710.0)));
    let half = n.mul_add(x.of(0.5), x.rounder()) - x.rounder();
    vanishes.select(x.of(0.0), (m + x.of(1.0)) * half.power_of_two() * (n - half).power_of_two())
}

/// Exact at whole numbers.
#[inline(always)]
pub(crate) fn exp2<S: Simd, V: Vector<S>>(x: V) -> V {
    let x = clamp(x, V::Element::pick(-160.0, -1100.0), V::Element::pick(129.0, 1025.0));
    let (n, half) = ((x + x.rounder()) - x.rounder(), x.mul_add(x.of(0.5), x.rounder()) - x.rounder());
    (small_expm1((x - n) * x.of(LN_2)) + x.of(1.0)) * half.power_of_two() * (n - half).power_of_two()
}

/// `exp(x)` for `x <= 0`, as in a softmax, with no branch. A subnormal result is flushed to 0.
#[inline(always)]
pub(crate) fn exp_of_gap<S: Simd, V: Vector<S>>(x: V) -> V {
    let (n, m) = split(x);
    let power = n.power_of_two();
    x.simd_lt(x.of(V::Element::pick(-86.0, -707.0))).select(x.of(0.0), m.mul_add(power, power))
}

#[inline(always)]
pub(crate) fn expm1<S: Simd, V: Vector<S>>(x: V) -> V {
    let (n, m) = split(clamp(x, -40.0, V::Element::pick(89.0, 710.0)));
    // Halved, since 2^n may overflow where the result does not.
    let half = (n - x.of(1.0)).power_of_two();
    let y = m.mul_add(half, half - x.of(0.5)) * x.of(2.0);
    x.abs().simd_lt(x.of(1e-18)).select(x, y)
}

#[inline(always)]
pub(crate) fn tanh<S: Simd, V: Vector<S>>(x: V) -> V {
    let (n, m) = split(clamp(x.abs() * x.of(2.0), f64::NEG_INFINITY, 40.0));
    let scale = n.power_of_two();
    let grown = m.mul_add(scale, scale - x.of(1.0));
    (grown / (grown + x.of(2.0))).copysign(x)
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd, V: Vector<S>>(x: V) -> V {
    let small = exp(-x.abs());
    x.simd_lt(x.of(0.0)).select(small, x.of(1.0)) / (small + x.of(1.0))
}

#[inline(always)]
pub(crate) fn erf<S: Simd, V: Vector<S>>(x: V) -> V {
    let size = clamp(x.abs(), f64::NEG_INFINITY, V::Element::pick(4.0, 6.0));
    let near = size.mul_add((size * size).polynomial(V::Element::ERF_NEAR), size);
    let (n, m) = split((size - x.of(1.0)).polynomial(V::Element::ERF_FAR));
    let far = x.of(1.0) - (m + x.of(1.0)) * n.power_of_two();
    size.simd_ge(x.of(1.0)).select(far, near).copysign(x)
}

/// The standard normal distribution function, with its relative accuracy kept all the way down its lower tail.
#[inline(always)]
pub(crate) fn normal_cdf<S: Simd, V: Vector<S>>(x: V) -> V {
    // The result is 0 below the first bound, and 1 above the second.
    let size = clamp(x, V::Element::pick(-14.5, -38.7), 9.0).abs();
    let tail = normal_tail(size, size, 0.5, 1.0);
    x.simd_lt(x.of(0.0)).select(tail, x.of(1.0) - tail)
}

#[inline(always)]
pub(crate) fn erfc<S: Simd, V: Vector<S>>(x: V) -> V {
    let size = clamp(x, -6.5, V::Element::pick(10.25, 27.36)).abs();
    let tail = normal_tail(size * x.of(SQRT_2), size, 1.0, 2.0);
    x.simd_lt(x.of(0.0)).select(x.of(2.0) - tail, tail)
}

/// `times` the normal distribution's tail beyond `size`, where `size^2 / 2` is exactly `factor * x^2`.
#[inline(always)]
fn normal_tail<S: Simd, V: Vector<S>>(size: V, x: V, factor: f64, times: f64) -> V {
    // The power is raised by 64 and then lowered, since 2^n may be subnormal.
    let (scaled, rounder) = (x * x.of(-factor), x.rounder() + x.of(f64::from(V::Element::BIAS + 64)));
    let biased = (scaled * x).mul_add(x.of(LOG2_E), rounder);
    let (n, parts) = (biased - rounder, V::Element::LN_2_PARTS);
    // An error in x^2 would be as large in its exponential, so it is not rounded before it is reduced.
    let reduced = if const { has_fused_multiply_add::<S>() } {
        scaled.mul_add(x, n * -V::splat(x.token(), parts[0])).minus_multiple(n, &parts[1..])
    } else {
        // The square of the head is exact.
        let to_128ths = x.rounder() * x.of(1.0 / 128.0);
        let head = (x + to_128ths) - to_128ths;
        (head * head * x.of(-factor)).minus_multiple(n, parts) + (head - x) * (head + x) * x.of(factor)
    };
    let (m, power) = (small_expm1(reduced), V::from_bits(biased.to_bits() << V::Element::FRACTION_BITS));

    let inverse = x.of(1.0) / (size + x.of(4.0));
    let ratio = size.mul_add(inverse + inverse, x.of(-1.0)).polynomial_by_pairs(V::Element::NORMAL_TAIL) * inverse;
    ratio.mul_add(m, ratio) * power * (x.of(-64.0).power_of_two() * x.of(times))
}

/// Whether `mul_add` is sure to round once. It is from AVX2 on, and no other level has vectors as wide.
const fn has_fused_multiply_add<S: Simd>() -> bool {
    size_of::<S::u8s>() >= 32
}

/// Not `x (1 + erf(x / sqrt(2))) / 2`, which cancels for negative `x`.
#[inline(always)]
pub(crate) fn gelu<S: Simd, V: Vector<S>>(x: V) -> V {
    // `-inf` times 0 would be NaN.
    x.max(x.of(-40.0)) * normal_cdf(x)
}
