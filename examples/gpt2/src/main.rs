//! Continues a text with GPT-2. Standard output is the prompt and its continuation, and nothing else.
use clap::Parser;
use gpt2::{Config, Context, Gpt2, Result};
use models::generation::{Generation, Sampling};
use models::hub::ModelFiles;
use models::tokenizer::{self, ModelTokenizer};
use shapewise::prelude::*;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

/// Continues a text with GPT-2.
#[derive(Parser)]
struct Args {
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to add; the model may end the text sooner [default: the model's, or 20]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// A model on the Hugging Face hub, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, value_name = "NAME_OR_DIR", default_value = "distilbert/distilgpt2")]
    model: String,
    /// Draw each token at this temperature; at 0, take the likeliest [default: the model's, or 0]
    #[arg(long)]
    temperature: Option<f64>,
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
    if let Some(temperature) = args.temperature.filter(|each| !(0.0..f64::INFINITY).contains(each)) {
        return Err(format!("the temperature is {temperature}; it must be 0 or more").into());
    }
    let files = ModelFiles::open(&args.model)?;
    let (config, generation) = (Config::load(&files.file("config.json")?)?, Generation::read(&files)?);
    let tokenizer = ModelTokenizer::load(&files, config.vocab_size)?.tokenizer;
    let mut tokens = tokenizer::ids(&tokenizer.encode(args.prompt.as_str(), true)?);
    if tokens.is_empty() {
        let first = generation.end_tokens.first();
        tokens.push(*first.ok_or("the prompt is empty, and the model has no token to start from")?);
    }
    let (len, most) = (tokens.len(), config.n_positions);
    let max_tokens = args.tokens.unwrap_or(generation.max_tokens(len, 20));
    // The last token is never read, so it needs no position.
    if len.saturating_add(max_tokens.saturating_sub(1)) > most {
        return Err(format!(
            "the prompt's {len} tokens and {max_tokens} more do not fit the model's context of {most}"
        )
        .into());
    }
    let model = Gpt2::load(dev, &config, files.with_weights()?)?;

    let [chosen, greedy] =
        [args.temperature, Some(0.0)].map(|temperature| Sampling { temperature, ..Sampling::default() });
    let sampling = generation.sampling(chosen, greedy).options();
    let mut out = io::stdout().lock();
    write!(out, "{}", args.prompt)?;
    let (mut context, mut unprinted, mut count, start) = (Context::default(), Vec::new(), 0, Instant::now());
    while count < max_tokens {
        out.flush()?;
        let unread = if count == 0 { &tokens[..] } else { &tokens[tokens.len() - 1..] };
        let logits = model.read(dev, unread, &mut context)?;
        let token = generation.penalized(logits, &tokens).try_categorical_with(sampling)?.item();
        if generation.end_tokens.contains(&token) {
            break;
        }
        tokens.push(token);
        count += 1;
        unprinted.push(u32::try_from(token)?);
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
