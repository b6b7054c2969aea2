//! A BERT encoder, such as sentence-transformers/all-MiniLM-L6-v2.
use crate::settings::Settings;
use crate::{Result, load_weights};
use serde_json::json;
use shapewise::io::Checkpoint;
use shapewise::nn::{AttentionOptions, Embedding, LayerNorm, Linear};
use shapewise::prelude::*;
use std::path::Path;

dims!(pub Batch, pub Time, pub Width, Inner, Head);

type States<D> = Tensor<(Batch, Time, Width), f32, D>;

pub struct Config {
    pub vocab_size: usize,
    /// The longest text, in tokens.
    pub max_position_embeddings: usize,
    type_vocab_size: usize,
    pub hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f64,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut file = Settings::of_transformers(&folder.join("config.json"), "bert")?;
        let config = Self {
            vocab_size: file.require("vocab_size")?,
            max_position_embeddings: file.require("max_position_embeddings")?,
            type_vocab_size: file.require("type_vocab_size")?,
            hidden_size: file.require("hidden_size")?,
            intermediate_size: file.require("intermediate_size")?,
            num_hidden_layers: file.require("num_hidden_layers")?,
            num_attention_heads: file.require("num_attention_heads")?,
            layer_norm_eps: file.take("layer_norm_eps")?.unwrap_or(1e-12),
        };
        file.only(json!({
            "hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": false, "is_causal": false,
            "directionality": "bidi",
        }))?;
        // They concern training, or a head that is not run.
        file.no_effect(
            "hidden_dropout_prob attention_probs_dropout_prob classifier_dropout tie_word_embeddings pooler_type \
             pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head",
        );
        file.finish().map(|()| config)
    }
}

/// A projection back to the width, added to the shortcut and normalized.
#[derive(Module)]
struct Output<I, D> {
    dense: Linear<I, Width, f32, D>,
    #[module(rename = "LayerNorm")]
    norm: LayerNorm<Width, f32, D>,
}

#[derive(Module)]
struct Layer<D> {
    #[module(rename = "attention.self.query")]
    queries: Linear<Width, Width, f32, D>,
    #[module(rename = "attention.self.key")]
    keys: Linear<Width, Width, f32, D>,
    #[module(rename = "attention.self.value")]
    values: Linear<Width, Width, f32, D>,
    #[module(rename = "attention.output")]
    merge: Output<Width, D>,
    #[module(rename = "intermediate.dense")]
    up: Linear<Width, Inner, f32, D>,
    output: Output<Inner, D>,
}

#[derive(Module)]
pub struct Bert<D = Cpu> {
    #[module(rename = "embeddings.word_embeddings")]
    words: Embedding<usize, Width, f32, D>,
    #[module(rename = "embeddings.position_embeddings")]
    positions: Embedding<Time, Width, f32, D>,
    #[module(rename = "embeddings.token_type_embeddings")]
    segments: Embedding<usize, Width, f32, D>,
    #[module(rename = "embeddings.LayerNorm")]
    norm: LayerNorm<Width, f32, D>,
    #[module(rename = "encoder.layer")]
    layers: Vec<Layer<D>>,
    heads: Head,
}

impl<D: Device> Bert<D> {
    pub fn load(dev: &D, folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let (width, inner) = (Width(config.hidden_size), Inner(config.intermediate_size));
        let (norm, square) = (
            || LayerNorm { eps: config.layer_norm_eps, ..LayerNorm::new(dev, width) },
            || Linear::new(dev, width, width),
        );
        let layer = |_| Layer {
            queries: square(),
            keys: square(),
            values: square(),
            merge: Output { dense: square(), norm: norm() },
            up: Linear::new(dev, width, inner),
            output: Output { dense: Linear::new(dev, inner, width), norm: norm() },
        };
        let mut model = Self {
            words: Embedding::new(dev, config.vocab_size, width),
            positions: Embedding::new(dev, Time(config.max_position_embeddings), width),
            segments: Embedding::new(dev, config.type_vocab_size, width),
            norm: norm(),
            layers: (0..config.num_hidden_layers).map(layer).collect(),
            heads: Head(config.num_attention_heads),
        };
        // A checkpoint with a head has the encoder under `bert.`, and an old one has TensorFlow's names for the norms.
        let ours = |name: &str| name.trim_start_matches("bert.").replace(".gamma", ".weight").replace(".beta", ".bias");
        load_weights(&mut model, &Checkpoint::open(folder)?.renamed(|name| Some(ours(name)))?)?;
        Ok(model)
    }

    /// The final state of each token. `mask` is false for padding.
    pub fn states(
        &self,
        tokens: &Tensor<(Batch, Time), i64, D>,
        mask: &Tensor<(Batch, Time), bool, D>,
    ) -> Result<States<D>> {
        let positions = self.positions.weight.tensor().try_narrow(Time, 0, tokens.dim(Time))?;
        let mut x = self
            .norm
            .forward(self.words.try_forward(tokens)? + (positions + self.segments.weight.tensor().select::<0>(0)));
        let options = AttentionOptions::default().mask(&rearrange!("b t -> b 1 1 t", mask));
        for layer in &self.layers {
            let [queries, keys, values] = [&layer.queries, &layer.keys, &layer.values]
                .map(|projection| rearrange!("b t (h d) -> b h t d", projection.forward(&x), h = self.heads));
            let mixed = rearrange!("b h t d -> b t (h d)", queries.try_attention(&keys, &values, &options)?);
            x = layer.merge.norm.forward(layer.merge.dense.forward(mixed) + x);
            x = layer.output.norm.forward(layer.output.dense.forward(layer.up.forward(&x).gelu()) + x);
        }
        Ok(x)
    }

    /// A vector of length 1 for each sentence: the mean of its tokens' states.
    pub fn embed(
        &self,
        tokens: &Tensor<(Batch, Time), i64, D>,
        mask: &Tensor<(Batch, Time), bool, D>,
    ) -> Result<Tensor<(Batch, Width), f32, D>> {
        Ok(unit_mean(&self.states(tokens, mask)?, mask))
    }
}

/// For each sentence, the mean of the states that `mask` picks, scaled to length 1.
pub fn unit_mean<D: Device>(
    states: &States<D>,
    mask: &Tensor<(Batch, Time), bool, D>,
) -> Tensor<(Batch, Width), f32, D> {
    let sums = einsum!("b t, b t w -> b w", mask.to_dtype::<f32>(), states);
    &sums / sums.norm_over(Keep(Width)).clamp_min(1e-12)
}
