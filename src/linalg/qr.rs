//! The QR decomposition, and least squares by it.
use super::batch::{Batch, allocate, require_finite, scale_to_unit, zeros};
use super::householder::{self, qr_scratch};
use super::steps::{epsilon, finite_matrices, for_right_side, formula, identity, in_units, lower, product};
use super::triangular::{Triangle, substitute};
use super::{ShortSide, Transposed};
use crate::autodiff::{Backward, Batch as Samples, Because, Call, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::unless_flagged;
use crate::shape::dims::AxisSet;
use crate::shape::{MatMul, Matrices, Shape, SmallerOf, Stacked};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};
use faer::MatMut;
use faer::dyn_stack::MemStack;

/// The QR decomposition of `f64` matrices with at least as many rows as columns. Its results are `q`, `r`, and a flag
/// for each matrix, which is 1 if its columns are linearly dependent up to rounding.
#[derive(Debug, PartialEq)]
struct Qr {
    /// The relative rounding error of the user's type.
    epsilon: f64,
}

/// Returns `r`, or an error if the flag `dependent` is set for any matrix.
fn of_full_rank(op: &'static str, r: &Value, dependent: &Value) -> Result<Value> {
    unless_flagged(op, r, dependent, |op, index| Error::Singular {
        op,
        index,
        reason: "has columns that are not independent",
    })
}

impl Op<3> for Qr {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "qr"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 3]> {
        let batch = Batch::of(call.name, call.operand(0))?;
        Ok([call.operand(0).spec(), batch.spec(&[batch.cols; 2], Kind::F64), batch.spec(&[], Kind::F64)])
    }

    fn kernel(&self, call: &mut Call, &[_, of_r, of_flags]: &[Spec; 3]) -> Result<Option<[Array; 3]>> {
        let (op, a) = (call.name, &call.operand(0).detached(Because::OpHasRule));
        let batch @ Batch { rows: m, cols: n, .. } = Batch::of(op, a)?;
        let mut reflectors = a.t().array(Because::OpHasRule).copied_as(op, Kind::F64)?;
        let mut q = zeros(op, a.backend(), a.t().spec())?;
        let mut r = zeros(op, a.backend(), of_r)?;
        let mut dependent = zeros(op, a.backend(), of_flags)?;
        // The rounding of the elements, or that of the reflections. Neither grows with the rows.
        let least = (4.0 * self.epsilon).max(16.0 * (n + 4) as f64 * f64::EPSILON);
        let new_scratch = || Ok((allocate(qr_scratch(m, n))?, vec![0.0; n]));
        let outputs = [&mut reflectors, &mut q, &mut r, &mut dependent];
        batch.each::<f64, _, 4>(outputs, new_scratch, |_, [reflectors, q, r, dependent], (scratch, units)| {
            require_finite(reflectors)?;
            if n == 0 {
                return Ok(());
            }
            reflectors.chunks_exact_mut(m).zip(&mut *units).for_each(|(column, unit)| *unit = scale_to_unit(column));
            let [reflectors, columns] = [reflectors, &mut *q].map(|all| MatMut::from_column_major_slice_mut(all, m, n));
            householder::qr(reflectors, columns, MatMut::from_row_major_slice_mut(r, n, n), MemStack::new(scratch))?;
            let length = |col: usize| (0..=col).map(|row| r[row * n + col].powi(2)).sum::<f64>().sqrt();
            dependent[0] = (0..n).any(|col| r[col * n + col].abs() <= least * length(col)).into();
            for (i, (row, column)) in r.chunks_exact_mut(n).zip(q.chunks_exact_mut(m)).enumerate() {
                // The sign of a row of `r` moves to the column of `q`.
                let sign = if row[i] < 0.0 { -1.0 } else { 1.0 };
                row[i..].iter_mut().zip(&units[i..]).for_each(|(x, unit)| *x *= sign * unit);
                column.iter_mut().for_each(|x| *x *= sign);
            }
            Ok(())
        })?;
        Ok(Some([Value::from(q).t().into_array(Because::OpHasRule), r, dependent]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(0).result(1).result(2)
    }

    /// `(of_q + q m) r^-T`, where `m` is symmetric, with the lower triangle of `r of_r^T - of_q^T q`.
    fn vjp(&self, pass: &mut Backward, [of_q, of_r, _]: [Value; 3]) -> Result<()> {
        let (op, q, r) = (pass.name, pass.result(0), of_full_rank(pass.name, &pass.result(1), &pass.result(2))?);
        let batch = Batch::of(op, &q)?;
        let (first, second) = (product(op, [&r, &lower(op, &of_r.t(), 0)?])?, product(op, [&of_q.t(), &q])?);
        let half = lower(op, &formula(op, expr!(|a, b| a - b), [&first, &second])?, 0)?;
        let mirror = expr!(|own, mirrored, on_diagonal| on_diagonal.equal(1).choose(own, own + mirrored));
        let m = formula(op, mirror, [&half, &half.t(), &identity(op, &r, batch.cols)?])?;
        let sum = formula(op, expr!(|a, b| a + b), [&of_q, &product(op, [&q, &m])?])?;
        pass.give(0, substitute(op, &r, Triangle::Upper, &sum.t())?.t())
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 3]>> {
        batch.run_leading(Self { ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn qr(a: &Value) -> Result<[Value; 2]> {
    let (op, kind) = ("qr", a.kind());
    let (Batch { rows, cols, .. }, a) = (Batch::of(op, a)?, a.cast(op, Kind::F64)?);
    let columns = |first, count| a.narrowed(op, a.rank() - 1, first, count);
    let [q, mut r, _] =
        Call::new(op, &mut [(&columns(0, rows.min(cols))).into()]).run(Qr { epsilon: epsilon(kind) })?;
    if cols > rows {
        let rest = finite_matrices(op, &columns(rows, cols - rows))?;
        r = Value::concat(op, &[&r, &product(op, [&q.t(), &rest])?], -1)?;
    }
    Ok([q.cast(op, kind)?, r.cast(op, kind)?])
}

fn lstsq(a: &Value, b: &Value) -> Result<Value> {
    let op = "lstsq";
    let (Batch { rows, cols, .. }, epsilon) = (Batch::of(op, a)?, epsilon(a.kind()));
    if rows < cols {
        return Err(Error::invalid_shape(op, a.dims(), "it needs at least as many rows as columns; `pinv` takes any"));
    }
    for_right_side(op, a, b, |b| {
        let by_columns = |x: &Value| in_units(op, &x.cast(op, Kind::F64)?, AxisSet::one(x.rank() - 2));
        let ([a, of_a], [b, of_b]) = (by_columns(a)?, by_columns(b)?);
        let [q, r, dependent] = Call::new(op, &mut [(&a).into()]).run(Qr { epsilon })?;
        let x = substitute(op, &of_full_rank(op, &r, &dependent)?, Triangle::Upper, &product(op, [&q.t(), &b])?)?;
        formula(op, expr!(|x, of_a, of_b| x * (of_b / of_a)), [&x, &of_a.t(), &of_b])
    })
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        typed:
        /// `(q, r)`, whose product is each matrix: `q` has orthonormal columns, and `r` is upper triangular, with no
        /// negative number on its diagonal. The gradient is an error unless the first columns are independent.
        #[doc = example!(
            "let (q, r) = dev.tensor([[3.0], [4.0]]).qr();"
            "shapewise::testing::assert_close!(q, dev.tensor([[0.6], [0.8]]));"
            "assert_eq!(r.array(), [[5.0]]);"
        )]
        fn qr | try_qr(&self)
            -> (Tensor<Stacked<S::Batch, S::Rows, ShortSide<S>>, E, D, T>, Tensor<Stacked<S::Batch, ShortSide<S>, S::Cols>, E, D, T>)
        where [S: Matrices<Rows: SmallerOf<<S as Matrices>::Cols>>, E: Float] {
            qr(&self.value).map(|[q, r]| (Tensor::new(q), Tensor::new(r)))
        }
    }

    twins! {
        /// The `x` for which `self.matmul(x)` is nearest to `b`, which is as for [`solve`](Self::solve).
        #[doc = example!(
            "let line = dev.tensor([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]]).lstsq(&dev.tensor([1.0, 3.0, 5.0]));"
            "shapewise::testing::assert_close!(line, dev.tensor([1.0, 2.0]));"
        )]
        /// # Errors
        /// [`Error::Singular`] unless the columns are independent. [`pinv`](Self::pinv) takes any matrix.
        fn lstsq | try_lstsq[R, U](&self, b: &Tensor<R, E, D, U>)
            -> Tensor<<Transposed<S> as MatMul<R>>::Output, E, D, Merged<T, U>>
        where [S: Matrices, Transposed<S>: MatMul<R>, E: Float, T: Merge<U>] {
            <Transposed<S> as MatMul<R>>::check_batch_names("lstsq", self.dims(), b.value.dims())
                .and_then(|()| lstsq(&self.value, &b.value))
        }
    }
}
