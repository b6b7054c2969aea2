//! Every layer takes `&x` as well as `x`. A blanket impl would clash with those that users write for their own layers.
use crate::error::Result;
use crate::nn::*;
use crate::shape::Filters;
use crate::tensor::Tensor;

macro_rules! take_borrowed {
    ($([$($generics:tt)*] $($layer:ty),+;)*) => {
        $(take_borrowed!(@each [$($generics)*] $($layer),+);)*
    };
    (@each $generics:tt $($layer:ty),+) => { $(take_borrowed!(@one $generics $layer);)+ };
    (@one [$($generics:tt)*] $layer:ty) => {
        #[diagnostic::do_not_recommend]
        impl<S, F, On, T, $($generics)*> Forward<&Tensor<S, F, On, T>> for $layer
        where
            Self: Forward<Tensor<S, F, On, T>>,
        {
            type Output = <Self as Forward<Tensor<S, F, On, T>>>::Output;
            fn try_forward(&self, x: &Tensor<S, F, On, T>) -> Result<Self::Output> {
                self.try_forward(x.clone())
            }
        }
    };
}

take_borrowed! {
    [I, O, E, D] Linear<I, O, E, D>, Embedding<I, O, E, D>;
    [I, O, W: Filters<I, O>, E, D] Conv<I, O, W, E, D>;
    [I, O, W: Filters<O, I>, E, D] ConvTranspose<I, O, W, E, D>;
    [W, E, D] MultiHeadAttention<W, E, D>, BatchNorm<W, E, D>, LayerNorm<W, E, D>, RmsNorm<W, E, D>;
    [I, O, D] QuantizedLinear<I, O, D>;
    [W] MaxPool<W>, AvgPool<W>;
    [I, H, W, E, D] Lstm<I, H, W, E, D>, Gru<I, H, W, E, D>;
    [W, E, D] GroupNorm<W, E, D>, PRelu<W, E, D>, TransformerEncoderLayer<W, E, D>;
    [Size] Resize<Size>, Upsample<Size>, AdaptiveAvgPool<Size>, AdaptiveMaxPool<Size>;
    [M] Residual<M>;
    [L: Adaptable] Lora<L>;
    [D, W, B] Rotary<D, W, B>;
    [const A: isize] FlattenFrom<A>;
    [] Dropout;
    [] Relu, LeakyRelu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Softplus, Softmax, LogSoftmax, Elu, Hardswish, Mish, Glu;
}
