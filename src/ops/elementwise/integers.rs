//! Remainders, floor division and powers, where integers need more care than the bare formula takes.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Array;
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::guard::{MakeError, unless_flagged};
use crate::shape::dims::Dims;

/// Prepares a remainder or a floor division of `lhs` by `rhs`. An integer divisor of 0 is an error.
pub(super) fn checked_division(formula: Elementwise, lhs: &Arg, rhs: &Arg) -> Result<Checked> {
    if formula.kind.is_float() {
        // Rounding an integer first would change the result by as much as the divisor.
        let rounds = [lhs, rhs].into_iter().filter_map(Arg::value).any(|x| x.kind().is_rounded_by_f32());
        return Ok(if rounds { Elementwise { compute: Kind::F64, ..formula } } else { formula }.into());
    }
    let make_error: MakeError = |op, at| {
        let cure = "an integer quotient or remainder needs another; replace it with `choose`, or convert to floats";
        Error::argument(op, format!("the divisor is 0{}, and {cure}", place(&at)))
    };
    let op = formula.name;
    let checked_rhs = match rhs.value() {
        _ if is_empty(lhs) => None,
        Some(divisor) => {
            let zeros = Elementwise::mask(op, expr!(|x| x.equal(0).0), divisor.kind()).of([divisor])?;
            Some(unless_flagged(op, divisor, &zeros, make_error)?)
        }
        None if matches!(rhs, Arg::Number(Number::Int(0))) => return Err(make_error(op, Vec::new())),
        None => None,
    };
    Ok(Checked { formula: wide_enough_for(formula, lhs), checked_rhs })
}

/// Prepares a power. A negative integer exponent is an error, unless the base is 1 or -1.
pub(super) fn checked_power(formula: Elementwise, base: &Arg, exponent: &Arg) -> Result<Checked> {
    let may_be_negative = match exponent {
        Arg::Number(number) => matches!(number, Number::Int(..0)),
        _ => exponent.value().is_some_and(|x| !matches!(x.kind(), Kind::U8 | Kind::U16 | Kind::U32)),
    };
    if formula.kind.is_float() || !may_be_negative {
        return Ok(formula.into());
    }
    let make_error: MakeError = |op, at| {
        let cure = "so the power is no integer; use a float exponent, or convert with `to_dtype`";
        Error::argument(op, format!("the exponent is negative{}, {cure}", place(&at)))
    };
    let (op, formula) = (formula.name, wide_enough_for(formula, base));
    let is_fraction = expr!(|base, exponent| (exponent.less(0) & base.abs().not_equal(1)).0);
    let flags = Elementwise::mask(op, is_fraction, formula.compute).run(&mut [base.shared(), exponent.shared()])?;
    let exponent = match exponent {
        Arg::Number(number) => Array::full(op, flags.backend(), &Dims::default(), formula.kind, *number)?.into(),
        _ => exponent.value().expect("it is no number").clone(),
    };
    Ok(Checked { formula, checked_rhs: Some(unless_flagged(op, &exponent, &flags, make_error)?) })
}

/// A formula of two operands that is ready to run.
pub(super) struct Checked {
    pub(super) formula: Elementwise,
    /// The right operand after its check. The op reads this one, so that `compile` and `vmap` keep the check.
    pub(super) checked_rhs: Option<Value>,
}

impl From<Elementwise> for Checked {
    #[inline(always)]
    fn from(formula: Elementwise) -> Self {
        Self { formula, checked_rhs: None }
    }
}

/// Makes `formula` compute in a type that holds `lhs`. A scalar `lhs` is an `i64`, whatever the tensor's type.
fn wide_enough_for(formula: Elementwise, lhs: &Arg) -> Elementwise {
    if lhs.value().is_none() { Elementwise { compute: Kind::I64, ..formula } } else { formula }
}

fn is_empty(arg: &Arg) -> bool {
    arg.value().is_some_and(|x| x.is_empty())
}

fn place(at: &[usize]) -> String {
    if at.is_empty() { String::new() } else { format!(" at {at:?}") }
}
