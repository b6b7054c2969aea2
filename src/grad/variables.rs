//! Derivatives by chosen values, of which `grad`, `jvp` and the rest are made.
use crate::autodiff::{Arg, Backward, Call, Elementwise, GradScope, Op, PerSample, Spec, Value, propagate};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::tensor::seed;

/// Stand-ins for some values, at which a backward pass stops. What is computed from them is recorded while this lives.
pub(crate) struct Variables {
    op: &'static str,
    pub(crate) values: Vec<Value>,
    pub(crate) scope: GradScope,
}

impl Variables {
    pub(crate) fn new(op: &'static str, inputs: &[Value]) -> Self {
        Self::open(op, inputs, false)
    }

    /// For a user's closure, which gets them as traced tensors, and so may also call `backward()` by them.
    pub(crate) fn as_leaves(op: &'static str, inputs: &[Value]) -> Self {
        Self::open(op, inputs, true)
    }

    fn open(op: &'static str, inputs: &[Value], as_leaves: bool) -> Self {
        let scope = GradScope::open();
        Self { op, values: inputs.iter().map(|x| scope.variable(x, as_leaves)).collect(), scope }
    }

    /// The gradient of `sum(output * cotangent)`, summed over the pairs, by each variable that it depends on.
    pub(crate) fn reached(&self, outputs: &[Value], cotangents: &[Value], traced: bool) -> Result<Vec<Option<Value>>> {
        if outputs.len() != cotangents.len() {
            return Err(Error::argument(
                self.op,
                format!("{} directions for {} tensors", cotangents.len(), outputs.len()),
            ));
        }
        let links: Vec<_> = outputs.iter().map(Value::link).collect();
        let seeds = outputs.iter().zip(cotangents).map(|(y, given)| seed(self.op, y, Some(given)));
        let mut found = propagate(links.iter().zip(seeds.collect::<Result<Vec<_>>>()?), self.scope.pass(traced))?;
        // The variables are in order of age, and the gradients are newest first.
        let gradient = |x: &Value| found.pop_if(|(link, _)| link.id() == x.node_id()).map(|(_, gradient)| gradient);
        Ok(self.values.iter().map(gradient).collect())
    }

    /// [`reached`](Self::reached), with zeros for the other variables.
    pub(crate) fn pull(&self, outputs: &[Value], cotangents: &[Value], traced: bool) -> Result<Vec<Value>> {
        let or_zeros = |(gradient, x): (Option<Value>, &Value)| gradient.map_or_else(|| x.full_like(self.op, 0), Ok);
        self.reached(outputs, cotangents, traced)?.into_iter().zip(&self.values).map(or_zeros).collect()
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

    /// For each variable, the derivative of every element of `y` by every element of it.
    pub(crate) fn jacobian(&self, y: &Value, traced: bool) -> Result<Vec<Value>> {
        let op = self.op;
        let shapes: Vec<_> = self.values.iter().map(|x| [&y.dims()[..], x.dims()].concat()).collect();
        // A result that cannot be held is refused before any of the work.
        for shape in &shapes {
            Array::reserve(op, y.backend(), shape, y.kind())?;
        }
        let bands = self.bands_of_rows(y, traced)?;
        let block = |(variable, shape): (usize, &Vec<usize>)| {
            if bands.is_empty() {
                return y.full_of(op, &shape[..].into(), 0);
            }
            let bands: Vec<_> = bands.iter().map(|band| &band[variable]).collect();
            let all = if let [only] = bands[..] { only.contiguous(op)? } else { Value::concat(op, &bands, 0)? };
            all.reshape(op, shape)?.cast(op, y.kind())
        };
        shapes.iter().enumerate().map(block).collect()
    }

    /// The rows of the Jacobians, from one batched backward pass per band of them.
    fn bands_of_rows(&self, y: &Value, traced: bool) -> Result<Vec<Vec<Value>>> {
        /// The most elements of a value in the pass of one band, unless a single row has more.
        const BAND: usize = 1 << 20;
        let (op, len) = (self.op, y.len());
        let positions = Value::from(Array::positions(op, y.backend(), len)?);
        // These rows of the identity matrix, each shaped like `y`.
        let units = |first: usize, count: usize| {
            let rows = positions.narrowed(op, 0, first, count).unsqueeze(op, 1)?;
            let units = Elementwise::mask(op, expr!(|row, col| row.equal(col).0), Kind::I64).of([&rows, &positions])?;
            units.cast(op, y.kind())
        };
        let row = |unit: &Value| {
            let row = self.gradient(y, Some(&unit.reshape(op, y.dims())?), traced)?;
            row.iter().map(|part| part.reshape(op, &[part.len()])).collect::<Result<Vec<_>>>()
        };
        if len > 1 && !y.link().calls_user_code(self.scope.pass(traced)) {
            let batched = PerSample::record(op, &[units(0, 1)?], |unit| row(&unit[0])).and_then(|pass| {
                let count = (BAND / pass.largest_value().max(1)).max(1);
                (0..len).step_by(count).map(|first| pass.run(&[units(first, count.min(len - first))?])).collect()
            });
            // A rule that reads values, or a value with no room for one more axis, still works row by row.
            if !matches!(batched, Err(Error::NeedsValues { .. } | Error::InvalidShape { .. })) {
                return batched;
            }
        }
        (0..len).map(|at| row(&units(at, 1)?)?.iter().map(|part| part.unsqueeze(op, 0)).collect()).collect()
    }
}

/// The gradient of the first result of `op`, by running its definition again and differentiating that. It serves a
/// kernel's rule where the pass is recorded, or the kernel declines. The op must save all of its operands.
pub(crate) fn through_definition<const N: usize>(op: &impl Op<N>, pass: &mut Backward, gradient: &Value) -> Result<()> {
    results_through_definition(op, pass, std::slice::from_ref(gradient))
}

/// [`through_definition`] for as many of the first results as there are `gradients`.
pub(crate) fn results_through_definition<const N: usize>(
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
pub(crate) fn give_summed(pass: &mut Backward, operand: usize, share: &Value) -> Result<()> {
    if !pass.wants(operand) {
        return Ok(());
    }
    let Spec { dims, kind } = pass.gradient_spec(operand);
    let summed = match share.len() == dims.elements() {
        true => share.reshape(pass.name, &dims)?.cast(pass.name, kind)?,
        false => share.sum_to(pass.name, &dims, kind)?,
    };
    pass.give(operand, summed)
}

/// For a rule in a recorded pass: the gradient of `sum(y * cotangent)` by one of the op's results, as a constant. `None`
/// if `y` does not depend on it. The op's `last` result is where the search ends, with all that is older.
#[cfg(feature = "linalg")]
pub(crate) fn gradient_by_result(
    pass: &Backward,
    [result, last]: [usize; 2],
    y: &Value,
    cotangent: &Value,
) -> Result<Option<Value>> {
    let Some(last) = pass.result(last).node_id() else { return Ok(None) };
    let (root, wanted, mut scope) = (y.link(), pass.result(result).node_id(), pass.scope.stopping_below(last + 1));
    scope.traced = false;
    let found = propagate([(&root, cotangent.detached(crate::autodiff::Because::Discrete))], scope)?;
    Ok(found.into_iter().find(|(link, _)| link.id() == wanted).map(|(_, gradient)| gradient))
}
