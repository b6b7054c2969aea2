//! Converting elements. The backward pass needs this op itself, so it is here and not in `ops`.
use super::{Backward, Call, Op, Spec, Value};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;

#[derive(Debug)]
pub(super) struct Cast {
    pub(super) to: Kind,
}

impl Op for Cast {
    fn name(&self) -> &'static str {
        "to_dtype"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec().with_kind(self.to)])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.operand(0).array.copied_as(call.name, self.to)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, gradient.cast(pass.name, pass.gradient_spec(0).kind)?)
    }
}
