//! The record of how a value was made. Nodes never change, so any number of threads may differentiate through one.
use super::leaf::Leaf;
use super::release::release;
use crate::autodiff::{Backward, Dependence, Spec, Value};
use crate::device::{Array, Source};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::shape::layout::Layout;
use smallvec::SmallVec;
use std::any::Any;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The backward function of a node, like PyTorch's `grad_fn`. [`record`](super::record) wraps every
/// [`Op`](crate::autodiff::Op) in one. Implement it directly only for a node that no op makes, such as a leaf or a
/// checkpoint.
pub(crate) trait Rule: Any + Send + Sync {
    fn name(&self) -> &'static str;

    /// Gives each operand its share of the result's gradient.
    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()>;

    /// If the node is a view of its one operand, the layout of the view, given the operand's. The gradient of a slice
    /// of it may then go straight to the operand, with no call of [`backward`](Self::backward).
    fn view(&self, _operand: &Layout) -> Option<Layout> {
        None
    }

    /// The `Debug` text of its op, from which a printed graph takes the attributes.
    fn debug_text(&self) -> String {
        String::new()
    }

    /// When a recording is replayed: the history of `value`, which takes the place of one whose node, `recorded`, has
    /// this rule. For an op, replaying it has made that already.
    fn replayed(&self, _recorded: &Link, value: &Value) -> Link {
        value.link()
    }

    /// Whether a pass through it runs a user's closure, which may read values.
    fn calls_user_code(&self) -> bool {
        false
    }
}

/// One traced value: a leaf, or a result of an op.
pub(crate) struct Node {
    /// Larger than the id of every operand, so a backward pass can go in descending order.
    pub(crate) id: u64,
    /// The leaves and scopes that it depends on, which tell a pass whether to visit it.
    pub(crate) dependence: Dependence,
    /// The id of the [`GradScope`](crate::autodiff::GradScope) whose passes end here.
    pub(crate) variable_of: Option<NonZeroU64>,
    /// Whether the pass of `backward()` ends here.
    pub(crate) is_leaf: bool,
    /// Identifies the thread that recorded it, among the threads that were running then.
    pub(super) thread: usize,
    /// The op that the user called. The rule may be one step of it.
    pub(crate) name: &'static str,
    pub(crate) spec: Spec,
    /// See [`Op::takes_wide_gradient`](crate::autodiff::Op::takes_wide_gradient).
    pub(crate) takes_wide_gradient: bool,
    /// One per operand, and none for a leaf.
    pub(crate) edges: Edges,
    /// In a box of its own, so that a [`Link`] is one word and a [`Value`] travels in two registers.
    pub(crate) rule: Box<dyn Rule>,
}

impl Node {
    /// The node of an op, which depends on all that its operands do.
    #[inline(always)]
    pub(crate) fn new(
        id: u64,
        name: &'static str,
        spec: Spec,
        takes_wide_gradient: bool,
        edges: Edges,
        rule: Box<dyn Rule>,
    ) -> Self {
        let mut dependence = Dependence::default();
        edges.iter().filter_map(|edge| edge.link.dependence()).for_each(|each| dependence.add(each));
        let (variable_of, is_leaf, thread) = (None, false, this_thread());
        Self { id, dependence, variable_of, is_leaf, thread, name, spec, takes_wide_gradient, edges, rule }
    }

    #[inline]
    pub(crate) fn rule_as<R: Rule>(&self) -> Option<&R> {
        (&*self.rule as &dyn Any).downcast_ref()
    }

    /// The widest element type in which this node accepts its gradient.
    #[inline]
    pub(crate) fn gradient_kind(&self) -> Kind {
        if self.takes_wide_gradient { self.spec.kind.compute() } else { self.spec.kind }
    }
}

#[inline]
fn this_thread() -> usize {
    thread_local! { static MARK: u8 = const { 0 }; }
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

pub(crate) type Edges = SmallVec<[Edge; 2]>;

/// What a node keeps of an operand: its history, and its elements if the gradient reads them.
#[derive(Clone)]
pub(crate) struct Edge {
    pub(crate) link: Link,
    pub(crate) saved: Saved,
}

#[derive(Clone)]
pub(crate) enum Saved {
    Nothing,
    Array(Array),
    Number(Number),
}

impl Edge {
    #[inline]
    pub(crate) fn to(operand: &Value, save: bool) -> Self {
        let saved = if save { Saved::Array(operand.array.saved()) } else { Saved::Nothing };
        Self { link: operand.link(), saved }
    }

    #[inline]
    pub(crate) fn number(number: Number) -> Self {
        Self { link: Link::default(), saved: Saved::Number(number) }
    }

    /// The operand as an input of a program. One that was not saved is not read either, so any number will do.
    #[inline]
    pub(crate) fn source(&self) -> Source<'_> {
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
pub(crate) fn next_ids(count: usize) -> u64 {
    // From 1, so that an optional id is one word.
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count as u64, Ordering::Relaxed)
}

/// A reference to a node, or to nothing for a constant.
#[derive(Clone, Default)]
pub(crate) struct Link(Option<Arc<Node>>);

impl Link {
    #[inline(always)]
    pub(crate) fn new(node: Node) -> Self {
        Self(Some(Arc::new(node)))
    }

    /// The history of a value that `rule` made from `operands`.
    pub(crate) fn made_by(rule: impl Rule, spec: Spec, operands: impl IntoIterator<Item = Edge>) -> Self {
        Self::new(Node::new(next_id(), rule.name(), spec, false, operands.into_iter().collect(), Box::new(rule)))
    }

    /// [`made_by`](Self::made_by), with a dependence that is not that of the operands.
    pub(crate) fn depending_on(
        dependence: Dependence,
        rule: impl Rule,
        spec: Spec,
        operands: impl IntoIterator<Item = Edge>,
    ) -> Self {
        let node = Node::new(next_id(), rule.name(), spec, false, operands.into_iter().collect(), Box::new(rule));
        Self::new(Node { dependence, ..node })
    }

    /// A new leaf, in place of a value that depends on `source`.
    #[inline]
    pub(crate) fn leaf(source: Dependence, spec: Spec, takes_wide_gradient: bool) -> Self {
        let node = Node::new(next_id(), "leaf", spec, takes_wide_gradient, Edges::new(), Box::new(Leaf));
        Self::new(Node { dependence: source.with_only_leaf(node.id), is_leaf: true, ..node })
    }

    #[inline]
    pub(crate) fn node(&self) -> Option<&Node> {
        self.0.as_deref()
    }

    #[inline]
    pub(crate) fn id(&self) -> Option<u64> {
        self.node().map(|node| node.id)
    }

    #[inline]
    pub(crate) fn dependence(&self) -> Option<&Dependence> {
        self.node().map(|node| &node.dependence)
    }

    /// Whether any pass can still ask for a gradient through it.
    pub(crate) fn is_live(&self) -> bool {
        self.dependence().is_some_and(Dependence::is_live)
    }

    /// Whether this is the only reference to its node.
    pub(crate) fn is_unique(&self) -> bool {
        self.0.as_ref().is_some_and(|node| Arc::strong_count(node) == 1)
    }

    /// Whether this pass, starting here, may run a user's closure.
    pub(crate) fn calls_user_code(&self, pass: crate::autodiff::PassOptions) -> bool {
        let (mut seen, mut waiting) = (foldhash::HashSet::default(), vec![self]);
        while let Some(link) = waiting.pop() {
            let Some(node) = pass.wanted(link).filter(|node| seen.insert(node.id)) else { continue };
            if node.rule.calls_user_code() {
                return true;
            }
            waiting.extend(node.edges.iter().map(|edge| &edge.link));
        }
        false
    }

    /// Walks the part of the graphs of `roots` that was recorded since the id `start`.
    pub(crate) fn since(roots: &[Self], start: u64) -> Subgraph {
        let (mut reached, mut spans_threads) = (BTreeMap::<u64, &Self>::new(), false);
        reached.extend(roots.iter().filter_map(|root| Some((root.id()?, root))));
        while let Some(newest) = reached.last_entry().filter(|newest| *newest.key() >= start) {
            let node = newest.remove().node().expect("it has an id");
            spans_threads |= node.thread != this_thread();
            reached.extend(node.edges.iter().filter_map(|edge| Some((edge.link.id()?, &edge.link))));
        }
        Subgraph { sources: reached.into_values().cloned().collect(), spans_threads }
    }
}

/// The newest part of a graph.
pub(crate) struct Subgraph {
    /// The older nodes that it reads, oldest first.
    pub(crate) sources: Vec<Link>,
    /// Whether another thread than this one recorded some of it.
    pub(crate) spans_threads: bool,
}

impl From<Arc<Node>> for Link {
    fn from(node: Arc<Node>) -> Self {
        Self(Some(node))
    }
}

impl Drop for Link {
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = self.0.take() {
            release(node);
        }
    }
}
