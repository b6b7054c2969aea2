//! The record of how a value was made. Nodes never change, so any number of threads may differentiate through one.
use super::{Step, Value};
use crate::dtype::Kind;
use crate::error::Result;
use smallvec::{SmallVec, smallvec};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

type Rule = dyn Fn(&mut Step, Value) -> Result<()> + Send + Sync;

pub(super) struct Node<R: ?Sized = Rule> {
    /// Larger than that of every parent, so descending order is a valid order for a backward pass.
    pub(super) id: u64,
    /// One per operand, and none for a leaf.
    pub(super) parents: SmallVec<[Link; 2]>,
    /// Whether the rule takes the gradient of a half type as `f32` too, because it is yet to be summed.
    pub(super) unrounded: bool,
    pub(super) rule: R,
}

/// An id above that of every node so far, and below that of every later one.
pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A value's node, unless the value is a constant.
#[derive(Clone, Default)]
pub struct Link(pub(super) Option<Arc<Node>>);

impl Link {
    pub(crate) fn new(
        parents: impl IntoIterator<Item = Self>,
        rule: impl Fn(&mut Step, Value) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::taking(false, parents, rule)
    }

    #[inline]
    pub(super) fn taking(
        unrounded: bool,
        parents: impl IntoIterator<Item = Self>,
        rule: impl Fn(&mut Step, Value) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let mut links = SmallVec::new();
        parents.into_iter().for_each(|parent| links.push(parent));
        Self(Some(Arc::new(Node { parents: links, id: next_id(), unrounded, rule })))
    }

    #[inline]
    pub(super) fn takes_unrounded(&self) -> bool {
        self.0.as_ref().is_some_and(|node| node.unrounded)
    }

    /// The most exact element type in which this node, a value of `kind`, takes its gradient.
    #[inline]
    pub(super) fn gradient_kind(&self, kind: Kind) -> Kind {
        if self.takes_unrounded() { kind.compute() } else { kind }
    }

    pub(crate) fn leaf() -> Self {
        Self::new([], |_, _| Ok(()))
    }

    #[inline]
    pub(crate) fn id(&self) -> Option<u64> {
        self.0.as_ref().map(|node| node.id)
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.0.as_ref().is_some_and(|node| node.parents.is_empty())
    }

    /// The nodes from before `start` that this one reaches through later nodes alone, oldest first.
    pub(crate) fn sources_before(&self, start: u64) -> Vec<Self> {
        let mut reached: BTreeMap<u64, &Self> = self.id().map(|id| (id, self)).into_iter().collect();
        while let Some(newest) = reached.last_entry().filter(|newest| *newest.key() >= start) {
            let parents = newest.remove().0.iter().flat_map(|node| &node.parents);
            reached.extend(parents.filter_map(|parent| Some((parent.id()?, parent))));
        }
        reached.into_values().cloned().collect()
    }
}

impl Drop for Link {
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = self.0.take().filter(|node| Arc::strong_count(node) == 1) {
            free(node);
        }
    }
}

/// Recursion is cheapest, but would overflow the stack on a long chain. So past a depth, a loop takes over.
fn free(node: Arc<Node>) {
    const MAX_DEPTH: usize = 16;
    thread_local! { static DEPTH: Cell<usize> = const { Cell::new(0) }; }
    let depth = DEPTH.get();
    if depth == MAX_DEPTH {
        return free_in_a_loop(node);
    }
    DEPTH.set(depth + 1);
    drop(node);
    DEPTH.set(depth);
}

fn free_in_a_loop(node: Arc<Node>) {
    let mut released: SmallVec<[Arc<Node>; 8]> = smallvec![node];
    while let Some(mut node) = released.pop() {
        if let Some(node) = Arc::get_mut(&mut node) {
            released.extend(node.parents.iter_mut().filter_map(|parent| parent.0.take()));
        }
    }
}
