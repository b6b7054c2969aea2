//! The diagonal of an operand whose term repeats a label.
use super::labels::{Factor, LabelSet, Labels, Sizes};
use super::pattern::Label;
use crate::autodiff::{Arg, Because, Elementwise, Value};
use crate::device::Array;
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::dims::{Dims, sort_axes};
use crate::shape::layout::Layout;
use std::cmp::Reverse;

/// The elements of `operand` whose positions agree on all axes of one label. No others are read, so a NaN off the
/// diagonal does no harm.
pub(super) fn diagonal(operand: &Value, labels: &[Label], sizes: &Sizes) -> Result<Factor> {
    let (op, distinct) = (sizes.op, LabelSet::of(labels).iter().collect::<Labels>());
    if distinct.len() == labels.len() {
        return Ok(Factor { value: operand.clone(), labels: labels.into() });
    }
    // With its axes in the order of memory, a transposed operand too is flattened with no copy.
    let mut axes: Dims = (0..labels.len()).collect();
    sort_axes(&mut axes, |&axis| Reverse(operand.layout().strides[axis].unsigned_abs()));
    let ordered = operand.permuted(&axes);
    let (flat, strides) = (ordered.reshape(op, &[ordered.len()])?, Layout::dense(ordered.dims()).strides);

    let mut offsets = Value::from(Array::positions(op, operand.backend(), 1)?);
    for &label in &distinct {
        // A step along the diagonal is a step along every axis of this label.
        let own_strides = axes.iter().zip(strides.iter()).filter(|(axis, _)| labels[**axis] == label);
        let stride = own_strides.fold(0i64, |sum, (_, &stride)| sum.wrapping_add(stride as i64));
        let positions = Value::from(Array::positions(op, operand.backend(), sizes[label])?);
        let column = offsets.reshape(op, &[offsets.len(), 1])?;
        let step = Elementwise::new(op, expr!(|offset, position, stride| offset + position * stride), Kind::I64);
        offsets = step.run(&mut [Arg::Shared(&column), Arg::Shared(&positions), Arg::Number(Number::Int(stride))])?;
    }
    let picked = flat.gathered(op, 0, offsets.reshape(op, &[offsets.len()])?.array(Because::Discrete))?;
    Factor::new(picked, distinct, sizes)
}
