//! Keeping the writes of a plan in place.
use crate::autodiff::{Form, Operand, Recorded, Step};
use crate::device::Array;

/// Copies each small slice of a value that is later written to. Left as a view, the slice might be read after the write,
/// which would then have to copy the whole value.
pub(super) fn take_slices_early(Recorded { variables, steps, .. }: &mut Recorded) {
    let first_operand = |step: &Step| match step.operands.first() {
        Some(Operand::Variable(index, _)) => Some(*index),
        _ => None,
    };
    let viewed = |step: &Step| first_operand(step).filter(|_| matches!(step.form, Form::View));
    // The variable whose memory each one shares.
    let (mut owners, mut is_written): (Vec<_>, _) = ((0..variables.len()).collect(), vec![false; variables.len()]);
    for step in steps.iter() {
        if let Some(operand) = viewed(step) {
            owners[step.results.start] = owners[operand];
        } else if let Some(target) = first_operand(step).filter(|_| step.is_write) {
            is_written[owners[target]] = true;
        }
    }
    let len = |variable: usize| variables[variable].layout.dims.elements();
    for step in steps {
        let Some(operand) = viewed(step).filter(|&operand| is_written[owners[operand]]) else { continue };
        let small = Array::small_part(len(owners[operand]), variables[operand].kind);
        if len(step.results.start) <= small && len(operand) > small {
            step.form = Form::Opaque;
        }
    }
}
