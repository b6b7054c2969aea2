//! Complex arithmetic, as formulas of the parts. So it runs on every device, with derivatives of any order.
use super::extremes::{dividend_unit, grown, product, quotient};
use super::{Complex, ComplexTensor, Parts, each_part};
use crate::autodiff::{Because, Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Float, Kind};
use crate::error::{Result, or_panic};
use crate::kernel::{SharedExpr, expr};
use crate::ops::{TryAdd, TryDiv, TryMul, TrySub};
use crate::shape::dims::{self, Dims};
use crate::shape::{Broadcast, Broadcasted, MatMul, NamedDims, Rank0, Shape, check_names};
use crate::tape::{Merge, Merged, NoTape, Tape};
use crate::tensor::{Tensor, Typed, example, twins};
use std::ops::{Add, Div, Mul, Neg, Sub};

/// A real operand has no imaginary part, rather than one of 0, which an infinity would turn into NaN.
pub struct Operand {
    re: Value,
    im: Option<Value>,
}

mod sealed {
    pub trait Sealed {}
}

/// The other operand of arithmetic on a [`ComplexTensor`]: a complex or a real tensor of its element type, owned or
/// borrowed, a [`Complex`] number, or an `f64`. The numbers may also stand on the left.
pub trait ComplexOperand<E, D>: sealed::Sealed {
    /// Its shape.
    type Shape: Shape;
    /// Its tape.
    type Tape: Tape;
    #[doc(hidden)]
    fn operand(&self, op: &'static str, beside: &Value) -> Result<Operand>;
}

impl<S, E, D, T> sealed::Sealed for ComplexTensor<S, E, D, T> {}
impl<S: Shape, E, D, T: Tape> ComplexOperand<E, D> for ComplexTensor<S, E, D, T> {
    type Shape = S;
    type Tape = T;
    fn operand(&self, _: &'static str, _: &Value) -> Result<Operand> {
        Ok(Operand { re: self.re.value.clone(), im: Some(self.im.value.clone()) })
    }
}

impl<S, E, D, T> sealed::Sealed for Tensor<S, E, D, T> {}
impl<S: Shape, E, D, T: Tape> ComplexOperand<E, D> for Tensor<S, E, D, T> {
    type Shape = S;
    type Tape = T;
    fn operand(&self, _: &'static str, _: &Value) -> Result<Operand> {
        Ok(Operand { re: self.value.clone(), im: None })
    }
}

impl<X: sealed::Sealed> sealed::Sealed for &X {}
impl<X: ComplexOperand<E, D>, E, D> ComplexOperand<E, D> for &X {
    type Shape = X::Shape;
    type Tape = X::Tape;
    fn operand(&self, op: &'static str, beside: &Value) -> Result<Operand> {
        X::operand(self, op, beside)
    }
}

// Only `f64`, so that the type of a literal is never in doubt.
impl sealed::Sealed for f64 {}
impl<E, D> ComplexOperand<E, D> for f64 {
    type Shape = Rank0;
    type Tape = NoTape;
    fn operand(&self, op: &'static str, beside: &Value) -> Result<Operand> {
        Ok(Operand { re: beside.scalar(op, *self)?, im: None })
    }
}

impl<E> sealed::Sealed for Complex<E> {}
impl<E: Float, D> ComplexOperand<E, D> for Complex<E> {
    type Shape = Rank0;
    type Tape = NoTape;
    fn operand(&self, op: &'static str, beside: &Value) -> Result<Operand> {
        Ok(Operand { re: beside.scalar(op, self.re.cast())?, im: Some(beside.scalar(op, self.im.cast())?) })
    }
}

/// One formula for each part of the result.
fn both<const N: usize>(
    op: &'static str,
    kind: Kind,
    [re, im]: [SharedExpr; 2],
    operands: [&Value; N],
) -> Result<Parts> {
    Ok([Elementwise::new(op, re, kind).of(operands)?, Elementwise::new(op, im, kind).of(operands)?])
}

/// For a formula that is applied to the real parts, and then to the imaginary ones.
fn part_by_part(op: &'static str, formula: fn() -> SharedExpr, [re, im]: &Parts, rhs: Operand) -> Result<Parts> {
    let apply = |a: &Value, b: &Value| Elementwise::new(op, formula(), a.kind()).of([a, b]);
    let re = apply(re, &rhs.re)?;
    let im = rhs.im.map_or_else(|| Ok(im.stretched(op, re.dims())), |other| apply(im, &other))?;
    Ok([re, im])
}

fn add(op: &'static str, lhs: &Parts, rhs: Operand) -> Result<Parts> {
    part_by_part(op, || expr!(|a, b| a + b), lhs, rhs)
}

fn sub(op: &'static str, lhs: &Parts, rhs: Operand) -> Result<Parts> {
    part_by_part(op, || expr!(|a, b| a - b), lhs, rhs)
}

fn mul(op: &'static str, lhs @ [a, b]: &Parts, Operand { re: c, im: d }: Operand) -> Result<Parts> {
    let Some(d) = d else { return each_part(lhs, |x| Elementwise::new(op, expr!(|x, c| x * c), x.kind()).of([x, &c])) };
    let plain =
        both(op, a.kind(), [expr!(|a, b, c, d| a * c - b * d), expr!(|a, b, c, d| a * d + b * c)], [a, b, &c, &d])?;
    let is_finite = |part: &Value| part.is_known_within(op, f64::MIN..=f64::MAX);
    if is_finite(&plain[0])? && is_finite(&plain[1])? {
        return Ok(plain);
    }
    let largest_exponent = if a.kind() == Kind::F64 { f64::MAX_EXP } else { f32::MAX_EXP };
    let shrink = a.scalar(op, 0.5f64.powi(largest_exponent / 2 + 1))?;
    let formulas = [
        expr!(|a, b, c, d, shrink| product([a, b, c, d, shrink])),
        expr!(|a, b, c, d, shrink| product([a, b, d, -c, shrink])),
    ];
    both(op, a.kind(), formulas, [a, b, &c, &d, &shrink])
}

fn div(op: &'static str, lhs @ [a, b]: &Parts, Operand { re: c, im: d }: Operand) -> Result<Parts> {
    let Some(d) = d else { return each_part(lhs, |x| Elementwise::new(op, expr!(|x, c| x / c), x.kind()).of([x, &c])) };
    dims::broadcast(op, a.dims(), c.dims())?;
    let (kind, wide) = (a.kind(), a.kind().compute());
    let unit = Elementwise::new(op, expr!(|c, d| c.abs().maximum(d.abs())), wide)
        .of([&c.detached(Because::CancelsOut), &d.detached(Because::CancelsOut)])?;
    let own_unit = Elementwise::new(op, expr!(|a, b, unit| dividend_unit([a, b, unit])), wide);
    let own_unit = own_unit.of([&a.detached(Because::CancelsOut), &b.detached(Because::CancelsOut), &unit])?;
    let formulas = [
        expr!(|a, b, c, d, unit, own_unit| quotient([a, b, c, d, unit, own_unit])),
        expr!(|a, b, c, d, unit, own_unit| quotient([b, -a, c, d, unit, own_unit])),
    ];
    both(op, kind, formulas, [a, b, &c, &d, &unit, &own_unit])
}

/// `number op z`.
fn number_first(op: &'static str, number: Operand, z: Parts) -> Result<Parts> {
    let kind = z[0].kind();
    match op {
        "add" => add(op, &z, number),
        "mul" => mul(op, &z, number),
        "sub" => add(op, &each_part(&z, |part| Elementwise::new(op, expr!(|x| -x), kind).of([part]))?, number),
        _ => {
            let [re, im] = z;
            let lhs = [number.re.clone(), number.im.map_or_else(|| number.re.full_like(op, 0), Ok)?];
            each_part(&div(op, &lhs, Operand { re, im: Some(im) })?, |part| part.cast(op, kind))
        }
    }
}

macro_rules! operators {
    ($($Op:ident::$op:ident, $Try:ident::$try:ident;)*) => {$(
        impl<S, E: Float, D: Device, T, R: ComplexOperand<E, D>> $Try<R> for ComplexTensor<S, E, D, T>
        where
            S: Broadcast<R::Shape>,
            T: Merge<R::Tape>,
        {
            type Output = ComplexTensor<Broadcasted<S, R::Shape>, E, D, Merged<T, R::Tape>>;
            fn $try(&self, rhs: R) -> Result<Self::Output> {
                let (op, rhs) = (stringify!($op), rhs.operand(stringify!($op), &self.re.value)?);
                check_names(op, &[self.re.named_dims(), NamedDims::of::<R::Shape>(rhs.re.dims())])?;
                $op(op, &self.parts(), rhs).map(Typed::typed)
            }
        }

        operators!(@for $Op::$op, $Try::$try, ComplexTensor<S, E, D, T>);
        operators!(@for $Op::$op, $Try::$try, &ComplexTensor<S, E, D, T>);
        operators!(@number $Op::$op, f64, ComplexTensor<S, E, D, T>);
        operators!(@number $Op::$op, f64, &ComplexTensor<S, E, D, T>);
        operators!(@number $Op::$op, Complex<E>, ComplexTensor<S, E, D, T>);
        operators!(@number $Op::$op, Complex<E>, &ComplexTensor<S, E, D, T>);
    )*};
    (@number $Op:ident::$op:ident, $Number:ty, $Rhs:ty) => {
        impl<S: Shape, E: Float, D: Device, T: Tape> $Op<$Rhs> for $Number {
            type Output = ComplexTensor<S, E, D, T>;
            #[track_caller]
            fn $op(self, rhs: $Rhs) -> Self::Output {
                let lhs = ComplexOperand::<E, D>::operand(&self, stringify!($op), &rhs.re.value);
                Typed::typed(or_panic(lhs.and_then(|lhs| number_first(stringify!($op), lhs, rhs.parts()))))
            }
        }
    };
    (@for $Op:ident::$op:ident, $Try:ident::$try:ident, $Self:ty) => {
        impl<S, E: Float, D: Device, T, R: ComplexOperand<E, D>> $Op<R> for $Self
        where
            S: Broadcast<R::Shape>,
            T: Merge<R::Tape>,
        {
            type Output = ComplexTensor<Broadcasted<S, R::Shape>, E, D, Merged<T, R::Tape>>;
            #[track_caller]
            fn $op(self, rhs: R) -> Self::Output {
                or_panic(self.$try(rhs))
            }
        }
    };
}
operators! {
    Add::add, TryAdd::try_add;
    Sub::sub, TrySub::try_sub;
    Mul::mul, TryMul::try_mul;
    Div::div, TryDiv::try_div;
}

impl<S: Shape, E: Float, D: Device, T: Tape> Neg for &ComplexTensor<S, E, D, T> {
    type Output = ComplexTensor<S, E, D, T>;
    #[track_caller]
    fn neg(self) -> Self::Output {
        ComplexTensor { re: -&self.re, im: -&self.im }
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape> Neg for ComplexTensor<S, E, D, T> {
    type Output = Self;
    #[track_caller]
    fn neg(self) -> Self {
        -&self
    }
}

fn matmul([a, b]: &Parts, Operand { re: c, im: d }: Operand) -> Result<Parts> {
    let (op, kind) = ("matmul", a.kind());
    let Some(d) = d else { return Ok([a.matmul(op, &c, kind)?, b.matmul(op, &c, kind)?]) };
    let combined = |formula, first: &Value, second: &Value| {
        Elementwise::new(op, formula, kind)
            .of([&a.matmul(op, first, kind.compute())?, &b.matmul(op, second, kind.compute())?])
    };
    Ok([combined(expr!(|ac, bd| ac - bd), &c, &d)?, combined(expr!(|ad, bc| ad + bc), &d, &c)?])
}

impl<S: Shape, E: Float, D: Device, T: Tape> ComplexTensor<S, E, D, T> {
    twins! {
        /// The complex conjugate.
        fn conj | try_conj(&self) -> Self {
            Elementwise::new("conj", expr!(|im| -im), E::KIND).of([&self.im.value]).map(|im| [self.re.value.clone(), im])
        }

        /// The modulus. Its gradient at 0 is 0.
        fn abs | try_abs(&self) -> Tensor<S, E, D, T> {
            crate::ops::hypot("abs", &self.re.value, (&self.im.value).into(), E::KIND)
        }

        /// The angle from the positive real axis, from `-pi` to `pi`.
        fn angle | try_angle(&self) -> Tensor<S, E, D, T> {
            Elementwise::new("angle", expr!(|re, im| im.atan2(re)), E::KIND).of([&self.re.value, &self.im.value])
        }

        /// `e^re (cos im + i sin im)`.
        #[doc = example!(
            "let half_turn = shapewise::complex::ComplexTensor::new(&dev.tensor(0.0), &dev.tensor(std::f64::consts::PI));"
            "assert_eq!(half_turn.exp().item().re, -1.0);"
        )]
        fn exp | try_exp(&self) -> Self {
            let formulas = [expr!(|re, im| grown(re, im.cos())), expr!(|re, im| grown(re, im.sin()))];
            both("exp", E::KIND, formulas, [&self.re.value, &self.im.value])
        }

        /// The sum of all elements. [`map_parts`](Self::map_parts) sums over some axes.
        fn sum | try_sum(&self) -> ComplexTensor<Rank0, E, D, T> {
            each_part(&self.parts(), |part| part.sum_to("sum", &Dims::default(), E::KIND))
        }

        /// As [`Tensor::matmul`], with a complex or a real tensor. Nothing is conjugated.
        fn matmul | try_matmul[R: ComplexOperand<E, D>](&self, rhs: R)
            -> ComplexTensor<<S as MatMul<R::Shape>>::Output, E, D, Merged<T, R::Tape>>
        where [S: MatMul<R::Shape>, T: Merge<R::Tape>] {
            rhs.operand("matmul", &self.re.value).and_then(|rhs| {
                <S as MatMul<R::Shape>>::check_batch_names("matmul", self.re.dims(), rhs.re.dims())?;
                matmul(&self.parts(), rhs)
            })
        }
    }
}
