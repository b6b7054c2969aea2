//! What 8-bit weights cost a Llama model: `perplexity MODEL_FOLDER TEXT_FILE` prints its perplexity with and without.
use models::Result;
use models::llama::{Context, Llama, Time, Weights};
use shapewise::prelude::*;
use std::path::PathBuf;
use tokenizers::Tokenizer;

/// About a page.
const MAX_TOKENS: usize = 1024;

fn perplexity<W: Weights<Cpu>>(model: &Llama<W>, tokens: &Tensor<(Time,), i64>) -> Result<f32> {
    let len = Time(tokens.len() - 1);
    let states = model.states(&tokens.narrow(Time, 0, len), &mut Context::default())?;
    Ok(model.logits(states).cross_entropy(&tokens.narrow(Time, 1, len)).exp().item())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [folder, text] = &arguments[..] else { return Err("usage: perplexity MODEL_FOLDER TEXT_FILE".into()) };
    let text = std::fs::read_to_string(text).map_err(|error| format!("{}: {error}", text.display()))?;
    let dev = Cpu::default();
    let model = Llama::<f32>::load(&dev, folder)?;

    let encoded = Tokenizer::from_file(folder.join("tokenizer.json"))?.encode(text, false)?;
    let ids: Vec<i64> = encoded.get_ids().iter().take(MAX_TOKENS).map(|&id| id.into()).collect();
    if ids.len() < 2 {
        return Err("the text must have two tokens or more".into());
    }
    let tokens = dev.tensor_from_slice(&ids, (Time(ids.len()),));
    let (full, small) = (perplexity(&model, &tokens)?, perplexity(&model.quantized()?, &tokens)?);
    println!(
        "{} tokens: {full:.3} in f32, {small:.3} with 8-bit weights, {:+.2}%",
        ids.len(),
        100.0 * (small / full - 1.0)
    );
    Ok(())
}
