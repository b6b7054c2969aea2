//! NumPy's broadcasting rules, in types.
use super::{AxisNames, Const, Dim, DynShape, One, Rank0, Shape};
use crate::sealed::Sealed;

/// Two dimensions that broadcast.
#[diagnostic::on_unimplemented(
    message = "cannot broadcast the size `{Self}` with the size `{R}`",
    label = "these two meet, counted from the last axis",
    note = "a kept `One<X>` stretches to no name but `X`; reduce without keeping the axis, or add one with `unsqueeze`"
)]
pub trait BroadcastDim<R>: Sealed {
    /// The dimension of the result.
    type Output: Dim;
}

macro_rules! pairs {
    ($([$($generics:tt)*] $lhs:ty, $rhs:ty => $out:ty $(where $stretched:ty)?;)*) => {$(
        impl<$($generics)*> BroadcastDim<$rhs> for $lhs $(where $stretched: NotOne)? {
            type Output = $out;
        }
    )*};
}
pairs! {
    [const N: usize] Const<N>, Const<N> => Const<N>;
    [const N: usize] Const<N>, Const<1> => Const<N> where Const<N>;
    [const N: usize] Const<1>, Const<N> => Const<N> where Const<N>;
    [const N: usize, X] Const<N>, One<X> => Const<N>;
    // `usize`, not `Const<N>`: N may be 1, and then the run-time size wins.
    [const N: usize] Const<N>, usize => usize;
    [R: Dim] usize, R => usize;
}

/// The sizes that `Const<1>` stretches to. Stable Rust cannot say `N != 1`, so they are listed.
#[diagnostic::on_unimplemented(
    message = "`Const<1>` cannot stretch to `{Self}`, which is generic or an uncommon size",
    label = "use `One`, which stretches to any size: `with_shape::<(Const<M>, One)>()`, for example"
)]
pub trait NotOne: Sealed {}

shapewise_derive::size_table!(NotOne for 0..=0, 2..=1024, 1024..=65536 step 256);

/// Two shapes that broadcast.
#[diagnostic::on_unimplemented(
    message = "cannot broadcast shape `{Self}` with shape `{R}`",
    label = "counted from the last axis, each pair of sizes must be equal, or one of them 1",
    note = "`Const<1>` stretches to no name, and a kept `One<X>` to no name but `X`; the `One` of `unsqueeze` stretches to any"
)]
pub trait Broadcast<R>: Sealed + AxisNames {
    /// The shape of the result.
    type Output: Shape;
}

/// The shape that `L` and `R` broadcast to.
pub type Broadcasted<L, R> = <L as Broadcast<R>>::Output;

impl<R: Shape> Broadcast<R> for Rank0 {
    type Output = R;
}

impl<R: Shape> Broadcast<R> for DynShape {
    type Output = Self;
}

/// Pairs a rank with itself and with each lower one: `[axes of the longer shape alone] axes that meet`.
macro_rules! broadcasts {
    ([$($p:ident)*]) => {
        impl<$($p: Dim),+> Broadcast<Rank0> for ($($p,)+) { type Output = Self; }
        impl<$($p: Dim),+> Broadcast<DynShape> for ($($p,)+) { type Output = DynShape; }
    };
    ([$($p:ident)*] $a0:ident $b0:ident $($a:ident $b:ident)*) => {
        broadcasts!(@impl [$($p)*] [$($p)*] [] $a0 $b0 $($a $b)*);
        broadcasts!(@mirror [$($p)*] $a0 $b0 $($a $b)*);
        broadcasts!([$($p)* $a0] $($a $b)*);
    };
    (@mirror [] $($pairs:ident)*) => {};
    (@mirror [$($p:ident)+] $($pairs:ident)*) => { broadcasts!(@impl [$($p)+] [] [$($p)+] $($pairs)*); };
    (@impl [$($p:ident)*] [$($l:ident)*] [$($r:ident)*] $($a:ident $b:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($p: Dim,)* $($a: Dim + BroadcastDim<$b>, $b,)*> Broadcast<($($r,)* $($b,)*)> for ($($l,)* $($a,)*) {
            type Output = ($($p,)* $(<$a as BroadcastDim<$b>>::Output,)*);
        }
    };
}
broadcasts!([] A0 B0);
broadcasts!([] A0 B0 A1 B1);
broadcasts!([] A0 B0 A1 B1 A2 B2);
broadcasts!([] A0 B0 A1 B1 A2 B2 A3 B3);
broadcasts!([] A0 B0 A1 B1 A2 B2 A3 B3 A4 B4);
broadcasts!([] A0 B0 A1 B1 A2 B2 A3 B3 A4 B4 A5 B5);
