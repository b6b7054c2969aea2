//! What the closure of `grad` and `value_and_grad` returns.
use crate::autodiff::Value;
use crate::tensor::Tensor;

/// A loss on the device `D` and the tape `T`, alone or as `(loss, extra)`. The extra value may have any type, and is
/// handed back as it is: `grad` then gives `(gradients, extra)`, and `value_and_grad` gives `((loss, extra), gradients)`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a loss that was computed from the closure's inputs, or a pair `(loss, extra)`",
    note = "to return several further values, put them in a tuple: `(loss, (a, b))`"
)]
pub trait Loss<D, T> {
    /// The shape of the loss.
    type Shape;
    /// Its element type.
    type Elem;
    /// `X` for a loss alone, and `(X, Extra)` for a pair.
    type With<X>;
    #[doc(hidden)]
    type Extra;

    #[doc(hidden)]
    fn split(self) -> (Value, Self::Extra);
    #[doc(hidden)]
    fn join<X>(first: X, extra: Self::Extra) -> Self::With<X>;
}

impl<S, E, D, T> Loss<D, T> for Tensor<S, E, D, T> {
    type Shape = S;
    type Elem = E;
    type With<X> = X;
    type Extra = ();

    fn split(self) -> (Value, ()) {
        (self.value, ())
    }

    fn join<X>(first: X, (): ()) -> X {
        first
    }
}

impl<S, E, D, T, Extra> Loss<D, T> for (Tensor<S, E, D, T>, Extra) {
    type Shape = S;
    type Elem = E;
    type With<X> = (X, Extra);
    type Extra = Extra;

    fn split(self) -> (Value, Extra) {
        (self.0.value, self.1)
    }

    fn join<X>(first: X, extra: Extra) -> (X, Extra) {
        (first, extra)
    }
}
