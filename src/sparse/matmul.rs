//! A sparse tensor times a dense one.
use super::Coo;
use super::entries::Entries;
use super::pattern::{Matrix, Pattern, offsets};
use crate::autodiff::{Arg, Backward, Because, Call, Elementwise, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind, Promote, Promoted};
use crate::error::{Error, Result};
use crate::grad::conjugate_gradient::ConjugateGradient;
use crate::kernel::expr;
use crate::ops::{ConjugateGradientOptions, MatMulSizes};
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::layout::Layout;
use crate::shape::{MatMul, Shape, Square};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, twins};
use std::sync::Arc;

const OP: &str = "matmul";
/// The elements that the gradient of the values gathers at a time, so that its memory does not grow with the entries.
const GATHERED: usize = 1 << 18;

/// A sparse matrix times a dense one (SpMM). The operands are the sparse values and the dense matrix.
#[derive(Debug)]
struct SparseMatMul {
    matrix: Arc<Matrix>,
    /// 0 for the matrix, and 1 for its transpose.
    side: usize,
}

impl Op for SparseMatMul {
    fn name(&self) -> &'static str {
        "sparse_matmul"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(1);
        Ok([x.spec().with_dims(x.dims().with(0, self.matrix.sizes[self.side]))])
    }

    fn kernel(&self, call: &mut Call, [product]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (values, x) = (call.operand(0), call.array(1));
        // Skip building the CSR structure, which takes memory for each row, when there is nothing to compute.
        if values.is_empty() || product.dims.contains(&0) {
            return Ok(Some([values.full_of(OP, &product.dims, 0)?.into_array(Because::OpHasRule)]));
        }
        Ok(Some([match self.matrix.compressed(OP, self.side)? {
            (rows, None) => rows.times(OP, values.array(Because::OpHasRule), x)?,
            (rows, Some(order)) => rows.times(OP, &values.array(Because::OpHasRule).gather(OP, 0, order)?, x)?,
        }]))
    }

    fn saves(&self, call: &Call) -> Saves {
        Saves::other_factor(call)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let Self { matrix, side } = self;
        if pass.wants(0) {
            let sampled = SampledMatMul { matrix: matrix.clone(), side: *side };
            pass.give(0, apply_in(OP, sampled, [&gradient, &pass.operand(1)])?)?;
        }
        if pass.wants(1) {
            let transposed = Self { matrix: matrix.clone(), side: 1 - side };
            pass.give(1, apply_in(OP, transposed, [&pass.operand(0), &gradient])?)?;
        }
        Ok(())
    }
}

/// One dense matrix times the transpose of another, at the stored positions alone (SDDMM).
#[derive(Debug)]
struct SampledMatMul {
    matrix: Arc<Matrix>,
    /// 0 if the rows of the first operand are the rows of the matrix, and 1 if they are its columns.
    side: usize,
}

impl Op for SampledMatMul {
    fn name(&self) -> &'static str {
        "sampled_matmul"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec().with_dims(Dims::filled(1, self.matrix.lines[0].len()))])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (a, b) = (call.array(0), call.array(1));
        let (kind, nnz) = (a.kind(), self.matrix.lines[0].len());
        let tables = [(a.dense_as(OP, kind)?, self.side), (b.dense_as(OP, kind)?, 1 - self.side)];
        let chunk = (GATHERED / a.dims()[1].max(1)).max(1);
        let dots = |start: usize| {
            let [a, b] = tables.each_ref().map(|(table, side)| {
                let lines = &self.matrix.lines[*side];
                table.gather(OP, 0, &lines.view(lines.layout().sliced(0, start, chunk.min(nnz - start), 1)))
            });
            let terms = [Arg::Shared(&a?.into()), Arg::Shared(&b?.into())];
            Elementwise::new(OP, expr!(|a, b| a * b), kind).summed(&terms, AxisSet::one(1))
        };
        let chunks = (0..nnz.max(1)).step_by(chunk).map(dots).collect::<Result<Vec<_>>>()?;
        Ok(Some([Value::concat(OP, &chunks.iter().collect::<Vec<_>>(), 0)?.reshape(OP, &[nnz])?]))
    }

    fn saves(&self, call: &Call) -> Saves {
        Saves::other_factor(call)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        for (own, side) in [(0, self.side), (1, 1 - self.side)] {
            if pass.wants(own) {
                let product = SparseMatMul { matrix: self.matrix.clone(), side };
                pass.give(own, apply_in(OP, product, [&gradient, &pass.operand(1 - own)])?)?;
            }
        }
        Ok(())
    }
}

impl Pattern {
    /// Views the pattern as one matrix. Rows run over all axes but the last, and columns over `shared` and the last.
    fn matrix(&self, shared: AxisSet) -> Result<Arc<Matrix>> {
        let mut known = crate::sync::lock(&self.matrices);
        if let Some((_, matrix)) = known.iter().find(|(axes, _)| *axes == shared) {
            return Ok(matrix.clone());
        }
        let last = self.dims.len() - 1;
        let flattened = |used: &dyn Fn(usize) -> bool| {
            let sizes: Dims = (0..=last).map(|axis| if used(axis) { self.dims[axis] } else { 1 }).collect();
            let mut strides = Layout::dense(&sizes).strides;
            (0..=last).filter(|&axis| !used(axis)).for_each(|axis| strides[axis] = 0);
            offsets(OP, &self.indices, &strides, 0).map(|lines| (sizes.elements(), lines))
        };
        let (rows, columns) =
            (flattened(&|axis| axis < last)?, flattened(&|axis| axis == last || shared.contains(axis))?);
        let matrix = Matrix { sizes: [rows.0, columns.0], lines: [rows.1, columns.1], compressed: Default::default() };
        known.push((shared, Arc::new(matrix)));
        Ok(known[known.len() - 1].1.clone())
    }
}

impl Entries {
    fn matmul(&self, rhs: &Value, kind: Kind) -> Result<Value> {
        let MatMulSizes { a_batch, b_batch, batch, rows, inner, cols } = MatMulSizes::of(OP, self.dims(), rhs.dims())?;
        let out: Dims = batch.iter().copied().chain(rows).chain(cols).collect();
        Array::reserve(OP, self.values.backend(), &out, kind)?;

        // A batch axis that only the dense side has is moved into its columns, so no entry is ever repeated.
        let (rank, m, n) = (batch.len(), rows.unwrap_or(1), cols.unwrap_or(1));
        let padded =
            |own: &[usize]| -> Dims { std::iter::repeat_n(1, rank - own.len()).chain(own.iter().copied()).collect() };
        let (a_sizes, b_sizes) = (padded(a_batch), padded(b_batch));
        let moved: AxisSet = (0..rank).filter(|&axis| a_sizes[axis] == 1).collect();
        let order: Dims =
            (0..=rank).filter(|&axis| !moved.contains(axis)).chain(moved.iter()).chain([rank + 1]).collect();
        let added = rank - a_batch.len();
        let shared = (added..rank).filter(|&axis| !moved.contains(axis) && b_sizes[axis] != 1).map(|axis| axis - added);

        let summed = self.summed(OP)?;
        let matrix = summed.pattern.matrix(shared.collect())?;
        let x =
            rhs.cast(OP, kind.compute())?.reshape(OP, &b_sizes.iter().copied().chain([inner, n]).collect::<Dims>())?;
        let x = x.permuted(&order).reshape(OP, &[matrix.sizes[1], b_sizes.elements_along(moved) * n])?;
        let product = apply_in(OP, SparseMatMul { matrix, side: 0 }, [&summed.values.cast(OP, kind.compute())?, &x])?;

        let sizes: Dims = batch.iter().copied().chain([m, n]).collect();
        let product = product.reshape(OP, &order.iter().map(|&axis| sizes[axis]).collect::<Dims>())?;
        product.permuted(&order.inverse()).reshape(OP, &out)?.cast(OP, kind)
    }

    fn conjugate_gradient(&self, b: &Value, options: ConjugateGradientOptions) -> Result<Value> {
        let op = "conjugate_gradient";
        if !matches!((&self.dims()[..], &b.dims()[..]), (&[m, n], &[rows] | &[rows, _]) if m == n && n == rows) {
            let rule = "it needs a square matrix, and a vector or a matrix of as many rows";
            return Err(Error::incompatible(op, self.dims(), b.dims(), rule));
        }
        let Self { pattern, values, .. } = self.summed(op)?;
        let operator =
            move |values: &[Value], x: &Value| Self::new(pattern.clone(), values[0].clone()).matmul(x, x.kind());
        ConjugateGradient::new(Arc::new(operator), options).of(&[values], b)
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Coo<S, E, D, T> {
    twins! {
        /// The product with a dense tensor, by the rules of [`Tensor::matmul`]. The first call builds the row
        /// structure; clones, and tensors with the same positions made by [`with_values`](Self::with_values), share it.
        #[doc = example!(
            "let a = dev.tensor([[0.0, 2.0], [3.0, 0.0]]).to_sparse().traced();"
            "let x = dev.tensor([1.0, 10.0]).traced();"
            "assert_eq!(a.matmul(&x).array(), [20.0, 3.0]);"
            "let grads = a.matmul(&x).sum().backward();"
            "assert_eq!((grads.get(&a.values()).to_vec(), grads.get(&x).array()), (vec![10.0, 1.0], [3.0, 2.0]));"
        )]
        /// Sizes known at compile time must agree:
        /// ```compile_fail
        /// # use shapewise::prelude::*;
        /// let dev = Cpu::default();
        /// let _ = dev.ones::<Rank2<2, 3>, f32>().to_sparse().matmul(&dev.ones::<Rank1<2>, f32>());
        /// ```
        fn matmul | try_matmul[R, F, U](&self, rhs: &Tensor<R, F, D, U>)
            -> Tensor<<S as MatMul<R>>::Output, Promoted<E, F>, D, Merged<T, U>>
        where [S: MatMul<R>, E: Promote<F>, T: Merge<U>] {
            <S as MatMul<R>>::check_batch_names(OP, self.entries.dims(), rhs.value.dims())
                .and_then(|()| self.entries.matmul(&rhs.value, Promoted::<E, F>::KIND))
        }

        /// The `x` with `self.matmul(x) = b`, for a symmetric positive definite matrix, as by
        /// [`conjugate_gradient`](crate::ops::conjugate_gradient()). The columns of a matrix `b` are solved for together.
        #[doc = example!(
            "let x = dev.tensor([[2.0, 1.0], [1.0, 2.0]]).to_sparse().conjugate_gradient(&dev.tensor([4.0, 5.0]), Default::default());"
            "shapewise::testing::assert_close!(x, dev.tensor([1.0, 2.0]));"
        )]
        fn conjugate_gradient | try_conjugate_gradient[R, U](&self, b: &Tensor<R, E, D, U>, options: ConjugateGradientOptions)
            -> Tensor<R, E, D, Merged<T, U>> where [S: Square + MatMul<R>, E: Float, T: Merge<U>] {
            self.entries.conjugate_gradient(&b.value, options)
        }
    }
}
