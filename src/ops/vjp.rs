//! Helpers for writing an op's `vjp`.
use crate::autodiff::{Arg, Backward, Call, Op, Spec, Value, Variables};
use crate::error::Result;

/// Differentiates the first result of `op` by running its definition again. An op with a gradient kernel falls back on
/// this in a recorded pass, or if the kernel declines. The op must save all of its operands.
pub(crate) fn through_definition<const N: usize>(op: &impl Op<N>, pass: &mut Backward, gradient: &Value) -> Result<()> {
    results_through_definition(op, pass, std::slice::from_ref(gradient))
}

/// [`through_definition`] for as many of the first results as there are `gradients`.
pub(crate) fn results_through_definition<const N: usize>(
    op: &impl Op<N>,
    pass: &mut Backward,
    gradients: &[Value],
) -> Result<()> {
    differentiate(&|call| Ok(op.definition(call)?.map(Vec::from)), pass, gradients)
}

/// It takes a closure in place of the op, so that it is compiled once.
fn differentiate(
    definition: &dyn Fn(&Call) -> Result<Option<Vec<Value>>>,
    pass: &mut Backward,
    gradients: &[Value],
) -> Result<()> {
    let mut operands = pass.saved_operands();
    let wanted: Vec<_> = (0..operands.len()).filter(|&operand| pass.wants(operand)).collect();
    let variables = Variables::new(pass.name, &wanted.iter().map(|&operand| pass.operand(operand)).collect::<Vec<_>>());
    wanted.iter().zip(&variables.values).for_each(|(&operand, variable)| operands[operand] = Some(variable.clone()));
    let mut args: Vec<Arg> = operands.iter().map(|operand| operand.as_ref().into()).collect();
    let results = definition(&Call::new(pass.name, &mut args))?.expect("it has a definition");
    let grad_inputs = variables.vjp(&results[..gradients.len()], gradients, pass.options.create_graph)?;
    wanted.into_iter().zip(grad_inputs).try_for_each(|(operand, grad_input)| pass.give(operand, grad_input))
}

/// Sums `grad_input` over broadcast axes, casts it, and passes it to `operand`, if that needs a gradient.
pub(crate) fn give_summed(pass: &mut Backward, operand: usize, grad_input: &Value) -> Result<()> {
    if !pass.wants(operand) {
        return Ok(());
    }
    let Spec { dims, kind } = pass.gradient_spec(operand);
    let summed = match grad_input.len() == dims.elements() {
        true => grad_input.reshape(pass.name, &dims)?.cast(pass.name, kind)?,
        false => grad_input.sum_to(pass.name, &dims, kind)?,
    };
    pass.give(operand, summed)
}

/// In a traced backward pass, returns the detached gradient of `sum(y * cotangent)` by the op's result `result`, or
/// `None` if `y` does not depend on it. The search stops at the op's `last` result, and visits no older node.
#[cfg(feature = "linalg")]
pub(crate) fn gradient_by_result(
    pass: &Backward,
    [result, last]: [usize; 2],
    y: &Value,
    cotangent: &Value,
) -> Result<Option<Value>> {
    let Some(last) = pass.result(last).node_id() else { return Ok(None) };
    let (root, wanted, mut options) = (y.link(), pass.result(result).node_id(), pass.options.stopping_below(last + 1));
    options.create_graph = false;
    let found = crate::autodiff::propagate([(&root, cotangent.detached(crate::autodiff::Because::Discrete))], options)?;
    Ok(found.into_iter().find(|(link, _)| link.id() == wanted).map(|(_, gradient)| gradient))
}
