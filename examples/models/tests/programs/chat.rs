//! A Llama's settings, and those of generation.
use crate::folder::{Folder, WORDS, assert_refused};
use models::generation::{Generation, Sampling};
use models::hub::ModelFiles;
use models::llama::{Config, Context, Llama, Time};
use serde_json::{Value as Json, json};
use shapewise::io::NamedTensors;
use shapewise::prelude::*;
use shapewise::testing::assert_close;

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

pub fn llama() -> Folder {
    let config = json!({
        "model_type": "llama", "vocab_size": WORDS.len(), "hidden_size": 8, "intermediate_size": 8,
        "num_hidden_layers": 1, "num_attention_heads": 1, "rms_norm_eps": 1e-5, "max_position_embeddings": 1024,
        "tie_word_embeddings": true, "_name_or_path": "tiny", "rope_scaling": null, "torch_dtype": "float32",
    });
    let mut tensors = vec![(EMBEDDING.into(), vec![WORDS.len(), 8]), ("model.norm.weight".into(), vec![8])];
    for matrix in ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"] {
        tensors.push((format!("model.layers.0.{matrix}_proj.weight"), vec![8, 8]));
    }
    tensors
        .extend(["input", "post_attention"].map(|norm| (format!("model.layers.0.{norm}_layernorm.weight"), vec![8])));
    Folder::new(config, &tensors).with("tokenizer_config.json", json!({ "chat_template": "{{ messages[0].content }}" }))
}

fn logits(folder: &Folder) -> Tensor<DynShape> {
    let dev = Cpu::default();
    let (model, tokens) =
        (Llama::<f32>::load(&dev, folder.path()).unwrap(), dev.tensor_from_slice(&[3, 4, 5], (Time(3),)));
    model.read(&tokens, &mut Context::default()).unwrap().to_dyn()
}

fn reply(folder: &Folder, arguments: &[&str]) -> Vec<String> {
    let text = folder.run(env!("CARGO_BIN_EXE_chat"), &[&["--prompt", "a b"], arguments].concat()).unwrap();
    text.split_whitespace().map(String::from).collect()
}

#[test]
fn a_stored_head_is_used_although_the_config_ties_it() {
    let add_head = |factor: f64| {
        move |weights: &mut NamedTensors| {
            _ = weights.insert(HEAD, &(weights.get::<DynShape, f32>(EMBEDDING).unwrap() * factor))
        }
    };
    let tied = logits(&llama());
    assert_close!(logits(&llama().with_weights(add_head(-2.0))), &tied * -2.0);

    let twice = llama().with_weights(add_head(1.0));
    let count = |folder: &Folder| Llama::<f32>::load(&Cpu::default(), folder.path()).unwrap().summary().parameters;
    assert_eq!(count(&twice), count(&llama()));
    assert_eq!(logits(&twice.with_weights(|weights| _ = weights.remove(EMBEDDING))), tied);

    let untied = llama().with("config.json", json!({ "tie_word_embeddings": false }));
    assert_refused(Llama::<f32>::load(&Cpu::default(), untied.path()), "lm_head.weight is missing");
}

#[test]
fn rotary_frequencies_are_those_of_transformers() {
    let (plain, quarter) = ([1.0, 0.1, 0.01, 0.001], [0.25, 0.025, 0.0025, 0.00025]);
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 512,
    });
    let cases = [
        (json!({}), plain),
        (json!({ "rope_scaling": { "rope_type": "default" } }), plain),
        (json!({ "rope_theta": 16 }), [1.0, 0.5, 0.25, 0.125]),
        (json!({ "rope_theta": 5, "rope_parameters": { "rope_theta": 16 } }), [1.0, 0.5, 0.25, 0.125]),
        (json!({ "rope_parameters": { "type": "linear", "factor": 4 } }), quarter),
        (json!({ "rope_scaling": { "rope_type": "linear", "type": "linear", "factor": 4.0 } }), quarter),
        (
            json!({ "rope_theta": 5e5, "rope_scaling": llama3 }),
            [1.0, 0.0273441373147213, 0.00017677669529663688, 6.647869871181236e-6],
        ),
    ];
    let (dev, unscaled) = (Cpu::default(), logits(&llama()));
    for (settings, want) in cases {
        let folder = llama().with("config.json", settings.clone());
        let got = dev.tensor_from_vec(Config::read(folder.path()).unwrap().rotary_frequencies, (Const::<4>,));
        assert_close!(
            got,
            dev.tensor(want),
            rtol = 1e-12,
            atol = 0.0,
            message_with = |why| format!("{settings}: {why}")
        );
        assert_eq!(logits(&folder) == unscaled, want == plain, "{settings}");
    }
}

#[test]
fn a_setting_that_is_not_followed_is_refused() {
    let cases = [
        (json!({ "rope_parameters": { "type": "yarn", "factor": 4 } }), "rope_type is yarn"),
        (json!({ "rope_scaling": { "rope_type": "dynamic", "factor": 4 } }), "rope_type is dynamic"),
        (json!({ "rope_scaling": { "rope_type": "linear" } }), "rope_scaling.factor is missing"),
        (json!({ "rope_scaling": { "rope_type": "linear", "factor": 0 } }), "must be above 0"),
        (json!({ "rope_parameters": { "partial_rotary_factor": 0.5 } }), "partial_rotary_factor is 0.5"),
        (json!({ "rope_parameters": { "full_attention": { "rope_theta": 5 } } }), "rope_parameters.full_attention"),
        (json!({ "quantization_config": { "quant_method": "fp8" } }), "quantization_config is not supported"),
        (json!({ "sliding_window": 4 }), "sliding_window is not supported"),
        (json!({ "is_causal": false }), "is_causal is false"),
        (json!({ "attention_bias": true }), "attention_bias is true"),
        (json!({ "hidden_size": "8" }), "in hidden_size, invalid type"),
        (json!({ "model_type": "qwen2" }), "the architecture is qwen2"),
    ];
    for (settings, cause) in cases {
        assert_refused(Config::read(llama().with("config.json", settings).path()), cause);
    }
}

fn generation(name: &str, settings: Json) -> models::Result<Generation> {
    Generation::read(&ModelFiles::open(llama().with(name, settings).path().to_str().unwrap())?)
}

#[test]
fn the_user_overrules_the_model_and_the_model_the_program() {
    let all = |t, k, p| Sampling { temperature: Some(t), top_k: Some(k), top_p: Some(p) };
    let (nothing, hot) = (Sampling::default(), Sampling { temperature: Some(2.0), ..Sampling::default() });
    let cases = [
        (json!({}), nothing, all(0.6, 7, 0.9)),
        (json!({ "do_sample": true, "top_p": 0.5 }), nothing, all(1.0, 50, 0.5)),
        (json!({ "do_sample": true, "temperature": 0.1, "top_k": 0 }), hot, all(2.0, usize::MAX, 1.0)),
        (json!({ "do_sample": false, "temperature": 0.1 }), nothing, all(0.0, 7, 0.9)),
        (json!({ "do_sample": false }), hot, all(2.0, 7, 0.9)),
    ];
    for name in ["generation_config.json", "config.json"] {
        for (settings, chosen, want) in cases.clone() {
            assert_eq!(
                generation(name, settings.clone()).unwrap().sampling(chosen, all(0.6, 7, 0.9)),
                want,
                "{settings}"
            );
        }
        assert_refused(generation(name, json!({ "num_beams": 4 })), "num_beams is 4");
    }
    assert_refused(generation("generation_config.json", json!({ "stop_strings": ["a"] })), "stop_strings");
}

#[test]
fn a_reply_follows_the_settings_of_generation() {
    let with = |settings| llama().with("generation_config.json", settings);
    let plain = reply(&llama(), &["--greedy", "--tokens", "6"]);
    assert_eq!(reply(&with(json!({ "do_sample": false, "max_new_tokens": 6 })), &[]), plain);
    assert_eq!(reply(&with(json!({ "max_length": 5 })), &["--greedy"]), plain[..3]);

    let first = WORDS.iter().position(|word| *word == plain[0]);
    let ended = with(json!({ "bos_token_id": 1 })).with("config.json", json!({ "eos_token_id": [99, first] }));
    assert_eq!(reply(&ended, &["--greedy"]), [""; 0]);

    let penalty = json!({ "repetition_penalty": 2 });
    let (logits, penalized) = (Cpu::default().tensor([4.0, -1.0, 3.0]), generation("config.json", penalty).unwrap());
    assert_eq!(penalized.penalized(logits, &[0, 1, 0]).array(), [2.0, -2.0, 3.0]);
    assert_ne!(reply(&with(json!({ "repetition_penalty": 100 })), &["--greedy", "--tokens", "6"]), plain);
}

#[test]
fn adapters_that_finetune_saves_change_the_loss_and_load_into_chat() {
    let folder = llama().with("text.txt", "a b c d a b c d a b c d".into());
    let arguments = ["text.txt", "--rank", "2", "--rate", "0.05", "--steps", "40"];
    let losses = folder.run(env!("CARGO_BIN_EXE_finetune"), &arguments).unwrap();
    assert!(losses.contains("loss after 0."), "{losses}");
    assert_eq!(reply(&folder, &["--adapter", "adapter.safetensors", "--greedy", "--tokens", "3"]), ["c", "d", "a"]);
}
