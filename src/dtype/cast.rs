//! Converting one element: as Rust's `as` does, with a single rounding, and to `bool` as `!= 0`.
use super::{Kind, bf16, f16, with_kind};
use std::cmp::Ordering;

/// The exact value of a scalar of any type.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i64),
    Float(f64),
}

/// Floats are equal if their bits are, so that ops which differ in the sign of a zero are not taken for one.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            _ => false,
        }
    }
}

impl Number {
    /// The nearest element of type `kind`, or the nearer end of its range.
    pub(crate) fn nearest(self, kind: Kind) -> Self {
        with_kind!(kind, E => {
            let converted = E::from_number(self).to_number();
            // Only a conversion from a float saturates, and one from an integer wraps.
            if kind.is_float() || converted == self { converted } else { E::from_f64(f64::from_number(self)).to_number() }
        })
    }

    /// Compares the exact values. `None` if either is NaN.
    pub(crate) fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(&b),
            // Rounding keeps the order, and a float that ties with a rounded integer is whole.
            (Self::Int(a), Self::Float(b)) => Some((a as f64).partial_cmp(&b)?.then(i128::from(a).cmp(&(b as i128)))),
            (Self::Float(_), Self::Int(_)) => other.compare(self).map(Ordering::reverse),
        }
    }
}

/// A conversion goes through the one of `i64`, `f32` and `f64` that holds its source exactly.
pub trait Cast: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default {
    fn from_i64(value: i64) -> Self;
    fn from_f32(value: f32) -> Self;
    fn from_f64(value: f64) -> Self;
    fn cast<To: Cast>(self) -> To;
    fn to_number(self) -> Number;

    #[inline(always)]
    fn from_number(number: Number) -> Self {
        match number {
            Number::Int(value) => Self::from_i64(value),
            Number::Float(value) => Self::from_f64(value),
        }
    }
}

macro_rules! casts {
    ($($e:ty: $from:ident $number:ident, |$v:ident| [$i64:expr, $f32:expr, $f64:expr];)*) => {$(
        impl Cast for $e {
            #[inline(always)]
            fn from_i64($v: i64) -> Self { $i64 }
            #[inline(always)]
            fn from_f32($v: f32) -> Self { $f32 }
            #[inline(always)]
            fn from_f64($v: f64) -> Self { $f64 }
            #[inline(always)]
            fn cast<To: Cast>(self) -> To { To::$from(self.into()) }
            #[inline(always)]
            fn to_number(self) -> Number { Number::$number(self.into()) }
        }
    )*};
}
casts! {
    bool: from_i64 Int, |v| [v != 0, v != 0.0, v != 0.0];
    u8: from_i64 Int, |v| [v as u8, v as u8, v as u8];
    u16: from_i64 Int, |v| [v as u16, v as u16, v as u16];
    u32: from_i64 Int, |v| [v as u32, v as u32, v as u32];
    i8: from_i64 Int, |v| [v as i8, v as i8, v as i8];
    i16: from_i64 Int, |v| [v as i16, v as i16, v as i16];
    i32: from_i64 Int, |v| [v as i32, v as i32, v as i32];
    i64: from_i64 Int, |v| [v, v as i64, v as i64];
    f16: from_f32 Float, |v| [f16::from_f32(odd_i64(v)), f16::from_f32(v), f16::from_f32(odd_f64(v))];
    bf16: from_f32 Float, |v| [bf16::from_f32(odd_i64(v)), bf16::from_f32(v), bf16::from_f32(odd_f64(v))];
    f32: from_f32 Float, |v| [v as f32, v, v as f32];
    f64: from_f64 Float, |v| [v as f64, v.into(), v];
}

/// Rounds to odd: towards zero, with the last bit set if anything was lost. Unlike rounding to nearest, this cannot
/// make a tie that the second rounding, to a half type, would then break the wrong way.
#[inline(always)]
fn to_odd(nearest: f32, inexact: bool, overshot: bool) -> f32 {
    f32::from_bits((nearest.to_bits() - u32::from(overshot)) | u32::from(inexact))
}

#[inline(always)]
fn odd_f64(value: f64) -> f32 {
    let nearest = value as f32;
    let back = f64::from(nearest);
    to_odd(nearest, back != value, back.abs() > value.abs())
}

#[inline(always)]
fn odd_i64(value: i64) -> f32 {
    let nearest = value as f32;
    let back = nearest.abs() as u64;
    to_odd(nearest, back != value.unsigned_abs(), back > value.unsigned_abs())
}
