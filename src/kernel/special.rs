//! The inverse and hyperbolic functions, and `lgamma`, each in a form that is accurate to both ends of its range.
use super::unary::{composites, unary_op};
use super::{UnaryOp, Var};
use std::f64::consts::{LN_2, PI};

/// In every float type, `x^2 + 1` rounds to `x^2` above this, and `x + x^3` rounds to `x` below its inverse.
const LARGE: f64 = 1e9;

composites! {
    /// The tangent of radians.
    TanOp tan: |x| x.sin() / x.cos(), |_, y| y * y + 1.0;
    /// The inverse sine.
    AsinOp asin: |x| x.atan2(other_leg(x)), |x, _| 1.0 / other_leg(x);
    /// The inverse cosine.
    AcosOp acos: |x| other_leg(x).atan2(x), |x, _| -1.0 / other_leg(x);
    /// The inverse tangent.
    AtanOp atan: |x| x.atan2(1), |x, _| 1.0 / (x * x + 1.0);
    /// The hyperbolic sine.
    // By the half angle, since `e^x` overflows before the result does.
    SinhOp sinh: |x| odd(x, |size| {
        let grown = (size * 0.5).expm1();
        let bounded = grown.minimum(LARGE * LARGE);
        (grown + bounded / (bounded + 1.0)) * 0.5 * (grown + 1.0 + 1.0 / (bounded + 1.0))
    }), |x, _| x.cosh();
    /// The hyperbolic cosine.
    CoshOp cosh: |x| {
        let half = (x.abs() * 0.5).exp();
        half * 0.5 * half + 0.5 / (half * half)
    }, |x, _| x.sinh();
    /// The inverse hyperbolic sine.
    AsinhOp asinh: |x| odd(x, |size| log_of_double(size, size + size * size / ((size * size + 1.0).sqrt() + 1.0))),
        |x, _| 1.0 / x.hypot(1);
    /// The inverse hyperbolic cosine.
    AcoshOp acosh: |x| x.less(1).choose(f64::NAN, log_of_double(x, x - 1.0 + ((x - 1.0) * (x + 1.0)).sqrt())),
        |x, _| 1.0 / ((x - 1.0).sqrt() * (x + 1.0).sqrt());
    /// The inverse hyperbolic tangent.
    AtanhOp atanh: |x| odd(x, |size| ((size + size) / (1.0 - size)).ln_1p() * 0.5), |x, _| 1.0 / ((1.0 - x) * (1.0 + x));
    /// `ln |Γ(x)|`. Its derivative is the digamma function.
    LgammaOp lgamma: |x| lgamma(x), |x, _| digamma(x);
}

/// `sqrt(1 - x^2)`, which does not cancel near 1.
fn other_leg(x: Var) -> Var {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

/// An odd function with slope 1 at 0, from its values at `|x|`.
fn odd<'g>(x: Var<'g>, of_size: impl FnOnce(Var<'g>) -> Var<'g>) -> Var<'g> {
    let y = of_size(x.abs());
    x.abs().less(1.0 / LARGE).choose(x, x.less(0).choose(-y, y))
}

/// `ln(1 + excess)`, where for large `x` that sum is `2 x`, and `excess` may have overflowed.
fn log_of_double<'g>(x: Var<'g>, excess: Var<'g>) -> Var<'g> {
    let is_large = x.greater(LARGE);
    is_large.choose(x - 1.0, excess).ln_1p() + is_large.choose(LN_2, 0)
}

/// Stirling's series is taken this far above `|x|`, where its terms below reach the last digit of an `f64`.
const SHIFT: i64 = 8;
/// The Bernoulli numbers from the second to the 16th that are not 0.
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

/// The sum of `B(n) * step^(n - 2) / divisor(n)` over even `n`.
fn stirling<'g>(step: Var<'g>, divisor: impl Fn(f64) -> f64) -> Var<'g> {
    let terms =
        BERNOULLI.iter().enumerate().rev().map(|(i, number)| step.constant(number / divisor(2.0 * i as f64 + 2.0)));
    terms.reduce(|sum, term| sum * (step * step) + term).expect("there are terms")
}

/// `π x`, less whole multiples of π, with no rounding before that.
fn half_turns(x: Var) -> Var {
    (x - x.round()) * PI
}

fn lgamma(x: Var) -> Var {
    let (size, is_tiny) = (x.abs(), x.abs().less(1.0 / (LARGE * LARGE)));
    let step = 1.0 / (size + SHIFT);
    // Γ(x + 8) is Γ(x) times eight factors. Each is divided by x + 8, so that the product cannot overflow.
    let factors = (0..SHIFT).map(|i| (size + i) * step).reduce(|a, b| a * b).expect("there are factors");
    let rest = step * stirling(step, |n| n * (n - 1.0)) + ((2.0 * PI).ln() / 2.0 - SHIFT as f64 - 0.5);
    let of_size = (size - 0.5) * ((size + SHIFT).ln() - 1.0) + (rest - factors.ln());
    let of_size = (size.equal(1) | size.equal(2)).choose(0, of_size);

    // Γ(x) Γ(-x) = -π / (x sin(π x)), and near 0, Γ(x) = 1 / x.
    let reflection = -is_tiny.choose(size, (x * half_turns(x).sin()).abs() / PI).ln();
    let y = is_tiny.choose(reflection, x.less(0).choose(reflection - of_size, of_size));
    (x.is_inf() | (x.less_equal(0) & x.equal(x.round()))).choose(f64::INFINITY, y)
}

fn digamma(x: Var) -> Var {
    let (size, step) = (x.abs(), 1.0 / (x.abs() + SHIFT));
    let shifted = (size + SHIFT).ln() - step * (step * stirling(step, |n| n) + 0.5);
    let of_next = (1..SHIFT).rev().fold(shifted, |sum, i| sum - 1.0 / (size + i));
    of_next - x.less(0).choose(PI / half_turns(x).tan(), 1.0 / x)
}
