//! The ways to write at indexed positions, besides `scatter_add`.
use super::gather::{scatter_add, scattered_axis};
use crate::autodiff::{Backward, Batch, Because, Call, Elementwise, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Device, ReduceOp};
use crate::dtype::{Dtype, Kind, Num, Number};
use crate::error::{Error, Result};
use crate::kernel::{Cond, expr};
use crate::shape::dims::{self, Dims, PerAxis};
use crate::shape::{Axis, HasAxis, MaybeVector, PickAxis, SameDim, SameShape, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// Its operands are the target, the index and the source.
#[derive(Debug)]
struct ScatterMax {
    axis: usize,
}

impl Op for ScatterMax {
    fn name(&self) -> &'static str {
        "scatter_max"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (name, index, source) = (call.name, call.array(1).clone(), call.array(2).clone());
        Ok(Some([call.changed(0, |target| target.scatter(name, self.axis, &index, &source, ReduceOp::Max))?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        (0..3).fold(Saves::NOTHING.result(0), Saves::operand)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, kind) = (pass.name, gradient.kind());
        let ([target, index, source], maxima) = (
            [0, 1, 2].map(|i| pass.operand(i).detached(Because::Discrete)),
            pass.result(0).detached(Because::Discrete),
        );
        let is_max = || Elementwise::new(op, expr!(|x, max| (x.equal(max) | x.is_nan()).0), kind.compute());
        let (own, sent) = (
            is_max().of([&target, &maxima])?,
            is_max().of([&source, &maxima.gathered(op, self.axis, index.array(Because::Discrete))?])?,
        );
        let ties = scatter_add(op, self.axis, (&own).into(), &index, &sent)?;
        let share = Elementwise::new(op, expr!(|gradient, ties| gradient / ties), kind).of([&gradient, &ties])?;
        for (operand, hits, share) in
            [(2, sent, share.gathered(op, self.axis, index.array(Because::Discrete))?), (0, own, share)]
        {
            pass.give(
                operand,
                Elementwise::new(op, expr!(|hits, share| Cond(hits).choose(share, 0)), kind).of([&hits, &share])?,
            )?;
        }
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        super::gather::scatter_in_batch(batch, Self { axis: self.axis + 1 }, self.axis)
    }
}

fn scatter_max(x: &Value, axis: isize, index: &Value, source: &Value) -> Result<Value> {
    let op = "scatter_max";
    apply_in(op, ScatterMax { axis: scattered_axis(op, x, axis, index, source)? }, [x, index, source])
}

/// Each element finds the last one of the source that is sent to it, and gathers that.
fn scatter(x: &Value, axis: isize, index: &Value, source: &Value) -> Result<Value> {
    let (op, axis) = ("scatter", scattered_axis("scatter", x, axis, index, source)?);
    let count = index.dims()[axis];
    // Senders count from 1, so that 0 is none.
    let senders = Value::from(Array::positions(op, x.backend(), count + 1)?).narrowed(op, 0, 1, count);
    let senders = senders.reshape(op, &Dims::filled(x.rank(), 1).with(axis, count))?.stretched(op, index.dims());
    let nobody = Array::full(op, x.backend(), x.dims(), Kind::I64, Number::Int(0))?.into();
    let last = apply_in(op, ScatterMax { axis }, [&nobody, index, &senders])?;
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

macro_rules! scatters {
    ($($(#[$doc:meta])* $Bound:ident $name:ident | $try:ident, $along:ident | $try_along:ident => $gives:literal;)*) => {
        twins! {$(
            $(#[$doc])*
            #[doc = example!(concat!(
                "let (x, index) = (dev.tensor([5, 5, 5]), dev.tensor([2i64, 0]));\n",
                "assert_eq!(x.", stringify!($name), "(At::<0>, &index, &dev.tensor([1, 9])).array(), ", $gives, ");"
            ))]
            fn $name | $try[P: PickAxis, I: Axis<A>, U, const A: isize](&self, _axis: P, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>)
                -> Tensor<S, E, D, Merged<T, U>> where [S: HasAxis<P::Key, A>, S::Removed: SameShape<I::Removed>, E: $Bound, T: Merge<U>] {
                $name(&self.value, A, &index.value, &source.value)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") along an axis chosen at run time.")]
            #[doc = example!(concat!(
                "let (x, index) = (dev.tensor([5, 5, 5]), dev.tensor([2i64, 0]));\n",
                "assert_eq!(x.", stringify!($along), "(0, &index, &dev.tensor([1, 9])).array(), ", $gives, ");"
            ))]
            fn $along | $try_along[I: Shape, U](&self, axis: isize, index: &Tensor<I, i64, D>, source: &Tensor<I, E, D, U>)
                -> Tensor<S, E, D, Merged<T, U>> where [E: $Bound, T: Merge<U>] {
                $name(&self.value, axis, &index.value, &source.value)
            }
        )*}
    };
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    scatters! {
        /// This tensor with `source` written where [`gather`](Self::gather) would take it from. Of duplicates the last
        /// wins, on every device, and it alone has a gradient.
        Dtype scatter | try_scatter, scatter_along | try_scatter_along => "[9, 5, 1]";
        /// As [`scatter`](Self::scatter), but each element becomes the largest of itself and those sent to it, or NaN.
        /// Ties share the gradient evenly.
        Num scatter_max | try_scatter_max, scatter_max_along | try_scatter_max_along => "[9, 5, 5]";
    }

    twins! {
        /// This tensor with `source` added where [`index_select`](Self::index_select) would take it from. Duplicates accumulate.
        #[doc = example!(
            "let sums = dev.tensor([[0, 0], [1, 1]]).index_add(At::<0>, &dev.tensor([1i64, 1]), &dev.tensor([[1, 2], [3, 4]]));"
            "assert_eq!(sums.array(), [[0, 0], [5, 7]]);"
        )]
        fn index_add | try_index_add[P: PickAxis, I: MaybeVector, R: Axis<A>, U, const A: isize](
            &self, _axis: P, index: &Tensor<I, i64, D>, source: &Tensor<R, E, D, U>,
        ) -> Tensor<S, E, D, Merged<T, U>>
        where [S: HasAxis<P::Key, A>, S::Removed: SameShape<R::Removed>, R::Dim: SameDim<I::Len>, E: Num, T: Merge<U>] {
            index_add(&self.value, A, &index.value, &source.value)
        }

        /// [`index_add`](Self::index_add) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([0, 1]).index_add_along(0, &dev.tensor([1i64]), &dev.tensor([5])).array(), [0, 6]);")]
        fn index_add_along | try_index_add_along[U](&self, axis: isize, index: &Tensor<impl MaybeVector, i64, D>, source: &Tensor<impl Shape, E, D, U>)
            -> Tensor<S, E, D, Merged<T, U>> where [E: Num, T: Merge<U>] {
            index_add(&self.value, axis, &index.value, &source.value)
        }
    }
}
