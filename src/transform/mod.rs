//! Functions of functions: [`compile`] makes one faster, and [`vmap`](vmap()) runs one on a whole batch.
//!
#![doc = include_str!("../../docs/compile.md")]
mod cache;
mod compiled;
mod epilogue;
mod fuse;
mod graph;
mod lower;
mod module;
mod plan;
mod small;
mod tensors;
mod vmap;
mod writes;

pub use compiled::{Compiled, compile};
pub use module::{CompiledModule, compile_module};
pub use plan::Plan;
pub use tensors::{Arguments, Outcome, Tensors};
pub use vmap::{Batched, Stackable, try_vmap, vmap};
