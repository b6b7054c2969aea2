//! Embeds the lines of a file with a sentence-transformers BERT. Standard output has only the lines nearest to a query.
use clap::Parser;
use models::bert::{self, Batch, Bert, Config, Time, Width};
use models::hub::ModelFiles;
use models::sentences::SentenceSettings;
use models::tokenizer::{self, ModelTokenizer};
use models::{Result, in_file, program};
use shapewise::ops::Order;
use shapewise::prelude::*;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

/// Gives each line that is not empty a vector of length 1.
#[derive(Parser)]
#[command(name = "embed", group = clap::ArgGroup::new("result").required(true).multiple(true))]
struct Args {
    /// A text file
    file: PathBuf,
    /// Where to save the vectors, a row for each line
    #[arg(long, value_name = "OUT.npy", group = "result")]
    out: Option<PathBuf>,
    /// Print the lines that are nearest to this text, the nearest first
    #[arg(long, value_name = "TEXT", group = "result", allow_hyphen_values = true)]
    query: Option<String>,
    /// How many lines a query prints
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
    /// A model on the Hugging Face hub, or a folder with its files
    #[arg(long, value_name = "NAME_OR_DIR", default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
}

const BATCH_SIZE: usize = 32;

struct Embedder {
    dev: Cpu,
    model: Bert,
    tokenizer: Tokenizer,
    width: Width,
    settings: SentenceSettings,
}

impl Embedder {
    fn load(model: &str) -> Result<Self> {
        let (dev, files) = (Cpu::builder().build()?, ModelFiles::open(model)?);
        let (config, settings) = (Config::read(files.folder())?, SentenceSettings::read(&files)?);
        let ModelTokenizer { mut tokenizer, max_length, truncation_side: direction, pads_on_the_left, .. } =
            ModelTokenizer::load(&files, config.vocab_size)?;
        if pads_on_the_left {
            let reason = "padding_side is left, with which a line's vector would depend on the other lines";
            return Err(in_file(&files.folder().join("tokenizer_config.json"))(reason));
        }
        // The first and the last token are marks.
        let max_length =
            settings.max_length.or(max_length).unwrap_or(usize::MAX).min(config.max_position_embeddings).max(3);
        tokenizer.with_padding(Some(PaddingParams::default()));
        tokenizer.with_truncation(Some(TruncationParams { max_length, direction, ..TruncationParams::default() }))?;
        let width = Width(settings.truncate_dim.map_or(usize::MAX, NonZero::get).min(config.hidden_size));
        Ok(Self { model: Bert::load(&dev, files.with_weights()?)?, dev, tokenizer, width, settings })
    }

    fn embed(&self, prompt: &str, lines: &[&str]) -> Result<Tensor<(usize, Width)>> {
        let text = |line: &str| match format!("{prompt}{line}") {
            text if self.settings.lowercase => text.to_lowercase(),
            text => text,
        };
        // The first mark counts with the prompt, and the last one does not.
        let is_pooled = self.settings.pools_the_prompt || prompt.is_empty();
        let left_out = if is_pooled { 0 } else { self.tokenizer.encode_fast(text(""), true)?.len().saturating_sub(1) };
        let mut rows = self.dev.try_zeros_of((lines.len(), self.width))?;
        // Lines of like length go together, so that little of a batch is padding.
        let mut order: Vec<_> = (0..lines.len()).collect();
        order.sort_by_key(|&line| lines[line].len());
        let (mut done, mut cut, mut reported) = (0, 0, Instant::now());
        for batch in order.chunks(BATCH_SIZE) {
            let encoded =
                self.tokenizer.encode_batch_fast(batch.iter().map(|&line| text(lines[line])).collect(), true)?;
            let shape = (Batch(batch.len()), Time(encoded[0].len()));
            let tokens = self.dev.tensor_from_vec(encoded.iter().flat_map(tokenizer::ids).collect(), shape);
            let mask_from = |first: usize| {
                let flags = encoded.iter().flat_map(|line| line.get_attention_mask().iter().enumerate());
                self.dev.tensor_from_vec(flags.map(|(at, &flag)| flag == 1 && at >= first).collect(), shape)
            };
            let states = self.model.states(&tokens, &mask_from(0))?.narrow(Width, 0, self.width);
            let vectors = bert::unit_mean(&states, &mask_from(left_out));
            for (&line, vector) in batch.iter().zip(vectors.iter_over(Batch)) {
                rows.try_assign((line..line + 1, ..), &vector)?;
            }

            cut += encoded.iter().filter(|line| !line.get_overflowing().is_empty()).count();
            done += batch.len();
            if reported.elapsed().as_secs() >= 2 {
                eprintln!("{done} of {} lines", lines.len());
                reported = Instant::now();
            }
        }
        if let Some(limit) = self.tokenizer.get_truncation().filter(|_| cut > 0) {
            eprintln!("the model read only the first {} tokens of {cut} of the lines", limit.max_length);
        }
        Ok(rows)
    }
}

fn run(args: Args) -> Result<()> {
    let text = program::read_text(&args.file)?;
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    args.out.iter().try_for_each(|out| program::check_output(out, &args.file))?;

    let embedder = Embedder::load(&args.model)?;
    let prompts = &embedder.settings.prompts;
    let prompt = if args.out.is_some() { &prompts.default } else { &prompts.document };
    let rows = embedder.embed(prompt, &lines)?;
    args.out.iter().try_for_each(|out| rows.save_npy(out))?;
    eprintln!("embedded {} lines", lines.len());
    if let Some(query) = &args.query {
        let documents = if *prompt == prompts.document { rows } else { embedder.embed(&prompts.document, &lines)? };
        let similarities = documents.matmul(&embedder.embed(&prompts.query, &[query])?.select::<0>(0));
        let (_, nearest) = similarities.topk(At::<0>, args.top.min(lines.len()), Order::Descending);
        nearest.to_vec().into_iter().try_for_each(|line| writeln!(io::stdout(), "{}", lines[line as usize]))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    program::exit_code(run(Args::parse()))
}
