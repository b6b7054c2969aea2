//! The record of how a value was made. Nodes never change, so any number of threads may differentiate through one.
use super::release::release;
use super::{Backward, Spec, Value};
use crate::device::{Array, Source};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::shape::dims::Dims;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// What made a node, and how a gradient goes back through it. Every [`Op`](super::Op) is recorded as one. Implement
/// it directly only for what wraps a user's closure, and so has no sizes or definition of its own.
pub(crate) trait Rule: Debug + Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Gives each operand its share of the result's gradient.
    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()>;
}

/// One traced value: a leaf, or a result of an op.
pub(super) struct Node<R: ?Sized = dyn Rule> {
    /// Larger than the id of every operand, so a backward pass can go in descending order.
    pub(super) id: u64,
    /// The op that the user called. The rule may be one step of it.
    pub(super) name: &'static str,
    pub(super) spec: Spec,
    /// See [`Op::takes_wide_gradient`](super::Op::takes_wide_gradient).
    pub(super) takes_wide_gradient: bool,
    /// One per operand, and none for a leaf.
    pub(super) edges: Edges,
    pub(super) rule: R,
}

impl Node {
    /// The most exact element type in which this node takes its gradient.
    #[inline]
    pub(super) fn gradient_kind(&self) -> Kind {
        if self.takes_wide_gradient { self.spec.kind.compute() } else { self.spec.kind }
    }
}

pub(super) type Edges = SmallVec<[Edge; 2]>;

/// What a node keeps of an operand: its history, and its elements if the gradient reads them.
#[derive(Clone)]
pub(crate) struct Edge {
    pub(super) link: Link,
    pub(super) saved: Saved,
}

#[derive(Clone)]
pub(super) enum Saved {
    Nothing,
    Array(Array),
    Number(Number),
}

impl Edge {
    #[inline]
    pub(crate) fn to(operand: &Value, save: bool) -> Self {
        let saved = if save { Saved::Array(operand.array.clone()) } else { Saved::Nothing };
        Self { link: operand.link.clone(), saved }
    }

    #[inline]
    pub(super) fn number(number: Number) -> Self {
        Self { link: Link::default(), saved: Saved::Number(number) }
    }

    /// The operand as an input of a program. One that was not saved is not read either, so any number will do.
    #[inline]
    pub(super) fn source(&self) -> Source<'_> {
        match &self.saved {
            Saved::Nothing => Source::Number(Number::Int(0)),
            Saved::Array(array) => Source::Array(array),
            Saved::Number(number) => Source::Number(*number),
        }
    }
}

impl From<Link> for Edge {
    fn from(link: Link) -> Self {
        Self { link, saved: Saved::Nothing }
    }
}

/// An id above that of every node so far, and below that of every later one.
pub(crate) fn next_id() -> u64 {
    next_ids(1)
}

/// The first of `count` consecutive ids.
#[inline]
pub(super) fn next_ids(count: usize) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(count as u64, Ordering::Relaxed)
}

/// A value's history: its node, or nothing if the value is a constant.
#[derive(Clone, Default)]
pub(crate) struct Link(Option<Arc<Node>>);

impl Link {
    #[inline(always)]
    pub(super) fn new(node: Node<impl Rule>) -> Self {
        Self(Some(Arc::new(node)))
    }

    /// The history of a value that `rule` made from `operands`.
    pub(crate) fn made_by(rule: impl Rule, spec: Spec, operands: impl IntoIterator<Item = Edge>) -> Self {
        let edges = operands.into_iter().collect();
        Self::new(Node { id: next_id(), name: rule.name(), spec, takes_wide_gradient: false, edges, rule })
    }

    #[inline]
    pub(super) fn node(&self) -> Option<&Node> {
        self.0.as_deref()
    }

    #[inline]
    pub(crate) fn id(&self) -> Option<u64> {
        self.node().map(|node| node.id)
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.node().is_some_and(|node| node.edges.is_empty())
    }

    /// The nodes from before `start` that this one reaches through later nodes alone, oldest first.
    pub(crate) fn sources_before(&self, start: u64) -> Vec<Self> {
        let mut reached: BTreeMap<u64, &Self> = self.id().map(|id| (id, self)).into_iter().collect();
        while let Some(newest) = reached.last_entry().filter(|newest| *newest.key() >= start) {
            let edges = newest.remove().0.iter().flat_map(|node| &node.edges);
            reached.extend(edges.filter_map(|edge| Some((edge.link.id()?, &edge.link))));
        }
        reached.into_values().cloned().collect()
    }
}

impl Drop for Link {
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = self.0.take().filter(|node| Arc::strong_count(node) == 1) {
            release(node);
        }
    }
}

/// A node with no operands. Backward passes end at leaves, and report their gradients by id.
#[derive(Clone)]
pub(crate) struct Leaf(Link);

impl Leaf {
    pub(crate) fn new(dims: &Dims, kind: Kind) -> Self {
        Self(Link::made_by(LeafRule, Spec { dims: *dims, kind }, []))
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id().expect("a leaf has a node")
    }

    /// This leaf with `array` as its elements. The array has the leaf's sizes and element type.
    pub(crate) fn holding(&self, array: Array) -> Value {
        self.clone().into_value(array)
    }

    pub(super) fn into_value(self, array: Array) -> Value {
        debug_assert_eq!(self.0.node().map(|node| node.spec), Some(Spec::of(&array)));
        Value { array, link: self.0 }
    }
}

#[derive(Debug)]
struct LeafRule;

impl Rule for LeafRule {
    fn name(&self) -> &'static str {
        "leaf"
    }

    fn backward(&self, _: &mut Backward, _: Value) -> Result<()> {
        Ok(())
    }
}
