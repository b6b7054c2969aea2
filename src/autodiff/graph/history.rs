//! A value's reference to its graph, which is released once no backward pass can use the graph.
//!
//! A graph that leads to a leaf lives as long as its tensors, since `backward()` may be called at any time. A graph
//! that leads only to the variables of [scopes](crate::autodiff::GradScope) is useless once those have closed. A value
//! refers to such a graph indirectly, through a [`Handle`], which the last scope empties when it closes. So a tensor
//! that outlives `model.grad`, such as a recurrent state or a prediction to log, needs no `detach` to free its graph.
use super::node::{Edges, Node};
use crate::autodiff::{Backward, Dependence, Link, Rule, Value};
use crate::error::Result;
use crate::sync::lock;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

/// Empty for a constant. Otherwise it is the value's node, or a handle to that node. A handle is itself a `Node`, with
/// no edges and a copy of the other fields, so this type is one word and most queries need no lock.
#[derive(Clone, Default)]
pub(crate) struct History(Link);

impl History {
    /// The node, for an edge or for the root of a pass.
    #[inline]
    pub(crate) fn link(&self) -> Link {
        match self.0.node() {
            None => Link::default(),
            Some(node) if node.dependence.has_leaves() => self.0.clone(),
            Some(handle) => Handle::of(handle).clone(),
        }
    }

    /// The node, if it leads to a leaf. Such a node is never behind a handle.
    #[inline]
    pub(crate) fn link_to_leaves(&self) -> Option<&Link> {
        self.dependence().is_some_and(Dependence::has_leaves).then_some(&self.0)
    }

    /// The node or its handle, without locking. Do not read the edges or the rule from it.
    #[inline]
    pub(crate) fn node(&self) -> Option<&Node> {
        self.0.node()
    }

    #[inline]
    pub(crate) fn dependence(&self) -> Option<&Dependence> {
        self.0.dependence()
    }

    /// Whether any pass can still ask for a gradient through it.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.dependence().is_some_and(Dependence::is_live)
    }

    #[inline(never)]
    fn through_handle(link: Link) -> Self {
        let node = link.node().expect("a constant needs no handle");
        let rule = Box::new(Handle(Mutex::new(link.clone())));
        let handle = Arc::new(Node { dependence: node.dependence.clone(), edges: Edges::new(), rule, ..*node });
        let is_live = node.dependence.free_on_close(&WeakHistory(Arc::downgrade(&handle)));
        if is_live { Self(Link::from(handle)) } else { Self::default() }
    }
}

impl From<Link> for History {
    #[inline(always)]
    fn from(link: Link) -> Self {
        match link.dependence() {
            Some(dependence) if !dependence.has_leaves() => Self::through_handle(link),
            _ => Self(link),
        }
    }
}

/// A scope's reference to a handle.
#[derive(Clone)]
pub(crate) struct WeakHistory(Weak<Node>);

impl WeakHistory {
    pub(crate) fn is_held(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub(crate) fn free_if_unreachable(&self) {
        if let Some(handle) = self.0.upgrade().filter(|handle| !handle.dependence.is_live()) {
            // The graph is dropped after the lock is released, since it may hold a user's closure.
            let graph = std::mem::take(&mut *Handle::of(&handle));
            drop(graph);
        }
    }
}

/// The rule of a handle node. It holds the real node until the scopes close.
struct Handle(Mutex<Link>);

impl Handle {
    fn of(node: &Node) -> MutexGuard<'_, Link> {
        let handle = node.rule_as::<Self>().expect("a history without leaves is held through a handle");
        lock(&handle.0)
    }
}

impl Rule for Handle {
    fn name(&self) -> &'static str {
        "handle"
    }

    fn backward(&self, _: &mut Backward, _: Value) -> Result<()> {
        unreachable!("no edge leads to a handle")
    }
}
