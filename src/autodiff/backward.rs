//! The backward pass.
use super::graph::{Link, Node};
use super::{Arg, Elementwise, Value};
use crate::device::Array;
use crate::error::Result;
use crate::kernel::expr;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// How far a pass goes. By default it reaches every leaf.
#[derive(Clone, Copy, Default)]
pub struct Scope {
    /// Whether the pass itself is recorded, for higher derivatives.
    pub(crate) traced: bool,
    /// Nodes with a lower id are treated as leaves.
    pub(crate) stop_below: u64,
    /// Nodes with a lower id are treated as constants.
    pub(crate) ignore_below: u64,
}

/// The nodes that have received some gradient and not yet passed it on.
struct Pending<'g> {
    /// In order of id, and all newer than the `older` ones. Most passes never need more.
    newest: Vec<(u64, &'g Link, Value)>,
    older: BTreeMap<u64, (&'g Link, Value)>,
}

impl<'g> Pending<'g> {
    const NEWEST: usize = 24;

    #[inline(always)]
    fn add(&mut self, link: &'g Link, mut gradient: Value, scope: Scope) -> Result<()> {
        let Some(id) = link.id().filter(|&id| id >= scope.ignore_below) else { return Ok(()) };
        if !scope.traced {
            gradient.link = Link::default();
        }
        let newer_than_all = self.older.is_empty() && self.newest.last().is_none_or(|&(last, ..)| last < id);
        if newer_than_all && self.newest.len() < Self::NEWEST {
            self.newest.push((id, link, gradient));
            return Ok(());
        }
        self.merge(id, link, gradient)
    }

    fn merge(&mut self, id: u64, link: &'g Link, mut gradient: Value) -> Result<()> {
        if self.newest.len() == Self::NEWEST {
            self.older.extend(self.newest.drain(..Self::NEWEST / 2).map(|(id, link, sum)| (id, (link, sum))));
        }
        let sum = if self.older.last_key_value().is_some_and(|(&last, _)| id <= last) {
            match self.older.entry(id) {
                Entry::Occupied(entry) => &mut entry.into_mut().1,
                Entry::Vacant(entry) => {
                    entry.insert((link, gradient));
                    return Ok(());
                }
            }
        } else {
            match self.newest.iter().rposition(|&(each, ..)| each <= id) {
                Some(at) if self.newest[at].0 == id => &mut self.newest[at].2,
                before => {
                    self.newest.insert(before.map_or(0, |at| at + 1), (id, link, gradient));
                    return Ok(());
                }
            }
        };
        let add = Elementwise::new("backward", expr!(|a, b| a + b), link.gradient_kind(gradient.kind()));
        *sum = add.run(&mut [Arg::Spare(sum), Arg::Spare(&mut gradient)])?;
        Ok(())
    }

    fn pop_newest(&mut self) -> Option<(u64, &'g Link, Value)> {
        self.newest.pop().or_else(|| self.older.pop_last().map(|(id, (link, sum))| (id, link, sum)))
    }
}

/// What a gradient rule sees of the pass.
pub struct Step<'a, 'g> {
    link: &'g Link,
    node: &'g Node,
    pending: &'a mut Pending<'g>,
    pub(crate) scope: Scope,
}

impl<'g> Step<'_, 'g> {
    /// Whether the pass needs the gradient of this operand.
    pub(crate) fn wants(&self, operand: usize) -> bool {
        self.parents()[operand].id().is_some_and(|id| id >= self.scope.ignore_below)
    }

    pub(super) fn parents(&self) -> &'g [Link] {
        &self.node.parents
    }

    /// A saved operand, with its history if the pass is recorded.
    pub(crate) fn operand(&self, operand: usize, saved: &Array) -> Value {
        self.attach(&self.parents()[operand], saved)
    }

    /// The saved result, with its history if the pass is recorded.
    pub(crate) fn result(&self, saved: &Array) -> Value {
        self.attach(self.link, saved)
    }

    fn attach(&self, link: &Link, saved: &Array) -> Value {
        Value { array: saved.clone(), link: if self.scope.traced { link.clone() } else { Link::default() } }
    }

    /// Adds to the gradient of an operand, in its shape and element type.
    #[inline]
    pub(crate) fn give(&mut self, operand: usize, gradient: Value) -> Result<()> {
        self.pending.add(&self.parents()[operand], gradient, self.scope)
    }
}

/// The gradient of each leaf that `roots` reach from their cotangents, by id, newest first.
pub(crate) fn propagate<'g>(
    roots: impl IntoIterator<Item = (&'g Link, Value)>,
    scope: Scope,
) -> Result<Vec<(u64, Value)>> {
    let mut pending = Pending { newest: Vec::with_capacity(Pending::NEWEST), older: BTreeMap::new() };
    roots.into_iter().try_for_each(|(link, cotangent)| pending.add(link, cotangent, scope))?;
    let mut gradients = Vec::new();
    while let Some((id, link, gradient)) = pending.pop_newest() {
        match link.0.as_deref() {
            Some(node) if id >= scope.stop_below && !node.parents.is_empty() => {
                (node.rule)(&mut Step { link, node, pending: &mut pending, scope }, gradient)?;
            }
            _ => gradients.push((id, gradient)),
        }
    }
    Ok(gradients)
}
