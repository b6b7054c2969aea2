//! Putting a call of an op into the graph: a node for each of its results.
use super::graph::{Edges, Node, next_ids};
use super::{Backward, Link, Op, Rule, Saves, Spec, Value};
use crate::device::Array;
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::dims::Dims;
use std::array;
use std::fmt::{self, Debug};
use std::sync::Arc;

/// The results of `op`, each float among them with its node.
#[inline(always)]
pub(super) fn record<O: Op<N>, const N: usize>(
    name: &'static str,
    op: O,
    edges: Edges,
    saves: Saves,
    takes_wide_gradient: bool,
    results: [Array; N],
) -> [Value; N] {
    let saved = array::from_fn(|i| saves.has_result(i).then(|| results[i].clone()));
    let first = next_ids(N);
    if const { N == 1 } {
        let (spec, rule) = (Spec::of(&results[0]), OnlyResult { op, saved });
        let mut link = Link::new(Node::new(first, name, spec, takes_wide_gradient, edges, rule));
        return results.map(|array| Value { array, link: std::mem::take(&mut link) });
    }
    let specs = results.each_ref().map(Spec::of);
    let call = Arc::new(SeveralResults { op, saved, specs, first, name, takes_wide_gradient });
    let mut links = (0..N).map(|index| call.link(index, &edges));
    results.map(|array| Value { array, link: links.next().expect("there are N links") })
}

/// The rule of an op with one result, so `N` is 1.
struct OnlyResult<O, const N: usize> {
    op: O,
    saved: [Option<Array>; N],
}

impl<O: Debug, const N: usize> Debug for OnlyResult<O, N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.op.fmt(f)
    }
}

impl<O: Op<N>, const N: usize> Rule for OnlyResult<O, N> {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        if let Some(saved) = &self.saved[0] {
            pass.results.push(Some(pass.own_result(saved)));
        }
        let mut gradient = Some(gradient);
        self.op.vjp(pass, array::from_fn(|_| gradient.take().expect("there is one result")))
    }
}

/// What the nodes of an op's several results share. Their ids are consecutive from `first`, so all of their users are
/// newer than each of them, and their gradients are all complete when a pass reaches any one.
struct SeveralResults<O, const N: usize> {
    op: O,
    saved: [Option<Array>; N],
    specs: [Spec; N],
    first: u64,
    name: &'static str,
    takes_wide_gradient: bool,
}

impl<O: Op<N>, const N: usize> SeveralResults<O, N> {
    /// A node is known by its id, so one that is made again is the same node. That spares the results from holding
    /// each other, which would be a cycle.
    fn link(self: &Arc<Self>, index: usize, edges: &Edges) -> Link {
        let Self { first, name, takes_wide_gradient, .. } = **self;
        let (id, spec, rule) = (first + index as u64, self.specs[index], OneOfSeveral { call: self.clone(), index });
        if !spec.kind.is_float() {
            return Link::default();
        }
        Link::new(Node::new(id, name, spec, takes_wide_gradient, edges.clone(), rule))
    }
}

struct OneOfSeveral<O, const N: usize> {
    call: Arc<SeveralResults<O, N>>,
    index: usize,
}

impl<O: Debug, const N: usize> Debug for OneOfSeveral<O, N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} result {}", self.call.op, self.index)
    }
}

impl<O: Op<N>, const N: usize> Rule for OneOfSeveral<O, N> {
    fn name(&self) -> &'static str {
        self.call.op.name()
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        let call = &self.call;
        let mut gradients: [Value; N] = array::from_fn(|_| gradient.clone());
        for (index, Spec { dims, kind }) in call.specs.iter().enumerate().filter(|&(index, _)| index != self.index) {
            gradients[index] = match pass.take_gradient(call.first + index as u64)? {
                Some(given) => given,
                None => {
                    let zero = Array::full(call.name, gradient.backend(), &Dims::default(), *kind, Number::Int(0))?;
                    Value::from(zero).stretched(call.name, dims)
                }
            };
        }
        drop(gradient);
        for (index, saved) in call.saved.iter().enumerate() {
            let link = if pass.scope.traced { call.link(index, pass.edges()) } else { Link::default() };
            pass.results.push(saved.clone().map(|array| Value { array, link }));
        }
        call.op.vjp(pass, gradients)
    }
}
