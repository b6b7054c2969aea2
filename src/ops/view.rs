//! Views that reorder or repeat axes. They copy nothing.
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::{Axis, Broadcast, Dim, DynShape, Matrices, Shape, Stacked, proofs};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

impl Value {
    /// Axis `i` of the result is axis `order[i]`.
    pub(crate) fn permuted(&self, order: &Dims) -> Self {
        if order.is_sorted() {
            return self.clone();
        }
        let mut inverse = *order;
        order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        self.moved(
            self.array.view(self.array.layout().permuted(order)),
            move |gradient| Ok(gradient.permuted(&inverse)),
        )
    }

    pub(crate) fn swapped(&self, a: usize, b: usize) -> Self {
        let mut order: Dims = (0..self.rank()).collect();
        order.swap(a, b);
        self.permuted(&order)
    }

    /// Swaps the last two axes, which there are.
    pub(crate) fn t(&self) -> Self {
        self.swapped(self.rank() - 2, self.rank() - 1)
    }

    pub(crate) fn require_matrices(&self, op: &'static str) -> Result<&Self> {
        if self.rank() >= 2 {
            Ok(self)
        } else {
            Err(Error::invalid_shape(op, self.dims(), "it needs two or more axes"))
        }
    }

    fn permute(&self, order: &[isize]) -> Result<Self> {
        let (op, shape) = ("permute", self.dims());
        AxisSet::of(op, shape, Some(order))?;
        if order.len() != self.rank() {
            return Err(Error::InvalidAxes {
                op,
                axes: order.into(),
                shape: shape.to_vec(),
                rule: "name every axis once",
            });
        }
        Ok(self.permuted(&order.iter().map(|&axis| dims::axis(op, shape, axis)).collect::<Result<_>>()?))
    }

    fn transpose(&self, a: isize, b: isize) -> Result<Self> {
        Ok(self.swapped(dims::axis("transpose", self.dims(), a)?, dims::axis("transpose", self.dims(), b)?))
    }

    pub(crate) fn flipped(&self, axes: AxisSet) -> Self {
        self.moved(self.array.view(self.array.layout().flipped(axes)), move |gradient| Ok(gradient.flipped(axes)))
    }

    pub(crate) fn broadcast_to(&self, op: &'static str, dims: &Dims) -> Result<Self> {
        if !self.array.layout().stretches_to(dims) {
            return Err(Error::incompatible(op, self.dims(), dims, "only sizes of 1 and new leading axes can stretch"));
        }
        dims::count(op, dims)?;
        Ok(self.stretched(op, dims))
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Swaps the last two axes.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2, 3]]).t().array(), [[1], [2], [3]]);")]
        fn t | try_t(&self) -> Tensor<Stacked<S::Batch, S::Cols, S::Rows>, E, D, T> where [S: Matrices] {
            self.value.require_matrices("t").map(Value::t)
        }

        /// Swaps two axes chosen at run time.
        #[doc = example!("assert_eq!(dev.zeros::<Rank3<2, 3, 4>, f32>().transpose(0, -1).dims(), [4, 3, 2]);")]
        fn transpose | try_transpose(&self, a: isize, b: isize) -> Tensor<S::Loose, E, D, T> {
            self.value.transpose(a, b)
        }

        /// Reorders the axes at run time: axis `i` of the result is axis `order[i]`.
        #[doc = example!("assert_eq!(dev.zeros::<Rank3<2, 3, 4>, f32>().permute_axes(&[2, 0, 1]).dims(), [4, 2, 3]);")]
        fn permute_axes | try_permute_axes(&self, order: &[isize]) -> Tensor<DynShape, E, D, T> {
            self.value.permute(order)
        }

        /// Reverses axis `A`.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).flip::<1>().array(), [[2, 1], [4, 3]]);")]
        fn flip | try_flip[const A: isize](&self) -> Self where [S: Axis<A>] {
            AxisSet::of("flip", self.dims(), Some(&[A])).map(|axes| self.value.flipped(axes))
        }

        /// Reverses axes chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).flip_axes(&[0, 1]).array(), [[4, 3], [2, 1]]);")]
        fn flip_axes | try_flip_axes(&self, axes: &[isize]) -> Self {
            AxisSet::of("flip", self.dims(), Some(axes)).map(|axes| self.value.flipped(axes))
        }

        /// Repeats the tensor along new leading axes and along axes of size 1.
        #[doc = example!("assert_eq!(dev.tensor([7, 8]).broadcast_to((2, Const::<2>)).to_vec(), [7, 8, 7, 8]);")]
        fn broadcast_to | try_broadcast_to[R: Shape + Broadcast<S, Output = R>](&self, shape: R) -> Tensor<R, E, D, T> {
            self.value.broadcast_to("broadcast_to", &shape.to_dyn().0)
        }
    }
}

macro_rules! permute {
    ($($shape:ty: $($x:ident $a:ident)*, $example:literal;)*) => {$(
        impl<$($x: Dim,)* E, D, T> Tensor<$shape, E, D, T> {
            /// Reorders the axes: axis `i` of the result is the `i`th one named. A repeated axis fails the build.
            #[doc = example!($example)]
            #[must_use]
            pub fn permute<$(const $a: isize),*>(&self) -> Tensor<($(<$shape as Axis<$a>>::Dim,)*), E, D, T>
            where
                $($shape: Axis<$a>),*
            {
                const { assert!(proofs::distinct_axes(&[$($a),*]), "permute must name every axis once") };
                Tensor::new(or_panic(self.value.permute(&[$($a),*])))
            }
        }
    )*};
}
permute! {
    (I, J): I A0 J A1,
        "assert_eq!(dev.zeros::<Rank2<2, 3>, f32>().permute::<1, 0>().dims(), [3, 2]);";
    (I, J, K): I A0 J A1 K A2,
        "assert_eq!(dev.zeros::<Rank3<2, 3, 4>, f32>().permute::<2, 0, 1>().dims(), [4, 2, 3]);";
    (I, J, K, L): I A0 J A1 K A2 L A3,
        "assert_eq!(dev.zeros::<Rank4<2, 3, 4, 5>, f32>().permute::<0, 2, 3, 1>().dims(), [2, 4, 5, 3]);";
    (I, J, K, L, M): I A0 J A1 K A2 L A3 M A4,
        "assert_eq!(dev.zeros::<Rank5<1, 2, 3, 4, 5>, f32>().permute::<4, 3, 2, 1, 0>().dims(), [5, 4, 3, 2, 1]);";
    (I, J, K, L, M, N): I A0 J A1 K A2 L A3 M A4 N A5,
        "assert_eq!(dev.zeros::<Rank6<1, 2, 3, 4, 5, 6>, f32>().permute::<5, 0, 1, 2, 3, 4>().dims(), [6, 1, 2, 3, 4, 5]);";
}
