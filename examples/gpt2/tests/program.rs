//! The program, on a tiny model that the test writes.
#[path = "../../models/tests/programs/folder.rs"]
mod folder;

use folder::{Folder, WORDS, assert_refused};
use serde_json::json;
use shapewise::io::NamedTensors;
use shapewise::prelude::*;

fn gpt2() -> Folder {
    let config = json!({
        "model_type": "gpt2", "vocab_size": WORDS.len(), "n_positions": 32, "n_embd": 8, "n_layer": 0, "n_head": 1,
        "layer_norm_epsilon": 1e-5, "n_ctx": 32, "summary_type": "cls_index",
    });
    let tensors = [
        ("wte.weight", vec![WORDS.len(), 8]),
        ("wpe.weight", vec![32, 8]),
        ("ln_f.weight", vec![8]),
        ("ln_f.bias", vec![8]),
    ];
    Folder::new(config, &tensors.map(|(name, dims)| (format!("transformer.{name}"), dims)))
}

/// The words that follow the prompt.
fn continuation(folder: Folder) -> Result<String, String> {
    let text = folder.run(env!("CARGO_BIN_EXE_gpt2"), &["--prompt", "a b c", "--tokens", "6"])?;
    Ok(text.trim_end().strip_prefix("a b c").unwrap().into())
}

#[test]
fn padding_and_truncation_in_the_tokenizers_file_leave_the_prompt_whole() {
    let padding = json!({
        "strategy": { "Fixed": 16 }, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[UNK]",
    });
    let truncation = json!({ "direction": "Right", "max_length": 1, "strategy": "LongestFirst", "stride": 0 });
    let want = continuation(gpt2()).unwrap();
    for stored in [json!({ "padding": padding }), json!({ "truncation": truncation })] {
        assert_eq!(continuation(gpt2().with("tokenizer.json", stored.clone())).unwrap(), want, "{stored}");
    }
}

#[test]
fn a_stored_head_is_used() {
    // Every logit is 0, so the first token wins.
    let zeros = |weights: &mut NamedTensors| {
        weights.insert("lm_head.weight", &Cpu::default().zeros_of::<_, f32>((WORDS.len(), 8)));
    };
    let first_tokens = WORDS[0].repeat(6);
    assert_ne!(continuation(gpt2()).unwrap(), first_tokens);
    for is_tied in [true, false] {
        let folder = gpt2().with("config.json", json!({ "tie_word_embeddings": is_tied }));
        assert_eq!(continuation(folder.with_weights(zeros)).unwrap(), first_tokens);
    }
    let ended = gpt2().with_weights(zeros).with("generation_config.json", json!({ "eos_token_id": [5, 0] }));
    assert_eq!(continuation(ended).unwrap(), "");
}

#[test]
fn a_setting_that_is_not_followed_is_refused() {
    let cases = [
        ("config.json", json!({ "activation_function": "relu" }), "activation_function is \"relu\""),
        ("config.json", json!({ "pruned_heads": { "0": [1] } }), "pruned_heads is not supported"),
        ("config.json", json!({ "tie_word_embeddings": false }), "lm_head.weight"),
        ("generation_config.json", json!({ "no_repeat_ngram_size": 3 }), "no_repeat_ngram_size is 3"),
    ];
    for (name, settings, cause) in cases {
        assert_refused(continuation(gpt2().with(name, settings)), cause);
    }
}
