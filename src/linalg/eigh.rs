//! The eigenvalues and eigenvectors of symmetric matrices.
use super::Vectors;
use super::batch::{Batch, allocate, require_finite, scale_to_unit, zeros};
use super::diagonalize::{self, eigh_scratch, leading_sign};
use super::spectral_gradient::{Factors, gradient};
use super::steps::{epsilon, symmetric_part};
use crate::autodiff::{Backward, Batch as Samples, Because, Call, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::shape::{Shape, Square};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use faer::dyn_stack::MemStack;
use faer::{MatMut, MatRef};

/// The eigendecomposition of `f64` matrices. Without `vectors` it has no gradient, and its second result is empty.
#[derive(Debug, PartialEq)]
struct Eigh {
    vectors: bool,
    /// The relative rounding error of the user's type.
    epsilon: f64,
}

impl Op<2> for Eigh {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "eigh"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        let batch @ Batch { rows: n, .. } = Batch::of_squares(call.name, call.operand(0))?;
        Ok([batch.spec(&[n], Kind::F64), batch.spec(&[if self.vectors { n } else { 0 }; 2], Kind::F64)])
    }

    fn kernel(&self, call: &mut Call, &[of_values, of_vectors]: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        let (op, a) = (call.name, &call.operand(0).detached(Because::OpHasRule));
        let batch @ Batch { rows: n, .. } = Batch::of(op, a)?;
        let mut symmetric = symmetric_part(op, a)?.into_array(Because::OpHasRule);
        let (mut values, mut vectors) = (zeros(op, a.backend(), of_values)?, zeros(op, a.backend(), of_vectors)?);
        let new_scratch = || allocate(eigh_scratch(n, self.vectors));
        let outputs = [&mut symmetric, &mut values, &mut vectors];
        batch.each::<f64, _, 3>(outputs, new_scratch, |_, [matrix, values, vectors], scratch| {
            require_finite(matrix)?;
            let unit = scale_to_unit(matrix);
            let columns = self.vectors.then(|| MatMut::from_column_major_slice_mut(vectors, n, n));
            diagonalize::eigh(MatRef::from_column_major_slice(matrix, n, n), values, columns, MemStack::new(scratch))?;
            values.iter_mut().for_each(|value| *value *= unit);
            for vector in vectors.chunks_exact_mut(n) {
                let sign = leading_sign(vector);
                vector.iter_mut().for_each(|x| *x *= sign);
            }
            Ok(())
        })?;
        Ok(Some([values, Value::from(vectors).t().into_array(Because::OpHasRule)]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).result(0).result(1)
    }

    fn vjp(&self, pass: &mut Backward, [of_values, of_vectors]: [Value; 2]) -> Result<()> {
        let (op, vectors) = (pass.name, pass.result(1));
        let factors =
            Factors { u: vectors.clone(), values: pass.result(0).unsqueeze(op, -2)?, v: vectors, is_symmetric: true };
        let (a, of_vectors) = (symmetric_part(op, &pass.operand(0))?, [of_vectors.clone(), of_vectors]);
        let share = gradient(pass, &a, &factors, &of_values, of_vectors, self.epsilon)?;
        pass.give(0, symmetric_part(op, &share)?)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 2]>> {
        batch.run_leading(Self { ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn eigh(op: &'static str, a: &Value, vectors: bool) -> Result<[Value; 2]> {
    let eigh = Eigh { vectors: vectors || a.is_traced(), epsilon: epsilon(a.kind()) };
    let [values, vectors] = Call::new(op, &mut [(&a.cast(op, Kind::F64)?).into()]).run(eigh)?;
    Ok([values.cast(op, a.kind())?, vectors.cast(op, a.kind())?])
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        typed:
        /// The eigenvalues of the symmetric part of each matrix, ascending, and unit eigenvectors as columns. The
        /// largest component of each is positive. A gradient through the vectors of equal eigenvalues is NaN.
        #[doc = example!(
            "let (values, vectors) = dev.tensor([[3.0, 0.0], [0.0, 1.0]]).eigh();"
            "assert_eq!((values.array(), vectors.array()), ([1.0, 3.0], [[0.0, 1.0], [1.0, 0.0]]));"
        )]
        fn eigh | try_eigh(&self) -> (Tensor<Vectors<S, S::Rows>, E, D, T>, Self) where [S: Square, E: Float] {
            eigh("eigh", &self.value, true).map(|[values, vectors]| (Tensor::new(values), Tensor::new(vectors)))
        }
    }

    twins! {
        /// The eigenvalues of [`eigh`](Self::eigh) alone, which is faster where no gradient is needed.
        #[doc = example!("assert_eq!(dev.tensor([[3.0, 0.0], [0.0, 1.0]]).eigvalsh().array(), [1.0, 3.0]);")]
        fn eigvalsh | try_eigvalsh(&self) -> Tensor<Vectors<S, S::Rows>, E, D, T> where [S: Square, E: Float] {
            eigh("eigvalsh", &self.value, false).map(|[values, _]| values)
        }
    }
}
