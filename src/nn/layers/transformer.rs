//! The blocks of a transformer, with the parameters of PyTorch's.
use super::attention::CacheOf;
use super::kv_cache::Cache;
use crate::autodiff::Value;
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::nn::{AttentionOptions, Dropout, Forward, LayerNorm, Linear, Module, MultiHeadAttention, ToDevice, ToDtype};
use crate::ops::TryAdd;
use crate::shape::{Dim, DynShape, FitsHeads, Grown, Matrices, SameDim, Shape, StretchesTo};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// The function between the two linear layers of a transformer's block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// [`Tensor::relu`].
    Relu,
    /// [`Tensor::gelu`].
    Gelu,
    /// [`Tensor::gelu_tanh`].
    GeluTanh,
    /// [`Tensor::silu`].
    Silu,
}

/// The settings of a transformer's block. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct TransformerOptions {
    /// The width between the two linear layers; by default 2048.
    pub feedforward: usize,
    /// By default ReLU.
    pub activation: Activation,
    /// The dropout probability of the attention weights, the activations and each residual branch; by default 0.1.
    pub dropout: f64,
    /// Whether each branch normalizes its input, as in GPT-2. By default the sum is normalized, as in BERT.
    pub norm_first: bool,
    /// The `eps` of the layer norms; by default 1e-5.
    pub eps: f64,
}

impl Default for TransformerOptions {
    fn default() -> Self {
        Self { feedforward: 2048, activation: Activation::Relu, dropout: 0.1, norm_first: false, eps: 1e-5 }
    }
}

impl TransformerOptions {
    /// With this [`feedforward`](Self#structfield.feedforward) width.
    pub fn feedforward(self, feedforward: usize) -> Self {
        Self { feedforward, ..self }
    }

    /// With this [`activation`](Self#structfield.activation).
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// With this [`dropout`](Self#structfield.dropout).
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// With [`norm_first`](Self#structfield.norm_first).
    pub fn norm_first(self) -> Self {
        Self { norm_first: true, ..self }
    }

    /// With this [`eps`](Self#structfield.eps).
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    fn norm<W: Dim, E: Float, D: Device>(&self, dev: &D, width: W) -> LayerNorm<W, E, D> {
        LayerNorm { eps: self.eps, ..LayerNorm::typed(dev, width) }
    }
}

/// The settings of a block that have no parameters: its dropout, its activation, and where its norms go.
#[derive(Clone, Debug, Module)]
struct Wiring {
    dropout: Dropout,
    #[module(skip)]
    activation: Activation,
    norm_first: bool,
}

type States<F, D, T> = Tensor<DynShape, F, D, T>;

impl Wiring {
    fn new(op: &'static str, options: &TransformerOptions) -> Result<Self> {
        Error::require_fraction(op, "dropout", options.dropout)?;
        let TransformerOptions { dropout, activation, norm_first, .. } = *options;
        Ok(Self { dropout: Dropout::new(dropout), activation, norm_first })
    }

    /// Sets the dropout of `options` to this block's, unless they have their own.
    fn attention<D: Device>(&self, options: AttentionOptions<D>) -> AttentionOptions<D> {
        if options.dropout == 0.0 { options.dropout(self.dropout.in_effect()) } else { options }
    }

    fn residual<W: Dim, E: Float, F: Float, D: Device, T: Tape>(
        &self,
        x: States<F, D, T>,
        norm: &LayerNorm<W, E, D>,
        branch: impl FnOnce(&States<F, D, T>) -> Result<States<F, D, T>>,
    ) -> Result<States<F, D, T>> {
        let input = if self.norm_first { norm.try_forward(&x)? } else { x.clone() };
        let sum = self.dropout.try_forward(branch(&input)?)?.try_add(x)?;
        if self.norm_first { Ok(sum) } else { norm.try_forward(sum) }
    }

    /// Runs the self-attention branch. Padding is zeroed before the norm, or NaN in it would reach the norm's
    /// gradients.
    fn self_attention<W: Dim, E: Float, F: Float, D: Device, T: Tape>(
        &self,
        x: &Value,
        (attention, norm): (&MultiHeadAttention<W, E, D>, &LayerNorm<W, E, D>),
        cache: &mut Cache,
        options: AttentionOptions<D>,
    ) -> Result<States<F, D, T>> {
        let (x, options) = (Tensor::new(attention.without_padding(x, cache, &options)?), self.attention(options));
        self.residual(x, norm, |x| attention.on_self(&x.value, cache, &options).map(Tensor::new))
    }

    fn feedforward<W: Dim, E: Float, F: Float, D: Device, T: Tape>(
        &self,
        x: &States<F, D, T>,
        (up, down): (&Linear<W, usize, E, D>, &Linear<usize, W, E, D>),
    ) -> Result<States<F, D, T>> {
        let inner = up.try_forward(x)?;
        let inner = match self.activation {
            Activation::Relu => inner.try_relu(),
            Activation::Gelu => inner.try_gelu(),
            Activation::GeluTanh => inner.try_gelu_tanh(),
            Activation::Silu => inner.try_silu(),
        };
        down.try_forward(self.dropout.try_forward(inner?)?)
    }
}

/// Self-attention and then a feed-forward network, each with a residual connection and a layer norm, over sequences
/// `[.., length, W]`. With causal options it is also the block of a decoder-only model. As a layer it has no mask.
/// It treats padding as [`MultiHeadAttention`] does.
#[doc(alias = "TransformerBlock")]
#[doc = example!(
    "use shapewise::nn::{AttentionOptions, TransformerEncoderLayer, TransformerOptions};"
    ""
    "let options = TransformerOptions::default().feedforward(32).norm_first();"
    "let blocks: Vec<_> = (0..2).map(|_| TransformerEncoderLayer::new(&dev, Const::<8>, 2, options)).collect();"
    "let x = dev.normal::<Rank3<4, 5, 8>, f32>();"
    "let _: Tensor<Rank3<4, 5, 8>> = blocks.iter().fold(x, |x, block| block.attend(&x, &AttentionOptions::causal()));"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct TransformerEncoderLayer<W, E = f32, D = Cpu> {
    /// The attention.
    pub self_attn: MultiHeadAttention<W, E, D>,
    /// The first half of the feed-forward network.
    pub linear1: Linear<W, usize, E, D>,
    /// Its second half.
    pub linear2: Linear<usize, W, E, D>,
    /// The norm of the attention.
    pub norm1: LayerNorm<W, E, D>,
    /// The norm of the feed-forward network.
    pub norm2: LayerNorm<W, E, D>,
    wiring: Wiring,
}

/// A [`TransformerEncoderLayer`] that also attends to an encoder's output, between its two parts.
#[doc = example!(
    "use shapewise::nn::{AttentionOptions, TransformerDecoderLayer, TransformerOptions};"
    ""
    "let block = TransformerDecoderLayer::new(&dev, Const::<8>, 2, TransformerOptions::default().feedforward(32));"
    "let (x, memory) = (dev.normal::<Rank2<5, 8>, f32>(), dev.normal::<Rank2<9, 8>, f32>());"
    "let _: Tensor<Rank2<5, 8>> = block.attend(&x, &AttentionOptions::causal(), &memory, &AttentionOptions::default());"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct TransformerDecoderLayer<W, E = f32, D = Cpu> {
    /// The attention to its own sequence.
    pub self_attn: MultiHeadAttention<W, E, D>,
    /// The attention to the encoder's output.
    pub multihead_attn: MultiHeadAttention<W, E, D>,
    /// The first half of the feed-forward network.
    pub linear1: Linear<W, usize, E, D>,
    /// Its second half.
    pub linear2: Linear<usize, W, E, D>,
    /// The norm of the first attention.
    pub norm1: LayerNorm<W, E, D>,
    /// The norm of the second attention.
    pub norm2: LayerNorm<W, E, D>,
    /// The norm of the feed-forward network.
    pub norm3: LayerNorm<W, E, D>,
    wiring: Wiring,
}

macro_rules! constructors {
    ($($Block:ident: [$($attention:ident)*] [$($norm:ident)*];)*) => {$(
        impl<W: Dim, D: Device> $Block<W, f32, D> {
            /// A block in training mode.
            /// # Panics
            /// Unless the heads divide the width, and the dropout is from 0 to 1.
            #[track_caller]
            pub fn new(dev: &D, width: W, heads: usize, options: TransformerOptions) -> Self {
                or_panic(Self::try_typed(dev, width, heads, options))
            }
        }

        impl<W: Dim, E: Float, D: Device> $Block<W, E, D> {
            /// [`new`](Self::new), with parameters of any float type, and an error in place of the panic.
            pub fn try_typed(dev: &D, width: W, heads: usize, options: TransformerOptions) -> Result<Self> {
                Ok(Self {
                    $($attention: MultiHeadAttention::try_typed(dev, width, heads)?,)*
                    linear1: Linear::typed(dev, width, options.feedforward),
                    linear2: Linear::typed(dev, options.feedforward, width),
                    $($norm: options.norm(dev, width),)*
                    wiring: Wiring::new(stringify!($Block), &options)?,
                })
            }
        }
    )*};
}
constructors! {
    TransformerEncoderLayer: [self_attn] [norm1 norm2];
    TransformerDecoderLayer: [self_attn multihead_attn] [norm1 norm2 norm3];
}

impl<W: Dim, E: Float, D: Device> TransformerEncoderLayer<W, E, D> {
    twins! {
        /// Runs the block. A mask broadcasts to `[.., heads, queries, keys]`.
        fn attend | try_attend[S: Matrices<Cols: SameDim<W>>, F: Float, T: Tape, M](
            &self, x: &Tensor<S, F, D, T>, options: &AttentionOptions<D, M>,
        ) -> Tensor<S, F, D, T> where [M: FitsHeads<S::Batch, S::Rows, S::Rows>] {
            self.run(x, &mut Cache::default(), options)
        }

        /// [`attend`](Self::attend) for positions that follow those in `cache`, as in
        /// [`MultiHeadAttention::attend_cached`].
        fn attend_cached | try_attend_cached[S: Matrices<Cols: SameDim<W>>, F: Float, T: Tape, M](
            &self, x: &Tensor<S, F, D, T>, cache: &mut CacheOf<S>, options: &AttentionOptions<D, M>,
        ) -> Tensor<S, F, D, T> where [M: FitsHeads<S::Batch, S::Rows, Grown<S::Rows>>] {
            cache.erased.with_rollback(|cache| self.run(x, cache, options))
        }
    }

    fn run<S: Shape, F: Float, T: Tape, M: Shape>(
        &self,
        x: &Tensor<S, F, D, T>,
        cache: &mut Cache,
        options: &AttentionOptions<D, M>,
    ) -> Result<Value> {
        let options = self.self_attn.checked(options, &x.value, x, cache.len_for_mask(options)?)?;
        self.run_erased::<F, T>(&x.value, cache, options)
    }

    fn run_erased<F: Float, T: Tape>(
        &self,
        x: &Value,
        cache: &mut Cache,
        options: AttentionOptions<D>,
    ) -> Result<Value> {
        let wiring = &self.wiring;
        let x = wiring.self_attention::<_, _, F, _, T>(x, (&self.self_attn, &self.norm1), cache, options)?;
        Ok(wiring.residual(x, &self.norm2, |x| wiring.feedforward(x, (&self.linear1, &self.linear2)))?.value)
    }
}

#[diagnostic::do_not_recommend]
impl<W: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for TransformerEncoderLayer<W, E, D>
where
    S: Matrices<Cols: SameDim<W>>,
{
    type Output = Tensor<S, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        self.try_attend(&x, &AttentionOptions::default())
    }
}

impl<W: Dim, E: Float, D: Device> TransformerDecoderLayer<W, E, D> {
    twins! {
        /// Runs the block. `options` are for the attention within `x`, and `memory_options` for that to `memory`.
        fn attend | try_attend[S: Matrices<Cols: SameDim<W>>, R: Matrices<Cols: SameDim<W>>, F: Float, T: Tape, M, N](
            &self, x: &Tensor<S, F, D, T>, options: &AttentionOptions<D, M>,
            memory: &Tensor<R, F, D, T>, memory_options: &AttentionOptions<D, N>,
        ) -> Tensor<S, F, D, T>
        where [
            M: FitsHeads<S::Batch, S::Rows, S::Rows>,
            R::Batch: StretchesTo<S::Batch>, N: FitsHeads<S::Batch, S::Rows, R::Rows>
        ] {
            self.run((x, options), (memory, memory_options), &mut Cache::default())
        }

        /// [`attend`](Self::attend) for positions that follow those in `cache`, as in
        /// [`MultiHeadAttention::attend_cached`]. The keys and values of `memory` are computed in each call.
        fn attend_cached | try_attend_cached[S: Matrices<Cols: SameDim<W>>, R: Matrices<Cols: SameDim<W>>, F: Float, T: Tape, M, N](
            &self, x: &Tensor<S, F, D, T>, cache: &mut CacheOf<S>, options: &AttentionOptions<D, M>,
            memory: &Tensor<R, F, D, T>, memory_options: &AttentionOptions<D, N>,
        ) -> Tensor<S, F, D, T>
        where [
            M: FitsHeads<S::Batch, S::Rows, Grown<S::Rows>>,
            R::Batch: StretchesTo<S::Batch>, N: FitsHeads<S::Batch, S::Rows, R::Rows>
        ] {
            cache.erased.with_rollback(|cache| self.run((x, options), (memory, memory_options), cache))
        }
    }

    fn run<S: Shape, R: Shape, F: Float, T: Tape, M: Shape, N: Shape>(
        &self,
        (x, within): (&Tensor<S, F, D, T>, &AttentionOptions<D, M>),
        (memory, across): (&Tensor<R, F, D, T>, &AttentionOptions<D, N>),
        cache: &mut Cache,
    ) -> Result<Value> {
        let within = self.self_attn.checked(within, &x.value, x, cache.len_for_mask(within)?)?;
        let across = self.multihead_attn.checked(across, &x.value, memory, 0)?;
        self.run_erased::<F, T>([&x.value, &memory.value], cache, [within, across])
    }

    fn run_erased<F: Float, T: Tape>(
        &self,
        [x, memory]: [&Value; 2],
        cache: &mut Cache,
        [within, across]: [AttentionOptions<D>; 2],
    ) -> Result<Value> {
        let wiring = &self.wiring;
        // In causal cross-attention too, a query's position counts from the start of its sequence, cache included.
        let offset = across.offset.saturating_add_unsigned(if across.causal { cache.len()? } else { 0 });
        let across = wiring.attention(across.offset(offset));
        let x = wiring.self_attention::<_, _, F, _, T>(x, (&self.self_attn, &self.norm1), cache, within)?;
        let x = wiring
            .residual(x, &self.norm2, |x| self.multihead_attn.on_memory(&x.value, memory, &across).map(Tensor::new))?;
        Ok(wiring.residual(x, &self.norm3, |x| wiring.feedforward(x, (&self.linear1, &self.linear2)))?.value)
    }
}
