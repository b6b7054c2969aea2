//! Runs a formula over arrays. That covers every elementwise op, cast, copy and reduction.
pub(super) mod chain;
pub(super) mod convert;
pub(super) mod copy;
pub(super) mod epilogue;
pub(super) mod flat;
pub(super) mod halves;
pub(super) mod kernels;
pub(super) mod pairs;
pub(super) mod plan;
pub(super) mod reduce;
pub(super) mod sequence;
pub(super) mod tile;
pub(super) mod tiled;
pub(super) mod transpose;
