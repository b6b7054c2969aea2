//! Rust numbers beside tensors.
use super::{Number, bf16, f16};
use crate::sealed::Sealed;
use std::marker::PhantomData;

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
