//! The built-in kernel ops of one argument.
use super::{Prim, UnaryOp, Var};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E};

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
                Prim::NormalCdf => Some(normal_density(x)),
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
pub(super) use {composites, unary_op};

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
    TanhOp tanh Tanh: |x, _| (x * 2.0).apply(SigmoidSlope) * 4.0;
    /// `1 / (1 + e^-x)`.
    SigmoidOp sigmoid Sigmoid: |x, _| x.apply(SigmoidSlope);
    /// The error function.
    ErfOp erf Erf: |x, _| (-unsaturated(x).square()).exp() * FRAC_2_SQRT_PI;
    /// `1 - erf(x)`, accurate where that is small.
    ErfcOp erfc Erfc: |x, y| -ErfOp.derivative(x, y);
    /// `2^x`.
    Exp2Op exp2 Exp2: |_, y| y * LN_2;
    /// The logarithm to base 2.
    Log2Op log2 Log2: |x, _| LOG2_E / x;
    /// The logarithm to base 10.
    Log10Op log10 Log10: |x, _| LOG10_E / x;
    /// `x` times the standard normal distribution function of `x`.
    GeluOp gelu Gelu: |x, _| {
        let x = unsaturated(x);
        normal_cdf(x) + x * normal_density(x)
    };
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
    /// The nearest whole number that is no further from 0.
    TruncOp trunc: |x| x.less(0).choose(x.ceil(), x.floor()), |x, _| x.constant(0);
    /// `max(x, 0)`. Its derivative at 0 is 0.
    ReluOp relu: |x| x.maximum(0), |x, _| x.less_equal(0).choose(0, 1);
    /// The tanh approximation of `gelu`.
    // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
    GeluTanhOp gelu_tanh: |x| x.maximum(-SATURATED) * gelu_logit(x).sigmoid(), |x, _| {
        let x = unsaturated(x);
        let logit_slope = x * x * (3.0 * GELU_CUBIC) + SQRT_8_OVER_PI;
        gelu_logit(x).sigmoid() + x * logit_slope * gelu_logit(x).apply(SigmoidSlope)
    };
    /// `x * sigmoid(x)`.
    SiluOp silu: |x| x.maximum(-SATURATED) * x.sigmoid(), |x, _| {
        let x = unsaturated(x);
        x.sigmoid() + x * x.apply(SigmoidSlope)
    };
    /// `ln(1 + e^x)`, which does not overflow.
    SoftplusOp softplus: |x| x.maximum(0) + (-x.abs()).exp().ln_1p(), |x, _| x.sigmoid();
    /// `x * clamp(x + 3, 0, 6) / 6`. Its derivative is 0 at -3, and 1 at 3.
    HardswishOp hardswish: |x| {
        let low = x.maximum(-3);
        x.greater_equal(3).choose(x, low * (low + 3.0) / 6.0)
    }, |x, _| x.less_equal(-3).choose(0, x.greater_equal(3).choose(1, x / 3.0 + 0.5));
    /// `x * tanh(softplus(x))`.
    MishOp mish: |x| x.maximum(-SATURATED) * x.softplus().tanh(), |x, _| {
        let x = unsaturated(x);
        x.softplus().tanh() + x * x.sigmoid() * (x.softplus() * 2.0).apply(SigmoidSlope) * 4.0
    };
}

const SQRT_8_OVER_PI: f64 = FRAC_2_SQRT_PI / FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715 * SQRT_8_OVER_PI;

/// Beyond this, `e^-|x|` is 0 in every float type, and so is any tail that falls faster.
const SATURATED: f64 = 800.0;

/// `x` within [`SATURATED`], so that a power of it times a tail that has reached 0 is 0, and not `inf * 0`.
fn unsaturated(x: Var) -> Var {
    x.maximum(-SATURATED).minimum(SATURATED)
}

fn normal_cdf(x: Var) -> Var {
    x.unary(Prim::NormalCdf)
}

fn normal_density(x: Var) -> Var {
    (x.square() * -0.5).exp() * (SQRT_8_OVER_PI / 4.0)
}

/// What `gelu_tanh` takes the sigmoid of.
fn gelu_logit(x: Var) -> Var {
    x * (x * x * GELU_CUBIC + SQRT_8_OVER_PI)
}

/// The derivative of the sigmoid `s`.
struct SigmoidSlope;

impl UnaryOp for SigmoidSlope {
    const NAME: &str = "sigmoid";
    // Equal to s (1 - s), but that form loses every digit once s rounds to 1.
    fn formula<'g>(&self, x: Var<'g>) -> Var<'g> {
        let tail = (-x.abs()).exp();
        tail / ((tail + 1.0) * (tail + 1.0))
    }
    // Equal to y (1 - 2 s), which cancels near 0.
    fn derivative<'g>(&self, x: Var<'g>, y: Var<'g>) -> Var<'g> {
        y * (x * -0.5).tanh()
    }
}
