//! `+ - * /`, negation and powers on blocks and maps, in each of their forms.
use super::rule::Rule;
use super::{TensorBlock, TensorMap};
use crate::device::Device;
use crate::dtype::{Dtype, Float, Number, Promote, Promoted, Scalar};
use crate::error::{Result, or_panic};
use crate::kernel::{AddOp, BinaryOp, DivOp, MulOp, PowOp, SubOp};
use crate::ops::{TryAdd, TryDiv, TryMul, TrySub};
use crate::sealed::Sealed;
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::twins;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

macro_rules! rules {
    ($($RULE:ident $Op:ident),*) => { $(static $RULE: Rule = Rule::new($Op::NAME, |a, b| $Op.formula(a, b));)* };
}
rules!(ADD AddOp, SUB SubOp, MUL MulOp, DIV DivOp, POW PowOp);

/// What can stand to the right of `Lhs`, a block or a map, in `+ - * /`: another of its kind, or a number.
///
/// Two maps pair their blocks by key, and two blocks must have equal labels and gradients, order included. Element
/// types and tapes combine as those of tensors do.
#[doc = example!(
    "let ratio = (&map / (&map + 1.0)).block(0);"
    "assert_eq!(ratio.values().to_vec(), [0.9, 2.0 / 3.0, 0.8]);"
    "assert_eq!((1.0 - &block).gradient(\"field\").unwrap().values().to_vec(), [-1.0, -3.0]);"
    ""
    "let error = map.try_mul(map.sort()).unwrap_err().to_string();"
    "assert!(error.starts_with(\"mul: in block (species=1), the samples differ: entry 0 is (system=1, atom=0)\"));"
)]
#[diagnostic::on_unimplemented(message = "no arithmetic between `{Lhs}` and `{Self}`")]
pub trait Partner<Lhs>: Sealed {
    /// The block or map that results.
    type Output;
    #[doc(hidden)]
    fn combine(&self, rule: &'static Rule, lhs: &Lhs) -> Result<Self::Output>;
}

macro_rules! operator {
    ($Type:ident, $RULE:ident $Op:ident $op:ident $Try:ident $try:ident $Assign:ident $assign:ident) => {
        impl<E, D, T, R: Partner<Self>> $Try<R> for $Type<E, D, T> {
            type Output = R::Output;
            fn $try(&self, rhs: R) -> Result<R::Output> {
                rhs.combine(&$RULE, self)
            }
        }

        impl<E, D, T, R: Partner<Self, Output = Self>> $Assign<R> for $Type<E, D, T> {
            #[track_caller]
            fn $assign(&mut self, rhs: R) {
                *self = or_panic(self.$try(rhs));
            }
        }

        operator!(@right $Type<E, D, T>, $Type, $Op $op $try);
        operator!(@right &$Type<E, D, T>, $Type, $Op $op $try);
        operator!(@left f64, $Type, $RULE $Op $op $Try $try);
        operator!(@left i64, $Type, $RULE $Op $op $Try $try);
    };
    (@right $lhs:ty, $Type:ident, $Op:ident $op:ident $try:ident) => {
        impl<E, D, T, R: Partner<$Type<E, D, T>>> $Op<R> for $lhs {
            type Output = R::Output;
            #[track_caller]
            fn $op(self, rhs: R) -> R::Output {
                or_panic(self.$try(rhs))
            }
        }
    };
    (@left $scalar:ty, $Type:ident, $RULE:ident $Op:ident $op:ident $Try:ident $try:ident) => {
        impl<E, D, T> $Try<&$Type<E, D, T>> for $scalar {
            type Output = $Type<E, D, T>;
            fn $try(&self, rhs: &$Type<E, D, T>) -> Result<Self::Output> {
                rhs.with_number(&$RULE, 0, self.number())
            }
        }

        impl<E, D, T> $Op<&$Type<E, D, T>> for $scalar {
            type Output = $Type<E, D, T>;
            #[track_caller]
            fn $op(self, rhs: &$Type<E, D, T>) -> Self::Output {
                or_panic(self.$try(rhs))
            }
        }

        impl<E, D, T> $Op<$Type<E, D, T>> for $scalar {
            type Output = $Type<E, D, T>;
            #[track_caller]
            fn $op(self, rhs: $Type<E, D, T>) -> Self::Output {
                or_panic(self.$try(&rhs))
            }
        }
    };
}

macro_rules! arithmetic {
    ($($Type:ident $name:literal $block:literal),*) => {$(
        impl<E, D, T> $Type<E, D, T> {
            fn with_number(&self, rule: &'static Rule, side: usize, number: Number) -> Result<Self> {
                self.raw.each(|block| rule.with_number(block, side, number)).map(Self::of)
            }

            /// `-self`, with an error in place of the panic.
            #[doc = example!(
                concat!("assert_eq!(", $name, ".try_neg().unwrap()", $block, ".values().to_vec(), [-9.0, -2.0, -4.0]);")
            )]
            pub fn try_neg(&self) -> Result<Self> {
                self.try_mul(-1)
            }
        }

        impl<E: Float, D: Device, T: Tape> $Type<E, D, T> {
            twins! {
                typed:
                /// Raises the values to a power. The gradients follow the power rule.
                #[doc = example!(
                    concat!("let cubes = ", $name, ".pow(3)", $block, ";")
                    "assert_eq!(cubes.values().to_vec(), [729.0, 8.0, 64.0]);"
                    "assert_eq!(cubes.gradient(\"field\").unwrap().values().to_vec(), [243.0, 144.0]);"
                )]
                fn pow | try_pow(&self, exponent: impl Scalar) -> Self {
                    self.with_number(&POW, 1, exponent.number())
                }
            }
        }

        #[diagnostic::do_not_recommend]
        impl<E, D, T, X: Scalar> Partner<$Type<E, D, T>> for X {
            type Output = $Type<E, D, T>;
            fn combine(&self, rule: &'static Rule, lhs: &$Type<E, D, T>) -> Result<Self::Output> {
                lhs.with_number(rule, 1, self.number())
            }
        }

        impl<E, D, T> Sealed for &$Type<E, D, T> {}

        arithmetic!(@forms $Type, $Type);
        arithmetic!(@forms $Type, &$Type);
        operator!($Type, ADD Add add TryAdd try_add AddAssign add_assign);
        operator!($Type, SUB Sub sub TrySub try_sub SubAssign sub_assign);
        operator!($Type, MUL Mul mul TryMul try_mul MulAssign mul_assign);
        operator!($Type, DIV Div div TryDiv try_div DivAssign div_assign);
    )*};
    (@forms $Type:ident, $($form:tt)*) => {
        impl<E: Promote<F>, F, D, T: Merge<U>, U> Partner<$Type<E, D, T>> for $($form)*<F, D, U> {
            type Output = $Type<Promoted<E, F>, D, Merged<T, U>>;
            fn combine(&self, rule: &'static Rule, lhs: &$Type<E, D, T>) -> Result<Self::Output> {
                let kind = Promoted::<E, F>::KIND;
                lhs.raw.zip(rule.op, &self.raw, |lhs, rhs| rule.on_blocks(kind, lhs, rhs)).map($Type::of)
            }
        }

        impl<E, D, T> Neg for $($form)*<E, D, T> {
            type Output = $Type<E, D, T>;
            #[track_caller]
            fn neg(self) -> Self::Output {
                or_panic(self.try_neg())
            }
        }
    };
}
arithmetic!(TensorBlock "block" "", TensorMap "map" ".block(0)");
