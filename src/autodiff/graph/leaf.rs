//! The nodes that no op made: leaves, aliases, and stand-ins for derivatives that do not exist.
use crate::autodiff::{Backward, Dependence, Edge, Link, Rule, Value};
use crate::error::{Error, Result};
use crate::shape::layout::Layout;
use std::sync::Arc;

/// The rule of a leaf, which `traced()` makes. `backward()` ends there, and so never runs it.
///
/// A leaf has none of the history of the value that it was made from, but it does keep that value's scopes. If the pass
/// of such a scope gets here, part of its gradient has been cut off.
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

    /// A leaf that was made for one sample is known only inside the function.
    fn link_of_batch(&self, sample: &Link, all: &Value) -> Link {
        CUT_BY_A_LEAF.link(sample.dependence().cloned().unwrap_or_default().without_leaves(), all)
    }
}

/// The same value as each of its operands, which all get its gradient. The field is the name in a printed graph.
#[derive(Clone, Copy)]
pub(crate) struct Alias(pub(crate) &'static str);

impl Alias {
    /// An alias of `link` that `backward()` does not pass, and so is a constant to all but the open scopes.
    pub(super) fn for_scopes(link: Link, like: &Value) -> Link {
        match link.dependence() {
            Some(dependence) if dependence.has_leaves() => {
                let dependence = dependence.clone().without_leaves();
                Link::depending_on(dependence, Self("untraced"), like.spec(), [Edge::from(link)])
            }
            _ => link,
        }
    }

    /// One history for a value that has several.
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

    fn link_of_batch(&self, sample: &Link, all: &Value) -> Link {
        let node = sample.node().expect("it has this rule");
        let link = Self::of_all(node.edges.iter().map(|edge| edge.link.of_batch(all)), all);
        if node.dependence.has_leaves() { link } else { Self::for_scopes(link, all) }
    }
}

/// Stands for a derivative that is unknown, so that asking for it is an error and not a silent zero. It keeps no graph.
#[derive(Clone)]
pub(crate) enum DelayedError {
    /// Becomes an [`Error::NoDerivative`].
    NoDerivative { op: &'static str, reason: &'static str },
    /// Becomes an [`Error::InvalidArgument`].
    Misuse { op: &'static str, reason: Arc<str> },
}

impl DelayedError {
    /// The history of a value like `like`, at which a pass by anything in `dependence` fails.
    pub(crate) fn link(self, dependence: Dependence, like: &Value) -> Link {
        if dependence.is_live() { Link::depending_on(dependence, self, like.spec(), []) } else { Link::default() }
    }
}

impl Rule for DelayedError {
    fn name(&self) -> &'static str {
        "no_derivative"
    }

    fn backward(&self, _: &mut Backward, _: Value) -> Result<()> {
        Err(match self {
            &Self::NoDerivative { op, reason } => Error::NoDerivative { op, reason },
            Self::Misuse { op, reason } => Error::argument(op, reason.to_string()),
        })
    }

    fn link_of_batch(&self, sample: &Link, all: &Value) -> Link {
        self.clone().link(sample.dependence().cloned().unwrap_or_default(), all)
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
