//! The built-in kernel ops of one argument.
use super::{Prim, UnaryOp, Var};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

macro_rules! unary_op {
    ($(#[$doc:meta])* $Op:ident $name:ident: |$x:ident| $formula:expr $(, |$dx:pat_param, $dy:pat_param| $slope:expr)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $Op;

        impl UnaryOp for $Op {
            const NAME: &str = stringify!($name);
            fn formula<'g>(&self, $x: Var<'g>) -> Var<'g> {
                $formula
            }
            $(fn derivative<'g>(&self, $dx: Var<'g>, $dy: Var<'g>) -> Var<'g> {
                $slope
            })?
        }
    };
}

/// Ops that every device implements: `Struct method Prim: |x, y| dy/dx`.
macro_rules! primitives {
    ($($(#[$doc:meta])* $Op:ident $name:ident $prim:ident: |$x:pat_param, $y:pat_param| $slope:expr;)*) => {
        $(unary_op!($(#[$doc])* $Op $name: |x| x.unary(Prim::$prim), |$x, $y| $slope);)*

        impl Var<'_> {
            $($(#[$doc])* pub fn $name(self) -> Self { $Op.formula(self) })*
        }

        pub(super) fn derivative_of<'g>(prim: Prim, x: Var<'g>, y: Var<'g>) -> Option<Var<'g>> {
            match prim {
                Prim::Neg => Some(NegOp.derivative(x, y)),
                $(Prim::$prim => Some($Op.derivative(x, y)),)*
                _ => None,
            }
        }
    };
}

/// Ops made of primitives: `Struct method: |x| y`, then `|x, y| dy/dx` unless it is to be derived.
macro_rules! composites {
    ($($(#[$doc:meta])* $Op:ident $name:ident: |$x:ident| $formula:expr $(, |$dx:pat_param, $dy:pat_param| $slope:expr)?;)*) => {
        $(unary_op!($(#[$doc])* $Op $name: |$x| $formula $(, |$dx, $dy| $slope)?);)*

        impl Var<'_> {
            $($(#[$doc])* pub fn $name(self) -> Self { self.apply($Op) })*
        }
    };
}

unary_op!(
    /// `-x`.
    NegOp neg: |x| -x, |x, _| x.constant(-1)
);

primitives! {
    /// `|x|`. Its derivative at 0 is 0.
    AbsOp abs Abs: |x, _| x.sign();
    /// The square root.
    SqrtOp sqrt Sqrt: |_, y| 1.0 / (y + y);
    /// The largest whole number not above `x`.
    FloorOp floor Floor: |x, _| x.constant(0);
    /// The smallest whole number not below `x`.
    CeilOp ceil Ceil: |x, _| x.constant(0);
    /// The nearest whole number; a half goes to the even one.
    RoundOp round Round: |x, _| x.constant(0);
    /// `e^x`.
    ExpOp exp Exp: |_, y| y;
    /// `e^x - 1`, accurate near 0.
    Expm1Op expm1 Expm1: |x, _| x.exp();
    /// The natural logarithm.
    LnOp ln Ln: |x, _| 1.0 / x;
    /// `ln(1 + x)`, accurate near 0.
    Ln1pOp ln_1p Ln1p: |x, _| 1.0 / (x + 1.0);
    /// The sine of radians.
    SinOp sin Sin: |x, _| x.cos();
    /// The cosine of radians.
    CosOp cos Cos: |x, _| -x.sin();
    /// The hyperbolic tangent.
    // Equal to 1 - y^2, but that form loses every digit once y rounds to 1. So would y (1 - y) below.
    TanhOp tanh Tanh: |x, _| (x * 2.0).sigmoid() * (x * -2.0).sigmoid() * 4.0;
    /// `1 / (1 + e^-x)`.
    SigmoidOp sigmoid Sigmoid: |x, y| y * (-x).sigmoid();
    /// The error function.
    ErfOp erf Erf: |x, _| (-x * x).exp() * FRAC_2_SQRT_PI;
}

composites! {
    /// `x * x`.
    SquareOp square: |x| x * x, |x, _| x + x;
    /// `1 / x`.
    RecipOp recip: |x| 1.0 / x, |_, y| -y * y;
    /// `1 / sqrt(x)`.
    RsqrtOp rsqrt: |x| 1.0 / x.sqrt(), |_, y| y * -0.5 * y * y;
    /// -1, 0 or 1, and NaN for NaN.
    SignOp sign: |x| x.greater(0).choose(1, x.less(0).choose(-1, x)), |x, _| x.constant(0);
    /// `max(x, 0)`. Its derivative at 0 is 0.
    ReluOp relu: |x| x.maximum(0), |x, _| x.less_equal(0).choose(0, 1);
    /// `x` times the standard normal distribution function of `x`.
    GeluOp gelu: |x| x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0);
    /// The tanh approximation of `gelu`.
    // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
    GeluTanhOp gelu_tanh: |x| x * (x * (x * x * (0.044715 * SQRT_8_OVER_PI) + SQRT_8_OVER_PI)).sigmoid();
    /// `x * sigmoid(x)`.
    SiluOp silu: |x| x * x.sigmoid();
    /// `ln(1 + e^x)`, which does not overflow.
    SoftplusOp softplus: |x| x.maximum(0) + (-x.abs()).exp().ln_1p(), |x, _| x.sigmoid();
}

const SQRT_8_OVER_PI: f64 = FRAC_2_SQRT_PI / FRAC_1_SQRT_2;
