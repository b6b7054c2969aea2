//! The built-in kernel ops of two arguments.
use super::{BinaryOp, Prim, Term, Var};

macro_rules! binary_op {
    ($(#[$doc:meta])* $Op:ident $name:ident: |$a:ident, $b:ident| $formula:expr, |$da:pat_param, $db:pat_param, $y:pat_param| $slopes:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $Op;

        impl BinaryOp for $Op {
            const NAME: &str = stringify!($name);
            fn formula<'g>(&self, $a: Var<'g>, $b: Var<'g>) -> Var<'g> {
                $formula
            }
            fn derivatives<'g>(&self, $da: Var<'g>, $db: Var<'g>, $y: Var<'g>) -> [Var<'g>; 2] {
                $slopes
            }
        }
    };
}

/// Ops that every device implements: `Struct name Prim: |a, b, y| [dy/da, dy/db]`.
macro_rules! primitives {
    ($($(#[$doc:meta])* $Op:ident $name:ident $prim:ident: |$a:pat_param, $b:pat_param, $y:pat_param| $slopes:expr;)*) => {
        $(binary_op!($(#[$doc])* $Op $name: |a, b| a.binary(Prim::$prim, b), |$a, $b, $y| $slopes);)*

        pub(super) fn derivatives_of<'g>(prim: Prim, a: Var<'g>, b: Var<'g>, y: Var<'g>) -> Option<[Var<'g>; 2]> {
            match prim {
                $(Prim::$prim => Some($Op.derivatives(a, b, y)),)*
                _ => None,
            }
        }
    };
}

primitives! {
    /// `a + b`.
    AddOp add Add: |_, _, y| [y.constant(1); 2];
    /// `a - b`.
    SubOp sub Sub: |_, _, y| [y.constant(1), y.constant(-1)];
    /// `a * b`.
    MulOp mul Mul: |a, b, _| [b, a];
    /// `a / b`.
    // Not -a / b^2: the square overflows or underflows long before the derivative does.
    DivOp div Div: |_, b, y| [1.0 / b, y / b * -1.0];
    /// `a` to the power `b`, with the special values of C's `pow`.
    PowOp pow Pow: |a, b, y| {
        // The base is replaced only where 0 * inf would form. Choosing 0 for every b = 0 would lose d2y / da db.
        let flat_in_a = b.equal(0) & !(1.0 / a).is_finite();
        let flat_in_b = a.equal(0) & b.greater_equal(0);
        // An infinite argument that takes the power to 0, as in inf^-1 and 0.5^inf, takes its slopes there too.
        let vanishes = ((a.abs() - 1.0) * b).equal(f64::NEG_INFINITY);
        [b * flat_in_a.choose(1, a).pow(b - 1.0), y * flat_in_b.choose(1, a).ln()].map(|slope| vanishes.choose(0, slope))
    };
    /// `a - b * floor_div(a, b)`, which has the sign of `b`, as in Python.
    RemOp rem Rem: |a, b, y| [y.constant(1), -a.floor_div(b)];
    /// The floor of the exact quotient.
    FloorDivOp floor_div FloorDiv: |_, _, y| [y.constant(0); 2];
    /// The angle of the point `(b, a)`, from -π to π. Its gradient at the origin is 0.
    Atan2Op atan2 Atan2: |a, b, _| {
        let radius = a.hypot(b);
        [b, -a].map(|side| (radius.equal(0) | radius.is_inf()).choose(0, side / radius / radius))
    };
    /// `sqrt(a^2 + b^2)`, which overflows only if the result does. Its gradient at the origin is 0.
    HypotOp hypot Hypot: |a, b, y| [a, b].map(|side| (y.equal(0) | side.is_inf()).choose(side.sign(), side / y));
    /// The larger, or NaN if either is. A tie splits the gradient evenly.
    MaximumOp maximum Maximum: |a, b, _| [share_unless_below(a, b), share_unless_below(b, a)];
    /// The smaller, or NaN if either is. A tie splits the gradient evenly.
    MinimumOp minimum Minimum: |a, b, _| [share_unless_below(b, a), share_unless_below(a, b)];
}

fn share_unless_below<'g>(a: Var<'g>, b: Var<'g>) -> Var<'g> {
    a.less(b).choose(0, a.equal(b).choose(0.5, 1))
}

binary_op!(
    /// `a` if it is positive, else `a * b`.
    // A slope of 0 takes -inf to 0, as it does every other negative number.
    LeakyReluOp leaky_relu: |x, slope| x.greater(0).choose(x, slope.equal(0).choose(x.maximum(-1), x) * slope),
    |x, slope, _| [x.greater(0).choose(1, slope), x.greater(0).choose(0, x)]
);

binary_op!(
    /// `a`, raised to `b` if below it. At the bound the gradient goes to `a`.
    ClampMinOp clamp_min: |x, min| x.maximum(min),
    |x, min, _| [x.greater_equal(min).choose(1, 0), x.less(min).choose(1, 0)]
);

binary_op!(
    /// `a`, lowered to `b` if above it. At the bound the gradient goes to `a`.
    ClampMaxOp clamp_max: |x, max| x.minimum(max),
    |x, max, _| [x.less_equal(max).choose(1, 0), x.greater(max).choose(1, 0)]
);

binary_op!(
    /// `ln(e^a + e^b)`, which does not overflow.
    LogAddExpOp logaddexp: |a, b| a.maximum(b) + (-gap(a, b).abs()).exp().ln_1p(),
    |a, b, _| [gap(a, b).sigmoid(), (-gap(a, b)).sigmoid()]
);

/// `a - b`, which is 0 for equal infinities too.
fn gap<'g>(a: Var<'g>, b: Var<'g>) -> Var<'g> {
    (a.equal(b) & a.is_inf()).choose(0, a - b)
}

impl<'g> Var<'g> {
    /// See [`FloorDivOp`].
    pub fn floor_div(self, rhs: impl Term<'g>) -> Self {
        FloorDivOp.formula(self, rhs.beside(self))
    }

    /// See [`Atan2Op`].
    pub fn atan2(self, x: impl Term<'g>) -> Self {
        Atan2Op.formula(self, x.beside(self))
    }

    /// See [`HypotOp`].
    pub fn hypot(self, rhs: impl Term<'g>) -> Self {
        HypotOp.formula(self, rhs.beside(self))
    }

    /// The number that lies a `share` of the way from this one to `far`. With a share from 0 to 1/2 it is never outside
    /// the two, and it moves one way only as the share grows.
    pub(crate) fn toward(self, far: Self, share: Self) -> Self {
        let (weighted, distance) = (self * (1.0 - share) + far * share, far - self);
        let between = distance.is_finite().choose(self + distance * share, weighted).differentiated_as(weighted);
        // A share of 0 must not meet an infinity.
        share.equal(0).choose(self, between)
    }

    /// See [`LogAddExpOp`].
    pub fn logaddexp(self, rhs: impl Term<'g>) -> Self {
        self.apply_with(rhs, LogAddExpOp)
    }

    /// This value, with NaN, `inf` and `-inf` replaced.
    pub fn nan_to_num(self, nan: impl Term<'g>, posinf: impl Term<'g>, neginf: impl Term<'g>) -> Self {
        self.is_finite().choose(self, self.is_nan().choose(nan, self.greater(0).choose(posinf, neginf)))
    }

    /// See [`PowOp`].
    pub fn pow(self, exponent: impl Term<'g>) -> Self {
        PowOp.formula(self, exponent.beside(self))
    }

    /// See [`MaximumOp`].
    pub fn maximum(self, rhs: impl Term<'g>) -> Self {
        MaximumOp.formula(self, rhs.beside(self))
    }

    /// See [`MinimumOp`].
    pub fn minimum(self, rhs: impl Term<'g>) -> Self {
        MinimumOp.formula(self, rhs.beside(self))
    }

    /// See [`LeakyReluOp`].
    pub fn leaky_relu(self, slope: impl Term<'g>) -> Self {
        self.apply_with(slope, LeakyReluOp)
    }

    /// `self` where it is positive, and `alpha * (e^self - 1)` elsewhere.
    pub fn elu(self, alpha: impl Term<'g>) -> Self {
        // The side that is not chosen must not overflow, or its gradient would be `0 * inf`.
        let positive = self.greater(0);
        positive.choose(self, positive.choose(0, self).expm1() * alpha)
    }

    /// See [`ClampMinOp`].
    pub fn clamp_min(self, min: impl Term<'g>) -> Self {
        self.apply_with(min, ClampMinOp)
    }

    /// See [`ClampMaxOp`].
    pub fn clamp_max(self, max: impl Term<'g>) -> Self {
        self.apply_with(max, ClampMaxOp)
    }

    /// [`clamp_min`](Self::clamp_min), then [`clamp_max`](Self::clamp_max).
    pub fn clamp(self, min: impl Term<'g>, max: impl Term<'g>) -> Self {
        self.clamp_min(min).clamp_max(max)
    }
}
