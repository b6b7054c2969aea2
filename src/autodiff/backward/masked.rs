//! Gradients that are 0 in places because a mask hides those places from the loss.
//!
//! A masked-out element may have an infinite or NaN derivative, and 0 times that is NaN: the known trap of
//! `torch.where`. That product cannot always be 0: `x.sqrt().square()` meets it at 0, where the derivative is 1. So
//! the mask travels back with the gradient, through the rules that call [`Backward::give_masked`]. It is true where the
//! gradient counts. It has the gradient's rank, and size 1 on axes along which it is constant.
use crate::autodiff::{Backward, Batch, Call, Elementwise, Form, Op, Saves, Spec, Value, apply_in};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::{Cond, expr};
use crate::shape::dims::Dims;

impl Value {
    /// Declares that the caller reads this value only where `mask` is true. The two must broadcast together.
    pub(crate) fn used_within(&self, op: &'static str, mask: &Self) -> Result<Self> {
        if !self.is_traced() {
            return Ok(self.clone());
        }
        apply_in(op, UsedWithin, [self, &mask.mask_for(op, self.dims())?])
    }

    /// Reduces this mask to an operand of sizes `dims` that was broadcast with it. An element of the operand counts if
    /// any of its repeats does.
    pub(crate) fn mask_for(&self, op: &'static str, dims: &Dims) -> Result<Self> {
        let padded = std::iter::repeat_n(1, dims.len().saturating_sub(self.rank())).chain(self.dims().iter().copied());
        let mask = self.stretched(op, &padded.collect());
        let own = &mask.dims()[mask.rank() - dims.len()..];
        let to: Dims = own.iter().zip(dims.iter()).map(|(&own, &size)| if size == 1 { 1 } else { own }).collect();
        if to == *mask.dims() { Ok(mask) } else { mask.sum_to(op, &to, Kind::F32)?.cast(op, Kind::Bool) }
    }
}

/// The identity on its first operand. In the backward pass it attaches its second operand, the mask, to the gradient.
#[derive(Debug)]
struct UsedWithin;

impl Op for UsedWithin {
    fn name(&self) -> &'static str {
        "mask"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.array(0).clone()]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(1)
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (own, both) = (pass.operand(1), expr!(|a, b| (Cond(a) & Cond(b)).0));
        pass.mask = Some(match &pass.mask {
            Some(later) => Elementwise::mask(pass.name, both, Kind::Bool).of([later, &own])?,
            None => own,
        });
        pass.give_masked(0, gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self)
    }

    fn form(&self, _: &Call) -> Form {
        Form::Alias(0)
    }
}
