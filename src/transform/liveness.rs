//! Which variables of a recording its outputs need. It looks inside loops and branches, so that a plan computes only
//! those of their results that something reads.
use crate::autodiff::{Operand, Recorded, Step};
use crate::ops::control::Control;

/// For each variable, whether these `outputs`, or a step that has an effect, need it.
pub(super) fn used_variables(recorded: &Recorded, outputs: &[bool]) -> Vec<bool> {
    fn note(used: &mut [bool], operands: &[Operand], is_read: impl Fn(usize) -> bool) {
        let read = operands.iter().enumerate().filter(|(i, _)| is_read(*i));
        read.filter_map(|(_, operand)| operand.variable()).for_each(|variable| used[variable] = true);
    }
    let mut used = vec![false; recorded.variables.len()];
    note(&mut used, &recorded.outputs, |i| outputs[i]);
    for step in recorded.steps.iter().rev() {
        let results = &used[step.results.clone()];
        if !(results.contains(&true) || has_effect(step)) {
            continue;
        }
        let usage = Control::of(step).map(|control| Usage::of(control, results));
        note(&mut used, &step.operands, |i| usage.as_ref().is_none_or(|usage| usage.operands.get(i) == Some(&true)));
    }
    used
}

pub(super) fn has_effect(step: &Step) -> bool {
    match Control::of(step) {
        Some(control) => control.bodies.iter().flat_map(|body| &body.steps).any(has_effect),
        None => step.has_effect(),
    }
}

/// The results that a loop or a branch must compute, and the operands that it then reads.
pub(super) struct Usage {
    pub(super) results: Vec<bool>,
    pub(super) operands: Vec<bool>,
}

impl Usage {
    pub(super) fn of(control: &Control, wanted: &[bool]) -> Self {
        let mut results = wanted.to_vec();
        // A step of a plan has a result. That of a `while_loop` is its condition.
        results[0] |= control.is_while() || !wanted.contains(&true);
        let inputs = |body: usize, results: &[bool]| {
            let mut used = used_variables(&control.bodies[body], results);
            used.truncate(control.bodies[body].inputs);
            used
        };
        let Some(states) = control.looping.map(|looping| looping.states) else {
            let either = inputs(0, &results).into_iter().zip(inputs(1, &results)).map(|(yes, no)| yes || no);
            return Self { operands: [true].into_iter().chain(either).collect(), results };
        };
        // A value of the state that one step reads must be computed by the step before.
        loop {
            let mut operands = inputs(0, &results);
            (0..states).for_each(|i| operands[i] |= results[i]);
            if operands[..states] == results[..states] {
                return Self { results, operands };
            }
            results[..states].copy_from_slice(&operands[..states]);
        }
    }
}
