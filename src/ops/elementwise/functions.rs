//! Named elementwise functions. Their formulas and derivatives are the kernel ops of the same names.
use super::kink;
use super::zip::{Real, Zip, Zipped, ZippedReal};
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Fits, Float, Num, Number, Scalar};
use crate::error::Result;
use crate::kernel::{BinaryOp, Expr, UnaryOp, expr};
use crate::shape::Shape;
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// Defines methods that apply the `Var` methods of the same names. `input => output` becomes the doc example.
macro_rules! unary {
    ($($(#[$doc:meta])* $Bound:ident $name:ident | $try:ident: $input:literal => $output:literal;)*) => {
        twins! {$(
            $(#[$doc])*
            #[doc = example!(concat!(
                "assert_eq!(format!(\"{:.3}\", dev.tensor(", $input, ").", stringify!($name), "()), \"", $output, "\");"
            ))]
            fn $name | $try(&self) -> Self where [E: $Bound] {
                Elementwise::new(stringify!($name), expr!(|x| x.$name()), E::KIND).of([&self.value])
            }
        )*}
    };
}

/// As `unary!`, for two operands. Integers give `f32`.
macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident | $try:ident: $lhs:literal, $rhs:literal => $output:literal;)*) => {
        twins! {$(
            $(#[$doc])*
            #[doc = example!(concat!(
                "assert_eq!(format!(\"{:.3}\", dev.tensor(", $lhs, ").", stringify!($name), "(", $rhs, ")), \"", $output, "\");"
            ))]
            fn $name | $try[R](&self, mut rhs: R) -> ZippedReal<Self, R, D> where [Self: Zip<R>] {
                let formula = Elementwise::new(stringify!($name), expr!(|a, b| a.$name(b)), <Real<<Self as Zip<R>>::Elem>>::KIND);
                Self::operand(stringify!($name), self, &mut rhs).and_then(|rhs| formula.run(&mut [Arg::Shared(&self.value), rhs]))
            }
        )*}
    };
}

fn nan_to_num(x: &Value, replacements: [Number; 3]) -> Result<Value> {
    let (op, [nan, posinf, neginf]) = ("nan_to_num", replacements.map(Arg::Number));
    let kept = Elementwise::mask(op, expr!(|x| x.is_finite().0), x.kind());
    let x = if x.is_traced() { x.used_within(op, &kept.of([x])?)? } else { x.clone() };
    let args = &mut [(&x).into(), nan, posinf, neginf];
    Elementwise::new(op, expr!(|x, nan, posinf, neginf| x.nan_to_num(nan, posinf, neginf)), x.kind()).run(args)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    unary! {
        /// -1, 0 or 1, and NaN for NaN.
        Num sign | try_sign: "[0, 7]" => "[0, 1]";
        /// `x * x`.
        Num square | try_square: "[-2, 3]" => "[4, 9]";
        /// `max(x, 0)`, and NaN for NaN. Its derivative at 0 is 0.
        Num relu | try_relu: "[-2, 3]" => "[0, 3]";
        /// The square root.
        Float sqrt | try_sqrt: "[2.0, 9.0]" => "[1.414, 3.000]";
        /// `1 / sqrt(x)`.
        Float rsqrt | try_rsqrt: "[2.0, 4.0]" => "[0.707, 0.500]";
        /// `1 / x`.
        Float recip | try_recip: "[4.0, 0.5]" => "[0.250, 2.000]";
        /// `e^x`.
        Float exp | try_exp: "[0.0, 1.0]" => "[1.000, 2.718]";
        /// `e^x - 1`, accurate near 0.
        Float expm1 | try_expm1: "[0.0, 1.0]" => "[0.000, 1.718]";
        /// The natural logarithm.
        Float ln | try_ln: "[1.0, 2.0]" => "[0.000, 0.693]";
        /// `ln(1 + x)`, accurate near 0.
        Float ln_1p | try_ln_1p: "[0.0, 1.0]" => "[0.000, 0.693]";
        /// The sine of radians.
        Float sin | try_sin: "[0.0, 1.0]" => "[0.000, 0.841]";
        /// The cosine of radians.
        Float cos | try_cos: "[0.0, 1.0]" => "[1.000, 0.540]";
        /// The hyperbolic tangent.
        Float tanh | try_tanh: "[0.0, 1.0]" => "[0.000, 0.762]";
        /// `1 / (1 + e^-x)`.
        Float sigmoid | try_sigmoid: "[0.0, 1.0]" => "[0.500, 0.731]";
        /// The error function.
        Float erf | try_erf: "[0.0, 1.0]" => "[0.000, 0.843]";
        /// `x` times the standard normal distribution function of `x`.
        Float gelu | try_gelu: "[1.0, 2.0]" => "[0.841, 1.954]";
        /// The tanh approximation of [`gelu`](Self::gelu), as in GPT-2.
        Float gelu_tanh | try_gelu_tanh: "[1.0, 2.0]" => "[0.841, 1.955]";
        /// `x * sigmoid(x)`.
        Float silu | try_silu: "[0.0, 1.0]" => "[0.000, 0.731]";
        /// `ln(1 + e^x)`, which does not overflow.
        Float softplus | try_softplus: "[0.0, 9.0]" => "[0.693, 9.000]";
        /// `x * clamp(x + 3, 0, 6) / 6`, as in MobileNetV3.
        Float hardswish | try_hardswish: "[1.0, 4.0]" => "[0.667, 4.000]";
        /// `x * tanh(softplus(x))`.
        Float mish | try_mish: "[0.0, 1.0]" => "[0.000, 0.865]";
        /// The largest whole number not above `x`. Its gradient is 0.
        Float floor | try_floor: "[0.7, 2.0]" => "[0.000, 2.000]";
        /// The smallest whole number not below `x`. Its gradient is 0.
        Float ceil | try_ceil: "[0.2, 2.0]" => "[1.000, 2.000]";
        /// The nearest whole number; a half goes to the even one. Its gradient is 0.
        Float round | try_round: "[1.5, 2.5]" => "[2.000, 2.000]";
        /// The tangent of radians.
        Float tan | try_tan: "[0.0, 1.0]" => "[0.000, 1.557]";
        /// The inverse sine, in radians.
        Float asin | try_asin: "[0.0, 1.0]" => "[0.000, 1.571]";
        /// The inverse cosine, in radians.
        Float acos | try_acos: "[0.0, 1.0]" => "[1.571, 0.000]";
        /// The inverse tangent, in radians.
        Float atan | try_atan: "[0.0, 1.0]" => "[0.000, 0.785]";
        /// The hyperbolic sine.
        Float sinh | try_sinh: "[0.0, 1.0]" => "[0.000, 1.175]";
        /// The hyperbolic cosine.
        Float cosh | try_cosh: "[0.0, 1.0]" => "[1.000, 1.543]";
        /// The inverse hyperbolic sine.
        Float asinh | try_asinh: "[0.0, 1.0]" => "[0.000, 0.881]";
        /// The inverse hyperbolic cosine.
        Float acosh | try_acosh: "[1.0, 2.0]" => "[0.000, 1.317]";
        /// The inverse hyperbolic tangent.
        Float atanh | try_atanh: "[0.0, 0.5]" => "[0.000, 0.549]";
        /// `2^x`.
        Float exp2 | try_exp2: "[0.5, 3.0]" => "[1.414, 8.000]";
        /// The logarithm to base 2.
        Float log2 | try_log2: "[3.0, 8.0]" => "[1.585, 3.000]";
        /// The logarithm to base 10.
        Float log10 | try_log10: "[2.0, 100.0]" => "[0.301, 2.000]";
        /// `1 - erf(x)`, accurate where that is small.
        Float erfc | try_erfc: "[0.0, 1.0]" => "[1.000, 0.157]";
        /// `ln |Γ(x)|`. Near its zeros the error is absolute, not relative.
        Float lgamma | try_lgamma: "[1.0, 5.0]" => "[0.000, 3.178]";
        /// The nearest whole number that is no further from 0. Its gradient is 0.
        Float trunc | try_trunc: "[1.7, 2.0]" => "[1.000, 2.000]";
    }

    binary! {
        /// The angle of the point `(rhs, self)`, from -π to π.
        atan2 | try_atan2: "[1.0, 0.0]", "-1.0" => "[2.356, 3.142]";
        /// `ln(e^self + e^rhs)`, which does not overflow.
        logaddexp | try_logaddexp: "[0.0, 2.0]", "0.0" => "[0.693, 2.127]";
    }

    twins! {
        /// `|x|`. Its derivative at 0 is 0. The lowest integer wraps to itself.
        #[doc = example!("assert_eq!(dev.tensor([-2, 3]).abs().array(), [2, 3]);")]
        fn abs | try_abs(&self) -> Self where [E: Num] {
            kink::abs(&self.value)
        }

        /// `sqrt(self^2 + rhs^2)`, which overflows only if the result does.
        #[doc = example!("assert_eq!(dev.tensor([3.0, 0.0]).hypot(4.0).array(), [5.0, 4.0]);")]
        fn hypot | try_hypot[R](&self, mut rhs: R) -> ZippedReal<Self, R, D> where [Self: Zip<R>] {
            let kind = <Real<<Self as Zip<R>>::Elem>>::KIND;
            Self::operand("hypot", self, &mut rhs).and_then(|rhs| kink::hypot("hypot", &self.value, rhs, kind))
        }

        /// `x` where it is positive, and `x * slope` elsewhere.
        #[doc = example!("assert_eq!(dev.tensor([-4.0, 2.0]).leaky_relu(0.25).array(), [-1.0, 2.0]);")]
        fn leaky_relu | try_leaky_relu(&self, slope: impl Scalar) -> Self where [E: Float] {
            Elementwise::new("leaky_relu", expr!(|x, slope| x.leaky_relu(slope)), E::KIND)
                .run(&mut [Arg::Shared(&self.value), Arg::Number(slope.number())])
        }

        /// Replaces NaN, `inf` and `-inf`, which then have no gradient. NumPy's defaults are 0, `MAX` and `MIN`.
        #[doc = example!("assert_eq!(dev.tensor([f32::NAN, 1.0, f32::INFINITY]).nan_to_num(0, 9, -9).array(), [0.0, 1.0, 9.0]);")]
        fn nan_to_num | try_nan_to_num(&self, nan: impl Scalar, posinf: impl Scalar, neginf: impl Scalar) -> Self where [E: Float] {
            nan_to_num(&self.value, [nan.number(), posinf.number(), neginf.number()])
        }

        /// Limits to `min..=max`, and gives `max` if they are reversed. NaN stays NaN, and the gradient passes at
        /// the bounds.
        #[doc = example!("assert_eq!(dev.tensor([-4.0, 0.5, 2.0]).clamp(0.0, 1.0).array(), [0.0, 0.5, 1.0]);")]
        fn clamp | try_clamp[X: Fits<E>](&self, min: X, max: X) -> Self {
            Elementwise::new("clamp", expr!(|x, min, max| x.clamp(min, max)), E::KIND)
                .run(&mut [Arg::Shared(&self.value), Arg::Number(min.number()), Arg::Number(max.number())])
        }

        /// [`clamp`](Self::clamp) from below only.
        #[doc = example!("assert_eq!(dev.tensor([-4i32, 2]).clamp_min(1).array(), [1, 2]);")]
        fn clamp_min | try_clamp_min[X: Fits<E>](&self, min: X) -> Self {
            Elementwise::new("clamp_min", expr!(|x, min| x.clamp_min(min)), E::KIND)
                .run(&mut [Arg::Shared(&self.value), Arg::Number(min.number())])
        }

        /// [`clamp`](Self::clamp) from above only.
        #[doc = example!("assert_eq!(dev.tensor([-4i32, 2]).clamp_max(1).array(), [-4, 1]);")]
        fn clamp_max | try_clamp_max[X: Fits<E>](&self, max: X) -> Self {
            Elementwise::new("clamp_max", expr!(|x, max| x.clamp_max(max)), E::KIND)
                .run(&mut [Arg::Shared(&self.value), Arg::Number(max.number())])
        }

        /// The larger of each pair, or NaN if either is. A tie splits the gradient evenly.
        #[doc = example!("assert_eq!(dev.tensor([1, 5]).maximum(dev.tensor([3, 4])).array(), [3, 5]);")]
        fn maximum | try_maximum[R](&self, mut rhs: R) -> Zipped<Self, R, D> where [Self: Zip<R>] {
            let formula = Elementwise::new("maximum", expr!(|a, b| a.maximum(b)), <Self as Zip<R>>::Elem::KIND);
            Self::operand("maximum", self, &mut rhs).and_then(|rhs| formula.run(&mut [Arg::Shared(&self.value), rhs]))
        }

        /// The smaller of each pair, or NaN if either is. A tie splits the gradient evenly.
        #[doc = example!("assert_eq!(dev.tensor([1, 5]).minimum(dev.tensor([3, 4])).array(), [1, 4]);")]
        fn minimum | try_minimum[R](&self, mut rhs: R) -> Zipped<Self, R, D> where [Self: Zip<R>] {
            let formula = Elementwise::new("minimum", expr!(|a, b| a.minimum(b)), <Self as Zip<R>>::Elem::KIND);
            Self::operand("minimum", self, &mut rhs).and_then(|rhs| formula.run(&mut [Arg::Shared(&self.value), rhs]))
        }

        /// Applies a kernel op. [`UnaryOp`] shows how to write one.
        #[doc = example!("assert_eq!(dev.tensor([4.0, 9.0]).apply(shapewise::kernel::SqrtOp).array(), [2.0, 3.0]);")]
        fn apply | try_apply[Op: UnaryOp](&self, op: Op) -> Self where [E: Float] {
            Elementwise::new(Op::NAME, Expr::new(1, |vars| vars[0].apply(op)).into(), E::KIND).of([&self.value])
        }

        /// Applies a kernel op of two arguments. [`BinaryOp`] shows how to write one.
        #[doc = example!("assert_eq!(dev.tensor([4.0, 9.0]).apply_with(1, shapewise::kernel::SubOp).array(), [3.0, 8.0]);")]
        fn apply_with | try_apply_with[R, Op: BinaryOp](&self, mut rhs: R, op: Op) -> ZippedReal<Self, R, D> where [Self: Zip<R>] {
            let formula = Elementwise::new(Op::NAME, Expr::new(2, |vars| vars[0].apply_with(vars[1], op)).into(), <Real<<Self as Zip<R>>::Elem>>::KIND);
            Self::operand(Op::NAME, self, &mut rhs).and_then(|rhs| formula.run(&mut [Arg::Shared(&self.value), rhs]))
        }
    }

    twins! {
        effects:
        /// Writes [`square`](Self::square) to `out`, which must have this tensor's sizes. It reuses the memory of `out`
        /// unless another tensor shares that.
        #[doc = example!(
            "let mut out = dev.zeros();"
            "dev.tensor([2, -3]).square_into(&mut out);"
            "assert_eq!(out.array(), [4, 9]);"
        )]
        fn square_into | try_square_into(&self, out: &mut Self) -> () where [E: Num] {
            Elementwise::new("square", expr!(|x| x.square()), E::KIND).run_into(&mut [Arg::Shared(&self.value)], out.writable("square_into")?)
        }
    }
}
