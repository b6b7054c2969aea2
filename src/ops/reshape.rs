//! The same elements in row-major order under other sizes. A view wherever strides can express that.
use super::{Backward, Call, Op, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::layout::Layout;
use crate::shape::{Axis, ConstShape, DynShape, NewAxis, One, SameDim, Shape, proofs};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

#[derive(Debug)]
pub(super) struct Reshape {
    pub(super) to: Dims,
}

impl Op for Reshape {
    fn name(&self) -> &'static str {
        "reshape"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        let (from, to) = (x.array.len(), dims::count(call.name, &self.to)?);
        if from != to {
            let rule = format!("one has {from} elements and the other {to}");
            return Err(Error::incompatible(call.name, x.dims(), &self.to, rule));
        }
        Ok([x.spec().with_dims(self.to)])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = &call.operand(0).array;
        Ok(Some([match x.layout().reshaped(&self.to) {
            Some(layout) => x.view(layout),
            None => x.copied_as(call.name, x.kind())?.view(Layout::dense(&self.to)),
        }]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, gradient.reshape(pass.name, &pass.gradient_spec(0).dims)?)
    }
}

fn squeeze(x: &Value, axis: isize) -> Result<Value> {
    let axis = dims::axis("squeeze", x.dims(), axis)?;
    if x.dims()[axis] != 1 {
        return Err(Error::invalid_shape("squeeze", x.dims(), format!("axis {axis} must have size 1")));
    }
    x.without("squeeze", AxisSet::one(axis))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The same elements in shape `R`. Where both sizes are constant, a wrong count fails the build.
        #[doc = example!("assert_eq!(dev.tensor([1, 2, 3, 4]).reshape::<Rank2<2, 2>>().array(), [[1, 2], [3, 4]]);")]
        fn reshape | try_reshape[R: ConstShape](&self) -> Tensor<R, E, D, T> {
            const { assert!(proofs::may_equal(S::LEN, R::LEN), "reshape cannot change the number of elements") };
            self.value.reshape("reshape", &R::VALUE.to_dyn())
        }

        /// The same elements in `shape`.
        #[doc = example!("assert_eq!(dev.tensor([1, 2, 3, 4]).reshape_to((2, Const::<2>)).dims(), [2, 2]);")]
        fn reshape_to | try_reshape_to[R: Shape](&self, shape: R) -> Tensor<R, E, D, T> {
            self.value.reshape("reshape", &shape.to_dyn())
        }

        /// The same elements along one axis.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).flatten().dims(), [4]);")]
        fn flatten | try_flatten(&self) -> Tensor<(usize,), E, D, T> {
            self.value.reshape("flatten", &[self.len()])
        }

        /// Removes axis `A`, which must have size 1.
        #[doc = example!("assert_eq!(dev.tensor([[1], [2]]).squeeze::<1>().array(), [1, 2]);")]
        fn squeeze | try_squeeze[const A: isize](&self) -> Tensor<S::Removed, E, D, T> where [S: Axis<A, Dim: SameDim<One>>] {
            squeeze(&self.value, A)
        }

        /// Removes an axis of size 1 chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[1], [2]]).squeeze_along(-1).dims(), [2]);")]
        fn squeeze_along | try_squeeze_along(&self, axis: isize) -> Tensor<DynShape, E, D, T> {
            squeeze(&self.value, axis)
        }

        /// Adds an axis of size 1, which is axis `A` of the result.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).unsqueeze::<1>().array(), [[1], [2]]);")]
        fn unsqueeze | try_unsqueeze[const A: isize](&self) -> Tensor<S::With<One>, E, D, T> where [S: NewAxis<A>] {
            self.value.unsqueeze("unsqueeze", A)
        }

        /// Adds an axis of size 1 at a place chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).unsqueeze_along(0).dims(), [1, 2]);")]
        fn unsqueeze_along | try_unsqueeze_along(&self, axis: isize) -> Tensor<DynShape, E, D, T> {
            self.value.unsqueeze("unsqueeze", axis)
        }
    }
}
