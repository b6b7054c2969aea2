//! Derivatives with respect to chosen values. `grad`, `jvp` and the rest are built on them.
use super::{GradScope, Value, propagate};
use crate::error::{Error, Result};

/// A [`GradScope`] and its variables: aliases of the inputs, at which its backward passes stop.
pub(crate) struct Variables {
    pub(crate) op: &'static str,
    pub(crate) values: Vec<Value>,
    pub(crate) scope: GradScope,
}

impl Variables {
    pub(crate) fn new(op: &'static str, inputs: &[Value]) -> Self {
        Self::open(op, inputs, false)
    }

    /// For a user's closure, which gets them as traced tensors, so a `backward()` inside it finds their gradients too.
    pub(crate) fn as_leaves(op: &'static str, inputs: &[Value]) -> Self {
        Self::open(op, inputs, true)
    }

    fn open(op: &'static str, inputs: &[Value], as_leaves: bool) -> Self {
        let scope = GradScope::open();
        Self { op, values: inputs.iter().map(|x| scope.variable(x, as_leaves)).collect(), scope }
    }

    /// The gradient of `sum(output * cotangent)`, summed over the pairs, by each variable. It is `None` for an unused
    /// variable.
    pub(crate) fn vjp_where_used(
        &self,
        outputs: &[Value],
        cotangents: &[Value],
        traced: bool,
    ) -> Result<Vec<Option<Value>>> {
        if outputs.len() != cotangents.len() {
            let reason = format!("{} directions for {} tensors", cotangents.len(), outputs.len());
            return Err(Error::argument(self.op, reason));
        }
        let links: Vec<_> = outputs.iter().map(Value::link).collect();
        let seeds = outputs.iter().zip(cotangents).map(|(y, given)| seed(self.op, y, Some(given)));
        let mut found = propagate(links.iter().zip(seeds.collect::<Result<Vec<_>>>()?), self.scope.pass(traced))?;
        // The variables are in order of age, and the gradients are newest first.
        let gradient = |x: &Value| found.pop_if(|(link, _)| link.id() == x.node_id()).map(|(_, gradient)| gradient);
        Ok(self.values.iter().map(gradient).collect())
    }

    /// [`vjp_where_used`](Self::vjp_where_used), with zeros for the other variables.
    pub(crate) fn vjp(&self, outputs: &[Value], cotangents: &[Value], traced: bool) -> Result<Vec<Value>> {
        let or_zeros = |(gradient, x): (Option<Value>, &Value)| gradient.map_or_else(|| x.full_like(self.op, 0), Ok);
        self.vjp_where_used(outputs, cotangents, traced)?.into_iter().zip(&self.values).map(or_zeros).collect()
    }

    /// The gradient of one output with respect to each variable.
    pub(crate) fn gradient(&self, y: &Value, cotangent: Option<&Value>, traced: bool) -> Result<Vec<Value>> {
        self.vjp(std::slice::from_ref(y), &[seed(self.op, y, cotangent)?], traced)
    }

    /// Forward mode by two backward passes: a VJP is linear in its cotangent, so its own VJP by that cotangent is the
    /// JVP.
    pub(crate) fn jvp(&self, y: &Value, tangents: &[Value], traced: bool) -> Result<Value> {
        let cotangent = Self::new(self.op, &[y.full_like(self.op, 0)?]);
        let pulled = self.gradient(y, Some(&cotangent.values[0]), true)?;
        Ok(cotangent.vjp(&pulled, tangents, traced)?.remove(0))
    }
}

/// The gradient that a pass from `root` starts with: `cotangent`, or 1 for a scalar.
pub(crate) fn seed(op: &'static str, root: &Value, cotangent: Option<&Value>) -> Result<Value> {
    match cotangent {
        Some(given) if given.dims() == root.dims() => Ok(given.clone()),
        Some(given) => {
            Err(Error::incompatible(op, root.dims(), given.dims(), "a direction must have its tensor's shape"))
        }
        None => root.require_scalar(op).and_then(|()| root.full_like(op, 1)),
    }
}
