//! Layers that give the spatial axes new sizes.
use crate::device::Device;
use crate::dtype::Float;
use crate::error::Result;
use crate::nn::{Forward, Module, ResizeOptions, ToDevice, ToDtype};
use crate::shape::{Dim, DynShape, Product, Shape, Times, WithSpatial};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

/// [`Tensor::resize`] to a fixed size, as a layer.
#[doc = example!(
    "use shapewise::nn::{Resize, ResizeOptions};"
    ""
    "let layer = Resize((Const::<5>, Const::<9>), ResizeOptions::cubic());"
    "let _: Tensor<Rank4<1, 3, 5, 9>> = layer.forward(dev.ones::<Rank4<1, 3, 4, 4>, f32>());"
)]
#[derive(Clone, Copy, Debug, Module, ToDevice, ToDtype)]
pub struct Resize<Size>(#[module(skip)] pub Size, #[module(skip)] pub ResizeOptions);

/// [`Tensor::resize`] by a whole factor on every spatial axis, as a layer.
#[doc = example!(
    "use shapewise::nn::{ResizeOptions, Upsample};"
    ""
    "let layer = Upsample(Const::<2>, ResizeOptions::linear());"
    "let _: Tensor<Rank4<1, 3, 8, 14>> = layer.forward(dev.ones::<Rank4<1, 3, 4, 7>, f32>());"
)]
#[derive(Clone, Copy, Debug, Module, ToDevice, ToDtype)]
pub struct Upsample<Factor>(#[module(skip)] pub Factor, #[module(skip)] pub ResizeOptions);

/// [`Tensor::adaptive_avg_pool`] as a layer.
#[doc = example!(
    "let global = shapewise::nn::AdaptiveAvgPool((One, One));"
    "assert_eq!(global.forward(dev.tensor([[[[1.0f32, 2.0], [3.0, 6.0]]]])).to_vec(), [3.0]);"
)]
#[derive(Clone, Copy, Debug, Default, Module, ToDevice, ToDtype)]
pub struct AdaptiveAvgPool<Size>(#[module(skip)] pub Size);

/// [`Tensor::adaptive_max_pool`] as a layer.
#[derive(Clone, Copy, Debug, Default, Module, ToDevice, ToDtype)]
pub struct AdaptiveMaxPool<Size>(#[module(skip)] pub Size);

macro_rules! to_a_size {
    ($($Layer:ident: |$this:ident, $x:ident| $body:expr;)*) => {$(
        impl<Size: Shape, S: WithSpatial<Size>, E: Float, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for $Layer<Size> {
            type Output = Tensor<<S as WithSpatial<Size>>::Output, E, D, T>;
            fn try_forward(&self, $x: Tensor<S, E, D, T>) -> Result<Self::Output> {
                let $this = self;
                $body
            }
        }
    )*};
}
to_a_size! {
    Resize: |layer, x| x.try_resize(layer.0, layer.1);
    AdaptiveAvgPool: |layer, x| x.try_adaptive_avg_pool(layer.0);
    AdaptiveMaxPool: |layer, x| x.try_adaptive_max_pool(layer.0);
}

impl<Factor: Dim, E: Float, D: Device, T: Tape> Forward<Tensor<DynShape, E, D, T>> for Upsample<Factor> {
    type Output = Tensor<DynShape, E, D, T>;
    fn try_forward(&self, x: Self::Output) -> Result<Self::Output> {
        let size = x.dims().iter().skip(2).map(|old| old.saturating_mul(self.0.size())).collect::<Vec<_>>();
        x.try_resize(DynShape::try_new(&size)?, self.1)
    }
}

macro_rules! by_a_factor {
    ($($($X:ident)+;)*) => {$(
        impl<Factor: Dim, N: Dim, C: Dim, $($X: Times<Factor>,)+ E: Float, D: Device, T: Tape>
            Forward<Tensor<(N, C, $($X),+), E, D, T>> for Upsample<Factor>
        {
            type Output = Tensor<(N, C, $(Product<$X, Factor>),+), E, D, T>;
            fn try_forward(&self, x: Tensor<(N, C, $($X),+), E, D, T>) -> Result<Self::Output> {
                self.try_forward(x.to_dyn()).map(|larger| Tensor::new(larger.value))
            }
        }
    )*};
}
by_a_factor! {
    X;
    X Y;
    X Y Z;
}
