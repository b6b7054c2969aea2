//! GPT-2, from the files that the Hugging Face hub has for it.
pub use models::Result;
use models::settings::Settings;
use shapewise::io::{AnyTensor, Checkpoint, NamedTensors};
use shapewise::nn::{AttentionOptions, Embedding, KvCache, LayerNorm, Linear, MultiHeadAttention};
use shapewise::prelude::*;
use std::path::Path;

/// What `config.json` says of the model.
pub struct Config {
    pub vocab_size: usize,
    /// The longest text, in tokens.
    pub n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: usize,
    n_inner: Option<usize>,
    layer_norm_epsilon: f64,
    tie_word_embeddings: bool,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let mut file = Settings::of_transformers(path, "gpt2")?;
        let config = Self {
            vocab_size: file.require("vocab_size")?,
            n_positions: file.require("n_positions")?,
            n_embd: file.require("n_embd")?,
            n_layer: file.require("n_layer")?,
            n_head: file.require("n_head")?,
            n_inner: file.take("n_inner")?,
            layer_norm_epsilon: file.require("layer_norm_epsilon")?,
            tie_word_embeddings: file.take("tie_word_embeddings")?.unwrap_or(true),
        };
        file.only(serde_json::json!({
            "activation_function": "gelu_new",
            "scale_attn_weights": true,
            "scale_attn_by_inverse_layer_idx": false,
            "is_causal": true,
        }))?;
        // They concern training, half precision or a head that is not run, or transformers does not read them.
        file.no_effect(
            "attn_pdrop embd_pdrop resid_pdrop reorder_and_upcast_attn summary_type summary_use_proj summary_activation \
             summary_proj_to_labels summary_first_dropout n_ctx n_special predict_special_tokens is_decoder",
        );
        file.finish().map(|()| config)
    }
}

#[derive(Module)]
struct Block<D> {
    ln_1: LayerNorm<usize, f32, D>,
    attn: MultiHeadAttention<usize, f32, D>,
    ln_2: LayerNorm<usize, f32, D>,
    up: Linear<usize, usize, f32, D>,
    down: Linear<usize, usize, f32, D>,
}

#[derive(Module)]
pub struct Gpt2<D> {
    wte: Embedding<usize, usize, f32, D>,
    wpe: Embedding<usize, usize, f32, D>,
    h: Vec<Block<D>>,
    ln_f: LayerNorm<usize, f32, D>,
    /// `None` if `wte` is also the output layer.
    lm_head: Option<Embedding<usize, usize, f32, D>>,
}

/// The file's names for the projections, and ours. It stores their weights transposed.
const PROJECTIONS: [(&str, &str); 4] = [
    ("attn.c_attn.", "attn.in_proj_"),
    ("attn.c_proj.", "attn.out_proj."),
    ("mlp.c_fc.", "up."),
    ("mlp.c_proj.", "down."),
];

/// What the model has read so far.
#[derive(Clone, Default)]
pub struct Context {
    caches: Vec<KvCache>,
    len: i64,
}

impl<D: Device> Gpt2<D> {
    pub fn load(dev: &D, config: &Config, weights: &Path) -> Result<Self> {
        let (width, inner) = (config.n_embd, config.n_inner.unwrap_or(config.n_embd.saturating_mul(4)));
        let norm = || LayerNorm { eps: config.layer_norm_epsilon, ..LayerNorm::new(dev, width) };
        let block = |_| {
            let (up, down) = (Linear::new(dev, width, inner), Linear::new(dev, inner, width));
            Ok(Block {
                ln_1: norm(),
                attn: MultiHeadAttention::try_typed(dev, width, config.n_head)?,
                ln_2: norm(),
                up,
                down,
            })
        };
        let [wte, wpe] = [config.vocab_size, config.n_positions].map(|count| Embedding::new(dev, count, width));
        let h = (0..config.n_layer).map(block).collect::<Result<_>>()?;

        let mut state = NamedTensors::new();
        for (name, tensor) in Checkpoint::open(weights)?.read(dev)?.iter() {
            let name = name.strip_prefix("transformer.").unwrap_or(name);
            // Causal masks.
            if [".attn.bias", ".attn.masked_bias"].iter().any(|unused| name.ends_with(unused)) {
                continue;
            }
            match PROJECTIONS.iter().find(|(theirs, _)| name.contains(theirs)) {
                Some((theirs, ours)) if name.ends_with("weight") => {
                    let transposed = tensor.converted::<(usize, usize), f32>()?.t();
                    state.insert(name.replace(theirs, ours), AnyTensor::from(&transposed))
                }
                Some((theirs, ours)) => state.insert(name.replace(theirs, ours), tensor.clone()),
                None => state.insert(name, tensor.clone()),
            };
        }
        // Tied weights may be stored under either name, or both. As in transformers, two that differ are not tied.
        let (head, embedding) = ("lm_head.weight", "wte.weight");
        if config.tie_word_embeddings && state.any(embedding).is_err() {
            state.remove(head).map(|table| state.insert(embedding, table));
        }
        let has_head = !config.tie_word_embeddings || state.any(head).is_ok();
        let lm_head = has_head.then(|| Embedding::new(dev, config.vocab_size, width));
        let mut model = Self { wte, wpe, h, ln_f: norm(), lm_head };
        model.load_state(&state)?;
        model.lm_head.take_if(|head| head.weight.tensor() == model.wte.weight.tensor());
        Ok(model)
    }

    /// Reads one or more further tokens, and returns the logits of the next one.
    pub fn read(&self, dev: &D, tokens: &[i64], context: &mut Context) -> Result<Tensor<(usize,), f32, D>> {
        let last = tokens.len().checked_sub(1).ok_or("there is no token to read")?;
        let last = self.ln_f.forward(self.states(dev, tokens, context)?.select::<0>(last));
        Ok(self.lm_head.as_ref().unwrap_or(&self.wte).weight.tensor().matmul(&last))
    }

    fn states(&self, dev: &D, tokens: &[i64], context: &mut Context) -> Result<Tensor<(usize, usize), f32, D>> {
        let positions = dev.arange(context.len, context.len + tokens.len() as i64, 1);
        let mut x = self.wte.try_lookup(&dev.tensor_from_slice(tokens, (tokens.len(),)), NoTape)?;
        x += self.wpe.try_lookup(&positions, NoTape)?;
        context.caches.resize(self.h.len(), KvCache::new());
        for (block, cache) in self.h.iter().zip(&mut context.caches) {
            x += block.attn.attend_cached(&block.ln_1.forward(x.clone()), cache, &AttentionOptions::causal());
            x += block.down.forward(block.up.forward(block.ln_2.forward(x.clone())).gelu_tanh());
        }
        context.len += tokens.len() as i64;
        Ok(x)
    }
}
