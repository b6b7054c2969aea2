//! The erased tensor, what an op is, the graph of the ops that made a value, and the backward pass over it.
mod backward;
mod batch;
mod broadcast;
mod by_leaf;
mod call;
mod cast;
mod deferred;
mod elementwise;
mod elementwise_vjp;
mod erased;
mod graph;
mod leaf;
mod op;
mod pending;
mod print;
mod record;
mod release;
#[cfg(test)]
mod tests;
mod trace;
mod value;
mod vectorize;
mod watch;

pub(crate) use backward::{Backward, Scope, propagate};
pub(crate) use batch::Batch;
pub(crate) use by_leaf::{ByLeaf, LeafGradient};
pub(crate) use call::{Arg, Call, apply, apply_in};
pub(crate) use elementwise::Elementwise;
pub(crate) use erased::{AnyOp, PerResult, SharedOp, erase};
pub(crate) use graph::{Edge, Link, Rule, next_id};
pub(crate) use leaf::Leaf;
pub(crate) use op::{Form, Op, Saves, Spec};
pub use print::Graph;
pub(crate) use trace::{Operand, Purpose, Recorded, Recording, Step, Trace, Variable};
pub(crate) use value::Value;
pub(crate) use vectorize::{PerSample, vectorized};
pub(crate) use watch::{Refusal, Untraced, Watch};
