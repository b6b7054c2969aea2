//! The gradients that a backward pass found, and which of them belongs to whom.
use super::leaf::Place;
use super::{Arg, Elementwise, Leaf, Link, Scope, Untraced, Value, next_id, propagate};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::expr;

/// The gradient of one leaf.
#[derive(Clone)]
pub(crate) struct LeafGradient {
    pub(crate) leaf: Leaf,
    /// After sums or scaling it may be of a wider element type than the leaf.
    pub(crate) value: Value,
    place: Place,
    /// When the loss was computed, as the id of its node.
    time: u64,
    /// How many passes it is the sum of.
    passes: u32,
}

impl LeafGradient {
    /// The gradient of a loss that has just been computed.
    pub(crate) fn new(leaf: Leaf, value: Value) -> Self {
        Self::at(next_id(), leaf, value)
    }

    #[inline]
    fn at(time: u64, leaf: Leaf, value: Value) -> Self {
        Self { place: leaf.place(), leaf, value, time, passes: 1 }
    }

    /// In the leaf's element type.
    pub(crate) fn rounded(&self, op: &'static str) -> Result<Value> {
        self.value.cast(op, self.leaf.spec().kind)
    }

    fn add(&mut self, mut more: Self) -> Result<()> {
        // A total far larger than its terms would round them away in their own type.
        const MANY: u32 = 256;
        let passes = self.passes.saturating_add(more.passes);
        let kind = if passes > MANY { Kind::F64 } else { self.value.kind().compute() };
        Elementwise::new("accumulate", expr!(|a, b| a + b), kind)
            .assign(&mut self.value, Arg::Spare(&mut more.value))?;
        (self.time, self.passes) = (self.time.max(more.time), passes);
        Ok(())
    }
}

/// Gradients, in order of their leaves' places.
#[derive(Clone, Default)]
pub struct ByLeaf(Vec<LeafGradient>);

impl FromIterator<LeafGradient> for ByLeaf {
    #[inline]
    fn from_iter<I: IntoIterator<Item = LeafGradient>>(gradients: I) -> Self {
        Self::sorted(Vec::from_iter(gradients))
    }
}

impl ByLeaf {
    fn sorted(mut all: Vec<LeafGradient>) -> Self {
        all.sort_unstable_by_key(|gradient| gradient.place);
        Self(all)
    }

    /// Runs a backward pass from `root`.
    #[inline]
    pub(crate) fn of_pass(root: &Link, cotangent: Value, scope: Scope) -> Result<Self> {
        let time = root.id().unwrap_or(0);
        let found = propagate([(root, cotangent)], scope)?.into_iter().rev();
        Ok(found.map(|(link, value)| LeafGradient::at(time, Leaf(link.clone()), value)).collect())
    }

    /// These gradients as untraced tensors.
    #[inline]
    pub(crate) fn handed_out(mut self, untraced: &Untraced) -> Self {
        if !matches!(untraced, Untraced::Detached) {
            self.0.iter_mut().for_each(|gradient| gradient.value = untraced.hand_out(gradient.value.clone()));
        }
        self
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &LeafGradient> {
        self.0.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut LeafGradient> {
        self.0.iter_mut()
    }

    /// The gradient of `leaf`, or else of the leaf that its holder held when the loss was computed.
    #[inline]
    pub(crate) fn get(&self, leaf: &Leaf) -> Option<&LeafGradient> {
        match self.position(leaf.place()) {
            Ok(at) => Some(&self.0[at]),
            Err(_) => self.relatives(leaf).find(|earlier| leaf.was_at(&earlier.leaf, earlier.time)),
        }
    }

    /// The gradient of the leaf that `link` is, if this very leaf has one. It spares a hold on the leaf.
    #[inline]
    pub(crate) fn get_exactly(&self, link: &Link) -> Option<&LeafGradient> {
        self.position(Place::of(link)?).ok().map(|at| &self.0[at])
    }

    /// The gradients of the leaves in the line of `leaf`, and in the line that it branched from, newest first.
    pub(crate) fn relatives(&self, leaf: &Leaf) -> impl Iterator<Item = &LeafGradient> {
        [Some(leaf.place()), leaf.branched_from()].into_iter().flatten().flat_map(|Place { line, .. }| {
            let end = self.0.partition_point(|gradient| gradient.place.line <= line);
            self.0[..end].iter().rev().take_while(move |gradient| gradient.place.line == line)
        })
    }

    #[inline]
    fn position(&self, place: Place) -> Result<usize, usize> {
        self.0.binary_search_by_key(&place, |gradient| gradient.place)
    }

    /// Adds the gradients of another pass.
    pub(crate) fn accumulate(&mut self, mut more: Self) -> Result<()> {
        self.catch_up_with(&more);
        more.catch_up_with(self);
        let mut new = Vec::new();
        for gradient in more.0 {
            match self.position(gradient.place) {
                Ok(at) => self.0[at].add(gradient)?,
                Err(_) => new.push(gradient),
            }
        }
        *self = self.0.drain(..).chain(new).collect();
        Ok(())
    }

    /// Where `later` is from after a parameter has changed, files the parameter's gradient under its new leaf too.
    fn catch_up_with(&mut self, later: &Self) {
        let (mut moved, mut old_places) = (Vec::new(), Vec::new());
        for next in &later.0 {
            if let Some(earlier) = self.get(&next.leaf).filter(|earlier| earlier.place != next.place) {
                moved.push(LeafGradient { value: earlier.value.clone(), passes: earlier.passes, ..next.clone() });
                old_places.push(earlier.place);
            }
        }
        if !moved.is_empty() {
            // The old leaf keeps its gradient only if a clone or a tensor can still ask for it.
            old_places.sort_unstable();
            let is_spent = |old: &LeafGradient| old.leaf.0.is_unique() && old_places.binary_search(&old.place).is_ok();
            *self = self.0.drain(..).filter(|gradient| !is_spent(gradient)).chain(moved).collect();
        }
    }
}
