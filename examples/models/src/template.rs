//! A model's chat template, chosen and rendered as transformers does.
use crate::hub::ModelFiles;
use crate::tokenizer::ModelTokenizer;
use crate::{Result, in_file, program};
use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, context};
use serde_json::Value as Json;

/// The text that the model reads for a conversation in which the user has said `prompt`.
pub fn chat_text(files: &ModelFiles, tokenizer: &ModelTokenizer, prompt: &str) -> Result<String> {
    let (path, template) = match files.optional("chat_template.jinja")? {
        Some(path) => (path.clone(), program::read_text(&path)?),
        None => {
            let path = files.folder().join("tokenizer_config.json");
            (path.clone(), default_template(tokenizer.chat_template.as_ref()).map_err(in_file(&path))?.into())
        }
    };
    let variables = context! {
        messages => [context! { role => "user", content => prompt }],
        add_generation_prompt => true,
        // Templates ask whether these are none, which an undefined variable is not.
        tools => (),
        documents => (),
        ..Value::from_serialize(&tokenizer.special_tokens)
    };
    let text = environment().render_str(&without_generation_tags(&template), variables);
    text.map_err(|error| in_file(&path)(format!("in the chat template, {error}")))
}

fn default_template(templates: Option<&Json>) -> Result<&str> {
    let template = match templates.ok_or("the model has no chat template; choose an instruct model")? {
        Json::Array(named) => named.iter().find(|each| each["name"] == "default").map(|each| &each["template"]),
        Json::Object(by_name) => by_name.get("default"),
        one => Some(one),
    };
    Ok(template.and_then(Json::as_str).ok_or("none of the chat templates is named default")?)
}

/// `{% generation %}` marks the assistant's text for training. It renders as a block with a scope of its own.
fn without_generation_tags(template: &str) -> String {
    let tags = template.split("{%").enumerate().map(|(at, rest)| {
        let tag = rest.split_once("%}").filter(|_| at > 0).map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        if matches!(tag, Some("generation" | "endgeneration")) {
            rest.replacen("generation", "with", 1)
        } else {
            rest.into()
        }
    });
    Vec::from_iter(tags).join("{%")
}

fn failure(reason: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.to_string())
}

fn environment() -> Environment<'static> {
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_filter("tojson", to_json);
    jinja.add_function("raise_exception", |message: &str| Err::<(), _>(failure(message)));
    jinja.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(failure)
    });
    // In Python, none cannot be iterated, and a string or a mapping counts as a sequence.
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    jinja
}

/// Python's `json.dumps`. Jinja's own filter escapes HTML, and leaves out the spaces.
fn to_json(value: &Value, options: Kwargs) -> std::result::Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let separators = match options.get::<Option<Vec<String>>>("separators")? {
        Some(given) => given.try_into().map_err(|_| failure("separators must be a pair"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let (ascii_only, sort_keys) = (flag("ensure_ascii")?, flag("sort_keys")?);
    options.assert_all_used()?;
    let text = JsonStyle { indent, separators, sort_keys }.write(value, 0)?;
    let escaped = |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    Ok(if ascii_only { text.encode_utf16().map(escaped).collect() } else { text })
}

struct JsonStyle {
    indent: Option<usize>,
    /// After an item, and after a key.
    separators: [String; 2],
    sort_keys: bool,
}

impl JsonStyle {
    fn write(&self, value: &Value, depth: usize) -> std::result::Result<String, Error> {
        let ([open, close], is_map) = match value.kind() {
            ValueKind::Map => (['{', '}'], true),
            ValueKind::Seq | ValueKind::Iterable => (['[', ']'], false),
            ValueKind::Undefined => return Err(failure("an undefined value has no JSON")),
            _ => return serde_json::to_string(value).map_err(failure),
        };
        let (mut items, [comma, colon]) = (Vec::from_iter(value.try_iter()?), &self.separators);
        if is_map && self.sort_keys {
            items.sort();
        }
        let item = |item: &Value| match is_map {
            true => {
                Ok(format!("{}{colon}{}", Json::from(item.to_string()), self.write(&value.get_item(item)?, depth + 1)?))
            }
            false => self.write(item, depth + 1),
        };
        let items = items.iter().map(item).collect::<std::result::Result<Vec<_>, _>>()?;
        let indent = self.indent.filter(|_| !items.is_empty());
        let [outer, inner] = [depth, depth + 1]
            .map(|depth| indent.map(|width| format!("\n{}", " ".repeat(width * depth))).unwrap_or_default());
        Ok(format!("{open}{inner}{}{outer}{close}", items.join(&format!("{comma}{inner}"))))
    }
}
