//! The settings of sentence-transformers.
use crate::folder::{Folder, WORDS, assert_refused};
use models::bert::{Batch, Bert, Time};
use serde_json::{Value as Json, json};
use shapewise::prelude::*;
use shapewise::testing::assert_close;

const OF_MODEL: &str = "config_sentence_transformers.json";
const OF_POOLING: &str = "mean/config.json";

fn modules(kinds: &[(&str, &str)]) -> Json {
    kinds
        .iter()
        .map(|(kind, path)| json!({ "type": format!("sentence_transformers.models.{kind}"), "path": path }))
        .collect()
}

fn bert() -> Folder {
    let config = json!({
        "model_type": "bert", "vocab_size": WORDS.len(), "hidden_size": 8, "intermediate_size": 8, "type_vocab_size": 2,
        "num_hidden_layers": 0, "num_attention_heads": 1, "max_position_embeddings": 16, "pad_token_id": 0,
    });
    let tables = [("word", WORDS.len()), ("position", 16), ("token_type", 2)];
    let mut tensors =
        tables.map(|(table, rows)| (format!("embeddings.{table}_embeddings.weight"), vec![rows, 8])).to_vec();
    tensors.extend(["weight", "bias"].map(|part| (format!("embeddings.LayerNorm.{part}"), vec![8])));
    let marks = json!({ "type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2] });
    Folder::new(config, &tensors)
        .with("tokenizer.json", json!({ "post_processor": marks }))
        .with("modules.json", modules(&[("Transformer", ""), ("Pooling", "mean")]))
        .with(OF_POOLING, json!({ "word_embedding_dimension": 8, "pooling_mode_mean_tokens": true }))
}

fn embed(folder: Folder, lines: &str) -> Result<Tensor<DynShape>, String> {
    let folder = folder.with("lines.txt", lines.into());
    folder.run(env!("CARGO_BIN_EXE_embed"), &["lines.txt", "--out", "rows.npy"])?;
    Ok(Tensor::load_npy(&Cpu::default(), folder.path().join("rows.npy")).unwrap())
}

fn prompted() -> Folder {
    bert().with(OF_MODEL, json!({ "prompts": { "task": "h i ", "query": "" }, "default_prompt_name": "task" }))
}

#[test]
fn a_setting_that_changes_the_text_is_followed() {
    let of_encoder = |settings| bert().with("sentence_bert_config.json", settings);
    let cut_at_the_start = json!({ "model_max_length": 4, "truncation_side": "left" });
    let cases = [
        ("a default prompt", prompted(), "h i a b c\nh i d"),
        ("no default prompt", bert().with(OF_MODEL, json!({ "prompts": { "query": "h " } })), "a b c\nd"),
        ("a limit", of_encoder(json!({ "max_seq_length": 4 })), "a b\nd"),
        ("a limit from the left", bert().with("tokenizer_config.json", cut_at_the_start), "b c\nd"),
    ];
    for (case, folder, as_read) in cases {
        assert_eq!(embed(folder, "a b c\nd").unwrap(), embed(bert(), as_read).unwrap(), "{case}");
    }
}

#[test]
fn the_mean_can_leave_out_the_prompt_and_the_last_elements() {
    let (dev, shape) = (Cpu::default(), (Batch(1), Time(5)));
    let (tokens, mask) = (dev.tensor_from_slice(&[1, 10, 11, 3, 2], shape), dev.tensor_from_slice(&[true; 5], shape));
    let states = Bert::load(&dev, bert().path()).unwrap().states(&tokens, &mask).unwrap();
    let sum = states.slice((.., 3..5, 0..6)).sum_axis::<1>().to_dyn();
    let folder =
        prompted().with(OF_POOLING, json!({ "include_prompt": false })).with(OF_MODEL, json!({ "truncate_dim": 6 }));
    assert_close!(embed(folder, "a").unwrap(), &sum / sum.norm());
}

#[test]
fn a_search_has_the_prompts_for_queries_and_documents() {
    let nearest = |folder: Folder, lines: &str, query| {
        let arguments = ["lines.txt", "--query", query, "--top", "9", "--out", "rows.npy"];
        folder.with("lines.txt", lines.into()).run(env!("CARGO_BIN_EXE_embed"), &arguments).unwrap()
    };
    let (lines, prefixed) = (WORDS[3..].join("\n"), format!("f {}", WORDS[3..].join("\nf ")));
    let folder = bert().with(OF_MODEL, json!({ "prompts": { "query": "h h ", "passage": "f " } }));
    let want = nearest(bert(), &prefixed, "h h a").replace("f ", "");
    assert_eq!(nearest(folder, &lines, "a"), want);
    assert_ne!(nearest(bert(), &lines, "a"), want);
}

#[test]
fn a_setting_that_is_not_followed_is_refused() {
    let cases = [
        (OF_POOLING, json!({ "pooling_mode_cls_token": true }), "pooling_mode_cls_token is true"),
        (OF_POOLING, json!({ "pooling_mode": ["mean", "max"] }), "pooling_mode is"),
        (OF_MODEL, json!({ "default_prompt_name": "absent" }), "no prompt named \"absent\""),
        (OF_MODEL, json!({ "similarity_fn_name": "dot" }), "similarity_fn_name is dot"),
        (OF_MODEL, json!({ "model_type": "SparseEncoder" }), "model_type is \"SparseEncoder\""),
        ("sentence_bert_config.json", json!({ "query_length": 4 }), "query_length is not supported"),
        ("tokenizer_config.json", json!({ "padding_side": "left" }), "padding_side is left"),
        ("config.json", json!({ "position_embedding_type": "alibi" }), "position_embedding_type is \"alibi\""),
        ("config.json", json!({ "auto_map": { "AutoModel": "own.Model" } }), "auto_map is not supported"),
        ("modules.json", modules(&[("Transformer", "")]), "must be Transformer, Pooling"),
        ("modules.json", modules(&[("Transformer", "0_BERT"), ("Pooling", "mean")]), "path is \"0_BERT\""),
        ("modules.json", modules(&[("Transformer", ""), ("Pooling", "../mean")]), "not a file within"),
        ("modules.json", modules(&[("Transformer", ""), ("Pooling", "mean"), ("Dense", "2")]), "a Dense module"),
    ];
    for (name, settings, cause) in cases {
        assert_refused(embed(bert().with(name, settings), "a"), cause);
    }
}
