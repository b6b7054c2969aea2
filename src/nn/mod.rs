//! Neural networks: parameters, modules and layers. Initialization, weight layout and names follow PyTorch.
//!
//! [`Derivatives::value_and_grad`] differentiates a loss by a model's parameters. Outside of it they are constants,
//! and nothing is recorded for them. A layer computes in its input's element type, so a half-precision input means mixed
//! precision with the weights left in `f32`.
//! ```
//! use shapewise::nn::{Linear, Relu};
//! use shapewise::optim::Sgd;
//! use shapewise::prelude::*;
//!
//! let dev = Cpu::default();
//! let mut model = (Linear::new(&dev, Const::<2>, Const::<16>), Relu, Linear::new(&dev, Const::<16>, Const::<2>));
//! let (x, xor) = (dev.tensor([[0.0f32, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]), dev.tensor([0i64, 1, 1, 0]));
//! let mut sgd = Sgd::new(0.1).momentum(0.9);
//! for _ in 0..200 {
//!     let gradients = model.grad(|model| model.forward(&x).cross_entropy(&xor));
//!     sgd.step(&mut model, &gradients);
//! }
//! assert_eq!(model.forward(x).argmax_axis::<1>(), xor);
//! ```
//! Layers that do not fit do not compile:
//! ```compile_fail
//! # use shapewise::{nn::Linear, prelude::*};
//! # let dev = Cpu::default();
//! let model = (Linear::new(&dev, Const::<2>, Const::<16>), Linear::new(&dev, Const::<15>, Const::<2>));
//! model.forward(dev.tensor([0.0f32, 1.0]));
//! ```
mod activation;
mod attention;
mod average;
mod batch_norm;
mod batches;
mod borrowed;
mod buffer;
mod compose;
mod containers;
mod conv;
mod conv2d;
mod copies;
mod dataset;
mod derivatives;
mod dropout;
mod embedding;
mod family;
mod group_norm;
mod held;
mod init;
mod kv_cache;
mod kv_storage;
mod linear;
mod lora;
mod module;
mod norm;
mod padding;
mod param;
mod parts;
mod plain;
mod pool;
mod quantized;
mod recurrent;
mod resize;
mod rotary;
mod settings;
mod shared;
mod slot;
mod state;
mod summary;
mod switches;
mod ties;
mod to_device;
mod to_dtype;
mod transformer;

pub use crate::ops::{AttentionOptions, Conv2dOptions, Pool2dOptions, ResizeOptions, Rotary};
pub use activation::{
    Elu, Flatten, FlattenFrom, Gelu, GeluTanh, Glu, Hardswish, LeakyRelu, LogSoftmax, Mish, PRelu, Relu, Sigmoid, Silu,
    Softmax, Softplus, Tanh,
};
pub use attention::MultiHeadAttention;
pub use average::MovingAverage;
pub use batch_norm::BatchNorm;
pub use batches::{Batches, NamedSamples, Samples};
pub use compose::{Lambda, Parallel, Residual};
pub use conv::{Conv, ConvTranspose};
pub use conv2d::{AvgPool2d, Conv2d, MaxPool2d};
pub use dataset::{Collate, DataLoader, Dataset};
pub use derivatives::Derivatives;
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use group_norm::GroupNorm;
pub(crate) use held::{Change, Held, Setting, Snapshot};
pub use init::Init;
pub use kv_cache::KvCache;
pub use linear::Linear;
pub use lora::{Adaptable, Lora};
pub use module::{Forward, Mode, Module};
pub use norm::{LayerNorm, RmsNorm};
pub use param::{Buffer, Param};
pub use parts::Parts;
pub(crate) use parts::{Owner, Tied};
pub use plain::{__plain, Plain};
pub use pool::{AvgPool, MaxPool};
pub use quantized::QuantizedLinear;
pub use recurrent::{Bidirectional, Directions, Gru, Lstm, RecurrentOptions, RecurrentWeights, Unidirectional};
pub use resize::{AdaptiveAvgPool, AdaptiveMaxPool, Resize, Upsample};
pub use shapewise_derive::{Module, Plain, ToDevice, ToDtype};
pub use state::LoadReport;
pub(crate) use state::{Loading, misfit, unrounded_values};
pub use summary::Summary;
pub(crate) use switches::Switches;
pub use to_device::{Mover, ToDevice};
pub use to_dtype::{Converter, ToDtype};
pub use transformer::{Activation, TransformerDecoderLayer, TransformerEncoderLayer, TransformerOptions};
