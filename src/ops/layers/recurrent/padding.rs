//! Sequences of different lengths, padded at the end.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Array;
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{Cond, expr};
use crate::ops::guard::unless_flagged;

/// The steps that lie past the end of their sequence.
pub(crate) struct Padding {
    /// `[.., length, 1]` of `bool`.
    pub(super) flags: Value,
}

impl Padding {
    /// The padding of `x`, which is `[.., length, inputs]`, if it has `lengths`.
    pub(crate) fn after(op: &'static str, lengths: Option<&Value>, x: &Value) -> Result<Option<Self>> {
        let Some(lengths) = lengths else { return Ok(None) };
        let (batch, steps) = (&x.require_matrices(op)?.dims()[..x.rank() - 2], x.dims()[x.rank() - 2]);
        if lengths.dims()[..] != *batch {
            let rule = format!("the lengths must be {batch:?}, one for each sequence");
            return Err(Error::incompatible(op, x.dims(), lengths.dims(), rule));
        }
        let outside = expr!(|length, most| (length.less(0) | length.greater(most)).0);
        let outside = Elementwise::mask(op, outside, Kind::I64)
            .run(&mut [lengths.into(), Arg::Number(Number::Int(steps as i64))])?;
        let lengths = unless_flagged(op, lengths, &outside, |op, at| {
            Error::argument(op, format!("the length of sequence {at:?} is negative, or more than the input has steps"))
        })?;
        let lengths = lengths.reshape(op, &[batch, &[1, 1]].concat())?;
        let positions = Value::from(Array::positions(op, x.backend(), steps)?).reshape(op, &[steps, 1])?;
        let is_past = Elementwise::mask(op, expr!(|position, length| position.greater_equal(length).0), Kind::I64);
        Ok(Some(Self { flags: is_past.of([&positions, &lengths])? }))
    }

    /// Zeroes the padded steps of `x`. It selects and does not multiply, so that NaN in the padding reaches no
    /// gradient.
    pub(super) fn zeroed(&self, op: &'static str, x: &Value) -> Result<Value> {
        Elementwise::new(op, expr!(|x, padding| Cond(padding).choose(0, x)), x.kind()).of([x, &self.flags])
    }
}
