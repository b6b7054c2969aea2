//! Converting elements. The backward pass needs this op itself, so it is here and not in `ops`.
use crate::autodiff::{Backward, Batch, Call, Elementwise, Form, Op, Spec, Value};
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct Cast {
    pub(crate) to: Kind,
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
        pass.give_masked(0, gradient.cast(pass.name, pass.gradient_spec(0).kind)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { to: self.to })
    }

    fn form(&self, call: &Call) -> Form {
        let (x, fuses) = (call.operand(0), |kind| matches!(kind, Kind::F32 | Kind::F64));
        // Either way it converts once. A formula joins only those that compute in the same type.
        let compute = if fuses(self.to) && !fuses(x.kind()) { self.to } else { x.kind() };
        let formula = Elementwise::copy(call.name, compute, self.to);
        Form::Formula { formula, over: *x.dims(), reduce_op: ReduceOp::Sum }
    }
}
