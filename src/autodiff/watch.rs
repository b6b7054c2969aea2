//! The history that an untraced tensor carries while a model is being differentiated.
//!
//! A [`Watch`] is held on the model's leaves, so that it is seen from every thread. An untraced read of a watched
//! leaf is recorded all the same, behind a *gate*: a node that is stamped with the time. Only the pass of a watch
//! that began before that time goes through. To `backward`, and to later watches, the value is the constant that its
//! type says it is.
use super::graph::next_id;
use super::{Backward, Edge, Leaf, Link, Rule, Scope, Value};
use crate::error::{Error, Result};
use crate::journal;
use foldhash::HashSet;
use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How many watches there are. While there is none, no graph needs to be searched.
static WATCHES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static WATCHES_OF_THIS_THREAD: Cell<usize> = const { Cell::new(0) };
}

/// While it lives, every use of some leaves is recorded.
pub(crate) struct Watch {
    leaves: Vec<Leaf>,
    start: u64,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Watch {
    pub(crate) fn new(leaves: Vec<Leaf>) -> Self {
        let start = journal::observe(next_id);
        leaves.iter().for_each(|leaf| _ = leaf.rule().watchers.fetch_add(1, Relaxed));
        WATCHES.fetch_add(1, Relaxed);
        WATCHES_OF_THIS_THREAD.set(WATCHES_OF_THIS_THREAD.get() + 1);
        Self { leaves, start, stays_on_its_thread: PhantomData }
    }

    /// Ends the watch, and gives the scope of a pass over what it recorded.
    pub(crate) fn end(self) -> Scope {
        Scope { gates_from: self.start, ..Scope::default() }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.leaves.iter().for_each(|leaf| _ = leaf.rule().watchers.fetch_sub(1, Relaxed));
        WATCHES.fetch_sub(1, Relaxed);
        WATCHES_OF_THIS_THREAD.set(WATCHES_OF_THIS_THREAD.get() - 1);
    }
}

/// What becomes of the history of values that are handed out as untraced tensors.
#[derive(Clone)]
pub(crate) enum Untraced {
    /// Nothing that they come from is watched.
    Detached,
    /// It is kept, behind a gate.
    Gated { stamp: u64 },
    /// It is needed and unknown, so a pass that gets to these values fails.
    Refused { stamp: u64, watched: Leaf, refusal: Refusal },
}

impl Untraced {
    /// For values that come from `links`.
    #[inline]
    pub(crate) fn of<'a>(links: impl IntoIterator<Item = &'a Link>) -> Self {
        Self::decide(links, |stamp, _| Self::Gated { stamp })
    }

    /// For values that come from `links` in a way that has no derivative.
    pub(crate) fn refusing<'a>(links: impl IntoIterator<Item = &'a Link>, refusal: Refusal) -> Self {
        Self::decide(links, |stamp, watched| Self::Refused { stamp, watched, refusal })
    }

    /// For the derivatives of a model. Threads that differentiate one model side by side all see each other's watches,
    /// and recording their backward passes would cost much and serve nobody.
    pub(crate) fn of_model<'a>(links: impl IntoIterator<Item = &'a Link>, op: &'static str) -> Self {
        let reason = "it ran on another thread than the closure that uses its result; \
                      run it on that closure's thread, or `detach` the result";
        Self::decide(links, |stamp, watched| match WATCHES_OF_THIS_THREAD.get() {
            0 => Self::Refused { stamp, watched, refusal: Refusal { op, reason } },
            _ => Self::Gated { stamp },
        })
    }

    #[inline]
    fn decide<'a>(links: impl IntoIterator<Item = &'a Link>, if_watched: impl FnOnce(u64, Leaf) -> Self) -> Self {
        journal::observe(|| {
            let watched = if WATCHES.load(Relaxed) == 0 { None } else { nearest_watched_leaf(links.into_iter()) };
            let Some(watched) = watched else { return Self::Detached };
            journal::count_effect();
            if_watched(next_id(), watched)
        })
    }

    /// Whether the values must be computed with their history.
    #[inline]
    pub(crate) fn keeps_history(&self) -> bool {
        matches!(self, Self::Gated { .. })
    }

    #[inline]
    pub(crate) fn hand_out(&self, value: Value) -> Value {
        let link = match self {
            Self::Gated { stamp } if value.is_traced() => {
                Link::with_reach(*stamp, Gate, value.spec(), [Edge::from(value.link)])
            }
            Self::Refused { stamp, watched, refusal } => {
                Link::with_reach(*stamp, *refusal, value.spec(), [Edge::from(watched.0.clone())])
            }
            _ => Link::default(),
        };
        Value { array: value.array, link }
    }
}

impl Leaf {
    /// An untraced read of this leaf, whose elements are `array`.
    pub(crate) fn untraced(self, array: crate::device::Array) -> Value {
        Untraced::of([&self.0]).hand_out(self.holding(array))
    }
}

/// Breadth first, because in a model's graph a parameter is never far, however deep the graph is.
fn nearest_watched_leaf<'a>(mut links: impl Iterator<Item = &'a Link>) -> Option<Leaf> {
    let (mut seen, mut waiting) = (HashSet::default(), VecDeque::new());
    while let Some(link) = links.next().or_else(|| waiting.pop_front()) {
        let Some(node) = link.node() else { continue };
        match node.rule.as_leaf() {
            Some(leaf) if leaf.watchers.load(Relaxed) > 0 => return Some(Leaf(link.clone())),
            None if seen.insert(node.id) => waiting.extend(node.edges.iter().map(|edge| &edge.link)),
            _ => {}
        }
    }
    None
}

#[derive(Debug)]
struct Gate;

impl Rule for Gate {
    fn name(&self) -> &'static str {
        "untraced"
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        pass.give(0, gradient)
    }

    fn link_of_batch(&self, sample: &Link, all: &Value) -> Link {
        let behind = &sample.node().expect("it has this rule").edges[0].link;
        Untraced::Gated { stamp: sample.reach() }.hand_out(behind.transferred_to(all)).link
    }
}

/// Stands for a value whose derivative is unknown, so that asking for it is an error and not a silent zero.
#[derive(Clone, Copy)]
pub(crate) struct Refusal {
    pub(crate) op: &'static str,
    pub(crate) reason: &'static str,
}

impl std::fmt::Debug for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Refusal")
    }
}

impl Rule for Refusal {
    fn name(&self) -> &'static str {
        "no_derivative"
    }

    fn backward(&self, _: &mut Backward, _: Value) -> Result<()> {
        Err(Error::NoDerivative { op: self.op, reason: self.reason })
    }

    fn link_of_batch(&self, sample: &Link, all: &Value) -> Link {
        Link::with_reach(sample.reach(), *self, all.spec(), sample.node().expect("it has this rule").edges.clone())
    }
}
