//! The queue of a backward pass: the partial gradients of the nodes whose rules have not run yet.
use crate::autodiff::graph::node::Node;
use crate::autodiff::{Arg, Elementwise, Link, Spec, Value};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::{Cond, expr};
use std::collections::BTreeMap;

const OP: &str = "backward";

/// The sum of the shares that one node has received.
pub(super) struct Total<'g> {
    pub(super) link: &'g Link,
    pub(super) node: &'g Node,
    sum: Value,
    shares: u32,
}

impl Total<'_> {
    /// Up to this many shares are summed in the type of the gradient.
    const FEW: u32 = 2;
    /// Up to this many are summed in its compute type, and more in `f64`.
    const MANY: u32 = 256;

    /// Counts one more share, and gives the type to add it in. A weight that a long loop uses at every step has a
    /// total far larger than its shares, which would round away in the weight's own type.
    fn next_kind(&mut self) -> Kind {
        self.shares = self.shares.saturating_add(1);
        match self.shares {
            shares if shares <= Self::FEW => self.node.gradient_kind(),
            shares if shares <= Self::MANY => self.node.spec.kind.compute(),
            _ => Kind::F64,
        }
    }

    /// The finished gradient.
    #[inline(always)]
    pub(super) fn rounded(self) -> Result<Value> {
        let Self { node, sum, shares, .. } = self;
        if shares <= Self::FEW { Ok(sum) } else { sum.into_kind(OP, node.gradient_kind()) }
    }
}

/// A priority queue of totals, by the id of their node.
pub(super) struct Pending<'g> {
    /// The totals with the highest ids, ascending. Most passes never need more, and a `Vec` is faster than the map.
    newest: Vec<Total<'g>>,
    older: BTreeMap<u64, Total<'g>>,
    /// For each total with [masked](super::masked) shares, the union of their masks and their number.
    masks: BTreeMap<u64, (Value, u32)>,
}

impl<'g> Pending<'g> {
    /// This many totals fit in 1 KiB, the largest size that allocators serve on their fast path.
    const NEWEST: usize = 24;

    pub(super) fn new() -> Self {
        Self { newest: Vec::with_capacity(Self::NEWEST), older: BTreeMap::new(), masks: BTreeMap::new() }
    }

    /// Adds a share to the gradient of `node`, which is that of `link`.
    #[inline(always)]
    pub(super) fn add(&mut self, link: &'g Link, node: &'g Node, share: Value) -> Result<()> {
        let newer_than_all = self.older.is_empty() && self.newest.last().is_none_or(|last| last.node.id < node.id);
        if newer_than_all && self.newest.len() < Self::NEWEST {
            self.newest.push(Total { link, node, sum: share, shares: 1 });
            return Ok(());
        }
        self.merge(link, node, share)
    }

    fn merge(&mut self, link: &'g Link, node: &'g Node, mut share: Value) -> Result<()> {
        match self.find(node.id) {
            Some(total) => {
                let add = Elementwise::new(OP, expr!(|a, b| a + b), total.next_kind());
                total.sum = add.run(&mut [Arg::Spare(&mut total.sum), Arg::Spare(&mut share)])?;
            }
            None => self.insert(Total { link, node, sum: share, shares: 1 }),
        }
        Ok(())
    }

    /// Notes that the share which `node` has just received counts only within `mask`.
    pub(super) fn add_mask(&mut self, node: &Node, mask: Value) -> Result<()> {
        let union = match self.masks.remove(&node.id) {
            Some((earlier, shares)) => {
                let either = Elementwise::mask(OP, expr!(|a, b| (Cond(a) | Cond(b)).0), Kind::Bool);
                (either.of([&earlier, &mask])?, shares.saturating_add(1))
            }
            None => (mask, 1),
        };
        self.masks.insert(node.id, union);
        Ok(())
    }

    /// The mask of a finished total, if each of its shares had one.
    #[inline(always)]
    pub(super) fn take_mask(&mut self, &Total { node, shares, .. }: &Total) -> Option<Value> {
        if self.masks.is_empty() {
            return None;
        }
        self.masks.remove(&node.id).filter(move |&(_, masked)| masked == shares).map(|(mask, _)| mask)
    }

    /// The gradient of `node` so far, for adding `part` to a part of it. It starts as zeros.
    pub(super) fn total_or_zeros(&mut self, link: &'g Link, node: &'g Node, part: &Value) -> Result<&mut Value> {
        if self.find(node.id).is_none() {
            let zeros = part.filled(OP, Spec { kind: node.gradient_kind(), ..node.spec }, 0)?;
            self.insert(Total { link, node, sum: zeros, shares: 0 });
        }
        let total = self.find(node.id).expect("it was just inserted");
        let kind = total.next_kind();
        total.sum = total.sum.cast(OP, kind)?;
        Ok(&mut total.sum)
    }

    fn find(&mut self, id: u64) -> Option<&mut Total<'g>> {
        self.newest.iter_mut().rfind(|total| total.node.id == id).or_else(|| self.older.get_mut(&id))
    }

    #[cold]
    fn spill(&mut self) {
        self.older.extend(self.newest.drain(..Self::NEWEST / 2).map(|total| (total.node.id, total)));
    }

    #[inline(always)]
    fn insert(&mut self, total: Total<'g>) {
        if self.newest.len() == Self::NEWEST {
            self.spill();
        }
        let id = total.node.id;
        if self.older.last_key_value().is_some_and(|(&last, _)| id < last) {
            self.older.insert(id, total);
        } else {
            let after = self.newest.iter().rposition(|each| each.node.id < id).map_or(0, |at| at + 1);
            self.newest.insert(after, total);
        }
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Total<'g>> {
        self.masks.remove(&id);
        match self.newest.iter().rposition(|total| total.node.id == id) {
            Some(at) => Some(self.newest.remove(at)),
            None => self.older.remove(&id),
        }
    }

    #[inline(always)]
    pub(super) fn pop_newest(&mut self) -> Option<Total<'g>> {
        if self.newest.is_empty() && !self.older.is_empty() {
            self.refill();
        }
        self.newest.pop()
    }

    #[cold]
    fn refill(&mut self) {
        self.newest.extend(self.older.pop_last().map(|(_, total)| total));
    }
}
