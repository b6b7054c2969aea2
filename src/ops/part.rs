//! The gradient of an op that reads a small part of its operand. It is added in place to the gradient of the whole, so
//! that each slice or lookup in a loop costs only the size of its part.
use crate::autodiff::{Arg, Backward, Batch, Call, Form, Op, Spec, Value, apply_in};
use crate::device::Array;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;

impl Backward<'_, '_> {
    /// Adds `part` to an operand's gradient. `add(total, part)` returns the new total, and should pass `total` as
    /// [`Arg::Spare`], so that its memory is reused.
    pub(crate) fn give_part(
        &mut self,
        operand: usize,
        part: &Value,
        add: impl FnOnce(&mut Value, &Value) -> Result<Value>,
    ) -> Result<()> {
        let name = self.name;
        let is_reshape = |view: &Layout, whole: &Dims| view.is_dense() && view.dims.elements() == whole.elements();
        self.add_beneath_views(operand, part, &is_reshape, |total, view| {
            let whole = *total.dims();
            *total = total.reshape(name, &view.dims)?;
            add(total, part)?.reshape(name, &whole)
        })
    }

    /// Adds `part` to a slice of an operand's gradient. `slice` gives its layout from that of the operand.
    pub(super) fn give_slice(&mut self, operand: usize, part: &Value, slice: impl Fn(Layout) -> Layout) -> Result<()> {
        let name = self.name;
        self.add_beneath_views(operand, part, &|_, _| true, |total, view| {
            AddPart { at: slice(view) }.on(name, total, part)
        })
    }
}

/// For `vmap`: extends `at`, a view of one contiguous sample, to every sample of `batch`.
fn in_each_sample(batch: &Batch, at: &Layout) -> Result<Layout> {
    let strides = at.strides.inserted(0, batch.sample_dims(0).elements() as isize);
    Ok(Layout { dims: batch.dims(&at.dims)?, strides, offset: at.offset })
}

/// Adds the second operand to the view `at` of the first, which is taken as contiguous.
#[derive(Debug)]
struct AddPart {
    at: Layout,
}

impl AddPart {
    fn on(self, op: &'static str, total: &mut Value, part: &Value) -> Result<Value> {
        Call::new(op, &mut [Arg::Spare(total), part.into()]).run(self).map(|[sum]| sum)
    }
}

impl Op for AddPart {
    fn name(&self) -> &'static str {
        "add_part"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (name, part) = (call.name, call.array(1).clone());
        Ok(Some([call.changed(0, |total| total.add_at(name, self.at, &part))?]))
    }

    fn vjp(&self, pass: &mut Backward, [mut gradient]: [Value; 1]) -> Result<()> {
        if pass.wants(1) {
            // It is passed on dense, so that a chain of these copies it once.
            gradient = gradient.contiguous(pass.name)?;
            let part = apply_in(pass.name, CopyPart { at: self.at }, [&gradient])?;
            pass.give(1, part.cast(pass.name, pass.gradient_spec(1).kind)?)?;
        }
        pass.give(0, gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_in_place(Self { at: in_each_sample(batch, &self.at)? }, |i| batch.leading(i))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Write { at: self.at, adds: true }
    }
}

/// Copies the view `at` of its operand, which is taken as contiguous.
#[derive(Debug, PartialEq)]
struct CopyPart {
    at: Layout,
}

impl Op for CopyPart {
    fn name(&self) -> &'static str {
        "copy_part"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec().with_dims(self.at.dims)])
    }

    fn kernel(&self, call: &mut Call, [part]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let whole = call.array(0).dense_as(call.name, part.kind)?;
        Ok(Some([whole.relative_view(&self.at).copied_as(call.name, part.kind)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let name = pass.name;
        pass.give_part(0, &gradient, |total, part| AddPart { at: self.at }.on(name, total, part))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { at: in_each_sample(batch, &self.at)? })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}
