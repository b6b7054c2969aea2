//! Vector functions, each written once for `f32` and `f64` at any width. They are within 3.5 ULP (`normal_cdf`
//! and `erfc` within 8), and a lane's result never depends on its neighbours.
//!
//! Everything is `inline(always)`, so that it is compiled with the instructions of the loop that calls it.
mod divide;
mod exp;
mod ln;
mod tables;
mod trig;

pub(crate) use divide::{floor_div, rem};
pub(crate) use exp::{erf, erfc, exp, exp_of_gap, exp2, expm1, gelu, normal_cdf, sigmoid, tanh};
pub(crate) use ln::{ln, ln_1p, log2, log10};
#[cfg(target_arch = "x86_64")]
pub(super) use tables::NORMAL_PIECES;
pub(crate) use trig::{atan2, cos, hypot, sin};

use super::arith::Arith;
use fearless_simd::{Simd, SimdBase, SimdFloat, SimdFloatElement};

/// See `tools/fit_polynomials.py` for what each one approximates.
pub(crate) trait Tables: Sized + 'static {
    const LN_2_PARTS: &[Self];
    const HALF_PI_PARTS: &[Self];
    const EXP: &[Self];
    const LN: &[Self];
    const SIN: &[Self];
    const COS: &[Self];
    const ATAN: &[Self];
    const ERF_NEAR: &[Self];
    const ERF_FAR: &[Self];
    const NORMAL_TAIL: &[Self];
}

/// `f32` or `f64`.
pub(crate) trait Real: Arith + SimdFloatElement + Tables {
    /// The stored bits of the significand.
    const FRACTION_BITS: u32;
    const BIAS: u32;
    /// Returns the first value if `Self` is `f32`, and the second if it is `f64`.
    fn pick(for_f32: f64, for_f64: f64) -> f64;
    fn pow<S: Simd>(base: Self::Native<S>, exponent: Self::Native<S>) -> Self::Native<S>;
}

impl Real for f32 {
    const FRACTION_BITS: u32 = 23;
    const BIAS: u32 = 127;

    #[inline(always)]
    fn pick(for_f32: f64, _: f64) -> f64 {
        for_f32
    }

    #[inline(always)]
    fn pow<S: Simd>(base: S::f32s, exponent: S::f32s) -> S::f32s {
        ln::pow_f32::<S>(base, exponent)
    }
}

impl Real for f64 {
    const FRACTION_BITS: u32 = 52;
    const BIAS: u32 = 1023;

    #[inline(always)]
    fn pick(_: f64, for_f64: f64) -> f64 {
        for_f64
    }

    /// There is no wider type to take the logarithm in, so each lane goes to the platform's `pow`.
    #[inline(always)]
    fn pow<S: Simd>(mut base: S::f64s, exponent: S::f64s) -> S::f64s {
        (0..S::f64s::LEN).for_each(|lane| base[lane] = base[lane].powf(exponent[lane]));
        base
    }
}

/// A vector of [`Real`]s.
pub(crate) trait Vector<S: Simd>: SimdFloat<S, Element: Real> {
    /// `value` in every lane.
    #[inline(always)]
    fn of(self, value: f64) -> Self {
        Self::splat(self.token(), crate::dtype::cast::Cast::from_f64(value))
    }

    /// Horner's rule, highest power first.
    #[inline(always)]
    fn polynomial(self, coefficients: &[Self::Element]) -> Self {
        let mut sum = Self::splat(self.token(), coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.mul_add(self, Self::splat(self.token(), coefficient));
        }
        sum
    }

    /// [`polynomial`](Self::polynomial) by two terms at a time, so that half as many steps wait for one another.
    #[inline(always)]
    fn polynomial_by_pairs(self, coefficients: &[Self::Element]) -> Self {
        let (head, pairs) = coefficients.split_at(2 - coefficients.len() % 2);
        let (square, mut sum) = (self * self, self.polynomial(head));
        for pair in pairs.chunks_exact(2) {
            sum = sum.mul_add(square, self.polynomial(pair));
        }
        sum
    }

    /// `self - n * sum(parts)`. Each product but the last is exact.
    #[inline(always)]
    fn minus_multiple(mut self, n: Self, parts: &[Self::Element]) -> Self {
        for &part in parts {
            self = n.mul_add(Self::splat(self.token(), -part), self);
        }
        self
    }

    /// Adding this to a small number rounds it to a whole one, and leaves that in the low bits of the sum.
    #[inline(always)]
    fn rounder(self) -> Self {
        self.of((3u64 << (Self::Element::FRACTION_BITS - 1)) as f64)
    }

    /// `2^self`, for whole numbers whose power is normal.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        let biased = self + (self.rounder() + self.of(Self::Element::BIAS.into()));
        Self::from_bits(biased.to_bits() << Self::Element::FRACTION_BITS)
    }
}

impl<S: Simd, V: SimdFloat<S, Element: Real>> Vector<S> for V {}
