//! Writing at indexed positions.
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Elementwise, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Device, ReduceOp};
use crate::dtype::{Dtype, Kind, Num, Number};
use crate::error::{Error, Result};
use crate::kernel::{Cond, expr};
use crate::shape::dims::{self, Dims, PerAxis};
use crate::shape::{MaybeVector, SameDim, Shape, SharedAxis};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// Combines each element of a source into the target's element that the index names along `axis`. Its operands are the
/// target, the index and the source.
#[derive(Debug)]
struct Scatter {
    axis: usize,
    /// `Sum` or `Max`.
    combine: ReduceOp,
}

impl Op for Scatter {
    fn name(&self) -> &'static str {
        if self.combine == ReduceOp::Sum { "scatter_add" } else { "scatter_max" }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (name, index, source) = (call.name, call.array(1).clone(), call.array(2).clone());
        Ok(Some([call.changed(0, |target| target.scatter(name, self.axis, &index, &source, self.combine))?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        let index = Saves::NOTHING.operand(1);
        if self.combine == ReduceOp::Sum { index } else { index.operand(0).operand(2).result(0) }
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        if self.combine == ReduceOp::Max {
            return self.divide_among_maxima(pass, gradient);
        }
        if pass.wants(2) {
            let picked = gradient.gathered(pass.name, self.axis, pass.operand(1).array(Because::Discrete))?;
            pass.give(2, picked.cast(pass.name, pass.gradient_spec(2).kind)?)?;
        }
        pass.give(0, gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let operand =
            |i| if i == 1 { index_of_batch(batch, self.axis, &batch.sample_dims(2)) } else { batch.leading(i) };
        batch.run_in_place(Self { axis: self.axis + 1, ..*self }, operand)
    }
}

impl Scatter {
    /// Divides the gradient of each maximum evenly among the elements of the target and the source that equal it.
    fn divide_among_maxima(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        let (op, kind) = (pass.name, gradient.kind());
        let [target, index, source] = [0, 1, 2].map(|i| pass.operand(i).detached(Because::Discrete));
        let maxima = pass.result(0).detached(Because::Discrete);
        let at_sources = |x: &Value| x.gathered(op, self.axis, index.array(Because::Discrete));
        let is_max = || Elementwise::new(op, expr!(|x, max| (x.equal(max) | x.is_nan()).0), kind.compute());
        let (own, sent) = (is_max().of([&target, &maxima])?, is_max().of([&source, &at_sources(&maxima)?])?);
        let ties = scatter_add(op, self.axis, (&own).into(), &index, &sent)?;
        let each = Elementwise::new(op, expr!(|gradient, ties| gradient / ties), kind).of([&gradient, &ties])?;
        let where_max = || Elementwise::new(op, expr!(|is_max, each| Cond(is_max).choose(each, 0)), kind);
        pass.give(2, where_max().of([&sent, &at_sources(&each)?])?)?;
        pass.give(0, where_max().of([&own, &each])?)
    }
}

/// Adds `source` to `target` at the positions `index` along `axis`. The sizes are not checked.
pub(crate) fn scatter_add(op: &'static str, axis: usize, target: Arg, index: &Value, source: &Value) -> Result<Value> {
    let scatter = Scatter { axis, combine: ReduceOp::Sum };
    Call::new(op, &mut [target, index.into(), source.into()]).run(scatter).map(|[sum]| sum)
}

/// For `vmap`: turns operand 1, an index along `axis` that picks `picked` sizes per sample, into one for the batch.
pub(super) fn index_of_batch(batch: &Batch, axis: usize, picked: &Dims) -> Result<Value> {
    match (batch.sample_dims(1).len(), batch.is_per_sample(1)) {
        (1, false) => Ok(batch.operand(1).clone()),
        (1, true) => {
            let along = batch.dims(&Dims::filled(picked.len(), 1).with(axis, picked[axis]))?;
            batch.operand(1).reshape(batch.name, &along)?.broadcast_to(batch.name, &batch.dims(picked)?)
        }
        _ => batch.leading(1),
    }
}

/// Resolves `axis`, and checks that `index` has the sizes of `x` on every other axis.
pub(super) fn indexed_axis(op: &'static str, x: &Value, axis: isize, index: &Value) -> Result<usize> {
    let axis = dims::axis(op, x.dims(), axis)?;
    if index.rank() != x.rank() || index.dims().with(axis, x.dims()[axis]) != *x.dims() {
        let rule = format!("the index may differ from the tensor only on axis {axis}");
        return Err(Error::incompatible(op, x.dims(), index.dims(), rule));
    }
    Ok(axis)
}

/// Resolves `axis`, and checks that `index` and `source` have the sizes that a scatter into `x` needs.
fn scattered_axis(op: &'static str, x: &Value, axis: isize, index: &Value, source: &Value) -> Result<usize> {
    let axis = indexed_axis(op, x, axis, index)?;
    if source.dims() != index.dims() {
        return Err(Error::incompatible(op, index.dims(), source.dims(), "the source must have the index's shape"));
    }
    Ok(axis)
}

fn combined(
    op: &'static str,
    combine: ReduceOp,
    x: &Value,
    axis: isize,
    index: &Value,
    source: &Value,
) -> Result<Value> {
    apply_in(op, Scatter { axis: scattered_axis(op, x, axis, index, source)?, combine }, [x, index, source])
}

/// Finds for each element of `x` the last source element that the index sends to it, and gathers that. So duplicates
/// have the same winner on every device.
fn scatter(x: &Value, axis: isize, index: &Value, source: &Value) -> Result<Value> {
    let (op, axis) = ("scatter", scattered_axis("scatter", x, axis, index, source)?);
    let count = index.dims()[axis];
    // Source positions count from 1 here, so that 0 marks an element that nothing is written to.
    let senders = Value::from(Array::positions(op, x.backend(), count + 1)?).narrowed(op, 0, 1, count);
    let senders = senders.reshape(op, &Dims::filled(x.rank(), 1).with(axis, count))?.stretched(op, index.dims());
    let nobody = Array::full(op, x.backend(), x.dims(), Kind::I64, Number::Int(0))?.into();
    let last = apply_in(op, Scatter { axis, combine: ReduceOp::Max }, [&nobody, index, &senders])?;
    let padded = source.pad(op, &PerAxis::filled(x.rank(), [0; 2]).with(axis, [1, 0]), Number::Int(0))?;
    let (is_written, sent) = (last.cast(op, Kind::Bool)?, padded.gathered(op, axis, last.array(Because::Discrete))?);
    crate::ops::elementwise::compare::choice(op, x.kind()).of([&is_written, &sent, x])
}

fn index_add(x: &Value, axis: isize, index: &Value, source: &Value) -> Result<Value> {
    let (op, axis) = ("index_add", dims::axis("index_add", x.dims(), axis)?);
    let count = index.require_vector(op)?.len();
    if *source.dims() != x.dims().with(axis, count) {
        let rule = format!(
            "the source must have {count}, the index's length, on axis {axis}, and the tensor's sizes on the others"
        );
        return Err(Error::incompatible(op, x.dims(), source.dims(), rule));
    }
    scatter_add(op, axis, x.into(), index, source)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// This tensor with `source` written where [`gather_over`](Self::gather_over) would take it from. Of duplicates
        /// the last wins, on every device, and it alone has a gradient.
        #[doc = example!("assert_eq!(dev.tensor([5, 5]).scatter(At::<0>, &dev.tensor([1i64, 1]), &dev.tensor([9, 1])).array(), [5, 1]);")]
        fn scatter | try_scatter[P: SharedAxis<S, I, A>, I: Shape, U, const A: isize](
            &self, axis: P, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>,
        ) -> Tensor<S, E, D, Merged<T, U>> where [T: Merge<U>] {
            scatter(&self.value, axis.position(), &index.value, &source.value)
        }

        /// As [`scatter`](Self::scatter), but `source` is added. Duplicates accumulate.
        #[doc = example!("assert_eq!(dev.tensor([5, 5]).scatter_add(0, &dev.tensor([1i64, 1]), &dev.tensor([9, 1])).array(), [5, 15]);")]
        fn scatter_add | try_scatter_add[P: SharedAxis<S, I, A>, I: Shape, U, const A: isize](
            &self, axis: P, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>,
        ) -> Tensor<S, E, D, Merged<T, U>> where [E: Num, T: Merge<U>] {
            combined("scatter_add", ReduceOp::Sum, &self.value, axis.position(), &index.value, &source.value)
        }

        /// As [`scatter`](Self::scatter), but each element becomes the largest of itself and those sent to it, or NaN.
        /// Ties share the gradient evenly.
        #[doc = example!("assert_eq!(dev.tensor([5, 5]).scatter_max(0, &dev.tensor([1i64, 1]), &dev.tensor([9, 1])).array(), [5, 9]);")]
        fn scatter_max | try_scatter_max[P: SharedAxis<S, I, A>, I: Shape, U, const A: isize](
            &self, axis: P, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>,
        ) -> Tensor<S, E, D, Merged<T, U>> where [E: Num, T: Merge<U>] {
            combined("scatter_max", ReduceOp::Max, &self.value, axis.position(), &index.value, &source.value)
        }

        /// This tensor with `source` added where [`index_select`](Self::index_select) would take it from. Duplicates accumulate.
        #[doc = example!(
            "let sums = dev.tensor([[0, 0], [1, 1]]).index_add(At::<0>, &dev.tensor([1i64, 1]), &dev.tensor([[1, 2], [3, 4]]));"
            "assert_eq!(sums.array(), [[0, 0], [5, 7]]);"
        )]
        fn index_add | try_index_add[P: SharedAxis<S, R, A>, I: MaybeVector, R: Shape, U, const A: isize](
            &self, axis: P, index: &Tensor<I, i64, D>, source: &Tensor<R, E, D, U>,
        ) -> Tensor<S, E, D, Merged<T, U>> where [P::OtherDim: SameDim<I::Len>, E: Num, T: Merge<U>] {
            index_add(&self.value, axis.position(), &index.value, &source.value)
        }
    }
}
