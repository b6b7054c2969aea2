// error: the axes `(Source,)` do not broadcast to the axes `(Batch,)`
use shapewise::nn::{AttentionOptions, TransformerDecoderLayer};
use shapewise::prelude::*;

dims!(Batch, Time, Source, Width);

fn main() {
    let dev = Cpu::default();
    let x = dev.zeros_of::<_, f32>((Batch(2), Time(2), Width(4)));
    let memory = dev.zeros_of::<_, f32>((Source(2), Batch(2), Width(4)));
    let block = TransformerDecoderLayer::new(&dev, Width(4), 2, Default::default());
    let _ = block.attend(&x, &AttentionOptions::causal(), &memory, &Default::default()); // rejected
}
