//! Sine and cosine.
use super::{Real, Tables, Vector};
use crate::dtype::cast::Cast;
use fearless_simd::{Select, Simd, SimdBase, SimdMask};
use std::f64::consts::FRAC_2_PI;

#[inline(always)]
pub(in crate::device::cpu) fn sin<S: Simd, V: Vector<S>>(x: V) -> V {
    x.simd_eq(x.of(0.0)).select(x, shifted_sine(x, 0.0, f64::sin))
}

#[inline(always)]
pub(in crate::device::cpu) fn cos<S: Simd, V: Vector<S>>(x: V) -> V {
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
