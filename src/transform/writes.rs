//! Keeping the writes of a plan in place.
use crate::autodiff::{Form, Recorded, Step};
use crate::device::Array;

/// For each step, whether it is a small slice of a value that is written to, and so should be copied. Left as a view, it
/// might be read after the write, which would then have to copy the whole value.
pub(super) fn slices_to_copy(Recorded { variables, steps, .. }: &Recorded) -> Vec<bool> {
    let first_operand = |step: &Step| step.operands.first()?.variable();
    let viewed = |step: &Step| first_operand(step).filter(|_| matches!(step.form, Form::View));
    // The variable whose memory each one shares.
    let (mut owners, mut is_written): (Vec<_>, _) = ((0..variables.len()).collect(), vec![false; variables.len()]);
    for step in steps {
        if let Some(operand) = viewed(step) {
            owners[step.results.start] = owners[operand];
        } else if let Some(target) = first_operand(step).filter(|_| step.is_write) {
            is_written[owners[target]] = true;
        }
    }
    let len = |variable: usize| variables[variable].layout.dims.elements();
    let is_small_slice = |step: &Step| {
        viewed(step).filter(|&operand| is_written[owners[operand]]).is_some_and(|operand| {
            let small = Array::small_part(len(owners[operand]), variables[operand].kind);
            len(step.results.start) <= small && len(operand) > small
        })
    };
    steps.iter().map(is_small_slice).collect()
}
