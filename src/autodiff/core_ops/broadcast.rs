//! Broadcasting, and summing back. Each is the other's gradient.
use crate::autodiff::{Backward, Batch, Call, Elementwise, Form, Op, Spec, Value};
use crate::device::{Array, ReduceOp};
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;

/// A view that repeats its operand up to the sizes `to`.
#[derive(Debug)]
pub(crate) struct BroadcastTo {
    pub(crate) to: Dims,
}

impl Op for BroadcastTo {
    fn name(&self) -> &'static str {
        "broadcast_to"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec().with_dims(self.to)])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = &call.operand(0).array;
        Ok(Some([x.view(x.layout().broadcast(&self.to))]))
    }

    fn takes_wide_gradient(&self, _: &Call) -> bool {
        true
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (dims, kind) = pass.gradient_parts(0);
        pass.give_masked(0, gradient.sum_to(pass.name, dims, kind)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run(Self { to: batch.dims(&self.to)? }, |i| batch.aligned(i, self.to.len()))
    }

    fn form(&self, _: &Call) -> Form {
        Form::View
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(operand.broadcast(&self.to))
    }
}

/// The sum over every axis along which the sizes `to` would broadcast to those of the operand.
#[derive(Debug)]
pub(crate) struct SumTo {
    pub(crate) to: Spec,
}

impl Op for SumTo {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn sizes(&self, _: &Call) -> Result<[Spec; 1]> {
        Ok([self.to])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.operand(0).array.reduced_to(call.name, &self.to.dims, ReduceOp::Sum, self.to.kind)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (dims, kind) = pass.gradient_parts(0);
        pass.give_masked(0, gradient.into_kind(pass.name, kind)?.stretched(pass.name, dims))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { to: self.to.with_dims(batch.padded(&self.to.dims, batch.sample_dims(0).len())?) })
    }

    fn form(&self, call: &Call) -> Form {
        let formula = Elementwise::copy(call.name, self.to.kind.compute(), self.to.kind);
        Form::Formula { formula, over: *call.operand(0).dims(), reduce_op: ReduceOp::Sum }
    }
}
