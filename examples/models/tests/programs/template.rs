//! Chat templates. Each expected text is what transformers 5.27 renders.
use crate::chat::llama;
use crate::folder::{Folder, WORDS, assert_refused};
use models::hub::ModelFiles;
use models::tokenizer::ModelTokenizer;
use serde_json::json;

fn rendered(folder: Folder) -> models::Result<String> {
    let files = ModelFiles::open(folder.path().to_str().unwrap())?;
    models::template::chat_text(&files, &ModelTokenizer::load(&files, WORDS.len())?, r#"<é> "b""#)
}

#[test]
fn the_file_wins_over_the_config_and_the_default_over_other_names() {
    let with = |templates| llama().with("tokenizer_config.json", json!({ "chat_template": templates }));
    let named = |names: [&str; 2]| with(names.map(|name| json!({ "name": name, "template": name })).into());
    assert_eq!(rendered(with("old".into()).with("chat_template.jinja", "new\n".into())).unwrap(), "new");
    assert_eq!(rendered(named(["tool_use", "default"])).unwrap(), "default");
    assert_refused(rendered(named(["tool_use", "rag"])), "none of the chat templates is named default");
    assert_refused(rendered(with(json!(null))), "no chat template");
}

#[test]
fn a_template_has_what_transformers_gives_it() {
    let cases = [
        ("{% if tools is not none %}T{% endif %}{% if documents is none %}d{% endif %}{{ tools is defined }}", "dTrue"),
        ("{% if tools is iterable and tools | length > 0 %}T{% endif %}{{ messages[0].content is sequence }}", "True"),
        ("{{ pad_token }}{{ bos_token is defined }}{{ image_token }}", "<pad>False<i>"),
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": "<é> \"b\""}]"#),
        (
            "{{ messages[0] | tojson(indent=2, sort_keys=true) }}",
            "{\n  \"content\": \"<é> \\\"b\\\"\",\n  \"role\": \"user\"\n}",
        ),
        (
            "{{ [messages[0].content, 1.0, none, {}] | tojson(ensure_ascii=true, separators=[',', ':']) }}",
            r#"["<\u00e9> \"b\"",1.0,null,{}]"#,
        ),
        (
            "{% set x = 1 %}\n  {% generation %}\n{% set x = 2 %}generation {{ x }} {%- endgeneration -%} {{ x }}",
            "generation 21",
        ),
        ("{{ strftime_now('%Y-%m-%d %b') | length }}", "14"),
    ];
    let with = |template: &str| {
        let folder = llama().with("tokenizer_config.json", json!({ "chat_template": template, "image_token": "<i>" }));
        folder.with("special_tokens_map.json", json!({ "pad_token": { "content": "<pad>", "lstrip": false } }))
    };
    for (template, want) in cases {
        assert_eq!(rendered(with(template)).unwrap(), want, "{template}");
    }
    assert_refused(rendered(with("{{ raise_exception('Roles must alternate') }}")), "Roles must alternate");
}
