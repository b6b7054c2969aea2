//! Elementwise formulas and their derivatives. No tensors and no devices.
//!
//! A kernel op is a struct that states a formula over [`Var`]s, and every device runs that one formula. Implement
//! [`UnaryOp`] or [`BinaryOp`] for an op of your own.
mod binary;
mod derive;
mod expr;
mod graph;
mod op;
mod program;
mod special;
mod unary;
mod var;

pub use binary::*;
pub(crate) use expr::{Expr, SharedExpr, expr};
pub(crate) use graph::Prim;
pub use op::{BinaryOp, UnaryOp};
pub(crate) use program::{Instruction, Program};
pub use special::*;
pub use unary::*;
pub use var::{Cond, Term, Var};
