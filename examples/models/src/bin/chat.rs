//! Answers a prompt with a Llama model. Standard output is the reply, as it is written, and nothing else.
use clap::Parser;
use models::generation::{Generation, Sampling};
use models::hub::ModelFiles;
use models::llama::{Config, Context, Llama, Time};
use models::tokenizer::{self, ModelTokenizer};
use models::weights::{Adapters, Weights};
use models::{Result, program, template};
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
    /// The most tokens in the reply; the model may end it sooner [default: the model's, or 256]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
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
    /// What the logits are divided by [default: the model's, or 0.6]
    #[arg(long)]
    temperature: Option<f64>,
    /// Draw among this many of the likeliest tokens [default: the model's, or 50]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw among the likeliest tokens that add up to this probability [default: the model's, or 0.9]
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,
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

/// For what neither the user nor the model says.
const DEFAULT_SAMPLING: Sampling = Sampling { temperature: Some(0.6), top_k: Some(50), top_p: Some(0.9) };
const DEFAULT_TOKENS: usize = 256;

struct Request {
    dev: Cpu,
    tokenizer: Tokenizer,
    prompt: Vec<i64>,
    generation: Generation,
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
        let (mut context, mut text, mut already_read, start) = (Context::default(), self.prompt, 0, Instant::now());
        let (mut reply, mut printed) = (Vec::new(), String::new());
        // A character can span tokens, so the stream holds back one that is cut short.
        let (mut stream, mut out) = (self.tokenizer.decode_stream(true), io::stdout().lock());
        while reply.len() < self.max_tokens.min(room) {
            let unread = &text[already_read..];
            let logits = model.read(&self.dev.tensor_from_slice(unread, (Time(unread.len()),)), &mut context)?;
            let token = self.generation.penalized(logits, &text).try_categorical_with(self.sampling)?.item();
            if self.generation.end_tokens.contains(&token) {
                break;
            }
            already_read = text.len();
            text.push(token);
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
    let temperature = if args.greedy { Some(0.0) } else { args.temperature };
    let chosen = Sampling { temperature, top_k: args.top_k, top_p: args.top_p };
    // A trial draw refuses bad settings before anything is downloaded.
    dev.tensor([0.0f32]).try_categorical_with(chosen.options())?;
    let adapters = args.adapter.as_deref().map(Adapters::read).transpose()?;

    let files = ModelFiles::open(&args.model)?;
    let config = Config::read(files.folder())?;
    let tokenizer = ModelTokenizer::load(&files, config.vocab_size)?;
    let (text, tokenizer) = (template::chat_text(&files, &tokenizer, &args.prompt)?, tokenizer.tokenizer);
    let prompt = tokenizer::ids(&tokenizer.encode(text, false)?);
    let (len, most) = (prompt.len(), config.max_position_embeddings);
    if len > most {
        return Err(format!("the prompt has {len} tokens with its template, and the model's context is {most}").into());
    }
    let (generation, folder) = (Generation::read(&files)?, files.with_weights()?);
    let sampling = generation.sampling(chosen, DEFAULT_SAMPLING).options();
    let max_tokens = args.tokens.unwrap_or(generation.max_tokens(len, DEFAULT_TOKENS));
    let request = Request { dev: dev.clone(), tokenizer, prompt, generation, max_tokens, sampling, adapters };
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
