//! Sorting along an axis, and what follows from it: top-k and quantiles.
use super::reduction::Reduction;
use crate::autodiff::{Batch, Because, Call, Elementwise, Form, Op, Spec, Value, apply};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::{self, AxisSet};
use crate::shape::{AxisOf, Const, Dim, HasAxes, Rank0, ReduceAxes, Reduced, Shape, Spans, picked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// The direction of a sort. Either way it is stable, NaN counts as the largest, and the two zeros as equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Smallest first.
    Ascending,
    /// Largest first.
    Descending,
}

/// The first `count` positions along `axis` once it is sorted.
#[derive(Debug, PartialEq)]
struct ArgSort {
    axis: usize,
    count: usize,
    order: Order,
}

impl Op for ArgSort {
    fn name(&self) -> &'static str {
        "argsort"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (dims, axis) = (call.operand(0).dims(), self.axis);
        if self.count > dims[axis] {
            let rule = format!("axis {axis} has fewer than {} elements", self.count);
            return Err(Error::invalid_shape(call.name, dims, rule));
        }
        Ok([Spec { dims: dims.with(axis, self.count), kind: Kind::I64 }])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (x, last) = (call.operand(0).detached(Because::OpHasRule), call.operand(0).rank() - 1);
        let rows = x.swapped(self.axis, last).into_array(Because::OpHasRule);
        let positions = rows.argsort(call.name, self.count, self.order == Order::Descending)?;
        Ok(Some([Value::from(positions).swapped(self.axis, last).into_array(Because::OpHasRule)]))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { axis: self.axis + 1, ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

#[derive(Debug, PartialEq)]
struct Sort {
    axis: usize,
    order: Order,
}

impl Op for Sort {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        "sort"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let [values, _] = first_sorted(call.name, call.operand(0), self.axis as isize, None, self.order)?;
        Ok(Some([values]))
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (x, last) = (call.operand(0).detached(Because::OpHasRule), call.operand(0).rank() - 1);
        let sorted =
            x.swapped(self.axis, last).array(Because::OpHasRule).sorted(call.name, self.order == Order::Descending)?;
        Ok(sorted.map(|sorted| [Value::from(sorted).swapped(self.axis, last).into_array(Because::OpHasRule)]))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn sort(x: &Value, axis: isize, order: Order) -> Result<Value> {
    apply(Sort { axis: dims::axis("sort", x.dims(), axis)?, order }, [x])
}

/// The first `count` positions, or all.
fn argsort(op: &'static str, x: &Value, axis: isize, count: Option<usize>, order: Order) -> Result<Value> {
    let axis = dims::axis(op, x.dims(), axis)?;
    crate::autodiff::apply_in(op, ArgSort { axis, count: count.unwrap_or(x.dims()[axis]), order }, [x])
}

/// The first `count` values, or all, and their positions.
pub(super) fn first_sorted(
    op: &'static str,
    x: &Value,
    axis: isize,
    count: Option<usize>,
    order: Order,
) -> Result<[Value; 2]> {
    let positions = argsort(op, x, axis, count, order)?;
    Ok([x.gathered(op, dims::axis(op, x.dims(), axis)?, positions.array(Because::Discrete))?, positions])
}

fn quantile(op: &'static str, x: &Value, axes: Option<&[isize]>, keep: bool, q: f64) -> Result<Value> {
    if !(0.0..=1.0).contains(&q) {
        return Err(Error::argument(op, format!("q is {q}; it must be from 0 to 1")));
    }
    let all = Reduction { op, x, axes: AxisSet::of(op, x.dims(), axes)? };
    all.require_elements()?;
    let sorted = sort(&all.rows()?, 1, Order::Ascending)?;
    let len = sorted.dims()[1];

    let place = q * (len - 1) as f64;
    let (fraction, ends) = (place.fract(), [place.floor(), place.ceil()]);
    let (fraction, [near, far]) = if fraction <= 0.5 { (fraction, ends) } else { (1.0 - fraction, [ends[1], ends[0]]) };
    let [near, far, last] = [near, far, (len - 1) as f64].map(|at| sorted.narrowed(op, 1, at as usize, 1));
    let between = expr!(|near, far, last, fraction| {
        // The mean of two numbers is rounded only once.
        let is_mean = fraction.equal(0.5) & near.not_equal(far);
        last.is_nan().choose(last, is_mean.choose(near * 0.5 + far * 0.5, near.toward(far, fraction)))
    });
    let args = &mut [(&near).into(), (&far).into(), (&last).into(), fraction.into()];
    let result = Elementwise::new(op, between, Kind::F64).run(args)?.cast(op, x.kind())?;
    result.reshape(op, &all.result_dims(keep))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The elements in [order](Order) along an [axis](AxisOf). The gradient returns to where each came from.
        #[doc = example!("assert_eq!(dev.tensor([2, 3, 1]).sort(At::<0>, shapewise::ops::Order::Ascending).array(), [1, 2, 3]);")]
        fn sort | try_sort[P: AxisOf<S, A>, const A: isize](&self, axis: P, order: Order) -> Self {
            sort(&self.value, axis.position(), order)
        }

        /// The positions that [`sort`](Self::sort) takes its elements from, as [`gather`](Self::gather) takes them.
        #[doc = example!("assert_eq!(dev.tensor([2, 3, 2]).argsort(At::<0>, shapewise::ops::Order::Descending).array(), [1, 0, 2]);")]
        fn argsort | try_argsort[P: AxisOf<S, A>, const A: isize](&self, axis: P, order: Order) -> Tensor<S, i64, D> {
            argsort("argsort", &self.value, axis.position(), None, order)
        }

        /// The value below which a fraction `q` of the elements lies, interpolated linearly between two neighbours. It
        /// is NaN if any element is. An empty tensor is an error.
        #[doc = example!("assert_eq!(dev.tensor([4.0, 0.0, 8.0]).quantile(0.25).item(), 2.0);")]
        fn quantile | try_quantile(&self, q: f64) -> Tensor<Rank0, E, D, T> where [E: Float] {
            quantile("quantile", &self.value, None, false, q)
        }

        /// [`quantile`](Self::quantile) over [axes](ReduceAxes) picked by name or position.
        #[doc = example!("assert_eq!(dev.tensor([[4.0, 0.0]]).quantile_over(At::<1>, 0.25).array(), [1.0]);")]
        fn quantile_over | try_quantile_over[A: ReduceAxes, Places](&self, axes: A, q: f64) -> Tensor<Reduced<S, A, Places>, E, D, T>
        where [S: HasAxes<A::Key, Places>, E: Float] {
            quantile("quantile", &self.value, Some(&picked::<S, A, Places>(&axes, self.value.rank())), A::KEEP, q)
        }

        /// The [`quantile`](Self::quantile) of 0.5. As in NumPy, and unlike PyTorch, it averages the middle two.
        #[doc = example!("assert_eq!(dev.tensor([9.0, 1.0, 2.0, 3.0]).median().item(), 2.5);")]
        fn median | try_median(&self) -> Tensor<Rank0, E, D, T> where [E: Float] {
            quantile("median", &self.value, None, false, 0.5)
        }

        /// [`median`](Self::median) over [axes](ReduceAxes) picked by name or position.
        #[doc = example!("assert_eq!(dev.tensor([[9.0, 1.0, 2.0]]).median_over(At::<1>).array(), [2.0]);")]
        fn median_over | try_median_over[A: ReduceAxes, Places](&self, axes: A) -> Tensor<Reduced<S, A, Places>, E, D, T>
        where [S: HasAxes<A::Key, Places>, E: Float] {
            quantile("median", &self.value, Some(&picked::<S, A, Places>(&axes, self.value.rank())), A::KEEP, 0.5)
        }
    }

    twins! {
        typed:
        /// The first `k` of [`sort`](Self::sort) and of [`argsort`](Self::argsort): the largest, if the order is
        /// descending. The axis then has the type of `k`. On the CPU a small `k` costs about one reading of the tensor.
        #[doc = example!(
            "let (values, places) = dev.tensor([5, 9, 7]).topk(At::<0>, Const::<2>, shapewise::ops::Order::Descending);"
            "assert_eq!((values.array(), places.array()), ([9, 7], [1, 2]));"
        )]
        fn topk | try_topk[P: AxisOf<S, A>, K: Dim, const A: isize](&self, axis: P, k: K, order: Order)
            -> (Tensor<P::Resized<K>, E, D, T>, Tensor<P::Resized<K>, i64, D>)
        where [P::Dim: Spans<Const<0>, K>] {
            let [values, positions] = first_sorted("topk", &self.value, axis.position(), Some(k.size()), order)?;
            Ok((Tensor::new(values), Tensor::new(positions)))
        }
    }
}
