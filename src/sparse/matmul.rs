//! A sparse tensor times a dense one.
use super::Coo;
use super::entries::Entries;
use super::host;
use super::pattern::{Pattern, offsets, once};
use crate::device::{Array, CompressedRows, Device};
use crate::dtype::{Dtype, Kind, Promote, Promoted};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::{Arg, Elementwise, MatMulSizes, Value};
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::layout::Layout;
use crate::shape::{MatMul, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, twins};
use std::sync::{Arc, OnceLock, PoisonError};

const OP: &str = "matmul";
/// The elements that the gradient of the values gathers at a time, so that its memory does not grow with the entries.
const GATHERED: usize = 1 << 18;

/// A pattern seen as one matrix, whose blocks are its batches. Index 0 is for the rows, and 1 for the columns.
pub(super) struct Matrix {
    sizes: [usize; 2],
    /// The row and the column of each entry.
    lines: [Array; 2],
    /// The structure of the matrix and of its transpose, each with its order of entries unless that is the stored one.
    compressed: [OnceLock<(CompressedRows, Option<Array>)>; 2],
}

impl Matrix {
    fn compressed(&self, side: usize) -> Result<&(CompressedRows, Option<Array>)> {
        once(&self.compressed[side], || {
            let (rows, columns) = (self.lines[side].to_vec::<i64>(OP)?, self.lines[1 - side].to_vec::<i64>(OP)?);
            let (backend, starts) =
                (self.lines[0].backend(), host::starts(OP, rows.iter().copied(), self.sizes[side])?);
            let compress = |columns: &[i64]| CompressedRows::new(OP, backend, &starts, columns, self.sizes[1 - side]);
            if rows.is_sorted() {
                return Ok((compress(&columns)?, None));
            }
            let order: Vec<i64> = host::counting_sort(OP, rows.into_iter().zip(0..), &starts)?;
            let columns = host::collect(OP, order.len(), order.iter().map(|&entry| columns[entry as usize]))?;
            Ok((compress(&columns)?, Some(host::vector(OP, backend, &order)?)))
        })
    }

    /// The matrix of `values` times `x` for side 0, and its transpose times `x` for side 1.
    fn times(self: &Arc<Self>, side: usize, values: &Value, x: &Value) -> Result<Value> {
        let dims = x.dims().with(0, self.sizes[side]);
        // The structure has a number per row, which an empty result would not justify.
        let array = if values.array.is_empty() || dims.contains(&0) {
            values.full_of(OP, &dims, 0)?.array
        } else {
            match self.compressed(side)? {
                (rows, None) => rows.times(OP, &values.array, &x.array)?,
                (rows, Some(order)) => rows.times(OP, &values.array.gather(OP, 0, order)?, &x.array)?,
            }
        };
        let saved = [x.is_traced().then(|| values.array.clone()), values.is_traced().then(|| x.array.clone())];
        let matrix = self.clone();
        Ok(Value::derived(array, &[values, x], move |step, gradient| {
            if let Some(x) = saved[1].as_ref().filter(|_| step.wants(0)) {
                step.give(0, matrix.sampled(side, &gradient, &step.operand(1, x))?)?;
            }
            if let Some(values) = saved[0].as_ref().filter(|_| step.wants(1)) {
                step.give(1, matrix.times(1 - side, &step.operand(0, values), &gradient)?)?;
            }
            Ok(())
        }))
    }

    /// `a` times the transpose of `b`, at the stored positions alone. The rows of `a` are this `side` of the matrix.
    fn sampled(self: &Arc<Self>, side: usize, a: &Value, b: &Value) -> Result<Value> {
        let (kind, nnz) = (a.kind(), self.lines[0].len());
        let tables = [(a.array.dense_as(OP, kind)?, side), (b.array.dense_as(OP, kind)?, 1 - side)];
        let chunk = (GATHERED / a.dims()[1].max(1)).max(1);
        let dots = |start: usize| {
            let [a, b] = tables.each_ref().map(|(table, side)| {
                let lines = &self.lines[*side];
                table.gather(OP, 0, &lines.view(lines.layout().sliced(0, start, chunk.min(nnz - start), 1)))
            });
            let terms = [Arg::Shared(&a?.into()), Arg::Shared(&b?.into())];
            Elementwise::new(OP, expr!(|a, b| a * b), kind).summed(&terms, AxisSet::one(1))
        };
        let chunks = (0..nnz.max(1)).step_by(chunk).map(dots).collect::<Result<Vec<_>>>()?;
        let array = Value::concat(OP, &chunks.iter().collect::<Vec<_>>(), 0)?.reshape(OP, &[nnz])?.array;
        let (matrix, saved) = (self.clone(), [a.array.clone(), b.array.clone()]);
        Ok(Value::derived(array, &[a, b], move |step, gradient| {
            for (operand, side) in [(0, side), (1, 1 - side)] {
                if step.wants(operand) {
                    let other = step.operand(1 - operand, &saved[1 - operand]);
                    step.give(operand, matrix.times(side, &gradient, &other)?)?;
                }
            }
            Ok(())
        }))
    }
}

impl Pattern {
    /// Rows run over all axes but the last. Columns run over the `shared` batch axes and the last.
    fn matrix(&self, shared: AxisSet) -> Result<Arc<Matrix>> {
        let mut known = self.matrices.lock().unwrap_or_else(PoisonError::into_inner);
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
        let product = matrix.times(0, &summed.values.cast(OP, kind.compute())?, &x)?;

        let (sizes, mut back) = (batch.iter().copied().chain([m, n]).collect::<Dims>(), order);
        order.iter().enumerate().for_each(|(to, &from)| back[from] = to);
        let product = product.reshape(OP, &order.iter().map(|&axis| sizes[axis]).collect::<Dims>())?;
        product.permuted(&back).reshape(OP, &out)?.cast(OP, kind)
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
            self.entries.matmul(&rhs.value, Promoted::<E, F>::KIND)
        }
    }
}
