//! Checks on values as an op, so that `compile` and `vmap` record them and repeat them on each call.
use crate::autodiff::{Backward, Batch, Because, Call, Form, Op, Spec, Value, apply_in};
use crate::device::Array;
use crate::error::{Error, Result};
use std::fmt;

/// Builds the error from the name of the user's op and the index of the first flag that is set.
pub(crate) type MakeError = fn(&'static str, Vec<usize>) -> Error;

/// Returns `x`, or an error if any element of `flags` is not 0.
pub(crate) fn unless_flagged(op: &'static str, x: &Value, flags: &Value, make_error: MakeError) -> Result<Value> {
    apply_in(op, Guard(make_error), [x, &flags.detached(Because::Discrete)])
}

struct Guard(MakeError);

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Guard")
    }
}

impl Op for Guard {
    fn name(&self) -> &'static str {
        "guard"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let flags = call.operand(1);
        match flags.array(Because::OpHasRule).to_vec::<bool>(call.name)?.into_iter().position(|flag| flag) {
            Some(at) => Err(self.0(call.name, flags.dims().unravel(at))),
            None => Ok(Some([call.array(0).clone()])),
        }
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self(self.0))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Check
    }
}
