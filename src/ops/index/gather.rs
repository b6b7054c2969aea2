//! Picking elements by index or by position. Gathering and scattering are each other's gradient.
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Backend, Device, ReduceOp};
use crate::dtype::{Dtype, Kind, Num, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::elementwise::compare::choose;
use crate::shape::dims::Dims;
use crate::shape::{Axis, HasAxis, Matrices, MaybeVector, PickAxis, SameShape, Shape, dims};
use crate::tape::{Merge, Merged, Tape};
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

/// `target`, with `source` added where [`Gather`] would take it from.
pub(crate) fn scatter_add(op: &'static str, axis: usize, target: Arg, index: &Value, source: &Value) -> Result<Value> {
    Call::new(op, &mut [target, index.into(), source.into()]).run(ScatterAdd { axis }).map(|[sum]| sum)
}

#[derive(Debug)]
struct ScatterAdd {
    axis: usize,
}

/// Operand 1 of `batch`, an index along `axis` that picks values of the sizes `picked`, as an index into the batch.
fn index_of_batch(batch: &Batch, axis: usize, picked: &Dims) -> Result<Value> {
    match (batch.sample_dims(1).len(), batch.is_per_sample(1)) {
        (1, false) => Ok(batch.operand(1).clone()),
        (1, true) => {
            let along = batch.dims(&Dims::filled(picked.len(), 1).with(axis, picked[axis]))?;
            batch.operand(1).reshape(batch.name, &along)?.broadcast_to(batch.name, &batch.dims(picked)?)
        }
        _ => batch.leading(1),
    }
}

/// The batching rule of a scatter along `axis`, given as `op` along the next one.
pub(super) fn scatter_in_batch(batch: &Batch, op: impl Op, axis: usize) -> Result<Option<[Value; 1]>> {
    batch.run_in_place(
        op,
        |i| if i == 1 { index_of_batch(batch, axis, &batch.sample_dims(2)) } else { batch.leading(i) },
    )
}

impl Op for ScatterAdd {
    fn name(&self) -> &'static str {
        "scatter_add"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (name, index, source) = (call.name, call.array(1).clone(), call.array(2).clone());
        Ok(Some([call.changed(0, |target| target.scatter(name, self.axis, &index, &source, ReduceOp::Sum))?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        if pass.wants(2) {
            let picked = gradient.gathered(pass.name, self.axis, pass.operand(1).array(Because::Discrete))?;
            pass.give(2, picked.cast(pass.name, pass.gradient_spec(2).kind)?)?;
        }
        pass.give(0, gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        scatter_in_batch(batch, Self { axis: self.axis + 1 }, self.axis)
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

/// The position of `axis`, if `index` has the sizes of `x` on every other axis.
fn indexed_axis(op: &'static str, x: &Value, axis: isize, index: &Value) -> Result<usize> {
    let axis = dims::axis(op, x.dims(), axis)?;
    if index.rank() != x.rank() || index.dims().with(axis, x.dims()[axis]) != *x.dims() {
        let rule = format!("the index may differ from the tensor only on axis {axis}");
        return Err(Error::incompatible(op, x.dims(), index.dims(), rule));
    }
    Ok(axis)
}

fn gather(x: &Value, axis: isize, index: &Value) -> Result<Value> {
    x.gathered("gather", indexed_axis("gather", x, axis, index)?, index.array(Because::Discrete))
}

/// The position of `axis`, if `index` and `source` fit `x` as a scatter needs.
pub(super) fn scattered_axis(op: &'static str, x: &Value, axis: isize, index: &Value, source: &Value) -> Result<usize> {
    let axis = indexed_axis(op, x, axis, index)?;
    if source.dims() != index.dims() {
        return Err(Error::incompatible(op, index.dims(), source.dims(), "the source must have the index's shape"));
    }
    Ok(axis)
}

fn checked_scatter_add(x: &Value, axis: isize, index: &Value, source: &Value) -> Result<Value> {
    let op = "scatter_add";
    scatter_add(op, scattered_axis(op, x, axis, index, source)?, x.into(), index, source)
}

/// A `[rows, cols]` mask of where `col - row <= diagonal`.
pub(crate) fn lower_mask(op: &'static str, on: &Backend, rows: usize, cols: usize, diagonal: i64) -> Result<Value> {
    let positions = |len| Array::positions(op, on, len).map(Value::from);
    let (row, col) = (positions(rows)?.reshape(op, &[rows, 1])?, positions(cols)?);
    let below = Elementwise::mask(op, expr!(|row, col, diagonal| (col - row).less_equal(diagonal).0), Kind::I64);
    below.run(&mut [Arg::Shared(&row), Arg::Shared(&col), Arg::Number(Number::Int(diagonal))])
}

pub(crate) fn triangle(x: &Value, op: &'static str, diagonal: isize, lower: bool) -> Result<Value> {
    let &[.., rows, cols] = &x.require_matrices(op)?.dims()[..] else { unreachable!("there are two axes") };
    if x.is_empty() {
        return Ok(x.clone());
    }
    let mask = lower_mask(op, x.backend(), rows, cols, (diagonal as i64).saturating_sub(i64::from(!lower)))?;
    let (kept, zero) = (Arg::Shared(x), Arg::from(0.0));
    let (below, above) = if lower { (kept, zero) } else { (zero, kept) };
    choose(op, x.kind(), &mask, below, above)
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

        /// [`index_select`](Self::index_select) along an [axis](PickAxis) picked by name or position.
        #[doc = example!("assert_eq!(dev.tensor([5, 6]).index_select_over(At::<0>, &dev.tensor([1i64])).array(), [6]);")]
        fn index_select_over | try_index_select_over[P: PickAxis, I: MaybeVector, const A: isize](
            &self, _axis: P, index: &Tensor<I, i64, D>,
        ) -> Tensor<S::Resized<I::Len>, E, D, T> where [S: HasAxis<P::Key, A>] {
            index_select(&self.value, A, &index.value)
        }

        /// [`index_select`](Self::index_select) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([5, 6]).index_select_along(0, &dev.tensor([1i64, 0])).to_vec(), [6, 5]);")]
        fn index_select_along | try_index_select_along(&self, axis: isize, index: &Tensor<impl MaybeVector, i64, D>)
            -> Tensor<S::Loose, E, D, T> {
            index_select(&self.value, axis, &index.value)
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

        /// [`gather`](Self::gather) along an [axis](PickAxis) picked by name or position.
        #[doc = example!("assert_eq!(dev.tensor([5, 6]).gather_over(At::<0>, &dev.tensor([1i64])).array(), [6]);")]
        fn gather_over | try_gather_over[P: PickAxis, I: Axis<A>, const A: isize](&self, _axis: P, index: &Tensor<I, i64, D>)
            -> Tensor<I, E, D, T> where [S: HasAxis<P::Key, A>, S::Removed: SameShape<I::Removed>] {
            gather(&self.value, A, &index.value)
        }

        /// [`gather`](Self::gather) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([5, 6]).gather_along(0, &dev.tensor([1i64, 1])).array(), [6, 6]);")]
        fn gather_along | try_gather_along[I: Shape](&self, axis: isize, index: &Tensor<I, i64, D>) -> Tensor<I, E, D, T> {
            gather(&self.value, axis, &index.value)
        }

        /// This tensor with `source` added where [`gather`](Self::gather) would take it from. Duplicates accumulate.
        #[doc = example!(
            "let sums = dev.tensor([0, 10]).scatter_add::<0, _, _>(&dev.tensor([1i64, 1, 0]), &dev.tensor([1, 2, 3]));"
            "assert_eq!(sums.array(), [3, 13]);"
        )]
        fn scatter_add | try_scatter_add[const A: isize, I: Axis<A>, U](&self, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>)
            -> Tensor<S, E, D, Merged<T, U>> where [S: Axis<A>, S::Removed: SameShape<I::Removed>, E: Num, T: Merge<U>] {
            checked_scatter_add(&self.value, A, &index.value, &source.value)
        }

        /// [`scatter_add`](Self::scatter_add) along an axis chosen at run time.
        #[doc = example!(
            "let sums = dev.tensor([0, 10]).scatter_add_along(0, &dev.tensor([1i64]), &dev.tensor([5]));"
            "assert_eq!(sums.array(), [0, 15]);"
        )]
        fn scatter_add_along | try_scatter_add_along[I: Shape, U](&self, axis: isize, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>)
            -> Tensor<S, E, D, Merged<T, U>> where [E: Num, T: Merge<U>] {
            checked_scatter_add(&self.value, axis, &index.value, &source.value)
        }

        /// Zeroes each matrix above a diagonal. 0 is the main diagonal, and positive ones lie above it.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).tril(0).array(), [[1, 0], [3, 4]]);")]
        fn tril | try_tril(&self, diagonal: isize) -> Self where [S: Matrices] {
            triangle(&self.value, "tril", diagonal, true)
        }

        /// Zeroes each matrix below a diagonal. 0 is the main diagonal, and positive ones lie above it.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).triu(1).array(), [[0, 2], [0, 0]]);")]
        fn triu | try_triu(&self, diagonal: isize) -> Self where [S: Matrices] {
            triangle(&self.value, "triu", diagonal, false)
        }
    }
}
