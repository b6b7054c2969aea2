// error: a mask or bias of shape `(Batch, Time, Source)` does not fit the scores
use shapewise::prelude::*;

dims!(Batch, Heads, Time, Source, Width);

fn main() {
    let dev = Cpu::default();
    let queries = dev.zeros_of::<_, f32>((Batch(2), Heads(2), Time(2), Width(4)));
    let keys = dev.zeros_of::<_, f32>((Batch(2), Heads(2), Source(3), Width(4)));
    let bias = dev.zeros_of::<_, f32>((Batch(2), Time(2), Source(3)));
    let _ = queries.attention_biased(&keys, &keys, &bias, &Default::default()); // rejected
}
