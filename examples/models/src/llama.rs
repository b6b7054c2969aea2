//! A Llama language model, such as HuggingFaceTB/SmolLM2-135M-Instruct. Activations are `f32` whatever the weights are.
use crate::settings::Settings;
pub use crate::weights::Weights;
use crate::weights::{AdapterSize, Int8, Projection};
use crate::{Result, load_weights, rope};
use serde_json::json;
use shapewise::io::Checkpoint;
use shapewise::nn::{AttentionOptions, KvCache, Linear, QuantizedLinear, RmsNorm, Rotary};
use shapewise::prelude::*;
use std::num::NonZero;
use std::path::Path;

dims!(pub Time, pub Vocab, pub Width, Inner, HeadWidth);

#[derive(Clone, Plain)]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: usize,
    rms_norm_eps: f64,
    /// For each pair of a head's elements, the angle that one position adds.
    pub rotary_frequencies: Vec<f64>,
    tie_word_embeddings: bool,
    /// The longest text, in tokens.
    pub max_position_embeddings: usize,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut file = Settings::of_transformers(&folder.join("config.json"), "llama")?;
        let (hidden_size, heads): (usize, NonZero<usize>) =
            (file.require("hidden_size")?, file.require("num_attention_heads")?);
        let (head_dim, context) =
            (file.take("head_dim")?.unwrap_or(hidden_size / heads), file.require("max_position_embeddings")?);
        let config = Self {
            vocab_size: file.require("vocab_size")?,
            hidden_size,
            intermediate_size: file.require("intermediate_size")?,
            num_hidden_layers: file.require("num_hidden_layers")?,
            num_attention_heads: heads.get(),
            num_key_value_heads: file.take("num_key_value_heads")?.unwrap_or(heads.get()),
            head_dim,
            rms_norm_eps: file.require("rms_norm_eps")?,
            rotary_frequencies: rope::frequencies(&mut file, head_dim, context)?,
            tie_word_embeddings: file.take("tie_word_embeddings")?.unwrap_or(false),
            max_position_embeddings: context,
        };
        if head_dim % 2 == 1 {
            return Err(file.error(format!("a head's width is {head_dim}; it must be even")));
        }
        file.only(json!({ "hidden_act": "silu", "attention_bias": false, "mlp_bias": false, "is_causal": true }))?;
        // The first only splits products, and transformers' Llama is a decoder whatever the second says.
        file.no_effect("pretraining_tp is_decoder is_llama_config attention_dropout");
        file.finish().map(|()| config)
    }
}

#[derive(Module)]
struct Layer<W: Weights<D>, D: Device> {
    input_layernorm: RmsNorm<Width, f32, D>,
    #[module(rename = "self_attn.q_proj")]
    queries: Projection<W, Width, usize, D>,
    #[module(rename = "self_attn.k_proj")]
    keys: Projection<W, Width, usize, D>,
    #[module(rename = "self_attn.v_proj")]
    values: Projection<W, Width, usize, D>,
    #[module(rename = "self_attn.o_proj")]
    merge: Projection<W, usize, Width, D>,
    post_attention_layernorm: RmsNorm<Width, f32, D>,
    #[module(rename = "mlp.gate_proj")]
    gate: Projection<W, Width, Inner, D>,
    #[module(rename = "mlp.up_proj")]
    up: Projection<W, Width, Inner, D>,
    #[module(rename = "mlp.down_proj")]
    down: Projection<W, Inner, Width, D>,
}

/// The same layer, with this method called on each projection.
macro_rules! each_projection {
    ($layer:ident.$method:ident($($argument:expr)?)) => {
        Ok(Layer {
            input_layernorm: $layer.input_layernorm,
            queries: $layer.queries.$method($($argument)?)?,
            keys: $layer.keys.$method($($argument)?)?,
            values: $layer.values.$method($($argument)?)?,
            merge: $layer.merge.$method($($argument)?)?,
            post_attention_layernorm: $layer.post_attention_layernorm,
            gate: $layer.gate.$method($($argument)?)?,
            up: $layer.up.$method($($argument)?)?,
            down: $layer.down.$method($($argument)?)?,
        })
    };
}

#[derive(Module)]
pub struct Llama<W: Weights<D>, D: Device = Cpu> {
    #[module(rename = "model.embed_tokens")]
    tokens: W::Matrix<Width, Vocab>,
    #[module(rename = "model.layers")]
    layers: Vec<Layer<W, D>>,
    #[module(rename = "model.norm")]
    norm: RmsNorm<Width, f32, D>,
    /// `None` if the embedding is also the output layer.
    lm_head: Option<W::Matrix<Width, Vocab>>,
    #[module(skip)]
    pub config: Config,
}

/// What the model has read so far.
#[derive(Clone, Default)]
pub struct Context(Vec<KvCache<(usize, usize, HeadWidth)>>);

impl Context {
    /// Forgets every token from `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.0.iter_mut().for_each(|cache| cache.truncate(len));
    }
}

impl<E: Float, D: Device> Llama<E, D> {
    pub fn load(dev: &D, folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let (width, inner) = (Width(config.hidden_size), Inner(config.intermediate_size));
        let [all, shared] =
            [config.num_attention_heads, config.num_key_value_heads].map(|heads| heads * config.head_dim);
        let norm = || RmsNorm { eps: config.rms_norm_eps, ..RmsNorm::new(dev, width) };
        let layer = |_| Layer {
            input_layernorm: norm(),
            queries: Projection::new(dev, width, all),
            keys: Projection::new(dev, width, shared),
            values: Projection::new(dev, width, shared),
            merge: Projection::new(dev, all, width),
            post_attention_layernorm: norm(),
            gate: Projection::new(dev, width, inner),
            up: Projection::new(dev, width, inner),
            down: Projection::new(dev, inner, width),
        };
        let table = || Linear::typed(dev, width, Vocab(config.vocab_size)).without_bias();
        let (mut checkpoint, head, embedding) =
            (Checkpoint::open(folder)?, "lm_head.weight", "model.embed_tokens.weight");
        // Tied weights may be stored under either name, or both. As in transformers, two that differ are not tied.
        if config.tie_word_embeddings && !checkpoint.names().any(|name| name == embedding) {
            checkpoint = checkpoint.renamed(|name| Some(name.replace(head, embedding)))?;
        }
        let lm_head = (!config.tie_word_embeddings || checkpoint.names().any(|name| name == head)).then(table);
        let layers = (0..config.num_hidden_layers).map(layer).collect();
        let mut model = Self { tokens: table(), layers, norm: norm(), lm_head, config };
        load_weights(&mut model, &checkpoint)?;
        model.lm_head.take_if(|head| head.weight.tensor() == model.tokens.weight.tensor());
        Ok(model)
    }

    pub fn quantized(self) -> Result<Llama<Int8, D>> {
        let layers = self.layers.into_iter().map(|layer| each_projection!(layer.quantized())).collect::<Result<_>>()?;
        let (tokens, lm_head) =
            (QuantizedLinear::try_of(&self.tokens)?, self.lm_head.as_ref().map(QuantizedLinear::try_of));
        Ok(Llama { tokens, layers, norm: self.norm, lm_head: lm_head.transpose()?, config: self.config })
    }
}

impl<W: Weights<D>, D: Device> Llama<W, D> {
    /// Freezes the model, and gives each projection of its layers a new adapter.
    pub fn adapted(mut self, size: AdapterSize) -> Result<Self> {
        self.freeze();
        let layers =
            self.layers.into_iter().map(|layer| each_projection!(layer.adapted(size))).collect::<Result<_>>()?;
        Ok(Self { layers, ..self })
    }

    /// Reads further tokens, and gives the final state of each.
    pub fn states(
        &self,
        tokens: &Tensor<(Time,), i64, D>,
        context: &mut Context,
    ) -> Result<Tensor<(Time, Width), f32, D>> {
        context.0.resize(self.layers.len(), KvCache::new());
        let (earlier, most) = (context.0.first().map_or(0, KvCache::len), self.config.max_position_embeddings);
        let (positions, head_width) = (earlier..earlier + tokens.len(), HeadWidth(self.config.head_dim));
        if positions.end > most {
            return Err(format!("the text passes the model's context of {most} tokens").into());
        }
        let (frequencies, len) = (&self.config.rotary_frequencies, positions.len());
        let angles = positions.flat_map(|position| frequencies.iter().map(move |each| position as f64 * each));
        let rotary =
            Rotary::try_from_angles(&tokens.device().tensor_from_vec(angles.collect(), (len, frequencies.len())))?;
        let options = AttentionOptions::causal().offset(earlier.try_into()?).grouped_heads();
        let mut x = W::rows(&self.tokens, tokens)?;
        for (layer, cache) in self.layers.iter().zip(&mut context.0) {
            let normed = layer.input_layernorm.forward(&x);
            let [queries, keys, values] = [&layer.queries, &layer.keys, &layer.values]
                .map(|projection| rearrange!("t (h d) -> h t d", projection.forward(&normed), d = head_width));
            let (keys, values) = cache.try_append(&keys.rope(&rotary), &values)?;
            let mixed = queries.rope(&rotary).try_attention(&keys, &values, &options)?;
            x += layer.merge.forward(&rearrange!("h t d -> t (h d)", mixed));

            let normed = layer.post_attention_layernorm.forward(&x);
            let (gate, up) = (layer.gate.forward(&normed), layer.up.forward(&normed));
            x += layer.down.forward(&fuse((&gate, &up), |(gate, up)| gate.silu() * up));
        }
        Ok(self.norm.forward(x))
    }

    /// For each state, the logits of the next token.
    pub fn logits(&self, states: Tensor<(Time, Width), f32, D>) -> Tensor<(Time, Vocab), f32, D> {
        self.lm_head.as_ref().unwrap_or(&self.tokens).forward(states)
    }

    /// Reads one or more further tokens, and gives the logits of the next one.
    pub fn read(&self, tokens: &Tensor<(Time,), i64, D>, context: &mut Context) -> Result<Tensor<(Vocab,), f32, D>> {
        let last = tokens.dim(Time).0.checked_sub(1).ok_or("there is no token to read")?;
        Ok(self.logits(self.states(tokens, context)?.narrow(Time, last, Time(1))).select_over(Time, 0))
    }

    /// The mean cross-entropy of each token but the first, given those before it.
    pub fn loss(&self, tokens: &Tensor<(Time,), i64, D>) -> Result<Tensor<Rank0, f32, D>> {
        let len =
            Time(tokens.len().checked_sub(1).filter(|&len| len > 0).ok_or("the text must have two tokens or more")?);
        let states = self.states(&tokens.narrow(Time, 0, len), &mut Context::default())?;
        Ok(self.logits(states).try_cross_entropy(&tokens.narrow(Time, 1, len))?)
    }
}
