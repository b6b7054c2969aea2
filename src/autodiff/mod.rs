//! The erased tensor, what an op is, the graph of the ops that made a value, and the backward pass over it.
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
pub(crate) use graph::leaf::{DelayedError, ScaledLoss};
pub(crate) use graph::node::{Edge, Link, Rule, next_id};
pub use graph::print::Graph;
pub(crate) use graph::result_history::ResultHistory;
pub(crate) use op::{Form, Op, Saves, Spec};
pub(crate) use recording::batch::Batch;
pub(crate) use recording::erased::{AnyOp, PerResult, SharedOp, erase};
pub(crate) use recording::trace::{Operand, Purpose, Recorded, Recording, Step, Trace, Variable};
pub(crate) use recording::vectorize::{PerSample, vectorized};
pub(crate) use scope::{Dependence, GradScope};
pub(crate) use value::Value;
pub(crate) use variables::{Variables, seed};
