//! `+ - * / %`, negation and powers, in each of their forms.
use super::integers::Checked;
use super::zip::{Keeps, Real, Same, Zip, Zipped, ZippedReal};
use crate::autodiff::{Arg, Elementwise, Value};
use crate::dtype::{Dtype, Kind, Num, Scalar};
use crate::error::{Result, or_panic};
use crate::kernel::{AddOp, BinaryOp, DivOp, FloorDivOp, MulOp, PowOp, RemOp, SubOp, Term, Var, expr};
use crate::sealed::Sealed;
use crate::tensor::{Tensor, example, twins};
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, RemAssign, Sub, SubAssign};

/// The one implementation behind every form of an op.
pub(crate) mod formulas {
    use super::*;

    macro_rules! formulas {
        ($($name:ident $Op:ident),*) => {$(
            #[inline]
            pub fn $name(kind: Kind) -> Elementwise {
                Elementwise::new($Op::NAME, expr!(|a, b| $Op.formula(a, b)), kind)
            }
        )*};
    }
    formulas!(add AddOp, sub SubOp, mul MulOp, div DivOp, rem RemOp, floor_div FloorDivOp, pow PowOp);

    pub fn neg(kind: Kind) -> Elementwise {
        Elementwise::new("neg", expr!(|x| -x), kind)
    }
}

/// Each formula, together with any check that its operands need, such as for an integer divisor of 0.
mod checked {
    use super::*;
    use crate::ops::elementwise::integers::{checked_division, checked_power};

    macro_rules! unchecked {
        ($($name:ident)*) => {$(
            #[inline(always)]
            pub fn $name(kind: Kind, _: &Arg, _: &Arg) -> Result<Checked> {
                Ok(formulas::$name(kind).into())
            }
        )*};
    }
    unchecked!(add sub mul div);

    pub fn rem(kind: Kind, lhs: &Arg, rhs: &Arg) -> Result<Checked> {
        checked_division(formulas::rem(kind), lhs, rhs)
    }

    pub fn floor_div(kind: Kind, lhs: &Arg, rhs: &Arg) -> Result<Checked> {
        checked_division(formulas::floor_div(kind), lhs, rhs)
    }

    pub fn pow(kind: Kind, base: &Arg, exponent: &Arg) -> Result<Checked> {
        checked_power(formulas::pow(kind), base, exponent)
    }
}

/// A function of [`checked`]. It is generic and not a pointer, so that for `+`, `-`, `*` and `/` it inlines to nothing.
trait Prepare: FnOnce(Kind, &Arg, &Arg) -> Result<Checked> {}
impl<F: FnOnce(Kind, &Arg, &Arg) -> Result<Checked>> Prepare for F {}

#[inline(always)]
fn zip<'a, S, E: Dtype, D, T>(prepare: impl Prepare, lhs: Arg<'a>, rhs: Arg<'a>) -> Result<Tensor<S, E, D, T>> {
    let Checked { formula, checked_rhs } = prepare(E::KIND, &lhs, &rhs)?;
    match checked_rhs {
        None => formula.run(&mut [lhs, rhs]),
        Some(checked) => formula.run(&mut [lhs, Arg::Shared(&checked)]),
    }
    .map(Tensor::new)
}

#[inline]
fn zip_into(prepare: impl Prepare, lhs: &Value, rhs: Arg, out: &mut Value) -> Result<()> {
    let Checked { formula, checked_rhs } = prepare(out.kind(), &lhs.into(), &rhs)?;
    formula.run_into(&mut [lhs.into(), checked_rhs.as_ref().map_or(rhs, Arg::Shared)], out)
}

#[inline]
fn zip_assign(prepare: impl Prepare, target: &mut Value, rhs: Arg) -> Result<()> {
    let Checked { formula, checked_rhs } = prepare(target.kind(), &Arg::Shared(target), &rhs)?;
    formula.assign(target, checked_rhs.as_ref().map_or(rhs, Arg::Shared))
}

/// Defines the `_into` form of an op, which is PyTorch's `out=`.
macro_rules! into {
    (op: $op:ident, methods: $into:ident | $try_into:ident, output: $Out:ident, example: $gives:literal) => {
        impl<S, E, D, T> Tensor<S, E, D, T> {
            twins! {
                effects:
                #[doc = concat!("Writes [`", stringify!($op), "`] of this tensor and `rhs` to `out`, which must have the result's sizes.")]
                /// It reuses the memory of `out` unless another tensor shares that. As with [`assign`](Self::assign), a view is refused.
                #[doc = example!(
                    "let mut out = dev.zeros();"
                    concat!("dev.tensor([6.0, 3.0]).", stringify!($into), "(2, &mut out);")
                    concat!("assert_eq!(out.array(), ", $gives, ");")
                )]
                fn $into | $try_into[R](&self, mut rhs: R, out: &mut $Out<Self, R, D>) -> () where [Self: Zip<R>] {
                    let rhs = Self::operand(stringify!($op), self, &mut rhs)?;
                    zip_into(checked::$op, &self.value, rhs, out.writable(stringify!($into))?)
                }
            }
        }
    };
}

/// Every form of an operator: owned and borrowed, fallible, in place, into a given tensor, and with a scalar on the left.
/// `example` is what `[6.0, 3.0]` gives with a right side of 2.
macro_rules! arithmetic {
    (
        $(#[$doc:meta])*
        operator: $Op:ident::$op:ident as $sign:tt,
        fallible: $Try:ident::$try:ident,
        in_place: $Assign:ident::$assign:ident | $try_assign:ident,
        into: $into:ident | $try_into:ident,
        output: $Out:ident of $Elem:ident,
        example: $gives:literal,
    ) => {
        #[doc = concat!("`", stringify!($sign), "`, with an error in place of the panic.")]
        ///
        $(#[$doc])*
        pub trait $Try<R> {
            /// The tensor that results.
            type Output;
            /// # Errors
            /// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch) if a size known only at run time differs.
            fn $try(&self, rhs: R) -> Result<Self::Output>;
        }

        #[doc = concat!("`lhs ", stringify!($sign), " rhs`, as a function.")]
        #[doc = example!(concat!("assert_eq!(shapewise::ops::", stringify!($op), "(dev.tensor([6.0, 3.0]), 2).array(), ", $gives, ");"))]
        #[track_caller]
        pub fn $op<L: $Op<R>, R>(lhs: L, rhs: R) -> L::Output {
            lhs $sign rhs
        }

        impl<S, E, D, T, R> $Try<R> for Tensor<S, E, D, T> where Self: Zip<R> {
            type Output = $Out<Self, R, D>;
            #[inline(always)]
            fn $try(&self, mut rhs: R) -> Result<Self::Output> {
                zip(checked::$op, Arg::Shared(&self.value), Self::operand(stringify!($op), self, &mut rhs)?)
            }
        }

        impl<S, E, D, T, R> $Op<R> for Tensor<S, E, D, T> where Self: Zip<R> {
            type Output = $Out<Self, R, D>;
            #[track_caller]
            fn $op(mut self, mut rhs: R) -> Self::Output {
                let rhs = or_panic(Self::operand(stringify!($op), &self, &mut rhs));
                or_panic(zip(checked::$op, Arg::Spare(&mut self.value), rhs))
            }
        }

        impl<S, E, D, T, R> $Op<R> for &Tensor<S, E, D, T> where Tensor<S, E, D, T>: Zip<R> {
            type Output = $Out<Tensor<S, E, D, T>, R, D>;
            #[inline]
            #[track_caller]
            fn $op(self, rhs: R) -> Self::Output {
                or_panic(self.$try(rhs))
            }
        }

        impl<S, E, D, T, R> $Assign<R> for Tensor<S, E, D, T>
        where
            Self: Zip<R, Shape: Keeps<S>, Tape: Keeps<T>>,
            $Elem<<Self as Zip<R>>::Elem>: Keeps<E>,
        {
            #[track_caller]
            fn $assign(&mut self, rhs: R) {
                or_panic(self.update(stringify!($assign), |own| own.$try_assign(rhs)))
            }
        }

        impl<S, E, D, T> Tensor<S, E, D, T> {
            #[doc = concat!("`", stringify!($sign), "=`, with an error in place of the panic. An error leaves the tensor as it was.")]
            /// As in NumPy, the right side must broadcast to the left, also where sizes are known only at run time.
            /// Unlike the operator, it can be called on a temporary, so it refuses a view as [`assign`](Self::assign) does.
            #[doc = example!(
                "let mut x = dev.tensor([6.0, 3.0]);"
                concat!("x.", stringify!($try_assign), "(2).unwrap();")
                concat!("assert_eq!(x.array(), ", $gives, ");")
            )]
            pub fn $try_assign<R>(&mut self, mut rhs: R) -> Result<()>
            where
                Self: Zip<R, Shape: Keeps<S>, Tape: Keeps<T>>,
                $Elem<<Self as Zip<R>>::Elem>: Keeps<E>,
            {
                let rhs = Self::operand(stringify!($assign), self, &mut rhs)?;
                zip_assign(checked::$op, self.writable(stringify!($assign))?, rhs)
            }
        }

        into!(op: $op, methods: $into | $try_into, output: $Out, example: $gives);
        // One float type and one integer type on the left: with two of either, `(2.0 * &a).sum()` would not infer.
        arithmetic!(@left $Op $op $Try $try, f64 => E::Real);
        arithmetic!(@left $Op $op $Try $try, i64 => $Elem<E>);
        arithmetic!(@refused_left $Op $op, f32 half::f16 half::bf16 i32);
    };
    (@refused_left $Op:ident $op:ident, $($scalar:ty)*) => {$(
        arithmetic!(@refused $Op $op, $scalar, Tensor<S, E, D, T>);
        arithmetic!(@refused $Op $op, $scalar, &Tensor<S, E, D, T>);
    )*};
    (@refused $Op:ident $op:ident, $scalar:ty, $tensor:ty) => {
        #[doc(hidden)]
        impl<S, E, D, T> $Op<$tensor> for $scalar
        where
            Tensor<S, E, D, T>: TakesOnItsLeft<$scalar>,
        {
            type Output = Tensor<S, E, D, T>;
            fn $op(self, _: $tensor) -> Self::Output {
                unreachable!("nothing meets the bound")
            }
        }
    };
    (@left $Op:ident $op:ident $Try:ident $try:ident, $scalar:ty => $elem:ty) => {
        impl<S, E: Num, D, T> $Try<&Tensor<S, E, D, T>> for $scalar {
            type Output = Tensor<S, $elem, D, T>;
            fn $try(&self, rhs: &Tensor<S, E, D, T>) -> Result<Self::Output> {
                zip(checked::$op, Arg::Number(self.number()), Arg::Shared(&rhs.value))
            }
        }

        impl<S, E: Num, D, T> $Op<&Tensor<S, E, D, T>> for $scalar {
            type Output = Tensor<S, $elem, D, T>;
            #[track_caller]
            fn $op(self, rhs: &Tensor<S, E, D, T>) -> Self::Output {
                or_panic(self.$try(rhs))
            }
        }

        impl<S, E: Num, D, T> $Op<Tensor<S, E, D, T>> for $scalar {
            type Output = Tensor<S, $elem, D, T>;
            #[track_caller]
            fn $op(self, mut rhs: Tensor<S, E, D, T>) -> Self::Output {
                or_panic(zip(checked::$op, Arg::Number(self.number()), Arg::Spare(&mut rhs.value)))
            }
        }
    };
}

/// No type implements this trait. It only supplies the error message for a scalar that cannot be on the left.
#[diagnostic::on_unimplemented(
    message = "a number of type `{Scalar}` cannot stand on the left of a tensor",
    label = "put it on the right, as in `&x * alpha`, or make it an `f64` or an `i64`",
    note = "with a second float or integer type on the left, the compiler could not infer `2.0 * &x`"
)]
pub trait TakesOnItsLeft<Scalar> {}

arithmetic! {
    /// Integers wrap.
    #[doc = example!(
        "let a = dev.tensor([[1, 2], [3, 4]]);"
        "assert_eq!(a.try_add(dev.tensor([10, 20])).unwrap().array(), [[11, 22], [13, 24]]);"
    )]
    operator: Add::add as +,
    fallible: TryAdd::try_add,
    in_place: AddAssign::add_assign | try_add_assign,
    into: add_into | try_add_into,
    output: Zipped of Same,
    example: "[8.0, 5.0]",
}

arithmetic! {
    /// Integers wrap.
    #[doc = example!("assert_eq!(dev.tensor([0u8, 5]).try_sub(1).unwrap().array(), [255, 4]);")]
    operator: Sub::sub as -,
    fallible: TrySub::try_sub,
    in_place: SubAssign::sub_assign | try_sub_assign,
    into: sub_into | try_sub_into,
    output: Zipped of Same,
    example: "[4.0, 1.0]",
}

arithmetic! {
    /// Multiplies element by element, with broadcasting. Integers wrap.
    #[doc = example!(
        "let (a, b) = (dev.tensor([1.0f32, 2.0]).traced(), dev.tensor([3.0f32, 4.0]));"
        "assert_eq!(a.try_mul(&b).unwrap().to_vec(), [3.0, 8.0]);"
        "assert_eq!((&a * &b).sum().backward().get(&a).to_vec(), [3.0, 4.0]);"
    )]
    /// Sizes known at compile time must agree:
    /// ```compile_fail
    /// # use shapewise::prelude::*;
    /// let dev = Cpu::default();
    /// let a: Tensor<Rank2<2, 3>> = dev.zeros();
    /// let b: Tensor<Rank2<2, 4>> = dev.zeros();
    /// let _ = &a * &b;
    /// ```
    operator: Mul::mul as *,
    fallible: TryMul::try_mul,
    in_place: MulAssign::mul_assign | try_mul_assign,
    into: mul_into | try_mul_into,
    output: Zipped of Same,
    example: "[12.0, 6.0]",
}

arithmetic! {
    /// This is true division: integers give `f32`.
    #[doc = example!("assert_eq!(dev.tensor([3i32, 1]).try_div(dev.tensor([2i32, 0])).unwrap().array(), [1.5, f32::INFINITY]);")]
    operator: Div::div as /,
    fallible: TryDiv::try_div,
    in_place: DivAssign::div_assign | try_div_assign,
    into: div_into | try_div_into,
    output: ZippedReal of Real,
    example: "[3.0, 1.5]",
}

arithmetic! {
    /// The result has the sign of the divisor, as in Python and NumPy, and unlike Rust's own `%`. An integer divisor of
    /// 0 is an error.
    #[doc = example!("assert_eq!(dev.tensor([7i32, -7]).try_rem(3).unwrap().array(), [1, 2]);")]
    operator: Rem::rem as %,
    fallible: TryRem::try_rem,
    in_place: RemAssign::rem_assign | try_rem_assign,
    into: rem_into | try_rem_into,
    output: Zipped of Same,
    example: "[0.0, 1.0]",
}

into!(op: pow, methods: pow_into | try_pow_into, output: Zipped, example: "[36.0, 9.0]");

impl<S, E: Num, D, T> Neg for Tensor<S, E, D, T> {
    type Output = Self;
    #[track_caller]
    fn neg(mut self) -> Self {
        Self::new(or_panic(formulas::neg(E::KIND).run(&mut [Arg::Spare(&mut self.value)])))
    }
}

impl<S, E: Num, D, T> Neg for &Tensor<S, E, D, T> {
    type Output = Tensor<S, E, D, T>;
    #[track_caller]
    fn neg(self) -> Self::Output {
        or_panic(self.try_neg())
    }
}

impl<S, E, D, T> Tensor<S, E, D, T> {
    /// `-self`, with an error in place of the panic.
    #[doc = example!("assert_eq!(dev.tensor([1, -2]).try_neg().unwrap().array(), [-1, 2]);")]
    pub fn try_neg(&self) -> Result<Self>
    where
        E: Num,
    {
        formulas::neg(E::KIND).of([&self.value]).map(Self::new)
    }

    twins! {
        typed:
        /// Raises to a power, with the special values of C's `pow`. The gradient of `x^0` in `x` is 0, and so is
        /// that of `0^y` in `y >= 0`. Integers wrap, and a negative integer exponent is an error unless the base is
        /// 1 or -1.
        #[doc = example!("assert_eq!(dev.tensor([2.0, -3.0]).pow(3).array(), [8.0, -27.0]);")]
        fn pow | try_pow[R](&self, mut exponent: R) -> Zipped<Self, R, D> where [Self: Zip<R>] {
            zip(checked::pow, Arg::Shared(&self.value), Self::operand("pow", self, &mut exponent)?)
        }

        /// The floor of the exact quotient, as Python's `//`. Integers keep their type, and for them a divisor of 0 is
        /// an error.
        #[doc = example!("assert_eq!(dev.tensor([7i32, -7]).floor_div(2).array(), [3, -4]);")]
        fn floor_div | try_floor_div[R](&self, mut rhs: R) -> Zipped<Self, R, D> where [Self: Zip<R>] {
            zip(checked::floor_div, Arg::Shared(&self.value), Self::operand("floor_div", self, &mut rhs)?)
        }
    }
}

/// A base that [`pow`] can raise to `X`.
#[diagnostic::on_unimplemented(
    message = "cannot raise `{Self}` to the power `{X}`",
    note = "one side must be a tensor or a `Var`; a scalar base is `f64` or `i64`"
)]
pub trait Pow<X>: Sealed {
    /// The tensor or [`Var`] that results.
    type Output;
    #[doc(hidden)]
    fn raise(base: Self, exponent: X) -> Result<Self::Output>;
}

/// [`Tensor::pow`] or [`Var::pow`] as a function, whose base may also be a scalar.
#[doc = example!("assert_eq!(pow(2.0, &dev.tensor([1.0f32, 10.0])).array(), [2.0, 1024.0]);")]
#[track_caller]
pub fn pow<B: Pow<X>, X>(base: B, exponent: X) -> B::Output {
    or_panic(try_pow(base, exponent))
}

/// [`pow`], with an error in place of the panic.
pub fn try_pow<B: Pow<X>, X>(base: B, exponent: X) -> Result<B::Output> {
    B::raise(base, exponent)
}

macro_rules! powers {
    ($([$($generics:tt)*] $Base:ty, $X:ty => $Out:ty $(where [$($bound:tt)*])?, |$base:ident, $x:ident| $body:expr;)*) => {$(
        impl<$($generics)*> Pow<$X> for $Base $(where $($bound)*)? {
            type Output = $Out;
            fn raise($base: Self, $x: $X) -> Result<$Out> {
                $body
            }
        }
    )*};
    (scalar $scalar:ty => $elem:ty) => {
        powers! {
            [S, E: Num, D, T] $scalar, &Tensor<S, E, D, T> => Tensor<S, $elem, D, T>,
                |base, x| zip(checked::pow, Arg::Number(base.number()), Arg::Shared(&x.value));
            [S, E: Num, D, T] $scalar, Tensor<S, E, D, T> => Tensor<S, $elem, D, T>, |base, x| try_pow(base, &x);
            ['g] $scalar, Var<'g> => Var<'g>, |base, x| Ok(x.constant(base).pow(x));
        }
    };
}
powers! {
    [S, E, D, T, X] Tensor<S, E, D, T>, X => Zipped<Self, X, D> where [Self: Zip<X>], |base, x| base.try_pow(x);
    [S, E, D, T, X] &Tensor<S, E, D, T>, X => Zipped<Tensor<S, E, D, T>, X, D> where [Tensor<S, E, D, T>: Zip<X>],
        |base, x| base.try_pow(x);
    ['g, X: Term<'g>] Var<'g>, X => Var<'g>, |base, x| Ok(base.pow(x));
}
powers!(scalar f64 => E::Real);
powers!(scalar i64 => E);
