//! Recording a function in place of running it, for `compile` and `vmap`.
pub(super) mod batch;
pub(super) mod deferred;
pub(super) mod erased;
pub(super) mod replay;
pub(super) mod trace;
pub(super) mod vectorize;
