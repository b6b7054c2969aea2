//! Picking elements by index. Gathering and scattering are each other's gradient.
use super::scatter::{index_of_batch, indexed_axis, scatter_add};
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::dims::Dims;
use crate::shape::{Axis, AxisOf, Matrices, MaybeVector, SameShape, Shape, SharedAxis, dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// Picks from the first operand along `axis`. The second is the index: a vector, or shaped like the first except
/// along `axis`.
#[derive(Debug, PartialEq)]
pub(crate) struct Gather {
    pub(crate) axis: usize,
}

impl Op for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (table, index) = (call.operand(0), call.operand(1));
        let count = index.dims()[if index.rank() == 1 { 0 } else { self.axis }];
        Ok([table.spec().with_dims(table.dims().with(self.axis, count))])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.array(0).gather(call.name, self.axis, call.array(1))?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (name, index) = (pass.name, pass.operand(1));
        pass.give_part(0, &gradient, |total, part| scatter_add(name, self.axis, Arg::Spare(total), &index, part))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let (op, axis) = (batch.name, self.axis);
        if !batch.is_per_sample(0) {
            // One lookup of all the indices, so that neither the table nor its gradient is ever repeated.
            let sample = batch.sample_dims(1);
            let along = if sample.len() == 1 { 0 } else { axis };
            let (count, mut inward) = (sample[along], (0..=sample.len()).collect::<Dims>());
            inward[..=along].rotate_left(1);
            let index = batch.operand(1).permuted(&inward).reshape(op, &sample.with(along, batch.size * count))?;
            let picked = batch.operand(0).gathered(op, axis, index.array(Because::Discrete))?;
            let split = picked.reshape(op, &picked.dims().with(axis, count).inserted(axis, batch.size))?;
            let mut order: Dims = (0..split.rank()).collect();
            order[..=axis].rotate_right(1);
            return Ok(Some([split.permuted(&order)]));
        }
        let index = index_of_batch(batch, axis, &batch.results[0].dims)?;
        Ok(Some([batch.leading(0)?.gathered(op, axis + 1, index.array(Because::Discrete))?]))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn index_select(x: &Value, axis: isize, index: &Value) -> Result<Value> {
    let op = "index_select";
    x.gathered(op, dims::axis(op, x.dims(), axis)?, index.require_vector(op)?.array(Because::Discrete))
}

/// The rows of `table` that `indices` name, along a new last axis.
pub(crate) fn embedding(table: &Value, indices: &Value) -> Result<Value> {
    let op = "embedding";
    if table.rank() != 2 {
        return Err(Error::invalid_shape(op, table.dims(), "a table has two axes"));
    }
    let rows = table.gathered(op, 0, indices.reshape(op, &[indices.len()])?.array(Because::Discrete))?;
    rows.reshape(op, &[indices.dims(), &table.dims()[1..]].concat())
}

fn gather(x: &Value, axis: isize, index: &Value) -> Result<Value> {
    x.gathered("gather", indexed_axis("gather", x, axis, index)?, index.array(Because::Discrete))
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
            index_select(&self.value, A, &index.value)
        }

        /// [`index_select`](Self::index_select) along any [axis](AxisOf). The axis gets the size of `index`. If that is
        /// `usize`, and the axis was picked by a run-time name, it keeps the name.
        #[doc = example!("assert_eq!(dev.tensor([5, 6]).index_select_over(At::<0>, &dev.tensor([1i64])).array(), [6]);")]
        fn index_select_over | try_index_select_over[P: AxisOf<S, A>, I: MaybeVector, const A: isize](
            &self, axis: P, index: &Tensor<I, i64, D>,
        ) -> Tensor<P::Indexed<I::Len>, E, D, T> {
            index_select(&self.value, axis.position(), &index.value)
        }

        /// The rows of this table that `indices` name, along a new last axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).embedding(&dev.tensor([[1i64]])).array(), [[[3, 4]]]);")]
        fn embedding | try_embedding[I: Shape](&self, indices: &Tensor<I, i64, D>) -> Tensor<I::Push<S::Cols>, E, D, T>
        where [S: Matrices] {
            embedding(&self.value, &indices.value)
        }

        /// Picks along axis `A` with an index per element. `index` has this tensor's sizes on every other axis.
        #[doc = example!(
            "let picked = dev.tensor([[1, 2], [3, 4]]).gather::<1, _>(&dev.tensor([[1i64], [0]]));"
            "assert_eq!(picked.array(), [[2], [3]]);"
        )]
        fn gather | try_gather[const A: isize, I: Axis<A>](&self, index: &Tensor<I, i64, D>) -> Tensor<I, E, D, T>
        where [S: Axis<A>, S::Removed: SameShape<I::Removed>] {
            gather(&self.value, A, &index.value)
        }

        /// [`gather`](Self::gather) along any [axis](AxisOf).
        #[doc = example!("assert_eq!(dev.tensor([5, 6]).gather_over(At::<0>, &dev.tensor([1i64])).array(), [6]);")]
        fn gather_over | try_gather_over[P: SharedAxis<S, I, A>, I: Shape, const A: isize](&self, axis: P, index: &Tensor<I, i64, D>)
            -> Tensor<I, E, D, T> {
            gather(&self.value, axis.position(), &index.value)
        }
    }
}
