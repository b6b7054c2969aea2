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
mod layers;
mod module;
mod param;

pub use crate::data::batches::{Batches, NamedSamples, Samples};
pub use crate::data::dataset::{Collate, DataLoader, Dataset};
pub use crate::ops::{AttentionOptions, ResizeOptions, Rotary};
pub use layers::activation::{
    Elu, FlattenFrom, Gelu, GeluTanh, Glu, Hardswish, LeakyRelu, LogSoftmax, Mish, PRelu, Relu, Sigmoid, Silu, Softmax,
    Softplus, Tanh,
};
pub use layers::attention::MultiHeadAttention;
pub use layers::batch_norm::BatchNorm;
pub use layers::compose::{Lambda, Parallel, Residual};
pub use layers::conv::{Conv, ConvTranspose};
pub use layers::dropout::Dropout;
pub use layers::embedding::Embedding;
pub use layers::group_norm::GroupNorm;
pub(crate) use layers::kv_cache::CacheHandle;
pub use layers::kv_cache::KvCache;
pub use layers::linear::Linear;
pub use layers::lora::{Adaptable, Lora};
pub use layers::norm::{LayerNorm, RmsNorm};
pub use layers::pool::{AvgPool, MaxPool};
pub use layers::quantized::QuantizedLinear;
pub use layers::recurrent::{Bidirectional, Directions, Gru, Lstm, RecurrentOptions, RecurrentWeights, Unidirectional};
pub use layers::resize::{AdaptiveAvgPool, AdaptiveMaxPool, Resize, Upsample};
pub use layers::transformer::{Activation, TransformerDecoderLayer, TransformerEncoderLayer, TransformerOptions};
pub use module::average::MovingAverage;
pub use module::copies::__derive;
pub use module::derivatives::Derivatives;
pub(crate) use module::flags::TrainingFlags;
pub(crate) use module::module_state::{Change, ModuleSettings, ModuleState, Setting};
pub use module::parts::Parts;
pub(crate) use module::parts::{Owner, Tied};
pub use module::plain::{__plain, Plain};
pub use module::state::LoadReport;
pub(crate) use module::state::{Loading, mismatch, unrounded_values};
pub use module::summary::Summary;
pub use module::to_device::{Mover, ToDevice};
pub use module::to_dtype::{Converter, ToDtype};
pub use module::traits::{Forward, Mode, Module};
pub use param::init::Init;
pub use param::typed::{Buffer, Param};
pub use shapewise_derive::{Module, Plain, ToDevice, ToDtype};
