//! Functions of functions: [`compile`] makes one faster, and [`vmap`](vmap()) runs one on a whole batch.
//! [`scan`](scan()), [`while_loop`] and [`cond`] are the loops and the branch that both can record.
//!
#![doc = include_str!("../../docs/compile.md")]
mod arguments;
mod backward;
mod cache;
mod compiled;
mod control;
mod epilogue;
mod fuse;
mod graph;
mod joins;
mod liveness;
mod loops;
mod lower;
mod module;
mod plan;
mod small;
mod small_loop;
mod vmap;
mod writes;

pub use crate::tensor::Tensors;
pub use arguments::{Arguments, Outcome};
pub use compiled::{Compiled, compile};
pub use loops::{ScanInputs, cond, scan, try_cond, try_scan, try_while_loop, while_loop};
pub use module::{CompiledModule, compile_module};
pub use plan::Plan;
pub use vmap::{Batched, Stack, Stackable, Unstackable, try_vmap, vmap};
