//! The same elements in row-major order under other sizes. A view wherever strides can express that.
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::layout::Layout;
use crate::shape::{Axis, ConstShape, DynShape, NewAxis, One, SameDim, Shape, proofs};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

impl Value {
    pub(crate) fn reshape(&self, op: &'static str, sizes: &[usize]) -> Result<Self> {
        let (own, dims) = (*self.dims(), dims::checked(op, sizes)?);
        if dims == own {
            return Ok(self.clone());
        }
        let (from, to) = (self.array.len(), dims::count(op, &dims)?);
        if from != to {
            return Err(Error::incompatible(op, &own, &dims, format!("one has {from} elements and the other {to}")));
        }
        let array = match self.array.layout().reshaped(&dims) {
            Some(layout) => self.array.view(layout),
            None => self.array.copied_as(op, self.kind())?.view(Layout::dense(&dims)),
        };
        Ok(self.moved(array, move |gradient| gradient.reshape(op, &own)))
    }

    /// Drops `axes`, each of size 1.
    pub(crate) fn without(&self, op: &'static str, axes: AxisSet) -> Result<Self> {
        self.reshape(op, &self.dims().without(axes))
    }

    fn squeeze(&self, axis: isize) -> Result<Self> {
        let axis = dims::axis("squeeze", self.dims(), axis)?;
        if self.dims()[axis] != 1 {
            return Err(Error::invalid_shape("squeeze", self.dims(), format!("axis {axis} must have size 1")));
        }
        self.without("squeeze", AxisSet::one(axis))
    }

    pub(crate) fn unsqueeze(&self, op: &'static str, axis: isize) -> Result<Self> {
        self.reshape(op, &Dims::inserted(*self.dims(), dims::new_axis(op, self.dims(), axis)?, 1))
    }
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
            self.value.squeeze(A)
        }

        /// Removes an axis of size 1 chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[1], [2]]).squeeze_along(-1).dims(), [2]);")]
        fn squeeze_along | try_squeeze_along(&self, axis: isize) -> Tensor<DynShape, E, D, T> {
            self.value.squeeze(axis)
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
