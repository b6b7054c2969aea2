//! Reverse-mode automatic differentiation, on tensors without their type parameters.
//!
//! **Recording.** A [`Value`] is an array and a [`History`], which is empty for a constant. Every [`Op`] runs through
//! [`Call::run`]. If an operand is traced, each float result gets a node (PyTorch's `grad_fn`) that holds the op as its
//! [`Rule`], and an [`Edge`] to each operand's node with the elements that the op [`Saves`]. Node ids only increase.
//!
//! **Differentiating.** [`propagate`] visits nodes by descending id, which is a reverse topological order. Each rule
//! gets its result's gradient, and gives each operand its *share*, the contribution of this one use. Rules are written
//! with ops, so recording the pass gives higher derivatives; [`ResultHistory`] decides whether that is needed.
//! `backward()` (`tensor/gradients.rs`) stops at the *leaves* that `traced()` made. `grad` (`grad/functional.rs`) and a
//! model's derivatives open a [`GradScope`], and stop at its *variables*. A node's [`Dependence`] says whether any leaf,
//! and which scopes, lie behind it, so a pass skips the nodes that it does not need.
//!
//! A *traced* value is one with a gradient history. A [`Trace`] is unrelated: it is the list of ops that `compile` takes.
//!
//! | File | Job |
//! |---|---|
//! | `value.rs`, `detach.rs` | `Value`, and the only ways to drop its history |
//! | `op.rs`, `call.rs` | The `Op` trait, and the entry point that checks, runs and records an op |
//! | `graph/` | Nodes and edges: building, printing and freeing them |
//! | `backward/` | The backward pass, and the summing of gradients |
//! | `scope.rs`, `variables.rs` | Gradient scopes, and the VJPs and JVPs by their variables |
//! | `core_ops/` | The ops that the backward pass itself needs: arithmetic, broadcast, sum and cast |
//! | `recording/` | For `compile` and `vmap`: an op on *placeholders* (arrays with no memory) joins a [`Trace`] and does not run |
mod backward;
mod call;
mod core_ops;
mod detach;
mod graph;
mod op;
mod recording;
mod scope;
#[cfg(test)]
mod tests;
mod value;
mod variables;

pub(crate) use backward::gradient_sum::GradientSum;
pub(crate) use backward::pass::{Backward, PassOptions, propagate, propagate_to};
pub(crate) use call::{Arg, Call, apply, apply_in};
pub(crate) use core_ops::elementwise::Elementwise;
pub(crate) use detach::Because;
pub(crate) use graph::history::History;
pub(crate) use graph::joint::{JointRule, with_joint_rule};
pub(crate) use graph::leaf::{DelayedError, ScaledLoss};
pub(crate) use graph::node::{Edge, Link, Rule, next_id};
pub use graph::print::Graph;
pub(crate) use graph::result_history::ResultHistory;
pub(crate) use op::{Form, Op, Saves, Spec};
pub(crate) use recording::batch::{Batch, BatchOperand};
pub(crate) use recording::erased::{AnyOp, PerResult, Rules, SharedOp, erase};
pub(crate) use recording::replay::Effects;
pub(crate) use recording::trace::{InBackwardPass, Operand, Purpose, Recorded, Recording, Role, Step, Trace, Variable};
pub(crate) use recording::vectorize::{PerSample, first_size, vectorized};
pub(crate) use scope::{Dependence, GradScope};
pub(crate) use value::Value;
pub(crate) use variables::{Variables, seed};
