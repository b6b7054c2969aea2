//! The QR decomposition, and least squares by it.
use super::batch::{Batch, Fault, require_finite, scratch, zeros};
use super::steps::{self, epsilon, for_right_side, formula, identity, lower, product, refuse_flagged};
use super::triangular::{Triangle, substitute};
use super::{ShortSide, Transposed};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::{Backward, Call, Elementwise, Op, Reduction, Saves, Spec, Value, diagonal};
use crate::shape::dims::AxisSet;
use crate::shape::{MatMul, Matrices, Shape, SmallerOf, Stacked};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};
use faer::dyn_stack::MemStack;
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, Mat, MatMut, Par};

const DEPENDENT: Fault = Fault::Singular("has columns that are not independent");

/// Of `f64` matrices that are not wide. faer drops what is within `16 rows epsilon` of a column, too much for `f32`.
#[derive(Debug)]
struct Qr {
    /// That of the user's type.
    epsilon: f64,
}

impl Qr {
    /// Refuses an `r` in which a column's own part is lost in its rounding.
    fn require_full_rank(&self, op: &'static str, r: &Value, rows: usize) -> Result<()> {
        let (r, axes) = (&r.detached(), AxisSet::one(r.rank() - 2));
        let lengths = Reduction { op, x: r, axes }.unrounded_norm()?.without(op, axes)?;
        let is_lost = Elementwise::mask(op, expr!(|own, length, least| own.less_equal(length * least).0), Kind::F64);
        let least = (4.0 * self.epsilon).max(rows as f64 * f64::EPSILON);
        let is_lost = is_lost.run(&mut [(&diagonal(op, r, 0)?).into(), (&lengths).into(), least.into()])?;
        refuse_flagged(&Batch::of(op, r)?, &is_lost, DEPENDENT)
    }
}

impl Op<2> for Qr {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "qr"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        let batch = Batch::of(call.name, call.operand(0))?;
        Ok([call.operand(0).spec(), batch.spec(&[batch.cols; 2], Kind::F64)])
    }

    fn kernel(&self, call: &mut Call, &[_, of_r]: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        let (op, a) = (call.name, &call.operand(0).detached());
        let batch @ Batch { rows: m, cols: n, .. } = Batch::of(op, a)?;
        let (mut reflectors, mut q, mut r) =
            (a.t().array.copied_as(op, Kind::F64)?, zeros(op, a.backend(), a.t().spec())?, zeros(op, a.backend(), of_r)?);
        let block = recommended_block_size::<f64>(m, n);
        let request = qr_in_place_scratch::<f64>(m, n, block, Par::Seq, Default::default()).or(reflect_scratch::<f64>(m, block, n));
        let new_room = || Ok((scratch(request)?, Mat::<f64>::zeros(block, n)));
        batch.each::<f64, _, 3>([&mut reflectors, &mut q, &mut r], new_room, |_, [reflectors, q, r], (room, coefficients)| {
            require_finite(reflectors)?;
            let [mut reflectors, mut q] = [reflectors, q].map(|all| MatMut::from_column_major_slice_mut(all, m, n));
            coefficients.fill(0.0);
            qr_in_place(reflectors.rb_mut(), coefficients.as_mut(), Par::Seq, MemStack::new(room), Default::default());
            for (i, row) in r.chunks_exact_mut(n).enumerate() {
                // The sign of a row of `r` moves to the column of `q`.
                q[(i, i)] = if reflectors[(i, i)] < 0.0 { -1.0 } else { 1.0 };
                (i..n).for_each(|j| row[j] = reflectors[(i, j)] * q[(i, i)]);
            }
            reflect(reflectors.rb(), coefficients.as_ref(), Conj::No, q, Par::Seq, MemStack::new(room));
            Ok(())
        })?;
        Ok(Some([Value::from(q).t().array, r]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(0).result(1)
    }

    /// `(of_q + q m) r^-T`, where `m` is symmetric, with the lower triangle of `r of_r^T - of_q^T q`.
    fn vjp(&self, pass: &mut Backward, [of_q, of_r]: [Value; 2]) -> Result<()> {
        let (op, q, r) = (pass.name, pass.result(0), pass.result(1));
        let batch = Batch::of(op, &q)?;
        self.require_full_rank(op, &r, batch.rows)?;
        let (first, second) = (product(op, [&r, &lower(op, &of_r.t(), 0)?])?, product(op, [&of_q.t(), &q])?);
        let half = lower(op, &formula(op, expr!(|a, b| a - b), [&first, &second])?, 0)?;
        let mirror = expr!(|own, mirrored, on_diagonal| on_diagonal.equal(1).choose(own, own + mirrored));
        let m = formula(op, mirror, [&half, &half.t(), &identity(op, &r, batch.cols)?])?;
        let sum = formula(op, expr!(|a, b| a + b), [&of_q, &product(op, [&q, &m])?])?;
        pass.give(0, substitute(op, &r, Triangle::Upper, &sum.t())?.t())
    }
}

fn qr(a: &Value) -> Result<[Value; 2]> {
    let (op, kind) = ("qr", a.kind());
    let (Batch { rows, cols, .. }, a) = (Batch::of(op, a)?, a.cast(op, Kind::F64)?);
    let columns = |first, count| a.narrowed(op, a.rank() - 1, first, count);
    let [q, mut r] = Call::new(op, &mut [(&columns(0, rows.min(cols))).into()]).run(Qr { epsilon: epsilon(kind) })?;
    if cols > rows {
        let rest = columns(rows, cols - rows);
        steps::require_finite(op, "matrix", &rest)?;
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
        let [q, r] = Call::new(op, &mut [(&a.cast(op, Kind::F64)?).into()]).run(Qr { epsilon })?;
        Qr { epsilon }.require_full_rank(op, &r, rows)?;
        substitute(op, &r, Triangle::Upper, &product(op, [&q.t(), b])?)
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
        fn lstsq | try_lstsq[R, U](&self, b: &Tensor<R, E, D, U>) -> Tensor<<Transposed<S> as MatMul<R>>::Output, E, D, Merged<T, U>>
        where [S: Matrices, Transposed<S>: MatMul<R>, E: Float, T: Merge<U>] {
            lstsq(&self.value, &b.value)
        }
    }
}
