//! What 8-bit weights cost a Llama model: `perplexity MODEL_FOLDER TEXT_FILE` prints its perplexity with and without.
use models::Result;
use models::hub::ModelFiles;
use models::llama::{Llama, Time};
use models::tokenizer::ModelTokenizer;
use shapewise::prelude::*;
use std::path::PathBuf;

/// About a page.
const MAX_TOKENS: usize = 1024;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [folder, text] = &arguments[..] else { return Err("usage: perplexity MODEL_FOLDER TEXT_FILE".into()) };
    let text = models::program::read_text(text)?;
    let dev = Cpu::default();
    let model = Llama::<f32>::load(&dev, folder)?;

    let files = ModelFiles::open(&folder.to_string_lossy())?;
    let encoded = ModelTokenizer::load(&files, model.config.vocab_size)?.tokenizer.encode(text, false)?;
    let ids: Vec<i64> = encoded.get_ids().iter().take(MAX_TOKENS).map(|&id| id.into()).collect();
    let tokens = dev.tensor_from_slice(&ids, (Time(ids.len()),));
    let (full, small) = (model.loss(&tokens)?.exp().item(), model.quantized()?.loss(&tokens)?.exp().item());
    println!(
        "{} tokens: {full:.3} in f32, {small:.3} with 8-bit weights, {:+.2}%",
        ids.len(),
        100.0 * (small / full - 1.0)
    );
    Ok(())
}
