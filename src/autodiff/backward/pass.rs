//! The backward pass: a loop over the nodes, newest first, that runs the rule of each.
use super::pending::{Pending, Total};
use crate::autodiff::graph::node::{Edges, Node, Saved};
use crate::autodiff::recording::trace::InBackwardPass;
use crate::autodiff::{Because, Link, Spec, Value};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use std::num::NonZeroU64;

/// Whether the caller can add in place through this layout, given the sizes of the value that it is a view of.
type Accepts<'a> = &'a dyn Fn(&Layout, &Dims) -> bool;

/// Where a backward pass stops, and whether it is recorded. The default is that of `backward()`, which stops at leaves.
#[derive(Clone, Copy, Default)]
pub(crate) struct PassOptions {
    /// Whether the pass itself is recorded, for higher derivatives.
    pub(crate) create_graph: bool,
    /// The pass also ends at the nodes with a lower id.
    pub(crate) stop_below: u64,
    /// The id of the [`GradScope`](crate::autodiff::GradScope) at whose variables it ends. With none, it ends at leaves.
    pub(crate) variables_of: Option<NonZeroU64>,
}

impl PassOptions {
    #[inline]
    pub(crate) fn to_leaves(traced: bool) -> Self {
        Self { create_graph: traced, stop_below: 0, variables_of: None }
    }

    /// The same pass, ending also at the nodes that are older than `id`.
    pub(crate) fn stopping_below(self, id: u64) -> Self {
        Self { stop_below: id, ..self }
    }

    /// The node of `link`, if the pass needs its gradient.
    #[inline]
    pub(crate) fn wanted(self, link: &Link) -> Option<&Node> {
        link.node().filter(|node| match self.variables_of {
            None => node.dependence.has_leaves(),
            Some(scope) => node.dependence.has_scope(scope.get()),
        })
    }

    #[inline]
    fn ends_at(self, node: &Node) -> bool {
        node.id < self.stop_below
            || if self.variables_of.is_some() { node.variable_of == self.variables_of } else { node.is_leaf }
    }

    pub(crate) fn wants(self, link: &Link) -> bool {
        self.wanted(link).is_some()
    }

    /// Follows up to `depth` view ops back from `link` to the base tensor. Returns the base's node and the layout of
    /// `link` within it, or `None` if the pass needs no gradient of `link`.
    fn beneath_views<'g>(self, link: &'g Link, accepts: Accepts, depth: usize) -> Option<(&'g Link, &'g Node, Layout)> {
        let node = self.wanted(link)?;
        // The parts of a broadcast overlap, so they cannot be added in place.
        let is_viewed = |operand: &Node| {
            operand.spec.dims.elements() >= node.spec.dims.elements()
                && node.rule.view(&Layout::dense(&operand.spec.dims)).is_some()
        };
        if let [edge] = &node.edges[..]
            && depth > 0
            && !self.ends_at(node)
            && edge.link.node().is_some_and(is_viewed)
        {
            let (link, whole, operand) = self.beneath_views(&edge.link, accepts, depth - 1)?;
            if let Some(view) = node.rule.view(&operand).filter(|view| accepts(view, &whole.spec.dims)) {
                return Some((link, whole, view));
            }
        }
        Some((link, node, Layout::dense(&node.spec.dims)))
    }

    /// `value`, without its history unless the pass is recorded.
    #[inline]
    fn detach_unless_recorded(self, value: Value) -> Value {
        if self.create_graph { value } else { value.into_detached(Because::NoHistory) }
    }
}

/// The context of one gradient rule, like PyTorch's `ctx`. Operands are numbered as in the
/// [`Call`](crate::autodiff::Call).
pub(crate) struct Backward<'a, 'g> {
    /// The op that the user called, for errors.
    pub(crate) name: &'static str,
    pub(crate) options: PassOptions,
    /// Where the gradient counts, if a [mask](super::masked) hides some of the result. Elsewhere it is 0.
    pub(crate) mask: Option<Value>,
    /// The results that the op saved.
    pub(crate) results: Vec<Option<Value>>,
    link: &'g Link,
    pub(crate) node: &'g Node,
    pending: &'a mut Pending<'g>,
}

impl<'g> Backward<'_, 'g> {
    /// Whether the pass needs the gradient of this operand. With one operand, it always does.
    #[inline]
    pub(crate) fn wants(&self, operand: usize) -> bool {
        self.options.wanted(&self.edges()[operand].link).is_some()
    }

    /// The sizes and element type of a wanted operand's gradient. The type is the operand's own, or `f32` where a
    /// half-precision gradient is still to be summed.
    #[inline]
    pub(crate) fn gradient_spec(&self, operand: usize) -> Spec {
        let (dims, kind) = self.gradient_parts(operand);
        Spec { dims: *dims, kind }
    }

    #[inline]
    pub(crate) fn gradient_parts(&self, operand: usize) -> (&'g Dims, Kind) {
        let node = self.edges()[operand].link.node().expect("a wanted operand is traced");
        (&node.spec.dims, node.gradient_kind())
    }

    /// An operand that the op [saves](crate::autodiff::Op::saves), with its history if the pass is recorded.
    pub(crate) fn operand(&self, operand: usize) -> Value {
        let edge = &self.edges()[operand];
        let Saved::Array(saved) = &edge.saved else { panic!("`saves` of {} omits operand {operand}", self.name) };
        self.with_history(&edge.link, saved)
    }

    /// Each [`operand`](Self::operand) that is saved, and `None` for the others.
    pub(crate) fn saved_operands(&self) -> Vec<Option<Value>> {
        let saved =
            |operand: usize| matches!(self.edges()[operand].saved, Saved::Array(_)).then(|| self.operand(operand));
        (0..self.edges().len()).map(saved).collect()
    }

    #[inline]
    pub(crate) fn saves_a_placeholder(&self) -> bool {
        self.edges().iter().any(|edge| matches!(&edge.saved, Saved::Array(array) if array.is_placeholder()))
    }

    /// A result that the op [saves](crate::autodiff::Op::saves), with its history if the pass is recorded.
    pub(crate) fn result(&self, result: usize) -> Value {
        let saved = self.results.get(result).cloned().flatten();
        saved.unwrap_or_else(|| panic!("`saves` of {} omits result {result}", self.name))
    }

    /// Rebuilds this node's result from its `saved` elements, with its history if the pass is recorded.
    pub(crate) fn own_result(&self, saved: &Array) -> Value {
        self.with_history(self.link, saved)
    }

    /// Adds to the gradient of an operand, if it is wanted. The share has the operand's sizes and element type.
    #[inline]
    pub(crate) fn give(&mut self, operand: usize, share: Value) -> Result<()> {
        let link = &self.edges()[operand].link;
        let Some(node) = self.options.wanted(link) else { return Ok(()) };
        debug_assert!(
            *share.dims() == node.spec.dims && [node.spec.kind, node.gradient_kind()].contains(&share.kind()),
            "{} gave a gradient {:?} to operand {operand}, which is {:?}",
            self.name,
            share.spec(),
            node.spec,
        );
        self.pending.add(link, node, self.options.detach_unless_recorded(share))
    }

    /// [`give`](Self::give) for an operand that broadcasts with the result, and which the result reads only in the same
    /// places. It passes on the [`mask`](Self::mask).
    #[inline]
    pub(crate) fn give_masked(&mut self, operand: usize, share: Value) -> Result<()> {
        let mask = self.mask.clone();
        self.give_within(operand, share, mask)
    }

    /// [`give`](Self::give) for a share that counts only within `mask`, with which it broadcasts, if there is one.
    #[inline]
    pub(crate) fn give_within(&mut self, operand: usize, share: Value, mask: Option<Value>) -> Result<()> {
        self.give(operand, share)?;
        let Some(mask) = mask else { return Ok(()) };
        match self.options.wanted(&self.edges()[operand].link).filter(|node| !self.options.ends_at(node)) {
            Some(node) => self.pending.add_mask(node, mask.mask_for(self.name, &node.spec.dims)?),
            None => Ok(()),
        }
    }

    /// Adds `part` to a region of an operand's gradient, in place. If the operand is a view, it adds to the gradient of
    /// the base tensor. `add(total, view)` does the addition and returns the new total. `view` locates the operand in
    /// the dense `total`, and has passed `accepts`.
    ///
    /// A loop that indexes one tensor may make a new view in each iteration, as each read of a parameter does. A
    /// full-size gradient for each view would make the loop quadratic.
    pub(crate) fn add_beneath_views(
        &mut self,
        operand: usize,
        part: &Value,
        accepts: Accepts,
        add: impl FnOnce(&mut Value, Layout) -> Result<Value>,
    ) -> Result<()> {
        const MAX_VIEWS: usize = 16;
        let found = self.options.beneath_views(&self.edges()[operand].link, accepts, MAX_VIEWS);
        let Some((link, node, view)) = found else { return Ok(()) };
        let total = self.pending.total_or_zeros(link, node, part)?;
        *total = self.options.detach_unless_recorded(add(total, view)?);
        Ok(())
    }

    #[inline]
    pub(crate) fn edges(&self) -> &'g Edges {
        &self.node.edges
    }

    /// What newer nodes have given an operand so far.
    pub(crate) fn pending_gradient(&mut self, operand: usize) -> Result<Option<Value>> {
        let Some(id) = self.edges()[operand].link.id() else { return Ok(None) };
        let total = self.take_gradient(id)?;
        total.iter().try_for_each(|total| self.give(operand, total.clone()))?;
        Ok(total)
    }

    /// Takes the gradient of another node out of the pass, which then does not visit that node.
    pub(crate) fn take_gradient(&mut self, id: u64) -> Result<Option<Value>> {
        self.pending.remove(id).map(Total::rounded).transpose()
    }

    fn with_history(&self, link: &Link, saved: &Array) -> Value {
        Value::linked(saved.clone(), if self.options.create_graph { link.clone() } else { Link::default() })
    }
}

/// Runs a backward pass from `roots`, each with its cotangent. Returns the gradient of each leaf or variable, newest
/// first.
pub(crate) fn propagate<'g>(
    roots: impl IntoIterator<Item = (&'g Link, Value)>,
    options: PassOptions,
) -> Result<Vec<(&'g Link, Value)>> {
    let mut gradients = Vec::new();
    propagate_to(roots, options, |link, gradient| gradients.push((link, gradient)))?;
    Ok(gradients)
}

/// [`propagate`], giving each gradient to `take`.
pub(crate) fn propagate_to<'g>(
    roots: impl IntoIterator<Item = (&'g Link, Value)>,
    options: PassOptions,
    mut take: impl FnMut(&'g Link, Value),
) -> Result<()> {
    let (mut pending, _pass) = (Pending::new(), InBackwardPass::set(true));
    for (link, cotangent) in roots {
        if let Some(node) = options.wanted(link) {
            pending.add(link, node, options.detach_unless_recorded(cotangent))?;
        }
    }
    while let Some(total) = pending.pop_newest() {
        let (link, node, mask, gradient) = (total.link, total.node, pending.take_mask(&total), total.rounded()?);
        if options.ends_at(node) {
            take(link, gradient);
        } else {
            let mut pass =
                Backward { name: node.name, options, mask, results: Vec::new(), link, node, pending: &mut pending };
            node.rule.backward(&mut pass, gradient)?;
        }
    }
    Ok(())
}
