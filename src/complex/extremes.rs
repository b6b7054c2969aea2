//! The product, the quotient and the exponential of complex numbers, with no step that overflows before the result
//! does, and with their limits at infinity.
//!
//! Each gives the real part. A part that is exactly 0 counts as absent, so it stays 0 beside an infinity.
use crate::kernel::Var;

/// `x * y`, where 0 times an infinity is 0.
fn times<'g>(x: Var<'g>, y: Var<'g>) -> Var<'g> {
    ((x.equal(0) & y.is_inf()) | (x.is_inf() & y.equal(0))).choose(0, x * y)
}

/// The real part of `(a + i b) (c + i d)`. No product overflows once both of its factors are multiplied by `shrink`.
pub(super) fn product<'g>([a, b, c, d, shrink]: [Var<'g>; 5]) -> Var<'g> {
    let plain = a * c - b * d;
    let shrunk = |x: Var<'g>, y: Var<'g>| (x.is_inf() | y.is_inf()).choose(times(x, y), (x * shrink) * (y * shrink));
    let (whole, careful) = (times(a, c) - times(b, d), (shrunk(a, c) - shrunk(b, d)) / shrink / shrink);
    // Zero times infinity has no limit.
    let has_zero = (a.equal(0) & b.equal(0)) | (c.equal(0) & d.equal(0));
    has_zero.choose(plain, whole.is_finite().choose(whole, careful))
}

/// The constant by which a quotient's dividend `a + i b` is divided first, given the `unit` of its divisor. It keeps a
/// sum of two parts from overflowing, and a product from losing digits as a subnormal number.
pub(super) fn dividend_unit<'g>([a, b, unit]: [Var<'g>; 3]) -> Var<'g> {
    let size = a.abs().maximum(b.abs());
    let is_tiny = size.greater(0) & size.less(2f64.powi(-120)) & unit.less(2f64.powi(-20));
    (size.greater(2f64.powi(100)) & unit.greater(1)).choose(4, is_tiny.choose(2f64.powi(-60), 1))
}

/// The real part of `(a + i b) / (c + i d)`. The divisor is scaled by a constant `unit`, the magnitude of its larger
/// part, so that its square neither overflows nor underflows.
pub(super) fn quotient<'g>([a, b, c, d, unit, dividend_unit]: [Var<'g>; 6]) -> Var<'g> {
    // An infinite divisor keeps its direction, and 0 is taken as real.
    let direction = |x: Var<'g>, at_zero: i32| unit.equal(0).choose(at_zero, x.is_inf().choose(x.sign(), x / unit));
    let (a, b, c, d) = (a / dividend_unit, b / dividend_unit, direction(c, 1), direction(d, 0));
    (times(a, c) + times(b, d)) / (c * c + d * d) / (unit / dividend_unit)
}

/// `e^re * wave`, for a sine or a cosine, where the power may overflow and the product not.
pub(super) fn grown<'g>(re: Var<'g>, wave: Var<'g>) -> Var<'g> {
    let root = (re * 0.5).exp();
    let fourth_root = root.is_inf().choose(re * 0.25, 0).exp();
    let huge = (0..4).fold(wave, |product, _| times(product, fourth_root));
    // Towards 0 the angle does not matter.
    re.equal(f64::NEG_INFINITY).choose(0, root.is_inf().choose(huge, root * wave * root))
}
