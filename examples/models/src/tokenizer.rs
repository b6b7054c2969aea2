//! A model's tokenizer as transformers makes it: `tokenizer.json`, as changed by `tokenizer_config.json`.
use crate::hub::ModelFiles;
use crate::settings::Settings;
use crate::{Result, in_file, read_json};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tokenizers::{AddedToken, Tokenizer, TruncationDirection};

/// They concern decoding with WordPiece, a batch, or a call's defaults, or transformers prefers `tokenizer.json` to them.
const NO_EFFECT: &str = "name_or_path tokenizer_file full_tokenizer_file special_tokens_map_file vocab_file \
    merges_file vocab_size backend use_fast from_slow is_local local_files_only processor_class model_input_names \
    add_bos_token add_eos_token additional_special_tokens extra_special_tokens model_specific_special_tokens \
    do_basic_tokenize never_split errors trim_offsets sp_model_kwargs spaces_between_special_tokens \
    clean_up_tokenization_spaces use_default_system_prompt response_schema response_template max_length stride \
    truncation truncation_strategy padding pad_to_multiple_of pad_token_type_id";

/// The tokenizer, and what its settings say to the programs that use it.
pub struct ModelTokenizer {
    /// It neither pads nor truncates, whatever its file says.
    pub tokenizer: Tokenizer,
    /// The text of `bos_token`, `pad_token` and their kin.
    pub special_tokens: BTreeMap<String, String>,
    /// One template, or a list of named ones.
    pub chat_template: Option<Json>,
    /// The longest text, in tokens.
    pub max_length: Option<usize>,
    pub truncation_side: TruncationDirection,
    pub pads_on_the_left: bool,
}

#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "expected a token's text")]
enum Token {
    Text(String),
    Described { content: String },
}

#[derive(PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Side {
    Left,
    Right,
}

impl ModelTokenizer {
    /// `vocab_size` is the model's.
    pub fn load(files: &ModelFiles, vocab_size: usize) -> Result<Self> {
        let (path, mut config) = (files.file("tokenizer.json")?, files.settings("tokenizer_config.json")?);
        let class: String = config.take("tokenizer_class")?.unwrap_or_default();
        let (class, mut pipeline) = (class.trim_end_matches("Fast"), read_json::<serde_json::Map<_, _>>(&path)?.into());
        configure(&mut pipeline, class, &mut config)?;
        let mut tokenizer: Tokenizer = pipeline.to_string().parse().map_err(in_file(&path))?;
        tokenizer.with_padding(None).with_truncation(None)?;
        tokenizer.set_encode_special_tokens(config.take("split_special_tokens")?.unwrap_or(false));

        let mut special_tokens = default_tokens(class);
        take_tokens(&mut config, &mut special_tokens)?;
        match config.take::<BTreeMap<u32, AddedToken>>("added_tokens_decoder")? {
            Some(added) => add_tokens(&mut tokenizer, added).map_err(|reason| config.error(reason))?,
            // Older models have a file for them.
            None => take_tokens(&mut files.settings("special_tokens_map.json")?, &mut special_tokens)?,
        }
        let size = tokenizer.get_vocab_size(true);
        if size > vocab_size {
            return Err(in_file(&path)(format!("it has {size} tokens, and the model only {vocab_size}")));
        }
        let cuts_the_start = config.take("truncation_side")? == Some(Side::Left);
        let loaded = Self {
            tokenizer,
            special_tokens,
            chat_template: config.take("chat_template")?,
            // No limit is written as 10^30.
            max_length: config.take::<f64>("model_max_length")?.or(config.take("max_len")?).map(|len| len as usize),
            truncation_side: if cuts_the_start { TruncationDirection::Left } else { TruncationDirection::Right },
            pads_on_the_left: config.take("padding_side")? == Some(Side::Left),
        };
        config.no_effect(NO_EFFECT);
        config.finish().map(|()| loaded)
    }
}

/// Changes the JSON of a tokenizer, as transformers does for a tokenizer of this `class`.
fn configure(pipeline: &mut Json, class: &str, config: &mut Settings) -> Result<()> {
    let of_bert = [
        ("do_lower_case", "lowercase"),
        ("strip_accents", "strip_accents"),
        ("tokenize_chinese_chars", "handle_chinese_chars"),
    ];
    for (key, field) in of_bert {
        if let Some(value) = config.take::<bool>(key)?.filter(|_| pipeline["normalizer"]["type"] == "BertNormalizer") {
            pipeline["normalizer"][field] = value.into();
        }
    }
    let (prefix_space, legacy) = (config.take::<bool>("add_prefix_space")?, config.take("legacy")? == Some(true));
    if class == "LlamaTokenizer" && pipeline["model"]["byte_fallback"] == true {
        let scheme = match (prefix_space, legacy) {
            (Some(false), _) => "never",
            (_, true) => "always",
            (_, false) => "first",
        };
        pipeline["normalizer"] = Json::Null;
        pipeline["pre_tokenizer"] =
            json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false });
    } else if let Some(prefix_space) = prefix_space.filter(|_| pipeline["pre_tokenizer"]["type"] == "ByteLevel") {
        pipeline["pre_tokenizer"]["add_prefix_space"] = prefix_space.into();
    } else if prefix_space == Some(true) {
        return Err(config.error("add_prefix_space is true, which is not supported for this kind of tokenizer"));
    }
    // It splits words at random, for training.
    if let Some(dropout) = pipeline.pointer_mut("/model/dropout") {
        *dropout = Json::Null;
    }
    Ok(())
}

fn default_tokens(class: &str) -> BTreeMap<String, String> {
    let texts: &[_] = match class {
        "LlamaTokenizer" => &["<s>", "</s>", "<unk>"],
        "GPT2Tokenizer" => &["<|endoftext|>"; 3],
        _ => &[],
    };
    ["bos_token", "eos_token", "unk_token"]
        .into_iter()
        .zip(texts)
        .map(|(key, &text)| (key.into(), text.into()))
        .collect()
}

fn take_tokens(settings: &mut Settings, tokens: &mut BTreeMap<String, String>) -> Result<()> {
    let is_token = |key: &&str| key.ends_with("_token") && !key.starts_with("add_");
    for key in Vec::from_iter(settings.keys().filter(is_token).map(String::from)) {
        let (Token::Text(text) | Token::Described { content: text }) = settings.require(&key)?;
        tokens.insert(key, text);
    }
    Ok(())
}

/// Adds those that `tokenizer.json` lacks.
fn add_tokens(tokenizer: &mut Tokenizer, added: BTreeMap<u32, AddedToken>) -> Result<()> {
    let known = tokenizer.get_added_tokens_decoder();
    for (id, token) in added.into_iter().filter(|(id, token)| known.get(id) != Some(token)) {
        let tokens = std::slice::from_ref(&token);
        _ = if token.special { tokenizer.add_special_tokens(tokens) } else { tokenizer.add_tokens(tokens) };
        if tokenizer.token_to_id(&token.content) != Some(id) {
            return Err(
                format!("the added token {:?} has id {id}, and another in tokenizer.json", token.content).into()
            );
        }
    }
    Ok(())
}

/// Token ids as a tensor's elements.
pub fn ids(encoding: &tokenizers::Encoding) -> Vec<i64> {
    encoding.get_ids().iter().map(|&id| id.into()).collect()
}
