//! How a language model's tokens are drawn, and when its text ends, as its `generation_config.json` says.
use crate::Result;
use crate::settings::Settings;
use serde_json::{Value as Json, json};
use shapewise::ops::SamplingOptions;
use shapewise::prelude::*;
use std::collections::BTreeSet;

const FOLLOWED: &str = "eos_token_id do_sample temperature top_k top_p repetition_penalty max_new_tokens max_length";

/// They concern the cache, what is returned beside the text, beam search, or a batch.
const NO_EFFECT: &str = "transformers_version bos_token_id pad_token_id decoder_start_token_id use_cache \
    cache_implementation cache_config output_attentions output_hidden_states output_scores output_logits \
    return_dict_in_generate renormalize_logits early_stopping length_penalty diversity_penalty low_memory \
    num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold assistant_lookbehind \
    target_lookbehind";

/// The settings that are not implemented, each with the value that turns it off.
fn turned_off() -> Json {
    json!({
        "num_beams": 1, "num_beam_groups": 1, "num_return_sequences": 1, "min_length": 0, "min_new_tokens": 0,
        "typical_p": 1, "min_p": 0, "epsilon_cutoff": 0, "eta_cutoff": 0, "no_repeat_ngram_size": 0,
        "encoder_no_repeat_ngram_size": 0, "encoder_repetition_penalty": 1, "remove_invalid_values": false,
        "token_healing": false, "bad_words_ids": [], "suppress_tokens": [], "begin_suppress_tokens": [],
    })
}

/// Whether a key of `config.json` is a setting of generation. Models had them there before they had a file for them.
pub(crate) fn is_setting(key: &str) -> bool {
    FOLLOWED.split_whitespace().chain(NO_EFFECT.split_whitespace()).any(|known| known == key)
        || turned_off().get(key).is_some()
}

/// How a token is drawn, so far as the user, the model or the program has said.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampling {
    /// At 0, the likeliest token is taken.
    pub temperature: Option<f64>,
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
}

impl Sampling {
    fn or(self, other: Self) -> Self {
        Self {
            temperature: self.temperature.or(other.temperature),
            top_k: self.top_k.or(other.top_k),
            top_p: self.top_p.or(other.top_p),
        }
    }

    pub fn options(self) -> SamplingOptions {
        let options = SamplingOptions::default().temperature(self.temperature.unwrap_or(1.0));
        options.top_k(self.top_k.unwrap_or(usize::MAX)).top_p(self.top_p.unwrap_or(1.0))
    }
}

#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "expected a token's id, or a list of them")]
enum Tokens {
    One(i64),
    Several(Vec<i64>),
}

pub struct Generation {
    /// Each of these ends the text.
    pub end_tokens: Vec<i64>,
    do_sample: Option<bool>,
    sampling: Sampling,
    repetition_penalty: f32,
    max_new_tokens: Option<usize>,
    /// It counts the prompt too.
    max_length: Option<usize>,
}

impl Generation {
    /// From `generation_config.json`, or from `config.json` if the model has no such file.
    #[cfg(feature = "hub")]
    pub fn read(files: &crate::hub::ModelFiles) -> Result<Self> {
        let mut of_model = Settings::read(&files.file("config.json")?)?.split_off(is_setting);
        let Some(path) = files.optional("generation_config.json")? else { return Self::new(of_model) };
        let mut generation = Self::new(Settings::read(&path)?)?;
        if generation.end_tokens.is_empty() {
            generation.end_tokens = end_tokens(&mut of_model)?;
        }
        Ok(generation)
    }

    pub fn new(mut settings: Settings) -> Result<Self> {
        let mut sampling = Sampling {
            temperature: settings.take("temperature")?,
            // 0 keeps every token.
            top_k: settings.take("top_k")?.map(|count| if count == 0 { usize::MAX } else { count }),
            top_p: settings.take("top_p")?,
        };
        let do_sample = settings.take("do_sample")?;
        if do_sample == Some(true) {
            // A file leaves out what has the default of transformers.
            sampling = sampling.or(Sampling { temperature: Some(1.0), top_k: Some(50), top_p: Some(1.0) });
        }
        let repetition_penalty = settings.take("repetition_penalty")?.unwrap_or(1.0);
        if repetition_penalty <= 0.0 {
            return Err(settings.error(format!("repetition_penalty is {repetition_penalty}; it must be above 0")));
        }
        let generation = Self {
            end_tokens: end_tokens(&mut settings)?,
            do_sample,
            sampling,
            repetition_penalty,
            max_new_tokens: settings.take("max_new_tokens")?,
            // Old files list every default of transformers, and 20 is that one.
            max_length: settings.take("max_length")?.filter(|&len| len != 20),
        };
        settings.only(turned_off())?;
        settings.no_effect(NO_EFFECT);
        settings.finish().map(|()| generation)
    }

    /// What the user has `chosen`, then what the model says, and then the program's `defaults`.
    pub fn sampling(&self, chosen: Sampling, defaults: Sampling) -> Sampling {
        let draws = chosen != Sampling::default() || self.do_sample.unwrap_or(defaults.temperature != Some(0.0));
        if draws { chosen.or(self.sampling).or(defaults) } else { Sampling { temperature: Some(0.0), ..defaults } }
    }

    /// The most tokens to add to a prompt, unless the user says. `default` is the program's.
    pub fn max_tokens(&self, prompt_len: usize, default: usize) -> usize {
        self.max_new_tokens.unwrap_or(default.min(self.max_length.unwrap_or(usize::MAX).saturating_sub(prompt_len)))
    }

    /// The logits, with those of the tokens in `text` made less likely by the repetition penalty.
    pub fn penalized<V: Dim, D: Device>(&self, logits: Tensor<(V,), f32, D>, text: &[i64]) -> Tensor<(V,), f32, D> {
        if self.repetition_penalty == 1.0 {
            return logits;
        }
        let mut values = logits.to_vec();
        for &token in BTreeSet::from_iter(text) {
            let (logit, penalty) = (&mut values[token as usize], self.repetition_penalty);
            *logit = if *logit < 0.0 { *logit * penalty } else { *logit / penalty };
        }
        logits.device().tensor_from_vec(values, logits.shape())
    }
}

fn end_tokens(settings: &mut Settings) -> Result<Vec<i64>> {
    Ok(match settings.take("eos_token_id")? {
        Some(Tokens::One(token)) => vec![token],
        Some(Tokens::Several(tokens)) => tokens,
        None => Vec::new(),
    })
}
