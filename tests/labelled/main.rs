//! Labelled blocks and maps, through the public API.
mod arithmetic;
mod build;
mod dense;
mod files;
mod invariants;
mod real_files;
mod rearranging;
mod second_order;
