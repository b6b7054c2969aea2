//! The forms that a language model's matrices take: floats or 8 bits, and with or without a low-rank adapter.
use crate::llama::Time;
use crate::{Result, in_file};
use shapewise::io::NamedTensors;
use shapewise::nn::{Adaptable, Linear, Lora, Parts, QuantizedLinear};
use shapewise::prelude::*;
use std::path::Path;

type Rows<W, D> = Tensor<(Time, W), f32, D>;

/// How the matrices are stored: as `f32`, `bf16` or [`Int8`].
pub trait Weights<D: Device>: Sized {
    type Matrix<I: Dim, O: Dim>: Adaptable<Device = D> + Forward<Rows<I, D>, Output = Rows<O, D>>;

    /// The rows of a matrix, as an embedding.
    fn rows<I: Dim, O: Dim>(matrix: &Self::Matrix<I, O>, tokens: &Tensor<(Time,), i64, D>) -> Result<Rows<I, D>>;
}

impl<E: Float, D: Device> Weights<D> for E {
    type Matrix<I: Dim, O: Dim> = Linear<I, O, E, D>;

    fn rows<I: Dim, O: Dim>(matrix: &Self::Matrix<I, O>, tokens: &Tensor<(Time,), i64, D>) -> Result<Rows<I, D>> {
        Ok(matrix.weight.try_tensor()?.try_embedding(tokens)?.try_to_dtype()?)
    }
}

/// Weights of 8 bits, with a scale per group.
pub struct Int8;

impl<D: Device> Weights<D> for Int8 {
    type Matrix<I: Dim, O: Dim> = QuantizedLinear<I, O, D>;

    fn rows<I: Dim, O: Dim>(matrix: &Self::Matrix<I, O>, tokens: &Tensor<(Time,), i64, D>) -> Result<Rows<I, D>> {
        Ok(matrix.try_rows(tokens)?)
    }
}

/// A matrix that may have an adapter.
pub(crate) enum Projection<W: Weights<D>, I: Dim, O: Dim, D: Device> {
    Plain(W::Matrix<I, O>),
    Adapted(Box<Lora<W::Matrix<I, O>>>),
}

impl<W: Weights<D>, I: Dim, O: Dim, D: Device> Module for Projection<W, I, O, D> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        match self {
            Self::Plain(matrix) => matrix.visit(parts),
            Self::Adapted(matrix) => matrix.visit(parts),
        }
    }
}

impl<W: Weights<D>, I: Dim, O: Dim, D: Device> Projection<W, I, O, D> {
    pub(crate) fn forward(&self, x: &Rows<I, D>) -> Rows<O, D> {
        match self {
            Self::Plain(matrix) => matrix.forward(x.clone()),
            Self::Adapted(matrix) => matrix.forward(x.clone()),
        }
    }

    pub(crate) fn adapted(self, size: AdapterSize) -> Result<Self> {
        let Self::Plain(matrix) = self else { return Err("the model has adapters already".into()) };
        Ok(Self::Adapted(Box::new(Lora::try_new(matrix, size.rank, size.alpha)?)))
    }
}

impl<E: Float, I: Dim, O: Dim, D: Device> Projection<E, I, O, D> {
    pub(crate) fn new(dev: &D, inputs: I, outputs: O) -> Self {
        Self::Plain(Linear::typed(dev, inputs, outputs).without_bias())
    }

    pub(crate) fn quantized(self) -> Result<Projection<Int8, I, O, D>> {
        let Self::Plain(matrix) = self else { return Err("quantize the model before it gets adapters".into()) };
        Ok(Projection::Plain(QuantizedLinear::try_of(&matrix)?))
    }
}

/// The settings that all of a model's adapters share.
#[derive(Clone, Copy)]
pub struct AdapterSize {
    pub rank: usize,
    pub alpha: f64,
}

/// The adapters of a model, alone. Their file is safetensors, with `lora_alpha` in its metadata.
pub struct Adapters {
    pub size: AdapterSize,
    tensors: NamedTensors,
}

const ALPHA: &str = "lora_alpha";

impl Adapters {
    /// `model` is frozen but for its adapters.
    pub fn save(model: &impl Module, size: AdapterSize, path: &Path) -> Result<()> {
        let mut tensors = model.trainable_state()?;
        tensors.metadata_mut().insert(ALPHA.into(), size.alpha.to_string());
        Ok(tensors.save_safetensors(path)?)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let tensors = NamedTensors::load_safetensors(&Cpu::default(), path)?;
        let alpha = tensors.metadata().get(ALPHA).and_then(|text| text.parse().ok());
        let first = tensors.iter().find(|(name, _)| name.ends_with("lora_A.weight"));
        match (first.map(|(_, tensor)| tensor.dims()), alpha) {
            (Some(&[rank, _]), Some(alpha)) => Ok(Self { size: AdapterSize { rank, alpha }, tensors }),
            _ => Err(in_file(path)("these are not adapters that `finetune` saved")),
        }
    }

    /// Fills every adapter of `model`.
    pub fn load_into(&self, model: &mut impl Module) -> Result<()> {
        let report = model.load_state_partial(&self.tensors)?;
        let missing = report.missing.iter().filter(|name| name.contains(".lora_"));
        match missing.chain(&report.extra).chain(&report.misshapen).next() {
            Some(name) => Err(format!("the adapters are for another model: {name} does not fit").into()),
            None => Ok(()),
        }
    }
}
