//! Every layer takes `&x` as well as `x`. A blanket impl would clash with those that users write for their own layers.
use super::{AvgPool2d, BatchNorm, Conv2d, Dropout, Embedding, Flatten, Forward, Gelu, GeluTanh, LayerNorm, LeakyRelu};
use super::{Linear, LogSoftmax, MaxPool2d, MultiHeadAttention, Relu, RmsNorm, Sigmoid, Silu, Softmax, Softplus, Tanh};
use crate::error::Result;
use crate::tensor::Tensor;

macro_rules! take_borrowed {
    ($($Layer:ident $(<$($Parameter:ident),*>)?),* $(,)?) => {$(
        impl<$($($Parameter,)*)? S, F, On, T> Forward<&Tensor<S, F, On, T>> for $Layer $(<$($Parameter),*>)?
        where
            Self: Forward<Tensor<S, F, On, T>>,
        {
            type Output = <Self as Forward<Tensor<S, F, On, T>>>::Output;
            fn try_forward(&self, x: &Tensor<S, F, On, T>) -> Result<Self::Output> {
                self.try_forward(x.clone())
            }
        }
    )*};
}

take_borrowed! {
    Linear<I, O, E, D>, Conv2d<I, O, E, D>, Embedding<N, W, E, D>, MultiHeadAttention<W, E, D>,
    BatchNorm<C, E, D>, LayerNorm<W, E, D>, RmsNorm<W, E, D>,
    MaxPool2d, AvgPool2d, Dropout, Flatten,
    Relu, LeakyRelu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Softplus, Softmax, LogSoftmax,
}
