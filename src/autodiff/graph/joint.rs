//! One rule for several results that no op made, such as those of a checkpoint.
use super::node::{Edges, Node, next_ids};
use crate::autodiff::{Backward, Because, Dependence, Link, Rule, Value};
use crate::error::Result;
use std::sync::Arc;

/// As [`Rule`], for all the results at once.
pub(crate) trait JointRule: Send + Sync + 'static {
    const NAME: &str;
    const CALLS_USER_CODE: bool;

    /// `gradients` has an item for each result, which is `None` if the loss does not use that.
    fn backward(&self, pass: &mut Backward, gradients: Vec<Option<Value>>) -> Result<()>;
}

/// Gives each of `results` a node with its dependence, this rule and these edges, in place of its history.
pub(crate) fn with_joint_rule<R: JointRule>(rule: R, results: Vec<(Value, Dependence)>, edges: Edges) -> Vec<Value> {
    // All the nodes are older than any of their users, so all gradients are complete when a pass reaches the first.
    let (rule, first, count) = (Arc::new(rule), next_ids(results.len()), results.len());
    let linked = |(index, (result, dependence)): (usize, (Value, Dependence))| {
        if !(dependence.is_live() && result.kind().is_float()) {
            return result.into_detached(Because::NoHistory);
        }
        let own = Box::new(OneResult { rule: rule.clone(), first, count, index });
        let node = Node::new(first + index as u64, R::NAME, result.spec(), false, edges.clone(), own);
        result.with_link(Link::new(Node { dependence, ..node }))
    };
    results.into_iter().enumerate().map(linked).collect()
}

struct OneResult<R> {
    rule: Arc<R>,
    /// The id of the first result's node. The others follow it.
    first: u64,
    count: usize,
    index: usize,
}

impl<R: JointRule> Rule for OneResult<R> {
    fn name(&self) -> &'static str {
        R::NAME
    }

    fn calls_user_code(&self) -> bool {
        R::CALLS_USER_CODE
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        let mut gradients =
            (self.first..).take(self.count).map(|id| pass.take_gradient(id)).collect::<Result<Vec<_>>>()?;
        gradients[self.index] = Some(gradient);
        self.rule.backward(pass, gradients)
    }
}
