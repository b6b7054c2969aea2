//! `&`, `|`, `^` and `!` on the bits of integers, in two's complement.
use super::zip::{Zip, Zipped};
use crate::autodiff::{Arg, Elementwise};
use crate::device::Device;
use crate::dtype::{Dtype, Integer, Number};
use crate::kernel::{Prim, expr};
use crate::shape::Shape;
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::ops::{BitAnd, BitOr, BitXor, Not};

macro_rules! bitwise {
    ($($Op:ident $op:ident $sign:tt, $name:ident | $try:ident => $gives:literal;)*) => {$(
        impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
            twins! {
                #[doc = concat!("`self ", stringify!($sign), " rhs`, on the bits of integers.")]
                #[doc = example!(concat!("assert_eq!((dev.tensor([6i32, -1]) ", stringify!($sign), " 3).array(), ", $gives, ");"))]
                fn $name | $try[R](&self, mut rhs: R) -> Zipped<Self, R, D> where [Self: Zip<R, Elem: Integer>] {
                    let formula = Elementwise::new(stringify!($name), expr!(|a, b| a.binary(Prim::$Op, b)), <Self as Zip<R>>::Elem::KIND);
                    Self::operand(stringify!($name), self, &mut rhs).and_then(|rhs| formula.run(&mut [Arg::Shared(&self.value), rhs]))
                }
            }
        }
        bitwise!(@operator $Op $op $name Tensor<S, E, D>);
        bitwise!(@operator $Op $op $name &Tensor<S, E, D>);
    )*};
    (@operator $Op:ident $op:ident $name:ident $lhs:ty) => {
        impl<S: Shape, E: Integer, D: Device, R> $Op<R> for $lhs where Tensor<S, E, D>: Zip<R, Elem: Integer> {
            type Output = Zipped<Tensor<S, E, D>, R, D>;
            #[track_caller]
            fn $op(self, rhs: R) -> Self::Output {
                self.$name(rhs)
            }
        }
    };
}
bitwise! {
    BitAnd bitand &, bit_and | try_bit_and => "[2, 3]";
    BitOr bitor |, bit_or | try_bit_or => "[7, -1]";
    BitXor bitxor ^, bit_xor | try_bit_xor => "[5, -4]";
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// `!self`, on the bits of integers.
        #[doc = example!("assert_eq!((!dev.tensor([0u8, 254])).array(), [255, 1]);")]
        fn bit_not | try_bit_not(&self) -> Self where [E: Integer] {
            Elementwise::new("bit_not", expr!(|x, ones| x.binary(Prim::BitXor, ones)), E::KIND)
                .run(&mut [Arg::Shared(&self.value), Arg::Number(Number::Int(-1))])
        }
    }
}

impl<S: Shape, E: Integer, D: Device> Not for &Tensor<S, E, D> {
    type Output = Tensor<S, E, D>;
    #[track_caller]
    fn not(self) -> Self::Output {
        self.bit_not()
    }
}

impl<S: Shape, E: Integer, D: Device> Not for Tensor<S, E, D> {
    type Output = Self;
    #[track_caller]
    fn not(self) -> Self {
        self.bit_not()
    }
}
