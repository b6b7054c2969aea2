//! GPT-2, from the files that the Hugging Face hub has for it.
use shapewise::io::{AnyTensor, NamedTensors};
use shapewise::nn::{AttentionOptions, Embedding, KvCache, LayerNorm, Linear, MultiHeadAttention};
use shapewise::prelude::*;
use std::path::Path;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What `config.json` says of the model.
#[derive(serde::Deserialize)]
pub struct Config {
    vocab_size: usize,
    /// The longest text, in tokens.
    pub n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: usize,
    n_inner: Option<usize>,
    layer_norm_epsilon: f64,
    pub eos_token_id: Option<i64>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let json: serde_json::Value = serde_json::from_reader(std::io::BufReader::new(std::fs::File::open(path)?))?;
            let standard = serde_json::json!({
                "model_type": "gpt2",
                "activation_function": "gelu_new",
                "scale_attn_weights": true,
                "scale_attn_by_inverse_layer_idx": false,
                "tie_word_embeddings": true,
            });
            for (key, only) in standard.as_object().into_iter().flatten() {
                if let Some(other) = json.get(key).filter(|&given| given != only) {
                    return Err(format!("{key} is {other}, and only {only} is supported").into());
                }
            }
            Ok(serde_json::from_value(json)?)
        };
        read().map_err(|error| format!("{}: {error}", path.display()).into())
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
        let mut model = Self { wte, wpe, h: (0..config.n_layer).map(block).collect::<Result<_>>()?, ln_f: norm() };

        let mut state = NamedTensors::new();
        for (name, tensor) in NamedTensors::load_safetensors(dev, weights)?.iter() {
            let name = name.strip_prefix("transformer.").unwrap_or(name);
            // Causal masks, and a copy of `wte`.
            if [".attn.bias", ".attn.masked_bias", "lm_head.weight"].iter().any(|unused| name.ends_with(unused)) {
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
        model.load_state(&state)?;
        Ok(model)
    }

    /// Reads one or more further tokens, and returns the logits of the next one.
    pub fn read(&self, dev: &D, tokens: &[i64], context: &mut Context) -> Result<Tensor<(usize,), f32, D>> {
        // Attention scores take memory for each pair of a new token and an earlier one.
        const AT_ONCE: usize = 64;
        let mut last = None;
        for tokens in tokens.chunks(AT_ONCE) {
            last = Some(self.states(dev, tokens, context)?.select::<0>(tokens.len() - 1));
        }
        let last = self.ln_f.forward(last.ok_or("there is no token to read")?);
        Ok(self.wte.weight.tensor::<NoTape>().matmul(&last))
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
