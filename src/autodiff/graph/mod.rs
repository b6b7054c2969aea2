//! The graph that records how each value was made.
pub(super) mod history;
pub(super) mod joint;
pub(super) mod leaf;
pub(super) mod node;
pub(super) mod print;
pub(super) mod record;
pub(super) mod release;
pub(super) mod result_history;
