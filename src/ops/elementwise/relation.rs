//! The six comparisons. They never round an integer, as promoting both sides to one float type would.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::{Prim, Var, expr};
use std::cmp::Ordering;

#[derive(Clone, Copy)]
pub(super) enum Relation {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

/// The formula of `$relation` between two terms of its inputs.
macro_rules! formula {
    ($relation:expr, |$($input:ident),+| $a:expr, $b:expr) => {
        match $relation {
            Relation::Equal => expr!(|$($input),+| $a.equal($b).0),
            Relation::NotEqual => expr!(|$($input),+| $a.not_equal($b).0),
            Relation::Less => expr!(|$($input),+| $a.less($b).0),
            Relation::LessEqual => expr!(|$($input),+| $a.less_equal($b).0),
            Relation::Greater => expr!(|$($input),+| $a.greater($b).0),
            Relation::GreaterEqual => expr!(|$($input),+| $a.greater_equal($b).0),
        }
    };
}

impl Relation {
    /// Compares `lhs` with `rhs`, whose types promote to `promoted`, and returns the mask.
    pub(super) fn between(self, op: &'static str, lhs: &Value, rhs: Arg, promoted: Kind) -> Result<Value> {
        let rhs = match &rhs {
            Arg::Number(number) => return self.with_number(op, lhs, *number),
            tensor => tensor.value().expect("it is no number"),
        };
        let kind = match (lhs.kind(), rhs.kind()) {
            _ if !promoted.is_float() => promoted,
            (Kind::I64, _) => return self.of_i64_and_float(op, lhs, rhs),
            (_, Kind::I64) => return self.reversed().of_i64_and_float(op, rhs, lhs),
            (a, b) if a.is_rounded_by_f32() || b.is_rounded_by_f32() => Kind::F64,
            _ => promoted,
        };
        self.in_type(op, kind).of([lhs, rhs])
    }

    fn in_type(self, op: &'static str, kind: Kind) -> Elementwise {
        Elementwise::mask(op, formula!(self, |a, b| a, b), kind)
    }

    fn reversed(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessEqual => Self::GreaterEqual,
            Self::Greater => Self::Less,
            Self::GreaterEqual => Self::LessEqual,
            symmetric => symmetric,
        }
    }

    /// Compares in the type of `x`, with the nearest element in place of `number`. No element lies between the two, so
    /// only a tie needs correcting.
    fn with_number(self, op: &'static str, x: &Value, number: Number) -> Result<Value> {
        let nearest = number.nearest(x.kind());
        let order = match (number, nearest) {
            // A stored 0.1 equals the scalar 0.1.
            (Number::Float(_), Number::Float(rounded)) if rounded.is_finite() => Some(Ordering::Equal),
            _ => nearest.compare(number),
        };
        let relation = match (self, order) {
            (_, Some(Ordering::Equal)) => self,
            (Self::Less | Self::LessEqual, Some(Ordering::Less)) => Self::LessEqual,
            (Self::Less | Self::LessEqual, Some(Ordering::Greater)) => Self::Less,
            (Self::Greater | Self::GreaterEqual, Some(Ordering::Less)) => Self::Greater,
            (Self::Greater | Self::GreaterEqual, Some(Ordering::Greater)) => Self::GreaterEqual,
            // No element equals the number, and none is ordered with NaN.
            (Self::NotEqual, _) => return Elementwise::mask(op, expr!(|x| (!x.less(x)).0), x.kind()).of([x]),
            _ => return Elementwise::mask(op, expr!(|x| x.less(x).0), x.kind()).of([x]),
        };
        relation.in_type(op, x.kind()).run(&mut [x.into(), Arg::Number(nearest)])
    }

    /// No type holds every `i64` and every float, so each integer is split into two parts that `f64` holds exactly.
    fn of_i64_and_float(self, op: &'static str, integers: &Value, floats: &Value) -> Result<Value> {
        let part = Elementwise::new(op, expr!(|x, bits| x.binary(Prim::BitAnd, bits)), Kind::I64);
        let [high, low] =
            [!0xffff, 0xffff].map(|bits| part.clone().run(&mut [integers.into(), Arg::Number(Number::Int(bits))]));
        let formula = formula!(self, |high, low, x| difference(high, low, x), 0);
        Elementwise::mask(op, formula, Kind::F64).of([&high?, &low?, floats])
    }
}

/// Returns a number with the sign of `high + low - x`. The rounded `high + low` is on the right side of `x` unless it
/// equals `x`, and in that case `high - x + low` is exact.
fn difference<'g>(high: Var<'g>, low: Var<'g>, x: Var<'g>) -> Var<'g> {
    (high + low).equal(x).choose(high - x + low, high + low - x)
}
