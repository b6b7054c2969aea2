//! Runs a kernel on each matrix of a batch, across threads, and reports which matrix failed.
use super::unbounded::Unbounded;
use super::wide::Wide;
use crate::autodiff::{Because, Spec, Value};
use crate::device::{Array, Backend, fill_in_parallel};
use crate::dtype::{Dtype, Kind, Number, are_finite};
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use crate::shape::layout::Layout;
use faer::dyn_stack::{MemBuffer, StackReq};
use faer::{Mat, MatRef};
use std::sync::{Mutex, PoisonError};

/// `f32` or `f64`.
pub(super) trait Real: Dtype + faer::traits::RealField + num_traits::Float {
    type Wide: Wide;
}

impl Real for f32 {
    type Wide = f64;
}

impl Real for f64 {
    type Wide = Unbounded;
}

/// Why one matrix has no result.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    NotFinite,
    /// The text ends the error message.
    Singular(&'static str),
    NotConverged,
    OutOfMemory(usize),
}

pub(super) const SINGULAR: Fault = Fault::Singular("is singular");

/// The sizes of a batch of matrices.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub(super) op: &'static str,
    pub(super) axes: Dims,
    pub(super) rows: usize,
    pub(super) cols: usize,
}

impl Batch {
    pub(super) fn of(op: &'static str, x: &Value) -> Result<Self> {
        let &[ref axes @ .., rows, cols] = &x.require_matrices(op)?.dims()[..] else { unreachable!("it has two axes") };
        Ok(Self { op, axes: axes.into(), rows, cols })
    }

    pub(super) fn of_squares(op: &'static str, x: &Value) -> Result<Self> {
        match Self::of(op, x)? {
            batch if batch.rows == batch.cols => Ok(batch),
            _ => Err(Error::invalid_shape(op, x.dims(), "the matrices must be square")),
        }
    }

    /// The batch of the solutions, for the matrices `a` and the right sides `b`.
    pub(super) fn of_solutions(op: &'static str, a: &Value, b: &Value) -> Result<Self> {
        let (left, right) = (Self::of(op, a)?, Self::of(op, b)?);
        let axes = dims::broadcast(op, &left.axes, &right.axes)
            .map_err(|_| Error::incompatible(op, a.dims(), b.dims(), "their batch axes must broadcast"))?;
        Ok(Self { op, axes, rows: left.cols, cols: right.cols })
    }

    /// An array with these batch axes, and then `rest`.
    pub(super) fn spec(&self, rest: &[usize], kind: Kind) -> Spec {
        Spec { dims: self.axes.iter().chain(rest).copied().collect(), kind }
    }

    /// Maps the index of a matrix in this batch to that of the matrix of `other` which is broadcast to it.
    pub(super) fn position_in(&self, other: &Self) -> impl Fn(usize) -> usize + Sync + use<> {
        let (axes, strides) = (self.axes, Layout::dense(&other.axes).broadcast(&self.axes).strides);
        move |number| {
            let step = |(rest, at): (usize, usize), axis: usize| {
                (rest / axes[axis], at + rest % axes[axis] * strides[axis] as usize)
            };
            (0..axes.len()).rev().fold((number, 0), step).1
        }
    }

    fn error(&self, number: usize, fault: Fault) -> Error {
        let (op, index) = (self.op, self.axes.unravel(number));
        match fault {
            Fault::NotFinite => Error::NotFinite { op, operand: "matrix", index },
            Fault::Singular(reason) => Error::Singular { op, index, reason },
            Fault::NotConverged => Error::NotConverged { op, index, reason: "it used up its iterations".into() },
            Fault::OutOfMemory(bytes) => Error::OutOfMemory { op, shape: vec![self.rows, self.cols], bytes },
        }
    }

    /// Gives `work` the number of each matrix, its part of each of the dense `outputs`, and a `Scratch` that many
    /// matrices share. The error is that of the first matrix that fails.
    pub(super) fn each<T: Real, Scratch, const N: usize>(
        &self,
        outputs: [&mut Array; N],
        new_scratch: impl Fn() -> Result<Scratch, Fault> + Sync,
        work: impl Fn(usize, [&mut [T]; N], &mut Scratch) -> Result<(), Fault> + Sync,
    ) -> Result<()> {
        if outputs.iter().all(|out| out.is_empty()) {
            return Ok(());
        }
        let (backend, first_fault) = (outputs[0].backend().clone(), Mutex::new(None::<(usize, Fault)>));
        let outputs = outputs.map(|out| out.as_mut_slice::<T>(self.op).expect("an output is dense, and not shared"));
        let cost = (self.rows * self.cols).saturating_mul(self.rows + 8) + 64;
        fill_in_parallel(&backend, self.axes.elements(), cost, outputs, &|matrices| {
            let run = || {
                let mut scratch = new_scratch().map_err(|fault| (0, fault))?;
                matrices
                    .into_iter()
                    .try_for_each(|(number, own)| work(number, own, &mut scratch).map_err(|fault| (number, fault)))
            };
            if let Err(failure) = run() {
                let mut first = first_fault.lock().unwrap_or_else(PoisonError::into_inner);
                *first = first.filter(|earlier| earlier.0 < failure.0).or(Some(failure));
            }
        });
        let first = first_fault.into_inner().unwrap_or_else(PoisonError::into_inner);
        first.map_or(Ok(()), |(number, fault)| Err(self.error(number, fault)))
    }
}

/// `error`, with its index moved from a batch of solutions to that of the matrices `a`, which was broadcast to it.
pub(super) fn blaming(a: &Value, mut error: Error) -> Error {
    if let Error::Singular { index, .. } | Error::NotFinite { index, .. } = &mut error {
        // The first solution to fail is at 0 on each axis that `a` was stretched along.
        index.drain(..index.len() + 2 - a.rank());
    }
    error
}

pub(super) fn zeros(op: &'static str, backend: &Backend, spec: Spec) -> Result<Array> {
    Array::full(op, backend, &spec.dims, spec.kind, Number::Int(0))
}

pub(super) fn allocate(request: StackReq) -> Result<MemBuffer, Fault> {
    MemBuffer::try_new(request).map_err(|_| Fault::OutOfMemory(request.size_bytes()))
}

/// A scratch matrix of zeros.
pub(super) fn spare(rows: usize, cols: usize) -> Result<Mat<f64>, Fault> {
    let mut matrix = Mat::new();
    matrix.try_reserve(rows, cols).map_err(|_| Fault::OutOfMemory(rows * cols * size_of::<f64>()))?;
    matrix.resize_with(rows, cols, |_, _| 0.0);
    Ok(matrix)
}

pub(super) fn require_finite<T: Real>(elements: &[T]) -> Result<(), Fault> {
    if are_finite(elements) { Ok(()) } else { Err(Fault::NotFinite) }
}

/// Divides by a power of two near the largest magnitude, so that no square overflows or underflows, and gives that
/// power.
pub(super) fn scale_to_unit(elements: &mut [f64]) -> f64 {
    const EXPONENT: u64 = f64::INFINITY.to_bits();
    let largest = elements.iter().fold(f64::MIN_POSITIVE, |largest, x| largest.max(x.abs()));
    let unit = f64::from_bits(largest.to_bits() & EXPONENT);
    elements.iter_mut().for_each(|x| *x /= unit);
    unit
}

/// Matrices on the host as faer reads them, with no copy if they are dense by rows or by columns.
pub(super) struct Stack {
    dense: Array,
    by_columns: bool,
}

impl Stack {
    pub(super) fn of(op: &'static str, x: &Value) -> Result<Self> {
        let transposed = x.detached(Because::OpHasRule).t().into_array(Because::OpHasRule);
        let by_columns = transposed.is_dense() && !x.is_dense();
        Ok(Self {
            dense: if by_columns { transposed } else { x.array(Because::OpHasRule).dense_as(op, x.kind())? },
            by_columns,
        })
    }

    /// The elements of one matrix, in either order.
    fn elements<T: Real>(&self, number: usize) -> &[T] {
        let len = self.dense.dims().iter().rev().take(2).product();
        &self.dense.as_slice().expect("it is dense")[number * len..][..len]
    }

    pub(super) fn matrix<T: Real>(&self, number: usize) -> MatRef<'_, T> {
        let &[.., lines, len] = &self.dense.dims()[..] else { unreachable!("it has two axes") };
        let by_rows = MatRef::from_row_major_slice(self.elements(number), lines, len);
        if self.by_columns { by_rows.transpose() } else { by_rows }
    }
}
