//! Embeds the lines of a file with a sentence-transformers BERT. Standard output has only the lines nearest to a query.
use clap::Parser;
use models::bert::{Batch, Bert, Config, Time, Width};
use models::hub::ModelFiles;
use models::{Result, in_file, program, read_json};
use serde_json::Value as Json;
use shapewise::ops::Order;
use shapewise::prelude::*;
use std::io::{self, Write};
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

/// One of the settings files of sentence-transformers, or null for a plain BERT.
fn settings(files: &ModelFiles, name: &str) -> Result<Json> {
    files.optional(name)?.map_or(Ok(Json::Null), |path| read_json(&path))
}

/// Refuses a model that does something other than take the mean of its tokens' states.
fn require_mean_pooling(files: &ModelFiles) -> Result<()> {
    for module in settings(files, "modules.json")?.as_array().into_iter().flatten() {
        match module["type"].as_str().and_then(|path| path.rsplit('.').next()).unwrap_or_default() {
            "Transformer" | "Normalize" => {}
            "Pooling" => {
                let pooling = settings(files, "1_Pooling/config.json")?;
                let is_other = |(key, value): &(&String, &Json)| match key.as_str() {
                    "pooling_mode" => **value != "mean",
                    key => key.starts_with("pooling_mode_") && **value != (key == "pooling_mode_mean_tokens"),
                };
                if let Some((key, value)) = pooling.as_object().into_iter().flatten().find(is_other) {
                    return Err(in_file(files.folder())(format!(
                        "{key} is {value}, and only mean pooling is supported"
                    )));
                }
            }
            other => return Err(in_file(files.folder())(format!("it has a {other} module, which is not supported"))),
        }
    }
    Ok(())
}

struct Embedder {
    dev: Cpu,
    model: Bert,
    tokenizer: Tokenizer,
    width: Width,
    lowercase: bool,
}

impl Embedder {
    fn load(model: &str) -> Result<Self> {
        let (dev, files) = (Cpu::builder().build()?, ModelFiles::open(model)?);
        let config = Config::read(files.folder())?;
        require_mean_pooling(&files)?;
        let own = settings(&files, "sentence_bert_config.json")?;
        let limit = match own["max_seq_length"].as_u64() {
            None => settings(&files, "tokenizer_config.json")?["model_max_length"].as_u64(),
            limit => limit,
        };
        // The first and the last token are marks.
        let max_length = limit.map_or(usize::MAX, |limit| limit as usize).min(config.max_position_embeddings).max(3);
        let mut tokenizer = program::tokenizer(&files, config.vocab_size)?;
        tokenizer.with_padding(Some(PaddingParams::default()));
        tokenizer.with_truncation(Some(TruncationParams { max_length, ..TruncationParams::default() }))?;
        let model = Bert::load(&dev, files.with_weights()?)?;
        Ok(Self { dev, model, tokenizer, width: Width(config.hidden_size), lowercase: own["do_lower_case"] == true })
    }

    fn embed(&self, lines: &[&str]) -> Result<Tensor<(usize, Width)>> {
        let mut rows = self.dev.try_zeros_of((lines.len(), self.width))?;
        // Lines of like length go together, so that little of a batch is padding.
        let mut order: Vec<_> = (0..lines.len()).collect();
        order.sort_by_key(|&line| lines[line].len());
        let (mut done, mut cut, mut reported) = (0, 0, Instant::now());
        for batch in order.chunks(BATCH_SIZE) {
            let text = |&line: &usize| if self.lowercase { lines[line].to_lowercase() } else { lines[line].into() };
            let encoded = self.tokenizer.encode_batch_fast(batch.iter().map(text).collect(), true)?;
            let shape = (Batch(batch.len()), Time(encoded[0].len()));
            let tokens = self.dev.tensor_from_vec(encoded.iter().flat_map(program::ids).collect(), shape);
            let mask = encoded.iter().flat_map(|line| line.get_attention_mask()).map(|&flag| flag == 1).collect();
            let vectors = self.model.embed(&tokens, &self.dev.tensor_from_vec(mask, shape))?;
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
    let rows = embedder.embed(&lines)?;
    args.out.iter().try_for_each(|out| rows.save_npy(out))?;
    eprintln!("embedded {} lines", lines.len());
    if let Some(query) = &args.query {
        let similarities = rows.matmul(&embedder.embed(&[query])?.select::<0>(0));
        let (_, nearest) = similarities.topk(At::<0>, args.top.min(lines.len()), Order::Descending);
        nearest.to_vec().into_iter().try_for_each(|line| writeln!(io::stdout(), "{}", lines[line as usize]))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    program::exit_code(run(Args::parse()))
}
