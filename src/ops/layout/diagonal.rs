//! The diagonals of matrices. In a flattened matrix, a diagonal is a slice with a step.
use super::slice::{AxisRanges, TakeSlice, ranges_along};
use crate::autodiff::{Value, apply_in};
use crate::device::Device;
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::ops::index::write::WriteSlice;
use crate::ops::reduce::methods::Reducer;
use crate::shape::dims::{self, Dims};
use crate::shape::{Axis, Matrices, SameDim, Shape, Stepped};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// Returns the sizes of `matrices` once each is flattened, and the slice of those that is diagonal `offset`.
fn flattened(op: &'static str, matrices: &[usize], offset: isize) -> Result<(Dims, AxisRanges)> {
    let &[ref batch @ .., rows, cols] = matrices else { unreachable!("there are two axes") };
    let (row, col) = (offset.min(0).unsigned_abs(), offset.max(0).unsigned_abs());
    let range = match rows.saturating_sub(row).min(cols.saturating_sub(col)) {
        0 => 0..0,
        len => row * cols + col..(row + len - 1) * cols + col + len,
    };
    let flat = Dims::from(batch).inserted(batch.len(), rows * cols);
    Ok((flat, ranges_along(op, &flat, batch.len(), Stepped::new(range, cols + 1))?))
}

fn diagonal(op: &'static str, x: &Value, offset: isize) -> Result<Value> {
    // Flattening a transposed view would copy it, so take the mirrored diagonal of its transpose.
    if x.require_matrices(op)?.layout().strides[x.rank() - 2..].is_sorted_by(|row, col| row.abs() < col.abs()) {
        return diagonal(op, &x.t(), offset.saturating_neg());
    }
    let (flat, region) = flattened(op, x.dims(), offset)?;
    apply_in(op, TakeSlice { region }, [&x.reshape(op, &flat)?])
}

fn main_diagonal(x: &Value) -> Result<Value> {
    let op = "main_diagonal";
    match x.require_matrices(op)?.dims()[..] {
        [.., rows, cols] if rows == cols => diagonal(op, x, 0),
        _ => Err(Error::invalid_shape(op, x.dims(), "the matrices must be square; `diagonal` takes any")),
    }
}

fn diag_embed(x: &Value) -> Result<Value> {
    let op = "diag_embed";
    let &len = x.dims().last().ok_or_else(|| Error::invalid_shape(op, x.dims(), "it needs one axis or more"))?;
    let matrices = dims::checked(op, &[x.dims(), &[len][..]].concat())?;
    dims::count(op, &matrices)?;
    let (flat, region) = flattened(op, &matrices, 0)?;
    WriteSlice { region, adds: false }.on(op, &mut x.full_of(op, &flat, 0)?, x)?.reshape(op, &matrices)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        views:
        /// A diagonal of each matrix, in place of the last two axes. 0 is the main one, and positive ones lie above it.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2, 3], [4, 5, 6]]).diagonal(1).to_vec(), [2, 6]);")]
        fn diagonal | try_diagonal(&self, offset: isize) -> Tensor<<S::Batch as Shape>::Push<usize>, E, D, T> where [S: Matrices] {
            diagonal("diagonal", &self.value, offset)
        }

        /// The main [`diagonal`](Self::diagonal) of square matrices, whose size stays in the type.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).main_diagonal().array(), [1, 4]);")]
        fn main_diagonal | try_main_diagonal(&self) -> Tensor<<S::Batch as Shape>::Push<S::Rows>, E, D, T>
        where [S: Matrices<Rows: SameDim<<S as Matrices>::Cols>>] {
            main_diagonal(&self.value)
        }
    }

    twins! {
        /// Square matrices with the last axis on their diagonals, and zeros elsewhere.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).diag_embed().array(), [[1, 0], [0, 2]]);")]
        fn diag_embed | try_diag_embed(&self) -> Tensor<S::Push<S::Dim>, E, D, T> where [S: Axis<-1>] {
            diag_embed(&self.value)
        }

        /// The sum of the main diagonal of each matrix, which need not be square.
        #[doc = example!("assert_eq!(dev.tensor([[1.0, 2.0], [3.0, 4.0]]).trace().item(), 5.0);")]
        fn trace | try_trace(&self) -> Tensor<S::Batch, E::Sum, D, T> where [S: Matrices] {
            diagonal("trace", &self.value, 0).and_then(|diagonal| Reducer::Sum.over(&diagonal, Some(&[-1]), false))
        }
    }
}
