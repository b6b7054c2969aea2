//! What `tokenizer_config.json` changes.
use crate::chat::llama;
use crate::folder::assert_refused;
use models::hub::ModelFiles;
use models::tokenizer::ModelTokenizer;
use serde_json::{Value as Json, json};

fn tokens(pipeline: &Json, config: Json, text: &str) -> models::Result<String> {
    let folder = llama().with("tokenizer.json", pipeline.clone()).with("tokenizer_config.json", config);
    let loaded = ModelTokenizer::load(&ModelFiles::open(folder.path().to_str().unwrap())?, 100)?;
    Ok(loaded.tokenizer.encode(text, true)?.get_tokens().join(" "))
}

fn added(id: u32, content: &str) -> Json {
    let token = json!({
        "content": content, "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    json!({ id.to_string(): token })
}

#[test]
fn the_config_changes_the_tokenizer_as_in_transformers() {
    let normalizer =
        json!({ "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": false });
    let bert = json!({ "normalizer": normalizer });
    let pieces = json!({ "type": "BPE", "vocab": { "a": 0, "Ġ": 1, "▁": 2 }, "merges": [], "byte_fallback": true });
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true });
    let gpt2 = json!({ "model": pieces, "pre_tokenizer": bytes });
    let llama = json!({ "model": pieces, "pre_tokenizer": null, "normalizer": { "type": "Prepend", "prepend": "▁" } });
    let of_llama = |legacy| json!({ "tokenizer_class": "LlamaTokenizerFast", "legacy": legacy, "added_tokens_decoder": added(3, "</s>") });
    let cases = [
        (&bert, json!({}), "A b", "[UNK] b"),
        (&bert, json!({ "do_lower_case": true }), "A b", "a b"),
        (&bert, json!({ "added_tokens_decoder": added(12, "<x>") }), "a<x>", "a <x>"),
        (&bert, json!({ "added_tokens_decoder": added(12, "<x>"), "split_special_tokens": true }), "a<x>", "[UNK]"),
        (&gpt2, json!({}), "a", "a"),
        (&gpt2, json!({ "add_prefix_space": true }), "a", "Ġ a"),
        (&llama, of_llama(false), "a</s>a", "▁ a </s> a"),
        (&llama, of_llama(true), "a</s>a", "▁ a </s> ▁ a"),
    ];
    for (pipeline, config, text, want) in cases {
        assert_eq!(tokens(pipeline, config.clone(), text).unwrap(), want, "{config}");
    }
    assert_refused(tokens(&bert, json!({ "added_tokens_decoder": added(40, "<x>") }), "a"), "has id 40");
    assert_refused(tokens(&bert, json!({ "word_tokenizer_type": "mecab" }), "a"), "word_tokenizer_type");
}
