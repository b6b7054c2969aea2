//! The nodes that no op made: leaves, aliases, errors for derivatives that do not exist, and the mark of a scaled loss.
use crate::autodiff::{Backward, Dependence, Edge, Link, Rule, Value};
use crate::error::{Error, Result};
use crate::shape::layout::Layout;
use std::sync::Arc;

/// The rule of a leaf, which `traced()` makes. `backward()` ends there, and so never runs it.
///
/// A leaf drops the history of the value that it was made from, but still lists that value's scopes. If the pass of
/// such a scope reaches the leaf, `traced()` has cut off part of its gradient, and the rule reports that.
pub(super) struct Leaf;

const CUT_BY_A_LEAF: DelayedError = DelayedError::NoDerivative {
    op: "traced",
    reason: "it started a new leaf from a value that this gradient depends on; \
             write `with_tape::<Traced>()` to keep the gradient, or `detach().traced()` to cut it",
};

impl Rule for Leaf {
    fn name(&self) -> &'static str {
        "leaf"
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        CUT_BY_A_LEAF.backward(pass, gradient)
    }

    /// A leaf that is made inside a recording belongs to one sample or one step, so the replayed value is no leaf.
    fn replayed(&self, recorded: &Link, value: &Value) -> Link {
        CUT_BY_A_LEAF.link(recorded.dependence().cloned().unwrap_or_default().without_leaves(), value)
    }
}

/// An identity node: each operand gets the whole gradient. The field is its name in a printed graph.
#[derive(Clone, Copy)]
pub(crate) struct Alias(pub(crate) &'static str);

impl Alias {
    /// Wraps `link` so that `backward()` treats it as a constant, while open scopes still differentiate through it.
    pub(super) fn for_scopes(link: Link, like: &Value) -> Link {
        match link.dependence() {
            Some(dependence) if dependence.has_leaves() => {
                let dependence = dependence.clone().without_leaves();
                Link::depending_on(dependence, Self("untraced"), like.spec(), [Edge::from(link)])
            }
            _ => link,
        }
    }

    /// Joins several histories of one value into one.
    pub(crate) fn of_all(links: impl IntoIterator<Item = Link>, like: &Value) -> Link {
        let mut edges: super::node::Edges = links.into_iter().filter(Link::is_live).map(Edge::from).collect();
        match edges.len() {
            0 | 1 => edges.pop().map(|edge| edge.link).unwrap_or_default(),
            _ => Link::made_by(Self("alias"), like.spec(), edges),
        }
    }
}

impl Rule for Alias {
    fn name(&self) -> &'static str {
        self.0
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        (1..pass.edges().len()).try_for_each(|operand| pass.give(operand, gradient.clone()))?;
        pass.give(0, gradient)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(*operand)
    }

    fn replayed(&self, recorded: &Link, value: &Value) -> Link {
        let node = recorded.node().expect("it has this rule");
        let link = Self::of_all(node.edges.iter().map(|edge| edge.link.replayed(value)), value);
        if node.dependence.has_leaves() { link } else { Self::for_scopes(link, value) }
    }
}

/// A node that fails when a backward pass reaches it, so that a missing derivative is an error and not a silent zero.
#[derive(Clone)]
pub(crate) enum DelayedError {
    /// Becomes an [`Error::NoDerivative`].
    NoDerivative { op: &'static str, reason: &'static str },
    /// Becomes an [`Error::InvalidArgument`].
    Misuse { op: &'static str, reason: Arc<str> },
}

impl DelayedError {
    /// Makes this node for a value with the sizes and type of `like`. A pass by anything in `dependence` reaches it.
    pub(crate) fn link(self, dependence: Dependence, like: &Value) -> Link {
        if dependence.is_live() { Link::depending_on(dependence, self, like.spec(), []) } else { Link::default() }
    }

    pub(crate) fn raise(&self) -> Result<()> {
        Err(match self {
            &Self::NoDerivative { op, reason } => Error::NoDerivative { op, reason },
            Self::Misuse { op, reason } => Error::argument(op, reason.to_string()),
        })
    }
}

impl Rule for DelayedError {
    fn name(&self) -> &'static str {
        "no_derivative"
    }

    fn backward(&self, _: &mut Backward, _: Value) -> Result<()> {
        self.raise()
    }

    fn replayed(&self, recorded: &Link, value: &Value) -> Link {
        self.clone().link(recorded.dependence().cloned().unwrap_or_default(), value)
    }
}

/// Marks a loss that a `LossScaler` has multiplied, so that an optimizer can reject gradients that were not unscaled.
pub(crate) struct ScaledLoss;

impl ScaledLoss {
    pub(crate) fn mark(loss: Value) -> Value {
        if loss.is_traced() { loss.with_link(Link::made_by(Self, loss.spec(), [Edge::to(&loss, false)])) } else { loss }
    }
}

impl Rule for ScaledLoss {
    fn name(&self) -> &'static str {
        "scaled_loss"
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        pass.give(0, gradient)
    }
}
