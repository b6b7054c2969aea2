//! Reading and writing chosen elements.
pub(super) mod elements;
pub(super) mod gather;
pub(super) mod scatter;
pub(super) mod write;
