//! Sine and cosine, and from a point back to its angle and radius.
use super::{Real, Tables, Vector};
use crate::dtype::cast::Cast;
use fearless_simd::{Select, Simd, SimdBase, SimdMask};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

#[inline(always)]
pub(crate) fn sin<S: Simd, V: Vector<S>>(x: V) -> V {
    x.simd_eq(x.of(0.0)).select(x, shifted_sine(x, 0.0, f64::sin))
}

#[inline(always)]
pub(crate) fn cos<S: Simd, V: Vector<S>>(x: V) -> V {
    shifted_sine(x, 1.0, f64::cos)
}

/// `sin(x + quarters * pi / 2)`, which `exact` also computes.
#[inline(always)]
fn shifted_sine<S: Simd, V: Vector<S>>(x: V, quarters: f64, exact: fn(f64) -> f64) -> V {
    let rounded = x.mul_add(x.of(FRAC_2_PI), x.rounder());
    let r = x.minus_multiple(rounded - x.rounder(), V::Element::HALF_PI_PARTS);
    let z = r * r;
    let sine = (r * z).mul_add(z.polynomial(V::Element::SIN), r);
    let cosine = z.mul_add(z.polynomial(V::Element::COS), x.of(1.0));

    // Bit 0 of the quadrant swaps the two, and bit 1 flips the sign.
    let (quadrant, sign) = ((rounded + x.of(quarters)).to_bits(), x.of(-0.0).to_bits());
    let top = 8 * size_of::<V::Element>() as u32 - 1;
    let y = (quadrant << top).simd_eq(sign).select(cosine, sine);
    let mut y = V::from_bits(y.to_bits() ^ ((quadrant << (top - 1)) & sign));

    // Past this, multiples of the parts of pi / 2 are no longer exact.
    let far = x.abs().simd_gt(x.of(V::Element::pick(12e3, 16e5)));
    if far.any_true() {
        for lane in (0..V::LEN).filter(|&lane| far.test(lane)) {
            y[lane] = Cast::from_f64(exact(x[lane].cast()));
        }
    }
    y
}

/// With the special values of C.
#[inline(always)]
pub(crate) fn atan2<S: Simd, V: Vector<S>>(y: V, x: V) -> V {
    let (zero, one, is_steep) = (x.of(0.0), x.of(1.0), y.abs().simd_gt(x.abs()));
    let (short, long) = (is_steep.select(x, y).abs(), is_steep.select(y, x).abs());
    let slope = short.simd_eq(long).select(long.simd_eq(zero).select(zero, one), short / long);
    // Past an eighth of pi, the angle is measured from the diagonal.
    let is_far = slope.simd_gt(x.of(SQRT_2 - 1.0));
    let t = is_far.select((slope - one) / (slope + one), slope);
    let angle = (t * t * t).mul_add((t * t).polynomial(V::Element::ATAN), t) + is_far.select(x.of(FRAC_PI_4), zero);
    let angle = is_steep.select(x.of(FRAC_PI_2) - angle, angle);
    one.copysign(x).simd_lt(zero).select(x.of(PI) - angle, angle).copysign(y)
}

/// Sides whose squares could leave the range are first scaled by a power of two.
#[inline(always)]
pub(crate) fn hypot<S: Simd, V: Vector<S>>(x: V, y: V) -> V {
    let (x, y, infinity) = (x.abs(), y.abs(), x.of(f64::INFINITY));
    let (limit, shift) = (x.of(V::Element::pick(40.0, 400.0)), x.of(V::Element::pick(90.0, 700.0)));
    let is_large = x.max(y).simd_gt(limit.power_of_two());
    let shift = is_large.select(-shift, x.max(y).simd_lt((-limit).power_of_two()).select(shift, x.of(0.0)));
    let (a, b) = (x * shift.power_of_two(), y * shift.power_of_two());
    (x.simd_eq(infinity) | y.simd_eq(infinity)).select(infinity, a.mul_add(a, b * b).sqrt() * (-shift).power_of_two())
}
