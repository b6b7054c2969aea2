//! The eigenvalues and eigenvectors of symmetric matrices.
use super::Vectors;
use super::batch::{Batch, Fault, require_finite, scratch, zeros};
use super::steps::{epsilon, formula, identity, product, symmetric_part};
use super::svd::{leading_sign, scale_to_unit};
use super::ties::Ties;
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::{Backward, Call, Op, Saves, Spec, Value};
use crate::ops::{Batch as Samples, Form};
use crate::shape::{Shape, Square};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::{ColMut, MatMut, MatRef, Par};

/// Of `f64` matrices. Without `vectors` it has no gradient, and its second result is empty.
#[derive(Debug)]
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
        let (op, a) = (call.name, &call.operand(0).detached());
        let (batch @ Batch { rows: n, .. }, mut symmetric) = (Batch::of(op, a)?, symmetric_part(op, a)?.array);
        let (mut values, mut vectors) = (zeros(op, a.backend(), of_values)?, zeros(op, a.backend(), of_vectors)?);
        let wanted = if self.vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
        let new_room = || scratch(self_adjoint_evd_scratch::<f64>(n, wanted, Par::Seq, Default::default()));
        batch.each::<f64, _, 3>(
            [&mut symmetric, &mut values, &mut vectors],
            new_room,
            |_, [matrix, values, vectors], room| {
                require_finite(matrix)?;
                let unit = scale_to_unit(matrix);
                let (matrix, diagonal) =
                    (MatRef::from_column_major_slice(matrix, n, n), ColMut::from_slice_mut(values).as_diagonal_mut());
                let columns = self.vectors.then(|| MatMut::from_column_major_slice_mut(vectors, n, n));
                self_adjoint_evd(matrix, diagonal, columns, Par::Seq, MemStack::new(room), Default::default())
                    .map_err(|_| Fault::NotConverged)?;
                values.iter_mut().for_each(|value| *value *= unit);
                for vector in vectors.chunks_exact_mut(n) {
                    let sign = leading_sign(vector);
                    vector.iter_mut().for_each(|x| *x *= sign);
                }
                Ok(())
            },
        )?;
        Ok(Some([values, Value::from(vectors).t().array]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(0).result(1)
    }

    fn vjp(&self, pass: &mut Backward, [of_values, of_vectors]: [Value; 2]) -> Result<()> {
        let (op, vectors) = (pass.name, pass.result(1));
        let ties = Ties::new(op, &pass.result(0), self.epsilon, &[&of_vectors])?;
        let on_diagonal = identity(op, &vectors, vectors.dims()[vectors.rank() - 1])?;
        let (turns, gaps) = (product(op, [&vectors.t(), &of_vectors])?, ties.inverse_gaps(-1.0, &on_diagonal)?);
        let inner = expr!(|turn, gap, own, on_diagonal| on_diagonal.equal(1).choose(own, turn * gap));
        let inner = formula(op, inner, [&turns, &gaps, &ties.checked(&of_values, false, &on_diagonal)?, &on_diagonal])?;
        pass.give(0, symmetric_part(op, &product(op, [&vectors, &inner, &vectors.t()])?)?)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 2]>> {
        batch.run_leading(Self { ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure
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
