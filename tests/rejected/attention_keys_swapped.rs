// error: keys or values of shape `(Heads, Batch, Source, Width)` do not fit queries
use shapewise::prelude::*;

dims!(Batch, Heads, Time, Source, Width);

fn main() {
    let dev = Cpu::default();
    let queries = dev.zeros_of::<_, f32>((Batch(2), Heads(2), Time(2), Width(4)));
    let keys = dev.zeros_of::<_, f32>((Heads(2), Batch(2), Source(3), Width(4)));
    let _ = queries.attention(&keys, &keys, &Default::default()); // rejected
}
