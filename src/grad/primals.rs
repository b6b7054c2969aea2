//! The inputs of a function that is to be differentiated.
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::Float;
use crate::shape::{Joined, Shape};
use crate::tape::Tape;
use crate::tensor::Tensor;

/// Float tensors on one device and one tape: a borrowed tensor, a tuple of up to six, or a slice of any number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a borrowed float tensor, or a tuple or slice of them",
    note = "all must be on one device and one tape; `with_tape` lifts a constant"
)]
pub trait Primals: sealed::Sealed {
    /// Their device.
    type Device: Device;
    /// Their tape.
    type Tape: Tape;
    /// Owned tensors of the same shapes and element types, on tape `G`: a tensor, a tuple or a `Vec`.
    type On<G: Tape>: 'static;
    /// For each, a tensor of `F` with the axes of `Rows` and then its own.
    type Jacobians<Rows: Shape, F>;
    /// For each, the [`Jacobians`](Self::Jacobians) whose rows have its shape.
    type Hessians<F>;

    #[doc(hidden)]
    fn values(&self) -> Vec<Value>;
    #[doc(hidden)]
    fn typed<G: Tape>(values: Vec<Value>) -> Self::On<G>;
    #[doc(hidden)]
    fn erased<G: Tape>(tensors: Self::On<G>) -> Vec<Value>;
    #[doc(hidden)]
    fn jacobians<Rows: Shape, F>(blocks: Vec<Value>) -> Self::Jacobians<Rows, F>;
    #[doc(hidden)]
    fn hessians<F>(rows: Vec<Vec<Value>>) -> Self::Hessians<F>;
}

mod sealed {
    pub trait Sealed {}
}

fn exactly<X, const N: usize>(items: Vec<X>) -> [X; N] {
    items.try_into().unwrap_or_else(|_| unreachable!("there is one item per input"))
}

impl<S, E, D, T> sealed::Sealed for &[Tensor<S, E, D, T>] {}

impl<S: Shape, E: Float, D: Device, T: Tape> Primals for &[Tensor<S, E, D, T>] {
    type Device = D;
    type Tape = T;
    type On<G: Tape> = Vec<Tensor<S, E, D, G>>;
    type Jacobians<Rows: Shape, F> = Vec<Tensor<Joined<Rows, S>, F, D, T>>;
    type Hessians<F> = Vec<Self::Jacobians<S, F>>;
    fn values(&self) -> Vec<Value> {
        self.iter().map(|tensor| tensor.value.clone()).collect()
    }
    fn typed<G: Tape>(values: Vec<Value>) -> Self::On<G> {
        values.into_iter().map(Tensor::new).collect()
    }
    fn erased<G: Tape>(tensors: Self::On<G>) -> Vec<Value> {
        tensors.into_iter().map(|tensor| tensor.value).collect()
    }
    fn jacobians<Rows: Shape, F>(blocks: Vec<Value>) -> Self::Jacobians<Rows, F> {
        blocks.into_iter().map(Tensor::new).collect()
    }
    fn hessians<F>(rows: Vec<Vec<Value>>) -> Self::Hessians<F> {
        rows.into_iter().map(Self::jacobians::<S, F>).collect()
    }
}

/// With one member, the parentheses make no tuple.
macro_rules! tuples {
    ($($($x:ident $S:ident $E:ident),+;)*) => {$(
        impl<$($S, $E,)+ D, T> sealed::Sealed for ($(&Tensor<$S, $E, D, T>),+) {}

        impl<$($S: Shape, $E: Float,)+ D: Device, T: Tape> Primals for ($(&Tensor<$S, $E, D, T>),+) {
            type Device = D;
            type Tape = T;
            type On<G: Tape> = ($(Tensor<$S, $E, D, G>),+);
            type Jacobians<Rows: Shape, F> = ($(Tensor<Joined<Rows, $S>, F, D, T>),+);
            type Hessians<F> = ($(Self::Jacobians<$S, F>),+);
            fn values(&self) -> Vec<Value> {
                let ($($x),+) = self;
                vec![$($x.value.clone()),+]
            }
            fn typed<G: Tape>(values: Vec<Value>) -> Self::On<G> {
                let [$($x),+] = exactly(values);
                ($(Tensor::new($x)),+)
            }
            fn erased<G: Tape>(($($x),+): Self::On<G>) -> Vec<Value> {
                vec![$($x.value),+]
            }
            fn jacobians<Rows: Shape, F>(blocks: Vec<Value>) -> Self::Jacobians<Rows, F> {
                let [$($x),+] = exactly(blocks);
                ($(Tensor::new($x)),+)
            }
            fn hessians<F>(rows: Vec<Vec<Value>>) -> Self::Hessians<F> {
                let [$($x),+] = exactly(rows);
                ($(Self::jacobians::<$S, F>($x)),+)
            }
        }
    )*};
}

#[allow(unused_parens, reason = "one macro serves a lone tensor and tuples")]
const _: () = {
    tuples! {
        a S0 E0;
        a S0 E0, b S1 E1;
        a S0 E0, b S1 E1, c S2 E2;
        a S0 E0, b S1 E1, c S2 E2, d S3 E3;
        a S0 E0, b S1 E1, c S2 E2, d S3 E3, e S4 E4;
        a S0 E0, b S1 E1, c S2 E2, d S3 E3, e S4 E4, f S5 E5;
    }
};
