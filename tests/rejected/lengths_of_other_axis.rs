// error: the shape `(Batch,)` does not fit the shape `(Time,)`
use shapewise::nn::Lstm;
use shapewise::prelude::*;

dims!(Batch, Time);

fn main() {
    let dev = Cpu::default();
    let (lstm, x) = (Lstm::new(&dev, Const::<3>, Const::<4>), dev.zeros_of::<_, f32>((Batch(8), Time(8), Const::<3>)));
    let _ = lstm.run_padded(&x, &dev.ones_of::<_, i64>((Time(8),)), None); // rejected
    let _ = lstm.run_padded(&x, &dev.ones_of::<_, i64>((Batch(8),)), None);
}
