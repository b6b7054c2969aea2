//! Picking elements by index or by position. Gathering and scattering are each other's gradient.
use super::compare::choice;
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Kind, Num, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims;
use crate::shape::{Axis, Matrices, MaybeVector, Shape, proofs};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

impl Value {
    /// `index` is a vector, or shaped like this value except along `axis`.
    pub(crate) fn gathered(&self, op: &'static str, axis: usize, index: &Array) -> Result<Self> {
        let (array, dims, index) = (self.array.gather(op, axis, index)?, *self.dims(), index.clone());
        Ok(self.linear(array, move |gradient| gradient.scattered(op, axis, &index, &dims)))
    }

    /// Zeros of `dims`, with this value added where [`gathered`](Self::gathered) would take it from.
    pub(crate) fn scattered(&self, op: &'static str, axis: usize, index: &Array, dims: &dims::Dims) -> Result<Self> {
        self.full_of(op, &Default::default(), 0)?.broadcast_to(op, dims)?.plus_scattered(op, axis, index, self)
    }

    fn plus_scattered(&self, op: &'static str, axis: usize, index: &Array, source: &Self) -> Result<Self> {
        let (array, index) = (self.array.scatter_add(op, axis, index, &source.array)?, index.clone());
        Ok(Self::derived(array, &[self, source], move |step, gradient| {
            if step.wants(1) {
                step.give(1, gradient.gathered(op, axis, &index)?)?;
            }
            step.give(0, gradient)
        }))
    }

    pub(crate) fn require_vector(&self, op: &'static str) -> Result<&Self> {
        if self.rank() == 1 {
            Ok(self)
        } else {
            Err(Error::invalid_shape(op, self.dims(), "it needs exactly one axis"))
        }
    }

    fn index_select(&self, axis: isize, index: &Self) -> Result<Self> {
        let op = "index_select";
        self.gathered(op, dims::axis(op, self.dims(), axis)?, &index.require_vector(op)?.array)
    }

    pub(crate) fn rows_at(&self, indices: &Self) -> Result<Self> {
        let op = "embedding";
        if self.rank() != 2 {
            return Err(Error::invalid_shape(op, self.dims(), "a table has two axes"));
        }
        let rows = self.gathered(op, 0, &indices.reshape(op, &[indices.array.len()])?.array)?;
        rows.reshape(op, &[indices.dims(), &self.dims()[1..]].concat())
    }

    fn indexed_axis(&self, op: &'static str, axis: isize, index: &Self) -> Result<usize> {
        let axis = dims::axis(op, self.dims(), axis)?;
        if index.rank() != self.rank() || index.dims().with(axis, self.dims()[axis]) != *self.dims() {
            let rule = format!("the index may differ from the tensor only on axis {axis}");
            return Err(Error::incompatible(op, self.dims(), index.dims(), rule));
        }
        Ok(axis)
    }

    fn gather(&self, axis: isize, index: &Self) -> Result<Self> {
        self.gathered("gather", self.indexed_axis("gather", axis, index)?, &index.array)
    }

    fn scatter_add(&self, axis: isize, index: &Self, source: &Self) -> Result<Self> {
        let (op, axis) = ("scatter_add", self.indexed_axis("scatter_add", axis, index)?);
        if source.dims() != index.dims() {
            return Err(Error::incompatible(op, index.dims(), source.dims(), "the source must have the index's shape"));
        }
        self.plus_scattered(op, axis, &index.array, source)
    }

    /// A `[rows, cols]` mask of where `col - row <= diagonal`.
    pub(crate) fn lower_mask(&self, op: &'static str, rows: usize, cols: usize, diagonal: i64) -> Result<Self> {
        let positions = |len| Array::positions(op, self.backend(), len).map(Self::from);
        let (row, col) = (positions(rows)?.reshape(op, &[rows, 1])?, positions(cols)?);
        Elementwise::mask(op, expr!(|row, col, diagonal| (col - row).less_equal(diagonal).0), Kind::I64).run(&mut [
            Arg::Shared(&row),
            Arg::Shared(&col),
            Arg::Number(Number::Int(diagonal)),
        ])
    }

    fn triangle(&self, op: &'static str, diagonal: isize, lower: bool) -> Result<Self> {
        let &[.., rows, cols] = &self.require_matrices(op)?.dims()[..] else { unreachable!("there are two axes") };
        if self.array.is_empty() {
            return Ok(self.clone());
        }
        let mask = self.lower_mask(op, rows, cols, (diagonal as i64).saturating_sub(i64::from(!lower)))?;
        let (kept, zero) = (Arg::Shared(self), Arg::from(0.0));
        let (below, above) = if lower { (kept, zero) } else { (zero, kept) };
        choice(op, self.kind()).run(&mut [Arg::Shared(&mask), below, above])
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The positions `index` along axis `A`, in that order. A negative index is an error.
        #[doc = example!(
            "let picked = dev.tensor([[1, 2], [3, 4]]).index_select::<0, _>(&dev.tensor([1i64, 1, 0]));"
            "assert_eq!(picked.array(), [[3, 4], [3, 4], [1, 2]]);"
        )]
        fn index_select | try_index_select[const A: isize, I: MaybeVector](&self, index: &Tensor<I, i64, D>)
            -> Tensor<S::Resized<I::Len>, E, D, T> where [S: Axis<A>] {
            self.value.index_select(A, &index.value)
        }

        /// [`index_select`](Self::index_select) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([5, 6]).index_select_along(0, &dev.tensor([1i64, 0])).to_vec(), [6, 5]);")]
        fn index_select_along | try_index_select_along(&self, axis: isize, index: &Tensor<impl MaybeVector, i64, D>)
            -> Tensor<S::Loose, E, D, T> {
            self.value.index_select(axis, &index.value)
        }

        /// The rows of this table that `indices` name, along a new last axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).embedding(&dev.tensor([[1i64]])).array(), [[[3, 4]]]);")]
        fn embedding | try_embedding[I: Shape](&self, indices: &Tensor<I, i64, D>) -> Tensor<I::Push<S::Cols>, E, D, T>
        where [S: Matrices] {
            self.value.rows_at(&indices.value)
        }

        /// Picks along axis `A` with an index per element. `index` has this tensor's sizes on every other axis.
        #[doc = example!(
            "let picked = dev.tensor([[1, 2], [3, 4]]).gather::<1, _>(&dev.tensor([[1i64], [0]]));"
            "assert_eq!(picked.array(), [[2], [3]]);"
        )]
        fn gather | try_gather[const A: isize, I: Shape](&self, index: &Tensor<I, i64, D>) -> Tensor<I, E, D, T> where [S: Axis<A>] {
            const { assert!(proofs::may_agree(S::SIZES, I::SIZES, Some(A)), "the index may differ only along the axis") };
            self.value.gather(A, &index.value)
        }

        /// [`gather`](Self::gather) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([5, 6]).gather_along(0, &dev.tensor([1i64, 1])).array(), [6, 6]);")]
        fn gather_along | try_gather_along[I: Shape](&self, axis: isize, index: &Tensor<I, i64, D>) -> Tensor<I, E, D, T> {
            self.value.gather(axis, &index.value)
        }

        /// This tensor with `source` added where [`gather`](Self::gather) would take it from. Duplicates accumulate.
        #[doc = example!(
            "let sums = dev.tensor([0, 10]).scatter_add::<0, _, _>(&dev.tensor([1i64, 1, 0]), &dev.tensor([1, 2, 3]));"
            "assert_eq!(sums.array(), [3, 13]);"
        )]
        fn scatter_add | try_scatter_add[const A: isize, I: Shape, U](&self, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>)
            -> Tensor<S, E, D, Merged<T, U>> where [S: Axis<A>, E: Num, T: Merge<U>] {
            const { assert!(proofs::may_agree(S::SIZES, I::SIZES, Some(A)), "the index may differ only along the axis") };
            self.value.scatter_add(A, &index.value, &source.value)
        }

        /// [`scatter_add`](Self::scatter_add) along an axis chosen at run time.
        #[doc = example!(
            "let sums = dev.tensor([0, 10]).scatter_add_along(0, &dev.tensor([1i64]), &dev.tensor([5]));"
            "assert_eq!(sums.array(), [0, 15]);"
        )]
        fn scatter_add_along | try_scatter_add_along[I: Shape, U](&self, axis: isize, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>)
            -> Tensor<S, E, D, Merged<T, U>> where [E: Num, T: Merge<U>] {
            self.value.scatter_add(axis, &index.value, &source.value)
        }

        /// Zeroes each matrix above a diagonal. 0 is the main diagonal, and positive ones lie above it.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).tril(0).array(), [[1, 0], [3, 4]]);")]
        fn tril | try_tril(&self, diagonal: isize) -> Self where [S: Matrices] {
            self.value.triangle("tril", diagonal, true)
        }

        /// Zeroes each matrix below a diagonal. 0 is the main diagonal, and positive ones lie above it.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).triu(1).array(), [[0, 2], [0, 0]]);")]
        fn triu | try_triu(&self, diagonal: isize) -> Self where [S: Matrices] {
            self.value.triangle("triu", diagonal, false)
        }
    }
}
