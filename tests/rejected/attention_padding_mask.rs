// error: a mask or bias of shape `(Batch, Source)` does not fit the scores
use shapewise::nn::AttentionOptions;
use shapewise::prelude::*;

dims!(Batch, Heads, Time, Source, Width);

fn main() {
    let dev = Cpu::default();
    let queries = dev.zeros_of::<_, f32>((Batch(2), Heads(2), Time(2), Width(4)));
    let keys = dev.zeros_of::<_, f32>((Batch(2), Heads(2), Source(3), Width(4)));
    let options = AttentionOptions::default().mask(&dev.ones_of((Batch(2), Source(3))));
    let _ = queries.attention(&keys, &keys, &options); // rejected
}
