//! A gradient rule that needs values, as one step of a trace.
use crate::autodiff::graph::node::{Edges, Saved, next_ids};
use crate::autodiff::graph::record::SharedCall;
use crate::autodiff::{
    AnyOp, Arg, Backward, Call, Dependence, Edge, Link, PassOptions, PerResult, SharedOp, Spec, Value, propagate,
};
use crate::device::Array;
use crate::error::Result;
use std::fmt::{self, Debug};
use std::sync::Arc;

/// Records the whole gradient rule of `call` as one step, which runs it once there are values.
pub(crate) fn defer_vjp(call: &SharedCall, pass: &mut Backward, gradients: &[Value]) -> Result<()> {
    let edges = pass.edges();
    let operand = |(i, edge): (usize, &Edge)| {
        edge.link.node().filter(|_| pass.wants(i)).map(|node| (node.spec, node.takes_wide_gradient))
    };
    let op: SharedOp = Arc::new(DeferredVjp {
        op: call.op.clone(),
        operands: edges.iter().enumerate().map(operand).collect(),
        results: call.specs.clone(),
        takes_wide_gradient: call.takes_wide_gradient,
    });
    let operands = pass.saved_operands();
    let results: Vec<_> = call.saved.iter().map(|saved| saved.clone().map(Value::from)).collect();
    let operands = operands.iter().zip(edges).map(|(value, edge)| match edge.saved {
        Saved::Number(number) => Arg::Number(number),
        _ => value.as_ref().into(),
    });
    let mut args: Vec<_> = operands
        .chain(results.iter().map(|result| result.as_ref().into()))
        .chain(gradients.iter().map(Arg::from))
        .collect();
    let shares = Call::new(pass.name, &mut args).run_erased(&op)?;
    let wanted: Vec<_> = (0..edges.len()).filter(|&operand| pass.wants(operand)).collect();
    wanted.into_iter().zip(shares).try_for_each(|(operand, share)| pass.give(operand, share))
}

/// Its operands are what `op` saved of its operands and of its results, and then the gradient of each result.
struct DeferredVjp {
    op: SharedOp,
    /// For each operand whose gradient is wanted, its sizes and whether it takes a wide one.
    operands: Vec<Option<(Spec, bool)>>,
    results: PerResult<Spec>,
    takes_wide_gradient: bool,
}

impl Debug for DeferredVjp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.op.fmt(f)
    }
}

impl AnyOp for DeferredVjp {
    fn name(&self) -> &'static str {
        "gradient"
    }

    fn sizes(&self, _: &Call) -> Result<PerResult<Spec>> {
        let share = |&(spec, wide): &(Spec, bool)| if wide { spec.with_kind(spec.kind.compute()) } else { spec };
        Ok(self.operands.iter().flatten().map(share).collect())
    }

    /// Builds the graph of the one call, and runs a pass over it.
    fn launch(&self, call: &mut Call, shares: &[Spec]) -> Result<PerResult<Array>> {
        let (name, count) = (call.name, self.operands.len());
        let end = |(spec, wide)| Link::leaf(Dependence::default(), spec, wide);
        let edge = |(operand, arg): (&Option<(Spec, bool)>, &Arg)| Edge {
            link: operand.map(end).unwrap_or_default(),
            saved: match arg {
                Arg::Shared(value) => Saved::Array(value.array.clone()),
                Arg::Spare(value) => Saved::Array(value.array.clone()),
                Arg::Number(number) => Saved::Number(*number),
            },
        };
        let edges: Edges = self.operands.iter().zip(call.args.iter()).map(edge).collect();
        let results = 0..self.results.len();
        let recorded = Arc::new(SharedCall {
            op: self.op.clone(),
            saved: results.clone().map(|i| call.optional(count + i).map(|saved| saved.array.clone())).collect(),
            specs: self.results.clone(),
            first: next_ids(results.len()),
            name,
            takes_wide_gradient: self.takes_wide_gradient,
        });
        let links: Vec<_> = results.map(|i| recorded.link(i, &edges)).collect();
        let gradients = (count + links.len()..call.args.len()).map(|i| call.operand(i).clone());
        let found = propagate(links.iter().zip(gradients), PassOptions::default())?;
        let share = |(id, spec): (u64, &Spec)| match found.iter().find(|(link, _)| link.id() == Some(id)) {
            Some((_, share)) => share.cast(name, spec.kind),
            None => call.operand(call.args.len() - 1).filled(name, *spec, 0),
        };
        edges.iter().filter_map(|edge| edge.link.id()).zip(shares).map(|each| Ok(share(each)?.array)).collect()
    }
}
