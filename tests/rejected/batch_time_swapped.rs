// error: cannot broadcast shape `(Batch, Time, Const<4>)` with shape `(Time, Batch, Const<4>)`
use shapewise::prelude::*;

dims!(Batch, Time);

fn main() {
    let dev = Cpu::default();
    let x: Tensor<(Batch, Time, Const<4>)> = dev.zeros_of((Batch(8), Time(8), Const));
    let y: Tensor<(Time, Batch, Const<4>)> = dev.zeros_of((Time(8), Batch(8), Const));
    let _ = &x + &y; // rejected
}
