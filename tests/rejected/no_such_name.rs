// error: Time
// says: (Batch, Const<4>)
use shapewise::prelude::*;

dims!(Batch, Time);

fn main() {
    let dev = Cpu::default();
    let x: Tensor<(Batch, Const<4>)> = dev.zeros_of((Batch(8), Const));
    let _ = x.mean_over(Time); // rejected
}
