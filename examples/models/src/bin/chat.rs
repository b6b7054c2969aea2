//! Answers a prompt with a Llama model. Standard output is the reply, as it is written, and nothing else.
use clap::Parser;
use models::hub::ModelFiles;
use models::llama::{Config, Context, Llama, Time};
use models::weights::{Adapters, Weights};
use models::{Result, in_file, program, read_json};
use serde_json::{Value as Json, json};
use shapewise::ops::SamplingOptions;
use shapewise::prelude::*;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use tokenizers::Tokenizer;

/// Answers a prompt with a Llama model.
#[derive(Parser)]
#[command(name = "chat")]
struct Args {
    /// What the user says
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens in the reply; the model may end it sooner
    #[arg(long, value_name = "N", default_value_t = 256)]
    tokens: usize,
    /// Always take the likeliest token
    #[arg(long, conflicts_with_all = ["temperature", "top_k", "top_p"])]
    greedy: bool,
    /// How the weights are held; sums are f32 with each
    #[arg(long, value_enum, default_value_t = Precision::Bf16)]
    weights: Precision,
    /// A model on the Hugging Face hub, or a folder with its files
    #[arg(long, value_name = "NAME_OR_DIR", default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Adapters that `finetune` saved
    #[arg(long, value_name = "FILE")]
    adapter: Option<PathBuf>,
    /// What the logits are divided by
    #[arg(long, default_value_t = 0.6)]
    temperature: f64,
    /// Draw among this many of the likeliest tokens
    #[arg(long, value_name = "K", default_value_t = 50)]
    top_k: usize,
    /// Draw among the likeliest tokens that add up to this probability
    #[arg(long, value_name = "P", default_value_t = 0.9)]
    top_p: f64,
    /// The seed of the draws; by default a new one each time
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Precision {
    F32,
    Bf16,
    Int8,
}

/// The prompt as the user's turn in the model's chat template, set up as transformers does.
fn templated(files: &ModelFiles, prompt: &str) -> Result<String> {
    let mut path = files.file("tokenizer_config.json")?;
    let config: Json = read_json(&path)?;
    let template = match config["chat_template"].as_str() {
        Some(template) => template.into(),
        None => {
            path = files
                .optional("chat_template.jinja")?
                .ok_or("the model has no chat template; choose an instruct model")?;
            program::read_text(&path)?
        }
    };
    let mut jinja = minijinja::Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    let token = |name: &str| config[name].as_str().or(config[name]["content"].as_str()).unwrap_or_default();
    let variables = json!({
        "messages": [{ "role": "user", "content": prompt }],
        "add_generation_prompt": true,
        "bos_token": token("bos_token"),
        "eos_token": token("eos_token"),
    });
    jinja.render_str(&template, variables).map_err(|error| in_file(&path)(format!("in the chat template, {error}")))
}

/// The tokens that end a reply.
fn end_tokens(files: &ModelFiles) -> Result<Vec<i64>> {
    let path = files.optional("generation_config.json")?.map_or_else(|| files.file("config.json"), Ok)?;
    Ok(match &read_json::<Json>(&path)?["eos_token_id"] {
        Json::Array(several) => several.iter().filter_map(Json::as_i64).collect(),
        one => one.as_i64().into_iter().collect(),
    })
}

struct Request {
    dev: Cpu,
    tokenizer: Tokenizer,
    prompt: Vec<i64>,
    end_tokens: Vec<i64>,
    max_tokens: usize,
    sampling: SamplingOptions,
    adapters: Option<Adapters>,
}

impl Request {
    fn answer<W: Weights<Cpu>>(self, mut model: Llama<W>) -> Result<()> {
        if let Some(adapters) = self.adapters {
            model = model.adapted(adapters.size)?;
            adapters.load_into(&mut model)?;
        }
        // The last token is never read, so it needs no position.
        let room = model.config.max_position_embeddings - self.prompt.len() + 1;
        let (mut context, mut unread, start) = (Context::default(), self.prompt, Instant::now());
        let (mut reply, mut printed) = (Vec::new(), String::new());
        // A character can span tokens, so the stream holds back one that is cut short.
        let (mut stream, mut out) = (self.tokenizer.decode_stream(true), io::stdout().lock());
        while reply.len() < self.max_tokens.min(room) {
            let logits = model.read(&self.dev.tensor_from_slice(&unread, (Time(unread.len()),)), &mut context)?;
            let token = logits.try_categorical_with(self.sampling)?.item();
            if self.end_tokens.contains(&token) {
                break;
            }
            unread = vec![token];
            reply.push(token.try_into()?);
            let piece = stream.step(token.try_into()?)?.unwrap_or_default();
            write!(out, "{piece}")?;
            out.flush()?;
            printed += &piece;
        }
        writeln!(out, "{}", self.tokenizer.decode(&reply, true)?.strip_prefix(&printed).unwrap_or_default())?;
        let note = if reply.len() == room { "; the model's context is full" } else { "" };
        eprintln!("{} tokens, {:.1} per second{note}", reply.len(), reply.len() as f64 / start.elapsed().as_secs_f64());
        Ok(())
    }
}

fn run(args: Args) -> Result<()> {
    let dev = Cpu::builder().seed(args.seed.unwrap_or_else(|| RandomState::new().hash_one(()))).build()?;
    let temperature = if args.greedy { 0.0 } else { args.temperature };
    let sampling = SamplingOptions::default().temperature(temperature).top_k(args.top_k).top_p(args.top_p);
    // A trial draw refuses bad settings before anything is downloaded.
    dev.tensor([0.0f32]).try_categorical_with(sampling)?;
    let adapters = args.adapter.as_deref().map(Adapters::read).transpose()?;

    let files = ModelFiles::open(&args.model)?;
    let config = Config::read(files.folder())?;
    let tokenizer = program::tokenizer(&files, config.vocab_size)?;
    let prompt = program::ids(&tokenizer.encode(templated(&files, &args.prompt)?, false)?);
    let (len, most) = (prompt.len(), config.max_position_embeddings);
    if len > most {
        return Err(format!("the prompt has {len} tokens with its template, and the model's context is {most}").into());
    }
    let (end_tokens, folder) = (end_tokens(&files)?, files.with_weights()?);
    let request =
        Request { dev: dev.clone(), tokenizer, prompt, end_tokens, max_tokens: args.tokens, sampling, adapters };
    match args.weights {
        Precision::F32 => request.answer(Llama::<f32>::load(&dev, folder)?),
        Precision::Bf16 => request.answer(Llama::<bf16>::load(&dev, folder)?),
        Precision::Int8 => {
            let model = Llama::<bf16>::load(&dev, folder)?.quantized()?;
            // Nothing will use the memory of the wider weights again.
            Cpu::empty_pool();
            request.answer(model)
        }
    }
}

fn main() -> ExitCode {
    program::exit_code(run(Args::parse()))
}
