// error: a mask of shape `(Batch, Time, Time)` does not fit
use shapewise::nn::{AttentionOptions, MultiHeadAttention};
use shapewise::prelude::*;

dims!(Batch, Time, Width);

fn main() {
    let dev = Cpu::default();
    let x = dev.zeros_of::<_, f32>((Batch(2), Time(2), Width(4)));
    let layer = MultiHeadAttention::new(&dev, Width(4), 2);
    let options = AttentionOptions::default().mask(&dev.ones_of((Batch(2), Time(2), Time(2))));
    let _ = layer.attend(&x, &options); // rejected
}
