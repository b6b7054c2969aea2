//! Leaves, where backward passes end, and how the successive leaves of a parameter are related.
//!
//! A leaf stands for one set of values. A parameter therefore gets a new leaf whenever its values change, and its
//! leaves form a *line*. Of several clones that hold one leaf, the first to change continues the line, and each of
//! the others starts a branch.
use super::graph::next_id;
use super::{Backward, Link, Rule, Spec, Value};
use crate::device::Array;
use crate::error::Result;
use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A node with no operands.
#[derive(Clone)]
pub(crate) struct Leaf(pub(super) Link);

/// Where a leaf stands among all others. Sorted, the leaves of a line are together, oldest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// Like `id`, a time on the clock of [`next_id`]: the one at which the line began.
    pub(super) line: u64,
    pub(super) id: u64,
}

impl Place {
    /// `None` unless `link` is a leaf.
    #[inline]
    pub(super) fn of(link: &Link) -> Option<Self> {
        let node = link.node()?;
        Some(Self { line: node.rule.as_leaf()?.descent.map_or(node.id, |descent| descent.line), id: node.id })
    }
}

pub(crate) struct LeafRule {
    /// `None` for the first leaf of a line that is no branch.
    descent: Option<Descent>,
    /// When the line went on from this leaf, or `NOT_YET`.
    left_at: AtomicU64,
    /// How many [watches](super::Watch) are on it.
    pub(super) watchers: AtomicUsize,
}

const NOT_YET: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Descent {
    line: u64,
    branched_from: Option<Place>,
    /// Losses from before this time are not those of this leaf's holder.
    since: u64,
}

impl Leaf {
    #[inline]
    pub(crate) fn new(spec: Spec) -> Self {
        Self::with(spec, None)
    }

    #[inline]
    fn with(spec: Spec, descent: Option<Descent>) -> Self {
        let rule = LeafRule { descent, left_at: AtomicU64::new(NOT_YET), watchers: AtomicUsize::new(0) };
        Self(Link::made_by(rule, spec, []))
    }

    /// The leaf that `link` is, if it is one.
    #[inline]
    pub(crate) fn at(link: &Link) -> Option<Self> {
        link.node()?.edges.is_empty().then(|| Self(link.clone()))
    }

    /// The leaf for the next values of a holder of this one, who has no part in losses from before `since`.
    pub(crate) fn next(&self, since: u64) -> Self {
        let (now, rule) = (next_id(), self.rule());
        let since = rule.descent.map_or(since, |descent| descent.since.max(since));
        let descent = match rule.left_at.compare_exchange(NOT_YET, now, Relaxed, Relaxed) {
            Ok(_) => Descent { line: self.place().line, branched_from: self.branched_from(), since },
            Err(_) => Descent { line: now, branched_from: Some(self.place()), since },
        };
        Self::with(self.spec(), Some(descent))
    }

    /// Whether this leaf's holder held `earlier` at `time`.
    pub(super) fn was_at(&self, earlier: &Self, time: u64) -> bool {
        let Some(Descent { line, branched_from, since }) = self.rule().descent else { return false };
        let Place { line: its_line, id } = earlier.place();
        let left_at = match branched_from {
            Some(fork) if fork.id == id => line,
            Some(fork) if fork.line == its_line && id < fork.id => earlier.rule().left_at.load(Relaxed),
            _ if line == its_line && id < self.id() => earlier.rule().left_at.load(Relaxed),
            _ => return false,
        };
        (since..left_at).contains(&time)
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id().expect("a leaf has a node")
    }

    /// Whether a model's derivative is being taken, of which this leaf is a parameter.
    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        self.rule().watchers.load(Relaxed) > 0
    }

    #[inline]
    pub(super) fn place(&self) -> Place {
        Place::of(&self.0).expect("it is a leaf")
    }

    pub(super) fn branched_from(&self) -> Option<Place> {
        self.rule().descent?.branched_from
    }

    #[inline]
    pub(crate) fn spec(&self) -> Spec {
        self.0.node().expect("a leaf has a node").spec
    }

    #[inline]
    pub(super) fn rule(&self) -> &LeafRule {
        self.0.node().and_then(|node| node.rule.as_leaf()).expect("a leaf has the rule of one")
    }

    /// This leaf with `array` as its elements. The array has the leaf's sizes and element type.
    #[inline]
    pub(crate) fn holding(self, array: Array) -> Value {
        debug_assert_eq!(self.spec(), Spec::of(&array));
        Value { array, link: self.0 }
    }
}

impl fmt::Debug for LeafRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Leaf")
    }
}

impl Rule for LeafRule {
    fn name(&self) -> &'static str {
        "leaf"
    }

    fn backward(&self, _: &mut Backward, _: Value) -> Result<()> {
        Ok(())
    }

    fn as_leaf(&self) -> Option<&LeafRule> {
        Some(self)
    }

    /// A leaf that was made for one sample is known only inside the function.
    fn link_of_batch(&self, _: &Link, _: &Value) -> Link {
        Link::default()
    }
}
