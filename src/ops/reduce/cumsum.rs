//! Running sums.
use crate::autodiff::{Backward, Batch, Call, Form, Op, Spec, Value, apply};
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::shape::dims::{self, AxisSet};
use crate::shape::{Axis, AxisOf, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

#[derive(Debug, PartialEq)]
struct CumSum {
    axis: usize,
}

impl Op for CumSum {
    fn name(&self) -> &'static str {
        "cumsum"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        Ok([x.spec().with_kind(x.kind().sum())])
    }

    fn kernel(&self, call: &mut Call, [sums]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.array(0).cumsum(call.name, self.axis, sums.kind)?.dense_as(call.name, sums.kind)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let axes = AxisSet::one(self.axis);
        pass.give(0, apply(Self { axis: self.axis }, [&gradient.flipped(axes)])?.flipped(axes))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { axis: self.axis + 1 })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

pub(super) fn cumsum(x: &Value, axis: isize) -> Result<Value> {
    apply(CumSum { axis: dims::axis("cumsum", x.dims(), axis)? }, [x])
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Running sums along axis `A`. Integers and `bool` sum in `i64`, which wraps.
        #[doc = example!("assert_eq!(dev.tensor([1.0, 2.0, 3.0]).cumsum::<0>().array(), [1.0, 3.0, 6.0]);")]
        fn cumsum | try_cumsum[const A: isize](&self) -> Tensor<S, E::Sum, D, T> where [S: Axis<A>] {
            cumsum(&self.value, A)
        }

        /// [`cumsum`](Self::cumsum) along any [axis](AxisOf).
        #[doc = example!("assert_eq!(dev.tensor([1.0, 2.0]).cumsum_over(At::<0>).array(), [1.0, 3.0]);")]
        fn cumsum_over | try_cumsum_over[P: AxisOf<S, A>, const A: isize](&self, axis: P) -> Tensor<S, E::Sum, D, T> {
            cumsum(&self.value, axis.position())
        }
    }
}
