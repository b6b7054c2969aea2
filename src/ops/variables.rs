//! Derivatives by chosen values, of which `grad`, `jvp` and the rest are made.
use super::{Arg, Backward, Call, Op, Spec, Value, apply};
use crate::autodiff::{Scope, next_id, propagate};
use crate::device::Array;
use crate::error::{Error, Result};
use crate::tensor::seed;

/// The same value as a node of its own.
#[derive(Debug)]
struct Identity;

impl Op for Identity {
    fn name(&self) -> &'static str {
        "identity"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.operand(0).array.clone()]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, gradient)
    }
}

/// Stand-ins for some values, at which a backward pass stops.
pub(crate) struct Variables {
    op: &'static str,
    pub(crate) values: Vec<Value>,
    scope: Scope,
}

impl Variables {
    pub(crate) fn new(op: &'static str, inputs: &[Value]) -> Self {
        let ignore_below = next_id();
        let stand_in =
            |x: &Value| if x.is_traced() { apply(Identity, [x]).expect("it has no way to fail") } else { x.leaf() };
        let values = inputs.iter().map(stand_in).collect();
        Self { op, values, scope: Scope { traced: false, ignore_below, stop_below: next_id(), gates_from: 0 } }
    }

    /// Leaves that are in the graph already, as far as `scope` reaches them.
    pub(crate) fn of_leaves(op: &'static str, values: Vec<Value>, scope: Scope) -> Self {
        Self { op, values, scope }
    }

    /// The gradient of `sum(output * cotangent)`, summed over the pairs, by each variable.
    pub(crate) fn pull(&self, outputs: &[Value], cotangents: &[Value], traced: bool) -> Result<Vec<Value>> {
        if outputs.len() != cotangents.len() {
            return Err(Error::argument(
                self.op,
                format!("{} directions for {} tensors", cotangents.len(), outputs.len()),
            ));
        }
        let roots = outputs.iter().zip(cotangents).map(|(y, given)| Ok((&y.link, seed(self.op, y, Some(given))?)));
        let found = propagate(roots.collect::<Result<Vec<_>>>()?, Scope { traced, ..self.scope })?;
        let gradient = |x: &Value| match found.binary_search_by(|(link, _)| x.link.id().cmp(&link.id())) {
            Ok(at) => Ok(found[at].1.clone()),
            Err(_) => x.full_like(self.op, 0),
        };
        self.values.iter().map(gradient).collect()
    }

    pub(crate) fn gradient(&self, y: &Value, cotangent: Option<&Value>, traced: bool) -> Result<Vec<Value>> {
        self.pull(std::slice::from_ref(y), &[seed(self.op, y, cotangent)?], traced)
    }

    /// A backward pass is linear in its cotangent, so differentiating it by that turns it round.
    pub(crate) fn push(&self, y: &Value, tangents: &[Value], traced: bool) -> Result<Value> {
        let cotangent = Self::new(self.op, &[y.full_like(self.op, 0)?]);
        let pulled = self.gradient(y, Some(&cotangent.values[0]), true)?;
        Ok(cotangent.pull(&pulled, tangents, traced)?.remove(0))
    }

    /// One backward pass per element of `y`.
    pub(crate) fn jacobian(&self, y: &Value, traced: bool) -> Result<Vec<Value>> {
        let (op, len) = (self.op, y.array.len());
        let shapes: Vec<_> = self.values.iter().map(|x| [&y.dims()[..], x.dims()].concat()).collect();
        // A result that cannot be held is refused before any of the work.
        for shape in &shapes {
            Array::reserve(op, y.backend(), shape, y.kind())?;
        }
        let (mut rows, one) = (vec![Vec::new(); shapes.len()], y.full_of(op, &[1][..].into(), 1)?);
        for at in 0..len {
            let unit = one.pad(op, &[[at, len - 1 - at]], crate::dtype::Number::Int(0))?.reshape(op, y.dims())?;
            rows.iter_mut().zip(self.gradient(y, Some(&unit), traced)?).for_each(|(rows, row)| rows.push(row));
        }
        let block = |(rows, shape): (Vec<Value>, Vec<usize>)| {
            if rows.is_empty() {
                return y.full_of(op, &shape[..].into(), 0);
            }
            let rows = rows.iter().map(|row| row.reshape(op, &[row.array.len()])).collect::<Result<Vec<_>>>()?;
            Value::concat(op, &rows.iter().collect::<Vec<_>>(), 0)?.reshape(op, &shape)?.cast(op, y.kind())
        };
        rows.into_iter().zip(shapes).map(block).collect()
    }
}

/// The gradient of the first result of `op`, by running its definition again and differentiating that. It serves a
/// kernel's rule where the pass is recorded, or the kernel declines. The op must save all of its operands.
pub(super) fn through_definition<const N: usize>(op: &impl Op<N>, pass: &mut Backward, gradient: &Value) -> Result<()> {
    results_through_definition(op, pass, std::slice::from_ref(gradient))
}

/// [`through_definition`] for as many of the first results as there are `gradients`.
pub(super) fn results_through_definition<const N: usize>(
    op: &impl Op<N>,
    pass: &mut Backward,
    gradients: &[Value],
) -> Result<()> {
    let mut operands = pass.saved_operands();
    let wanted: Vec<_> = (0..operands.len()).filter(|&operand| pass.wants(operand)).collect();
    let variables = Variables::new(pass.name, &wanted.iter().map(|&operand| pass.operand(operand)).collect::<Vec<_>>());
    wanted.iter().zip(&variables.values).for_each(|(&operand, variable)| operands[operand] = Some(variable.clone()));
    let mut args: Vec<Arg> = operands.iter().map(|operand| operand.as_ref().into()).collect();
    let results = op.definition(&Call::new(pass.name, &mut args))?.expect("it has a definition");
    let shares = variables.pull(&results[..gradients.len()], gradients, pass.scope.traced)?;
    wanted.into_iter().zip(shares).try_for_each(|(operand, share)| pass.give(operand, share))
}

/// Gives `operand` a `share` that has more batch axes than it, or a wider type, if it is wanted.
pub(super) fn give_summed(pass: &mut Backward, operand: usize, share: &Value) -> Result<()> {
    if !pass.wants(operand) {
        return Ok(());
    }
    let Spec { dims, kind } = pass.gradient_spec(operand);
    let summed = match share.array.len() == dims.elements() {
        true => share.reshape(pass.name, &dims)?.cast(pass.name, kind)?,
        false => share.sum_to(pass.name, &dims, kind)?,
    };
    pass.give(operand, summed)
}
