//! Arithmetic on one element of a compute type. It is branch-free, so loops over it become vector code.
use crate::dtype::Dtype;

pub(crate) trait Arith: Dtype {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;

    fn add(self, rhs: Self) -> Self;
    fn sub(self, rhs: Self) -> Self;
    fn mul(self, rhs: Self) -> Self;
    fn neg(self) -> Self;
    fn abs(self) -> Self;
    fn is_nan(self) -> bool;
    fn is_finite(self) -> bool;
    /// The bitwise or.
    fn joined_bits(self, rhs: Self) -> Self;

    #[inline(always)]
    fn maximum(self, rhs: Self) -> Self {
        if (self > rhs) | self.is_nan() { self } else { rhs }
    }

    #[inline(always)]
    fn minimum(self, rhs: Self) -> Self {
        if (self < rhs) | self.is_nan() { self } else { rhs }
    }

    /// As [`maximum`](Self::maximum), but +0 is above -0, so that the order of a reduction does not show.
    #[inline(always)]
    fn larger(self, rhs: Self) -> Self {
        if Self::KIND.is_float() { self.neg().smaller(rhs.neg()).neg() } else { self.maximum(rhs) }
    }

    /// The counterpart of [`larger`](Self::larger).
    #[inline(always)]
    fn smaller(self, rhs: Self) -> Self {
        // The two differ only for zeros of both signs, whose bits join to -0, and beside NaN, which stays NaN.
        let (a, b) = (if self < rhs { self } else { rhs }, if rhs < self { rhs } else { self });
        a.joined_bits(b)
    }

    #[inline(always)]
    fn flag(holds: bool) -> Self {
        if holds { Self::ONE } else { Self::ZERO }
    }

    /// Adds `x` to `self`, and what that rounds away to `lost` (Knuth's two-sum). For integers that is always 0.
    #[inline(always)]
    fn add_exactly(&mut self, lost: &mut Self, x: Self) {
        let sum = self.add(x);
        let of_x = sum.sub(*self);
        *lost = lost.add(self.sub(sum.sub(of_x)).add(x.sub(of_x)));
        *self = sum;
    }

    /// Compensated (Kahan) summation. Unlike after [`add_exactly`](Self::add_exactly), `self` is the rounded total. So
    /// it needs no [`restore`](Self::restore), and `lost` stays too small to round in its turn.
    #[inline(always)]
    fn add_compensated(&mut self, lost: &mut Self, x: Self) {
        self.add_exactly(lost, x);
        let error = if lost.is_finite() { *lost } else { Self::ZERO };
        let sum = self.add(error);
        (*self, *lost) = (sum, error.sub(sum.sub(*self)));
    }

    /// Ends a run of [`add_exactly`](Self::add_exactly). After an overflow `lost` is NaN, and means nothing.
    #[inline(always)]
    fn restore(self, lost: Self) -> Self {
        if lost.is_finite() { self.add(lost) } else { self }
    }
}

macro_rules! arith {
    ($($e:ty)*: $lowest:ident $highest:ident, |$a:ident, $b:ident| [$add:expr, $sub:expr, $mul:expr, $neg:expr, $abs:expr, $nan:expr, $finite:expr, $or:expr]) => {$(
        impl Arith for $e {
            const ZERO: Self = 0 as $e;
            const ONE: Self = 1 as $e;
            const LOWEST: Self = <$e>::$lowest;
            const HIGHEST: Self = <$e>::$highest;
            #[inline(always)]
            fn add(self, $b: Self) -> Self { let $a = self; $add }
            #[inline(always)]
            fn sub(self, $b: Self) -> Self { let $a = self; $sub }
            #[inline(always)]
            fn mul(self, $b: Self) -> Self { let $a = self; $mul }
            #[inline(always)]
            fn neg(self) -> Self { let $a = self; $neg }
            #[inline(always)]
            fn abs(self) -> Self { let $a = self; $abs }
            #[inline(always)]
            fn is_nan(self) -> bool { ($nan)(self) }
            #[inline(always)]
            fn is_finite(self) -> bool { ($finite)(self) }
            #[inline(always)]
            fn joined_bits(self, $b: Self) -> Self { let $a = self; $or }
        }
    )*};
}
arith!(f32 f64: NEG_INFINITY INFINITY, |a, b| [
    a + b, a - b, a * b, -a, a.abs(), Self::is_nan, Self::is_finite, Self::from_bits(a.to_bits() | b.to_bits())
]);
arith!(u8 i32 i64: MIN MAX, |a, b| [
    a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a.wrapping_neg(), a.abs_diff(0) as Self, |_| false, |_| true,
    a | b
]);

/// Evaluates `$body` with `$C` naming the Rust type of the compute type `$kind`.
macro_rules! with_compute {
    ($kind:expr, $C:ident => $body:expr) => {
        $crate::device::cpu::simd::arith::with_compute!(@ $kind, $C, $body; U8 u8, I32 i32, I64 i64, F32 f32, F64 f64)
    };
    (@ $kind:expr, $C:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $kind {
            $($crate::dtype::Kind::$variant => {
                type $C = $type;
                $body
            })*
            other => unreachable!("{other} is not a compute type"),
        }
    };
}
pub(crate) use with_compute;

/// Evaluates `$body` with `$W` naming the unsigned integer as wide as `$kind`, for code that only moves elements.
macro_rules! with_width {
    ($kind:expr, $W:ident => $body:expr) => {
        $crate::device::cpu::simd::arith::with_width!(@ $kind, $W, $body; 1 u8, 2 u16, 4 u32, 8 u64)
    };
    (@ $kind:expr, $W:ident, $body:expr; $($size:literal $type:ty),*) => {
        match $kind.size() {
            $($size => {
                type $W = $type;
                $body
            })*
            other => unreachable!("no element has {other} bytes"),
        }
    };
}
pub(crate) use with_width;
