//! Solving by substitution.
use super::batch::{Batch, Fault, Real, Stack, blaming};
use super::steps::{for_right_side, lower, negated};
use super::wide::{is_moderate, substitute_wide};
use crate::autodiff::{Backward, Batch as Samples, Because, Call, Form, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Backend, Device, in_parallel};
use crate::dtype::{Dtype, Float, Kind, are_finite};
use crate::error::Result;
use crate::ops::{give_summed, summed_product};
use crate::shape::{MatMul, Shape, Square};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{MatMut, Par};

/// One half of a square matrix, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// The half below the diagonal.
    Lower,
    /// The half above it.
    Upper,
}

/// The matrices `x` with `a x = b`, for that triangle of `a`. Both have one compute type.
pub(super) fn substitute(op: &'static str, a: &Value, triangle: Triangle, b: &Value) -> Result<Value> {
    apply_in(op, SolveTriangular { triangle }, [a, b])
}

/// Shares out the columns of `x`, in blocks that do not depend on the number of threads.
pub(super) fn in_column_blocks<T: Real>(backend: &Backend, x: MatMut<T>, solve: impl Fn(MatMut<T>) + Sync) {
    const BLOCK: usize = 128;
    if x.ncols() <= BLOCK || x.nrows() < 32 {
        return solve(x);
    }
    let (count, mut rest) = (x.ncols().div_ceil(BLOCK), Some(x));
    let blocks = (0..count).map(|_| {
        let all = rest.take().expect("it was put back");
        let cols = all.ncols().min(BLOCK);
        let (block, others) = all.split_at_col_mut(cols);
        rest = Some(others);
        block
    });
    in_parallel(backend, blocks, &solve);
}

#[derive(Debug, PartialEq)]
struct SolveTriangular {
    triangle: Triangle,
}

impl SolveTriangular {
    fn solve<T: Real>(&self, op: &'static str, a: &Value, b: &Value, result: Spec) -> Result<Array> {
        let (batch @ Batch { rows: n, cols, .. }, matrices) = (Batch::of_solutions(op, a, b)?, Stack::of(op, a)?);
        let mut x = b.array(Because::OpHasRule).view(b.layout().broadcast(&result.dims)).copied_as(op, T::KIND)?;
        let position = batch.position_in(&Batch::of(op, a)?);
        let new_scratch = || Ok(Vec::new());
        let solved = batch.each::<T, _, 1>([&mut x], new_scratch, |number, [x], right_sides| {
            // Backwards, an upper triangle is a lower one.
            let (a, is_upper) = (matrices.matrix::<T>(position(number)), self.triangle == Triangle::Upper);
            let a = if is_upper { a.reverse_rows_and_cols() } else { a };
            let run = |x: &mut [T], solve: &dyn Fn(MatMut<T>)| {
                let x = MatMut::from_row_major_slice_mut(x, n, cols);
                solve(if is_upper { x.reverse_rows_mut() } else { x });
            };
            let is_finite = |x: &T| num_traits::Float::is_finite(*x);
            let by_rows = a.col_stride().abs() == 1;
            let line = |i: usize| if by_rows { a.get(i, ..i + 1).transpose() } else { a.get(i.., i) };
            if !(0..n).all(|i| line(i).iter().all(is_finite)) {
                return Err(Fault::NotFinite);
            }
            let pivots = || a.diagonal().column_vector().iter();
            if pivots().any(num_traits::Zero::is_zero) {
                return Err(Fault::Singular("is singular, with a 0 on its diagonal"));
            }
            if pivots().all(|&pivot| is_moderate(pivot)) {
                x.clone_into(right_sides);
                run(x, &|x| in_column_blocks(b.backend(), x, |x| solve_lower_triangular_in_place(a, x, Par::Seq)));
                if are_finite(x) || !are_finite(right_sides) {
                    return Ok(());
                }
                x.copy_from_slice(right_sides);
            }
            run(x, &|x| substitute_wide(a, x));
            Ok(())
        });
        solved.map_err(|error| blaming(a, error))?;
        Ok(x)
    }
}

impl Op for SolveTriangular {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "solve_triangular"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Batch::of_squares(call.name, call.operand(0))?;
        let batch = Batch::of_solutions(call.name, call.operand(0), call.operand(1))?;
        Ok([batch.spec(&[batch.rows, batch.cols], call.operand(1).kind())])
    }

    fn kernel(&self, call: &mut Call, &[result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let solve = if result.kind == Kind::F32 { Self::solve::<f32> } else { Self::solve::<f64> };
        Ok(Some([solve(self, call.name, call.operand(0), call.operand(1), result)?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).result(0)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, is_lower) = (pass.name, self.triangle == Triangle::Lower);
        let of_b =
            substitute(op, &pass.operand(0).t(), if is_lower { Triangle::Upper } else { Triangle::Lower }, &gradient)?;
        if pass.wants(0) {
            let of_a = summed_product(op, &negated(op, &of_b)?, &pass.result(0).t(), pass.gradient_spec(0))?;
            pass.give(0, if is_lower { lower(op, &of_a, 0)? } else { lower(op, &of_a.t(), 0)?.t() })?;
        }
        give_summed(pass, 1, &of_b)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 1]>> {
        batch.run(Self { ..*self }, |i| batch.aligned(i, batch.results[0].dims.len()))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// As [`solve`](Self::solve), for one `triangle` of each matrix. The rest is not read.
        #[doc = example!(
            "let a = dev.tensor([[2.0, f64::NAN], [1.0, 4.0]]);"
            "assert_eq!(a.solve_triangular(shapewise::linalg::Triangle::Lower, &dev.tensor([2.0, 9.0])).array(), [1.0, 2.0]);"
        )]
        fn solve_triangular | try_solve_triangular[R, U](&self, triangle: Triangle, b: &Tensor<R, E, D, U>)
            -> Tensor<<S as MatMul<R>>::Output, E, D, Merged<T, U>>
        where [S: Square + MatMul<R>, E: Float, T: Merge<U>] {
            let op = "solve_triangular";
            <S as MatMul<R>>::check_batch_names(op, self.dims(), b.value.dims())
                .and_then(|()| for_right_side(op, &self.value, &b.value, |b| substitute(op, &self.value.widened(op)?, triangle, b)))
        }
    }
}
