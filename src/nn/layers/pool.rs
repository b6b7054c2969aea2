//! Pooling as layers, with their sizes in types.
use crate::device::Device;
use crate::dtype::Float;
use crate::error::Result;
use crate::nn::{Forward, Module, ToDevice, ToDtype};
use crate::shape::{AnyWindow, Axis, One, Slide};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

/// [`Tensor::max_pool`] as a layer.
#[doc = example!(
    "let pool = shapewise::nn::MaxPool(Window2::<2, 2>::default());"
    "let _: Tensor<Rank4<1, 3, 14, 14>> = pool.forward(dev.ones::<Rank4<1, 3, 28, 28>, f32>());"
)]
#[derive(Clone, Copy, Debug, Default, Module, ToDevice, ToDtype)]
pub struct MaxPool<W>(#[module(skip)] pub W);

/// [`Tensor::avg_pool`] as a layer.
#[doc = example!(
    "let pool = shapewise::nn::AvgPool::new(Window1::<2, 2>::default());"
    "assert_eq!(pool.forward(dev.tensor([[[1.0f32, 3.0]]])).array(), [[[2.0]]]);"
)]
#[derive(Clone, Copy, Debug, Module, ToDevice, ToDtype)]
#[non_exhaustive]
pub struct AvgPool<W> {
    /// What each mean is taken over.
    #[module(skip)]
    pub window: W,
    /// Whether the padding counts, as zeros; by default it does.
    pub count_padding: bool,
}

impl<W> AvgPool<W> {
    /// A layer that counts the padding.
    pub fn new(window: W) -> Self {
        Self { window, count_padding: true }
    }
}

impl<W: Default> Default for AvgPool<W> {
    fn default() -> Self {
        Self::new(W::default())
    }
}

macro_rules! pools {
    ($($Layer:ident: |$this:ident, $x:ident| $body:expr;)*) => {$(
        impl<W: AnyWindow<Groups = One>, S: Slide<W>, E: Float, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for $Layer<W> {
            type Output = Tensor<<S as Slide<W>>::Output<<S as Axis<1>>::Dim>, E, D, T>;
            fn try_forward(&self, $x: Tensor<S, E, D, T>) -> Result<Self::Output> {
                let $this = self;
                $body
            }
        }
    )*};
}
pools! {
    MaxPool: |layer, x| x.try_max_pool(layer.0);
    AvgPool: |layer, x| x.try_avg_pool(layer.window, layer.count_padding);
}
