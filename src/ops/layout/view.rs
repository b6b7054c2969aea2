//! Views that reorder or repeat axes. They copy nothing.
use crate::autodiff::{Backward, Batch, Call, Form, Op, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::layout::Layout;
use crate::shape::{
    At, Axis, Broadcast, Dim, DynShape, HasAxes, Matrices, NamedDims, Permutation, PickAxes, Shape, Stacked,
    check_names, picked,
};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// Axis `i` of the result is axis `order[i]`.
#[derive(Debug)]
pub(crate) struct Permute {
    pub(crate) order: Dims,
}

impl Op for Permute {
    fn name(&self) -> &'static str {
        "permute"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        Ok([x.spec().with_dims(self.order.iter().map(|&axis| x.dims()[axis]).collect())])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = call.array(0);
        Ok(Some([x.view(x.layout().permuted(&self.order))]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let back = |x: &Value| x.permuted(&self.order.inverse());
        pass.give_within(0, back(&gradient), pass.mask.as_ref().map(back))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { order: [0].into_iter().chain(self.order.iter().map(|axis| axis + 1)).collect() })
    }

    fn form(&self, _: &Call) -> Form {
        Form::View
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(operand.permuted(&self.order))
    }
}

#[derive(Debug)]
pub(crate) struct Flip {
    pub(crate) axes: AxisSet,
}

impl Op for Flip {
    fn name(&self) -> &'static str {
        "flip"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = call.array(0);
        Ok(Some([x.view(x.layout().flipped(self.axes))]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, gradient.flipped(self.axes))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { axes: batch.axes(self.axes) })
    }

    fn form(&self, _: &Call) -> Form {
        Form::View
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        Some(operand.flipped(self.axes))
    }
}

fn permute(x: &Value, order: &[isize]) -> Result<Value> {
    let (op, shape) = ("permute", x.dims());
    AxisSet::of(op, shape, Some(order))?;
    if order.len() != x.rank() {
        return Err(Error::InvalidAxes { op, axes: order.into(), shape: shape.to_vec(), rule: "name every axis once" });
    }
    Ok(x.permuted(&order.iter().map(|&axis| dims::axis(op, shape, axis)).collect::<Result<_>>()?))
}

fn transpose(x: &Value, a: isize, b: isize) -> Result<Value> {
    Ok(x.swapped(dims::axis("transpose", x.dims(), a)?, dims::axis("transpose", x.dims(), b)?))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        views:
        /// Swaps the last two axes.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2, 3]]).t().array(), [[1], [2], [3]]);")]
        fn t | try_t(&self) -> Tensor<Stacked<S::Batch, S::Cols, S::Rows>, E, D, T> where [S: Matrices] {
            self.value.require_matrices("t").map(Value::t)
        }

        /// Swaps two axes chosen at run time.
        #[doc = example!("assert_eq!(dev.zeros::<Rank3<2, 3, 4>, f32>().transpose(0, -1).dims(), [4, 3, 2]);")]
        fn transpose | try_transpose(&self, a: isize, b: isize) -> Tensor<S::Loose, E, D, T> {
            transpose(&self.value, a, b)
        }

        /// Reorders the axes at run time: axis `i` of the result is axis `order[i]`.
        #[doc = example!("assert_eq!(dev.zeros::<Rank3<2, 3, 4>, f32>().permute_axes(&[2, 0, 1]).dims(), [4, 2, 3]);")]
        fn permute_axes | try_permute_axes(&self, order: &[isize]) -> Tensor<DynShape, E, D, T> {
            permute(&self.value, order)
        }

        /// Reverses axis `A`.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).flip::<1>().array(), [[2, 1], [4, 3]]);")]
        fn flip | try_flip[const A: isize](&self) -> Self where [S: Axis<A>] {
            AxisSet::of("flip", self.dims(), Some(&[A])).map(|axes| self.value.flipped(axes))
        }

        /// Reverses [axes](PickAxes) picked by name or position.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).flip_over(..).array(), [[4, 3], [2, 1]]);")]
        fn flip_over | try_flip_over[A: PickAxes, Places](&self, axes: A) -> Self where [S: HasAxes<A::Key, Places>] {
            AxisSet::of("flip", self.dims(), Some(&picked::<S, A, Places>(&axes, self.value.rank()))).map(|axes| self.value.flipped(axes))
        }

        /// Repeats the tensor along new leading axes and along axes of size 1.
        #[doc = example!("assert_eq!(dev.tensor([7, 8]).broadcast_to((2, Const::<2>)).to_vec(), [7, 8, 7, 8]);")]
        fn broadcast_to | try_broadcast_to[R: Shape + Broadcast<S, Output = R>](&self, shape: R) -> Tensor<R, E, D, T> {
            let (op, sizes) = ("broadcast_to", shape.to_dyn().0);
            check_names(op, &[self.named_dims(), NamedDims::of::<R>(&sizes)]).and_then(|()| self.value.broadcast_to(op, &sizes))
        }
    }
}

macro_rules! permute {
    ($($shape:ty: $($x:ident $a:ident)*, $example:literal;)*) => {$(
        impl<$($x: Dim,)* E, D, T> Tensor<$shape, E, D, T> {
            /// Reorders the axes: axis `i` of the result is the `i`th one named.
            #[doc = example!($example)]
            #[must_use]
            pub fn permute<$(const $a: isize),*>(&self) -> Tensor<($(<$shape as Axis<$a>>::Dim,)*), E, D, T>
            where
                $($shape: Axis<$a>,)*
                ($(At<$a>,)*): Permutation,
            {
                self.viewed(or_panic(permute(&self.value, &[$($a),*])))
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
