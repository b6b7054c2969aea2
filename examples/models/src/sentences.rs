//! What the files of sentence-transformers say of how a text becomes a vector. A plain BERT has none of them.
use crate::hub::ModelFiles;
use crate::settings::Settings;
use crate::{Result, in_file, read_json};
use serde_json::json;
use std::collections::BTreeMap;
use std::num::NonZero;

/// What is put before each text.
pub struct Prompts {
    /// As by `encode`.
    pub default: String,
    /// For what is searched for, as by `encode_query`.
    pub query: String,
    /// For what is searched in, as by `encode_document`.
    pub document: String,
}

pub struct SentenceSettings {
    pub prompts: Prompts,
    /// Whether a prompt's tokens count in the mean.
    pub pools_the_prompt: bool,
    /// The longest text, in tokens.
    pub max_length: Option<usize>,
    pub lowercase: bool,
    /// How many of a vector's elements are kept.
    pub truncate_dim: Option<NonZero<usize>>,
}

impl SentenceSettings {
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let (pools_the_prompt, is_normalized) = read_modules(files)?;

        let mut encoder = files.settings("sentence_bert_config.json")?;
        let (max_length, lowercase) =
            (encoder.take("max_seq_length")?, encoder.take("do_lower_case")?.unwrap_or(false));
        encoder.only(json!({
            "transformer_task": "feature-extraction",
            "modality_config": { "text": { "method": "forward", "method_output_name": "last_hidden_state" } },
            "module_output_name": "token_embeddings",
        }))?;
        encoder.no_effect("unpad_inputs");
        encoder.finish()?;

        let mut model = files.settings("config_sentence_transformers.json")?;
        let (prompts, truncate_dim) = (prompts(&mut model)?, model.take("truncate_dim")?);
        // Among vectors of length 1, these give the order of the cosine.
        let is_like_cosine =
            |name: &str| ["dot", "euclidean"].contains(&name) && is_normalized && truncate_dim.is_none();
        if let Some(other) =
            model.take::<String>("similarity_fn_name")?.filter(|name| name != "cosine" && !is_like_cosine(name))
        {
            return Err(model.error(format!("similarity_fn_name is {other}, and only cosine is supported")));
        }
        model.only(json!({ "model_type": "SentenceTransformer" }))?;
        model.finish().map(|()| Self { prompts, pools_the_prompt, max_length, lowercase, truncate_dim })
    }
}

fn prompts(model: &mut Settings) -> Result<Prompts> {
    let all: BTreeMap<String, Option<String>> = model.take("prompts")?.unwrap_or_default();
    let default = match model.take::<String>("default_prompt_name")? {
        Some(name) => all.get(&name).ok_or_else(|| model.error(format!("it has no prompt named {name:?}")))?.clone(),
        None => None,
    };
    let first_of = |names: &[&str]| {
        let named = names.iter().find_map(|&name| all.get(name)?.clone().filter(|prompt| !prompt.is_empty()));
        named.or(default.clone()).unwrap_or_default()
    };
    Ok(Prompts {
        default: first_of(&[]),
        query: first_of(&["query"]),
        document: first_of(&["document", "passage", "corpus"]),
    })
}

/// Whether the mean takes in the prompt, and whether it is then given length 1. Any other pipeline is refused.
fn read_modules(files: &ModelFiles) -> Result<(bool, bool)> {
    let Some(path) = files.optional("modules.json")? else { return Ok((true, false)) };
    let (mut kinds, mut pools_the_prompt) = (Vec::new(), true);
    for fields in read_json::<Vec<_>>(&path)? {
        let mut module = Settings::new(&path, String::new(), fields);
        let kind = module.require::<String>("type")?.rsplit('.').next().unwrap_or_default().to_owned();
        match &*kind {
            "Transformer" => module.only(json!({ "path": "" }))?,
            "Pooling" => {
                let config = format!("{}/config.json", module.require::<String>("path")?);
                pools_the_prompt = read_pooling(Settings::read(&files.file(&config)?)?)?;
            }
            "Normalize" => module.no_effect("path"),
            other => return Err(module.error(format!("it has a {other} module, which is not supported"))),
        }
        module.only(json!({ "kwargs": [] }))?;
        module.no_effect("idx name");
        module.finish()?;
        kinds.push(kind);
    }
    if kinds != ["Transformer", "Pooling"] && kinds != ["Transformer", "Pooling", "Normalize"] {
        return Err(in_file(&path)(format!(
            "its modules are {kinds:?}, and must be Transformer, Pooling and perhaps Normalize"
        )));
    }
    Ok((pools_the_prompt, kinds.len() == 3))
}

/// Whether the mean takes in the prompt.
fn read_pooling(mut pooling: Settings) -> Result<bool> {
    let include_prompt = pooling.take("include_prompt")?.unwrap_or(true);
    pooling.only(json!({
        "pooling_mode": "mean", "pooling_mode_mean_tokens": true, "pooling_mode_cls_token": false,
        "pooling_mode_max_tokens": false, "pooling_mode_mean_sqrt_len_tokens": false,
        "pooling_mode_weightedmean_tokens": false, "pooling_mode_lasttoken": false,
    }))?;
    pooling.no_effect("word_embedding_dimension embedding_dimension");
    pooling.finish().map(|()| include_prompt)
}
