//! The singular value decomposition.
use super::batch::{Batch, allocate, require_finite, scale_to_unit, zeros};
use super::diagonalize::{leading_sign, svd, svd_scratch};
use super::spectral_gradient::{Factors, gradient};
use super::steps::epsilon;
use super::{ShortSide, Vectors};
use crate::autodiff::{Backward, Batch as Samples, Because, Call, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::shape::{Matrices, Shape, SmallerOf, Stacked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use faer::MatMut;
use faer::dyn_stack::MemStack;

/// `[u, s, vt]` of constant `f64` matrices.
pub(super) fn decomposed(op: &'static str, a: &Value) -> Result<[Value; 3]> {
    Call::new(op, &mut [a.into()]).run(Svd { epsilon: f64::EPSILON })
}

/// The thin SVD of `f64` matrices.
#[derive(Debug, PartialEq)]
struct Svd {
    /// The relative rounding error of the user's type.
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
        let (op, a) = (call.name, &call.operand(0).detached(Because::OpHasRule));
        let batch @ Batch { rows: m, cols: n, .. } = Batch::of(op, a)?;
        // A wide matrix is decomposed as its transpose, whose columns are its rows.
        let mut columns = if m < n { a.clone() } else { a.t() }.array(Because::OpHasRule).copied_as(op, Kind::F64)?;
        let (k, new) = (m.min(n), |spec| zeros(op, a.backend(), spec));
        let (mut ut, mut values, mut vt) = (new(batch.spec(&[k, m], Kind::F64))?, new(of_values)?, new(of_vt)?);
        let new_scratch = || allocate(svd_scratch(m.max(n), k));
        let outputs = [&mut columns, &mut ut, &mut values, &mut vt];
        batch.each::<f64, _, 4>(outputs, new_scratch, |_, [matrix, ut, values, vt], scratch| {
            require_finite(matrix)?;
            let unit = scale_to_unit(matrix);
            let u = MatMut::from_column_major_slice_mut(ut, m, k);
            let v = MatMut::from_column_major_slice_mut(vt, n, k);
            let (long, short) = if m < n { (v, u) } else { (u, v) };
            let tall = MatMut::from_column_major_slice_mut(matrix, m.max(n), k);
            svd(tall, long, values, short, MemStack::new(scratch))?;
            values.iter_mut().for_each(|value| *value *= unit);
            for (left, right) in ut.chunks_exact_mut(m).zip(vt.chunks_exact_mut(n)) {
                let sign = leading_sign(left);
                left.iter_mut().chain(right).for_each(|x| *x *= sign);
            }
            Ok(())
        })?;
        Ok(Some([Value::from(ut).t().into_array(Because::OpHasRule), values, vt]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).result(0).result(1).result(2)
    }

    fn vjp(&self, pass: &mut Backward, [of_u, of_values, of_vt]: [Value; 3]) -> Result<()> {
        let (a, u, v) = (pass.operand(0), pass.result(0), pass.result(2).t());
        let Batch { rows, cols, .. } = Batch::of(pass.name, &a)?;
        let (a, [u, v], of_vectors) =
            if rows < cols { (a.t(), [v, u], [of_vt.t(), of_u]) } else { (a, [u, v], [of_u, of_vt.t()]) };
        let factors = Factors { u, values: pass.result(1).unsqueeze(pass.name, -2)?, v, is_symmetric: false };
        let share = gradient(pass, &a, &factors, &of_values, of_vectors, self.epsilon)?;
        pass.give(0, if rows < cols { share.t() } else { share })
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 3]>> {
        batch.run_leading(Self { ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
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
            let wide = self.value.cast("svd", Kind::F64)?;
            let all = Call::new("svd", &mut [(&wide).into()]).run(Svd { epsilon: epsilon(E::KIND) })?;
            let [u, s, vt] = all.map(|x| x.cast("svd", E::KIND));
            Ok((Tensor::new(u?), Tensor::new(s?), Tensor::new(vt?)))
        }
    }
}
