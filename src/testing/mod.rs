//! Tools for testing code that uses tensors.
mod close;
mod gradcheck;
mod not_close;

#[doc(inline)]
pub use crate::__assert_close as assert_close;
pub use close::{Close, CloseCheck, Compared, Tolerance, check_close};
pub use gradcheck::{GradCheck, GradCheckError, GradientMismatch, gradcheck};
pub use not_close::{Difference, Gap, NotClose, ValueDifference};
