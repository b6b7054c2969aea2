//! The ops behind whole layers: attention, normalization and recurrence.
pub(super) mod attention;
pub(super) mod group_norm;
pub(super) mod normalize;
pub(super) mod recurrent;
pub(super) mod rope;
