//! The table that takes a `Const<N>` to a `typenum` number and back. Stable Rust cannot compute with const
//! generics, but it can look them up.
//!
//! An entry is three digits of base 64. The compiler compares every two impls of a trait that have the same `Self`
//! type, so the way back is spread over the middle digit. That cannot be done for the way there, whose cost is what
//! limits the table.
use super::formula::when_not_computable;
use crate::shape::{Const, Dim};
use shapewise_derive::size_table;
use std::ops::{Add, BitAnd, Shl, Shr};
use typenum::{And, Min, Minimum, Shleft, Shright, Sum, U6, U12, U63, U64};

// The last run is the bins of long real transforms.
size_table!(InTable for 0..=2048, 2048..=8192 step 8, 8192..=65536 step 32, 65536..=261120 step 1024, 2049..=65537 step 2048);

when_not_computable! {
    "cannot compute with the size `{Self}`",
    "generic code states each size that it computes, as in `where W: DividedBy<H>`",
    /// A size that arithmetic can read.
    pub trait InTable {
        /// They [`Join`], but a bound here would be checked for each of thousands of entries.
        type Digits;
    }
}

when_not_computable! {
    "cannot compute a size here: the result is outside the table of sizes",
    "the forms that give `usize`, such as `flatten()`, take any size",
    /// The middle digit of a size in the table.
    pub trait Entry<High, Low> {
        type Size: Dim;
    }
}

pub trait Digit {
    type Number;
}

pub trait ToDigit {
    type Digit;
}

macro_rules! digit {
    ($digit:ident, $number:ident) => {
        pub struct $digit;

        impl Digit for $digit {
            type Number = typenum::$number;
        }

        impl ToDigit for typenum::$number {
            type Digit = $digit;
        }
    };
}
// `D64` is the high digit of every number that three digits cannot hold.
size_table!(Digit for 0..=64);

/// Three digits, and the number that they spell.
pub trait Join {
    type Number;
}

impl<High: Digit, Middle: Digit, Low: Digit> Join for (High, Middle, Low)
where
    High::Number: Shl<U12, Output: Add<Shleft<Middle::Number, U6>, Output: Add<Low::Number>>>,
    Middle::Number: Shl<U6>,
{
    type Number = Sum<Sum<Shleft<High::Number, U12>, Shleft<Middle::Number, U6>>, Low::Number>;
}

/// Any number, as three digits. It never fails, so no message shows a `typenum` type.
pub trait Split {
    type High;
    type Middle;
    type Low;
}

impl<N> Split for N
where
    N: Shr<U12, Output: Min<U64, Output: ToDigit>>,
    N: Shr<U6, Output: BitAnd<U63, Output: ToDigit>>,
    N: BitAnd<U63, Output: ToDigit>,
{
    type High = <Minimum<Shright<N, U12>, U64> as ToDigit>::Digit;
    type Middle = <And<Shright<N, U6>, U63> as ToDigit>::Digit;
    type Low = <And<N, U63> as ToDigit>::Digit;
}
