//! The LU factorization, and the solves and inverses that it gives.
use super::batch::{Batch, Real, SINGULAR, Stack, blaming, require_finite, zeros};
use super::factor_lu::factor;
use super::solve_once::solve_once;
use super::steps::{for_right_side, identity, negated};
use super::triangular::in_column_blocks;
use super::wide::{Originals, Pivots, WideLu};
use crate::autodiff::{Backward, Batch as Samples, Because, Call, Form, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Backend, Cpu, Device};
use crate::dtype::{Dtype, Float, Kind, are_finite};
use crate::error::Result;
use crate::ops::{give_summed, summed_product};
use crate::shape::{MatMul, Shape, Square};
use crate::tape::{Merge, Merged, NoTape, Tape};
use crate::tensor::{Tensor, Typed, example, twins};
use faer::linalg::triangular_solve as faer_solve;
use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef, Par};
use num_traits::cast;
use std::fmt;
use std::marker::PhantomData;

/// Square matrices, factored by [`Tensor::lu`], so that each further solve costs only `n^2` for a vector. Gradients
/// flow back to the matrices.
#[derive(Clone)]
pub struct Lu<S, E = f32, D = Cpu, T = NoTape> {
    pub(super) factored: Factored,
    types: PhantomData<fn() -> (S, E, D, T)>,
}

impl<S, E, D, T> Typed for Lu<S, E, D, T> {
    type Erased = Factored;
    fn typed(factored: Factored) -> Self {
        Self { factored, types: PhantomData }
    }
}

impl<S, E, D, T> fmt::Debug for Lu<S, E, D, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Lu").field(&self.factored.matrices.spec()).finish()
    }
}

/// Matrices of a compute type, with their history, and their factors, which are constants.
#[derive(Clone)]
pub struct Factored {
    pub(super) matrices: Value,
    /// The upper factor, and below its diagonal the lower one, whose own diagonal is ones.
    pub(super) both: Value,
    /// `[.., n]`: the original number of each row. They are floats, which hold any size that can be factored.
    order: Value,
    /// `[..]`: the sign of that permutation.
    pub(super) signs: Value,
}

/// Computes the fields `both`, `order` and `signs` of a [`Factored`]. It has no gradient.
#[derive(Debug, PartialEq)]
struct Factor;

fn factor_all<T: Real>(op: &'static str, a: &Value, [_, order, signs]: [Spec; 3]) -> Result<[Array; 3]> {
    let (batch, host) = (Batch::of(op, a)?, a.backend());
    let mut columns = a.t().array(Because::OpHasRule).copied_as(op, T::KIND)?;
    let (mut order, mut signs) = (zeros(op, host, order)?, zeros(op, host, signs)?);
    let new_scratch = || Ok(vec![0; batch.rows]);
    batch.each::<T, _, 3>([&mut columns, &mut order, &mut signs], new_scratch, |_, [matrix, order, sign], rows| {
        require_finite(matrix)?;
        sign[0] = cast(if factor(host, matrix, rows)? { -1 } else { 1 }).expect("it is small");
        order.iter_mut().zip(rows).for_each(|(number, row)| *number = cast(*row).expect("it is small"));
        Ok(())
    })?;
    Ok([Value::from(columns).t().into_array(Because::OpHasRule), order, signs])
}

impl Op<3> for Factor {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "lu"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 3]> {
        let batch @ Batch { rows: n, .. } = Batch::of_squares(call.name, call.operand(0))?;
        Ok([&[n, n][..], &[n], &[]].map(|sizes| batch.spec(sizes, call.operand(0).kind())))
    }

    fn kernel(&self, call: &mut Call, results: &[Spec; 3]) -> Result<Option<[Array; 3]>> {
        let factor_all = if results[0].kind == Kind::F32 { factor_all::<f32> } else { factor_all::<f64> };
        factor_all(call.name, call.operand(0), *results).map(Some)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 3]>> {
        batch.run_leading(Self)
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

impl Factored {
    /// What an op saves whose first operands are [`parts`](Self::parts).
    pub(super) fn saves() -> Saves {
        (0..4).fold(Saves::NOTHING, Saves::operand)
    }

    pub(super) fn new(op: &'static str, a: &Value) -> Result<Self> {
        let matrices = a.widened(op)?;
        let [both, order, signs] = Call::new(op, &mut [(&matrices.detached(Because::OpHasRule)).into()]).run(Factor)?;
        Ok(Self { matrices, both, order, signs })
    }

    /// The first operands of an op that works from the factors. Its gradient goes to the first alone.
    pub(super) fn parts(&self) -> [&Value; 4] {
        [&self.matrices, &self.both, &self.order, &self.signs]
    }

    /// Rebuilds the factorization from the first four operands of such an op.
    pub(super) fn from_parts(operand: impl FnMut(usize) -> Value) -> Self {
        let [matrices, both, order, signs] = std::array::from_fn(operand);
        Self { matrices, both, order, signs }
    }

    /// The matrices `x` with `a x = b`, or with `a^T x = b`.
    pub(super) fn solve(&self, op: &'static str, b: &Value, transposed: bool) -> Result<Value> {
        let [matrices, both, order, signs] = self.parts();
        apply_in(op, Solve { transposed }, [matrices, both, order, signs, b])
    }

    pub(super) fn inverse(&self, op: &'static str) -> Result<Value> {
        self.solve(op, &identity(op, &self.matrices, Batch::of(op, &self.matrices)?.rows)?, false)
    }

    pub(super) fn solve_for_user(&self, b: &Value) -> Result<Value> {
        for_right_side("solve", &self.matrices, b, |b| self.solve("solve", b, false))
    }
}

/// Its operands are the [parts](Factored::parts) of a factorization, and then the right sides.
#[derive(Debug, PartialEq)]
struct Solve {
    transposed: bool,
}

const RIGHT_SIDES: usize = 4;

impl Solve {
    /// Fills `x` with the solutions for the right sides `b`, from the factors and the `order` of one matrix.
    fn by_factors<T: Real>(
        &self,
        host: &Backend,
        both: MatRef<T>,
        order: &[T],
        b: &[T],
        x: &mut [T],
        spare: &mut Vec<T>,
    ) {
        let (n, cols) = (order.len(), b.len() / order.len());
        let permute = |from: &[T], to: &mut [T]| {
            for (row, &original) in order.iter().enumerate() {
                let original: usize = cast(original).expect("it is a row");
                let (target, source) = if self.transposed { (original, row) } else { (row, original) };
                to[target * cols..][..cols].copy_from_slice(&from[source * cols..][..cols]);
            }
        };
        if self.transposed {
            b.clone_into(spare);
            in_column_blocks(host, MatMut::from_row_major_slice_mut(spare, n, cols), |mut x| {
                faer_solve::solve_lower_triangular_in_place(both.transpose(), x.rb_mut(), Par::Seq);
                faer_solve::solve_unit_upper_triangular_in_place(both.transpose(), x, Par::Seq);
            });
            permute(spare, x);
        } else {
            permute(b, x);
            in_column_blocks(host, MatMut::from_row_major_slice_mut(x, n, cols), |mut x| {
                faer_solve::solve_unit_lower_triangular_in_place(both, x.rb_mut(), Par::Seq);
                faer_solve::solve_upper_triangular_in_place(both, x, Par::Seq);
            });
        }
    }

    fn substitute<T: Real>(&self, op: &'static str, lu: &Factored, b: &Value) -> Result<Array> {
        let (batch @ Batch { rows: n, cols, .. }, host) = (Batch::of_solutions(op, &lu.both, b)?, b.backend());
        let b = b.detached(Because::OpHasRule).stretched(op, &batch.spec(&[n, cols], T::KIND).dims);
        let mut x = b.array(Because::OpHasRule).copied_as(op, T::KIND)?;
        let (position, factors) = (batch.position_in(&Batch::of(op, &lu.both)?), Stack::of(op, &lu.both)?);
        let orders = lu.order.array(Because::OpHasRule).dense_as(op, T::KIND)?;
        let orders = orders.as_slice::<T>().expect("it is dense");
        let originals = Originals::new(op, &lu.matrices);
        // The last wide factorization is kept, with its matrix's number, since a whole batch may share it.
        let new_scratch = || Ok((Vec::new(), Vec::new(), None::<(usize, WideLu<T>)>));
        let solved = batch.each::<T, _, 1>([&mut x], new_scratch, |number, [x], (b, spare, kept)| {
            let (own, both) = (position(number), factors.matrix::<T>(position(number)));
            match originals.pivots(own, both)? {
                Pivots::Singular => return Err(SINGULAR),
                Pivots::OutOfRange => {}
                Pivots::Sound => {
                    x.clone_into(b);
                    self.by_factors(host, both, &orders[own * n..][..n], b, x, spare);
                    if are_finite(x) || !are_finite(b) {
                        return Ok(());
                    }
                    x.copy_from_slice(b);
                }
            }
            let wide = match kept.take() {
                Some((of, wide)) if of == own => wide,
                _ => {
                    let matrix = originals.matrix(own)?;
                    WideLu::new(if self.transposed { matrix.transpose() } else { matrix }).ok_or(SINGULAR)?
                }
            };
            kept.insert((own, wide)).1.solve(MatMut::from_row_major_slice_mut(x, n, cols));
            Ok(())
        });
        solved.map_err(|error| blaming(&lu.both, error))?;
        Ok(x)
    }
}

impl Op for Solve {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "solve"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let batch = Batch::of_solutions(call.name, call.operand(0), call.operand(RIGHT_SIDES))?;
        Ok([batch.spec(&[batch.rows, batch.cols], call.operand(0).kind())])
    }

    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let substitute = if result.kind == Kind::F32 { Self::substitute::<f32> } else { Self::substitute::<f64> };
        let lu = Factored::from_parts(|i| call.operand(i).clone());
        Ok(Some([substitute(self, call.name, &lu, call.operand(RIGHT_SIDES))?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Factored::saves().result(0)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let op = pass.name;
        let of_b = Factored::from_parts(|i| pass.operand(i)).solve(op, &gradient, !self.transposed)?;
        if pass.wants(0) {
            let (against, x) = (negated(op, &of_b)?, pass.result(0));
            let (left, right) = if self.transposed { (x, against) } else { (against, x) };
            pass.give(0, summed_product(op, &left, &right.t(), pass.gradient_spec(0))?)?;
        }
        give_summed(pass, RIGHT_SIDES, &of_b)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 1]>> {
        // The parts have the batch axes of the matrices, and then others of their own.
        let lacking = |i: usize| batch.results[0].dims.len() - batch.sample_dims(i).len();
        let rank = |i: usize| batch.sample_dims(i).len() + lacking(if i == RIGHT_SIDES { i } else { 0 });
        batch.run(Self { ..*self }, |i| batch.aligned(i, rank(i)))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

impl<S: Square, E: Float, D: Device, T: Tape> Lu<S, E, D, T> {
    twins! {
        /// As [`Tensor::solve`].
        fn solve | try_solve[R, U](&self, b: &Tensor<R, E, D, U>)
            -> Tensor<<S as MatMul<R>>::Output, E, D, Merged<T, U>>
        where [S: MatMul<R>, T: Merge<U>] {
            <S as MatMul<R>>::check_batch_names("solve", self.factored.matrices.dims(), b.value.dims())
                .and_then(|()| self.factored.solve_for_user(&b.value))
        }

        /// As [`Tensor::inverse`].
        fn inverse | try_inverse(&self) -> Tensor<S, E, D, T> {
            self.factored.inverse("inverse").and_then(|x| x.cast("inverse", E::KIND))
        }
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The `x` with `self.matmul(x) = b`. A `b` of one axis is one vector for the whole batch, and any other is
        /// matrices, whose batch axes broadcast. It needs the feature `linalg`, as do the other solves and
        /// decompositions.
        #[doc = example!(
            "let (a, b) = (dev.tensor([[2.0, 0.0], [1.0, 4.0]]), dev.tensor([2.0, 9.0]).traced());"
            "assert_eq!(a.solve(&b).array(), [1.0, 2.0]);"
            "assert_eq!(a.solve(&b).sum().backward().get(&b).array(), [0.375, 0.25]);"
        )]
        /// The matrices must be square:
        /// ```compile_fail
        /// # use shapewise::prelude::*;
        /// let dev = Cpu::default();
        /// let _ = dev.ones::<Rank2<3, 2>, f32>().solve(&dev.ones::<Rank1<2>, f32>());
        /// ```
        /// # Errors
        /// [`Error::Singular`](crate::Error::Singular) if a pivot is exactly 0, and
        /// [`Error::NotFinite`](crate::Error::NotFinite) for NaN or an infinity.
        fn solve | try_solve[R, U](&self, b: &Tensor<R, E, D, U>)
            -> Tensor<<S as MatMul<R>>::Output, E, D, Merged<T, U>>
        where [S: Square + MatMul<R>, E: Float, T: Merge<U>] {
            <S as MatMul<R>>::check_batch_names("solve", self.dims(), b.value.dims())
                .and_then(|()| solve_once("solve", &self.value, Some(&b.value)))
        }

        /// The inverse of each matrix. To multiply by it, [`solve`](Self::solve) is faster and more accurate.
        #[doc = example!("assert_eq!(dev.tensor([[2.0, 0.0], [1.0, 4.0]]).inverse().array(), [[0.5, 0.0], [-0.125, 0.25]]);")]
        fn inverse | try_inverse(&self) -> Self where [S: Square, E: Float] {
            solve_once("inverse", &self.value, None)
        }

        /// The factorization with partial pivoting, to keep for several solves. A singular matrix has one too.
        #[doc = example!(
            "let lu = dev.tensor([[2.0, 0.0], [1.0, 4.0]]).lu();"
            "assert_eq!((lu.solve(&dev.tensor([2.0, 9.0])).array(), lu.det().item()), ([1.0, 2.0], 8.0));"
        )]
        fn lu | try_lu(&self) -> Lu<S, E, D, T> where [S: Square, E: Float] {
            Factored::new("lu", &self.value)
        }
    }
}
