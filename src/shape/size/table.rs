//! The table that takes a `Const<N>` to a `typenum` number and back. Stable Rust cannot compute with const
//! generics, but it can look them up.
//!
//! The way back is a tree that has an answer for every number: a `Const` in the table, and `usize` outside it. The way
//! there needs one impl for each `N`, and can have no fallback, which would overlap them all. The compiler compares
//! every two of these impls, so their cost is quadratic, and that is what limits the table.
use crate::shape::{Const, Dim};
use shapewise_derive::size_table;
use std::marker::PhantomData;
use std::ops::Shr;
use typenum::{B0, B1, Min, Minimum, Shright, U10, U256, UInt, UTerm};

// The last range is the bins of long real Fourier transforms.
size_table!(InTable for 0..=2048, 2048..=8192 step 8, 8192..=65536 step 32, 65536..=261120 step 1024, 2049..=65537 step 2048);

/// A constant that arithmetic can read.
pub trait InTable {
    /// Its quotient and remainder by 1024, as `typenum` numbers.
    type Digits;
}

/// Any `typenum` number. It never fails, so no message shows a `typenum` type.
pub trait ToSize {
    /// The `Const` of this number if the table has it, and else `usize`.
    type Size: Dim;
}

/// Page 256 is empty, and stands for every page past the end of the table.
type PageOf<N> = Minimum<Shright<N, U10>, U256>;

impl<N: Shr<U10, Output: Min<U256, Output: Page<Tree: Find<N>>>>> ToSize for N {
    type Size = <<PageOf<N> as Page>::Tree as Find<N>>::Size;
}

/// The index of a range of 1024 numbers.
pub trait Page {
    /// Its sizes, as [`Fork`]s that branch on each of the ten low bits. A subtree with no size in the table is `usize`.
    type Tree;
}

pub struct Fork<Even, Odd>(PhantomData<(Even, Odd)>);

/// Walks down a tree by the bits of `N`, the lowest first.
pub trait Find<N> {
    type Size: Dim;
}

macro_rules! find {
    ($([$($generics:tt)*] $number:ty, in $tree:ty => $size:ty;)*) => {$(
        impl<$($generics)*> Find<$number> for $tree {
            type Size = $size;
        }
    )*};
}
find! {
    [N] N, in usize => usize;
    [N, const SIZE: usize] N, in Const<SIZE> => Self;
    [Even: Find<UTerm>, Odd] UTerm, in Fork<Even, Odd> => Even::Size;
    [Even: Find<Rest>, Odd, Rest] UInt<Rest, B0>, in Fork<Even, Odd> => Even::Size;
    [Even, Odd: Find<Rest>, Rest] UInt<Rest, B1>, in Fork<Even, Odd> => Odd::Size;
}
