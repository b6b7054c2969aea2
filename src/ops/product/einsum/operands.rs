//! The ways to pass tensors to the run-time `einsum`.
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::{Dtype, Promote, Promoted};
use crate::shape::{NamedDims, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Origin, Tensor};

/// The operands of [`einsum`](super::einsum()), on one device: a tensor, or a reference, slice, array, `Vec` or tuple
/// of operands. In a tuple, shapes may differ, element types promote and tapes merge.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of tensors on one device",
    label = "give a tensor, a tuple of up to eight, or a slice"
)]
pub trait Operands: Collect {
    /// The element type of the result.
    type Elem: Dtype;
    /// The device of all the tensors.
    type Device: Device;
    /// The tape of the result.
    type Tape: Tape;
}

/// One operand, without its types but with the names of its axes.
pub struct Input<'a> {
    pub(super) value: &'a Value,
    pub(super) dims: NamedDims<'a>,
    pub(super) origin: &'a Origin,
}

impl<'a> Input<'a> {
    /// Erases the types of `tensor`.
    pub fn of<S: Shape, E, D, T>(tensor: &'a Tensor<S, E, D, T>) -> Self {
        Self { value: &tensor.value, dims: tensor.named_dims(), origin: &tensor.origin }
    }
}

/// It cannot be named outside this crate, which seals [`Operands`].
pub trait Collect {
    fn collect_into<'a>(&'a self, values: &mut Vec<Input<'a>>);
}

impl<S: Shape, E, D, T> Collect for Tensor<S, E, D, T> {
    fn collect_into<'a>(&'a self, values: &mut Vec<Input<'a>>) {
        values.push(Input::of(self));
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Operands for Tensor<S, E, D, T> {
    type Elem = E;
    type Device = D;
    type Tape = T;
}

/// Containers of operands of the one type `X`.
macro_rules! containers {
    ($(impl[$($generics:tt)*] for $container:ty, items |$this:ident| $items:expr;)*) => {$(
        impl<$($generics)*> Collect for $container where X: Collect {
            fn collect_into<'a>(&'a self, values: &mut Vec<Input<'a>>) {
                let $this = self;
                $items.into_iter().for_each(|item| X::collect_into(item, values));
            }
        }

        impl<$($generics)*> Operands for $container where X: Operands {
            type Elem = X::Elem;
            type Device = X::Device;
            type Tape = X::Tape;
        }
    )*};
}
containers! {
    impl[X: ?Sized] for &X, items |reference| [*reference];
    impl[X] for (X,), items |tuple| [&tuple.0];
    impl[X] for [X], items |slice| slice;
    impl[X] for Vec<X>, items |vector| vector;
    impl[X, const N: usize] for [X; N], items |array| array;
}

/// A tuple has the types of its first item combined with those of the tuple of the rest.
macro_rules! tuples {
    ($Last:ident $last:ident) => {};
    ($First:ident $first:ident $($Rest:ident $rest:ident)+) => {
        impl<$First: Collect, $($Rest: Collect),+> Collect for ($First, $($Rest),+) {
            fn collect_into<'a>(&'a self, values: &mut Vec<Input<'a>>) {
                let ($first, $($rest),+) = self;
                $first.collect_into(values);
                $($rest.collect_into(values);)+
            }
        }

        impl<$First: Operands, $($Rest: Collect),+> Operands for ($First, $($Rest),+)
        where
            ($($Rest,)+): Operands<Device = $First::Device>,
            $First::Elem: Promote<<($($Rest,)+) as Operands>::Elem>,
            $First::Tape: Merge<<($($Rest,)+) as Operands>::Tape>,
        {
            type Elem = Promoted<$First::Elem, <($($Rest,)+) as Operands>::Elem>;
            type Device = $First::Device;
            type Tape = Merged<$First::Tape, <($($Rest,)+) as Operands>::Tape>;
        }

        tuples!($($Rest $rest)+);
    };
}
tuples!(A a B b C c D d E e F f G g H h);
