//! Comparisons, logic on masks, and `choose`.
use super::relation::Relation;
use super::zip::{Compare, Mask};
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Common, Dtype, Float, Kind};
use crate::error::Result;
use crate::kernel::{Cond, expr};
use crate::shape::{Broadcast, Broadcasted, Shape, check_names, dims};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Operand, Tensor, example, twins};
use std::ops::{BitAnd, BitOr, BitXor, Not};

macro_rules! comparisons {
    ($($Relation:ident $name:ident | $try:ident $sign:tt => $gives:literal;)*) => {
        twins! {$(
            #[doc = concat!("Where `self ", stringify!($sign), " rhs`. An integer is compared exactly, whatever the other side's type.")]
            /// A float scalar is first rounded to the type of a float tensor, so a stored 0.1 equals 0.1.
            #[doc = example!(concat!("assert_eq!(dev.tensor([1.0, 2.0, 3.0, f32::NAN]).", stringify!($name), "(2).array(), ", $gives, ");"))]
            fn $name | $try[R](&self, mut rhs: R) -> Mask<Self, R, D> where [Self: Compare<R>] {
                let (op, promoted) = (stringify!($name), <Self as Compare<R>>::Elem::KIND);
                Self::compared(op, self, &mut rhs).and_then(|rhs| Relation::$Relation.between(op, &self.value, rhs, promoted))
            }
        )*}
    };
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    comparisons! {
        Equal equal | try_equal == => "[false, true, false, false]";
        NotEqual not_equal | try_not_equal != => "[true, false, true, true]";
        Less less | try_less < => "[true, false, false, false]";
        LessEqual less_equal | try_less_equal <= => "[true, true, false, false]";
        Greater greater | try_greater > => "[false, false, true, false]";
        GreaterEqual greater_equal | try_greater_equal >= => "[false, true, true, false]";
    }

    twins! {
        /// Where an element is NaN.
        #[doc = example!("assert_eq!(dev.tensor([1.0, f32::NAN]).is_nan().array(), [false, true]);")]
        fn is_nan | try_is_nan(&self) -> Tensor<S, bool, D> where [E: Float] {
            Elementwise::mask("is_nan", expr!(|x| x.is_nan().0), E::KIND).of([&self.value])
        }

        /// Where an element is `inf` or `-inf`.
        #[doc = example!("assert_eq!(dev.tensor([f32::NAN, f32::INFINITY]).is_inf().array(), [false, true]);")]
        fn is_inf | try_is_inf(&self) -> Tensor<S, bool, D> where [E: Float] {
            Elementwise::mask("is_inf", expr!(|x| x.is_inf().0), E::KIND).of([&self.value])
        }

        /// Where an element is neither infinite nor NaN.
        #[doc = example!("assert_eq!(dev.tensor([1.0, f32::INFINITY]).is_finite().array(), [true, false]);")]
        fn is_finite | try_is_finite(&self) -> Tensor<S, bool, D> where [E: Float] {
            Elementwise::mask("is_finite", expr!(|x| x.is_finite().0), E::KIND).of([&self.value])
        }
    }
}

macro_rules! logic {
    ($($Op:ident $op:ident $sign:tt, $name:ident | $try:ident, |$a:ident, $b:ident| $formula:expr => $gives:literal;)*) => {$(
        impl<S: Shape, D: Device> Tensor<S, bool, D> {
            twins! {
                #[doc = concat!("`self ", stringify!($sign), " rhs`, element by element.")]
                #[doc = example!(concat!(
                    "let (a, b) = (dev.tensor([true, true, false]), dev.tensor([true, false, false]));\n",
                    "assert_eq!(a.", stringify!($name), "(&b).array(), ", $gives, ");"
                ))]
                fn $name | $try[R: Operand<D, Elem = bool>](&self, mut rhs: R) -> Tensor<Broadcasted<S, R::Shape>, bool, D>
                where [S: Broadcast<R::Shape>] {
                    let formula = Elementwise::mask(stringify!($name), expr!(|$a, $b| $formula), Kind::Bool);
                    check_names(stringify!($name), &[self.named_dims(), R::named_dims(&rhs)])
                        .and_then(|()| formula.run(&mut [Arg::Shared(&self.value), rhs.arg()]))
                }
            }
        }
        logic!(@operator $Op $op $name Tensor<S, bool, D>);
        logic!(@operator $Op $op $name &Tensor<S, bool, D>);
    )*};
    (@operator $Op:ident $op:ident $name:ident $lhs:ty) => {
        impl<S: Shape + Broadcast<R::Shape>, D: Device, R: Operand<D, Elem = bool>> $Op<R> for $lhs {
            type Output = Tensor<Broadcasted<S, R::Shape>, bool, D>;
            #[track_caller]
            fn $op(self, rhs: R) -> Self::Output {
                self.$name(rhs)
            }
        }
    };
}
logic! {
    BitAnd bitand &, logical_and | try_logical_and, |a, b| (Cond(a) & Cond(b)).0 => "[true, false, false]";
    BitOr bitor |, logical_or | try_logical_or, |a, b| (Cond(a) | Cond(b)).0 => "[true, true, false]";
    BitXor bitxor ^, logical_xor | try_logical_xor, |a, b| a.not_equal(b).0 => "[false, true, false]";
}

impl<S: Shape, D: Device> Not for &Tensor<S, bool, D> {
    type Output = Tensor<S, bool, D>;
    #[track_caller]
    fn not(self) -> Self::Output {
        self.logical_not()
    }
}

impl<S: Shape, D: Device> Not for Tensor<S, bool, D> {
    type Output = Self;
    #[track_caller]
    fn not(self) -> Self {
        self.logical_not()
    }
}

pub(crate) fn choice(op: &'static str, kind: Kind) -> Elementwise {
    Elementwise::new(op, expr!(|mask, yes, no| Cond(mask).choose(yes, no)), kind)
}

/// Applies [`choice`], and masks the backward pass, so that NaN in an element that is not picked reaches no gradient.
pub(crate) fn choose<'a>(op: &'static str, kind: Kind, mask: &Value, yes: Arg<'a>, no: Arg<'a>) -> Result<Value> {
    let within = |side: &Arg, picks: bool| -> Result<Option<Value>> {
        let Some(side) = side.value().filter(|side| side.is_traced()) else { return Ok(None) };
        dims::broadcast(op, mask.dims(), side.dims())?;
        let picked = if picks { mask.clone() } else { negated(op, mask)? };
        side.used_within(op, &picked).map(Some)
    };
    let (traced_yes, traced_no) = (within(&yes, true)?, within(&no, false)?);
    let (yes, no) = (traced_yes.as_ref().map_or(yes, Arg::Shared), traced_no.as_ref().map_or(no, Arg::Shared));
    choice(op, kind).run(&mut [mask.into(), yes, no])
}

fn negated(op: &'static str, mask: &Value) -> Result<Value> {
    Elementwise::mask(op, expr!(|x| (!Cond(x)).0), Kind::Bool).of([mask])
}

impl<S: Shape, D: Device> Tensor<S, bool, D> {
    twins! {
        /// `!self`, element by element.
        #[doc = example!("assert_eq!(dev.tensor([true, false]).logical_not().array(), [false, true]);")]
        fn logical_not | try_logical_not(&self) -> Self {
            negated("logical_not", &self.value)
        }

        /// `yes` where this mask is true and `no` elsewhere. One of the two may be a scalar. An element that is not
        /// picked may be infinite or NaN, and so may the derivatives of the elementwise ops, sums and matrix products
        /// behind it.
        #[doc = example!(
            "let x = dev.tensor([-1.0, 2.0]);"
            "assert_eq!(x.greater(0).choose(&x, 9.0).array(), [9.0, 2.0]);"
        )]
        fn choose | try_choose[Y: Operand<D>, N: Operand<D>](&self, mut yes: Y, mut no: N) -> Tensor<
            Broadcasted<S, Broadcasted<Y::Shape, N::Shape>>, <Y::Elem as Common<N::Elem>>::Output, D, Merged<Y::Tape, N::Tape>,
        >
        where [
            S: Broadcast<Broadcasted<Y::Shape, N::Shape>>,
            Y::Shape: Broadcast<N::Shape>,
            Y::Elem: Common<N::Elem>,
            Y::Tape: Merge<N::Tape>,
        ] {
            let kind = <Y::Elem as Common<N::Elem>>::Output::KIND;
            check_names("choose", &[self.named_dims(), Y::named_dims(&yes), N::named_dims(&no)])
                .and_then(|()| choose("choose", kind, &self.value, yes.arg(), no.arg()))
        }
    }
}
