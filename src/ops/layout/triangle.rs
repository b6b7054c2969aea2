//! The lower and upper triangles of matrices.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::{Array, Backend, Device};
use crate::dtype::{Dtype, Kind, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::elementwise::compare::choose;
use crate::shape::{Matrices, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// A `[rows, cols]` mask of where `col - row <= diagonal`.
pub(crate) fn lower_mask(op: &'static str, on: &Backend, rows: usize, cols: usize, diagonal: i64) -> Result<Value> {
    let positions = |len| Array::positions(op, on, len).map(Value::from);
    let (row, col) = (positions(rows)?.reshape(op, &[rows, 1])?, positions(cols)?);
    let below = Elementwise::mask(op, expr!(|row, col, diagonal| (col - row).less_equal(diagonal).0), Kind::I64);
    below.run(&mut [Arg::Shared(&row), Arg::Shared(&col), Arg::Number(Number::Int(diagonal))])
}

pub(crate) fn triangle(x: &Value, op: &'static str, diagonal: isize, lower: bool) -> Result<Value> {
    let &[.., rows, cols] = &x.require_matrices(op)?.dims()[..] else { unreachable!("there are two axes") };
    if x.is_empty() {
        return Ok(x.clone());
    }
    let mask = lower_mask(op, x.backend(), rows, cols, (diagonal as i64).saturating_sub(i64::from(!lower)))?;
    let (kept, zero) = (Arg::Shared(x), Arg::from(0.0));
    let (below, above) = if lower { (kept, zero) } else { (zero, kept) };
    choose(op, x.kind(), &mask, below, above)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Zeroes each matrix above a diagonal. 0 is the main diagonal, and positive ones lie above it.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).tril(0).array(), [[1, 0], [3, 4]]);")]
        fn tril | try_tril(&self, diagonal: isize) -> Self where [S: Matrices] {
            triangle(&self.value, "tril", diagonal, true)
        }

        /// Zeroes each matrix below a diagonal. 0 is the main diagonal, and positive ones lie above it.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).triu(1).array(), [[0, 2], [0, 0]]);")]
        fn triu | try_triu(&self, diagonal: isize) -> Self where [S: Matrices] {
            triangle(&self.value, "triu", diagonal, false)
        }
    }
}
