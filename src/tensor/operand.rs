//! What can stand on the other side of an op.
use super::Tensor;
use crate::autodiff::{Arg, Value};
use crate::dtype::{Number, Scalar, Weak};
use crate::sealed::{Dense, Sealed};
use crate::shape::{AxisNames, NamedDims, Rank0, Shape};
use crate::tape::{NoTape, Tape};

/// The other side of an elementwise op on device `D`: a tensor, a borrowed tensor, a scalar or a `bool`.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither a number nor a tensor on `{D}`")]
pub trait Operand<D>: Dense {
    /// Its shape; that of a scalar is `()`.
    type Shape: Shape;
    /// Its element type; that of a scalar is [`Weak`].
    type Elem;
    /// Its tape.
    type Tape: Tape;
    #[doc(hidden)]
    fn arg(&mut self) -> Arg<'_>;
    #[doc(hidden)]
    #[inline]
    fn named_dims(&self) -> NamedDims<'_> {
        NamedDims::unnamed(&[])
    }
}

/// An [`Operand`] that is a tensor, owned or borrowed.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tensor on `{D}`")]
pub trait TensorRef<D>: Operand<D> {
    #[doc(hidden)]
    fn value(&self) -> &Value;
}

#[diagnostic::do_not_recommend]
impl<X: Scalar> Dense for X {}

#[diagnostic::do_not_recommend]
impl<X: Scalar, D> Operand<D> for X {
    type Shape = Rank0;
    type Elem = Weak<X>;
    type Tape = NoTape;
    #[inline]
    fn arg(&mut self) -> Arg<'_> {
        Arg::Number(self.number())
    }
}

impl Dense for bool {}

#[diagnostic::do_not_recommend]
impl<D> Operand<D> for bool {
    type Shape = Rank0;
    type Elem = bool;
    type Tape = NoTape;
    fn arg(&mut self) -> Arg<'_> {
        Arg::Number(Number::Int((*self).into()))
    }
}

impl<S: AxisNames, E, D, T> Tensor<S, E, D, T> {
    /// What [`check_names`](crate::shape::check_names) needs to know of this operand.
    #[inline]
    pub(crate) fn named_dims(&self) -> NamedDims<'_> {
        NamedDims::of::<S>(self.value.dims())
    }
}

macro_rules! tensors {
    ($($tensor:ty, $this:ident => $arg:expr;)*) => {$(
        impl<S, E, D, T> Sealed for $tensor {}
        impl<S, E, D, T> Dense for $tensor {}

        impl<S: Shape, E, D, T: Tape> Operand<D> for $tensor {
            type Shape = S;
            type Elem = E;
            type Tape = T;
            #[inline]
            fn arg(&mut self) -> Arg<'_> {
                let $this = self;
                $arg
            }
            #[inline]
            fn named_dims(&self) -> NamedDims<'_> {
                Tensor::named_dims(self)
            }
        }

        impl<S: Shape, E, D, T: Tape> TensorRef<D> for $tensor {
            fn value(&self) -> &Value {
                &self.value
            }
        }
    )*};
}
tensors! {
    Tensor<S, E, D, T>, owned => Arg::Spare(&mut owned.value);
    &Tensor<S, E, D, T>, borrowed => Arg::Shared(&borrowed.value);
}
