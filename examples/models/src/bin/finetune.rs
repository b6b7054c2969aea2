//! Trains low-rank adapters on a frozen bf16 Llama model. Standard output is the loss before and after.
use clap::Parser;
use models::hub::ModelFiles;
use models::llama::{Config, Llama, Time};
use models::tokenizer::{self, ModelTokenizer};
use models::weights::{AdapterSize, Adapters};
use models::{Result, in_file, program};
use shapewise::optim::{Adam, Schedule};
use shapewise::prelude::*;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

/// Trains adapters on a text, and saves them alone. `chat --adapter` loads them.
#[derive(Parser)]
#[command(name = "finetune")]
struct Args {
    /// A text file
    file: PathBuf,
    /// Where to save the adapters
    #[arg(long, value_name = "FILE", default_value = "adapter.safetensors")]
    out: PathBuf,
    /// The number of steps
    #[arg(long, value_name = "N", default_value = "30")]
    steps: NonZero<usize>,
    /// The tokens in each step
    #[arg(long, value_name = "N", default_value = "128")]
    tokens: NonZero<usize>,
    /// The rank of each adapter
    #[arg(long, value_name = "N", default_value = "8")]
    rank: NonZero<usize>,
    /// The first learning rate, which then falls along a cosine
    #[arg(long, default_value_t = 1e-3)]
    rate: f64,
    /// The seed of the adapters' first values, and of the order of the text's pieces
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// A Llama model on the Hugging Face hub, or a folder with its files
    #[arg(long, value_name = "NAME_OR_DIR", default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
}

/// The loss before and after is measured on at most this many pieces, spread over the text.
const MEASURED_PIECES: usize = 8;

type Tokens = Tensor<(Time,), i64>;

/// Pieces that each predict `len` tokens, and together all of them. The last may overlap the one before.
fn pieces(tokens: &Tokens, len: usize) -> Vec<Tokens> {
    let predicted = tokens.len() - 1;
    let len = len.min(predicted);
    (0..predicted).step_by(len).map(|start| tokens.narrow(Time, start.min(predicted - len), Time(len + 1))).collect()
}

fn mean_loss(model: &Llama<bf16>, pieces: &[Tokens]) -> Result<f32> {
    let measured = pieces.iter().step_by(pieces.len().div_ceil(MEASURED_PIECES));
    let losses = measured.map(|piece| Ok(model.loss(piece)?.item())).collect::<Result<Vec<_>>>()?;
    Ok(losses.iter().sum::<f32>() / losses.len() as f32)
}

fn train(dev: &Cpu, model: &mut Llama<bf16>, pieces: &[Tokens], args: &Args) -> Result<()> {
    let steps = args.steps.get();
    let (mut adam, schedule) = (Adam::new(args.rate), Schedule::cosine(args.rate, args.rate / 10.0, steps as u64));
    let order = std::iter::repeat_with(|| dev.permutation(pieces.len()).to_vec()).flatten();
    for (step, piece) in order.take(steps).enumerate() {
        let loss =
            |model: &Llama<bf16>| model.loss(&pieces[piece as usize]).expect("pieces of this length have been read");
        let (loss, mut gradients) = (*model).try_value_and_grad(loss)?;
        eprintln!("step {} of {steps}: loss {:.4}", step + 1, loss.item());
        if !loss.item().is_finite() {
            return Err("the loss is no longer finite, so nothing is saved; try a lower --rate".into());
        }
        gradients.clip_norm(&*model, 1.0);
        adam.set_rate(schedule.rate_at(step as u64));
        adam.try_step(model, &gradients)?;
    }
    Ok(())
}

fn run(args: Args) -> Result<()> {
    if !(args.rate > 0.0 && args.rate.is_finite()) {
        return Err(format!("the rate is {}; it must be above 0", args.rate).into());
    }
    let (dev, text) = (Cpu::builder().seed(args.seed).build()?, program::read_text(&args.file)?);
    program::check_output(&args.out, &args.file)?;
    let files = ModelFiles::open(&args.model)?;
    let config = Config::read(files.folder())?;
    if args.tokens.get() > config.max_position_embeddings {
        return Err(format!("--tokens passes the model's context of {}", config.max_position_embeddings).into());
    }
    if args.rank.get() > config.hidden_size {
        return Err(format!("--rank passes the model's width of {}", config.hidden_size).into());
    }
    let ids =
        tokenizer::ids(&ModelTokenizer::load(&files, config.vocab_size)?.tokenizer.encode_fast(text.trim(), true)?);
    if ids.len() < 2 {
        return Err(in_file(&args.file)("the text must have two tokens or more"));
    }
    let pieces = pieces(&dev.tensor_from_slice(&ids, (Time(ids.len()),)), args.tokens.get());

    let size = AdapterSize { rank: args.rank.get(), alpha: 2.0 * args.rank.get() as f64 };
    let mut model = Llama::<bf16>::load(&dev, files.with_weights()?)?.adapted(size)?;
    let summary = model.summary();
    eprintln!("training {} of {} parameters on {} tokens", summary.trainable, summary.parameters, ids.len());
    let before = mean_loss(&model, &pieces)?;
    train(&dev, &mut model, &pieces, &args)?;
    let after = mean_loss(&model, &pieces)?;
    Adapters::save(&model, size, &args.out)?;
    eprintln!("saved {}", args.out.display());
    Ok(writeln!(io::stdout(), "loss before {before:.4}\nloss after {after:.4}")?)
}

fn main() -> ExitCode {
    program::exit_code(run(Args::parse()))
}

#[test]
fn pieces_predict_every_token() {
    let tokens = Cpu::default().arange(0i64, 6, 1).with_shape();
    let cut = |len| pieces(&tokens, len).iter().map(Tensor::to_vec).collect::<Vec<_>>();
    assert_eq!(cut(2), [[0, 1, 2], [2, 3, 4], [3, 4, 5]]);
    assert_eq!(cut(128), [[0, 1, 2, 3, 4, 5]]);
}
