//! A Llama language model, such as HuggingFaceTB/SmolLM2-135M-Instruct. Activations are `f32` whatever the weights are.
use crate::{Result, load_weights, read_config};
use shapewise::nn::{AttentionOptions, KvCache, Linear, QuantizedLinear, RmsNorm};
use shapewise::prelude::*;
use std::path::Path;

dims!(pub Time, pub Vocab, pub Width, Inner, Head, HeadWidth);

#[derive(Clone, serde::Deserialize)]
pub struct Config {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f64,
    rope_theta: f64,
    /// The longest text, in tokens.
    pub max_position_embeddings: usize,
}

/// How the matrices are stored: as `f32`, `bf16` or `i8`.
pub trait Weights<D: Device>: Sized {
    type Matrix<I: Dim, O: Dim>: Module + Forward<Tensor<(Time, I), f32, D>, Output = Tensor<(Time, O), f32, D>>;
    /// The rows of a matrix, as an embedding.
    fn rows(
        matrix: &Self::Matrix<Width, Vocab>,
        tokens: &Tensor<(Time,), i64, D>,
    ) -> shapewise::Result<Tensor<(Time, Width), f32, D>>;
}

impl<E: Float, D: Device> Weights<D> for E {
    type Matrix<I: Dim, O: Dim> = Linear<I, O, E, D>;
    fn rows(
        matrix: &Self::Matrix<Width, Vocab>,
        tokens: &Tensor<(Time,), i64, D>,
    ) -> shapewise::Result<Tensor<(Time, Width), f32, D>> {
        matrix.weight.try_tensor::<NoTape>()?.try_embedding(tokens)?.try_to_dtype()
    }
}

/// Weights of 8 bits, with a scale per group.
pub struct Int8;

impl<D: Device> Weights<D> for Int8 {
    type Matrix<I: Dim, O: Dim> = QuantizedLinear<I, O, D>;
    fn rows(
        matrix: &Self::Matrix<Width, Vocab>,
        tokens: &Tensor<(Time,), i64, D>,
    ) -> shapewise::Result<Tensor<(Time, Width), f32, D>> {
        matrix.try_rows(tokens)
    }
}

#[derive(Module)]
struct Layer<W: Weights<D>, D: Device> {
    input_layernorm: RmsNorm<Width, f32, D>,
    #[module(rename = "self_attn.q_proj")]
    queries: W::Matrix<Width, usize>,
    #[module(rename = "self_attn.k_proj")]
    keys: W::Matrix<Width, usize>,
    #[module(rename = "self_attn.v_proj")]
    values: W::Matrix<Width, usize>,
    #[module(rename = "self_attn.o_proj")]
    merge: W::Matrix<usize, Width>,
    post_attention_layernorm: RmsNorm<Width, f32, D>,
    #[module(rename = "mlp.gate_proj")]
    gate: W::Matrix<Width, Inner>,
    #[module(rename = "mlp.up_proj")]
    up: W::Matrix<Width, Inner>,
    #[module(rename = "mlp.down_proj")]
    down: W::Matrix<Inner, Width>,
}

#[derive(Module)]
pub struct Llama<W: Weights<D>, D: Device = Cpu> {
    /// The embedding, which is also the output layer.
    #[module(rename = "model.embed_tokens")]
    tokens: W::Matrix<Width, Vocab>,
    #[module(rename = "model.layers")]
    layers: Vec<Layer<W, D>>,
    #[module(rename = "model.norm")]
    norm: RmsNorm<Width, f32, D>,
    #[module(skip)]
    pub config: Config,
}

/// What the model has read so far.
#[derive(Clone, Default)]
pub struct Context(Vec<KvCache>);

impl Context {
    /// Forgets every token from `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.0.iter_mut().for_each(|cache| cache.truncate(len));
    }
}

impl<E: Float, D: Device> Llama<E, D> {
    pub fn load(dev: &D, folder: &Path) -> Result<Self> {
        let supported = serde_json::json!({
            "model_type": "llama", "hidden_act": "silu", "tie_word_embeddings": true,
            "attention_bias": false, "mlp_bias": false, "rope_scaling": null,
        });
        let config: Config = read_config(folder, &supported)?;
        let (width, inner) = (Width(config.hidden_size), Inner(config.intermediate_size));
        let shared = width.0.checked_div(config.num_attention_heads).ok_or("the model has no heads")?
            * config.num_key_value_heads;
        let norm = || RmsNorm { eps: config.rms_norm_eps, ..RmsNorm::new(dev, width) };
        let layer = |_| Layer {
            input_layernorm: norm(),
            queries: Linear::typed(dev, width, width.0).without_bias(),
            keys: Linear::typed(dev, width, shared).without_bias(),
            values: Linear::typed(dev, width, shared).without_bias(),
            merge: Linear::typed(dev, width.0, width).without_bias(),
            post_attention_layernorm: norm(),
            gate: Linear::typed(dev, width, inner).without_bias(),
            up: Linear::typed(dev, width, inner).without_bias(),
            down: Linear::typed(dev, inner, width).without_bias(),
        };
        let tokens = Linear::typed(dev, width, Vocab(config.vocab_size)).without_bias();
        let mut model =
            Self { tokens, layers: (0..config.num_hidden_layers).map(layer).collect(), norm: norm(), config };
        load_weights(&mut model, folder)?;
        Ok(model)
    }

    pub fn quantized(self) -> Result<Llama<Int8, D>> {
        let layer = |old: Layer<E, D>| {
            Ok(Layer {
                input_layernorm: old.input_layernorm,
                queries: QuantizedLinear::try_of(&old.queries)?,
                keys: QuantizedLinear::try_of(&old.keys)?,
                values: QuantizedLinear::try_of(&old.values)?,
                merge: QuantizedLinear::try_of(&old.merge)?,
                post_attention_layernorm: old.post_attention_layernorm,
                gate: QuantizedLinear::try_of(&old.gate)?,
                up: QuantizedLinear::try_of(&old.up)?,
                down: QuantizedLinear::try_of(&old.down)?,
            })
        };
        let layers = self.layers.into_iter().map(layer).collect::<Result<_>>()?;
        Ok(Llama { tokens: QuantizedLinear::try_of(&self.tokens)?, layers, norm: self.norm, config: self.config })
    }
}

/// The rotary embedding, which turns element `i` of a head's first half with element `i` of its second.
struct Rotation<D> {
    cos: Tensor<(Time, One, Const<2>, usize), f32, D>,
    /// Negative for the first half.
    sin: Tensor<(Time, One, Const<2>, usize), f32, D>,
}

impl<D: Device> Rotation<D> {
    fn new(dev: &D, config: &Config, first: usize, time: Time) -> Self {
        let half = config.hidden_size / config.num_attention_heads / 2;
        let angle =
            |at: usize| (first + at / (2 * half)) as f64 * config.rope_theta.powf(-((at % half) as f64) / half as f64);
        let angles = dev.tensor_from_vec((0..time.0 * 2 * half).map(angle).collect(), (time, One, Const::<2>, half));
        Self {
            cos: angles.cos().to_dtype(),
            sin: (angles.sin() * dev.tensor([[-1.0], [1.0]]).with_shape::<(Const<2>, One)>()).to_dtype(),
        }
    }

    fn heads(&self, x: &Tensor<(Time, usize), f32, D>) -> Tensor<(Head, Time, HeadWidth), f32, D> {
        let halves = x.unflatten(At::<1>, (.., Const::<2>, self.cos.dim(At::<3>)));
        let turned = fuse((&halves, &halves.flip_over(At::<2>), &self.cos, &self.sin), |(x, other, cos, sin)| {
            x * cos + other * sin
        });
        rearrange!("t h half d -> h t (half d)", turned).with_shape()
    }
}

impl<W: Weights<D>, D: Device> Llama<W, D> {
    /// Reads further tokens, and gives the final state of each.
    pub fn states(
        &self,
        tokens: &Tensor<(Time,), i64, D>,
        context: &mut Context,
    ) -> Result<Tensor<(Time, Width), f32, D>> {
        context.0.resize(self.layers.len(), KvCache::new());
        let (earlier, time) = (context.0.first().map_or(0, KvCache::len), tokens.dim(Time));
        if earlier + time.0 > self.config.max_position_embeddings {
            return Err(format!(
                "the text passes the model's context of {} tokens",
                self.config.max_position_embeddings
            )
            .into());
        }
        let rotation = Rotation::new(tokens.device(), &self.config, earlier, time);
        let options = AttentionOptions::causal().offset(earlier.try_into()?).grouped_heads();
        let mut x = W::rows(&self.tokens, tokens)?;
        for (layer, cache) in self.layers.iter().zip(&mut context.0) {
            let normed = layer.input_layernorm.forward(&x);
            let (queries, keys) = (
                rotation.heads(&layer.queries.forward(normed.clone())),
                rotation.heads(&layer.keys.forward(normed.clone())),
            );
            let values = rearrange!(
                "t (h d) -> h t d",
                layer.values.forward(normed),
                h = keys.dim(Head),
                d = keys.dim(HeadWidth)
            );
            let (keys, values) = cache.try_append(&keys, &values)?;
            x += layer.merge.forward(rearrange!("h t d -> t (h d)", queries.attention(&keys, &values, &options)));

            let normed = layer.post_attention_layernorm.forward(&x);
            let (gate, up) = (layer.gate.forward(normed.clone()), layer.up.forward(normed));
            x += layer.down.forward(fuse((&gate, &up), |(gate, up)| gate.silu() * up));
        }
        Ok(self.norm.forward(x))
    }

    /// For each state, the logits of the next token.
    pub fn logits(&self, states: Tensor<(Time, Width), f32, D>) -> Tensor<(Time, Vocab), f32, D> {
        self.tokens.forward(states)
    }

    /// Reads one or more further tokens, and gives the logits of the next one.
    pub fn read(&self, tokens: &Tensor<(Time,), i64, D>, context: &mut Context) -> Result<Tensor<(Vocab,), f32, D>> {
        let last = tokens.dim(Time).0.checked_sub(1).ok_or("there is no token to read")?;
        Ok(self.logits(self.states(tokens, context)?.narrow(Time, last, Time(1))).select_over(Time, 0))
    }
}
