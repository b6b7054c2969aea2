//! A table of vectors.
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::Result;
use crate::nn::{Forward, Init, Module, Param, ToDevice, ToDtype};
use crate::shape::{Dim, Shape};
use crate::tape::{NoTape, Tape};
use crate::tensor::{Tensor, example, twins};

/// `N` vectors of size `W`, looked up by index.
///
/// Integers carry no tape, so the result is untraced. A model's [`grad`](crate::nn::Derivatives::grad) still reaches
/// the table. Code that is generic over the tape can call [`lookup`](Self::lookup), which takes one.
#[doc = example!(
    "let (table, indices) = (shapewise::nn::Embedding::new(&dev, 100, Const::<4>), dev.tensor([[7i64, 7, 3]]));"
    "assert_eq!(table.forward(&indices).dims(), [1, 3, 4]);"
    "let gradients = table.grad(|table| table.forward(&indices).sum());"
    "assert_eq!(table.weight.gradient(&gradients).unwrap().select::<0>(7).array(), [2.0; 4]);"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct Embedding<N, W, E = f32, D = Cpu> {
    /// A row per index.
    pub weight: Param<(N, W), E, D>,
}

impl<N: Dim, W: Dim, D: Device> Embedding<N, W, f32, D> {
    /// A table of standard normal numbers.
    pub fn new(dev: &D, count: N, width: W) -> Self {
        Self::typed(dev, count, width)
    }
}

impl<N: Dim, W: Dim, E: Float, D: Device> Embedding<N, W, E, D> {
    /// [`new`](Embedding::new), with parameters of any float type.
    pub fn typed(dev: &D, count: N, width: W) -> Self {
        Self { weight: Param::new(dev, (count, width), Init::Normal(1.0)) }
    }

    twins! {
        /// The vector of each index, along a new last axis.
        fn lookup | try_lookup[S: Shape, T: Tape](&self, indices: &Tensor<S, i64, D>, _tape: T) -> Tensor<S::Push<W>, E, D, T> {
            self.weight.state.read().and_then(|table| crate::ops::embedding(&table, &indices.value))
        }
    }
}

impl<N: Dim, W: Dim, E: Float, D: Device, S: Shape> Forward<Tensor<S, i64, D>> for Embedding<N, W, E, D> {
    type Output = Tensor<S::Push<W>, E, D>;
    fn try_forward(&self, indices: Tensor<S, i64, D>) -> Result<Self::Output> {
        self.try_lookup(&indices, NoTape)
    }
}
