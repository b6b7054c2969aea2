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

impl<'g> Var<'g> {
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
