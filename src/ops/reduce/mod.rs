//! Ops that work along whole axes: reductions, running sums, softmax and sorting.
pub(super) mod argmax;
pub(super) mod categorical;
pub(super) mod cumprod;
pub(super) mod cumsum;
pub(super) mod methods;
pub(super) mod reduction;
pub(super) mod search;
pub(super) mod softmax;
pub(super) mod sort;
pub(super) mod squares;
