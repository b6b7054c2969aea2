//! The size of one axis, and arithmetic on sizes, in types.
pub(super) mod arithmetic;
pub(super) mod dim;
pub(super) mod encoding;
pub(super) mod formula;
pub(super) mod names;
pub(super) mod one;
pub(super) mod operands;
pub(super) mod table;
