//! The singular value decomposition.
use super::batch::{Batch, Fault, require_finite, scratch, zeros};
use super::steps::{epsilon, formula, identity, product};
use super::ties::Ties;
use super::{ShortSide, Vectors};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::{Backward, Call, Op, Saves, Spec, Value};
use crate::ops::{Batch as Samples, Form};
use crate::shape::{Matrices, Shape, SmallerOf, Stacked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use faer::dyn_stack::MemStack;
use faer::linalg::svd::{ComputeSvdVectors::Thin, svd, svd_scratch};
use faer::{ColMut, MatMut, MatRef, Par};

/// `[u, s, vt]` of `f64` matrices, whose elements are accurate to `epsilon`.
pub(super) fn decomposed(op: &'static str, a: &Value, epsilon: f64) -> Result<[Value; 3]> {
    Call::new(op, &mut [a.into()]).run(Svd { epsilon })
}

/// Divides by a power of two near the largest size, so that no square overflows or underflows, and gives that power.
pub(super) fn scale_to_unit(matrix: &mut [f64]) -> f64 {
    const EXPONENT: u64 = f64::INFINITY.to_bits();
    let largest = matrix.iter().fold(f64::MIN_POSITIVE, |largest, x| largest.max(x.abs()));
    let unit = f64::from_bits(largest.to_bits() & EXPONENT);
    matrix.iter_mut().for_each(|x| *x /= unit);
    unit
}

/// The sign of the first of the largest components.
pub(super) fn leading_sign(vector: &[f64]) -> f64 {
    vector.iter().fold(0f64, |lead, &x| if x.abs() > lead.abs() { x } else { lead }).signum()
}

#[derive(Debug)]
struct Svd {
    epsilon: f64,
}

impl Op<3> for Svd {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "svd"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 3]> {
        let batch @ Batch { rows, cols, .. } = Batch::of(call.name, call.operand(0))?;
        let k = rows.min(cols);
        Ok([&[rows, k][..], &[k], &[k, cols]].map(|sizes| batch.spec(sizes, Kind::F64)))
    }

    fn kernel(&self, call: &mut Call, &[_, of_values, of_vt]: &[Spec; 3]) -> Result<Option<[Array; 3]>> {
        let (op, a) = (call.name, &call.operand(0).detached());
        let (batch @ Batch { rows: m, cols: n, .. }, mut columns) =
            (Batch::of(op, a)?, a.t().array.copied_as(op, Kind::F64)?);
        let (k, new) = (m.min(n), |spec| zeros(op, a.backend(), spec));
        let (mut ut, mut values, mut vt) = (new(batch.spec(&[k, m], Kind::F64))?, new(of_values)?, new(of_vt)?);
        let new_room = || scratch(svd_scratch::<f64>(m, n, Thin, Thin, Par::Seq, Default::default()));
        batch.each::<f64, _, 4>(
            [&mut columns, &mut ut, &mut values, &mut vt],
            new_room,
            |_, [matrix, ut, values, vt], room| {
                require_finite(matrix)?;
                let unit = scale_to_unit(matrix);
                let (matrix, diagonal) =
                    (MatRef::from_column_major_slice(matrix, m, n), ColMut::from_slice_mut(values).as_diagonal_mut());
                let (u, v) =
                    (MatMut::from_column_major_slice_mut(ut, m, k), MatMut::from_column_major_slice_mut(vt, n, k));
                svd(matrix, diagonal, Some(u), Some(v), Par::Seq, MemStack::new(room), Default::default())
                    .map_err(|_| Fault::NotConverged)?;
                values.iter_mut().for_each(|value| *value *= unit);
                for (left, right) in ut.chunks_exact_mut(m).zip(vt.chunks_exact_mut(n)) {
                    let sign = leading_sign(left);
                    left.iter_mut().chain(right).for_each(|x| *x *= sign);
                }
                Ok(())
            },
        )?;
        Ok(Some([Value::from(ut).t().array, values, vt]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(0).result(1).result(2)
    }

    fn vjp(&self, pass: &mut Backward, [of_u, of_values, of_vt]: [Value; 3]) -> Result<()> {
        let (op, u, v, of_v) = (pass.name, pass.result(0), pass.result(2).t(), of_vt.t());
        let (ties, k) = (Ties::new(op, &pass.result(1), self.epsilon, &[&of_u, &of_v])?, u.dims()[u.rank() - 1]);
        let (on_diagonal, left, right) =
            (identity(op, &u, k)?, product(op, [&u.t(), &of_u])?, product(op, [&v.t(), &of_v])?);
        let inverse = expr!(|value, noise, used| {
            let is_zero = value.less_equal(noise);
            is_zero.choose(used.equal(0).choose(0, f64::NAN), is_zero.choose(1, value).recip())
        });
        let inverses = formula(op, inverse, [&ties.across, &ties.noise, &ties.used])?;

        // The vectors turn among themselves. Split by differences and sums of the values, that needs none of their
        // squares.
        let [left_turn, right_turn] =
            [&left, &right].map(|x| formula(op, expr!(|x, mirrored| x - mirrored), [x, &x.t()]));
        let (gaps, sums) = (ties.inverse_gaps(-1.0, &on_diagonal)?, ties.inverse_gaps(1.0, &on_diagonal)?);
        let turns = expr!(|left, right, gap, sum| ((left + right) * gap + (left - right) * sum) * 0.5);
        let turns = formula(op, turns, [&left_turn?, &right_turn?, &gaps, &sums])?;
        // The vectors of a value of 0 have no sign, so the NaN of its inverse holds for a square matrix too.
        let inner = expr!(|turn, own, inverse, on_diagonal| on_diagonal
            .equal(1)
            .choose(own * inverse.is_nan().choose(inverse, 1), turn));
        let inner =
            formula(op, inner, [&turns, &ties.checked(&of_values, true, &on_diagonal)?, &inverses, &on_diagonal])?;

        // Those of the longer side can also leave their span.
        let with_rest = |vectors: &Value, inner: &Value, gradient: &Value, within: &Value| {
            let (turned, kept) = (product(op, [vectors, inner])?, product(op, [vectors, within])?);
            let sum = expr!(|turned, gradient, kept, inverse| turned + (gradient - kept) * inverse);
            formula(op, sum, [&turned, gradient, &kept, &inverses])
        };
        let share = match [&u, &v].map(|x| x.dims()[x.rank() - 2] > k) {
            [true, _] => product(op, [&with_rest(&u, &inner, &of_u, &left)?, &v.t()])?,
            [_, true] => product(op, [&u, &with_rest(&v, &inner.t(), &of_v, &right)?.t()])?,
            _ => product(op, [&u, &inner, &v.t()])?,
        };
        pass.give(0, share)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 3]>> {
        batch.run_leading(Self { ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        typed:
        /// `(u, s, vt)`, with `u diag(s) vt` each matrix. `s` descends, and the largest component of each column of `u`
        /// is positive. A gradient through the vectors of singular values that are equal, or 0, is NaN.
        #[doc = example!(
            "let (u, s, vt) = dev.tensor([[0.0, 2.0, 0.0], [-3.0, 0.0, 0.0]]).svd();"
            "assert_eq!((s.array(), vt.array()[0]), ([3.0, 2.0], [-1.0, 0.0, 0.0]));"
            "let _: Tensor<Rank2<2, 2>, f64> = u;"
        )]
        fn svd | try_svd(&self) -> (
            Tensor<Stacked<S::Batch, S::Rows, ShortSide<S>>, E, D, T>,
            Tensor<Vectors<S, ShortSide<S>>, E, D, T>,
            Tensor<Stacked<S::Batch, ShortSide<S>, S::Cols>, E, D, T>,
        ) where [S: Matrices<Rows: SmallerOf<<S as Matrices>::Cols>>, E: Float] {
            let all = decomposed("svd", &self.value.cast("svd", Kind::F64)?, epsilon(E::KIND))?;
            let [u, s, vt] = all.map(|x| x.cast("svd", E::KIND));
            Ok((Tensor::new(u?), Tensor::new(s?), Tensor::new(vt?)))
        }
    }
}
