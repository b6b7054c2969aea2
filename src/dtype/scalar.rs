//! Rust numbers beside tensors.
use super::cast::Cast;
use super::{Kind, bf16, f16, with_kind};
use crate::sealed::Sealed;
use std::cmp::Ordering;
use std::marker::PhantomData;

/// A scalar whose type is forgotten and whose value is exact.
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

/// A Rust number that can stand beside a tensor.
pub trait Scalar: Sealed + Copy {
    #[doc(hidden)]
    fn number(self) -> Number;
}

/// The element type of a scalar operand. It never widens a tensor.
pub struct Weak<X>(PhantomData<X>);

macro_rules! scalars {
    ($($x:ty)*, $value:ident => $number:expr) => {$(
        impl Sealed for $x {}
        impl Scalar for $x {
            #[inline]
            #[allow(clippy::useless_conversion, reason = "one text serves every type")]
            fn number(self) -> Number {
                let $value = self;
                $number
            }
        }
    )*};
}
scalars!(u8 u16 u32 i8 i16 i32 i64, value => Number::Int(value.into()));
scalars!(u64 usize isize, value => i64::try_from(value).map_or(Number::Float(value as f64), Number::Int));
scalars!(f16 bf16 f32 f64, value => Number::Float(value.into()));
