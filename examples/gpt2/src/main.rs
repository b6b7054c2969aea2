//! Continues a text with GPT-2. Standard output is the prompt and its continuation, and nothing else.
use clap::Parser;
use gpt2::{Config, Context, Gpt2, Result};
use models::hub::ModelFiles;
use shapewise::ops::SamplingOptions;
use shapewise::prelude::*;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;
use tokenizers::Tokenizer;

/// Continues a text with GPT-2.
#[derive(Parser)]
struct Args {
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to add; the model may end the text sooner
    #[arg(long, value_name = "N", default_value_t = 20)]
    tokens: usize,
    /// A model on the Hugging Face hub, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, value_name = "NAME_OR_DIR", default_value = "distilbert/distilgpt2")]
    model: String,
    /// Draw each token at this temperature; at 0, take the likeliest
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// The seed of the draws
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where to run the model
    #[arg(long, value_enum, default_value_t = Target::Cpu)]
    device: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    Cpu,
    /// GPU 0; it needs `--features cuda`
    Cuda,
}

fn run<D: Device>(dev: &D, args: &Args) -> Result<()> {
    if !(0.0..f64::INFINITY).contains(&args.temperature) {
        return Err(format!("the temperature is {}; it must be 0 or more", args.temperature).into());
    }
    let files = ModelFiles::open(&args.model)?;
    let config = Config::load(&files.file("config.json")?)?;
    let path = files.file("tokenizer.json")?;
    let tokenizer = Tokenizer::from_file(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut unread: Vec<i64> =
        tokenizer.encode(args.prompt.as_str(), false)?.get_ids().iter().map(|&id| id.into()).collect();
    if unread.is_empty() {
        unread.push(config.eos_token_id.ok_or("the prompt is empty, and the model has no token to start from")?);
    }
    // The last token is never read, so it needs no position.
    if unread.len().saturating_add(args.tokens.saturating_sub(1)) > config.n_positions {
        let (len, most) = (unread.len(), config.n_positions);
        return Err(format!(
            "the prompt's {len} tokens and {} more do not fit the model's context of {most}",
            args.tokens
        )
        .into());
    }
    let model = Gpt2::load(dev, &config, &files.file("model.safetensors")?)?;

    let sampling = SamplingOptions::default().temperature(args.temperature);
    let mut out = io::stdout().lock();
    write!(out, "{}", args.prompt)?;
    let (mut context, mut unprinted, mut count, start) = (Context::default(), Vec::new(), 0, Instant::now());
    while count < args.tokens {
        out.flush()?;
        unread = vec![model.read(dev, &unread, &mut context)?.try_categorical_with(sampling)?.item()];
        if Some(unread[0]) == config.eos_token_id {
            break;
        }
        count += 1;
        unprinted.push(u32::try_from(unread[0])?);
        // A character can span tokens, so one that is cut short waits for the rest.
        let text = tokenizer.decode(&unprinted, false)?;
        if !text.ends_with(char::REPLACEMENT_CHARACTER) {
            write!(out, "{text}")?;
            unprinted.clear();
        }
    }
    writeln!(out, "{}", tokenizer.decode(&unprinted, false)?)?;
    eprintln!("{count} tokens, {:.1} per second", count as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.device {
        Target::Cpu => run(&Cpu::seeded(args.seed), &args),
        #[cfg(feature = "cuda")]
        Target::Cuda => Cuda::seeded(0, args.seed).map_err(Into::into).and_then(|dev| run(&dev, &args)),
        #[cfg(not(feature = "cuda"))]
        Target::Cuda => Err("this build has no CUDA; run it with `--features cuda`".into()),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
