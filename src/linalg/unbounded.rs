//! Numbers with the digits of `f64` and no limit on their exponent.
use std::ops::{Div, Mul, Sub};

/// `fraction * 2^exponent`, for a computation whose steps may leave the range of `f64`.
#[derive(Clone, Copy)]
pub(super) struct Unbounded {
    fraction: f64,
    exponent: i64,
}

impl Unbounded {
    const STEP: i32 = 256;

    fn new(fraction: f64, exponent: i64) -> Self {
        let (mut all, step) = (Self { fraction, exponent }, 2f64.powi(Self::STEP));
        while all.fraction.is_finite() && all.fraction.abs() > step {
            all = Self { fraction: all.fraction / step, exponent: all.exponent + i64::from(Self::STEP) };
        }
        while all.fraction != 0.0 && all.fraction.abs() < step.recip() {
            all = Self { fraction: all.fraction * step, exponent: all.exponent - i64::from(Self::STEP) };
        }
        all
    }

    /// -1, 0 or 1.
    pub(super) fn sign(self) -> f64 {
        if self.fraction == 0.0 { 0.0 } else { self.fraction.signum() }
    }

    pub(super) fn ln_of_size(self) -> f64 {
        self.fraction.abs().ln() + self.exponent as f64 * std::f64::consts::LN_2
    }
}

impl From<f64> for Unbounded {
    fn from(number: f64) -> Self {
        Self::new(number, 0)
    }
}

impl From<Unbounded> for f64 {
    fn from(Unbounded { fraction, exponent }: Unbounded) -> Self {
        // In two steps, since the whole power of two may be out of range where the value is not.
        let half = 2f64.powi((exponent / 2).clamp(-1000, 1000) as i32);
        fraction * half * half
    }
}

impl Mul for Unbounded {
    type Output = Self;
    fn mul(self, rhs: Self) -> Self {
        Self::new(self.fraction * rhs.fraction, self.exponent + rhs.exponent)
    }
}

impl Div for Unbounded {
    type Output = Self;
    fn div(self, rhs: Self) -> Self {
        Self::new(self.fraction / rhs.fraction, self.exponent - rhs.exponent)
    }
}

impl Sub for Unbounded {
    type Output = Self;
    fn sub(self, rhs: Self) -> Self {
        // The exponent of a zero means nothing.
        let exponents = [self, rhs].into_iter().filter(|x| x.fraction != 0.0).map(|x| x.exponent);
        let exponent = exponents.max().unwrap_or(0);
        let aligned = |x: Self| f64::from(Self { exponent: x.exponent - exponent, ..x });
        Self::new(aligned(self) - aligned(rhs), exponent)
    }
}
