//! The Cholesky factor of positive definite matrices.
use super::batch::{Batch, Fault, Real, allocate, require_finite};
use super::steps::{for_right_side, formula, identity, lower, product, symmetric_part};
use super::triangular::{Triangle, substitute};
use crate::autodiff::{Backward, Batch as Samples, Because, Call, Form, Op, Saves, Spec, Value, apply};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::{MatMul, Shape, Square};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};
use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{MatMut, Par};

/// Up to this size, plain loops beat the calls into faer.
const SMALL: usize = 16;
const NOT_POSITIVE: Fault = Fault::Singular("is not positive definite");

#[derive(Debug, PartialEq)]
struct Cholesky;

fn factor<T: Real>(op: &'static str, a: &Value) -> Result<Array> {
    let batch @ Batch { rows: n, .. } = Batch::of(op, a)?;
    let mut factors = a.array(Because::OpHasRule).copied_as(op, T::KIND)?;
    let new_scratch = || allocate(cholesky_in_place_scratch::<T>(n, Par::Seq, Default::default()));
    batch.each::<T, _, 1>([&mut factors], new_scratch, |_, [matrix], scratch| {
        // With the size as a constant the loops unroll, and the divisions of one column overlap.
        match n {
            2 => return by_columns(matrix, 2),
            3 => return by_columns(matrix, 3),
            4 => return by_columns(matrix, 4),
            6 => return by_columns(matrix, 6),
            ..=SMALL => return by_columns(matrix, n),
            _ => require_finite(matrix)?,
        }
        let below_diagonal = || (0..n).flat_map(|row| (0..row).map(move |col| (row * n + col, col * n + row)));
        // faer is fastest on columns, which are our rows, so it works in the upper triangle.
        below_diagonal().for_each(|(own, mirror)| matrix[mirror] = mean(matrix[own], matrix[mirror]));
        let columns = MatMut::from_column_major_slice_mut(matrix, n, n);
        cholesky_in_place(columns, Default::default(), Par::Seq, MemStack::new(scratch), Default::default())
            .map_err(|_| NOT_POSITIVE)?;
        below_diagonal().for_each(|(own, mirror)| (matrix[own], matrix[mirror]) = (matrix[mirror], num_traits::zero()));
        Ok(())
    })?;
    Ok(factors)
}

/// `(a + b) / 2`, without overflow.
fn mean<T: Real>(a: T, b: T) -> T {
    let half: T = num_traits::cast(0.5).expect("it is a float");
    a * half + b * half
}

#[inline(always)]
fn by_columns<T: Real>(matrix: &mut [T], n: usize) -> Result<(), Fault> {
    let matrix = &mut matrix[..n * n];
    require_finite(matrix)?;
    for col in 0..n {
        let rest =
            |matrix: &[T], row: usize, x: T| (0..col).fold(x, |x, k| x - matrix[row * n + k] * matrix[col * n + k]);
        let pivot = Some(rest(matrix, col, matrix[col * n + col])).filter(|&pivot| pivot > num_traits::zero());
        let root = num_traits::Float::sqrt(pivot.ok_or(NOT_POSITIVE)?);
        matrix[col * n + col] = root;
        for row in col + 1..n {
            let mirrored = std::mem::replace(&mut matrix[col * n + row], num_traits::zero());
            matrix[row * n + col] = rest(matrix, row, mean(matrix[row * n + col], mirrored)) / root;
        }
    }
    Ok(())
}

impl Op for Cholesky {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "cholesky"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Batch::of_squares(call.name, call.operand(0)).map(|_| [call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let factor = if result.kind == Kind::F32 { factor::<f32> } else { factor::<f64> };
        Ok(Some([factor(call.name, call.operand(0))?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(0)
    }

    /// `l^-T p l^-1`, where `p` is the lower triangle of `l^T gradient` with its diagonal halved.
    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, upper) = (pass.name, pass.result(0).t());
        let p = lower(op, &product(op, [&upper, &lower(op, &gradient, 0)?])?, 0)?;
        let on_diagonal = identity(op, &p, p.dims()[p.rank() - 1])?;
        let p = formula(op, expr!(|p, on_diagonal| p * (1.0 - on_diagonal * 0.5)), [&p, &on_diagonal])?;
        let left = substitute(op, &upper, Triangle::Upper, &p)?;
        pass.give(0, symmetric_part(op, &substitute(op, &upper, Triangle::Upper, &left.t())?)?)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self)
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn cholesky_solve(factor: &Value, b: &Value) -> Result<Value> {
    let op = "cholesky_solve";
    let factor = factor.widened(op)?;
    for_right_side(op, &factor, b, |b| {
        substitute(op, &factor.t(), Triangle::Upper, &substitute(op, &factor, Triangle::Lower, b)?)
    })
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The lower triangular `l`, with a positive diagonal, for which `l l^T` is the symmetric part of each matrix.
        #[doc = example!("assert_eq!(dev.tensor([[4.0, 2.0], [2.0, 10.0]]).cholesky().array(), [[2.0, 0.0], [1.0, 3.0]]);")]
        /// # Errors
        /// [`Error::Singular`](crate::Error::Singular) if a matrix is not positive definite.
        fn cholesky | try_cholesky(&self) -> Self where [S: Square, E: Float] {
            self.value.widened("cholesky").and_then(|a| apply(Cholesky, [&a])?.cast("cholesky", E::KIND))
        }

        /// As [`solve`](Self::solve), for the matrices of which this is the [`cholesky`](Self::cholesky) factor.
        #[doc = example!(
            "let factor = dev.tensor([[4.0, 2.0], [2.0, 5.0]]).cholesky();"
            "assert_eq!(factor.cholesky_solve(&dev.tensor([8.0, 12.0])).array(), [1.0, 2.0]);"
        )]
        fn cholesky_solve | try_cholesky_solve[R, U](&self, b: &Tensor<R, E, D, U>)
            -> Tensor<<S as MatMul<R>>::Output, E, D, Merged<T, U>>
        where [S: Square + MatMul<R>, E: Float, T: Merge<U>] {
            <S as MatMul<R>>::check_batch_names("cholesky_solve", self.dims(), b.value.dims())
                .and_then(|()| cholesky_solve(&self.value, &b.value))
        }
    }
}
