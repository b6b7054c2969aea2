//! The typed tensor: creation, reading, printing, comparison and gradients.
mod compare;
mod create;
mod display;
mod gradients;
mod model_gradients;
mod nested;
mod operand;
mod origin;
pub(crate) mod random;
mod tensors;
mod twins;

pub use crate::autodiff::Graph;
pub use create::Create;
pub use gradients::TensorGradients;
pub(crate) use model_gradients::{ByParameter, ParamKey, Status};
pub use model_gradients::{Gradients, OfModel};
pub use nested::Nested;
pub use operand::{Operand, TensorRef};
pub(crate) use origin::Origin;
pub use shapewise_derive::Tensors;
pub use tensors::Tensors;
#[doc(hidden)]
pub use tensors::{Flat, Lent, Reader};
pub(crate) use tensors::{Mark, Values};
pub(crate) use twins::{Typed, example, twins};

use crate::autodiff::{Because, Value};
use crate::device::{Cpu, Device};
use crate::dtype::{Dtype, Float};
use crate::error::{Result, or_panic};
use crate::shape::{ConstShape, DynShape, MaybeScalar, Shape};
use crate::tape::{NoTape, Tape, Traced};
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};

/// An array of shape `S` and elements `E`, on device `D`, with tape `T`.
///
/// A tensor is a value. Clones and views share storage, and no write ever shows through them, so a write to a view is
/// an [error](crate::Error::WriteToView). Each method that can fail has a `try_` twin that returns the error and never
/// panics; the plain form panics with the same message.
pub struct Tensor<S, E = f32, D = Cpu, T = NoTape> {
    pub(crate) value: Value,
    pub(crate) origin: Origin,
    types: PhantomData<(S, E, D, T)>,
}

impl<S, E, D, T> Clone for Tensor<S, E, D, T> {
    fn clone(&self) -> Self {
        Self::new(self.value.clone())
    }
}

// A failed op leaves its operands as they were.
impl<S, E, D, T> UnwindSafe for Tensor<S, E, D, T> {}
impl<S, E, D, T> RefUnwindSafe for Tensor<S, E, D, T> {}

impl<S, E, D, T> Tensor<S, E, D, T> {
    /// Wraps `value`. The caller must make sure that it has these types, which are not checked.
    #[inline]
    pub(crate) fn new(value: Value) -> Self {
        Self { value, origin: Origin::default(), types: PhantomData }
    }
}

impl<S, E, D, T> Typed for Tensor<S, E, D, T> {
    type Erased = Value;
    #[inline]
    fn typed(value: Value) -> Self {
        Self::new(value)
    }
}

// Bounds go on the methods, and `array` returns `A`, not `S::Array<E>`, so that errors show the bounds' own messages.
impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    /// The device that holds the elements.
    pub fn device(&self) -> &D {
        D::of(self.value.backend())
    }

    /// The shape, as a value of its type.
    pub fn shape(&self) -> S {
        S::from_sizes(self.dims()).expect("a tensor has the sizes of its type")
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.value.dims()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.value.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.value.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.value.is_empty()
    }

    /// The elements as nested arrays.
    #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).t().array(), [[1, 3], [2, 4]]);")]
    #[track_caller]
    pub fn array<A>(&self) -> A
    where
        S: ConstShape<Array<E> = A>,
    {
        or_panic(self.try_array())
    }

    /// [`array`](Self::array), with an error in place of the panic.
    pub fn try_array<A>(&self) -> Result<A>
    where
        S: ConstShape<Array<E> = A>,
    {
        let mut elements = self.value.array(Because::ReadOut).to_vec::<E>("array")?.into_iter();
        Ok(S::array(|| elements.next().expect("a tensor has the sizes of its type")))
    }

    /// The elements in row-major order.
    #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).to_vec(), [1, 2, 3, 4]);")]
    #[track_caller]
    pub fn to_vec(&self) -> Vec<E> {
        or_panic(self.try_to_vec())
    }

    /// [`to_vec`](Self::to_vec), with an error in place of the panic.
    pub fn try_to_vec(&self) -> Result<Vec<E>> {
        self.value.array(Because::ReadOut).to_vec("to_vec")
    }

    /// The only element.
    #[doc = example!("assert_eq!(dev.tensor([1.5, 2.0]).sum().item(), 3.5);")]
    #[track_caller]
    pub fn item(&self) -> E
    where
        S: MaybeScalar,
    {
        or_panic(self.try_item())
    }

    /// [`item`](Self::item), with an error in place of the panic.
    pub fn try_item(&self) -> Result<E>
    where
        S: MaybeScalar,
    {
        self.value.require_scalar("item")?;
        Ok(self.value.array(Because::ReadOut).to_vec("item")?[0])
    }

    /// The same tensor with a [`DynShape`].
    #[doc = example!("assert_eq!(dev.tensor([[1, 2]]).to_dyn().shape(), DynShape::new(&[1, 2]));")]
    pub fn to_dyn(&self) -> Tensor<DynShape, E, D, T> {
        self.viewed(self.value.clone())
    }

    /// A new leaf with these values and no history. Only leaves have gradients under [`backward`](Self::backward).
    ///
    /// Inside the closure of a `grad`, on a value which that `grad` differentiates, it would cut the gradient short. So
    /// a `grad` that reaches such a leaf fails. Write `with_tape::<Traced>()` to keep the gradient, or
    /// `detach().traced()` to cut it.
    #[doc = example!(
        "let x = dev.tensor(3.0).traced();"
        "assert_eq!((&x * &x).backward().get(&x).item(), 6.0);"
    )]
    pub fn traced(&self) -> Tensor<S, E, D, Traced>
    where
        E: Float,
    {
        Tensor::new(self.value.leaf())
    }

    /// These values as a constant.
    #[doc = example!(
        "let x = dev.tensor(3.0).traced();"
        "assert_eq!((&x * x.detach()).backward().get(&x).item(), 3.0);"
    )]
    pub fn detach(&self) -> Tensor<S, E, D> {
        self.viewed(self.value.detached(Because::UserAsked))
    }

    /// The ops that made this tensor from its leaves, to print or to draw.
    #[doc = example!(
        "let x = dev.tensor([1.0f32, 2.0]).traced();"
        "let graph = (x.exp() * 2.0).flip::<0>().graph();"
        "let text = \"\\"
        "%0: f32[2] = leaf"
        "%1: f32[2] = exp(%0)"
        "%2: f32[2] = mul(%1, 2.0)"
        "%3: f32[2] = flip(%2) { axes: [0] }\";"
        "assert_eq!(graph.to_string(), text);"
        "assert!(graph.to_dot().starts_with(\"digraph\"));"
    )]
    pub fn graph(&self) -> Graph {
        Graph::of(&self.value)
    }

    twins! {
        /// Zeros of this shape and element type.
        #[doc = example!("assert_eq!(dev.tensor([3, 4]).zeros_like().array(), [0, 0]);")]
        fn zeros_like | try_zeros_like(&self) -> Tensor<S, E, D> {
            self.value.full_like("zeros_like", 0)
        }

        /// Ones of this shape and element type.
        #[doc = example!("assert_eq!(dev.tensor([3, 4]).ones_like().array(), [1, 1]);")]
        fn ones_like | try_ones_like(&self) -> Tensor<S, E, D> {
            self.value.full_like("ones_like", 1)
        }
    }

    twins! {
        /// Draws this shape and element type from the standard normal distribution, on this tensor's device.
        #[doc = example!("assert_eq!(dev.zeros::<Rank2<2, 3>, f64>().normal_like().dims(), [2, 3]);")]
        fn normal_like | try_normal_like(&self) -> Tensor<S, E, D> where [E: Float] {
            create::normal(self.value.backend(), self.value.dims(), E::KIND).map(Value::from)
        }
    }

    twins! {
        views:
        /// The same sizes under another shape type, checked at run time.
        #[doc = example!(
            "let x = dev.ones_of::<_, f32>((2, 3));"
            "assert_eq!(x.with_shape::<(usize, Const<3>)>().shape(), (2, Const));"
            "assert!(x.try_with_shape::<Rank2<3, 2>>().is_err());"
        )]
        fn with_shape | try_with_shape[R: Shape](&self) -> Tensor<R, E, D, T> {
            self.value.clone().having_sizes("with_shape", R::SIZES)
        }
    }
}

impl<S: Shape, E: Dtype, D: Device> Tensor<S, E, D> {
    /// A constant with the type of a tensor on tape `T`. It is not a leaf and has no gradient.
    #[doc = example!(
        "let w = dev.tensor(2.0).traced();"
        "let mut product = dev.tensor(1.0).with_tape::<Traced>();"
        "(0..3).for_each(|_| product *= &w);"
        "assert_eq!(product.backward().get(&w).item(), 12.0);"
    )]
    pub fn with_tape<T: Tape>(&self) -> Tensor<S, E, D, T>
    where
        E: Float,
    {
        self.viewed(self.value.clone())
    }
}
