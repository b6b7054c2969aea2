//! Changing the element type of stored values. Floats may round, but no value may overflow or be truncated.
use crate::autodiff::{Because, Elementwise, Value};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::unless_flagged;

const OP: &str = "load";

/// Whether converting can do nothing worse than round. To `bool`, every value but 0 is `true`.
fn always_fits(from: Kind, to: Kind) -> bool {
    use Kind::{BF16, Bool, F16, F32, F64, I8, I16, I64, U8};
    match (from, to) {
        (Bool, _) | (_, Bool | F64) => true,
        (_, F32) => from != F64,
        (_, BF16) => !matches!(from, F32 | F64),
        (_, F16) => matches!(from, U8 | I8 | I16),
        (_, I64) => !from.is_float(),
        _ => false,
    }
}

/// `stored` with elements of type `kind`. Every load that converts goes through here.
/// # Errors
/// If a finite value would become infinite, or an integer type has no such value.
pub(crate) fn converted(stored: &Value, kind: Kind) -> Result<Value> {
    let from = stored.kind();
    let new = stored.cast(OP, kind)?;
    if from == kind || always_fits(from, kind) || stored.is_empty() {
        return Ok(new);
    }
    let formula = if kind.is_float() {
        expr!(|old, new| (old.is_finite() & new.is_inf()).0)
    } else {
        // 2^63 saturates to `i64::MAX`, which as a float is 2^63 again.
        expr!(|old, new| (old.not_equal(new) | old.greater_equal(9_223_372_036_854_775_808.0)).0)
    };
    let compared_as = if from.is_float() && kind.is_float() { from } else { Kind::F64 };
    let misfits = Elementwise::mask(OP, formula, compared_as).of([stored, &new])?;
    if stored.is_placeholder() {
        let refusal = |op, index| Error::argument(op, format!("the element at {index:?} does not fit in its new type"));
        return unless_flagged(OP, &new, &misfits, refusal);
    }
    let Some(at) = misfits.array(Because::ReadOut).to_vec::<bool>(OP)?.into_iter().position(|misfit| misfit) else {
        return Ok(new);
    };
    let element = stored.reshape(OP, &[stored.len()])?.narrowed(OP, 0, at, 1).into_array(Because::ReadOut);
    let value = match from {
        Kind::F64 => format!("{:?}", element.to_vec::<f64>(OP)?[0]),
        _ if from.is_float() => format!("{:?}", element.to_vec::<f32>(OP)?[0]),
        _ => element.to_vec::<i64>(OP)?[0].to_string(),
    };
    let reason = format!("the value {value} does not fit in {kind}; load it as {from}, and round or clamp it first");
    Err(Error::argument(OP, reason))
}
