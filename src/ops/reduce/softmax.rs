//! Softmax and its logarithm. Half types compute in `f32` and round once.
use super::reduction::Reduction;
use crate::autodiff::{Arg, Backward, Batch, Call, Elementwise, Form, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float};
use crate::error::Result;
use crate::kernel::{Var, expr};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::{Axis, HasAxes, PickAxes, Shape, picked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

pub(crate) fn along(op: &'static str, x: &Value, axis: isize, log: bool) -> Result<Value> {
    let (axis, last) = (dims::axis(op, x.dims(), axis)?, x.rank() - 1);
    let rows = x.widened(op)?.swapped(axis, last);
    apply_in(op, Softmax { log }, [&rows])?.swapped(axis, last).cast(op, x.kind())
}

/// The softmax over several axes at once, which are moved to the end and flattened.
fn over(op: &'static str, x: &Value, axes: &[isize], log: bool) -> Result<Value> {
    if let &[axis] = axes {
        return along(op, x, axis, log);
    }
    let all = Reduction { op, x, axes: AxisSet::of(op, x.dims(), Some(axes))? };
    let order = all.reduced_axes_last();
    let moved: Dims = order.iter().map(|&axis| x.dims()[axis]).collect();
    Ok(along(op, &all.rows()?, -1, log)?.reshape(op, &moved)?.permuted(&order.inverse()))
}

/// Along the last axis of `f32` or `f64` rows.
#[derive(Debug, PartialEq)]
struct Softmax {
    log: bool,
}

/// `y`, or 0 where it is NaN and has a gradient of 0. A row that is masked out later may hold anything, such as only
/// `-inf`, and must not turn the gradient into NaN.
fn unless_masked<'g>(y: Var<'g>, gradient: Var<'g>) -> Var<'g> {
    (y.is_nan() & gradient.equal(0)).choose(0, y)
}

impl Op for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.array(0).softmax(call.name, self.log)?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(0)
    }

    fn vjp(&self, pass: &mut Backward, [mut gradient]: [Value; 1]) -> Result<()> {
        let (op, y) = (pass.name, pass.result(0));
        let (kind, axes) = (y.kind(), AxisSet::one(y.rank() - 1));
        let (total, formula) = if self.log {
            let formula = expr!(|g, y, total| g - unless_masked(y, total).exp() * total);
            (Reduction { op, x: &gradient, axes }.sum_as(kind)?, formula)
        } else {
            let weighted = Elementwise::new(op, expr!(|g, y| g * unless_masked(y, g)), kind);
            let total = weighted.summed(&[(&gradient).into(), (&y).into()], axes)?;
            (total, expr!(|g, y, total| (g - total) * unless_masked(y, g)))
        };
        let args = &mut [Arg::Spare(&mut gradient), (&y).into(), (&total).into()];
        pass.give(0, Elementwise::new(op, formula, kind).run(args)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { log: self.log })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Probabilities in proportion to `e^x` along axis `A`. A row that holds NaN, or only `-inf`, is all NaN.
        /// If such a row is then masked out, its gradient is 0.
        #[doc = example!("assert_eq!(dev.tensor([[1000.0, 1000.0]]).softmax::<-1>().array(), [[0.5, 0.5]]);")]
        fn softmax | try_softmax[const A: isize](&self) -> Self where [S: Axis<A>, E: Float] {
            self.value.softmax("softmax", A, false)
        }

        /// [`softmax`](Self::softmax) over [axes](PickAxes) picked by name or position, all at once.
        #[doc = example!("assert_eq!(dev.ones::<Rank2<2, 2>, f32>().softmax_over(..).to_vec(), [0.25; 4]);")]
        fn softmax_over | try_softmax_over[A: PickAxes, Places](&self, axes: A) -> Self where [S: HasAxes<A::Key, Places>, E: Float] {
            over("softmax", &self.value, &picked::<S, A, Places>(&axes, self.value.rank()), false)
        }

        /// The logarithm of [`softmax`](Self::softmax), which stays finite where that underflows.
        #[doc = example!("assert_eq!(dev.tensor([0.0, 1000.0]).log_softmax::<0>().array(), [-1000.0, 0.0]);")]
        fn log_softmax | try_log_softmax[const A: isize](&self) -> Self where [S: Axis<A>, E: Float] {
            self.value.softmax("log_softmax", A, true)
        }

        /// [`log_softmax`](Self::log_softmax) over [axes](PickAxes) picked by name or position, all at once.
        #[doc = example!("assert_eq!(dev.tensor([0.0, 1000.0]).log_softmax_over(At::<0>).array(), [-1000.0, 0.0]);")]
        fn log_softmax_over | try_log_softmax_over[A: PickAxes, Places](&self, axes: A) -> Self where [S: HasAxes<A::Key, Places>, E: Float] {
            over("log_softmax", &self.value, &picked::<S, A, Places>(&axes, self.value.rank()), true)
        }
    }
}
