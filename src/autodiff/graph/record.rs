//! Putting a call of an op into the graph: a node for each of its results.
use super::node::{Edges, Node, next_ids};
use crate::autodiff::recording::deferred::defer_vjp;
use crate::autodiff::recording::erased::exactly;
use crate::autodiff::{Backward, Link, Op, PerResult, Rule, Saves, SharedOp, Spec, Value, erase};
use crate::device::Array;
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use std::array;
use std::sync::Arc;

/// Wraps the results of `op` as values, and gives each float result a node.
#[inline(always)]
pub(crate) fn record<O: Op<N>, const N: usize>(
    name: &'static str,
    op: O,
    edges: Edges,
    saves: Saves,
    takes_wide_gradient: bool,
    results: [Array; N],
) -> [Value; N] {
    if const { N > 1 || O::VJP_NEEDS_VALUES } {
        let results = results.into_iter().collect();
        return exactly(record_erased(name, erase(op), &edges, saves, takes_wide_gradient, results));
    }
    let (spec, rule) =
        (Spec::of(&results[0]), OnlyResult { op, saved: saves.has_result(0).then(|| results[0].clone()) });
    with_link(results, Link::new(Node::new(next_ids(1), name, spec, takes_wide_gradient, edges, Box::new(rule))))
}

/// `N` is 1. This and [`only`] are not generic over the op, so that they are compiled once.
#[inline(always)]
fn with_link<const N: usize>(results: [Array; N], mut link: Link) -> [Value; N] {
    results.map(|array| Value::linked(array, std::mem::take(&mut link)))
}

#[inline(always)]
fn only<const N: usize>(gradient: Value) -> [Value; N] {
    let mut gradient = Some(gradient);
    array::from_fn(|_| gradient.take().expect("there is one result"))
}

/// [`record`] for an op without its type.
pub(crate) fn record_erased(
    name: &'static str,
    op: SharedOp,
    edges: &Edges,
    saves: Saves,
    takes_wide_gradient: bool,
    results: PerResult<Array>,
) -> PerResult<Value> {
    let saved = results.iter().enumerate().map(|(i, result)| saves.has_result(i).then(|| result.clone())).collect();
    let (specs, first) = (results.iter().map(Spec::of).collect(), next_ids(results.len()));
    let call = Arc::new(SharedCall { op, saved, specs, first, name, takes_wide_gradient });
    results.into_iter().enumerate().map(|(index, array)| Value::linked(array, call.link(index, edges))).collect()
}

/// The rule of an op with one result, so `N` is 1.
struct OnlyResult<O, const N: usize> {
    op: O,
    saved: Option<Array>,
}

impl<O: Op<N>, const N: usize> Rule for OnlyResult<O, N> {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn debug_text(&self) -> String {
        format!("{:?}", self.op)
    }

    fn calls_user_code(&self) -> bool {
        O::VJP_CALLS_USER_CODE
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        self.op.view(operand)
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        if let Some(saved) = &self.saved {
            pass.results.push(Some(pass.own_result(saved)));
        }
        self.op.vjp(pass, only(gradient))
    }
}

/// The data that the nodes of one call share. Their ids are consecutive from `first`, so every user of any
/// result has a higher id. When a pass reaches one of them, the gradients of all are complete.
pub(crate) struct SharedCall {
    pub(crate) op: SharedOp,
    pub(crate) saved: PerResult<Option<Array>>,
    pub(crate) specs: PerResult<Spec>,
    pub(crate) first: u64,
    pub(crate) name: &'static str,
    pub(crate) takes_wide_gradient: bool,
}

impl SharedCall {
    /// Builds the node of result `index`. Nodes are identified by id, so building it again gives an equivalent node.
    /// The results therefore need no references to each other, which would form a cycle.
    pub(crate) fn link(self: &Arc<Self>, index: usize, edges: &Edges) -> Link {
        let Self { first, name, takes_wide_gradient, .. } = **self;
        let (id, spec, rule) = (first + index as u64, self.specs[index], OneOfSeveral { call: self.clone(), index });
        if !spec.kind.is_float() {
            return Link::default();
        }
        Link::new(Node::new(id, name, spec, takes_wide_gradient, edges.clone(), Box::new(rule)))
    }
}

struct OneOfSeveral {
    call: Arc<SharedCall>,
    index: usize,
}

impl Rule for OneOfSeveral {
    fn name(&self) -> &'static str {
        self.call.op.name()
    }

    fn debug_text(&self) -> String {
        let SharedCall { op, specs, .. } = &*self.call;
        if specs.len() == 1 { format!("{op:?}") } else { format!("{op:?} result {}", self.index) }
    }

    fn calls_user_code(&self) -> bool {
        self.call.op.rules().is_some_and(|rules| rules.vjp_calls_user_code())
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        self.call.op.rules()?.view(operand)
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        let (call, backend) = (&self.call, gradient.backend().clone());
        let rules = call.op.rules().expect("an op with no rules is not recorded");
        let (mut own, mut gradients) = (Some(gradient), PerResult::new());
        for (index, Spec { dims, kind }) in call.specs.iter().enumerate() {
            let given = if index == self.index { own.take() } else { pass.take_gradient(call.first + index as u64)? };
            gradients.push(match given {
                Some(given) => given,
                None => {
                    let zero = Array::full(call.name, &backend, &Dims::default(), *kind, Number::Int(0))?;
                    Value::from(zero).stretched(call.name, dims)
                }
            });
        }
        let arrays = gradients.iter().map(|gradient| &gradient.array).chain(call.saved.iter().flatten());
        let lacks_values = pass.saves_a_placeholder() || { arrays }.any(Array::is_placeholder);
        if lacks_values && rules.vjp_needs_values() && !pass.options.create_graph {
            return defer_vjp(call, pass, &gradients);
        }
        for (index, saved) in call.saved.iter().enumerate() {
            let link = if pass.options.create_graph { call.link(index, pass.edges()) } else { Link::default() };
            pass.results.push(saved.clone().map(|array| Value::linked(array, link)));
        }
        rules.vjp(pass, gradients)
    }
}
