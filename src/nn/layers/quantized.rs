//! The fully connected layer, with 8-bit weights.
use crate::device::{Cpu, Device};
use crate::dtype::{Float, Kind};
use crate::error::{Result, or_panic};
use crate::nn::param::state::Persistence;
use crate::nn::param::typed::optional;
use crate::nn::{Buffer, Forward, Init, Linear, Module, Param, ToDevice, ToDtype};
use crate::ops::{dequantize, quantize, quantized_affine, scale_count};
use crate::shape::{Axis, Dim, SameDim};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "QuantizedLinear";

/// A [`Linear`] that takes about a quarter of the memory. On a few rows it is about four times as fast.
///
/// Each weight is an `i8` times the scale of its group of 64 inputs, and so is off by at most 1/254 of the largest in
/// that group. Inputs and sums keep their precision. Gradients reach the input and the bias.
#[doc = example!(
    "use shapewise::nn::{Linear, QuantizedLinear};"
    ""
    "let trained = Linear::new(&dev, Const::<256>, Const::<8>);"
    "let (small, x) = (QuantizedLinear::of(&trained), dev.normal::<Rank1<256>, f32>());"
    "assert!((small.forward(&x) - trained.forward(&x)).abs().max().item() < 0.02);"
    ""
    "let mut loaded = QuantizedLinear::new(&dev, Const::<256>, Const::<8>);"
    "loaded.load_state(&small.state().unwrap()).unwrap();"
    "assert_eq!(loaded.forward(&x), small.forward(&x));"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
#[non_exhaustive]
pub struct QuantizedLinear<I, O, D = Cpu> {
    /// A row per output.
    #[module(keep_dtype)]
    pub weight: Buffer<(O, I), i8, D>,
    /// A scale for each output and each group of 64 inputs.
    #[module(keep_dtype)]
    pub scale: Buffer<(O, usize), f32, D>,
    /// An element per output.
    #[module(keep_dtype)]
    pub bias: Option<Param<(O,), f32, D>>,
}

/// Marks `buffer` as a constant, so that it is not saved with the trainable state, such as LoRA adapters.
fn constant<S, E, D>(mut buffer: Buffer<S, E, D>) -> Buffer<S, E, D> {
    buffer.state.persistence = Persistence::Constant;
    buffer
}

impl<I: Dim, O: Dim, D: Device> QuantizedLinear<I, O, D> {
    /// A layer of zeros with a bias, to load into.
    pub fn new(dev: &D, inputs: I, outputs: O) -> Self {
        let zeros = Init::Constant(0.0);
        Self {
            weight: constant(Buffer::new(dev, (outputs, inputs), zeros)),
            scale: constant(Buffer::new(dev, (outputs, scale_count(inputs.size())), zeros)),
            bias: Some(Param::new(dev, (outputs,), zeros)),
        }
    }

    /// The same layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Quantizes `linear`, by rounding each weight to the nearest 8-bit value.
    /// # Panics
    /// If a weight is not finite.
    #[track_caller]
    pub fn of<E: Float>(linear: &Linear<I, O, E, D>) -> Self {
        or_panic(Self::try_of(linear))
    }

    /// [`of`](Self::of), with an error in place of the panic.
    pub fn try_of<E: Float>(linear: &Linear<I, O, E, D>) -> Result<Self> {
        let exact = linear.weight.state.read()?;
        let [weight, scale] = quantize(OP, &exact)?;
        let scale = scale.computed_outside(OP, "rounding has none; quantize a `fork` of the layer", &exact);
        let bias = optional(&linear.bias)?.map(|bias| bias.cast(OP, Kind::F32)).transpose()?;
        Ok(Self {
            weight: constant(Tensor::new(weight).into()),
            scale: constant(Tensor::new(scale).into()),
            bias: bias.map(|bias| Tensor::new(bias).into()),
        })
    }

    twins! {
        /// Some rows of the weight, as `f32`. With it, a model that ties its embedding to this layer needs no other copy.
        fn rows | try_rows[N: Dim](&self, outputs: &Tensor<(N,), i64, D>) -> Tensor<(N, I), f32, D> {
            self.weight.try_tensor().and_then(|weight| {
                let scale = self.scale.try_tensor()?.try_index_select::<0, _>(outputs)?;
                dequantize(OP, &weight.try_index_select::<0, _>(outputs)?.value, &scale.value)
            })
        }
    }
}

#[diagnostic::do_not_recommend]
impl<I: Dim, O: Dim, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for QuantizedLinear<I, O, D>
where
    S: Axis<-1, Dim: SameDim<I>>,
{
    type Output = Tensor<S::Resized<O>, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        let (weight, scale) = (self.weight.state.read()?, self.scale.state.read()?);
        quantized_affine(OP, &x.value, [&weight, &scale], optional(&self.bias)?.as_ref()).map(Tensor::new)
    }
}
