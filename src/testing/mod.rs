//! Tools for testing code that uses tensors.
mod gradcheck;

pub use gradcheck::{GradCheck, GradCheckError, GradientMismatch, gradcheck};
